"""Dates as loggers write them give the hours that they were made from, or an error that names the fix."""

import datetime
import re
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest

import pdekern
from pdekern import DataError
from pdekern.tables import Layout, read_measurements

LAYOUT = Layout(("t",), (None,), (False,), (("hours", None),), (False,), ("u",))
HOURS = np.arange(40) * 0.75
WHEN = [datetime.datetime(2024, 3, 31, 0, 15) + datetime.timedelta(hours=hours) for hours in HOURS]


def written(pattern, when=WHEN):
    return [moment.strftime(pattern) for moment in when]


@pytest.fixture
def hours(tmp_path):
    def hours(cells, header="t", layout=LAYOUT, columns=None, **options):
        path = tmp_path / "log.csv"
        rows = "".join(f"{cell};{index + 1}\n" for index, cell in enumerate(cells))
        path.write_text(f"{header};u\n{rows}", encoding="utf-8")
        return read_measurements(path, replace(layout, **options), columns).series[0].points[:, 0]

    return hours


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y%m%d%H%M",
        "%Y%m%d%H%M%S",
        "%Y%m%d%H%M%S000",
        "%Y%m%d %H%M",
        "%Y%m%d_%H%M%S",
        "%Y%m%d-%H:%M",
        "%Y%m%dT%H%M%SZ",
        "%Y-%m-%d %H-%M-%S",
        "%Y-%m-%d_%H-%M",
        "%Y_%m_%d_%H_%M",
        "%Y/%m/%d %H:%M:0",
        "%Y-%m-%d %H:%M:%S +0100 CET",
        "%Y-%m-%d-%H-%M-%S",
        "%Y-%m-%d %H.%M.%S",
        "%Y.%m.%d %H:%M:%S:000",
        "%Y-%m-%d %Hh%M",
        "%Y-%m-%d %H:%M CET",
        "%Y-%m-%d %H:%M IST",
        "%Y年%m月%d日 %H:%M",
        "%d.%m.%y %H:%M:%S,0",
        "%m/%d/%y %I:%M:%S %p",
        "%d-%b-%Y %H:%M:%S",
        "%d%b%Y:%H:%M:%S",
        "%a %b %d %H:%M:%S %Y",
        "%a, %d %b %Y %H:%M:%S +0000",
        "%a %b %d %Y %H:%M:%S GMT+0100 (Central European Standard Time)",
        "%H:%M:%S %d/%m/%Y",
    ],
)
def test_one_column(hours, pattern):
    assert hours(written(pattern)).tolist() == HOURS.tolist()


@pytest.mark.parametrize(
    ("header", "pattern"),
    [
        ("t;Time", "%Y%m%d;%H:%M"),
        ("t;Time", "%Y-%m-%d;%H-%M-%S"),
        ("t;Uhrzeit", "%d.%m.%Y;%H.%M.%S"),
        ("t;Time;Half", "%m/%d/%Y;%I:%M;%p"),
        ("Date;t;Half", "%m/%d/%Y;%I:%M:%S;%p"),
        ("Time;t", "%H:%M;%Y-%m-%d"),
        ("t;Date", "%H:%M;%Y-%m-%d"),
        ("Date;t", "%Y%m%d;%H:%M:%S"),
        ("t;Site;Time", "%Y-%m-%d;A;%H:%M"),
    ],
)
def test_several_columns(hours, header, pattern):
    assert hours(written(pattern), header).tolist() == HOURS.tolist()


@pytest.mark.parametrize(("pattern", "step"), [("%Y%m%d", 24), ("%Y%m%d%H", 1)])
def test_whole_days_or_hours_as_one_number(hours, pattern, step):
    when = [datetime.datetime(2023, 12, 30) + datetime.timedelta(hours=step * n) for n in range(70)]
    assert hours(written(pattern, when)).tolist() == [step * n for n in range(70)]


