"""What the sensors of every maker's GPUs share: how they describe a card, and how they count its energy."""

from typing import NamedTuple

from green_api.readings import Gpu

_IMPOSSIBLE_WATTS = 5000.0
# A GPU's watts are interpolated linearly between two reads, but not across a longer gap than this.
_MAX_STEP_SECONDS = 60.0


class Partition(NamedTuple):
    """A part of a GPU that pods can hold: one slice, or the whole card."""

    names: set[str | None]  # what device plugins and DRA drivers call it. An unknown name is None
    fraction: float  # of the card's energy
    processes: frozenset[int] | None  # None if the driver does not list them
    utilization: dict[int, int]  # a relative weight by PID; empty if the driver does not report it


class Card(NamedTuple):
    gpu: Gpu
    partitions: tuple[Partition, ...] = ()
    is_sliced: bool = False  # as by MIG, even into one slice or none


def plausible_watts(watts: float | None) -> float | None:
    return watts if watts and 0 < watts < _IMPOSSIBLE_WATTS else None


def plausible_celsius(celsius: float | None) -> float | None:
    return float(celsius) if celsius is not None and 0 < celsius <= 150 else None


class EnergyCounter:
    """One GPU's joules since the first read, from its energy counter, or else from its watts."""

    def __init__(self) -> None:
        self.joules: float | None = None
        self._total = 0.0
        self._count: tuple[int, float] | None = None
        self._power: tuple[float, float] | None = None

    def advance(self, millijoules: int | None, watts: float | None, now: float) -> bool:
        """Adds the energy since the last call. Returns false if some of it was lost."""
        if millijoules is not None:
            step = self._from_counter(millijoules, now)
        elif watts is not None and not self._count:
            step = self._from_power(watts, now)
        else:
            self.joules, self._power = None, None
            return True  # The energy is unknown for now. The next good read shows whether it was lost.
        self._total += step or 0.0
        self.joules = round(self._total, 3)
        return step is not None

    def _from_counter(self, millijoules: int, now: float) -> float | None:
        """Returns None if the counter jumped, or fell, as it does when the driver is reloaded."""
        last, self._count = self._count, (millijoules, now)
        if not last:
            return None if self._total else 0.0
        joules = (millijoules - last[0]) / 1000
        return joules if 0 <= joules < _IMPOSSIBLE_WATTS * max(now - last[1], 1) else None

    def _from_power(self, watts: float, now: float) -> float | None:
        last, self._power = self._power, (watts, now)
        if not last:
            return None if self._total else 0.0
        seconds = now - last[1]
        return (last[0] + watts) / 2 * seconds if seconds <= _MAX_STEP_SECONDS else None
