"""Works out each pod's share of each GPU's energy.

A card's energy is first split among its partitions. Within a partition it goes to pods by their processes'
utilisation. Where NVML does not report that, it goes equally to the pods that hold the partition or have it
open.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import chain
from pathlib import Path

import msgspec
import psutil

from green_agent import files
from green_agent.cgroups import pod_uid
from green_agent.files import HeldFile, Roots
from green_agent.sensors.nvml import Card, Nvml, Partition
from green_agent.sensors.pod_usage import PodUsage
from green_agent.sensors.sensor import AbsentError, Host, PartialError, Sensor

_MPS_SERVER = "nvidia-cuda-mps"  # as much of its name as the kernel keeps
_Shares = dict[int, dict[str, float]]  # by the GPU's index, then by the pod's UID
_NO_POD = ""  # the owner of a process outside any pod

# NVIDIA's plugin and GKE's each number the replicas of a shared device.
_REPLICA = re.compile(r"(::|/vgpu)[0-9]+$")
# The kubelet keeps this folder here whatever its --root-dir, as device plugins look for its socket in it.
DEVICE_PLUGINS = Path("/var/lib/kubelet/device-plugins")


class GpuPods(Sensor[_Shares]):
    name = "gpuPods"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._checkpoint = DeviceCheckpoint(host.roots)

    def read(self) -> _Shares:
        """Returns the pods' shares. Where those of a GPU add up to less than 1, the rest is unclaimed."""
        cards, usage = self.host[Nvml].value, self.host[PodUsage].value
        running = usage.running if usage else frozenset()
        if not cards:
            raise AbsentError("there is no GPU")
        try:
            holders = self._checkpoint.holders()
        except (OSError, ValueError) as error:
            raise PartialError(self._shares(cards, {}, running), error) from None
        return self._shares(cards, holders, running)

    def _shares(self, cards: Sequence[Card], holders: Mapping[str, Set[str]], running: Set[str]) -> _Shares:
        shares: _Shares = defaultdict(lambda: defaultdict(float))
        for gpu, partitions in cards:
            for partition in partitions:
                holding = {uid for name in partition.names if name for uid in holders.get(name, ())}
                for uid, fraction in self._split(partition, holding, running):
                    shares[gpu.index][uid] += partition.fraction * fraction
        return shares

    def _split(self, part: Partition, holding: Set[str], running: Set[str]) -> Iterator[tuple[str, float]]:
        owners = {pid: self._owner(pid) for pid in part.processes | part.utilization.keys()}
        present = {uid for uid in running if uid in holding or uid in owners.values()}
        total = sum(part.utilization.values())
        # Utilisation with no known owner goes equally to the pods present. So does all, if none is reported.
        uses = [(owners[pid], use / total) for pid, use in part.utilization.items()] or [(None, 1.0)]
        for owner, fraction in uses:
            users = present if owner is None else present & {owner}
            yield from ((uid, fraction / len(users)) for uid in users)

    def _owner(self, pid: int) -> str | None:
        """Returns the UID of the process's pod, or `_NO_POD`.

        The owner is None, meaning unknown, for a process that has ended or is hidden, and for the MPS server,
        which does the work of other processes.
        """
        cgroups = files.text_or_none(f"{self.host.roots.proc}/{pid}/cgroup")  # psutil cannot give this.
        if not cgroups or _is_mps_server(pid):
            return None
        uids = (pod_uid(name) for name in re.split(r"[:/\n]", cgroups))
        return next(filter(None, uids), _NO_POD)


def _is_mps_server(pid: int) -> bool:
    try:
        return psutil.Process(pid).name().startswith(_MPS_SERVER)
    except (psutil.Error, OSError):
        return False


class _Entry(msgspec.Struct):
    uid: str = msgspec.field(name="PodUID")
    by_numa_node: dict[str, list[str]] | None = msgspec.field(name="DeviceIDs")


class _Data(msgspec.Struct, rename="pascal"):
    pod_device_entries: list[_Entry] | None = None


class _File(msgspec.Struct, rename="pascal"):
    data: _Data


class DeviceCheckpoint:
    """The kubelet's record of which pods were given which devices. It still lists pods that have ended."""

    def __init__(self, roots: Roots) -> None:
        # In a container, the folder is mounted below --kubelet-root.
        folders = (roots.kubelet / DEVICE_PLUGINS.name, DEVICE_PLUGINS)
        folder = next(filter(os.path.isdir, folders), folders[0])
        self._file = HeldFile(folder / "kubelet_internal_checkpoint")

    def holders(self) -> dict[str, set[str]]:
        """Returns the pods' UIDs by device. The file does not exist until a device plugin has registered."""
        try:
            entries = msgspec.json.decode(self._file.read(), type=_File).data.pod_device_entries
        except FileNotFoundError:
            return {}
        except msgspec.DecodeError:
            raise ValueError(f"{self._file.path} is not a device checkpoint") from None
        holders = defaultdict(set)
        for entry in entries or ():
            for device in chain(*(entry.by_numa_node or {}).values()):
                holders[_REPLICA.sub("", device)].add(entry.uid)
        return holders