@pytest.mark.parametrize("date_format", [None, "%Y%m%d%H%M"])
def test_a_day_that_ends_at_24_00(hours, date_format):
    cells = ["202403012300", "202403012400", "202403020100"]
    assert hours(cells, date_format=date_format).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("winter", "summer", "east"),
    [
        (" GMT+1", " GMT+2", 1),
        (" UTC-05:00", " UTC-04:00", -5),
        (" UTC+5:30", " UTC+6:30", 5.5),
        ("+01", "+02", 1),
        ("-0800", "-0700", -8),
        (" CET", " CEST", 1),
        (" GMT", " BST", 0),
        (" (CST)", " (CDT)", -6),
        (";EST", ";EDT", -5),
    ],
)
@pytest.mark.parametrize("date_format", [None, "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M %Z"])
def test_summer_time(hours, winter, summer, east, date_format):
    cells = [
        f"{moment + datetime.timedelta(hours=east + (n > 9)):%Y-%m-%d %H:%M}{summer if n > 9 else winter}"
        for n, moment in enumerate(WHEN)
    ]
    layout = replace(LAYOUT, dates=(("hours", "2024-03-31T00:15Z"),))
    header = "t;tz_cd" if ";" in winter else "t"
    assert hours(cells, header, layout, date_format=date_format).tolist() == HOURS.tolist()


def test_milliseconds_in_a_column_of_their_own(hours):
    cells = ["2024/03/14;06:00:00;0", "2024/03/14;06:00:00;125", "2024/03/14;06:00:01;0"]
    assert hours(cells, "t;Time;ms") * 3600 == pytest.approx([0, 0.125, 1])


def test_a_zone_in_the_header(hours):
    layout, header = replace(LAYOUT, dates=(("hours", "2024-03-31T00:15Z"),)), "Date Time, GMT-05:00"
    assert hours(written("%Y-%m-%d %H:%M"), header, layout, {"t": header})[0] == 5


@pytest.mark.parametrize(
    ("header", "pattern", "date_format"),
    [
        ("t", "%y/%m/%d %H:%M", "%y/%m/%d %H:%M"),
        ("t", "%y/%m/%d %H:%M", "%y/%m/%d"),
        ("t", "%d%m%Y%H%M", "%d%m%Y%H%M"),
        ("t", "%y%m%d%H%M", "%y%m%d%H%M"),
        ("t", "%Y-%j %H:%M", "%Y-%j %H:%M"),
        ("t;Time", "%m.%d.%y;%H:%M", "%m.%d.%y"),
        ("t;Time", "%m.%d.%y;%H:%M", "%m.%d.%y %H:%M"),
        ("t;Time", "%Y%m%d;%H%M", "%Y%m%d %H%M"),
        ("t;Day;Hhmm", "%Y;%j;%H%M", "%Y %j %H%M"),
        ("t;MM;DD;hh;mm", "%Y;%m;%d;%H;%M", "%Y %m %d %H %M"),
    ],
)
def test_a_stated_format(hours, header, pattern, date_format):
    assert hours(written(pattern), header, date_format=date_format).tolist() == HOURS.tolist()


