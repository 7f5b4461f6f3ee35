"""Keeps a bounded history of what each workload's containers use, from which requests are proposed.

It only records: no decision comes from it, and it has no step. The history belongs to the workload, so it
outlives the pods.
"""

import math
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field

from green_api.objects import pod as api
from green_api.objects.meta import OwnerReference
from green_api.objects.others import EndedPod
from green_api.stored.usage import ContainerKey, StoredUsage, Usage
from green_scheduler.core.framework.plugin import Controller
from green_scheduler.core.model import events, usage
from green_scheduler.core.model.usage import (
    DAY_SECONDS,
    SAMPLE_SECONDS,
    ContainerRecommendation,
    UsageHistory,
)

MAX_CONTAINERS = 10_000


@dataclass(slots=True)
class _Record:
    """A container's history, and the sample that is being gathered.

    The metrics API is asked several times in a sample's five minutes. Each poll gives the CPUs of the busiest
    replica, and the sample is their mean. For memory it is the most that any poll showed.
    """

    history: UsageHistory = field(default_factory=UsageHistory)
    polled_at: float = -math.inf
    polls: int = 0
    earlier_cpus: float = 0.0  # the sum over the polls before the last
    cpus: float = 0.0  # in the last poll
    memory_bytes: int | None = None

    def add(self, at: float, use: events.ContainerUse) -> None:
        if at != self.polled_at:
            self.finish_sample(at)
            self.earlier_cpus += self.cpus
            self.polled_at, self.polls, self.cpus = at, self.polls + 1, 0.0
        self.cpus = max(self.cpus, use.cpus)
        if use.memory_bytes is not None:
            self.memory_bytes = max(self.memory_bytes or 0, use.memory_bytes)

    def finish_sample(self, now: float) -> None:
        """Moves the sample into the history, if its five minutes are over."""
        if self.polls and now // SAMPLE_SECONDS != self.polled_at // SAMPLE_SECONDS:
            self.history.add_cpu(self.polled_at, (self.earlier_cpus + self.cpus) / self.polls)
            if self.memory_bytes is not None:
                self.history.add_memory(self.polled_at, self.memory_bytes)
            self.polls, self.earlier_cpus, self.cpus, self.memory_bytes = 0, 0.0, 0.0, None

    @property
    def last_seen(self) -> float:
        days = self.history.days
        return max(self.polled_at, days[-1].number * DAY_SECONDS if days else -math.inf)


class UsageController(Controller):
    name = "usage"

    def setup(self) -> None:
        self.records = OrderedDict[ContainerKey, _Record]()  # the one that was seen longest ago comes first
        self.framework.on(events.ContainersMeasured, self._measured)
        self.framework.on(events.UsageRestored, self._restored)
        self.framework.on(api.Pod, self._note_oom_kills)
        self.framework.watch(EndedPod, lambda _, pod: self._note_oom_kills(pod) if pod else None)

    def recommendations(self, now: float) -> dict[ContainerKey, ContainerRecommendation]:
        return {
            key: history.recommend(now, is_batch=key.kind == "CronJob")
            for key, history in self._histories(self.records, now)
        }

    def to_stored(self, keys: Iterable[ContainerKey], now: float) -> Usage:
        return [
            StoredUsage(key, list(map(copy, history.days)), history.busiest.copy())
            for key, history in self._histories(keys, now)
        ]

    def _histories(
        self, keys: Iterable[ContainerKey], now: float
    ) -> Iterator[tuple[ContainerKey, UsageHistory]]:
        for key in keys:
            if (record := self.records.get(key)) and record.last_seen >= usage.history_start(now):
                record.finish_sample(now)
                if record.history.days:
                    yield key, record.history

    def _measured(self, event: events.ContainersMeasured) -> None:
        for pod_key, containers in event.pods.items():
            if (pod := self.cache.pods.get(pod_key)) and (owner := self._owner(pod.namespace, pod.owner)):
                for use in containers:
                    key = ContainerKey(pod.namespace, owner.kind, owner.name, use.name)
                    if record := self._record(key, event.at):
                        record.add(event.at, use)

    def _note_oom_kills(self, pod: api.Pod | EndedPod) -> None:
        for container, at, limit_bytes in usage.oom_kills(pod):
            namespace = pod.metadata.namespace
            if at and (owner := self._owner(namespace, pod.metadata.controller)):
                at = min(at, self.framework.now) if self.framework.has_stepped else at  # by a node's clock
                if record := self._record(ContainerKey(namespace, owner.kind, owner.name, container), at):
                    record.history.add_oom_kill(at, limit_bytes)

    def _restored(self, event: events.UsageRestored) -> None:
        """This comes seconds after the start, when a history can hold nothing but OOM kills."""
        for key, days, busiest in event.usage:
            if key in self.records or len(self.records) < MAX_CONTAINERS:
                record = self.records.setdefault(key, _Record())
                seen, record.history = record.history, UsageHistory(list(map(copy, days)), list(busiest))
                for day in seen.days:
                    if day.oom_limit_bytes is not None:
                        record.history.add_oom_kill(day.number * DAY_SECONDS, day.oom_limit_bytes)

    def _owner(self, namespace: str, nearest: OwnerReference | None) -> OwnerReference | None:
        return usage.sized_owner(self.cache.owners.lineage(namespace, nearest))

    def _record(self, key: ContainerKey, now: float) -> _Record | None:
        """Finds or makes the container's record. Returns None if there is no room for another.

        A new record takes the place of one that has expired. When all places are taken, it also takes that
        of one that has not been seen for a day. A container that runs never loses its history to another.
        """
        records = self.records
        if record := records.get(key):
            records.move_to_end(key)
            return record
        expiry = now - DAY_SECONDS if len(records) >= MAX_CONTAINERS else usage.history_start(now)
        if records and next(iter(records.values())).last_seen < expiry:
            records.popitem(last=False)
        return records.setdefault(key, _Record()) if len(records) < MAX_CONTAINERS else None
