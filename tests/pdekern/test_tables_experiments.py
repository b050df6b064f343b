"""An unused column is refused when it separates different experiments, and only then."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pdekern import DataError
from pdekern.tables import Layout, read_measurements

LAYOUT = Layout(("t", "x"), (None, None), (False, False), (None, None), (False, False), ("u",))
SCRATCH_ASSAY = Path(__file__).parents[3] / "shared/data/scratch_assay/data.csv"
FIELDS = {
    "decay": lambda t, x: np.exp(-2 * t) * np.sin(np.pi * x),
    "front": lambda t, x: np.tanh(20 * (x - t)),
    "wave": lambda t, x: np.sin(7 * x - 9 * t),
}


@pytest.fixture
def assay():
    if not SCRATCH_ASSAY.exists():
        pytest.skip("the scratch assay data set is not beside this checkout")
    return pd.read_csv(SCRATCH_ASSAY)


def test_six_seedings_are_refused_unless_waved_through(assay):
    with pytest.raises(DataError, match=r"'seeding' splits.*Select the rows.*--column seeding="):
        read_measurements(SCRATCH_ASSAY, LAYOUT)
    assert len(read_measurements(assay, LAYOUT, {"seeding": None}).series[0].values) == 3420


def test_seedings_that_share_no_site_are_refused(assay):
    with pytest.raises(DataError, match="'seeding' splits"):
        read_measurements(assay[assay.x // 50 % 6 == assay.seeding // 2000 % 6], LAYOUT)


def test_replicates_are_accepted(assay):
    for _, rows in assay.groupby("seeding"):
        read_measurements(rows, LAYOUT)
        read_measurements(rows[(rows.t > 0) & (rows.x > 50)], LAYOUT)


@pytest.mark.parametrize("count", [100, 2000])
@pytest.mark.parametrize(
    "other",
    [
        lambda t, x: 2 * FIELDS["decay"](t, x),
        lambda t, x: FIELDS["decay"](t, x) + 1,
        lambda t, x: FIELDS["decay"](t, 2 * x),
    ],
    ids=["size", "level", "shape"],
)
def test_scattered_experiments_are_refused(count, other):
    rng = np.random.default_rng(1)
    t, x = rng.random((2, count))
    run = rng.choice(["A", "B"], count)
    u = np.where(run == "A", FIELDS["decay"](t, x), other(t, x)) + rng.normal(0, 0.02, count)
    with pytest.raises(DataError, match="'run' splits"):
        read_measurements({"t": t, "x": x, "u": u, "run": run}, LAYOUT)


@pytest.mark.parametrize("field", FIELDS.values(), ids=FIELDS)
@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("shape", [(9, 8), (50, 6), (5, 40)])
def test_columns_of_one_experiment_are_accepted(field, noise, shape):
    rng = np.random.default_rng(2)
    step, sensor = np.indices(shape).reshape(2, -1)
    t, x = step / shape[0], sensor / shape[1]
    u = field(t, x) + rng.normal(0, noise, len(t))
    extras = {
        "row": np.arange(len(t)),
        "chance": rng.integers(3, size=len(t)),
        "sensor": sensor,
        "logger": sensor % 2,
        "day": step // 3,
        "ahead": x > t,
        "exact": field(t, x).round(3),
    }
    read_measurements({"t": t, "x": x, "u": u} | extras, LAYOUT)
