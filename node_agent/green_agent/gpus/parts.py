"""The parts of a GPU that pods can hold, which are its MIG slices or else all of it, and who runs on each."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import pynvml


class Part(NamedTuple):
    names: frozenset[str]  # what device plugins call it
    fraction: float  # of the card's energy
    processes: frozenset[int]
    use: dict[int, int]  # by process, in no unit; empty where NVML does not say


class Parts:
    """Of one card. NVML may refuse any of these calls, which only makes the sharing coarser."""

    def __init__(self) -> None:
        self._last_sample: int | None = None

    def read(self, card: object, uuid: str | None) -> tuple[Part, ...]:
        node = f"nvidia{_optional(pynvml.nvmlDeviceGetMinorNumber, card)}"  # GKE's name
        mode = _optional(pynvml.nvmlDeviceGetMigMode, card)
        if mode and mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            return _slices(card, node)
        return (Part(frozenset(filter(None, (uuid, node))), 1.0, _processes(card), self._use(card)),)

    def _use(self, card: object) -> dict[int, int]:
        """With no new sample the call fails, with NotFound. The first gives all that the driver has kept."""
        since = self._last_sample
        samples = _optional(pynvml.nvmlDeviceGetProcessUtilization, card, since or 0) or ()
        self._last_sample = max((sample.timeStamp for sample in samples), default=since or 0)
        use = Counter[int]()
        for sample in samples if since is not None else ():
            use[sample.pid] += sample.smUtil + sample.encUtil + sample.decUtil
        return {pid: amount for pid, amount in use.items() if amount > 0}


def _slices(card: object, node: str) -> tuple[Part, ...]:
    """Only the card has a meter, so each slice takes its share of the multiprocessors that are in slices."""
    places = range(_optional(pynvml.nvmlDeviceGetMaxMigDeviceCount, card) or 0)
    handles = (_optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, place) for place in places)
    devices = [device for device in handles if device is not None]  # An empty place gives NotFound.
    attributes = [_optional(pynvml.nvmlDeviceGetAttributes, device) for device in devices]
    sizes = [each.multiprocessorCount if all(attributes) else 1 for each in attributes]
    return tuple(
        Part(_slice_names(device, node), size / (sum(sizes) or 1), _processes(device), {})
        for device, size in zip(devices, sizes, strict=True)
    )


def _slice_names(device: object, node: str) -> frozenset[str]:
    instance = _optional(pynvml.nvmlDeviceGetGpuInstanceId, device)
    return frozenset(filter(None, (_optional(pynvml.nvmlDeviceGetUUID, device), f"{node}/gi{instance}")))


def _processes(device: object) -> frozenset[int]:
    """MPS clients are listed apart from their server."""
    calls = (pynvml.nvmlDeviceGetComputeRunningProcesses, pynvml.nvmlDeviceGetMPSComputeRunningProcesses)
    return frozenset(process.pid for call in calls for process in _optional(call, device) or ())


def _optional(call: Callable[..., Any], *arguments: object) -> Any:
    try:
        return call(*arguments)
    except pynvml.NVMLError:
        return None
