"""Decides when a pinned pod should leave cores that stay hot, and for which.

A pod heats whichever core it is on, so an idle core always looks cooler. A move must gain more than that
rise, which is assumed for the pod's first move and measured after each.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from green_api import cpusets
from green_scheduler.core.cluster.columns import Ints, Mask
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cores.choose import ROOM_UP_TO, choose
from green_scheduler.core.cores.intensity import temperature_weight
from green_scheduler.core.cores.pins import Pins, cpus_of
from green_scheduler.core.cores.processor import Processor
from green_scheduler.core.decisions import Repin
from green_scheduler.core.policy.settings import Settings

# In heat, so 79 °C, 21 °C and 10.5 °C for a core that is critical at 100 °C.
_HOT = 0.7
_ASSUMED_RISE = 0.3
_LEAST_GAIN = 0.15
# Over three time constants of the agent's smoothing, so that a spike has passed and a move has shown.
_SETTLING_SECONDS = 10.0
_SECONDS_BETWEEN_MOVES = 0.1  # in the whole cluster


@dataclass(slots=True)
class _Fever:
    cpus: str
    since: float | None  # None while its cores are not hot
    patience: float = _SETTLING_SECONDS  # it doubles with each move, which bounds a pod's writes
    rise: float = _ASSUMED_RISE  # the heat that the pod adds to a core
    found: float = 1.0  # the heat of the cores chosen for it, before it came
    settles: float = math.inf  # when they will show its rise


class Cooling:
    def __init__(self, pins: Pins, settings_of: Callable[[Pod, float], Settings]) -> None:
        self._pins = pins
        self._settings_of = settings_of
        self._fevers: dict[int, dict[Pod, _Fever]] = {}
        self._last_move = -math.inf

    def review(self, row: int, processor: Processor, now: float) -> Repin | None:
        """One move at most, since only later readings can show what it did."""
        if not self._pins.any_on(row) or not (row in self._fevers or (processor.heat >= _HOT).any()):
            return None
        ids, heat = processor.layout.ids.tolist(), np.nan_to_num(processor.heat).tolist()
        heat_of, due = dict(zip(ids, heat, strict=True)), []
        for pod in self._pins.cluster.pods[row].values():
            if pod.cpus and pod.bound and not pod.terminating:
                hottest = max((heat_of.get(cpu, 0) for cpu in cpus_of(pod.cpus)), default=0)
                if self._has_stayed_hot(pod, hottest, now):
                    due.append((hottest, pod))
        if not due or abs(now - self._last_move) < _SECONDS_BETWEEN_MOVES:
            return None
        due.sort(key=lambda pair: -pair[0])
        return next(filter(None, (self._move(pod, processor, now) for _, pod in due)), None)

    def forget(self, pod: Pod) -> None:
        if (fevers := self._fevers.get(pod.row)) and fevers.pop(pod, None) and not fevers:
            del self._fevers[pod.row]

    def _has_stayed_hot(self, pod: Pod, heat: float, now: float) -> bool:
        fever = self._fevers.get(pod.row, {}).get(pod)
        if fever is None:
            if heat >= _HOT:
                self._fevers.setdefault(pod.row, {})[pod] = _Fever(pod.cpus, since=now)
            return False
        if fever.cpus != pod.cpus:
            fever.cpus, fever.since, fever.settles = pod.cpus, None, now + 2 * _SETTLING_SECONDS
        if heat < _HOT:
            fever.since = None
        elif fever.since is None:
            fever.since = now
        if now >= fever.settles:
            fever.rise, fever.settles = max(heat - fever.found, 0), math.inf
        return fever.since is not None and now - fever.since >= fever.patience

    def _move(self, pod: Pod, processor: Processor, now: float) -> Repin | None:
        """Only its hot CPUs are exchanged."""
        fever, layout = self._fevers[pod.row][pod], processor.layout
        fever.since = now
        settings = self._settings_of(pod, now)
        if not settings.repinning or settings.pinning == "Never" or processor.managed_by_kubelet:
            return None
        own, pins = np.isin(layout.ids, list(cpus_of(pod.cpus))), self._pins.by_cpu(pod.row, processor)
        hot = own & (processor.heat >= _HOT)
        refuges, size = _refuges(processor, pins, hot, fever.rise), int(np.count_nonzero(hot))
        if np.count_nonzero(refuges) < size:
            return None
        chosen = choose(processor, pins, refuges, size, temperature_weight(pod.shape, settings))
        cpus = cpus_of(pod.cpus).difference(layout.ids[hot].tolist()).union(layout.ids[chosen].tolist())
        fever.patience *= 2
        fever.found, self._last_move = float(processor.heat[chosen].max()), now
        old_celsius, celsius = float(processor.celsius[hot].max()), float(processor.celsius[chosen].max())
        return Repin(pod, pod.cpus, cpusets.spell(cpus), old_celsius, celsius)


def _refuges(processor: Processor, pins: Ints, hot: Mask, rise: float) -> Mask:
    """CPUs that would be clearly cooler even under the pod, and no slower: idle cores near its memory."""
    layout = processor.layout
    cooler = processor.heat + rise + _LEAST_GAIN <= processor.heat[hot].min()
    near = np.isin(layout.numa_node, layout.numa_node[hot])
    taken = np.isin(layout.core, layout.core[(pins > 0) | (processor.utilization > ROOM_UP_TO)])
    refuges: Mask = cooler & near & layout.pinnable & ~taken
    return refuges
