"""Usage files: our own format as people save it, and the public traces as they are published."""

import numpy as np
import pytest

from green_api.errors import SetupError
from green_sim.replay.inputs.usage import read_usage
from tests.shared_data import shared_data

HEADER = "time,service,cpu_request,cpu_used\n"
NEW_YEAR = 1_893_456_000


@pytest.fixture
def read(tmp_path):
    def read(*texts, encoding="utf-8"):
        paths = [tmp_path / f"{number}.csv" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text, encoding)
        return read_usage(paths)

    return read


def columns(values):
    return values.T.tolist()


def test_a_row_holds_until_the_next_and_a_blank_repeats_the_row_before(read):
    trace = read(
        "time,service,cpu_request,cpu_used,memory_request,memory_used,replicas,namespace,movable\n"
        "2030-01-01T00:05Z,web,,1,,,0,shop,\n"
        "2030-01-01T00:00Z,web,500m,250m,1Gi,512Mi,3,shop,\n"
        "2030-01-01T00:10Z,web,2,,,,2,shop,\n"
        "2030-01-01T00:05Z,web,4,0.5,,,,,no\n"
    ).trace
    assert (trace.names, trace.is_movable, trace.begin) == (["shop/web", "web"], [True, False], NEW_YEAR)
    samples = trace.samples
    assert columns(samples.replicas) == [[3, 0, 2], [0, 1, 1]]
    assert columns(samples.cpu_request) == [[0.5, 0.5, 2], [0, 4, 4]]
    assert columns(samples.cpu_used) == [[0.25, 0, 1], [0, 0.5, 0.5]]
    assert (samples.memory_request[2, 0], samples.memory_used[2, 0]) == (2**30, 2**29)
    assert np.isnan(samples.memory_used[:, 1]).all()


def test_shorter_rows_give_the_mean_cpu_and_the_peak_memory(read):
    rows = "".join(f"{60 * n},a,1,{n},{9 if n == 1 else 5}\n" for n in range(10))
    samples = read(HEADER.replace("\n", ",memory_used\n") + rows).trace.samples
    assert (columns(samples.cpu_used), columns(samples.memory_used)) == ([[2, 7]], [[9, 5]])


def test_a_spreadsheets_file_reads_like_a_clean_one(read):
    usage = read(
        "Nutzung;;;;\r\n\r\nService;CPU Used;Time;CPU Request;Team\r\n"
        "Büro;0,250;01.01.2030 00:00;1,5;x\r\n;;;;\r\nBÜRO;1,250;01.01.2030 00:05;#N/A;x\r\n"
        ";1,5;Total;3;\r\n",
        encoding="utf-16",
    )
    assert (usage.trace.names, usage.trace.begin) == (["büro"], NEW_YEAR)
    assert columns(usage.trace.samples.cpu_used) == [[0.25, 1.25]]
    assert usage.notes == ["these columns are not read: 'Team'"]


def test_files_with_no_dates_follow_one_another(read):
    trace = read("vm,0,1\na,10,20\nb,50,50\n", "vm,0,1\nb,100,0\n").trace
    assert columns(trace.samples.replicas) == [[1, 1, 0, 0], [1, 1, 1, 1]]
    assert columns(trace.samples.cpu_used) == [[0.25, 0.5, 0, 0], [1, 1, 2, 0]]


@pytest.mark.parametrize(
    ("text", "cpus", "gib"),
    [("10\n20\n", [0.25, 0.5], [np.nan] * 2), ("10 50\n2.125 25\n", [0.4, 0.085], [8, 4])],
)
def test_a_folder_has_a_file_for_each_vm(tmp_path, text, cpus, gib):
    for name in ("a", "b", ".DS_Store"):
        (tmp_path / name).write_text(text)
    trace = read_usage([tmp_path]).trace
    assert (trace.names, columns(trace.samples.cpu_used)[0]) == (["a", "b"], cpus)
    np.testing.assert_equal(trace.samples.memory_used[:, 0] / 2**30, gib)


