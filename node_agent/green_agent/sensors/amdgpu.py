"""Reads AMD GPUs from the files of amdgpu, the kernel's driver: what each draws, and what runs on it.

A card is a hwmon chip. Its partitions and processes come from KFD, the part of the driver that ROCm uses. It
is known by its PCI address, which is what ROCm's device plugin calls it, and which stands for its UUID.
"""

import errno
import math
import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from green_agent import files
from green_agent.files import CachedSearch, HeldFile
from green_agent.sensors import hwmon
from green_agent.sensors.gpu_cards import Card, EnergyCounter, Partition, plausible_celsius, plausible_watts
from green_agent.sensors.nvml import Nvml
from green_agent.sensors.sensor import AbsentError, Host, PartialError, Sensor
from green_api.readings import Gpu

_KFD = "class/kfd/kfd"
# Drivers answer with these for a sensor that the card lacks.
_UNSUPPORTED = (errno.ENOENT, errno.EOPNOTSUPP, errno.EINVAL)
_MI300A = "0x74a0"  # the one APU that does not show the voltage of a northbridge
# An MI250 is two devices. The first reports the power of both, and its limit holds for both.
_TWO_DIES = ("0x7408", "0x740c")
# The kernel suspends a card that has been left alone for 5 s, and a read of a sensor counts as use. So a card
# that could sleep is read only this often.
REST_SECONDS = 15.0
# Where a card names no lowest limit, we go no lower than this share of its highest.
_FLOOR_SHARE = 0.25


class _Slice(NamedTuple):
    name: str  # as in ROCm's device plugin
    kfd_id: str | None = None
    render_node: str | None = None  # such as renderD128, by which ROCm's DRA driver knows it

    def processes_among(self, by_kfd_id: dict[str, set[int]]) -> frozenset[int] | None:
        """Returns None if there are processes, and it cannot be told whether they are on this slice."""
        if self.kfd_id is None:
            return None if by_kfd_id else frozenset()
        return frozenset(by_kfd_id.get(self.kfd_id, ()))


def is_suspended(folder: Path) -> bool:
    """`folder` is the card's hwmon chip. Reading this wakes no card."""
    return files.text_or_none(folder / "device/power/runtime_status") in ("suspended", "suspending")


def lowest_limit(min_watts: float, max_watts: float) -> float:
    """Many cards give 0 as their lowest limit, but a 0 that is written brings back the default."""
    return min_watts or math.ceil(max_watts * _FLOOR_SHARE)


class AmdCard:
    """The files of one card."""

    def __init__(self, chip: hwmon.Chip, slices: list[_Slice] | None) -> None:
        folder, device = chip.folder, chip.folder / "device"
        self.address = chip.device or folder.name
        self.folder = folder
        self.is_partitioned = files.text_or_none(device / "current_compute_partition") not in (None, "SPX")
        # KFD describes a card only to a container that may open it, and without that its slices are unknown.
        self.slices = slices or ([] if self.is_partitioned else [_Slice(self.address)])
        self.name = files.text_or_none(device / "product_name") or None
        self.may_sleep = chip.is_gpu_that_may_sleep
        self.busy = [HeldFile(device / "gpu_busy_percent")]  # one for each die
        # Some cards give a mean, and others, such as the MI300, only the present power.
        self.power = [HeldFile(folder / f"power1_{kind}") for kind in ("average", "input")]
        self.power = [file for file in self.power if Path(file.path).exists()]
        self.caps = [HeldFile(folder / f"power1_cap{end}") for end in ("", "_min", "_max", "_default")]
        # A card throttles by the junction, the hottest spot of its die. Older cards measure only the edge.
        thermometers = chip.inputs("temp")
        stem = thermometers.get("junction") or next(iter(thermometers.values()), folder / "temp1")
        self.temperature, self.critical = HeldFile(f"{stem}_input"), HeldFile(f"{stem}_crit")


