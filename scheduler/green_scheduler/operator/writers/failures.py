"""Which namespaces' writes are failing, and why. The log, the metrics and `doctor` all draw on this."""

import logging
import time
from dataclasses import dataclass

from green_api.defects import LogLimit
from green_api.kube.client import NO_ANSWER, ApiError
from green_api.leader_report import FailingWrites

log = logging.getLogger(__name__)

BINDINGS = "bindings"  # the queue of Bindings and of the volumes that they wait for
GATES = "gates"

_MAX_ENTRIES = 1000
_MAX_MESSAGE = 300
# A timeout, a 429 or a 5xx happens now and then in any cluster. It is shown only once it has lasted so long.
_PASSING_SECONDS = 3.0
# Nothing clears the entry of a write that is not tried again, so it is forgotten after a while.
_FORGET_PASSING_SECONDS = 60.0
_FORGET_LASTING_SECONDS = 300.0


@dataclass(slots=True)
class _Entry:
    error: ApiError
    shown_from: float
    last_seen: float

    def is_current(self, now: float) -> bool:
        seconds = _FORGET_LASTING_SECONDS if self.error.is_lasting() else _FORGET_PASSING_SECONDS
        return now < self.last_seen + seconds

    def is_shown(self, now: float) -> bool:
        """Whether it has lasted enough. A hanging write lasts by itself; any other must fail again."""
        lasted_until = now if self.error.status == NO_ANSWER else self.last_seen
        return self.is_current(now) and lasted_until >= self.shown_from


class WriteFailures:
    """The latest failure of each write queue in each namespace, until a write succeeds or it is forgotten."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], _Entry] = {}  # by queue and namespace, the least recent first
        self._queues: set[str] = set()
        self._log_limit = LogLimit()

    def note(self, queue: str, namespace: str, error: ApiError) -> None:
        now = time.monotonic()
        entry = self._entries.pop((queue, namespace), None)
        if entry is None or not entry.is_current(now):
            entry = _Entry(error, now + _PASSING_SECONDS, now)
        # A webhook that hangs is named only by the few requests that wait for it to the end.
        if error.status != NO_ANSWER:
            entry.error = error.with_traceback(None)
        if error.is_lasting():
            entry.shown_from = now
        entry.last_seen = now
        self._entries[queue, namespace] = entry
        self._queues.add(queue)
        if len(self._entries) > _MAX_ENTRIES:
            del self._entries[next(iter(self._entries))]
        cause = entry.error.cause()
        if entry.is_shown(now) and self._log_limit.allows((queue, namespace, cause)):
            log.warning(
                "%s fail in %s (%s): %s", queue, namespace or "the cluster's scope", cause, entry.error
            )

    def clear(self, queue: str, namespace: str) -> None:
        self._entries.pop((queue, namespace), None)

    def clear_all(self) -> None:
        self._entries.clear()

    def has_any(self, queue: str) -> bool:
        now = time.monotonic()
        return any(key[0] == queue and entry.is_current(now) for key, entry in self._entries.items())

    def has_any_in(self, namespace: str) -> bool:
        return any((queue, namespace) in self._entries for queue in self._queues)

    def error_of(self, queue: str, namespace: str) -> ApiError | None:
        entry = self._entries.get((queue, namespace))
        return entry.error if entry else None

    def current(self) -> list[FailingWrites]:
        now = time.monotonic()
        return [
            FailingWrites(namespace, queue, entry.error.cause(), str(entry.error)[:_MAX_MESSAGE])
            for (queue, namespace), entry in self._entries.items()
            if entry.is_shown(now)
        ]


FAILURES = WriteFailures()
