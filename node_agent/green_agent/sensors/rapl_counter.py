"""One RAPL zone's counter, which wraps, as joules since we first read it."""

from pathlib import Path

from green_agent import files

# No zone draws this much. A fall that would mean more was a reset, not a wrap.
_IMPOSSIBLE_WATTS = 5000.0
# A gap in which the largest processor could have gone once round the counter may hide a lap.
_HIGHEST_WATTS = 1000.0
# A counter that stands still for longer is stuck: no processor draws nothing.
_STUCK_SECONDS = 3.0


class Counter:
    def __init__(self, folder: Path) -> None:
        self.joules = 0.0
        self.watts: float | None = None
        self.stuck = False
        self._file = files.HeldFile(folder / "energy_uj")
        self._range_path = folder / "max_energy_range_uj"
        self._last: tuple[int, float] | None = None
        self._last_watts = 0.0

    def advance(self, now: float) -> str | None:
        """Says why, if the energy since the last call is lost."""
        count = self._file.number()
        if self._last is None:
            self._last = count, now
            return None
        before, then = self._last
        seconds = now - then
        if count == before:
            self.stuck = seconds >= _STUCK_SECONDS
            self.watts = None if self.stuck else self.watts
            return None
        joules = (count - before) / 1e6 + (self._range() if count < before else 0)
        loss = self._loss(joules, seconds)
        self._last, self.watts, self.stuck = (count, now), None, False
        if not loss:
            self.joules += joules
            self.watts = self._last_watts = round(joules / seconds, 3)
        return loss

    def _loss(self, joules: float, seconds: float) -> str | None:
        if not 0 < joules < _IMPOSSIBLE_WATTS * max(seconds, 1):
            return "was reset, or jumped"
        if seconds > _STUCK_SECONDS and 0 < self._range() < _HIGHEST_WATTS * seconds - joules:
            return "may have wrapped unseen"
        if self.stuck and joules < self._last_watts * seconds / 2:
            return "stood still, and did not catch up"
        return None

    def _range(self) -> float:
        return (files.number_or_none(self._range_path) or 0) / 1e6
