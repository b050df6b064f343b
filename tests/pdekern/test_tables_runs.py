"""Runs, inputs, constants of a run and noise from a column."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pdekern import DataError
from pdekern.layout import labelled_points_of
from pdekern.tables import Layout, read_inputs, read_measurements, read_points

PLAIN = Layout(("t", "x"), (None, None), (False, False), (None, None), (False, False), ("u",))
RUNS = replace(PLAIN, runs=("sample",))
DRIVEN = replace(PLAIN, inputs={"f": ("t",)})
BOTH = replace(RUNS, inputs={"f": ("t",)})
DATA = {"sample": ["B", "A", "B", "A"], "t": [0, 0, 1, 1], "x": 0.5, "u": [1.0, 2.0, 3.0, 4.0]}


def values(reading):
    return {run.label: run.series[0].values.tolist() for run in reading.runs}


def logged(log):
    return log.points.tolist(), log.values.tolist()


def test_runs_keep_the_order_of_the_table():
    reading = read_measurements(DATA, RUNS)
    assert list(values(reading).items()) == [("B", [1, 3]), ("A", [2, 4])]
    assert reading.summary == ("Rows used: 4 of 4", "Runs: 2 ('B', 'A')")
    assert values(read_measurements(DATA, PLAIN)) == {"": [1, 2, 3, 4]}


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ([14000.0, 0.5], ["14000", "0.5"]),
        ([" none", "Na "], ["none", "Na"]),
        (pd.to_datetime(["2024-03-01", "2024-03-02"]), ["2024-03-01", "2024-03-02"]),
    ],
)
def test_labels_read_as_people_say_them(cells, labels):
    frame = pd.DataFrame({"sample": cells, "t": 0, "x": 0, "u": 1})
    assert list(values(read_measurements(frame, RUNS))) == labels


def test_labels_in_a_file_stay_as_written(tmp_path):
    path = tmp_path / "runs.csv"
    path.write_text("Sample,t,x,u\n1.1,0,0,1\n1.10,0,0,2\n\n007,0,0,3\nNone,0,0,4\n")
    assert values(read_measurements(path, RUNS)) == {"1.1": [1], "1.10": [2], "007": [3], "None": [4]}
    assert read_points(path, RUNS, None)["run"].tolist() == ["1.1", "1.10", "007", "None"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sample,t,x,u\nlow,0,0,1\nmax,0,0,2\nmax,1,0,3\nMean,0,0,2\n", {"low": [1], "max": [2, 3]}),
        ("sample,t,x,u\nWT,0,0,1\nSD-1,0,0,2\n", {"WT": [1], "SD-1": [2]}),
        ('"sample" "t" "x" "u"\n"1" "A" 0 0 1\n"2" "B" 0 0 2\n', {"A": [1], "B": [2]}),
        ("sample;t;x;u\n0,5;0;0;1,5\n\0\0\0", {"0.5": [1.5]}),
    ],
)
def test_labels_are_told_from_totals_row_numbers_and_padding(tmp_path, text, expected):
    (tmp_path / "runs.csv").write_text(text)
    assert values(read_measurements(tmp_path / "runs.csv", RUNS)) == expected


def test_zero_bytes_among_the_rows_are_placed(tmp_path):
    (tmp_path / "cut.csv").write_text("t,x,u\n" + "0,0,1\n" * 200 + "\0\0" + "0,0,1\n")
    with pytest.raises(DataError, match="line 202: holds zero bytes"):
        read_measurements(tmp_path / "cut.csv", PLAIN)


def test_several_columns_make_one_label():
    layout = replace(PLAIN, runs=("sample", "t"))
    assert list(values(read_measurements(DATA, layout))) == ["B,0", "A,0", "B,1", "A,1"]


def test_a_blank_drops_that_value_only():
    data = DATA | {"sample": ["B", "A", "B", None], "v": [5, np.nan, 6, 7]}
    reading = read_measurements(data, replace(RUNS, fields=("u", "v")))
    assert [[each.name for each in run.series] for run in reading.runs] == [["u", "v"], ["u"]]
    assert "Values dropped for blanks: 1 of u, 2 of v" in reading.summary


def test_a_constant_of_a_run_need_not_be_repeated():
    layout = replace(RUNS, fields=("u", "v"), constants=("Q",))
    reading = read_measurements(DATA | {"Q": [5, 7, np.nan, 7]}, layout)
    assert [run.given for run in reading.runs] == [{"Q": 5}, {"Q": 7}]


def test_noise_from_a_column_follows_its_readings():
    layout = replace(RUNS, noise_columns={"u": "err"})
    reading = read_measurements(DATA | {"err": [0.1, 0.2, np.nan, 0.4]}, layout)
    assert [run.series[0].sd.tolist() for run in reading.runs] == [[0.1], [0.2, 0.4]]
    assert "Values dropped for blanks: 1 of u" in reading.summary


def test_an_input_comes_from_the_data_unless_it_has_a_table():
    data = DATA | {"f": [1, 3, np.nan, 5]}
    assert logged(read_measurements(data, DRIVEN).runs[0].given["f"]) == ([[0], [1]], [2, 5])
    assert logged(read_measurements(data, BOTH).runs[1].given["f"]) == ([[0], [1]], [3, 5])
    reading = read_measurements(data, BOTH, inputs={"f": {"t": [2, -1, 2, 3], "f": [1, 0, 2, np.nan]}})
    assert [logged(run.given["f"]) for run in reading.runs] == [([[-1], [2]], [0, 1.5])] * 2
    assert "Input f: 3 of 4 rows used, 1 repeats averaged, shared by all runs" in reading.summary


def test_an_input_for_each_run_and_under_other_headers():
    data = {"sample": [1, 2], "time": 0, "x": 0, "u": 1}
    table = {"sample": ["02", "01"], "t": 0, "Inlet": [8, 9]}
    reading = read_measurements(data, BOTH, {"t": "time", "f": "Inlet"}, {"f": table})
    assert [run.given["f"].values.tolist() for run in reading.runs] == [[9], [8]]


def test_dates_count_alike_in_every_table():
    layout = replace(DRIVEN, dates=(("days", None), None))
    table = {"t": ["2024-03-01", "2024-03-05"], "f": [0, 1]}
    reading = read_measurements({"t": ["2024-03-02"], "x": 0, "u": 1}, layout, inputs={"f": table})
    assert reading.runs[0].given["f"].points.tolist() == [[-1], [3]]
    assert read_inputs({"f": table}, layout, reading.clock)["f"].points.tolist() == [[-1], [3]]


@pytest.mark.parametrize(
    ("layout", "more", "inputs", "message"),
    [
        (RUNS, {"sample": ["A", "", "", ""]}, None, "row 1: the run's label is blank"),
        (replace(PLAIN, runs=("well",)), {}, None, "No column for well"),
        (replace(RUNS, constants=("Q",)), {"Q": [1, 2, 3, 2]}, None, "row 2: '3'.*constant of the run 'B'"),
        (replace(RUNS, constants=("Q",)), {"Q": [1, None, 1, None]}, None, "no value of Q for the run 'A'"),
        (replace(PLAIN, lognormal=("u",)), {"u": [1, 0, 1, 1]}, None, "row 1: '0'.*lognormal"),
        (replace(PLAIN, noise_columns={"u": "s"}), {"s": [1, 1, 0, 1]}, None, "row 2: '0'.*not positive"),
        (replace(PLAIN, unknowns={"k": ("x",)}), {"k": 1}, None, "declare it with 'input'"),
        (DRIVEN, {}, None, "No column for the input f.*--input f=FILE"),
        (DRIVEN, {}, {"g": {}}, "no input 'g'. It has: f"),
        (DRIVEN, {}, [1], "inputs maps"),
        (DRIVEN, {}, {"f": 3.0}, "In the input f: A table is"),
        (DRIVEN, {}, {"f": {"t": [0], "g": [1]}}, "In the input f: No column for f"),
        (BOTH, {}, {"f": {"sample": "A", "t": [0], "f": [1]}}, "no values for the run 'B'"),
    ],
)
def test_refusals_name_the_place_and_the_fix(layout, more, inputs, message):
    with pytest.raises(DataError, match=message):
        read_measurements(DATA | more, layout, inputs=inputs)


def test_hidden_experiments_are_sought_within_each_run():
    t, level, sample = np.meshgrid(np.linspace(0, 1, 60), [1, 2], [0, 1])
    noise = np.random.default_rng(0).normal(0, 0.01, t.shape)
    data = {"t": t, "x": 0, "sample": sample, "level": level, "u": t + sample + noise}
    read_measurements(data | {"operator": sample}, RUNS)
    with pytest.raises(DataError, match="'runs by sample'"):
        read_measurements(data, PLAIN)
    with pytest.raises(DataError, match=r"of the run '0'.*'runs by sample, level'"):
        read_measurements(data | {"u": data["u"] + level}, RUNS)


def test_simulation_needs_one_table_for_each_input():
    table = {"sample": ["A", "B"], "t": 0, "f": [1, 2]}
    assert read_inputs({"f": table}, BOTH, None, run="B")["f"].values.tolist() == [2]
    with pytest.raises(DataError, match="several runs"):
        read_inputs({"f": table}, BOTH, None)
    with pytest.raises(DataError, match="needs a table"):
        read_inputs(None, BOTH, None)


def test_labels_of_points_broadcast_with_them():
    points, shape, labels = labelled_points_of({"t": [0, 1], "x": 0, "sample": [["A"], ["B"]]}, RUNS, None)
    assert (shape, labels.tolist(), points[:, 0].tolist()) == ((2, 2), list("AABB"), [0, 1, 0, 1])
    assert "run" not in read_points({"t": 0, "x": 0}, RUNS, None)
