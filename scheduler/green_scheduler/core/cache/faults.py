"""Fault boundaries. A defect that one object or one controller meets is reported, and the rest goes on."""

from collections import deque
from typing import NamedTuple

from green_scheduler.core.model.decisions import Fault

# Faults wait here for the next step. An engine that only answers queries never steps, so they need a bound.
_MAX_UNREPORTED = 1000
_MAX_CAUSE_CHARACTERS = 300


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
    """A context manager written out, since `contextlib.contextmanager` costs three times as much."""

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
