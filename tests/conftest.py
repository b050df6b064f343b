import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """A cache of the tests' own, unless the caller has named one to reuse."""
    os.environ.setdefault("PDEKERN_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def public_data():
    """The path of a public data set's table, where the sets lie beside the checkout."""

    def path(name):
        table = Path(__file__).parents[2] / "shared" / "data" / name / "data.csv"
        if not table.exists():
            pytest.skip(f"the data set {name} is not beside the checkout")
        return table

    return path
