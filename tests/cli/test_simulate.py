"""`kubectl green simulate`, on replays small enough to work out by hand. With no fleet a CPU draws 10 W."""

import csv
import json
import re
import shlex
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from kubectl_green.main import main

DIP = [400] * 3 + [100] * 2 + [400] * 67
HEADER = "name,submit,duration,cpus,pods\n"
# One kWh: 400 g at once, and 100 g three hours later.
JOB = "2030-01-01T00:00:00Z,2h,25,2\n"
PLAIN = "--workload jobs.csv --grid dip.csv --forecast perfect"
WAITING = f"{PLAIN} --max-delay 8h"
NODES = "kind: Node\nmetadata: {name: n}\ncount: 2\nstatus: {capacity: {cpu: 32}}\n"
POLICY = "kind: CarbonPolicy\nmetadata: {name: x}\nspec: {limits: {maxDelay: 2h}}\n"


def write_grid(name, grams):
    rows = (f"{datetime.fromisoformat('2030-01-01') + timedelta(hours=n)},{g}\n" for n, g in enumerate(grams))
    Path(name).write_text("time,intensity\n" + "".join(rows))


@pytest.fixture
def simulate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_grid("dip.csv", DIP)
    Path("jobs.csv").write_text(f"{HEADER}j,{JOB}")

    def run(arguments):
        """What it printed, or else its complaint."""
        monkeypatch.setattr(sys, "argv", ["kubectl-green", "simulate", *shlex.split(arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert not printed.err
        assert not (ended.value.code and printed.out)
        return ended.value.code or printed.out

    return run


def schedule(path):
    return list(csv.reader(Path(path).read_text().splitlines()))


def test_the_table_names_the_baseline_and_counts_skipped_rows(simulate):
    Path("jobs.csv").write_text(f"{HEADER}j,{JOB}empty,2030-01-01T00:00:00Z,0,1,1\n")
    text = " ".join(simulate(WAITING).split())
    assert text.startswith("Simulated: The green policy would have emitted 75.0% less carbon (300 g)")
    assert "Baseline default" in text
    assert "green 100 g 75.0% 75.0% 1.00 kWh 100.0% 3 h 3 h 0 500 W" in text
    assert "Skipped 1 row of the workload (no run time: 1)" in text
    assert "no job may wait" not in text.lower()


def test_with_no_delay_it_says_how_to_allow_one(simulate):
    whole = json.loads(simulate(f"{PLAIN} --json"))
    assert whole["results"]["green"]["meanDelaySeconds"] == 0
    assert "No job may wait, so none moves to a cleaner hour. Pass --max-delay" in whole["notes"][0]


def test_json_from_variables_alone(simulate, monkeypatch):
    Path("brief.yaml").write_text(POLICY)
    write_grid("my grid.csv", DIP)
    variables = {"WORKLOAD": "jobs.csv", "GRID": "a=my grid.csv:b=dip.csv", "FORECAST": "perfect"}
    for name, value in (variables | {"MAX_DELAY": "8h", "JSON": "1", "COMPARE": "green, brief.yaml"}).items():
        monkeypatch.setenv(f"GREEN_{name}", value)
    whole = json.loads(simulate(""))
    grams = {name: figures["workloadCarbonGrams"] for name, figures in whole["results"].items()}
    assert grams == pytest.approx({"green": 100, "brief": 250})
    assert whole["inputs"]["grids"] == {"a": "my grid.csv", "b": "dip.csv"}


@pytest.mark.parametrize(("flag", "zone"), [("x=1.csv", "x=1"), ("'DE LU=x=1.csv'", "DE-LU")])
def test_a_grids_path_may_hold_an_equals_sign(simulate, flag, zone):
    write_grid("x=1.csv", DIP)
    whole = json.loads(simulate(f"--workload jobs.csv --grid {flag} --compare default --json"))
    assert whole["inputs"]["grids"] == {zone: "x=1.csv"}


@pytest.mark.parametrize("zone", ["", "---\nkind: GridZone\nmetadata: {name: home}\n"])
def test_a_schedule_has_a_row_for_each_job_and_no_formula(simulate, zone):
    Path("jobs.csv").write_text(f"{HEADER}=1+1,{JOB}")
    Path("fleet.yaml").write_text(NODES + zone)
    simulate(f"{PLAIN} --fleet fleet.yaml --compare default --schedule-out new/folder")
    header, (*row, nodes) = schedule("new/folder/default.csv")
    assert header == ["name", "start", "end", "node"]
    assert row == ["'=1+1", "2030-01-01T00:00:00Z", "2030-01-01T02:00:00Z"]
    assert sorted(nodes.split(" ")) == ["n-0", "n-1"]


@pytest.mark.parametrize(
    ("days", "flag", "zero"),
    [(40, "", "2030-01-29"), (10, "", "2030-01-10"), (40, "--start 2030-01-05", "2030-01-05")],
)
def test_a_relative_trace_says_where_it_was_put(simulate, days, flag, zero):
    write_grid("long.csv", [300] * 24 * days)
    Path("trace.swf").write_text("; Version: 2.2\n1 3600 0 600 1" + " -1" * 5 + " 1" + " -1" * 7 + "\n")
    text = simulate(f"--workload trace.swf --grid long.csv --compare default --schedule-out . {flag}")
    assert f"count from {zero}T00:00:00Z" in text
    assert schedule("default.csv")[1][1] == f"{zero}T01:00:00Z"


def test_the_report_stands_alone_and_names_stay_text(simulate):
    Path("<script>.yaml").write_text(POLICY)
    flags = "--grid '<img>=dip.csv' --compare 'green,<script>.yaml' --forecast perfect --max-delay 8h"
    simulate(f"--workload jobs.csv {flags} --report page.html")
    page = Path("page.html").read_text()
    assert "75.0% less carbon (300 g)" in page
    assert "&lt;script&gt;" in page
    assert "&lt;img&gt;" in page
    assert not re.search(r"<script|<img|<link|url\(|https?:|\bnan\b", page)
    assert re.findall(r'class="value">([^<]*)', page) == ["0.0%", "75.0%", "75.0%", "75.0%", "75.0%"]


def test_the_report_says_when_its_curve_is_from_a_sample(simulate, monkeypatch):
    monkeypatch.setattr("green_sim.replay.report.page._MAX_SAMPLE_JOBS", 2)
    Path("jobs.csv").write_text(HEADER + f"j,{JOB}" * 6)
    simulate(f"{WAITING} --compare green --report page.html")
    assert "an even sample of 2 of the 6 jobs" in Path("page.html").read_text()


def test_a_faster_node_in_the_same_zone_saves_by_hardware_alone(simulate):
    write_grid("dip.csv", [400] + [100] * 71)
    Path("jobs.csv").write_text(f"{HEADER}j,2030-01-01T00:00:00Z,2h,1,1\n")
    Path("fleet.yaml").write_text(
        "---\n".join(
            f"kind: Node\nmetadata: {{name: {name}, labels: {{is: {name}}}}}\n"
            f"status: {{capacity: {{cpu: {cpus}}}}}\n---\nkind: PowerProfile\nmetadata: {{name: {name}}}\n"
            f"spec: {{nodeSelector: {{matchLabels: {{is: {name}}}}}, performance: {{cpu: {speed}}},\n"
            f"  idleWatts: 0, peakWatts: {100 * cpus}}}\n"
            for name, cpus, speed in (("slow", 8, 1), ("fast", 2, 2))
        )
    )
    green = json.loads(simulate(f"{PLAIN} --fleet fleet.yaml --compare green --json"))["results"]["green"]
    # The second hour, of 0.1 kWh at 100 g, is no longer needed.
    parts = [green[f"savedBy{cause}Grams"] for cause in ("Hardware", "Time", "Place")]
    assert parts == pytest.approx([10, 0, 0], abs=1e-6)


def test_a_loss_is_called_one(simulate):
    write_grid("dip.csv", [250] + [500] * 71)
    simulate(f"{WAITING} --compare threshold --report page.html")
    assert "33.3% more carbon (125 g)" in Path("page.html").read_text()


def test_the_manuals_example_runs(simulate, pytestconfig):
    Path("examples").symlink_to(pytestconfig.rootpath / "examples")
    manual = (pytestconfig.rootpath / "docs/guides/simulate.md").read_text().replace("\\\n", "")
    arguments = re.search("kubectl green simulate (.*examples/replay.*)", manual)[1]
    assert "less carbon" in simulate(arguments.replace("--report report.html", "--compare green"))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--grid dip.csv", "there is no workload"),
        ("--workload jobs.csv", "there is no grid data"),
        ("--workload absent.csv --grid dip.csv", "absent.csv: cannot be read"),
        (f"{PLAIN} --grid dip.csv", "two grids are named dip"),
        (f"{PLAIN} --max-delay 24", "--max-delay '24': expected a duration"),
        (f"{PLAIN} --max-delay 999d", "is over the limit"),
        (f"{PLAIN} --seed -1", "is negative"),
        (f"{PLAIN} --start soon", "--start 'soon' is not a time"),
        (f"{PLAIN} --start 2030-01-01", "has dates of its own"),
        ("--compare ,", "names no policy"),
        ("--compare greed", "neither a file nor one of"),
        pytest.param(f"--compare {'x' * 300}", "neither a file", id="a long name"),
        ("--compare green,Green.yaml", "two policies named Green"),
        ("--compare default.yaml", "as the baseline is"),
        ("--workload absent.csv --report .", "cannot write .: it is a folder"),
        ("--workload absent.csv --schedule-out jobs.csv", "jobs.csv is not a folder"),
        (f"{PLAIN} --report jobs.csv", "it is one of the inputs"),
    ],
)
def test_a_mistake_is_one_line(simulate, arguments, complaint):
    for name in ("Green.yaml", "default.yaml"):
        Path(name).write_text(POLICY)
    (line,) = simulate(arguments).splitlines()
    assert line.startswith("kubectl green: ")
    assert complaint in line
