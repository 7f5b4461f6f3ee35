"""An emulated machine with a cgroup v2 kernel. It needs neither root nor KVM."""

import asyncio
import contextlib
import os
import platform
import shlex
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from e2e.kernel.guest.boot_files import kernel_folder, make_initramfs
from e2e.kernel.needs import need, need_linux, need_program, need_static_busybox
from green_api import names
from green_sim.sandbox.control_plane import ControlPlane, control_plane
from green_sim.sandbox.processes import LOOPBACK, Process, free_port, until

CPUS = frozenset(range(4))
# The host's address on QEMU's emulated network. No other address answers there.
API_ADDRESS = "10.0.2.100"

_END = "-- exit status "
# Page-table isolation, zeroed buffers and random addresses are all very slow to emulate.
_NO_HARDENING = "mitigations=off init_on_alloc=0 norandmaps"
_NICENESS = -10


@dataclass(frozen=True)
class Guest:
    cpuset_root = "/sys/fs/cgroup"

    process: Process  # its log is the guest's console
    agent_url: str
    _output: asyncio.StreamReader
    _input: asyncio.StreamWriter
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def run(self, script: str) -> str:
        async with self._turn:
            self._input.write(f"sh -ec {shlex.quote(script)} </dev/null 2>&1; echo {_END}$?\n".encode())
            output = (await self._output.readuntil(_END.encode())).decode().removesuffix(_END)
            status = int(await self._output.readline())
        assert status == 0, f"{script}\n{output}"
        return output


@contextlib.asynccontextmanager
async def guest_cluster() -> AsyncIterator[tuple[ControlPlane, Guest]]:
    """A control plane on our loopback, and a booted guest that can reach it and nothing else."""
    need_linux()
    need(platform.machine() == "x86_64", "an x86-64 host, because the guest runs the host's Python")
    qemu = need_program("qemu-system-x86_64", "qemu-system-x86")
    need_program("apt-get", "apt")
    busybox, kernel = Path(need_static_busybox()), kernel_folder()

    async with control_plane(addresses=[API_ADDRESS]) as plane:
        shell_socket = plane.folder / "guest-shell"
        agent_address = f"{LOOPBACK}:{free_port()}"
        to_api_server = f"tcp:{API_ADDRESS}:443-cmd:{busybox} nc {LOOPBACK} {urlsplit(plane.url).port}"
        to_agent = f"tcp:{agent_address}-:{names.AGENT_PORT}"
        command = [
            *(qemu, "-nodefaults", "-no-reboot", "-display", "none", "-m", 512),
            *("-accel", "tcg", "-cpu", "Nehalem", "-smp", f"cores={len(CPUS)}"),
            *("-kernel", kernel / "vmlinuz", "-initrd", make_initramfs(plane.folder, kernel, busybox)),
            *("-append", f"console=ttyS0 quiet panic=-1 cgroup_no_v1=all {_NO_HARDENING}"),
            *("-serial", "stdio", "-serial", f"unix:{shell_socket},server=on"),
            *("-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"),
            *("-netdev", f"user,id=net,restrict=on,ipv6=off,guestfwd={to_api_server},hostfwd={to_agent}"),
            *("-device", "virtio-net-pci,netdev=net,romfile="),
        ]
        process = plane.spawn("guest", command)
        await until("QEMU to open the serial port", lambda: process.check() or shell_socket.exists())
        _favour(process.pid)
        output, shell = await asyncio.open_unix_connection(shell_socket)
        with contextlib.closing(shell):
            assert await output.readline() == b"booted\n", process.log()
            yield plane, Guest(process, f"http://{agent_address}", output, shell)


def _favour(pid: int) -> None:
    """Raises QEMU's priority, so that other work does not slow the guest's pods. Only root may."""
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PGRP, pid, _NICENESS)
        # Where the kernel shares the CPUs among sessions, only this niceness counts.
        Path(f"/proc/{pid}/autogroup").write_text(str(_NICENESS))
