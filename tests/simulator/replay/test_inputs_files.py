"""Files that are no table, or too large a one."""

import gzip

import pytest

from green_api.errors import SetupError
from green_sim.replay.inputs.workloads import read_workload

HEADER = b"name,submit,duration,cpus\n"
MIB = 2**20
REFUSED = {
    "the file is empty": b"",
    "there is no job": HEADER,
    "line 1: the header has no column cpus": b"name,submit,duration\n",
    "found no header row": b'{"jobs": []}',
    "a spreadsheet": b"PK\x03\x04\x14\x00",
    "a binary file": b"\x89PNG\r\n\x1a\n\x00\x00",
    "damaged or cut short": gzip.compress(HEADER)[:-9],
    "limit of 1 MiB": gzip.compress(b"," * MIB) * 4096,
    "limit of 2,000,000 rows": gzip.compress(b"a\n" * MIB) * 4096,
    "limit of 256 MiB": gzip.compress(b"a" * (MIB - 1) + b"\n") * 4096,
}


@pytest.mark.parametrize("complaint", REFUSED)
def test_it_is_refused_in_one_line(tmp_path, complaint):
    (tmp_path / "jobs.csv").write_bytes(REFUSED[complaint])
    with pytest.raises(SetupError, match=rf"^.*jobs\.csv.*{complaint}.*\Z"):
        read_workload(tmp_path / "jobs.csv", start=0)


@pytest.mark.parametrize(("name", "complaint"), [("", "is a folder"), ("absent", "No such file")])
def test_a_path_that_is_no_file(tmp_path, name, complaint):
    with pytest.raises(SetupError, match=complaint):
        read_workload(tmp_path / name, start=0)
