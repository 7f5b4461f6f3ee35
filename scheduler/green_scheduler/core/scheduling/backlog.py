"""The groups that fit nowhere, and which of them a change is worth another attempt.

Retrying all that wait for a change would let one large backlog keep every other pod from its turn. So a
change does not wake groups. It starts a search in each *bucket* that waits for it: the groups that wait for
that topic and look for room in the same scope, sorted as the queue would serve them.

1. A change on a node that the bucket cannot use starts no search.
2. A search offers the queue one *candidate* at a time: the first group that passes the quick test of room.
   The candidate stands in the queue at its own rank, so priority decides who gets the room, across all
   buckets.
3. After the candidate's attempt the search goes on, and it ends when no further group passes the test. So
   when one pod ends, one of 3,000 that wait for its room is tried.

The test cannot foresee every rule, such as anti-affinity. An attempt that fails although the test passed is a
*miss*. Misses are paid for from an allowance that refills at a fixed rate. A search that cannot pay stops.

Whatever a search leaves out is *reviewed* in the background, at a fixed rate and with the namespaces taking
turns. That keeps the pods' messages current, and means that no wake-up is ever lost: the search only decides
who is tried at once.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter, le
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from green_scheduler.core.cache.columns import Column
from green_scheduler.core.framework.cycle_state import ROOM_FREED, QueuedPodGroup
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.selectors import NodeTerms, matches
from green_scheduler.core.model.shape import Toleration

_Constraint = tuple[NodeTerms, tuple[Toleration, ...]]


class SearchScope(NamedTuple):
    """Where a group looks for room. Groups with equal scopes differ only in how much they need."""

    namespace: str
    priority: int
    preempts: bool
    nodes: Column[np.bool_]  # those that its selectors and tolerations allow, kept current
    resources: tuple[str, ...]


class Demand(NamedTuple):
    """Room for so many pods, each of which requests at least these amounts of the scope's resources."""

    amounts: tuple[int, ...]
    pods: int