@pytest.mark.parametrize(
    ("cells", "date_format", "seconds"),
    [
        (["00:30", "12:45"], "%M:%S", [30, 765]),
        (["00:30", "12:45"], "%H:%M", [1800, 45900]),
        (["630", "1245"], "%H%M", [23400, 45900]),
        (["23:59:00", "1.00:01:00"], None, [86340, 86460]),
        (["0 h ", "0 h 15 min", "1 h 0 min 30 s"], None, [0, 900, 3630]),
    ],
)
def test_times_with_no_date(hours, cells, date_format, seconds):
    assert hours(cells, date_format=date_format) * 3600 == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("cells", "header", "date_format", "message"),
    [
        (written("%y%m%d%H%M"), "t", None, 'line 2.*may be a date.*date_format="%y%m%d%H%M"'),
        (written("%d%m%Y%H%M"), "t", None, "may be a date.*date_format"),
        ([240227, 240228, 240229, 240301, 240302], "t", None, 'date_format="%y%m%d"'),
        ([202311, 202312, 202401, 202402, 202403], "t", None, 'date_format="%Y%m"'),
        ([20240301.5 + n for n in range(9)], "t", None, "may be a date"),
        (written("%Y%m%d.%H%M"), "t", None, "may be a date"),
        (["2.02403E+11", "2.02404E+11"], "t", None, "line 2.*not a date"),
        (written("%H%M")[:20], "t", None, 'date_format="%H%M"'),
        (written("%Y%m%d;%H%M"), "t;Time", None, "'Time' may be their times of day"),
        ([*written("%Y%m%d%H%M"), "202402310000"], "t", None, "line 42: '202402310000'.*not a date"),
        ([1709274600000, 1709274660000], "t", None, "Unix time"),
        ([1709274600, 15], "t", "%s", "line 3: '15'.*no Unix time"),
        ([2460371.25, 2460371.5], "t", None, "Julian day"),
        (written("%Y;%m;%d"), "t (yr);MM;DD", None, 'next columns.*date_format="%Y %m %d'),
        (["23/12/31", "24/01/01"], "t", None, 'year first or last.*"%y/%m/%d" or "%d/%m/%y"'),
        (["01-03-2024 06:00"], "t", None, 'day or the month first.*"%d-%m-%Y" or "%m-%d-%Y"'),
        (["2024-03-01", "13/03/2024"], "t", None, "line 3.*not written as those above"),
        (["2024-03-01 25:00"], "t", None, "line 2.*time of day"),
        (["2024-03-01 06:00 IST", "2024-03-01 07:00 IDT"], "t", None, "line 2.*unknown time zone"),
        (["1 févr. 2024", "2 févr. 2024"], "t", None, "line 2.*date_format"),
        (["01/03/24", "13/03/24"], "t", "%m/%d/%y", "line 3: '13/03/24'.*does not fit"),
        (["01/03/24", "today"], "t", "%d/%m/%y", "line 3: 'today'"),
        ([0, 1, 2], "t", "%d/%m/%y", "line 2.*does not fit"),
        (["01/03/24"], "t", "%Q", "not a format"),
        (["01/03/24"], "t", "%d/%d/%y", "not a format"),
        (["0 min", "15 min"], "t", None, "two units"),
        ([0, 15], "t/s", None, "two units"),
    ],
)
def test_doubtful_dates_are_refused(hours, cells, header, date_format, message):
    with pytest.raises(DataError, match=message):
        hours(cells, header, date_format=date_format)


@pytest.mark.parametrize(
    "counts",
    [
        np.arange(0, 3000, 20),
        np.array([0, 15, 30, 45, 100, 130, 200, 300]),
        10101 + np.arange(20),
        np.unique(np.random.default_rng(0).integers(60101, 63100, 300)),
        np.arange(1, 30) * 1_000_000,
        20_000_000 + np.arange(40) * 3600,
        1_709_274_600 + np.arange(40) * 900,
    ],
)
def test_counts_stay_counts(hours, counts):
    assert hours(counts, layout=replace(LAYOUT, dates=(None,))).tolist() == counts.tolist()


@pytest.mark.parametrize(
    ("header", "pattern"),
    [
        ("t", "%Y%m%d.%H%M"),
        ("t;hhmm", "%Y%m%d;%H%M"),
        ("t;time", "%d/%m/%Y;%H%M%S"),
        ("t;hour;minute", "%Y-%m-%d;%H;%M"),
        ("t;hh;mm;ss", "%d.%m.%Y;%H;%M;%S"),
    ],
)
def test_the_format_that_a_refusal_suggests_is_right(hours, header, pattern):
    with pytest.raises(DataError) as caught:
        hours(written(pattern), header)
    date_format = re.search('date_format="(.*?)"', str(caught.value))[1]
    assert hours(written(pattern), header, date_format=date_format) == pytest.approx(HOURS)


@pytest.mark.parametrize(("header", "pattern"), [("t", "%Y%m%d,%H%M"), ("t;time", "%Y-%m-%d;%H.%M")])
def test_a_time_that_looks_like_a_decimal_keeps_its_last_zeros(hours, header, pattern):
    assert hours(written(pattern), header, date_format=pattern.replace(";", " ")) == pytest.approx(HOURS)


@pytest.mark.parametrize("digits", ["", ".0", "000", "000000000"])
def test_unix_times(hours, digits):
    cells = [f"{1709251200 + int(3600 * each)}{digits}" for each in HOURS]
    layout = replace(LAYOUT, dates=(("hours", "2024-03-01T00:00+01:00"),))
    assert hours(cells, layout=layout, date_format="%s") == pytest.approx(HOURS + 1)


