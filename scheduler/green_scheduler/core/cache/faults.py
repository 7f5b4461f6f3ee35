"""Fault boundaries. A defect that one object or one controller meets is reported, and the rest goes on."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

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

    @contextmanager
    def contained(self, where: str, key: str) -> Iterator[None]:
        """An exception in the `with` block is reported, and not raised."""
        try:
            yield
        except Exception as error:
            self.report(where, key, error)

    def take(self) -> list[Fault]:
        faults = list(self._unreported)
        self._unreported.clear()
        return faults
