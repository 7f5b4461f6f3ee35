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
from green_scheduler.core.model.decisions import Bind, PrepareVolumes
from green_scheduler.core.model.events import BindFailed, BindUnblocked, Event
from green_scheduler.core.model.pod import PodSnapshot
from green_scheduler.operator.writers.failures import BINDINGS, FAILURES
from green_scheduler.operator.writers.rate_limiter import LATENCY
from green_scheduler.operator.writers.write_queue import WriteQueue

Placement = Bind | PrepareVolumes

# A pod that is held back and has had no answer of its own after so many stalls is told its neighbours'.
_STALLS_TO_EXPLAIN = 4


def unit_of(pod: PodSnapshot) -> Hashable:
    """A gang's blocked members share one dry run, and return together."""
    return pod.gang or pod


def why_failed(placement: Placement, error: ApiError) -> str:
    return f"{'the Binding' if isinstance(placement, Bind) else 'binding its volumes'} failed: {error}"


@dataclass(slots=True)
class _Unit:
    members: dict[PodSnapshot, Placement] = field(default_factory=dict)
    unexplained: set[PodSnapshot] = field(default_factory=set)
    is_refused: bool = False  # else it only got no answer, or was held back for its neighbours' failures


class BlockedPods:
    def __init__(
        self,
        lane: WriteQueue,
        dry_run: Callable[[Placement], Awaitable[None]],
        apply: Callable[[Event], None],
        on_unblock: Callable[[Hashable], None],
    ) -> None:
        self._lane = lane
        self._dry_run = dry_run
        self._apply = apply
        self._on_unblock = on_unblock
        self._units: dict[str, dict[Hashable, _Unit]] = {}  # by namespace

    def has_any_in(self, namespace: str) -> bool:
        return namespace in self._units

    def block(self, placement: Placement, error: ApiError | None) -> None:
        """With no error, the pod is only held back until its own dry run has had its turn."""
        pod, key = placement.pod, unit_of(placement.pod)
        unit = self._units.setdefault(pod.namespace, {}).setdefault(key, _Unit())
        unit.members[pod] = placement
        check, failed = partial(self._check, pod.namespace, key), partial(self._tell, unit)
        self._lane.put(key, check, pod.namespace, failed)
        why = why_failed(placement, error) if error else None
        self._apply(BindFailed(pod.key, pod.uid, why, is_blocked=True))
        if error:
            unit.is_refused |= error.status != NO_ANSWER
        else:
            unit.unexplained.add(pod)
            seconds = _STALLS_TO_EXPLAIN * LATENCY.stall_seconds
            asyncio.get_running_loop().call_later(seconds, self._explain, unit, pod)

    def forget(self, pod: PodSnapshot) -> None:
        if unit := self._units.get(pod.namespace, {}).get(key := unit_of(pod)):
            unit.members.pop(pod, None)
            if not unit.members:
                self._unblock(pod.namespace, key)

    def let_through(self, namespace: str, count: int) -> None:
        """Unblock so many units that were never refused, without waiting for their dry runs."""
        never_refused = (key for key, unit in self._units.get(namespace, {}).items() if not unit.is_refused)
        for key in list(islice(never_refused, count)):
            self._unblock(namespace, key)

    async def _check(self, namespace: str, key: Hashable) -> None:
        if unit := self._units.get(namespace, {}).get(key):
            await self._dry_run(next(reversed(unit.members.values())))
            if self._units.get(namespace, {}).get(key) is unit:
                self._unblock(namespace, key)

    def _unblock(self, namespace: str, key: Hashable) -> None:
        unit = self._units[namespace].pop(key)
        if not self._units[namespace]:
            del self._units[namespace]
        self._lane.cancel(key)
        self._on_unblock(key)
        while unit.members:
            pod, _ = unit.members.popitem()
            self._apply(BindUnblocked(pod.key, pod.uid))

    def _tell(self, unit: _Unit, error: ApiError) -> None:
        unit.is_refused |= error.status != NO_ANSWER
        unit.unexplained.clear()
        for pod, placement in unit.members.items():
            # A dry run that we hung up on knows less than a neighbour's that waited for its answer.
            known = FAILURES.error_of(BINDINGS, pod.namespace) if error.status == NO_ANSWER else None
            self._apply(BindFailed(pod.key, pod.uid, why_failed(placement, known or error), is_blocked=True))

    def _explain(self, unit: _Unit, pod: PodSnapshot) -> None:
        error = FAILURES.error_of(BINDINGS, pod.namespace)
        if error and pod in unit.members and pod in unit.unexplained:
            why = f"its Binding is held back, as others in this namespace fail: {error}"
            self._apply(BindFailed(pod.key, pod.uid, why, is_blocked=True))
