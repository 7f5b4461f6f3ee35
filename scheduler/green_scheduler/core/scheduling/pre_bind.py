"""Holds back the Bindings that wait for a PreBind plugin, such as for their volumes."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from green_scheduler.core.cache.columns import Counters, adjust
from green_scheduler.core.framework.cycle_state import ClusterEvent
from green_scheduler.core.framework.plugin import Plugin, PreBindError, PreBindWait
from green_scheduler.core.model.pod import Gang, Pod
from green_scheduler.core.model.reasons import Reason


@dataclass(frozen=True, eq=False)
class _Held:
    """A gang's pods wait together, so that none is bound without the others."""

    pods: Sequence[Pod]
    gang: Gang | None
    waits: Sequence[PreBindWait]
    deadline: float

    @property
    def topics(self) -> set[Hashable]:
        return {event.topic for wait in self.waits for event in wait.events}


class PreBindWaits(Plugin):
    def setup(self) -> None:
        self.framework.add_waiter(self)
        self._of_pod: dict[Pod, _Held] = {}
        self._by_topic = Counters[Hashable, _Held]()
        self._gangs: dict[Gang | None, int] = {}
        self._to_check: dict[_Held, None] = {}
        self._next_deadline = math.inf  # no later than the first deadline

    def start(self, pods: Sequence[Pod], waits: Sequence[PreBindWait], now: float) -> None:
        held = _Held(pods, pods[0].gang, waits, now + min(wait.seconds for wait in waits))
        self._of_pod |= dict.fromkeys(pods, held)
        self._next_deadline = min(self._next_deadline, held.deadline)
        adjust(self._gangs, held.gang, 1)
        for topic in held.topics:
            self._by_topic.add(topic, held, 1)

    def has_members_of(self, gang: Gang) -> bool:
        return gang in self._gangs

    def abandon(self, pod: Pod) -> list[Pod]:
        """Ends the pod's wait, if it has one. Returns the other pods that shared it."""
        held = self._of_pod.get(pod)
        return [each for each in self._end(held) if each is not pod] if held else []

    @property
    def is_waiting(self) -> bool:
        return bool(self._of_pod)

    def wake(self, events: Sequence[ClusterEvent]) -> None:
        for event in events:
            self._to_check |= dict.fromkeys(self._by_topic.get(event.topic, ()))

    def next_wakeup(self) -> float:
        return -math.inf if self._to_check else self._next_deadline if self._of_pod else math.inf

    def settle(self, now: float) -> Iterator[tuple[Sequence[Pod], Reason | None]]:
        """Yields the pods of each wait that is over, with why it failed, or with None if it is done."""
        while self._to_check:
            del self._to_check[held := next(iter(self._to_check))]
            try:
                done = [wait.is_done() for wait in held.waits]  # each is asked, since any may have failed
                if all(done):
                    yield self._end(held), None
            except PreBindError as error:
                yield self._end(held), error.reason
        if self._next_deadline <= now:
            for held in dict.fromkeys(self._of_pod.values()):
                if held.deadline <= now:
                    yield self._end(held), min(held.waits, key=lambda wait: wait.seconds).timed_out
            self._next_deadline = min((held.deadline for held in self._of_pod.values()), default=math.inf)

    def _end(self, held: _Held) -> Sequence[Pod]:
        self._to_check.pop(held, None)
        adjust(self._gangs, held.gang, -1)
        for pod in held.pods:
            del self._of_pod[pod]
        for topic in held.topics:
            self._by_topic.add(topic, held, -1)
        return held.pods
