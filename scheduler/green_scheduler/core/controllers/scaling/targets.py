"""Keeps every object that a scaler could resize, and decides the writes that bring each to its size.

Two things can stand in the way. The API server may refuse a write, which is then tried again slowly. Or
something, usually a GitOps tool, may keep putting the owner's size back. Fighting it would restart pods again
and again, so after a few reverts we back off, for twice as long each time.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from green_api.stored.scalers import Marks, ReplicaPower, Restore
from green_api.times import format_time
from green_scheduler.core.model.decisions import Decision, Rescale
from green_scheduler.core.model.target import RESTORE_SECONDS, Ref, Target, after_foreign_write

_TOLERATED_REVERTS = 2
_FIRST_PAUSE_SECONDS = 60.0
_MAX_PAUSE_SECONDS = 3600.0
_REFUSAL_SECONDS = 10.0


class _Backoff(NamedTuple):
    reverts: int
    until: float  # When we try again.


class _Refusal(NamedTuple):
    message: str
    until: float | None = None  # The next review sets this, since events carry no time.


class Targets:
    def __init__(self, decide: Callable[[Decision], None]) -> None:
        self._decide = decide
        self._by_namespace: dict[str, dict[Ref, Target]] = {}
        self.powers: dict[Ref, ReplicaPower] = {}  # Only those that an event has stated.
        self._wanted: dict[Ref, int] = {}
        self._backoffs: dict[Ref, _Backoff] = {}
        self._reverted: dict[Ref, None] = {}  # Those that were reverted since the last review.
        self._refusals: dict[Ref, _Refusal] = {}
        self._restores_expire: dict[Ref, float] = {}
        self._unwritten: set[Ref] = set()  # Those with a Rescale that could still be carried out.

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
        self._unwritten.discard(ref)  # A write is conditional on the version, so it can no longer succeed.
        if before and not (target and target.uid == before.uid):
            del targets[ref]
            for kept in (self._wanted, self._backoffs, self._reverted, self._refusals, self._restores_expire):
                kept.pop(ref, None)
            self.powers.pop(ref, None)
            before = None
        if target is None:
            if not targets:
                del self._by_namespace[ref.namespace]
            return True
        if before:
            target = target.following(before)
            if (target.owner_replicas, target.restores) != (before.owner_replicas, before.restores):
                self._restores_expire.pop(ref, None)
        if before and self._wanted.get(ref) == before.size != target.size == before.owner_replicas:
            self._reverted[ref] = None
        targets[ref] = target
        is_news = before is None or before._replace(version=target.version) != target
        return is_news or not target.is_at(self._wanted.get(ref))

    def recall(self, ref: Ref, restores: tuple[Restore, ...]) -> None:
        """Takes over what an earlier process remembered of a target that bears nothing of ours."""
        target = self._by_namespace[ref.namespace][ref]
        if restores and target.marks == Marks():
            owner_replicas, restores = after_foreign_write(
                target.replicas, target.replicas, (), restores, target.floor
            )
            self._by_namespace[ref.namespace][ref] = target._replace(
                owner_replicas=owner_replicas, restores=restores
            )

    def set_power(self, ref: Ref, watts: float) -> None:
        if ref in self.within(ref.namespace):
            self.powers[ref] = ReplicaPower(watts, is_measured=False)

    def refused(self, ref: Ref, message: str) -> None:
        if ref in self.within(ref.namespace):
            self._refusals[ref] = _Refusal(message)

    def reset_backoff(self, refs: Iterable[Ref]) -> None:
        for ref in refs:
            self._backoffs.pop(ref, None)
            self._refusals.pop(ref, None)

    def retry_refused(self) -> None:
        """Makes each refused write due again, as the next one may be a different write."""
        self._refusals = {ref: refusal._replace(until=0) for ref, refusal in self._refusals.items()}

    def obstacle(self, ref: Ref, now: float) -> tuple[str, str] | None:
        """Returns a reason and a message if we cannot resize the target for now."""
        if backoff := self._backoff(ref, now):
            return "BackingOff", (
                f"Something has undone the change to {ref} {backoff.reverts} times, so the scaler backs off"
                f" until {format_time(backoff.until)}. If it is a GitOps tool, make it ignore the replicas."
            )
        return self.refusal(ref)

    def refusal(self, ref: Ref) -> tuple[str, str] | None:
        refusal = self._refusals.get(ref)
        return ("Refused", f"{ref} could not be scaled: {refusal.message}") if refusal else None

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
            target = self._expire_restores(target, now)
            size = None if self._backoff(ref, now) else sizes.get(ref)
            if size is None:
                self._wanted.pop(ref, None)
                target = target.started() if ref in to_start and target.work.is_queued else target
            else:
                self._wanted[ref] = size
            is_settled &= self._set(target, size, now)
        return is_settled

    def _set(self, target: Target, size: int | None, now: float) -> bool:
        """Returns whether it is at that size already."""
        ref, is_there = target.ref, target.is_at(size)
        if is_there and ref in self._unwritten:
            # A Rescale that changes nothing withdraws the last one, which a webhook may be holding up.
            self._unwritten.remove(ref)
            self._decide(Rescale(target, size))
        if self._must_wait(ref, now):
            return False
        if is_there:
            self._refusals.pop(ref, None)
        else:
            self._unwritten.add(ref)
            self._decide(Rescale(target, size))
        return is_there

    def _must_wait(self, ref: Ref, now: float) -> bool:
        """Whether a write to it was refused too recently to try another."""
        if (refusal := self._refusals.get(ref)) is None:
            return False
        until = now + _REFUSAL_SECONDS if refusal.until is None else refusal.until
        self._refusals[ref] = refusal._replace(until=until)
        return now < until

    def _expire_restores(self, target: Target, now: float) -> Target:
        """A size that has stood for long enough is the owner's own choice, and nobody will undo it."""
        if not target.restores or target.is_asleep:
            return target
        if now >= self._restores_expire.setdefault(target.ref, now + RESTORE_SECONDS):
            del self._restores_expire[target.ref]
            target = self._by_namespace[target.ref.namespace][target.ref] = target._replace(restores=())
        return target

    def _backoff(self, ref: Ref, now: float) -> _Backoff | None:
        """Counts a new revert, and returns the backoff if one is in force. A quiet hour resets the count."""
        backoff = self._backoffs.get(ref)
        if ref in self._reverted:
            del self._reverted[ref]
            reverts = backoff.reverts + 1 if backoff and now < backoff.until + _MAX_PAUSE_SECONDS else 1
            doublings = min(reverts - _TOLERATED_REVERTS - 1, 10)
            pause = min(_FIRST_PAUSE_SECONDS * 2**doublings, _MAX_PAUSE_SECONDS) if doublings >= 0 else 0
            backoff = self._backoffs[ref] = _Backoff(reverts, now + pause)
        return backoff if backoff and now < backoff.until else None
