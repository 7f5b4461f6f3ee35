"""Pods' cgroups, as cgroup v2 with the kubelet's systemd driver lays them out."""

import shutil
from pathlib import Path

from green_api import cpusets
from green_sim.hardware.files import Tree, within


def write_parents(root: Path, every_cpu: frozenset[int]) -> None:
    group = {
        "cgroup.controllers": "cpuset cpu memory",
        "cgroup.subtree_control": "cpuset cpu memory",
        "cpuset.cpus.effective": cpusets.format_cpus(every_cpu),
    }
    tree = Tree(root)
    for folder in (".", *map(_parent, ("Guaranteed", "Burstable", "BestEffort"))):
        tree.write(within(folder, group))


def _slice(qos_class: str) -> str:
    return "kubepods" if qos_class == "Guaranteed" else f"kubepods-{qos_class.lower()}"


def _parent(qos_class: str) -> str:
    return "kubepods.slice" if qos_class == "Guaranteed" else f"kubepods.slice/{_slice(qos_class)}.slice"


class PodCgroup:
    """`cpuset.cpus` is the agent's to write. The other files answer as the kernel would."""

    def __init__(self, root: Path, uid: str, qos_class: str, demand: float, every_cpu: frozenset[int]):
        self.folder = root / _parent(qos_class) / f"{_slice(qos_class)}-pod{uid.replace('-', '_')}.slice"
        self.demand = demand  # in CPUs
        self.allowed = every_cpu
        self.cpu_seconds = 0.0
        self._stalled_seconds = 0.0
        self._every_cpu = every_cpu
        self._tree = Tree(self.folder)
        self.publish()
        self._tree.write({"cpuset.cpus": ""})

    @property
    def pin(self) -> str:
        """What has been written to `cpuset.cpus`."""
        return (self.folder / "cpuset.cpus").read_text().strip()

    def obey_pin(self) -> None:
        # Empty means that nothing was written yet, or that the writer is between truncating and writing.
        if pin := self.pin:
            self.allowed = cpusets.parse(pin) & self._every_cpu or self._every_cpu

    def charge(self, seconds: float, granted: float) -> None:
        self.cpu_seconds += granted * seconds
        if granted < self.demand:
            self._stalled_seconds += (1 - granted / self.demand) * seconds

    def publish(self) -> None:
        used, stalled = round(self.cpu_seconds * 1e6), round(self._stalled_seconds * 1e6)
        pressure = f"avg10=0.00 avg60=0.00 avg300=0.00 total={stalled}"
        self._tree.write(
            {
                "cpuset.cpus.effective": cpusets.format_cpus(self.allowed),
                "cpu.stat": f"usage_usec {used}\nnr_periods 0\nnr_throttled 0\nthrottled_usec 0",
                "cpu.pressure": f"some {pressure}\nfull {pressure}",
            }
        )

    def remove(self) -> None:
        shutil.rmtree(self.folder)
