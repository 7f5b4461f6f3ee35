"""Grid files in every format that a replay takes."""

import numpy as np
import pytest

from green_api.errors import SetupError
from green_api.times import format_time, parse_time
from green_sim.replay.inputs.workloads import read_grid
from tests.shared_data import shared_data

START = parse_time("2030-01-31")


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "grid").write_text(text, encoding, errors="replace")
        return read_grid(tmp_path / "grid")

    return read


def rows(header, minutes):
    return "\n".join([header, *(f"{format_time(START + minute * 60)},100" for minute in minutes)])


def gaps(series):
    return [tuple(series.edges[at : at + 2]) for at in np.flatnonzero(np.isnan(series.values))]


@pytest.mark.parametrize(
    ("name", "known", "first", "renewable"),
    [
        ("electricitymaps/GB_2023_hourly.csv.gz", 8760, 91.44, 60.17),
        ("electricitymaps/FR_2024_hourly-first24-newheader.csv", 24, 29.09, 35.07),
        ("electricitymaps/legacy-export-CISO-2020-sample.csv", 60, 332.39, 21.29),
        ("lets-wait-awhile/gb_ci.csv", 21980, 120.995, None),
        ("neso/neso_2023_national_intensity.csv.gz", 17430 - 5 - 5, 65, None),
        ("watttime/watttime2023_caiso-north_actual.csv", 8928, 425.016, None),
        ("dacf/DE_carbon_from_src_prod_forecasts_direct.csv", 4416, 334.8, None),
    ],
)
def test_the_public_files(name, known, first, renewable):
    signal = read_grid(shared_data(f"grid/{name}"))
    assert np.isfinite(signal.intensity.values).sum() == known
    assert signal.intensity.values[0] == pytest.approx(first, abs=0.001)
    assert (signal.renewable and signal.renewable.values[0]) == renewable
    assert signal.marginal == name.startswith("watttime")


def test_the_two_rows_that_germany_lacks_are_its_only_gaps():
    found = gaps(read_grid(shared_data("grid/lets-wait-awhile/ger_ci.csv.gz")).intensity)
    assert [(format_time(begin)[:10], end - begin) for begin, end in found] == [("2020-12-19", 900)] * 2


def test_a_table_of_forecasts_is_refused():
    with pytest.raises(SetupError, match="line 1: this is a table of forecasts"):
        read_grid(shared_data("grid/watttime/watttime2023_caiso-north_forecast.csv.gz"))


def test_a_hole_is_a_gap_except_in_our_format(read):
    minutes = [0, 60, 120, 600, 660]
    assert gaps(read(rows("Time,Carbon Intensity", minutes)).intensity) == [(START + 10800, START + 36000)]
    assert gaps(read(rows("time,intensity", minutes)).intensity) == []


def test_a_change_of_step_is_no_gap(read):
    minutes = [*range(0, 300, 30), *range(300, 900, 15), *range(900, 1500, 60)]
    assert gaps(read(rows("Time,Carbon Intensity", minutes)).intensity) == []


@pytest.mark.parametrize(("minutes", "end"), [([0], 60), ([0, 30, 60, 6000], 6030)])
def test_the_last_row_holds_for_one_usual_step(read, minutes, end):
    assert read(rows("Time,Carbon Intensity", minutes)).intensity.edges[-1] == START + end * 60


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_an_export_that_went_through_a_spreadsheet(read, encoding):
    signal = read(
        "Spain\n\n DATETIME (UTC) ;Carbon Intensity gCO₂eq/kWh (direct);Carbon Intensity gCO₂eq/kWh (LCA)\n"
        "31.01.2030 01:00;1;117,69\n;;\n31.01.2030 00:00;2;114,42\n",
        encoding,
    )
    assert signal.intensity.values.tolist() == [114.42, 117.69]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("time,price\n2030-01-31,5", "grid: found no header row"),
        ("time,CAISO_NORTH,PJM_DC\n2030-01-31,5,6", "grid, line 1: .* may be meant"),
        ("time,CAISO_NORTH\nUTC,lbs/MWh\n2030-01-31,5", "grid, line 2: a row of units"),
        ("from,actual\n2030-01-31,-5", "grid, line 2: the intensity '-5'"),
    ],
)
def test_what_is_wrong_is_named(read, text, complaint):
    with pytest.raises(SetupError, match=complaint):
        read(text)


def test_neso_s_download_gives_its_actual_values(read):
    signal = read(
        "Datetime (UTC),Actual Carbon Intensity (gCO2/kWh),Forecast Carbon Intensity (gCO2/kWh),Index\n"
        "2030-01-31T00:00Z,160,180,moderate\n2030-01-31T00:30Z,null,170,high\n"
        "2030-01-31T01:00Z,0,170,high\n2030-01-31T01:30Z,150,165,high\n"
    )
    assert [signal.intensity.at(START + half * 1800) for half in range(5)] == [160, None, None, 150, None]


@pytest.mark.parametrize(("heading", "share"), [("RENEWABLE_perc", 2.8), ("FOSSIL_perc", None)])
def test_neso_s_generation_mix_has_its_renewable_in_megawatts(read, heading, share):
    signal = read(
        f"DATETIME,GAS,CARBON_INTENSITY,RENEWABLE,{heading}\n2030-01-31T00:00:00,12345,480,80,2.8\n"
    )
    assert (signal.intensity.at(START), signal.renewable and signal.renewable.at(START)) == (480, share)
