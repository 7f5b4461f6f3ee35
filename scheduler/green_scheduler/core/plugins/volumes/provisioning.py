"""Holds back a Binding until its pod's claims are bound."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from green_scheduler.core.cache.columns import adjust
from green_scheduler.core.model.decisions import Bind, PrepareVolumes, ReserveVolume, SelectNode
from green_scheduler.core.model.pod import Gang, Pod
from green_scheduler.core.model.selectors import matches
from green_scheduler.core.model.volumes import ClaimPlan, Volume, VolumeClaim
from green_scheduler.core.plugins.volumes.storage import Storage

_PATIENCE_SECONDS = 600


class _LostError(Exception):
    """The claim will not be bound as planned."""


@dataclass(frozen=True)
class _Step:
    """A plan, with its claim and volume as they were when it was made."""

    bind: Bind
    claim: VolumeClaim
    volume: Volume | None


@dataclass(frozen=True, eq=False)
class Wait:
    """A gang's pods wait together, so that none is bound without the others."""

    binds: tuple[Bind, ...]
    steps: tuple[_Step, ...]
    deadline: float
    gang: Gang | None

    def subjects(self) -> set[str]:
        """Its claims' keys and its volumes' names."""
        return {step.claim.key for step in self.steps} | {
            step.volume.name for step in self.steps if step.volume
        }


class Provisioning:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._of_pod: dict[Pod, Wait] = {}  # the earliest deadline first
        self._watching: dict[str, dict[Wait, None]] = {}
        self.gangs: dict[Gang | None, int] = {}  # the number of waits of each
        self._due: dict[Wait, None] = {}

    def start(self, binds: tuple[Bind, ...], now: float) -> Iterator[PrepareVolumes]:
        steps = {bind.pod: [self._step(bind, plan) for plan in bind.claim_plans] for bind in binds}
        wait = Wait(
            binds,
            tuple(step for each in steps.values() for step in each),
            now + _PATIENCE_SECONDS,
            binds[0].pod.gang,
        )
        adjust(self.gangs, wait.gang, 1)
        for key in wait.subjects():
            self._watching.setdefault(key, {})[wait] = None
        written: set[str] = set()
        for pod, own_steps in steps.items():
            self._of_pod[pod] = wait
            # Members of a gang may share a claim.
            writes = tuple(
                filter(None, (_write(step) for step in own_steps if step.claim.key not in written))
            )
            written.update(step.claim.key for step in own_steps)
            if writes:
                yield PrepareVolumes(pod, writes)

    def _step(self, bind: Bind, plan: ClaimPlan) -> _Step:
        return _Step(
            bind,
            self._storage.claims[plan.claim],
            self._storage.volumes[plan.volume] if plan.volume else None,
        )

    def claim_changed(self, key: str, _: object) -> None:
        self._due |= self._watching.get(key, {})

    def volume_changed(self, name: str, _: object) -> None:
        for key in (name, *self._storage.claims_on(name)):
            self._due |= self._watching.get(key, {})

    def node_gone(self, name: str) -> None:
        self._due |= {
            wait: None for wait in self._of_pod.values() if any(each.node == name for each in wait.binds)
        }

    def next_deadline(self) -> float | None:
        if self._due:
            return -math.inf
        return next(iter(self._of_pod.values())).deadline if self._of_pod else None

    def settle(self, now: float) -> Iterator[tuple[Wait, str | None]]:
        """The waits that are over, each with why it failed, or None."""
        while self._due:
            wait = next(iter(self._due))
            del self._due[wait]
            try:
                done = [self._is_done(step) for step in wait.steps]  # every step, as any may be lost
                if all(done):
                    yield self._end(wait), None
            except _LostError as lost:
                yield self._end(wait), str(lost)
        while self._of_pod and (wait := next(iter(self._of_pod.values()))).deadline <= now:
            yield self._end(wait), f"its volumes were not bound within {_PATIENCE_SECONDS} s"

    def abandon(self, pod: Pod) -> Iterable[Pod]:
        """End the pod's wait, if it has one. Returns the other pods that shared it."""
        wait = self._of_pod.get(pod)
        return [bind.pod for bind in self._end(wait).binds if bind.pod is not pod] if wait else ()

    def _end(self, wait: Wait) -> Wait:
        self._due.pop(wait, None)
        adjust(self.gangs, wait.gang, -1)
        for bind in wait.binds:
            del self._of_pod[bind.pod]
        for key in wait.subjects():
            del self._watching[key][wait]
            if not self._watching[key]:
                del self._watching[key]
        return wait

    def _is_done(self, step: _Step) -> bool:
        storage, key = self._storage, step.claim.key
        claim, node = storage.claims.get(key), storage.cluster.nodes[step.bind.pod.row]
        if claim is None or claim.uid != step.claim.uid or node is None:
            raise _LostError(
                f"the claim {key} was deleted" if node else f"the node {step.bind.node} was deleted"
            )
        if claim.bound:
            volume = storage.volumes.get(claim.volume)
            if volume and not any(matches(term, node.labels) for term in volume.nodes):
                raise _LostError(
                    f"the claim {key} got the volume {volume.name}, which {node.name} cannot reach"
                )
            return volume is not None
        # A new version of an object must show our write, or have undone it.
        if step.volume:
            volume = storage.volumes.get(step.volume.name)
            if volume is None or (volume.version != step.volume.version and volume.claim_key != key):
                raise _LostError(f"the volume {step.volume.name} is no longer free for the claim {key}")
        elif claim.version != step.claim.version and claim.selected_node != node.name:
            raise _LostError(f"no volume could be provisioned on {node.name} for the claim {key}")
        return False


def _write(step: _Step) -> ReserveVolume | SelectNode | None:
    if step.volume:
        return None if step.volume.claim_uid else ReserveVolume(step.volume, step.claim)
    return None if step.claim.selected_node else SelectNode(step.claim, step.bind.node)