def test_a_service_whose_rows_stop_early_is_pointed_out(read):
    usage = read(HEADER + "0,gone,1,1\n" + "".join(f"{hour}h,web,1,1\n" for hour in range(30)))
    assert "such as 'gone', stop early" in usage.notes[0]


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["time,service,cpu_used\n0,a,1\n"], "line 1: the header has no column cpu_request"),
        (["a,b\n1,2\n"], "found no header row with the columns time, service, cpu_request, cpu_used"),
        ([HEADER], "no row under the header"),
        ([HEADER + "0,a,1,35%\n"], "line 2: the cpu_used '35%' is not a number"),
        ([HEADER + "0,a,-1,1\n"], "line 2: the cpu_request '-1' is not between 0 and"),
        ([HEADER + "0,a,,1\n300,a,1,1\n"], "line 2: the first row of 'a' has no cpu_request"),
        ([HEADER + "0,,1,1\n"], "line 2: the service has no name"),
        ([HEADER + "0,a,1,1\n0,a,1,2\n"], "line 3: line 2 has other values for 'a' at the same time"),
        ([HEADER + "0,a,1,1\n0,b,1,1\n"], "no service has two rows"),
        ([HEADER + "2030-01-01,a,1,1\n2130-01-01,a,1,1\n"], "over the limit of 400"),
        ([HEADER + "2030-01-01,a,1,1\n2030-01-02,a,1,1\n"] * 2, "two files have rows for 'a'"),
        ([HEADER + "0,a,1,1\n300,a,1,1\n", "vm,0,1\na,1,1\n"], "1.csv: its format, or its kind of times"),
        (["vm,cpus,cpu_capacity_mhz,mem_capacity\n1,1,2600,1\n"], "only the VMs' sizes"),
        (["time,service,cpu_request,cpu_used,memory_request\n0,a,1,1,4\n"], "'4' is in bytes, and too few"),
        (["vm,0,1\na,1,\n"], "line 2: the step 1 '' is not a number"),
        (["10\n20 30\n"], "line 2: 2 numbers, where the first line has 1"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, texts, cause):
    with pytest.raises(SetupError, match=cause):
        read(*texts)


def test_bitbrains_use_is_scaled_by_each_vms_own_clock(read):
    use = "vm,end_unix,seconds,cpus,cpu_usage_mhz\n7,1376314800,300,2,1300\n7,1376315400,600,2,3900\n"
    sizes = "vm,cpus,cpu_capacity_mhz,mem_capacity\n7,2,2600,1024\n"
    samples = read(sizes, use).trace.samples
    assert (columns(samples.cpu_used), samples.memory_request[0, 0]) == ([[1, 3, 3]], 2**20)
    alone = read(use)
    assert columns(alone.trace.samples.cpu_used) == [[0.5, 1.5, 1.5]]
    assert "taken to have 2,600 MHz" in alone.notes[-1]


def public(*names):
    return read_usage([shared_data(f"usage/{name}") for name in names]).trace


def test_planetlab_has_the_count_and_the_mean_that_its_authors_give():
    samples = public("planetlab_20110303.csv.gz").samples
    assert samples.replicas.shape == (288, 1052)
    assert 100 * (samples.cpu_used / samples.cpu_request).mean() == pytest.approx(12.31, abs=0.005)


@pytest.mark.parametrize(
    ("name", "services", "days", "first_cpus"),
    [
        ("bitbrains_one_vm.csv.gz", 1, 30, 0.007333),
        ("google2011_day1.csv.gz", 160, 1, 0.0676 * 4),
        ("google2019_cluster_mean.csv.gz", 1, 28, 2.8),
        ("azure2019_cluster_total.csv.gz", 1, 30, 2.8),
    ],
)
def test_the_other_public_traces_are_read(name, services, days, first_cpus):
    trace = public(name)
    assert (len(trace.names), round(trace.steps / 288)) == (services, days)
    assert trace.samples.cpu_used[0, 0] == pytest.approx(first_cpus, rel=0.01)
