"""The guest has no kubelet, so these make a pod's cgroups and processes as it and containerd would."""

import secrets
import shlex
from pathlib import PurePosixPath

from e2e.kernel.node import Machine
from e2e.kernel.pods import IDLE, Pod

_ROOT = PurePosixPath("/sys/fs/cgroup")
_PERIOD_MICROSECONDS = 100_000


async def make_pod_cgroup(pod: Pod, driver: str = "systemd", limit: float = 1, weight: int = 4) -> None:
    """Makes the cgroup of a Burstable pod, with each controller enabled from the top down."""
    leaf = f"pod{pod.uid.replace('-', '_')}"
    levels = {
        "cgroupfs": ["kubepods", "burstable", f"pod{pod.uid}"],
        "systemd": ["kubepods.slice", "kubepods-burstable.slice", f"kubepods-burstable-{leaf}.slice"],
    }[driver]
    await pod.node.machine.run(f"""
        cd {_ROOT}
        for level in {" ".join(levels)}; do
            echo +cpu +cpuset >cgroup.subtree_control
            mkdir -p $level
            cd $level
        done
        echo +cpu +cpuset >cgroup.subtree_control
        echo {round(limit * _PERIOD_MICROSECONDS)} {_PERIOD_MICROSECONDS} >cpu.max
        echo {weight} >cpu.weight
    """)


async def start_container(pod: Pod, script: str = IDLE) -> str:
    """Starts a container, and returns its cgroup once its process is in it."""
    cgroup, container_id = await pod.cgroup(), secrets.token_hex(32)
    name = f"cri-containerd-{container_id}.scope" if cgroup.endswith(".slice") else container_id
    container = f"{cgroup}/{name}"
    await pod.node.machine.run(f"""
        mkdir {container}
        sh -c 'echo $$ >{container}/cgroup.procs; exec sh -c "$0"' {shlex.quote(script)} >/dev/null 2>&1 &
        until grep -q 'populated 1' {container}/cgroup.events; do sleep 0.05; done
    """)
    return container


async def remove_cgroups(machine: Machine, pattern: str) -> None:
    """Removes the matching cgroups, with all their processes and descendants."""
    await machine.run(f"""
        for cgroup in {pattern}; do
            [ -d $cgroup ] || continue
            echo 1 >$cgroup/cgroup.kill
            until grep -q 'populated 0' $cgroup/cgroup.events; do sleep 0.05; done
            rmdir $(find $cgroup -depth -type d)
        done
    """)
