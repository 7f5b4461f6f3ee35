"""Workload files in every format that a replay takes."""

import gzip
import io

import pytest

from green_api.errors import SetupError
from green_api.times import parse_time
from green_sim.replay.inputs.job_format import write_workload
from green_sim.replay.inputs.workloads import read_workload
from green_sim.replay.scenario import Job
from tests.shared_data import shared_data

SIX = parse_time("2030-01-31T06:00Z")
HEADER = "name,submit,duration,cpus,memory,gpus,pods,namespace,max_delay,deadline\n"
CLEAN = "name,submit,duration,cpus\ncafé,2030-01-31T06:00:00Z,5400,0.5\n007,2030-01-31T07:00:00Z,86400,2\n"
SWF_JOB = "{} 10 -1 {} {} -1 -1 {} -1 -1 {} 1 1 -1 -1 -1 -1 -1\n"


@pytest.fixture
def read(tmp_path):
    def read(data, **options):
        (tmp_path / "jobs").write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_workload(tmp_path / "jobs", start=SIX, **options)

    return read


def without_lines(jobs):
    return [job._replace(line=0) for job in jobs]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("cp1252"),
        gzip.compress(CLEAN.replace(",", "\t").encode("utf-16")),
        CLEAN.replace("5400,0.5", "1h30m,500m").replace("86400", "24:00:00"),
        CLEAN.replace("86400", '"86,400"'),
        "Jobs\n\n CPUs ;NAME;Submit;Duration\n2;007;31.01.2030 07:00;86.400\n;;;\n"
        "0,5;café;31.01.2030 6:00;1,5h",
    ],
    ids=range(7),
)
def test_however_it_was_saved_it_reads_the_same(read, data):
    workload = read(data)
    assert without_lines(workload.jobs) == [Job("café", SIX, 5400, 0.5), Job("007", SIX + 3600, 86400, 2)]
    assert workload.is_dated
    assert not workload.skipped


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["€", "±", "Øre", "œuvre"])
def test_one_odd_character_is_enough_to_tell_the_encoding(read, name, encoding):
    workload = read(f"{HEADER}{name},2030-01-31,60,1".encode(encoding))
    assert workload.jobs[0].name == name
    assert any("Windows-1252" in note for note in workload.notes) == (encoding == "cp1252")


def test_a_number_before_a_unit_is_spelled_as_the_others_are(read):
    header = "name;submit;duration;cpus;memory\n"
    (job,) = read(header + "a;2030-01-31;1.500s;0,5;1.024Mi").jobs
    assert (job.duration, job.memory) == (1500, 2**30)
    for cells in "1.500s;1;1Gi", "60;1;1.024Mi":
        with pytest.raises(SetupError, match="thousands separator"):
            read(f"{header}a;2030-01-31;{cells}")


def test_the_optional_columns(read):
    text = (
        HEADER.replace("max_delay", "Max Delay") + "a,2030-01-31 06:00,60,1,1.5Gi,2,3,ml,0,2030-02-01 06:00"
    )
    assert read(text).jobs == [Job("a", SIX, 60, 1, 3 * 2**29, 2, 3, "ml", 0, SIX + 86400, line=2)]


