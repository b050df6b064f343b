"""Made-up files in the layouts of instruments give the readings that they were made from."""

import datetime
import gzip
import shlex
from dataclasses import replace

import numpy as np
import openpyxl
import pytest

from pdekern import DataError
from pdekern.console import pairs
from pdekern.tables import Layout, read_measurements

LAYOUT = Layout(("t",), (None,), (False,), (("hours", None),), (False,), ("u",), ("k",))
T = np.arange(12) / 4
U = np.round(30 * np.exp(-0.2 * T), 3)


def rows(pattern, times=T, values=U):
    start = datetime.datetime(2024, 3, 14, 6)
    return "".join(
        pattern.format(n=n, t=t, u=u, w=start + datetime.timedelta(hours=t)) + "\n"
        for n, (t, u) in enumerate(zip(times, values, strict=True))
    )


PLAIN, OTHER = rows("{t},{u}"), rows("{t},{u}", values=2 * U)


@pytest.fixture
def read(tmp_path):
    def read(text, columns=None, layout=LAYOUT, encoding="utf-8", **options):
        path = tmp_path / "export.txt"
        path.write_text(text, encoding=encoding)
        return read_measurements(path, replace(layout, **options), columns)

    return read


def assert_holds(reading, times=T, values=U):
    assert reading.series[0].points[:, 0] == pytest.approx(times, abs=1e-12)
    assert reading.series[0].values.tolist() == list(values)


