"""The pods whose Bindings would fail, and the dry runs that find out when they would pass.

A blocked pod holds no room and is not in the engine's queue. A dry run passes through the same webhooks and
policies as the write itself, but it needs no room, and we can hang up on it without leaving any doubt.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from green_api.kube.client import NO_ANSWER, ApiError
from green_scheduler.core.model.decisions import Bind, PrepareDevices, PrepareVolumes
from green_scheduler.core.model.events import BindFailed, BindUnblocked, Event
from green_scheduler.core.model.pod import PodSnapshot
from green_scheduler.operator.writers.failures import BINDINGS, FAILURES
from green_scheduler.operator.writers.rate_limiter import LATENCY
from green_scheduler.operator.writers.write_queue import WriteQueue

Placement = Bind | PrepareVolumes | PrepareDevices

_WORDS = {Bind: "the Binding", PrepareVolumes: "binding its volumes", PrepareDevices: "reserving its devices"}

# A pod that is held back may wait long for its own dry run. After this many times the stall time, it is shown
# the error of another pod in its namespace.
_STALLS_TO_EXPLAIN = 4


def group_of(pod: PodSnapshot) -> Hashable:
    """The pod's gang, or else the pod. A group's blocked members share one dry run, and return together."""
    return pod.gang or pod


def why_failed(placement: Placement, error: ApiError) -> str:
    return f"{_WORDS[type(placement)]} failed: {error}"


@dataclass(slots=True)
class _Group:
    members: dict[PodSnapshot, Placement] = field(default_factory=dict)
    unexplained: set[PodSnapshot] = field(default_factory=set)
    is_refused: bool = False  # rather than unanswered, or held back for the failures of other pods


@dataclass(eq=False)
class BlockedPods:
    queue: WriteQueue
    dry_run: Callable[[Placement], Awaitable[None]]
    apply: Callable[[Event], None]
    on_unblock: Callable[[Hashable], None]
    _groups: dict[str, dict[Hashable, _Group]] = field(default_factory=dict)  # by namespace

    def has_any_in(self, namespace: str) -> bool:
        return namespace in self._groups

    def block(self, placement: Placement, error: ApiError | None) -> None:
        """Blocks the pod. With no error, it is only held back until its own dry run has had its turn."""
        pod, key = placement.pod, group_of(placement.pod)
        group = self._groups.setdefault(pod.namespace, {}).setdefault(key, _Group())
        group.members[pod] = placement
        check, failed = partial(self._check, pod.namespace, key), partial(self._report, group)
        self.queue.put(key, check, pod.namespace, failed)
        why = why_failed(placement, error) if error else None
        self.apply(BindFailed(pod.key, pod.uid, why, is_blocked=True))
        if error:
            group.is_refused |= error.status != NO_ANSWER
        else:
            group.unexplained.add(pod)
            seconds = _STALLS_TO_EXPLAIN * LATENCY.stall_seconds
            asyncio.get_running_loop().call_later(seconds, self._explain, group, pod)

    def forget(self, pod: PodSnapshot) -> None:
        if group := self._groups.get(pod.namespace, {}).get(key := group_of(pod)):
            group.members.pop(pod, None)
            if not group.members:
                self._unblock(pod.namespace, key)

    def let_through(self, namespace: str, count: int) -> None:
        """Unblocks up to `count` groups that were never refused, without waiting for their dry runs."""
        never_refused = (
            key for key, group in self._groups.get(namespace, {}).items() if not group.is_refused
        )
        for key in list(islice(never_refused, count)):
            self._unblock(namespace, key)

    async def _check(self, namespace: str, key: Hashable) -> None:
        if group := self._groups.get(namespace, {}).get(key):
            await self.dry_run(next(reversed(group.members.values())))
            if self._groups.get(namespace, {}).get(key) is group:
                self._unblock(namespace, key)

    def _unblock(self, namespace: str, key: Hashable) -> None:
        group = self._groups[namespace].pop(key)
        if not self._groups[namespace]:
            del self._groups[namespace]
        self.queue.cancel(key)
        self.on_unblock(key)
        while group.members:
            pod, _ = group.members.popitem()
            self.apply(BindUnblocked(pod.key, pod.uid))

    def _report(self, group: _Group, error: ApiError) -> None:
        group.is_refused |= error.status != NO_ANSWER
        group.unexplained.clear()
        for pod, placement in group.members.items():
            # If we hung up on the dry run, another pod's error says more: it names the webhook.
            known = FAILURES.error_of(BINDINGS, pod.namespace) if error.status == NO_ANSWER else None
            self.apply(BindFailed(pod.key, pod.uid, why_failed(placement, known or error), is_blocked=True))

    def _explain(self, group: _Group, pod: PodSnapshot) -> None:
        error = FAILURES.error_of(BINDINGS, pod.namespace)
        if error and pod in group.members and pod in group.unexplained:
            why = f"its Binding is held back, as others in this namespace fail: {error}"
            self.apply(BindFailed(pod.key, pod.uid, why, is_blocked=True))