def test_what_is_left_out_is_counted(read):
    workload = read(CLEAN.replace("cpus", "cpus,gpu") + "# a note\nb,2030-01-31,0,1\n#1,2030-01-31,5,1\n")
    assert [(job.name, job.line) for job in workload.jobs] == [("#1", 6), ("café", 2), ("007", 3)]
    assert workload.skipped == {"a comment": 1, "no run time": 1}
    assert workload.notes == ["these columns are not read: 'gpu'"]


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ("a,soon,60,1", "the submit time 'soon' is not a time"),
        ("a,2030-01,60,1", "needs a year, a month and a day"),
        ("a,2030-01-31,60,1,,,,,,Feb 2030", "needs a year, a month and a day"),
        ("a,1/31/30 6:00,60,1", "no year of four digits"),
        ("a,01/02/2030,60,1", "day or its month first"),
        ("a,2030-01-31,-60,1", "the duration '-60' is not between"),
        ("a,2030-01-31,1e99,1", "the duration '1e99' is not between"),
        ("a,2030-01-31,,1", "the duration '' is not a number"),
        ("a,2030-01-31,1:30,1", "the duration '1:30'"),
        ('a,2030-01-31,"86,400",1', "thousands separator"),
        ("a,2030-01-31,60,inf", "the cpus 'inf' is not a number"),
        ("a,2030-01-31,60,1,512m", "thousandths of a byte"),
        ("a,2030-01-31,60,1,lots", "the memory 'lots'"),
        ("a,2030-01-31,60,1,,0.5", "the gpus '0.5' is not a whole number"),
        ("a,2030-01-31,60,1,,,,,,2030-01-30", "before the job is submitted"),
        ("a,2030-01-31,60", "fewer cells"),
        ('a,2030-01-31,60,1,,,,"ml\nb,2030-01-31,60,1', "a quote is never closed"),
        (",UTC,minutes,cores", "a row of units"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(read, row, complaint):
    with pytest.raises(SetupError, match=f"jobs, line 2: .*{complaint}"):
        read(HEADER + row)


def test_what_is_written_reads_back_the_same_and_is_no_formula(read):
    names = ["007", "1e3", "NaN", "NaN", 'a,"b";c', "日本", "#1", "=1+1", "-2", "@x", "'=1", "'a", "a\nb", ""]
    jobs = [Job(name, SIX, 1.125, 0.1) for name in names]
    jobs.append(Job("full", SIX + 0.25, 1234567.5, 1e-05, 2**40 + 1, 2, 3, "+ml", 0.0, SIX + 9))
    jobs.append(Job("data", SIX + 1, 60, 1, data_gigabytes=0.5, data_zone="de"))
    write_workload(jobs, file := io.StringIO(newline=""))
    assert without_lines(read(file.getvalue()).jobs) == jobs
    assert not [line for line in file.getvalue().splitlines() if line.startswith(tuple("=+-@"))]


def test_a_time_unit_is_asked_for_where_the_format_has_none(read):
    gaia = "arrival_time,length,cpus\n0.5,2,3\n"
    for text in gaia, "job_id,num_gpu,submit_time,duration\n0,1,2,3\n":
        with pytest.raises(SetupError, match=r"pass --time-unit s\|m\|h"):
            read(text)
    assert read(gaia, time_unit="h").jobs == [Job("job-1", SIX + 1800, 7200, 1, pods=3, line=2)]
    with pytest.raises(SetupError, match="always in seconds"):
        read(CLEAN, time_unit="h")


def test_a_row_of_totals_is_no_job(read):
    workload = read("job_id,num_gpu,submit_time,duration\n0,2,5,60\nTotal,2,5,60\n", time_unit="s")
    assert workload.jobs == [Job("0", SIX + 5, 60, 4, gpus=1, pods=2, line=2)]
    assert workload.skipped == {"a row of totals": 1}


@pytest.mark.parametrize("time", ["1/1/2030 6:00", "2030-01-01 08:00 UTC+2", "Jan 1 2030 01:00 GMT-0500"])
def test_other_spellings_of_a_time(read, time):
    assert read(f"{HEADER}a,{time},60,1").jobs[0].submit == parse_time("2030-01-01T06:00Z")


def test_the_standard_workload_format(read):
    jobs = [(1, 60, 4, 8, 1), (2, 60, -1, 8, 1), (2, 30, 8, 8, 2), (3, -1, 4, 4, 5), (4, 60, -1, -1, 1)]
    text = "; Version: 2.2\n" + "".join(SWF_JOB.format(*job) for job in jobs)
    workload = read(text)
    assert workload.jobs == [
        Job("1", SIX + 10, 60, 1, pods=4, namespace="user-1", line=2),
        Job("2", SIX + 10, 60, 1, pods=8, namespace="user-1", line=3),
    ]
    assert list(workload.skipped.values()) == [1, 1, 1]
    with pytest.raises(SetupError, match="line 7: 2 fields"):
        read(text + "5 10")


def test_fields_that_a_site_adds_to_the_standard_workload_format_are_passed_over(read):
    plain = SWF_JOB.format(1, 60, 4, 8, 1)
    workload = read(plain.replace("\n", " {12,12} q_1d 1:ppn=4#excl\n") + plain.replace("\n", " 7\n"))
    assert without_lines(workload.jobs) == without_lines(read(plain * 2).jobs)
    assert "the fields after the 18th are not read" in workload.notes
    assert read(plain + SWF_JOB.format(2, -1359980917, 4, 8, 1)).skipped == {"no run time": 1}
    with pytest.raises(SetupError, match="line 1: 17 fields"):
        read(plain.removesuffix(" -1\n"))


def test_a_log_that_counts_from_1970_keeps_its_time_of_day(read):
    times = parse_time("2013-01-02T09:00Z"), parse_time("2013-01-01T23:00Z")
    log = "".join(SWF_JOB.replace(" 10 ", f" {time:.0f} ").format(1, 60, 4, 8, 1) for time in times)
    assert [job.submit - SIX for job in read(log).jobs] == [23 * 3600, 33 * 3600]


@pytest.mark.parametrize(
    ("name", "unit", "rows", "skipped", "days"),
    [
        ("alibaba-openb/openb_pod_list_default.csv", None, 8152, {"never scheduled": 897}, 149),
        ("gaia/pai-100k.csv.gz", "h", 99998, {}, 365),
        ("gaia/pai_1k.csv", "s", 1000, {}, 7),
        ("gpu/philly_103959.csv", None, 876, {}, 92),
        ("gpu/trace_job_Philly_SLO.csv.gz", "m", 30940, {}, 14),
        ("swf/NASA-iPSC-1993-3.1-cln.swf.gz", None, 18239, {"no run time": 173}, 92),
        ("swf/hpc2n.swf", None, 3170, {"no run time": 25}, 57),
    ],
)
def test_the_public_traces(name, unit, rows, skipped, days):
    workload = read_workload(shared_data(f"workloads/{name}"), time_unit=unit, start=SIX)
    assert workload.skipped == skipped
    assert len(workload.jobs) == rows - sum(skipped.values())
    assert round((workload.jobs[-1].submit - SIX) / 86400) == days
    assert not workload.is_dated


def test_pollux_has_no_durations():
    with pytest.raises(SetupError, match="does not say how long"):
        read_workload(shared_data("workloads/gpu/pollux-workload-6.csv"), start=SIX)
