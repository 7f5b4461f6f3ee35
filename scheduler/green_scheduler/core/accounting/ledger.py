"""Which PodCarbons exist, and which to write or delete next, within fixed bounds."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from green_api.resources.pod_carbon import PodCarbonStatus
from green_api.times import spell_time

MOST_RECORDS = 20_000
KEPT_SECONDS = 86_400.0

Status = dict[str, Any]

# Where these agree, the record of an earlier process is left as it is: it knows the reasons.
FACTS = ("phase", "node", "cpus")


class Write(NamedTuple):
    """Merge these fields into the record's status. With `exists` false, make it."""

    key: str
    status: Status
    exists: bool


class Delete(NamedTuple):
    key: str


class Stored(NamedTuple):
    """A record as it was found in the cluster."""

    key: str
    uid: str
    facts: tuple[str | None, ...]  # the fields of FACTS
    finished: float | None


@dataclass(slots=True)
class _Record:
    uid: str
    exists: bool = False
    unwritten: Status = field(default_factory=dict)
    guess: tuple[str | None, ...] | None = None  # its facts, if an earlier process may have known more
    stored: tuple[str | None, ...] | None = None  # the facts that such a process wrote


# A namesake's record starts from nothing.
_BLANK: Status = {field.alias or name: None for name, field in PodCarbonStatus.model_fields.items()}


class Ledger:
    """Changes to one record coalesce until it is written, so a backlog never exceeds the records."""

    def __init__(self, most: int = MOST_RECORDS) -> None:
        self.skipped = 0
        self._most = most
        self._records: dict[str, _Record] = {}
        self._finished: OrderedDict[str, float] = OrderedDict()  # the oldest first
        self._unwritten: OrderedDict[str, None] = OrderedDict()
        self._evicted: OrderedDict[str, None] = OrderedDict()

    @property
    def backlog(self) -> int:
        return len(self._unwritten) + len(self._evicted)

    def open(self, key: str, uid: str, status: Status, *, is_guess: bool = False) -> bool:
        """Note a pod's status, making room for its record if need be. False if there is none."""
        record = self._records.get(key)
        if record is None:
            if len(self._records) >= self._most and not self._evict_oldest():
                return False
            record = self._records[key] = _Record("", exists=key in self._evicted)
            self._evicted.pop(key, None)
        if record.uid != uid:
            record.uid, record.unwritten, record.stored = uid, _BLANK | {"podUID": uid}, None
            self._finished.pop(key, None)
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
        return True

    def finish(self, key: str, uid: str, now: float) -> None:
        if self.amend(key, uid, {"phase": "Finished", "finishedAt": spell_time(now)}):
            self._finished[key] = now

    def restore(self, found: list[Stored], node_of: Callable[[str, str], str | None], now: float) -> None:
        """Take over an earlier process's records, before any write.

        `node_of` gives the node of a pod by its key and UID, which may be empty, or None if the pod is gone.
        """
        for stored in found:
            record = self._records.get(stored.key)
            if record is None:
                self._records[stored.key] = _Record(stored.uid, exists=True, stored=stored.facts)
                if stored.finished is not None:
                    self._finished[stored.key] = stored.finished
                elif (node := node_of(stored.key, stored.uid)) is None:
                    self.finish(stored.key, stored.uid, now)
                elif node and node not in stored.facts:
                    self.amend(stored.key, stored.uid, {"phase": "Running", "node": node})
                continue
            record.exists = True
            status = record.unwritten
            if (record.uid, record.guess) == (stored.uid, stored.facts):
                # Only its end can be news.
                record.unwritten = {name: status[name] for name in ("phase", "finishedAt")}
                if not status["finishedAt"]:
                    record.unwritten = {}
                    del self._unwritten[stored.key]
        self._finished = OrderedDict(sorted(self._finished.items(), key=lambda item: item[1]))
        while len(self._records) > self._most and self._evict_oldest():
            pass
        unmade = [key for key, record in self._records.items() if not record.exists]
        for key in unmade[::-1][: max(len(self._records) - self._most, 0)]:
            self._forget(key)
            self.skipped += 1

    def next(self, now: float) -> Write | Delete | None:
        """Deletions come first, so that the bound holds in the cluster too."""
        if not self._evicted and (expiry := self.next_expiry()) is not None and expiry <= now:
            self._evict_oldest()
        if self._evicted:
            return Delete(self._evicted.popitem(last=False)[0])
        if not self._unwritten:
            return None
        key, _ = self._unwritten.popitem(last=False)
        record = self._records[key]
        write = Write(key, record.unwritten, record.exists)
        record.unwritten, record.exists = {}, True
        return write

    def lost(self, key: str) -> None:
        """The record cannot be written: someone deleted it, or its namespace."""
        if key in self._records and key not in self._unwritten:
            self._forget(key)

    def take_skipped(self) -> int:
        """How many pods went without a record since this was last asked."""
        skipped, self.skipped = self.skipped, 0
        return skipped

    def next_expiry(self) -> float | None:
        return next(iter(self._finished.values())) + KEPT_SECONDS if self._finished else None

    def _evict_oldest(self) -> bool:
        if not self._finished:
            return False
        key = next(iter(self._finished))
        if self._forget(key).exists:
            self._evicted[key] = None
        else:
            self.skipped += 1
        return True

    def _forget(self, key: str) -> _Record:
        self._finished.pop(key, None)
        self._unwritten.pop(key, None)
        return self._records.pop(key)
