"""One model fitted to many tables, wherever the fits run."""

import joblib
import numpy as np
import pandas as pd
import pytest
from references import grid, noisy

import pdekern

ROD = (
    "domain t in [0, 1], x in [0, 1]\nu_t = D*u_xx\nu = 0 at x = 0\nu = 0 at x = 1\n"
    "u = sin(pi*x) + 0.5*sin(2*pi*x) at t = 0\n"
)
T, X = grid(np.linspace(0.05, 1, 12), np.linspace(0.1, 0.9, 7))
TRUTH = {"B2": 0.2, "A1": 0.05, "A10": 0.1}


def readings(D, seed):
    u = sum(a * np.exp(-D * (k * np.pi) ** 2 * T) * np.sin(k * np.pi * X) for a, k in ((1, 1), (0.5, 2)))
    return pd.DataFrame(noisy({"t": T, "x": X, "u": u}, 0.01, seed))


TABLES = [readings(D, seed) for seed, D in enumerate(TRUTH.values())]
GOOD = pd.concat([table.assign(well=well) for well, table in zip(TRUTH, TABLES, strict=True)])
PLATE = pd.concat([TABLES[0][:1].assign(well="lone"), GOOD], ignore_index=True)


@pytest.fixture(scope="module")
def serial():
    return pdekern.fit_many(ROD, PLATE, by="well", jobs=1)


def test_a_row_for_each_group_in_the_order_of_the_table(serial):
    assert list(serial) == ["well", "D", "D.sd", "D.lower", "D.upper", "u.noise", "warnings", "error"]
    assert list(serial["well"]) == ["lone", *TRUTH]
    good = serial[1:]
    assert np.all(np.abs(good["D"] - list(TRUTH.values())) < 4 * good["D.sd"])
    assert np.all(good["D.sd"] < 0.02 * good["D"])


def test_a_row_is_what_fit_gives(serial):
    fit = pdekern.fit(ROD, TABLES[0])
    assert list(serial.iloc[1]) == [
        "B2",
        fit.params["D"],
        fit.sd["D"],
        *fit.interval()["D"],
        fit.noise["u"],
        "",
        "",
    ]


def test_a_group_that_fails_fills_only_its_error(serial):
    with pytest.raises(pdekern.Error) as alone:
        pdekern.fit(ROD, TABLES[0][:1])
    assert list(serial["error"]) == [str(alone.value), "", "", ""]
    assert serial.loc[0, "D":"u.noise"].isna().all()


def test_a_group_of_blanks_does_not_lose_the_rest(serial):
    plate = pd.concat([GOOD, TABLES[0].assign(well="dry", u=np.nan)], ignore_index=True)
    results = pdekern.fit_many(ROD, plate, by="well", jobs=1).set_index("well")
    assert results["D"].dropna().to_dict() == dict(zip(TRUTH, serial["D"][1:], strict=True))


def test_a_list_of_tables_of_any_kind_survives_those_that_cannot_be_read(serial, tmp_path):
    TABLES[2].to_csv(tmp_path / "last.csv", index=False)
    tables = [
        TABLES[0],
        tmp_path / "absent.csv",
        dict(TABLES[1]),
        TABLES[1][["t", "u"]],
        tmp_path / "last.csv",
    ]
    stages = []
    results = pdekern.fit_many(ROD, tables, jobs=1, progress=stages.append)
    assert list(results["table"]) == ["0", "1", "2", "3", "4"]
    assert list(results["D"][::2]) == pytest.approx(list(serial["D"][1:]))
    assert list(results["error"] != "") == [False, True, False, True, False]
    assert "absent.csv" in results["error"][1]
    assert [stage.partition(",")[0] for stage in stages] == [f"fitted {count} of 5" for count in range(1, 6)]


def test_an_unforeseen_fault_in_one_fit_does_not_lose_the_rest(serial, monkeypatch):
    from pdekern.many import fit_reading

    faults = [None, MemoryError("no room"), None]

    def faulty(*arguments):
        if fault := faults.pop():
            raise fault
        return fit_reading(*arguments)

    monkeypatch.setattr("pdekern.many.fit_reading", faulty)
    results = pdekern.fit_many(ROD, TABLES, jobs=1)
    assert list(results["error"]) == ["", "MemoryError: no room", ""]
    assert list(results["D"][::2]) == list(serial["D"][1::2])


def test_columns_are_mapped_and_warnings_named():
    table = TABLES[2].assign(u=TABLES[2]["u"] + 0.1 * X).rename(columns={"u": "Temp"})
    results = pdekern.fit_many(ROD, [table], columns={"u": "Temp"}, jobs=1)
    assert list(results.loc[0, ["warnings", "error"]]) == ["misfit", ""]


@pytest.mark.parametrize(
    "data, options, cause",
    [
        (PLATE, {}, "by='well'"),
        ("plate.csv", {}, "by='well'"),
        ([], {}, "no tables"),
        (PLATE, {"by": "dish"}, "dish"),
        (TABLES, {"method": "guess"}, "no method 'guess'"),
        (TABLES, {"weight": 1}, "no setting 'weight'"),
        (TABLES, {"jobs": 0}, "jobs"),
    ],
)
def test_a_fault_in_the_request_is_raised(data, options, cause):
    with pytest.raises(pdekern.DataError, match=cause):
        pdekern.fit_many(ROD, data, **options)


def test_by_and_runs_by_exclude_each_other():
    with pytest.raises(pdekern.DataError, match="Keep one of the two"):
        pdekern.fit_many("runs by mode\nu_t = D*u_xx - k*u", PLATE, by="well")


def test_two_processes_give_the_serial_result(serial):
    pd.testing.assert_frame_equal(pdekern.fit_many(ROD, PLATE, by="well", jobs=2), serial, check_exact=True)


def test_a_dask_cluster_gives_the_serial_result(serial, tmp_path):
    distributed = pytest.importorskip("distributed", reason="the Dask back end needs the package distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(tmp_path),
        ) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        results = pdekern.fit_many(ROD, PLATE, by="well")
        assert any(client.run(lambda: "pdekern.many" in __import__("sys").modules).values())
    pd.testing.assert_frame_equal(results, serial, check_exact=True)


def test_a_group_of_blank_readings_gets_a_row_with_the_cause():
    plate = pd.concat([TABLES[1].assign(well="dry", u=np.nan), TABLES[0].assign(well="B2")])
    table = pdekern.fit_many(ROD, plate, by="well", jobs=1)
    assert list(table["well"]) == ["dry", "B2"]
    assert list(table["D"].isna()) == [True, False]
    assert "no readings" in table["error"][0]
