"""Fault boundaries. A defect that one object or one controller meets is reported, and the rest goes on."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

# Faults wait here for the next step. An engine that only answers queries never steps, so they need a bound.
_MAX_UNREPORTED = 1000
_MAX_CAUSE_CHARACTERS = 300
_FIRST_PAUSE_SECONDS = 0.1
_MAX_PAUSE_SECONDS = 5.0


class Fault(NamedTuple):
    """An exception that the engine contained."""

    where: str  # the part that raised it: one of a few fixed words, so it can label a metric
    key: str  # the object that was being handled, if there was one
    error: Exception


def cause_of(error: Exception) -> str:
    """The exception in words that fit in a status."""
    return f"{type(error).__name__}: {error}"[:_MAX_CAUSE_CHARACTERS]


class Faults:
    """Collects the faults until the engine hands them over with its decisions."""

    def __init__(self) -> None:
        self._unreported: deque[Fault] = deque(maxlen=_MAX_UNREPORTED)

    def __bool__(self) -> bool:
        return bool(self._unreported)

    def report(self, where: str, key: str, error: Exception) -> None:
        self._unreported.append(Fault(where, key, error))

    def contained(self, where: str, key: str = "") -> "_Boundary":
        """For a `with` block, whose exception is then reported rather than raised."""
        return _Boundary(self, where, key)

    def take(self) -> list[Fault]:
        faults = list(self._unreported)
        self._unreported.clear()
        return faults


class _Boundary(NamedTuple):
    """Each pod passes several of these, and `contextlib.contextmanager` costs three times as much."""

    faults: Faults
    where: str
    key: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        self.faults.report(self.where, self.key, error)
        return True


class Controller:
    """A part of the engine that has work at times of its own choosing.

    If it raises, it pauses, and the pause doubles while it keeps raising. Without that, work that fails and
    stays due would keep the scheduler in a busy loop.
    """

    def __init__(
        self, name: str, step: Callable[[float], None], wakeup: Callable[[], float | None], faults: Faults
    ) -> None:
        self._name = name
        self._step = step
        self._wakeup = wakeup
        self._faults = faults
        self._pause = _FIRST_PAUSE_SECONDS
        self._paused_at = self._paused_until = -math.inf

    def step(self, now: float) -> None:
        if self._paused_at <= now < self._paused_until:
            return
        try:
            self._step(now)
            if self._paused_until > -math.inf:
                self._wakeup()  # this may be what raised
        except Exception as error:
            self._faults.report(self._name, "", error)
            self._paused_at, self._paused_until = now, now + self._pause
            self._pause = min(self._pause * 2, _MAX_PAUSE_SECONDS)
        else:
            self._pause, self._paused_until = _FIRST_PAUSE_SECONDS, -math.inf

    def next_wakeup(self) -> float:
        if self._paused_until > -math.inf:
            return self._paused_until
        try:
            time = self._wakeup()
        except Exception:
            # No time is known here. Asking for a step at once makes `step` meet the fault, and report it.
            self._paused_at = self._paused_until = 0.0
            return 0.0
        return math.inf if time is None else time
