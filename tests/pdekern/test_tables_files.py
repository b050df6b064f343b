"""Files as people save them give the clean file's result, or an error that says where and why."""

import datetime

import openpyxl
import pytest
from hypothesis import given, settings, strategies

from pdekern import DataError
from pdekern.tables import Layout, files, grid, read_measurements, read_points, text

LAYOUT = Layout(("t", "x"), (None, None), (False, False), (("hours", None), None), (False, False), ("u",))
CLEAN = "t,x,u\n0,0.5,1250.5\n1,0.25,-3\n2,1.125,0.001\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
ROWS = [[0, 0.5, 1250.5], [1, 0.25, -3], [2, 1.125, 0.001]]
LOGGER = "Logger 7;Müller\r\n\r\nt (h);x [µm];u (°C)\r\n" + EUROPEAN[6:].replace("\n", "\r\n")


def rows_of(path):
    (series,) = read_measurements(path, LAYOUT).series
    return [[*point, value] for point, value in zip(series.points.tolist(), series.values, strict=True)]


@pytest.fixture
def save(tmp_path):
    def save(text, encoding="utf-8"):
        path = tmp_path / "data.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_a_loggers_file(save, encoding):
    path = str(save(LOGGER, encoding))
    assert rows_of(path) == ROWS
    assert "u (°C)" in read_measurements(path, LAYOUT).summary[1]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        EUROPEAN,
        *(CLEAN.replace(",", separator) for separator in ("\t", "|", "   ", " , ")),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        "# " + CLEAN.replace(",", " "),
        "sep=;\n" + EUROPEAN,
        "t\tx (cm)\tu\n" + "".join(f"2024-03-01 0{t}:00\t{x}\t{u}\n" for t, x, u in ROWS),
        "u against t and x\nsamples,3\n" + CLEAN,
        CLEAN.replace("u\n", "u\nh,m,1/s\n"),
        CLEAN.replace("\n1,", "\n# paused, for 5 min, twice, again\nt,x,u\n1,"),
        CLEAN + "\nTotal,,1247.501\nExported by the logger\n",
        CLEAN + "3,0.5,NA\n4,0.5,#DIV/0!\n5,0.5, - \n",
        CLEAN.replace("1250.5", '"1,250.5"').replace("-3", "−3").replace("0.001", "1.0D-03"),
        EUROPEAN.replace("1250,5", "1.250,5"),
        EUROPEAN.replace("1250,5", "1\u00a0250,5"),
        't,x,u\n0,"0,5","1250,5"\n1,"0,25",-3\n2,"1,125","0,001"\n',
        't,x,u,note\n0,0.5,1250.5,"two\nlines"\n1,0.25,-3\n2,1.125,0.001,\n',
    ],
)
def test_other_ways_to_save_the_same_table(save, text):
    assert rows_of(save(text)) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row of column names"),
        ("t,x,u\n", "no row of column names"),
        (CLEAN[6:], "no row of column names"),
        ("time,x,u\n0,1,2\n", "No column for t.*'time', 'x', 'u'"),
        ("t,x,u,u\n0,1,2,3\n", "gives u twice"),
        ("t,x,u\nmin,m,K\n0,1,2\n", "two units"),
        ("title\n\nt,x,u\n0,1,2\n\n1,1,oops\n", "line 6: 'oops' in column 'u'"),
        ('t,x,u,note\n0,1,2,"a\nb"\n1,1,2x3y\n', "line 4: '2x3y'"),
        ("t;x;u\n0;1;1,234\n1;1;2,345\n", "line 2: '1,234'.*may be 1.234 or 1234"),
        ("t;x;u\n0;0,5;1.234\n1;1,5;2.345\n", "may be 1.234 or 1234"),
        ("t,x,u\n0,1,2\n1,0,5,3\n", "line 3.*beyond the header"),
        ("t,x,u\n1,0,5,3\n0,1,2\n", "line 2.*beyond the header"),
        ('t,x,u\n0,1,2\n1,"1,2\n2,1,2\n', "line 3.*quote"),
        ("t x u\n0 1 2\n1   2\n", "line 3: a cell is missing"),
        ("t,x,u\n0,1,2\nRun B\n0,1,3\n", "line 3: 'Run B'"),
        ("\0\1\2\0\xff" * 9, "known encoding"),
        ("t,x,u\n0,1,2\n1,\0,2\n", "line 3: holds zero bytes"),
        ("PK\3\4 cut off", "not a readable workbook"),
    ],
)
def test_ambiguous_or_broken_files_are_refused(save, text, message):
    with pytest.raises(DataError, match=message):
        rows_of(save(text))


def test_missing_and_oversized_files_are_refused(save, tmp_path, monkeypatch):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(DataError, match="Cannot read"):
            rows_of(path)
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 10)
    with pytest.raises(DataError, match="over the limit"):
        rows_of(save(CLEAN))


def test_points_in_one_column_with_decimal_commas(save):
    layout = Layout(("t",), (None,), (False,), (None,), (False,), ("u",))
    assert read_points(save("t\n0,5\n\n1,5\n"), layout, None)["t"].tolist() == [0.5, 1.5]


def test_a_workbook(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "data.xlsx"
    book.active.append(["Notes on the experiment"])
    sheet = book.create_sheet("Readings")
    for row in (["Column 2"], [], [None, "t", "x (m)", "u"]):
        sheet.append(row)
    for hour, x, u in ROWS:
        sheet.append([None, datetime.datetime(2024, 3, 1, hour), x, str(u)])
    book.save(path)
    assert rows_of(path) == ROWS

    sheet["D5"] = "broken"
    book.save(path)
    with pytest.raises(DataError, match="sheet 'Readings', row 5: 'broken'"):
        rows_of(path)

    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(DataError, match=r"2 tables.*sheet 'Readings'.*sheet 'Readings Copy'.*table="):
        rows_of(path)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(strategies.from_regex(text._NUMERIC_LINE, fullmatch=True, alphabet="0123456789+-.:/eETZ,;| \t\n"))
def test_a_line_that_is_not_split_in_the_search_for_a_header_holds_readings_and_no_name(line):
    for separator in text.SEPARATORS:
        cells = text._split(line, separator)
        assert grid._are_readings(cells) and not any(cell[:1].isalpha() for cell in cells)
