"""One GPU's joules since we first saw it: from its counter or, before Volta, from its power."""

IMPOSSIBLE_WATTS = 5000.0
# How long its watts may be taken to have changed in a straight line.
_MAX_STEP_SECONDS = 60.0


class GpuEnergy:
    def __init__(self) -> None:
        self.joules: float | None = None
        self._total = 0.0
        self._count: tuple[int, float] | None = None
        self._power: tuple[float, float] | None = None

    def advance(self, millijoules: int | None, watts: float | None, now: float) -> bool:
        """Whether all the energy since the last call is accounted for."""
        if millijoules is not None:
            step = self._counted(millijoules, now)
        elif watts is not None and not self._count:
            step = self._integrated(watts, now)
        else:
            self.joules, self._power = None, None
            return True  # It is unknown for now, and the next step says whether it was lost.
        self._total += step or 0.0
        self.joules = round(self._total, 3)
        return step is not None

    def _counted(self, millijoules: int, now: float) -> float | None:
        """The counter starts again when the driver is reloaded."""
        last, self._count = self._count, (millijoules, now)
        if not last:
            return None if self._total else 0.0
        joules = (millijoules - last[0]) / 1000
        return joules if 0 <= joules < IMPOSSIBLE_WATTS * max(now - last[1], 1) else None

    def _integrated(self, watts: float, now: float) -> float | None:
        last, self._power = self._power, (watts, now)
        if not last:
            return None if self._total else 0.0
        seconds = now - last[1]
        return (last[0] + watts) / 2 * seconds if seconds <= _MAX_STEP_SECONDS else None
