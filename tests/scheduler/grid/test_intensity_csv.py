"""Our grid CSV, and the series made from it."""

import math
from datetime import UTC, datetime

import pytest

from green_scheduler.core.model.series import Series
from green_scheduler.grid import cells, intensity_csv
from green_scheduler.grid.tables import TableError, decode

SIX = datetime(2030, 1, 31, 6, tzinfo=UTC).timestamp()
CLEAN = "time,intensity\n2030-01-31T06:00:00Z,120.5\n2030-01-31T07:00:00Z,80\n"


def read_both(data):
    text = decode(data if isinstance(data, bytes) else data.encode()).text
    return intensity_csv.to_series(intensity_csv.read_rows(text))


def read(data):
    return read_both(data)[0]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        "Été\n\n Intensity ;x; TIME \n80;1;31.01.2030 07:00\n;;\n120,5;2;31.01.2030 06:00".encode("cp1252"),
        '# a note\n"time","intensity",\n"1/31/2030 6:00 AM","120,5",\n1/31/2030 7:00 AM,80,\n',
        "time,intensity\n2030-01-31 07:00+01:00,120.5\n2030/01/31 07:00 UTC,8e1\n2030-01-31 07:00,80\n",
        CLEAN.replace("\n", "\nUTC,gCO2/kWh\n", 1),
        f"time,intensity\n{SIX:.0f},120.5\n{SIX + 3600:.0f},80\n",
    ],
)
def test_however_it_was_saved_it_reads_the_same(data):
    series = read(data)
    assert series.edges.tolist() == [SIX, SIX + 3600, SIX + 7200]
    assert series.values.tolist() == [120.5, 80]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        ("", "no header row"),
        ("when,grams\n2030-01-31,5\n", "columns time and intensity"),
        ("time,intensity\n", "no row has an intensity"),
        (CLEAN + "soon,5\n", "line 4: the time 'soon' is not a time"),
        (CLEAN + "47514.25,5\n", "line 4: .* a spreadsheet's count of days"),
        (CLEAN + "2030-02-01,1.125\nend\n", "^line 5: fewer cells"),
        (CLEAN + "08:00,5\n", "line 4: the time '08:00' is not a time"),
        (CLEAN + "2030-01-31 08:00 CST,5\n", "line 4: the time"),
        (CLEAN + "01/02/2030 08:00,5\n", "line 4: .* day or its month first"),
        (CLEAN + "2030-01-31T08:00:00Z,-5\n", "line 4: the intensity '-5' is not between"),
        (CLEAN + "2030-01-31T08:00:00Z,inf\n", "line 4: the intensity 'inf' is not a number"),
        (CLEAN + "2030-01-31T08:00:00Z,1_0\n", "line 4: the intensity '1_0' is not a number"),
        (CLEAN + "2030-01-31T08:00:00Z,1.2.3\n", "line 4: the intensity '1.2.3' is not a number"),
        ('time,intensity\n2030-01-31,"1,050"\n', "line 2: .* thousands separator"),
        ("time;intensity\n2030-01-30;980\n2030-01-31;1.050", "line 3: .* thousands separator"),
        ("time\tintensity\n2030-01-30\t980\n2030-01-31\t1.050", "line 3: .* thousands separator"),
        ("time;intensity\n2030-01-29;9,5\n2030-01-30;9.5\n2030-01-31;1.050", "line 4: .* thousands sep"),
        ("time;intensity\n2030-01-30;980,5\n2030-01-31;12.050", "line 3: .* is not between"),
        ("time,intensity\nCET,g/kWh\n2030-01-31,5", "line 2: a row of units"),
        ("time,intensity\nUTC,kg CO2/kWh\n2030-01-31,0.4", "line 2: a row of units"),
        (CLEAN + "2030-01-31T08:00:00Z,120,5\n", "line 4: more cells"),
        (CLEAN + "9999-12-31T08:00:00Z,5\n", "line 4: .* between the years"),
        ("time,intensity,renewable\n2030-01-31,5,101\n", "line 2: the renewable share '101' is not between"),
        (CLEAN + "2030-01-31T07:00:00Z,81\n", "line 4: the same time as line 3"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(data, complaint):
    with pytest.raises(TableError, match=complaint):
        read(data)


@pytest.mark.parametrize("text", ["1,050.5", "1.050,5", "1 050,5", "1\u00a0050.5", "01,050.5"])
def test_thousands_may_be_separated(text):
    assert read(f"time;intensity\n2030-01-31;{text}").values.tolist() == [1050.5]


@pytest.mark.parametrize(
    ("delimiter", "cells", "values"),
    [
        (";", ["980,5", "1.050"], [980.5, 1050]),
        (";", ["1.050", "980,5"], [1050, 980.5]),
        ("\t", ["980,5", "1.050", "1,050"], [980.5, 1050, 1.05]),
        (",", ['"980,5"', "1.050"], [980.5, 1050]),
        (",", ["980.5", '"1,050"', "1.050"], [980.5, 1050, 1.05]),
        (",", ["1.125"], [1.125]),
        (";", ["120.995", "1.125"], [120.995, 1.125]),
        (";", ["120,995", "1,125"], [120.995, 1.125]),
        (";", ["1.050;45,5 %"], [1050]),
        (";", ["0,500", "1,500"], [0.5, 1.5]),
        (";", ["1'050.5", "1.050"], [1050.5, 1.05]),
    ],
)
def test_the_other_numbers_show_what_a_point_or_comma_is(delimiter, cells, values):
    rows = (f"2030-01-0{day}{delimiter}{cell}" for day, cell in enumerate(cells, 1))
    header = delimiter.join(("time", "intensity", "renewable"))
    assert read("\n".join((header, *rows))).values.tolist() == values


@pytest.mark.parametrize("text", ["1 2", "1 05,5", "1,05.5", "1.050,5,5", "1 050.000,5", "1,5 0", ".", "1'"])
def test_a_misplaced_separator_is_refused(text):
    with pytest.raises(TableError, match="is not a number"):
        read(f"time;intensity\n2030-01-31;{text}")


def test_a_file_of_malformed_numbers_is_not_parsed_whole_in_one_turn_of_the_event_loop(monkeypatch):
    parsed, parse = [], cells.parse_number
    monkeypatch.setattr(cells, "parse_number", lambda *given: parsed.append(given) or parse(*given))
    malformed = (f"{number:b}".replace("0", ",") for number in range(20_000))
    with pytest.raises(ValueError, match="thousands separator"):
        cells.Numbers(malformed, ";").read("1,050")
    assert 0 < len(parsed) < 5000


@pytest.mark.parametrize(
    "time",
    [
        *(
            "2024-01",
            "2024/01",
            "01/2024",
            "Jan 2024",
            "January 2024 06:00",
            "2024-01 06:00",
            "2024-01T06",
            "2024-01 06",
        ),
        *("2024", "2024 06:00", "Monday 2024", "Mon Jan 2024", "2024.5", "31 Jan", "31 Jan 06:00 +1000"),
        *("31/01/30 06:00 +1000", "06:00 01/02/2030", "Mon 01/02/2030", "1 2 2030", "2030/31/01"),
        *("2030-01-31 06.30", "2030-01-31+01:00", "31.01.2030 06:00 - 07:00", "2024013106"),
        "2030-01-31 06:00 +25:00",
    ],
)
def test_a_date_is_never_completed_or_guessed(time):
    with pytest.raises(TableError, match="line 2: the time"):
        read(f"time;intensity\n{time};5")


@pytest.mark.parametrize(
    "time",
    [
        *(
            "Thu Jan 31 06:00:00 2030",
            "Thu, 31 Jan 2030 06:00:00 GMT",
            "January 31st, 2030 6 am",
            "31-Jan-2030 6:00",
        ),
        *("20300131T060000Z", "2030-1-31 6:00", "06:00 31/01/2030", "31/01/2030 06h00", "2030.01.31 06:00"),
        *("2030-01-31 07:00:00 +0100", "2030-01-31T06:00:00.0000000+00:00"),
    ],
)
def test_a_whole_date_may_be_spelled_in_many_ways(time):
    assert read(f"time;intensity\n{time};5").edges[0] == SIX


@pytest.mark.parametrize("date", ["2030-01-31", "31.01.2030", "31/01/2030"])
def test_a_range_of_times_is_not_taken_for_a_time_with_an_offset(date):
    with pytest.raises(TableError, match=r"line 2: the time .* looks like a range"):
        read(f"time;intensity\n{date} 06:00-07:00;5\n{date} 07:00-08:00;6")
    in_denver = read(f"time;intensity\n{date} 06:00-07:00;5\n{date} 07:00-07:00;6")
    assert in_denver.edges[0] == SIX + 7 * 3600


def test_a_blank_is_a_gap_and_never_zero():
    series = read(CLEAN + "2030-01-31T08:00:00Z,\n2030-01-31T09:00:00Z,0\n")
    assert [series.at(SIX + hours * 3600) for hours in (-0.1, 1.9, 2, 3, 4)] == [None, 80, None, 0, None]
    assert series.mean(SIX + 2.5 * 3600, 3600) is None


def test_the_renewable_share_is_optional_in_the_file_and_in_each_row():
    text = "time;intensity;Renewable\n2030-01-31 06:00;120;45,5 %\n2030-01-31 07:00;80\n2030-01-31 08:00;9;0"
    assert [read_both(text)[1].at(SIX + hours * 3600) for hours in range(3)] == [45.5, None, 0]
    assert read_both(CLEAN)[1].at(SIX) is None


def test_rows_are_steps():
    # Six minutes at 20 and twenty-four at 22.
    assert Series.of_rows([0, 1800], [20, 22]).mean(1440, 1800) == pytest.approx(21.6)


def test_time_beyond_the_data_is_not_clean_time():
    falling = Series.of_rows([0, 100], [500, 100])
    assert falling.mean(100, 200) == pytest.approx((100 + 300) / 2)
    rising = Series.of_rows([0, 100, 200], [100, 500, math.nan])
    assert rising.mean(100, 400) == pytest.approx(500)
