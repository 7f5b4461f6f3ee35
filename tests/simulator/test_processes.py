"""Child processes."""

import subprocess
import sys

import psutil
import pytest

from green_api.errors import SetupError
from green_sim.sandbox.processes import NeverHappenedError, Process, until

_PARENT = """
import pathlib, sys
from green_sim.sandbox.processes import Process
child = Process(["sleep", "600"], pathlib.Path(sys.argv[1]))
child.start()
print(child.pid, flush=True)
sys.stdin.read()
"""


async def test_waiting_on_a_process_that_has_ended_gives_its_last_line(tmp_path):
    process = Process(["sh", "-c", "echo starting; echo out of disk >&2"], tmp_path / "etcd.log")
    process.start()

    async def never():
        return False

    with pytest.raises(SetupError, match=r"^etcd has stopped: out of disk$"):
        await process.until("to serve", never)


async def test_the_users_own_settings_do_not_reach_it(monkeypatch, tmp_path):
    monkeypatch.setenv("GREEN_SCHEDULER_NAME", "production")
    process = Process(["sh", "-c", 'echo "[$GREEN_SCHEDULER_NAME]"'], tmp_path / "sh.log")

    process.start()

    await until("it to end", lambda: not process.pid)
    assert process.log() == "[]\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can tie a child to its parent")
async def test_it_dies_with_a_parent_that_is_killed(tmp_path):
    command = [sys.executable, "-c", _PARENT, tmp_path / "sleep.log"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()

    def dead():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert await until("the child to die", dead)


async def test_a_wait_in_vain_says_for_what():
    with pytest.raises(NeverHappenedError, match="in vain for Godot"):
        await until("Godot", lambda: None, seconds=0)