class QuickFit(Plugin):
    """A quick test of whether a rejected group could fit now, at a small part of the cost of an attempt.

    It looks only at node selectors, taints and requests. So it can say yes to a group that another rule still
    rejects, but it never says no to one that fits.
    """

    def setup(self) -> None:
        self._allowed = WeakValueDictionary[frozenset[_Constraint], Column[np.bool_]]()

    def node_changed(self, row: int, node: Node | None) -> None:
        for constraints, column in self._allowed.items():
            column.values[row] = node is not None and any(_allows(each, node) for each in constraints)

    def wanted_by(self, pods: Collection[Pod], needed: int) -> tuple[SearchScope, Demand]:
        """Where a group looks for room, and how much. With `needed` at 0 it passes every test."""
        shapes = dict.fromkeys(pod.shape for pod in pods)
        constraints = frozenset((shape.required_nodes, shape.tolerations) for shape in shapes)
        if (allowed := self._allowed.get(constraints)) is None:
            allowed = self._allowed[constraints] = self.cluster.table.column(np.bool_)
            for shape in shapes:
                tolerated = ~self.cache.taints.untolerated(shape)
                allowed.values |= self.cluster.matching_any(shape.required_nodes) & tolerated
        resources = tuple(sorted(set.intersection(*(set(shape.plain_requests) for shape in shapes))))
        scope = SearchScope(
            namespace=next(iter(pods)).namespace,
            priority=max(shape.priority for shape in shapes),
            preempts=any(shape.preempts for shape in shapes),
            nodes=allowed,
            resources=resources if needed else (),
        )
        amounts = tuple(min(shape.requests[name] for shape in shapes) for name in scope.resources)
        return scope, Demand(amounts, needed)

    def test(self, scope: SearchScope, least: tuple[int, ...]) -> Callable[[Demand], bool] | None:
        """A test of demands of at least these amounts, which holds until the cluster changes.

        Returns None if none of them can pass.
        """
        if not scope.resources:
            return lambda _: True
        # Even a pod that never preempts may take the room that a nominee of lower priority holds.
        capacity = self.cache.capacity
        if scope.preempts or self.framework.reservations.has_nominations:
            spare = [capacity.reclaimable(name, scope.priority) for name in scope.resources]
        else:
            spare = [capacity.free(name) for name in scope.resources]
        useful = scope.nodes.values
        for column, amount in zip(spare, least, strict=True):
            useful = useful & (column >= amount)
        if not (rows := useful.nonzero()[0]).size:
            return None
        room = np.array([column[rows] for column in spare]).T
        most: list[int] = room.max(axis=0).tolist()
        known: dict[Demand, bool] = {}

        def fits(demand: Demand) -> bool:
            if not all(map(le, demand.amounts, most)):
                return False
            if demand not in known:
                known[demand] = bool((room // demand.amounts).min(axis=1).sum() >= demand.pods)
            return known[demand]

        return fits


def _allows(constraint: _Constraint, node: Node) -> bool:
    terms, tolerations = constraint
    return any(matches(term, node.labels) for term in terms) and all(
        taint.effect == "PreferNoSchedule" or any(each.tolerates(taint) for each in tolerations)
        for taint in node.taints
    )


Rank = tuple[float, ...]

# The allowance and the reviews are counted in pods, so a gang costs its size. An attempt takes about half a
# millisecond for each pod.
_MISSES_PER_SECOND = 100
_COST_PER_SECOND_MISSED = 400  # for the time that a miss takes, beside its size
_MAX_ALLOWANCE = 300
_REVIEWS_PER_SECOND = 50
_MAX_COST = 50  # however large the gang
# Each miss of a search raises by this much the allowance that must be left for it to go on. So a search that
# keeps missing stops early, and leaves enough for the first candidate of every other search.
_RESERVE_PER_MISS = 10

_by_rank = attrgetter("rank")


@dataclass(eq=False, slots=True)
class _Entry:
    group: QueuedPodGroup
    rank: Rank
    scope: SearchScope
    demand: Demand
    cost: int
    has_missed: bool  # whether its last attempt was a miss
    added: int  # the number of changes that had been seen by then
    buckets: list["Bucket"] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Bucket:
    topic: Hashable
    scope: SearchScope
    least: tuple[int, ...]  # no entry's demand is smaller
    entries: list[_Entry] = field(default_factory=list)
    # The state of its search.
    changed: int = 0  # the number of the change that started it
    passed: Rank = ()  # it goes on after this rank
    misses: int = 0
    candidate: _Entry | None = None

    def offers(self, group: QueuedPodGroup) -> bool:
        return self.candidate is not None and self.candidate.group is group


class Backlog:
    def __init__(self, quick_fit: QuickFit) -> None:
        self._quick_fit = quick_fit
        self._entries: dict[QueuedPodGroup, _Entry] = {}
        self._buckets: dict[Hashable, dict[SearchScope, Bucket]] = {}  # by topic
        self._events: dict[Hashable, set[int | None]] = {}  # by topic: the rows that changed, None for any
        self._changes = 0
        self._searches: dict[Bucket, None] = {}  # those that need a new candidate
        self._trying: tuple[QueuedPodGroup, Bucket] | None = None
        self._allowance, self._refilled = float(_MAX_ALLOWANCE), -math.inf
        self._has_just_missed = False
        self._reviews: OrderedDict[str, OrderedDict[_Entry, None]] = OrderedDict()  # by namespace
        self._review_at = -math.inf

    def __bool__(self) -> bool:
        return bool(self._entries)

    def __iter__(self) -> Iterator[QueuedPodGroup]:
        return iter(self._entries)

    def add(
        self,
        group: QueuedPodGroup,
        rank: Rank,
        topics: Iterable[Hashable],
        wanted: tuple[SearchScope, Demand],
        size: int,
    ) -> None:
        self._start_searches()  # earlier changes are no news to this group
        (scope, demand), cost, has_missed = wanted, min(size, _MAX_COST), False
        if self._trying and self._trying[0] is group:
            has_missed = self._has_just_missed = True
            self._trying[1].misses += 1
            self._allowance = max(self._allowance - cost, -_MAX_COST)
        entry = self._entries[group] = _Entry(group, rank, scope, demand, cost, has_missed, self._changes)
        for topic in topics:
            buckets = self._buckets.setdefault(topic, {})
            bucket = buckets.get(scope) or buckets.setdefault(scope, Bucket(topic, scope, demand.amounts))
            bucket.least = tuple(map(min, bucket.least, demand.amounts))
            insort(bucket.entries, entry, key=_by_rank)
            entry.buckets.append(bucket)

    def count_no_miss(self) -> None:
        """The attempt that is under way has achieved something, so it is no miss if its group comes back."""
        self._trying = None

    def discard(self, group: QueuedPodGroup) -> None:
        if (entry := self._entries.pop(group, None)) is None:
            return
        for bucket in entry.buckets:
            del bucket.entries[bisect_left(bucket.entries, entry.rank, key=_by_rank)]
            if not bucket.entries:
                del self._buckets[bucket.topic][bucket.scope]
                if not self._buckets[bucket.topic]:
                    del self._buckets[bucket.topic]
            if bucket.candidate is entry:
                bucket.candidate, self._searches[bucket] = None, None
        self._end_review(entry)

    def note(self, topic: Hashable, row: int | None) -> None:
        """Notes a cluster event. Searches start at the next turn, so a burst of events costs one search."""
        if topic in self._buckets:
            self._events.setdefault(topic, set()).add(row)

    @property
    def has_work(self) -> bool:
        return bool(self._events or self._searches or self._reviews)

    def next_wakeup(self) -> float:
        if self._events or self._searches:
            return -math.inf
        return self._review_at if self._reviews else math.inf

    def candidates(self, now: float) -> Iterator[tuple[QueuedPodGroup, Bucket]]:
        """Yields each search's new candidate. It stays in the backlog until `take` confirms it."""
        self._trying = None
        self._start_searches()
        self._refill(now)
        searches, self._searches = self._searches, {}
        for bucket in searches:
            # A bucket that has a candidate is searched again by `take`. If every change searched every
            # bucket, pods that end quickly would keep the queue busy with thousands of buckets.
            if bucket.candidate is None and (found := self._search(bucket)):
                bucket.candidate = found
                yield found.group, bucket

    def take(self, group: QueuedPodGroup, bucket: Bucket) -> bool:
        """Whether a candidate whose turn has come is to be tried. A group ahead may have taken its room."""
        if (found := self._search(bucket)) is None or found.group is not group:
            bucket.candidate, self._searches[bucket] = None, None
            return False
        bucket.passed, self._trying = found.rank, (group, bucket)
        return True

    def next_review(self, now: float) -> QueuedPodGroup | None:
        """A group whose review is due. It stays in the backlog."""
        if not self._reviews:
            return None
        # Up to a second's worth go at once, so a small backlog is not kept waiting.
        self._review_at = min(max(self._review_at, now - 1), now + _MAX_COST / _REVIEWS_PER_SECOND)
        if self._review_at > now:
            return None
        namespace, entries = next(iter(self._reviews.items()))
        self._reviews.move_to_end(namespace)
        self._end_review(entry := next(iter(entries)))
        self._review_at += entry.cost / _REVIEWS_PER_SECOND
        return entry.group

    def _refill(self, now: float) -> None:
        """Tops up the allowance, and charges the time that a miss took, since preemption can be slow."""
        seconds = max(now - self._refilled, 0)
        rate = -_COST_PER_SECOND_MISSED if self._has_just_missed else _MISSES_PER_SECOND
        self._allowance = min(max(self._allowance + seconds * rate, -_MAX_COST), _MAX_ALLOWANCE)
        self._refilled, self._has_just_missed = now, False

    def _start_searches(self) -> None:
        while self._events:
            topic, rows = self._events.popitem()
            self._changes += 1
            for bucket in self._buckets.get(topic, {}).values():
                # Freed room can only help by fitting. Any other change can also alter what a pod is told.
                if topic != ROOM_FREED.topic:
                    self._review_later(bucket)
                allowed = bucket.scope.nodes.values
                if None in rows or any(allowed[row] for row in rows):
                    bucket.changed, bucket.passed, bucket.misses = self._changes, (), 0
                    self._searches[bucket] = None

    def _search(self, bucket: Bucket) -> _Entry | None:
        entries = bucket.entries
        start = bisect_right(entries, bucket.passed, key=_by_rank)
        if start == len(entries) or not (fits := self._quick_fit.test(bucket.scope, bucket.least)):
            return None
        for position in range(start, len(entries)):
            entry = entries[position]
            if entry.added < bucket.changed and fits(entry.demand):
                is_free = not (entry.has_missed or bucket.misses)
                if is_free or self._allowance > bucket.misses * _RESERVE_PER_MISS:
                    return entry
                self._review_later(bucket)
                break
        return None

    def _review_later(self, bucket: Bucket) -> None:
        """Queues the bucket's groups for review. One that is queued already keeps its place."""
        if bucket.entries:
            queued = self._reviews.setdefault(bucket.scope.namespace, OrderedDict())
            queued.update(dict.fromkeys(bucket.entries))

    def _end_review(self, entry: _Entry) -> None:
        if entries := self._reviews.get(entry.scope.namespace):
            entries.pop(entry, None)
            if not entries:
                del self._reviews[entry.scope.namespace]
