"""The kubelet's namespaces keep it from the host, and leave nothing behind."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from e2e.kernel.kubelet.namespaces import namespaces, need_namespaces
from green_sim.sandbox.processes import until

A_TEST_RUN = """
import asyncio
from e2e.kernel.kubelet.namespaces import namespaces

async def main():
    with namespaces([]) as machine:
        await machine.run("mkdir /sys/fs/cgroup/cpuset/kubepods; setsid sleep 1d >/dev/null 2>&1 &")
        print(machine.init_pid, flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


@pytest.fixture(autouse=True)
def _possible():
    need_namespaces()


async def test_none_of_the_hosts_sysctls_is_writable():
    with namespaces([]) as machine:
        writable = "find /proc/sys -path /proc/sys/net -prune -o -type f -writable -exec stat -fc %T {} +"
        file_systems = await machine.run(writable)

    assert set(file_systems.split()) == {"tmpfs"}, "only the stand-ins may be writable"


async def test_a_killed_test_run_leaves_nothing_behind(pytestconfig):
    command = [sys.executable, "-c", A_TEST_RUN]
    with subprocess.Popen(
        command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE, start_new_session=True
    ) as run:
        try:
            init = psutil.Process(int(run.stdout.readline()))
            processes = [init, *init.children(recursive=True)]
            lines = Path(f"/proc/{init.pid}/cgroup").read_text().splitlines()
            groups = [line.replace("name=", "").split(":") for line in lines if not line.startswith("0:")]
            folders = [Path("/sys/fs/cgroup", controllers + path) for _, controllers, path in groups]
            folders += Path(tempfile.gettempdir()).glob(f"{folders[0].name}.*")
            assert len(folders) == len(groups) + 1
            assert all(folder.exists() for folder in folders)
        finally:
            os.killpg(run.pid, signal.SIGKILL)

    await until("the node's cgroups and disk to go", lambda: not any(folder.exists() for folder in folders))
    assert not any(process.is_running() for process in processes)
