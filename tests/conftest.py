import os
import shutil
import tempfile
from pathlib import Path

import pytest


def pytest_configure(config):
    """One cache for all the workers, of the tests' own unless the caller has named one to reuse."""
    if "PDEKERN_CACHE" not in os.environ:
        folder = os.environ["PDEKERN_CACHE"] = tempfile.mkdtemp(prefix="pdekern-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.fixture
def public_data():
    """The path of a public data set's table, where the sets lie beside the checkout."""

    def path(name):
        table = Path(__file__).parents[2] / "shared" / "data" / name / "data.csv"
        if not table.exists():
            pytest.skip(f"the data set {name} is not beside the checkout")
        return table

    return path