@pytest.mark.parametrize("step", ["15min", "1h"])
@pytest.mark.parametrize(
    ("start", "zone"), [("2024-10-26 22:00", "Europe/Berlin"), ("2024-03-09 22:00", "America/New_York")]
)
def test_a_clock_that_changes_with_no_zone_named(hours, start, zone, step):
    local = pd.date_range(start, periods=30, freq=step, tz=zone).tz_localize(None)
    even = np.arange(30) * (pd.Timedelta(step) / pd.Timedelta("1h"))
    with pytest.raises(DataError, match=f"an hour out of step.*{zone}"):
        hours(local)
    table = pd.DataFrame({"t": local.tz_localize(zone, ambiguous="infer"), "u": 1.0})
    assert read_measurements(table, LAYOUT).series[0].points[:, 0] == pytest.approx(even)
    assert abs(hours(local, "t (UTC+1)")[-1] - even[-1]) == pytest.approx(1)
    assert len(hours(local + pd.Timedelta(days=3))) == 30
    steady = pd.date_range(start, periods=30, freq=step)
    assert hours(steady) == pytest.approx(even)
    assert hours(steady.repeat(2)) == pytest.approx(even.repeat(2))


def test_dates_as_numbers_need_a_unit_and_a_unit_in_the_header_makes_them_counts(hours):
    with pytest.raises(DataError, match="Declare a unit"):
        hours(written("%Y%m%d%H%M"), layout=replace(LAYOUT, dates=(None,)))
    assert hours([20240301, 20240302], "t (h)").tolist() == [20240301, 20240302]


def test_the_last_word_of_a_header_may_be_its_unit(hours):
    assert hours([1, 2], "Hour of day", columns={"t": "Hour of day"}).tolist() == [1, 2]
    with pytest.raises(DataError, match="is in minutes"):
        hours([1, 2], "time_min", columns={"t": "time_min"})


def test_a_zone_with_two_meanings_is_not_set_against_another(hours):
    with pytest.raises(DataError, match="CST, whose offset is not certain"):
        hours(["2024-03-01 06:00 CST"], layout=replace(LAYOUT, dates=(("hours", "2024-03-01T00:00Z"),)))


@pytest.mark.parametrize("kind", [np.asarray, lambda stamps: stamps.astype(str)])
def test_microseconds(kind):
    stamps = np.datetime64("2024-03-01T06:00") + np.arange(5) * np.timedelta64(250, "ns")
    layout = replace(LAYOUT, dates=(("microseconds", None),))
    points = read_measurements({"t": kind(stamps), "u": np.ones(5)}, layout).series[0].points
    assert points.ravel().tolist() == [0, 0.25, 0.5, 0.75, 1]


def test_a_sheet_in_which_excel_took_some_dates_for_its_own(tmp_path):
    book = openpyxl.Workbook()
    for row in ["t", "u"], [datetime.datetime(2024, 12, 3), 1], ["13/03/2024", 2]:
        book.active.append(row)
    book.save(tmp_path / "log.xlsx")
    with pytest.raises(DataError, match="row 3: '13/03/2024'"):
        read_measurements(tmp_path / "log.xlsx", LAYOUT)


def test_the_format_serves_inputs_and_points_where_it_fits():
    model = 'domain t hours since "2024-03-31 00:15"; input f(t); u_t = f(t) - k*u'
    u = np.random.default_rng(0).normal(5 + 25 * np.exp(-0.2 * HOURS), 0.05)
    data = pd.DataFrame({"t": written("%m.%d.%y %H:%M"), "u": u})
    supply = {"t": ["2024-03-30", "2024-04-03"], "f": [1, 1]}
    fit = pdekern.fit(model, data, inputs={"f": supply}, date_format="%m.%d.%y %H:%M")
    assert fit.params["k"] == pytest.approx(0.2, rel=0.01)
    for point in "04.01.24 00:15", "2024-04-01 00:15", 24:
        assert fit.predict({"t": point}).mean == pytest.approx(5 + 25 * np.exp(-4.8), abs=0.05)
    with pytest.raises(DataError, match="Declare a unit"):
        pdekern.fit("u_t = -k*u", data, date_format="%m.%d.%y")
