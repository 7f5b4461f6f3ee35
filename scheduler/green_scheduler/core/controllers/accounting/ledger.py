"""Which PodCarbons exist, and which to write or delete, within fixed bounds."""

import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

from green_api.resources.pod_carbon import PodCarbonStatus
from green_api.times import format_time
from green_scheduler.core.controllers.accounting.stored_receipt import FACTS, Stored

MAX_RECORDS = 20_000
KEPT_SECONDS = 86_400.0
REFRESH_SECONDS = 300.0
_REFRESHES_PER_SECOND = 10
_EXPIRIES_AT_ONCE = 5
_MAX_FINALS = 2000
_MAX_BACKLOG = 0.15  # of the records: a minute of writes

Status = dict[str, Any]

# With these fields, a successor can count a pod that came and went after the last checkpoint.
_ACCOUNT_FIELDS = ("workload", "team", "requestedCpus", "heldGpus", "startedAt")
# In a message, this parts the reasons for the placement from the latest thing that happened after it.
_LATER = " Later: "


class Write(NamedTuple):
    """Merge these fields into the record's status. With `exists` false, make it."""

    key: str
    status: Status
    exists: bool


class Delete(NamedTuple):
    key: str


class Final(NamedTuple):
    key: str
    uid: str
    ended: float
    figures: Status


@dataclass(slots=True)
class _Record:
    uid: str
    exists: bool = False
    unwritten: Status = field(default_factory=dict)
    guess: tuple[str | None, ...] | None = None  # its facts, if an earlier process may have known more
    stored: tuple[str | None, ...] | None = None  # the facts that such a process wrote
    reasons: str = ""  # why it runs where it does, kept for as long as it runs
    sequel: str = ""  # the latest thing that happened to it after its Binding

    @property
    def message(self) -> str:
        return _LATER.join(filter(None, (self.reasons, self.sequel)))


# A namesake's record starts from nothing.
BLANK: Status = {field.alias or name: None for name, field in PodCarbonStatus.model_fields.items()}


