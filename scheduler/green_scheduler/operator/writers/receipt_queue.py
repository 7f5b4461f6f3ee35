"""Knows which PodCarbons exist, and which are to be written or deleted. It does no I/O.

There are at most 20,000 records. A finished one is kept for a day, or until a new pod needs its place. The
changes to a record are merged until it is written, so the backlog never exceeds the number of records.

After a restart the engine reports the bound pods before their records have been read. It can only guess why
such a pod runs where it does, so `restore` keeps the stored reasons wherever the record is still right.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

from green_api.resources.pod_carbon import PodCarbonStatus
from green_api.stored.checkpoint import FACTS, MAX_RECEIPTS, Final, StoredReceipt
from green_api.times import format_time

_KEPT_SECONDS = 86_400.0
_REFRESH_SECONDS = 300.0  # how often a running pod's figures are written
_REFRESHES_PER_SECOND = 10
_EXPIRIES_AT_ONCE = 5
_MAX_FINALS = 2000
_MAX_BACKLOG = 0.15  # as a share of the records, which is a minute of writes

Status = dict[str, Any]

# A pod that takes over the record of an earlier pod of the same name starts from this.
BLANK: Status = {field.alias or name: None for name, field in PodCarbonStatus.model_fields.items()}
# With these fields, a successor can count a pod that came and went after the last checkpoint.
_ACCOUNT_FIELDS = ("workload", "team", "requestedCpus", "heldGpus", "startedAt")
# In a message, this separates the reasons for the placement from the latest thing that happened after it.
_LATER = " Later: "


def reasons(
    message: str, when: str | None = None, where: str | None = None, cores: str | None = None
) -> Status:
    """These four fields are set together, so that no answer outlives the message that it belongs to."""
    return {"message": message, "when": when, "where": where, "cores": cores}


class Write(NamedTuple):
    """Merge these fields into the record's status, or create the record if it does not exist."""

    key: str
    status: Status
    exists: bool


class Delete(NamedTuple):
    key: str


@dataclass(slots=True)
class _Record:
    uid: str
    exists: bool = False
    unwritten: Status = field(default_factory=dict)
    details: Callable[[], Status] | None = None  # gives more unwritten fields, which are costly to make
    guess: tuple[str | None, ...] | None = None  # its facts, if an earlier process may have known more
    stored: tuple[str | None, ...] | None = None  # the facts that such a process wrote
    placement: str = ""  # why the pod runs where it does, kept for as long as it runs
    later: str = ""  # the latest thing that happened to the pod after its Binding

    @property
    def message(self) -> str:
        return _LATER.join(filter(None, (self.placement, self.later)))

    def expand(self) -> Status:
        """Makes the fields of `details`, and returns all that is unwritten."""
        details, self.details = self.details, None
        if details:
            self.unwritten |= details()
            self.placement = self.unwritten["message"]
        return self.unwritten