EXPORTS = {
    "river gauge": (
        "# Provisional data\n#\n#    TS   parameter     Description\n#  12345  00065  Gage height, feet\n#\n"
        "agency_cd\tsite_no\tdatetime\ttz_cd\t12345_00065\t12345_00065_cd\n5s\t15s\t20d\t6s\t14n\t10s\n"
        + rows("XXXX\t00000001\t{w:%Y-%m-%d %H:%M}\tEDT\t{u}\tP"),
        {"t": "datetime", "u": "12345_00065"},
    ),
    "field widths first": ("t\tu\n8n\t8N\n" + rows("{t}\t{u}"), None),
    "station logger": (
        '"TOA5","Site","CR1000","1234","CR1000.Std.32","CPU:a.CR1","5678","Table1"\n'
        '"TIMESTAMP","RECORD","BattV","u"\n"TS","RN","Volts","Deg C"\n"","","Smp","Avg"\n'
        + rows('"{w:%Y-%m-%d %H:%M:%S}",{n},12.6,{u}'),
        {"t": "TIMESTAMP"},
    ),
    "pendant logger": (
        '"Plot Title: 1"\n"#","Date Time, GMT-05:00","u, °C (LGR S/N: 1, SEN S/N: 1)","Stopped"\n'
        + rows("{n},{w:%m/%d/%y %I:%M:%S %p},{u},")
        + "12,03/14/24 09:01:00 AM,,Logged\n",
        {"t": "Date Time, GMT-05:00"},
    ),
    "well logger": (
        "Serial_number:\n1234567\nProject ID:\nWell 4\nLEVEL\nUNIT: m\nOffset: 0.000000 m\nTEMPERATURE\n"
        "Date,Time,ms,LEVEL,TEMPERATURE\n" + rows("{w:%Y/%m/%d},{w:%H:%M:%S},0,{u},8.5"),
        {"t": "Date", "u": "LEVEL"},
    ),
    "diver": (
        "[Logger settings]\n  Sample period =M15\n  Number of channels =2\n[Data]\n12\n"
        "Date/time;u[cm];Temperature[°C]\n"
        + rows("{w:%Y/%m/%d %H:%M:%S};{u};9.1").replace(".", ",")
        + "END OF DATA FILE OF DATALOGGER FOR WINDOWS\n",
        {"t": "Date/time"},
    ),
    "buoy": (
        "#t  WDIR  u\n#h  degT  m/s\n" + rows("{t}  120  {u}"),
        None,
    ),
    "potentiostat": (
        "ASCII FILE\nNb header lines : 7\n\nAcquisition started on : 03/14/2024 06:00:00\n"
        "tR (h:m:s)   0:10:0.0000\ndER/dt (mV/h)   0.0\nmode\tox/red\ttime/h\tu/V\t<I>/mA\t\n"
        + rows("3\t0\t{t:E}\t{u:E}\t0.0E+000").replace(".", ","),
        {"t": "time"},
    ),
    "potentiostat with settings": (
        "Mar. 14, 2024   06:00:00\nAmperometric i-t Curve\n\nInit E (V) = 0.5\nRun Time (sec) = 400\n\n"
        "Time/hr, Current/A\n\n" + rows("{t:.3e}, {u}"),
        {"t": "Time", "u": "Current/A"},
    ),
    "plate reader with closing notes": (
        "Application: Reader\nDate:,3/14/2024\nMode,,Absorbance\nWavelength,,600,nm\n\n"
        "Cycle Nr.,t [h],Temp. [°C],u\n" + rows("{n},{t},37.0,{u}") + "\n\nEnd Time:,3/14/2024 9:00:00\n",
        None,
    ),
    "plate reader with results": (
        "Procedure Details\nShake,Linear for 0:05\n\n600\n\nTime,T° 600,A1,A2\n"
        + rows("{n}:00:00,37.0,{u},0.04")
        + "\nResults\n,1,2,3\nA,0.5,0.6,0.7,Max V\nB,0.5,0.6,0.7,Max V\n",
        {"t": "Time", "u": "A1"},
    ),
    "units that hold a number": ("t,u\nh,1\n" + PLAIN, None),
    "units and types": ("t,u,n\nh,m,-\nfloat,float,int\n" + rows("{t},{u},1"), None),
    "units after commas": ("t, h;u, m/s\n" + rows("{t};{u}"), None),
    "units after spaced slashes": ("t / h\tu / mA cm-2\n" + rows("{t}\t{u}"), None),
    "commas over spaces": ("# t [h], u [m]\n" + rows("{t} {u}"), None),
    "spaces over commas": ("# t u\n" + PLAIN, None),
    "commas over tabs": ("# made by hand\n# t, u\n" + rows("{t}\t{u}"), None),
    "a label before the names": ("# Columns: t, u\n# 2 channels\n" + rows("  {t}   {u}"), None),
    "two hashes": ("## t,u\n" + PLAIN, None),
    "slashes": ("// t;u\n" + rows("{t};{u}"), None),
    "names with spaces": (
        "% Model: rod\n% Elapsed time (h)   u (K)\n" + rows("{t}   {u}"),
        {"t": "Elapsed time"},
    ),
    "a remark above the header": ("# u t\nt u\n" + rows("{t} {u}"), None),
    "one name over date and time": ("t u\n" + rows("{w:%Y-%m-%d %H:%M} {u}"), None),
    "restart": ("Logger 7\nt,u\n" + PLAIN.replace("\n1.5,", "\nLogger 7\nt,u\n1.5,"), None),
    "files joined": (
        "".join(
            '"TOA5","Site","1234"\n"t","u"\n"h","m"\n"","Avg"\n' + rows("{t},{u}", T[part], U[part])
            for part in (slice(5), slice(5, None))
        ),
        None,
    ),
    "widths as plain numbers": ("t,u,site\n10,14,8\n" + rows("{t},{u},A"), None),
    "serial numbers under the header": (",t,1\nS/N,,654321\nType,,A\n" + rows("{n},{t},{u} °C"), {"u": 3}),
    "brackets inside a name": ("t (h);WE(1).Current (A)\n" + rows("{t};{u}"), {"u": "WE(1).Current"}),
    "a hash and a tab": ("#\tt\tu\n" + rows("{t}\t{u}"), None),
    "a hash over row numbers": ("#\tt\tu\n" + rows("{n}\t{t}\t{u}"), None),
    "remarks under the header": ("# t, u\n" + "# 2 channels\n" * 6 + PLAIN, None),
    "remarks among the readings": ("t u\n" + rows("\n# t = {t}\n# sensor moved\n{t} {u}"), None),
    "labels of both kinds": (
        "well,t,u\n" + rows("1,{t},{u}", T[:8], U[:8]) + "\n" + rows("B,{t},{u}", T[8:], U[8:]),
        None,
    ),
    "calibration above": ("raw,volts\n0,0.1\n1,0.2\n2,0.3\n\nt,u\n" + PLAIN, None),
    "events below": ("t,u\n" + PLAIN + "\nEvents\nt,kind,level\n1,start,2\n2,stop,3\n", None),
    "long table above": ("a,b,c\n" + "1,2,3\n" * 700 + "\nt,u\n" + PLAIN, None),
    "repeated headers": ("t,u,t,u\n" + rows("{n},1,{t},{u}"), {"t": 3, "u": "#4"}),
    "no header": (rows("{n} {t} {u}"), {"t": 2, "u": 3}),
    "a title and no header": ("Well 4\n" + PLAIN, {"t": 1, "u": 2}),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_exports(read, name):
    assert_holds(read(*EXPORTS[name]), 4 * T if name == "plate reader with results" else T)


@pytest.mark.parametrize(
    "text",
    [
        f"t,u\n{PLAIN}\nt,u\n{OTHER}",
        f"Plate 1\nt,u\n{PLAIN}\nPlate 2\nt,u\n{OTHER}",
        f"t,u\n{PLAIN}Cycle B\nt,u\nh,V\n{OTHER}",
        f"# Run 1\nt,u\n{PLAIN}# Run 2\nt,u\n{OTHER}",
        f"600\nt,u\n{PLAIN}\n450\nt,u\n{OTHER}",
        f"Gain,50\nt,u\n{PLAIN}\nGain,80\nt,u\n{OTHER}",
        f"t,u\nh,V\n{PLAIN}t,u\nh,mV\n{OTHER}",
        f"# t u\n{PLAIN}" + "\n" * 600 + f"# t u\n{OTHER}",
        f"t,u\n{PLAIN}u,t\n" + rows("{u},{t}", values=2 * U),
        f"t,u\n{PLAIN}Temperature,25\n\nn,t,u,i\n" + rows("{n},{t},{u},1", values=2 * U),
        "t,u,i\n" + rows("{t},{u},1") + f"\nt,u\n{OTHER}",
        f"[Rest]\nt u\n{PLAIN}\n[Step]\nt u\n{OTHER}".replace(",", " "),
        f"t,u\n{PLAIN}" + "\n" * 600 + f"Second\nt,u\n{OTHER}",
        "TAG\tEIS\nVINIT\tPOTEN\t0.5\tF\tInitial\nOCV\tTABLE\t12\n\tPt\tt\tu\n\t#\th\tV\n"
        + rows("\t{n}\t{t}\t{u}")
        + "EOC\tQUANT\t0.29\tOpen circuit\nCURVE\tTABLE\n\tPt\tt\tu\tIm\n\t#\th\tV\tA\n"
        + rows("\t{n}\t{t}\t{u}\t1e-6", values=2 * U),
    ],
)
def test_two_tables_are_listed_and_either_can_be_chosen(read, text):
    with pytest.raises(DataError, match=r"2 tables: table 1 at line \d+: .*; table 2 at line \d+: .*table="):
        read(text)
    assert_holds(read(text, table=1))
    assert_holds(read(text, table="2"), values=2 * U)
    with pytest.raises(DataError, match="no table 3"):
        read(text, table=3)


def test_joined_files_are_one_table_unless_they_clearly_differ(read):
    times = np.arange(40) / 4
    first, again, other = (
        np.random.default_rng(0).normal(30 * np.exp(np.outer([-0.2, -0.2, -0.5], times)), 0.1).round(3)
    )

    def joined(*parts):
        return "".join("t,u\n" + rows("{t},{u}", times, part) for part in parts)

    assert_holds(read(joined(first, again)), [*times, *times], [*first, *again])
    with pytest.raises(DataError, match=r"2 tables under one header.*line 2; line 43.*table="):
        read(joined(first, other))
    assert_holds(read(joined(first, other), table=2), times, other)


def test_a_second_table_far_down_is_found_and_its_lines_are_counted(read):
    text = "t,u\n" + PLAIN * 100 + "\nSweep\nt,u\n0,1\n1,oops\n"
    with pytest.raises(DataError, match="table 2 at line 1204"):
        read(text)
    with pytest.raises(DataError, match="line 1206: 'oops'"):
        read(text, table=2)


@pytest.mark.parametrize(
    ("between", "message"), [("sensor,fault\n", "line 14: 'fault'"), ("\ntime,v\n", "2 tables")]
)
def test_rows_under_other_words_are_not_dropped(read, between, message):
    with pytest.raises(DataError, match=message):
        read(f"t,u\n{PLAIN}{between}{OTHER}")


def test_sheets_by_name_or_number(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "plate.xlsx"
    book.active.append(["Protocol"])
    for title, factors in ("OD", [1]), ("GFP", [2, 3]):
        sheet = book.create_sheet(title)
        for factor in factors:
            for row in (
                [],
                [f"Gain {'abc'[factor - 1]}"],
                ["t", "u"],
                *zip(T, factor * np.arange(12.0), strict=True),
            ):
                sheet.append(row)
    book.save(path)
    for table, factor in ("OD", 1), (2, 1), (3, 2), (4, 3):
        assert_holds(read_measurements(path, replace(LAYOUT, table=table)), T, factor * np.arange(12))
    for table, message in (
        (None, "3 tables"),
        ("GFP", "table 3 at.*table 4 at"),
        ("od", "no table 'od'.*'OD'"),
    ):
        with pytest.raises(DataError, match=message):
            read_measurements(path, replace(LAYOUT, table=table))


@pytest.mark.parametrize("header", ["u/u0", "du/dt", "u/L", "u, corrected"])
def test_a_ratio_is_not_a_unit(read, header):
    with pytest.raises(DataError, match="No column for u"):
        read(f"t;{header}\n" + rows("{t};{u}"))


def test_a_refusal_names_every_absent_column_and_whole_headers(read):
    header = "Water level above the sensor, corrected for air pressure (m)"
    with pytest.raises(DataError, match="No column for t, u ") as caught:
        read(f"when;{header}\n" + rows("{t};{u}"))
    assert_holds(read(f"when;{header}\n" + rows("{t};{u}"), {"t": "when", "u": header}))
    assert str(caught.value).count(header) == 1


def test_repeated_headers_are_listed_by_position(read):
    with pytest.raises(DataError, match=r"u 3 times: columns 2 \('u'\), 3 \('u'\), 4 .*\"u\": 2"):
        read("t,u,u,u\n" + rows("{t},{u},1,2"))


def test_the_fix_for_all_columns_in_the_way_can_be_pasted(read):
    layout = replace(LAYOUT, lets={"y": {}})
    text = "t;y;k;Batt V;it's a=b\n" + rows("{t};{u};1;12;3")
    with pytest.raises(DataError, match=r"parameter k.*'Batt V', \"it's a=b\" are not used") as caught:
        read(text, layout=layout)
    options = shlex.split(str(caught.value).rpartition(" (")[2].removesuffix(")."))
    assert_holds(read(text, pairs("--column", options[1::2]), layout))
    assert_holds(read(text, {"u": None, "k": None}, layout))


def test_words_in_the_first_reading_do_not_change_the_separator(read):
    with pytest.raises(DataError, match=r"line 2: 'about 30\.0' in column 'u' is not a number"):
        read("t,u,site\n" + rows("{w},{u},A").replace(",30", ",about 30"))


def test_commas_within_names_between_spaces(read):
    text = "% Model: a\n% t (h)        u (mol/m^3), Point: 1\n" + rows("{t:<15}{u}")
    assert_holds(read(text, {"u": "u (mol/m^3), Point: 1"}))


@pytest.mark.parametrize("columns", [None, {"u": "A1"}])
def test_a_table_on_its_side_is_told_so(read, columns):
    lines = {"t": T, "u": U, "A1": U}
    with pytest.raises(DataError, match=r"heads a row\. Transpose"):
        read("".join(f"{name},{','.join(map(str, cells))}\n" for name, cells in lines.items()), columns)


def test_a_compressed_file_is_not_called_damaged(tmp_path):
    with gzip.GzipFile(tmp_path / "log.csv.gz", "w", mtime=1709251201) as file:
        file.write(f"t,u\n{PLAIN}".encode())
    with pytest.raises(DataError, match="Unpack it"):
        read_measurements(tmp_path / "log.csv.gz", LAYOUT)


@pytest.mark.parametrize("code", ["-6999", "-777", "9999.9", "32767", "+9.9E+37"])
def test_rare_codes_for_no_reading(read, code):
    with pytest.raises(DataError, match=r"line 14: .* code for a missing reading"):
        read(f"t,u\n{PLAIN}3,{code}\n")
    wide = [*np.linspace(0, 0.4 * float(code), 11), float(code)]
    assert read("t,u\n" + rows("{t},{u}", values=wide)).series[0].values == pytest.approx(wide)


def flagged(header, good, bad, gaps=(3, 4, 9)):
    lines = [
        f"{t},{0 if n in gaps else u},{bad if n in gaps else good}\n"
        for n, (t, u) in enumerate(zip(T, U, strict=True))
    ]
    return f"t,u,{header}\n" + "".join(lines)


@pytest.mark.parametrize(("good", "bad"), [("ok", "missing"), ("", "No Data"), ("Good", "INVALID")])
def test_zeros_called_missing_are_dropped_and_counted(read, good, bad):
    reading = read(flagged("remark", good, bad))
    assert_holds(reading, np.delete(T, [3, 4, 9]), np.delete(U, [3, 4, 9]))
    assert f"Zeros dropped where 'remark' is '{bad}': 3" in reading.summary


@pytest.mark.parametrize(
    "flag",
    [
        ("flag", "", "M"),
        ("Quality", 1, 255),
        ("u_cd", "A", "Eqp", [11]),
        ("valid", True, False),
        ("QC", "G", ""),
        ("Status", 0, 4, [0]),
        ("n", 60, 0),
        ("Kennung", "geprüft", "Lücke"),
    ],
)
def test_zeros_under_a_flag_of_their_own_are_refused(read, flag):
    with pytest.raises(DataError, match=rf"line \d+: '0.0'.*no reading: column '{flag[0]}'"):
        read(flagged(*flag))
    assert len(read(flagged(*flag), {flag[0]: None}).series[0].values) == 12


def test_a_flag_with_no_header(read):
    with pytest.raises(DataError, match="column '#3' is 'M'"):
        read(flagged("", "", "M"))
    assert len(read(flagged("", "", "M"), {"#3": None}).series[0].values) == 12


def test_true_zeros_pass(read):
    rise = np.maximum(T - 0.5, 0)
    text = "t,u,phase,flag\n" + "".join(
        f"{t},{u},{'on' if u else 'off'},A\n" for t, u in zip(T, rise, strict=True)
    )
    assert_holds(read(text), T, rise)


@pytest.mark.parametrize("mark", ".,")
def test_many_leading_zeros(read, mark):
    text = "t;u\n0;0.0000000000000000987\n1;0.0000000000001234567891\n2;000000000000000000012.5\n"
    values = read(text.replace(".", mark)).series[0].values
    assert values == pytest.approx([9.87e-17, 1.234567891e-13, 12.5], rel=1e-14, abs=0)


@pytest.mark.parametrize("first", ["°C", "±", "§ 4", "µS", "€", "‰", "“a”"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig"])
def test_a_file_that_starts_with_a_symbol(read, first, encoding):
    reading = read(f"{first},t,u\n" + rows("20,{t},{u}"), encoding=encoding)
    assert_holds(reading)
    assert f"Columns ignored: '{first}'" in reading.summary
