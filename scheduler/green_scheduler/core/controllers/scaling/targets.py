"""Keeps every object that a scaler could resize, and decides the writes that bring each to its size.

Two things can stand in the way. The API server may refuse a write, which is then tried again slowly. Or
something, usually a GitOps tool, may keep putting the owner's size back. Fighting it would restart pods again
and again, so after a few reverts we back off, for twice as long each time.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from green_api.stored.scalers import Marks, ReplicaPower, Restore
from green_api.times import format_time
from green_scheduler.core.cache.gpu_claims import GpuClaims
from green_scheduler.core.model.decisions import BACKING_OFF, Decision, Rescale
from green_scheduler.core.model.target import CRON_JOB, RESTORE_SECONDS, Ref, Target, after_foreign_write

_TOLERATED_REVERTS = 2
_FIRST_PAUSE_SECONDS = 60.0
_MAX_PAUSE_SECONDS = 3600.0
_REFUSAL_SECONDS = 10.0


@dataclass(slots=True)
class _Writes:
    """How our writes to one target have fared."""

    wanted: int | None = None  # The size that we last asked for. None is its owner's size.
    is_pending: bool = False  # Whether it has a Rescale that could still be carried out.
    is_reverted: bool = False  # Whether someone has put its owner's size back since the last review.
    reverts: int = 0
    backoff_until: float = -math.inf
    refusal: str | None = None  # What the API server said.
    retry_at: float | None = None  # The review after a refusal sets this, since events carry no time.
    restores_expire: float | None = None


class Targets:
    def __init__(self, decide: Callable[[Decision], None], gpu_claims: GpuClaims) -> None:
        self._gpu_claims = gpu_claims
        self._decide = decide
        self._by_namespace: dict[str, dict[Ref, Target]] = {}
        self._writes: dict[Ref, _Writes] = {}  # Every known target has an entry.
        self.powers: dict[Ref, ReplicaPower] = {}  # Only those that an event has stated.

    def within(self, namespace: str) -> Mapping[Ref, Target]:
        return self._by_namespace.get(namespace, {})

    def autoscalers(self, namespace: str) -> dict[Ref, Target]:
        """Returns them by the workload that each drives. A ScaledObject gets the demand of KEDA's HPA."""
        found = [each for each in self.within(namespace).values() if each.drives]
        demands = {each.drives: each.demand for each in found if each.is_owned_by_keda}
        return {
            each.drives: each._replace(demand=demands.get(each.drives, each.demand))
            for each in found
            if each.drives and not each.is_owned_by_keda
        }

    def seen(self, ref: Ref, target: Target | None) -> bool:
        """Takes in a new version of a target, and returns whether its namespace needs a review."""
        targets = self._by_namespace.setdefault(ref.namespace, {})
        before = targets.get(ref)
        if before and not (target and target.uid == before.uid):
            del targets[ref], self._writes[ref]
            self.powers.pop(ref, None)
            before = None
        if target is None:
            if not targets:
                del self._by_namespace[ref.namespace]
            return True
        writes = self._writes.setdefault(ref, _Writes())
        writes.is_pending = False  # A write is conditional on the version, so it can no longer succeed.
        targets[ref] = target = self._counted(target.following(before) if before else target)
        if before is None:
            return True
        if (target.owner_replicas, target.restores) != (before.owner_replicas, before.restores):
            writes.restores_expire = None
        writes.is_reverted |= writes.wanted == before.size != target.size == before.owner_replicas
        return before._replace(version=target.version) != target or not target.is_at(writes.wanted)

    def recount_gpus(self, namespace: str) -> bool:
        """Counts the GPUs of the Jobs' ResourceClaims again, and returns whether any has changed."""
        targets = self._by_namespace.get(namespace, {})
        claiming = (self._counted(each) for each in targets.values() if each.work.device_claims)
        changed = {each.ref: each for each in claiming if each.work != targets[each.ref].work}
        targets |= changed
        return bool(changed)

    def _counted(self, target: Target) -> Target:
        if not (uses := target.work.device_claims):
            return target
        return target._replace(work=target.work._replace(claimed_gpus=self._gpu_claims.most(uses)))

    def recall(self, ref: Ref, restores: tuple[Restore, ...]) -> None:
        """Takes over what an earlier process remembered of a target that bears nothing of ours."""
        targets = self._by_namespace[ref.namespace]
        if restores and (target := targets[ref]).marks == Marks():
            owned, kept = after_foreign_write(target.replicas, target.replicas, (), restores, target.floor)
            targets[ref] = target._replace(owner_replicas=owned, restores=kept)

    def set_power(self, ref: Ref, watts: float) -> None:
        if ref in self._writes:
            self.powers[ref] = ReplicaPower(watts, is_measured=False)

    def refused(self, ref: Ref, message: str) -> None:
        if writes := self._writes.get(ref):
            writes.refusal, writes.retry_at = message, None

    def reset_backoff(self, ref: Ref) -> None:
        writes = self._writes[ref]
        writes.reverts, writes.backoff_until, writes.refusal = 0, -math.inf, None

    def retry_refused(self) -> None:
        """Makes each refused write due again, as the next one may be a different write."""
        for writes in self._writes.values():
            writes.retry_at = -math.inf

    def obstacle(self, ref: Ref, now: float, is_giving_back: bool) -> tuple[str, str] | None:
        """Returns a reason and a message if we cannot resize it for now. Nobody reverts a giving back."""
        if (writes := self._writes.get(ref)) is None:  # It was deleted while its namespace was reviewed.
            return None
        if not is_giving_back and _is_backing_off(writes, now):
            until = format_time(writes.backoff_until)
            field = "spec.suspend" if ref.kind == CRON_JOB else "the replicas"
            return BACKING_OFF, (
                f"Something has undone the change to {ref} {writes.reverts} times, so the scaler backs off"
                f" until {until}. If it is a GitOps tool, make it ignore {field}."
            )
        return None if writes.refusal is None else ("Refused", f"{ref} could not be scaled: {writes.refusal}")

    def reconcile(
        self, reviewed: Iterable[Target], sizes: Mapping[Ref, int], to_start: Collection[Ref], now: float
    ) -> bool:
        """Sets each target to its size. Returns whether all of them are there already.

        A target without a size goes back to its owner, which starts it if it is in `to_start`.
        """
        is_settled = True
        for earlier in reviewed:
            target = self.within(earlier.ref.namespace).get(ref := earlier.ref)
            if target is None or target.owner_intent != earlier.owner_intent:
                continue  # Its owner has changed it meanwhile, which brings another review.
            writes = self._writes[ref]
            target = self._expire_restores(target, writes, now)
            writes.wanted = None if _is_backing_off(writes, now) else sizes.get(ref)
            if writes.wanted is None and ref in to_start and target.work.is_queued:
                target = target.started()
            is_settled &= self._write(target, writes, now)
        return is_settled

    def _write(self, target: Target, writes: _Writes, now: float) -> bool:
        """Asks for the wanted size, unless a write was refused lately. Returns whether all is done."""
        is_there = target.is_at(writes.wanted)
        if is_there and writes.is_pending:
            # A Rescale that changes nothing withdraws the last one, which a webhook may be holding up.
            writes.is_pending = False
            self._decide(Rescale(target, writes.wanted))
        if writes.refusal is not None:
            writes.retry_at = writes.retry_at or now + _REFUSAL_SECONDS
            if now < writes.retry_at:
                return False
        if is_there:
            writes.refusal = None
        else:
            writes.is_pending = True
            self._decide(Rescale(target, writes.wanted))
        return is_there

    def _expire_restores(self, target: Target, writes: _Writes, now: float) -> Target:
        """A size that has stood for long enough is the owner's own choice, and nobody will undo it."""
        if target.restores and not target.is_asleep:
            writes.restores_expire = writes.restores_expire or now + RESTORE_SECONDS
            if now >= writes.restores_expire:
                writes.restores_expire = None
                target = self._by_namespace[target.ref.namespace][target.ref] = target._replace(restores=())
        return target


def _is_backing_off(writes: _Writes, now: float) -> bool:
    """First counts a new revert, if there is one. A quiet hour resets the count."""
    if writes.is_reverted:
        writes.is_reverted = False
        writes.reverts = writes.reverts + 1 if now < writes.backoff_until + _MAX_PAUSE_SECONDS else 1
        doublings = min(writes.reverts - _TOLERATED_REVERTS - 1, 10)
        pause = min(_FIRST_PAUSE_SECONDS * 2**doublings, _MAX_PAUSE_SECONDS) if doublings >= 0 else 0
        writes.backoff_until = now + pause
    return now < writes.backoff_until