class PodCarbonQueue:
    def __init__(
        self, most: int = MAX_RECEIPTS, figures_of: Callable[[str], Status] = lambda uid: {}
    ) -> None:
        """`figures_of` gives a running pod's figures so far, by its UID."""
        self.skipped = 0  # how many pods have gone without a record since `take_skipped`
        self._most = most
        self._figures_of = figures_of
        self._on_change: Callable[[str, bool], None] = lambda key, has_task: None
        self._records: dict[str, _Record] = {}
        self._next_refresh = -math.inf
        # By key and UID, the ends that came before `restore`. This is None afterwards.
        self._early: dict[tuple[str, str], tuple[float, Status]] | None = {}
        # Each of these holds keys, the oldest first.
        self._written: OrderedDict[str, float] = (
            OrderedDict()
        )  # unfinished, since their phase or figures were written
        self._finished: OrderedDict[str, float] = OrderedDict()  # with the time of the pod's end
        self._unwritten: OrderedDict[str, None] = OrderedDict()
        self._unmade: OrderedDict[str, None] = OrderedDict()  # finished, and never written
        self._evicted: OrderedDict[str, None] = OrderedDict()  # to be deleted

    # Changing records.

    def open(
        self,
        key: str,
        uid: str,
        status: Status,
        *,
        details: Callable[[], Status] | None = None,
        is_guess: bool = False,
    ) -> bool:
        """Notes a pod's status, and makes room for its record if need be. Returns False if there is no room.

        `details` gives a bound pod's message and other fields. It is called only once they are needed.
        """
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
        else:
            record.expand()
        record.placement = status.get("message", "") if status.get("phase") == "Running" else ""
        record.details, record.later = details, ""
        record.guess = tuple(map(status.get, FACTS)) if is_guess else None
        if not (is_guess and record.guess == record.stored):
            self.amend(key, uid, status)
        return True

    def amend(self, key: str, uid: str, status: Status) -> bool:
        """Changes the pod's record. Returns False if it has none."""
        record = self._records.get(key)
        if record is None or record.uid != uid:
            return False
        record.unwritten |= status
        record.stored = None
        self._unwritten[key] = None
        self._on_change(key, True)
        return True

    def follow_up(self, key: str, uid: str, sentence: str, status: Status) -> None:
        """Says what has happened to a bound pod. The message keeps the reasons for its placement."""
        if (record := self._records.get(key)) and record.uid == uid:
            record.expand()
            record.later = sentence
            self.amend(key, uid, status | {"message": record.message})

    def finish(self, key: str, uid: str, now: float, figures: Status | None = None) -> None:
        """Notes the pod's end. A record that an earlier process finished stays as it is."""
        if key in self._finished:
            return
        if self.amend(key, uid, (figures or {}) | {"phase": "Finished", "finishedAt": format_time(now)}):
            self._finished[key] = now
            self._written.pop(key, None)
            if not self._records[key].exists:
                self._unmade[key] = None
        elif self._early is not None and figures and len(self._early) < self._most:
            self._early[key, uid] = now, figures

    def reopen(self, key: str) -> None:
        """Takes back a record's end. `restore` assumes one for a Workload of Kueue that is not listed yet."""
        self._finished.pop(key, None)
        self._unmade.pop(key, None)

    # Handing over from one process to the next.

    def restore(
        self, found: Sequence[StoredReceipt], node_of: Callable[[str, str], str | None], now: float
    ) -> None:
        """Takes over an earlier process's records. Call this before any write. `node_of` is the engine's."""
        early, self._early = self._early or {}, None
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
                running: Status = {"phase": "Running", "node": node}
                if stored.status.phase == "Deferred":  # Its message still says that it waits.
                    where = f"Found on {node}; it was started while no scheduler ran."
                    running |= reasons(where, where=where)
                self.amend(stored.key, stored.uid, running)
        self._finished = OrderedDict(sorted(self._finished.items(), key=lambda item: item[1]))
        while len(self._records) > self._most and self._evict_oldest():
            pass
        unmade = [key for key, record in self._records.items() if not record.exists]
        for key in unmade[::-1][: max(len(self._records) - self._most, 0)]:
            self._forget(key)
            self.skipped += 1

    def _reconcile(self, record: _Record, stored: StoredReceipt) -> None:
        record.exists = True
        self._unmade.pop(stored.key, None)
        if record.uid != stored.uid or not record.guess or record.guess[:2] != stored.facts[:2]:
            return
        # The pod has the phase and the node that its record gives, so the record knows the reasons, which
        # this process could only guess. What is left to write is a change of its pin, and its end.
        record.placement = (stored.status.message or "").partition(_LATER)[0]
        if record.guess != stored.facts and not record.later:
            record.later = record.unwritten["cores"] = "Its pin was changed while no scheduler ran."
        known = {name: value for name, value in record.unwritten.items() if value is not None}
        if record.later or tuple(map(known.get, FACTS)) != stored.facts:
            record.unwritten = {name: known[name] for name in known.keys() - {"message", "where", "podUID"}}
            record.unwritten |= {"message": record.message} if record.later else {}
        else:
            record.unwritten = {}
            del self._unwritten[stored.key]

    def lacks(self, key: str) -> bool:
        """Whether there is certainly no such record, which is known only after `restore`."""
        return self._early is None and key not in self._records

    def unfinished(self) -> set[str]:
        """Returns the UIDs of the pods that have a record and have not ended."""
        return {record.uid for key, record in self._records.items() if key not in self._finished}

    def unwritten_finals(self) -> list[Final]:
        """Returns the ends that a successor would have to write, as many as are worth storing."""
        records = ((key, self._records[key]) for key in self._unwritten if key in self._finished)
        finals = (
            Final(key, each.uid, self._finished[key], each.expand()) for key, each in records if each.exists
        )
        early = (Final(*pod, *end) for pod, end in (self._early or {}).items())
        return list(islice(chain(early, finals), _MAX_FINALS))

    # Writing.

    def follow(self, on_change: Callable[[str, bool], None]) -> None:
        """Calls `on_change(key, True)` when `take` has a task for that key, and with False when that lapses.

        A deletion comes before the record that took its place, so that the bound holds in the cluster too.
        """
        self._on_change = on_change
        for key in (*self._evicted, *self._unwritten):
            on_change(key, True)

    def tidy(self, now: float) -> None:
        """Does a little of what can wait for an idle moment: expires records, and refreshes figures."""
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
        """Returns what to send for this record, which counts as done unless it is put back."""
        if key in self._evicted:
            del self._evicted[key]
            return Delete(key)
        if key not in self._unwritten:
            return None
        del self._unwritten[key]
        record = self._records[key]
        record.expand()
        if key in self._finished:
            record.placement = ""
        elif key not in self._written or "phase" in record.unwritten:
            # News such as a changed limit comes without the figures, so it must not put off their refresh.
            self._note_written(key, now)
        if record.unwritten.get("phase") == "Running":
            figures = self._figures_of(record.uid)
            record.unwritten |= {name: figures[name] for name in _ACCOUNT_FIELDS if name in figures}
        write = Write(key, record.unwritten, record.exists)
        record.unwritten, record.exists = {}, True
        self._unmade.pop(key, None)
        return write

    def put_back(self, task: Write | Delete) -> None:
        """Takes back a task that failed. Changes that have come since go on top of it."""
        record = self._records.get(task.key)
        if record and isinstance(task, Write):
            record.unwritten = task.status | record.unwritten
            self._unwritten[task.key] = None
        elif not record and len(self._evicted) < self._most:
            self._evicted[task.key] = None

    def lost(self, key: str) -> None:
        """Forgets a record that cannot be written, because someone deleted it or its namespace."""
        if key in self._records and key not in self._unwritten:
            self._forget(key)

    def take_skipped(self) -> int:
        skipped, self.skipped = self.skipped, 0
        return skipped

    def next_wakeup(self) -> float:
        return min(self._expiry(), self._refresh_due())

    def _expiry(self) -> float:
        return next(iter(self._finished.values()), math.inf) + _KEPT_SECONDS

    def _refresh_due(self) -> float:
        return max(next(iter(self._written.values()), math.inf) + _REFRESH_SECONDS, self._next_refresh)

    def _note_written(self, key: str, now: float) -> None:
        self._written.pop(key, None)
        self._written[key] = now

    def _make_room(self) -> bool:
        """Drops the oldest finished record.

        When pods end faster than records can be written, the backlog would in time displace every record that
        exists. So past a point, the oldest of the backlog goes instead.
        """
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