class PodCarbonQueue:
    """Changes to one record coalesce until it is written, so a backlog never exceeds the records."""

    def __init__(
        self,
        most: int = MAX_RECORDS,
        figures_of: Callable[[str], Status] = lambda uid: {},
        recover: Callable[[list[Stored]], None] = lambda found: None,
    ) -> None:
        """`figures_of` takes a pod's UID. `recover` is shown an earlier process's records before we act."""
        self._figures_of = figures_of
        self._recover = recover
        self._on_change: Callable[[str, bool], None] = lambda key, has_task: None
        self._written: OrderedDict[str, float] = OrderedDict()  # when each unfinished record last was
        self._next_refresh = -math.inf
        self._early: dict[tuple[str, str], tuple[float, Status]] | None = {}  # ends before `restore`
        self.skipped = 0
        self._most = most
        self._records: dict[str, _Record] = {}
        self._finished: OrderedDict[str, float] = OrderedDict()  # the oldest first
        self._unwritten: OrderedDict[str, None] = OrderedDict()
        self._unmade: OrderedDict[str, None] = OrderedDict()  # finished, and never written
        self._evicted: OrderedDict[str, None] = OrderedDict()

    def open(self, key: str, uid: str, status: Status, *, is_guess: bool = False) -> bool:
        """Note a pod's status, making room for its record if need be. False if there is none."""
        record = self._records.get(key)
        if record is None:
            if len(self._records) >= self._most and not self._make_room():
                return False
            record = self._records[key] = _Record("", exists=key in self._evicted)
            self._evicted.pop(key, None)
        if record.uid != uid:
            record.uid, record.unwritten, record.stored = uid, BLANK | {"podUID": uid}, None
            self._finished.pop(key, None)
            self._unmade.pop(key, None)
        record.reasons = status.get("message", "") if status.get("phase") == "Running" else ""
        record.sequel = ""
        record.guess = tuple(map(status.get, FACTS)) if is_guess else None
        if not (is_guess and record.guess == record.stored):
            self.amend(key, uid, status)
        return True

    def amend(self, key: str, uid: str, status: Status) -> bool:
        """Change the pod's record. False if it has none."""
        record = self._records.get(key)
        if record is None or record.uid != uid:
            return False
        record.unwritten |= status
        record.stored = None
        self._unwritten[key] = None
        self._on_change(key, True)
        return True

    def follow_up(self, key: str, uid: str, sentence: str, status: Status | None = None) -> None:
        """Say what has happened to a bound pod. The message keeps the reasons for its placement."""
        if (record := self._records.get(key)) and record.uid == uid:
            record.sequel = sentence
            self.amend(key, uid, (status or {}) | {"message": record.message})

    def finish(self, key: str, uid: str, now: float, figures: Status | None = None) -> None:
        """A record that an earlier process finished stays as it is."""
        if key in self._finished:
            return
        if self.amend(key, uid, (figures or {}) | {"phase": "Finished", "finishedAt": format_time(now)}):
            self._finished[key] = now
            self._written.pop(key, None)
            if not self._records[key].exists:
                self._unmade[key] = None
        elif self._early is not None and figures and len(self._early) < self._most:
            self._early[key, uid] = now, figures

    def restore(self, found: list[Stored], node_of: Callable[[str, str], str | None], now: float) -> None:
        """Take over an earlier process's records, before any write.

        `node_of` gives the node of a pod by its key and UID, which may be empty, or None if the pod is gone.
        """
        early, self._early = self._early or {}, None
        self._recover(found)
        for stored in found:
            if stored.finished is None and stored.key not in self._finished:
                self._written[stored.key] = now
            if record := self._records.get(stored.key):
                self._reconcile(record, stored)
                continue
            self._records[stored.key] = _Record(stored.uid, exists=True, stored=stored.facts)
            if stored.finished is not None:
                self._finished[stored.key] = stored.finished
            elif (node := node_of(stored.key, stored.uid)) is None:
                self.finish(stored.key, stored.uid, *early.get((stored.key, stored.uid), (now, None)))
            elif node and node not in stored.facts:
                running = {"phase": "Running", "node": node}
                if stored.run.phase == "Deferred":  # its message still says that it waits
                    running["message"] = f"Found on {node}; it was started while no scheduler ran."
                self.amend(stored.key, stored.uid, running)
        self._finished = OrderedDict(sorted(self._finished.items(), key=lambda item: item[1]))
        while len(self._records) > self._most and self._evict_oldest():
            pass
        unmade = [key for key, record in self._records.items() if not record.exists]
        for key in unmade[::-1][: max(len(self._records) - self._most, 0)]:
            self._forget(key)
            self.skipped += 1

    def lacks(self, key: str) -> bool:
        """Whether there is certainly no such record, which is known only after `restore`."""
        return self._early is None and key not in self._records

    def unfinished(self) -> set[str]:
        """The UIDs of the pods that have a record."""
        return {record.uid for key, record in self._records.items() if key not in self._finished}

    def unwritten_finals(self) -> list[Final]:
        """The ends that a successor would have to write, as many as are worth storing."""
        records = ((key, self._records[key]) for key in self._unwritten if key in self._finished)
        finals = (
            Final(key, each.uid, self._finished[key], each.unwritten) for key, each in records if each.exists
        )
        early = (Final(*pod, *end) for pod, end in (self._early or {}).items())
        return list(islice(chain(early, finals), _MAX_FINALS))

    def follow(self, on_change: Callable[[str, bool], None]) -> None:
        """Tell `on_change` each key for which `take` has something, with True, or has no more, with False.

        A deletion is told before the record that took its place, so that the bound holds in the cluster too.
        """
        self._on_change = on_change
        for key in (*self._evicted, *self._unwritten):
            on_change(key, True)

    def tidy(self, now: float) -> None:
        """Do a little of what can wait for an idle moment: expire records, and refresh a running pod's."""
        for _ in range(_EXPIRIES_AT_ONCE):
            if self._expiry() <= now:
                self._evict_oldest()
        while self._refresh_due() <= now:
            key = next(iter(self._written))
            self._note_written(key, now)
            if figures := self._figures_of(self._records[key].uid):
                self._next_refresh = now + 1 / _REFRESHES_PER_SECOND
                self.amend(key, self._records[key].uid, figures)

    def take(self, key: str, now: float) -> Write | Delete | None:
        """What to send for this record. It counts as done unless it is put back."""
        if key in self._evicted:
            del self._evicted[key]
            return Delete(key)
        if key not in self._unwritten:
            return None
        del self._unwritten[key]
        record = self._records[key]
        if key not in self._finished:
            self._note_written(key, now)
        else:
            record.reasons = ""
        if record.unwritten.get("phase") == "Running":
            figures = self._figures_of(record.uid)
            record.unwritten |= {name: figures[name] for name in _ACCOUNT_FIELDS if name in figures}
        write = Write(key, record.unwritten, record.exists)
        record.unwritten, record.exists = {}, True
        self._unmade.pop(key, None)
        return write

    def put_back(self, task: Write | Delete) -> None:
        """It failed, and will be taken again. Changes that have come since then go on top of it."""
        record = self._records.get(task.key)
        if record and isinstance(task, Write):
            record.unwritten = task.status | record.unwritten
            self._unwritten[task.key] = None
        elif not record and len(self._evicted) < self._most:
            self._evicted[task.key] = None

    def lost(self, key: str) -> None:
        """The record cannot be written: someone deleted it, or its namespace."""
        if key in self._records and key not in self._unwritten:
            self._forget(key)

    def take_skipped(self) -> int:
        """How many pods went without a record since this was last asked."""
        skipped, self.skipped = self.skipped, 0
        return skipped

    def next_wakeup(self) -> float:
        return min(self._expiry(), self._refresh_due())

    def _reconcile(self, record: _Record, stored: Stored) -> None:
        record.exists = True
        self._unmade.pop(stored.key, None)
        if record.uid != stored.uid or not record.guess or record.guess[:2] != stored.facts[:2]:
            return
        # The pod has the phase and the node that its record gives, so the record knows the reasons, which
        # this process could only guess. What is left to write is a change of its pin, and its end.
        record.reasons = (stored.run.message or "").partition(_LATER)[0]
        if record.guess != stored.facts and not record.sequel:
            record.sequel = "Its pin was changed while no scheduler ran."
        news = {name: value for name, value in record.unwritten.items() if value is not None}
        if record.sequel or tuple(map(news.get, FACTS)) != stored.facts:
            record.unwritten = {name: news[name] for name in news.keys() - {"message", "podUID"}}
            record.unwritten |= {"message": record.message} if record.sequel else {}
        else:
            record.unwritten = {}
            del self._unwritten[stored.key]

    def _expiry(self) -> float:
        return next(iter(self._finished.values()), math.inf) + KEPT_SECONDS

    def _refresh_due(self) -> float:
        return max(next(iter(self._written.values()), math.inf) + REFRESH_SECONDS, self._next_refresh)

    def _note_written(self, key: str, now: float) -> None:
        self._written.pop(key, None)
        self._written[key] = now

    def _make_room(self) -> bool:
        """When pods end faster than records can be written, a backlog must not displace all that were."""
        if len(self._unmade) <= self._most * _MAX_BACKLOG:
            return self._evict_oldest()
        self._forget(next(iter(self._unmade)))
        self.skipped += 1
        return True

    def _evict_oldest(self) -> bool:
        if not self._finished:
            return False
        key = next(iter(self._finished))
        if self._forget(key).exists:
            self._evicted[key] = None
            self._on_change(key, True)
        else:
            self.skipped += 1
        return True

    def _forget(self, key: str) -> _Record:
        self._finished.pop(key, None)
        self._unmade.pop(key, None)
        self._written.pop(key, None)
        self._unwritten.pop(key, None)
        self._on_change(key, False)
        return self._records.pop(key)
