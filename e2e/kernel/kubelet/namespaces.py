"""Namespaces and cgroups in which a kubelet can touch nothing of the host's."""

import asyncio
import contextlib
import ctypes
import os
import secrets
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from e2e.kernel.needs import cannot_run, need, need_linux, need_program

_JOIN_CGROUPS = 'for procs in /sys/fs/cgroup/*/cgroup.procs; do echo $$ >"$procs"; done; exec "$@"'


class Namespaces:
    cpuset_root = "/sys/fs/cgroup/cpuset"

    def __init__(self, init_pid: int) -> None:
        self.init_pid = init_pid

    def inside(self, *command: object) -> list[str]:
        """The command line that runs `command` in the namespaces and their cgroups."""
        enter = f"nsenter --target {self.init_pid} --net --mount --pid --cgroup --uts --ipc".split()
        # nsenter forks, and passes no signal on.
        die_with_nsenter = ["setpriv", "--pdeathsig", "KILL"]
        return [*enter, *die_with_nsenter, "sh", "-ec", _JOIN_CGROUPS, "sh", *map(str, command)]

    async def run(self, script: str) -> str:
        shell = await asyncio.create_subprocess_exec(
            *self.inside("sh", "-ec", script), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        output = (await shell.communicate())[0].decode()
        assert shell.returncode == 0, f"{script}\n{output}"
        return output


def need_namespaces() -> None:
    need_linux()
    need(os.geteuid() == 0, "root, to run a kubelet")
    need(Path(Namespaces.cpuset_root, "cpuset.cpus").exists(), "a host with cgroup v1")
    need_program("ip", "iproute2")


@contextlib.contextmanager
def namespaces(addresses: Sequence[str]) -> Iterator[Namespaces]:
    """Makes the namespaces and joins their network, which has only loopback and `addresses`."""
    command = ["bash", Path(__file__).with_name("isolate.sh"), f"green-node-{secrets.token_hex(4)}"]
    pipe = subprocess.PIPE
    # In a session of its own, it survives a signal to our process group and cleans up after us.
    with subprocess.Popen(
        [*command, *addresses], stdin=pipe, stdout=pipe, stderr=pipe, text=True, start_new_session=True
    ) as keeper:
        if not (init_pid := keeper.stdout.readline().strip()):
            cannot_run(f"cannot make namespaces and cgroups here: {keeper.stderr.read().strip()}")
        with open("/proc/thread-self/ns/net") as ours, open(f"/proc/{init_pid}/ns/net") as theirs:
            join_network(theirs.fileno())
            try:
                yield Namespaces(int(init_pid))
            finally:
                join_network(ours.fileno())


def join_network(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, 0):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    # Only this thread has moved. The loop's workers stay in the network where they were born.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())
