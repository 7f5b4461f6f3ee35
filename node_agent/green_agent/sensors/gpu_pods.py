"""Works out who holds and uses each GPU, whether it is idle, and each pod's share of its energy.

The kubelet's checkpoint and the pods' ResourceClaims say who holds a card, and the driver lists the processes
that use it.

A card's energy is first split among its partitions. Within a partition it goes to pods by their processes'
utilisation. Where the driver does not report that, it goes equally to the pods that hold the partition or
have it open.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil

from green_agent import files
from green_agent.cgroups import pod_uid
from green_agent.files import HeldFile, Roots
from green_agent.pods import Pod
from green_agent.sensors.amdgpu import Amdgpu
from green_agent.sensors.gpu_cards import Card, Partition
from green_agent.sensors.nvml import Nvml
from green_agent.sensors.pod_usage import PodUsage
from green_agent.sensors.sensor import AbsentError, Host, PartialError, Sensor
from green_api.readings import Gpu, Reading

_MPS_SERVER = "nvidia-cuda-mps"  # as much of its name as the kernel keeps
_NO_POD = ""  # the owner of a process outside any pod
# Drivers report whole percents, and a card that only answers a monitor's questions can show one.
_IDLE_UTILIZATION = 0.01

# NVIDIA's plugin and GKE's each number the replicas of a shared device.
_REPLICA = re.compile(r"(::|/vgpu)[0-9]+$")
# The kubelet keeps this folder here whatever its --root-dir, as device plugins look for its socket in it.
DEVICE_PLUGINS = Path("/var/lib/kubelet/device-plugins")


def cards(host: Host) -> tuple[Card, ...]:
    """Returns the cards of every maker, as they were last read.

    Beside AMD's cards, NVIDIA's are listed even while they cannot be read, with no figures. Otherwise the sum
    of the list would pass for that of all the node's GPUs.
    """
    nvidia, amd = host[Nvml].value or (), host[Amdgpu].value or ()
    if amd and not nvidia:
        nvidia = tuple(Card(Gpu(index)) for index in range(host[Nvml].card_count))
    return (*nvidia, *amd)


class CardUse(NamedTuple):
    card: Card
    shares: dict[str, float]  # of its energy, by UID. If they add up to less than 1, the rest is unclaimed
    holders: frozenset[str]  # the UIDs of the pods that it was given to
    pods: frozenset[str]  # those, and the pods that have a process on it
    sharing: str | None  # why it is not one pod's alone, to follow "GPU 0 ..."
    doubt: str | None  # why it may have users that are not known, likewise
    idle_since: float | None  # None unless pods have it, and its utilisation is known


class _Owner(NamedTuple):
    """Whose work a process does. That is unknown for a hidden process, and for the MPS server."""

    uid: str | None = None  # a pod's, or `_NO_POD`
    is_mps_server: bool = False


class GpuPods(Sensor[dict[int, CardUse]]):
    """Its value is by the GPU's index."""

    name = "gpuPods"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._checkpoint = DeviceCheckpoint(host.roots)
        self._owners: dict[int, _Owner] = {}  # by PID

    def read(self) -> dict[int, CardUse]:
        if not (found := cards(self.host)):
            raise AbsentError("there is no GPU")
        partitions = (each for card in found for each in card.partitions)
        pids = {pid for each in partitions for pid in chain(each.processes or (), each.utilization)}
        self._owners = {pid: self._owner(pid) for pid in pids}
        holders, fault = self._holders()
        uses = {card.gpu.index: self._use(card, holders) for card in found}
        if fault:
            raise PartialError(uses, fault)
        return uses

    def _holders(self) -> tuple[dict[str, set[str]], Exception | None]:
        """The pods' UIDs by device, as far as they are known, and why some may be missing."""
        claims = self.host.claims
        fault: Exception | None = claims.fault if claims else None
        try:
            holders = self._checkpoint.holders()
        except (OSError, ValueError) as error:
            holders, fault = {}, error
        for name, uids in claims.holders.items() if claims else ():
            holders.setdefault(name, set()).update(uids)
        return holders, fault

    def report(self, value: dict[int, CardUse], reading: Reading) -> None:
        for gpu in reading.gpus:
            if (use := value.get(gpu.index)) and use.card.gpu.uuid == gpu.uuid:
                gpu.pods, gpu.shared = tuple(sorted(use.pods)), bool(use.sharing)
                if use.idle_since is not None:
                    gpu.idle_seconds = round(self.host.clock() - use.idle_since)

    def _use(self, card: Card, holders_by_name: Mapping[str, Set[str]]) -> CardUse:
        usage, listed = self.host[PodUsage].value, self.host.pods.listed
        running = usage.running if usage else frozenset()
        shares, holders, owners = defaultdict[str, float](float), set[str](), set[_Owner]()
        for partition in card.partitions:
            holding = {uid for name in partition.names if name for uid in holders_by_name.get(name, ())}
            for uid, fraction in self._split(partition, holding, running):
                shares[uid] += partition.fraction * fraction
            # The checkpoint still lists pods that have ended. It lists a new pod before that has a cgroup.
            holders |= {uid for uid in holding if uid in running or isinstance(listed.get(uid), Pod)}
            owners |= {self._owners[pid] for pid in partition.processes or ()}
            # Utilisation also comes from processes that have ended since, and so cannot be traced.
            owners |= {self._owners[pid] for pid in partition.utilization} - {_Owner()}
        pods = frozenset(holders | {owner.uid for owner in owners if owner.uid})
        sharing, doubt = _sharing(card, pods, owners), _doubt(card, owners)
        return CardUse(card, shares, frozenset(holders), pods, sharing, doubt, self._idle_since(card, pods))

    def _split(self, part: Partition, holding: Set[str], running: Set[str]) -> Iterator[tuple[str, float]]:
        owners = {pid: self._owners[pid].uid for pid in chain(part.processes or (), part.utilization)}
        present = {uid for uid in running if uid in holding or uid in owners.values()}
        total = sum(part.utilization.values())
        # Utilisation with no known owner goes equally to the pods present. So does all, if none is reported.
        uses = [(owners[pid], use / total) for pid, use in part.utilization.items()] or [(None, 1.0)]
        for owner, fraction in uses:
            users = present if owner is None else present & {owner}
            yield from ((uid, fraction / len(users)) for uid in users)

    def _idle_since(self, card: Card, pods: Set[str]) -> float | None:
        """Any work starts the count anew, and so does a new pod, which is not to blame for the time before.

        The card's utilisation covers only its last moment. Where the driver reports that of the processes,
        it covers all the time since the last read, so that one short request counts as work.
        """
        if not pods or card.gpu.utilization is None:
            return None
        works = card.gpu.utilization > _IDLE_UTILIZATION or any(each.utilization for each in card.partitions)
        before = (self.value or {}).get(card.gpu.index)
        if works or not before or before.idle_since is None or not pods <= before.pods:
            return self.host.clock()
        return before.idle_since

    def _owner(self, pid: int) -> _Owner:
        """A process that has just ended, and that the driver still lists, keeps the owner that it had."""
        cgroups = files.text_or_none(f"{self.host.roots.proc}/{pid}/cgroup")  # psutil cannot give this.
        if not cgroups:
            return self._owners.get(pid, _Owner())
        if _is_mps_server(pid):
            return _Owner(is_mps_server=True)
        uids = (pod_uid(name) for name in re.split(r"[:/\n]", cgroups))
        return _Owner(next(filter(None, uids), _NO_POD))


def _sharing(card: Card, pods: Set[str], owners: Set[_Owner]) -> str | None:
    if card.is_sliced:
        return "is cut into slices"
    if len(pods) > 1:
        return "is shared with another pod"
    if any(owner.is_mps_server for owner in owners):
        return "is shared through MPS"
    return "is used by a process of the host" if _Owner(_NO_POD) in owners else None


def _doubt(card: Card, owners: Set[_Owner]) -> str | None:
    if not card.partitions or any(each.processes is None for each in card.partitions):
        return "may be shared: its driver does not list its processes"
    return (
        "may be shared: the agent cannot trace its processes without hostPID" if _Owner() in owners else None
    )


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