class Amdgpu(Sensor[tuple[Card, ...]]):
    """Integrated GPUs are left out. Their power includes the processor's, which RAPL has counted already."""

    name = "amdgpu"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.folders: dict[str, Path] = {}  # each card's chip, by address. It is replaced whole.
        self._folder = host.roots.sys / "class/hwmon"
        self._cards = CachedSearch(self._search)
        self._energies = defaultdict[str, EnergyCounter](EnergyCounter)
        self._resting: dict[str, tuple[float, Gpu]] = {}  # by address: until when, and the last figures
        self._fault: Exception | None = None

    def read(self) -> tuple[Card, ...]:
        # A change of a card's partitions keeps its chip, and shows only in KFD's topology.
        nodes = files.entries(self.host.roots.sys / _KFD / "topology/nodes")
        found = self._cards.get((files.entries(self._folder), nodes))
        self.folders = {card.address: card.folder for card in found}
        if not found:
            raise AbsentError(f"there is no AMD card in {self._folder}")
        self._fault = None
        processes, first_index = self._processes(), self.host[Nvml].card_count
        cards = tuple(self._card(index, card, processes) for index, card in enumerate(found, first_index))
        if self._fault:
            raise PartialError(cards, self._fault)
        return cards

    def _card(self, index: int, card: AmdCard, processes: dict[str, set[int]]) -> Card:
        partitions = tuple(
            Partition(
                {each.name, each.render_node}, 1 / len(card.slices), each.processes_among(processes), {}
            )
            for each in card.slices
        )
        gpu = self._figures(card, has_processes=any(each.processes for each in partitions))
        energy = self._energies[card.address]
        if not energy.advance(None, gpu.watts, self.host.clock()):
            self.host.epochs.note_loss(f"the energy of GPU {index} went unread")
        gpu = replace(gpu, index=index, uuid=card.address, name=card.name, energy_joules=energy.joules)
        return Card(gpu, partitions, is_sliced=card.is_partitioned or len(partitions) > 1)

    def _figures(self, card: AmdCard, has_processes: bool) -> Gpu:
        """A suspended card is not read at all.

        Its chip is off, so it counts as drawing nothing. Unknown watts would void the sum of the node's GPUs.
        """
        if card.may_sleep and is_suspended(card.folder):
            return Gpu(watts=0.0, utilization=0.0)
        now = self.host.clock()
        until, gpu = self._resting.pop(card.address, (-math.inf, Gpu()))
        if has_processes or now >= until:
            until, gpu = now + REST_SECONDS, self._measure(card)
        if card.may_sleep and not has_processes and gpu.utilization == 0:
            self._resting[card.address] = until, gpu
        return gpu

    def _measure(self, card: AmdCard) -> Gpu:
        percents = [each for file in card.busy if (each := self._number(file)) is not None and each <= 100]
        watts = (plausible_watts(self._number(file, 1e6)) for file in card.power)
        limit, lowest, highest, default = (self._number(file, 1e6) for file in card.caps)
        return Gpu(
            watts=next(filter(None, watts), None),
            utilization=fmean(percents) / 100 if len(percents) == len(card.busy) else None,
            temperature_celsius=plausible_celsius(self._number(card.temperature, 1e3)),
            critical_celsius=plausible_celsius(self._number(card.critical, 1e3)),
            limit_watts=plausible_watts(limit),
            min_limit_watts=lowest_limit(lowest, highest) if highest and lowest is not None else None,
            top_limit_watts=plausible_watts(limit),
            default_limit_watts=plausible_watts(default),
        )

    def _number(self, file: HeldFile, per_unit: float = 1) -> float | None:
        """Returns None for a figure that this card lacks. Any other error is remembered."""
        try:
            content = file.read().strip()
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                self._fault = OSError(error.errno, error.strerror, str(file.path))
            return None
        return int(content) / per_unit if content.isdigit() else None

    def _processes(self) -> dict[str, set[int]]:
        """Returns the PIDs that have a queue of work, by KFD's ID. Without KFD, ROCm cannot run."""
        folder, pids = self.host.roots.sys / _KFD / "proc", defaultdict(set)
        for pid in filter(str.isdigit, files.entries(folder)):
            for queue in files.entries(f"{folder}/{pid}/queues"):
                if kfd_id := files.text_or_none(f"{folder}/{pid}/queues/{queue}/gpuid"):
                    pids[kfd_id].add(int(pid))
        return pids

    def _search(self) -> list[AmdCard]:
        chips = [chip for chip in hwmon.chips(self._folder) if chip.name == "amdgpu" and not _is_apu(chip)]
        slices, cards = _slices(self.host.roots.sys) if chips else {}, list[AmdCard]()
        for chip in sorted(chips, key=lambda chip: chip.device):
            card = AmdCard(chip, slices.get(chip.device))
            if cards and _is_second_die(chip):
                cards[-1].slices += card.slices
                cards[-1].busy += card.busy
            else:
                cards.append(card)
        return cards


def _is_apu(chip: hwmon.Chip) -> bool:
    return (chip.folder / "in1_input").exists() or files.text_or_none(
        chip.folder / "device/device"
    ) == _MI300A


def _is_second_die(chip: hwmon.Chip) -> bool:
    has_two_dies = files.text_or_none(chip.folder / "device/device") in _TWO_DIES
    return has_two_dies and files.number_or_none(chip.folder / "power1_cap") == 0


def _slices(sys: Path) -> dict[str, list[_Slice]]:
    """Returns each card's partitions, by its PCI address.

    KFD lists each partition as a node, with its card's place on the bus. The device plugin calls the
    first by the card's address, and each other one by the platform device that has its render node.
    """
    renderers = (sys / "devices/platform").glob("amdgpu_xcp*/drm/renderD*")
    platform_devices = {path.name: path.parents[1].name for path in renderers}
    slices = defaultdict(list)
    for node in files.numbered(sys / _KFD / "topology/nodes", "").values():
        properties = dict(re.findall(r"(\w+) ([0-9]+)", files.text_or_none(node / "properties") or ""))
        if int(minor := properties.get("drm_render_minor", 0)):
            domain, place = (int(properties.get(key, 0)) for key in ("domain", "location_id"))
            address = f"{domain:04x}:{place >> 8 & 0xFF:02x}:{place >> 3 & 0x1F:02x}.0"
            name = platform_devices.get(f"renderD{minor}", address)
            slices[address].append(_Slice(name, files.text_or_none(node / "gpu_id"), f"renderD{minor}"))
    return slices
