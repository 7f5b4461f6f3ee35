"""Keeps each target at the size that is wanted of it, and yields to whatever keeps undoing that."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from green_api.times import format_time
from green_scheduler.core.controllers.scaling.ownership import RESTORE_SECONDS, Record, Restore, after_write
from green_scheduler.core.model.decisions import Decision, Rescale
from green_scheduler.core.model.target import Ref, Target

_TOLERATED_REVERTS = 2
_FIRST_PAUSE_SECONDS = 60.0
_MAX_PAUSE_SECONDS = 3600.0
_REFUSAL_SECONDS = 10.0


class _Tussle(NamedTuple):
    reverts: int
    until: float  # when we try again


class _Refusal(NamedTuple):
    message: str
    until: float | None = None  # set at the next review, as events carry no time


class Targets:
    def __init__(self, decide: Callable[[Decision], None]) -> None:
        self._decide = decide
        self._by_namespace: dict[str, dict[Ref, Target]] = {}
        self._wanted: dict[Ref, int] = {}
        self._tussles: dict[Ref, _Tussle] = {}
        self._reverted: dict[Ref, None] = {}  # since the last review
        self._refusals: dict[Ref, _Refusal] = {}
        self._restores_expire: dict[Ref, float] = {}
        self._unwritten: set[Ref] = set()  # those with a Rescale that could still be carried out

    def within(self, namespace: str) -> Mapping[Ref, Target]:
        return self._by_namespace.get(namespace, {})

    def autoscalers(self, namespace: str) -> dict[Ref, Target]:
        """By what they drive. A ScaledObject is given the demand of the HPA that KEDA made for it."""
        found = [each for each in self.within(namespace).values() if each.drives]
        demands = {each.drives: each.demand for each in found if each.is_kedas}
        return {
            each.drives: each._replace(demand=demands.get(each.drives, each.demand))
            for each in found
            if each.drives and not each.is_kedas
        }

    def seen(self, ref: Ref, target: Target | None) -> bool:
        """Returns whether its namespace needs a review."""
        targets = self._by_namespace.setdefault(ref.namespace, {})
        before = targets.get(ref)
        self._unwritten.discard(ref)  # a write holds for one version
        if before and not (target and target.uid == before.uid):
            del targets[ref]
            for kept in (self._wanted, self._tussles, self._reverted, self._refusals, self._restores_expire):
                kept.pop(ref, None)
            before = None
        if target is None:
            if not targets:
                del self._by_namespace[ref.namespace]
            return True
        if before:
            target = target.following(before)
            if (target.owners, target.restores) != (before.owners, before.restores):
                self._restores_expire.pop(ref, None)
        if before and self._wanted.get(ref) == before.size != target.size == before.owners:
            self._reverted[ref] = None
        targets[ref] = target
        is_news = before is None or before._replace(version=target.version) != target
        return is_news or not target.stands_at(self._wanted.get(ref))

    def recall(self, ref: Ref, restores: tuple[Restore, ...]) -> None:
        """Takes over what an earlier process remembered of a target that bears nothing of ours."""
        target = self._by_namespace[ref.namespace][ref]
        if restores and target.record == Record():
            owners, restores = after_write(target.replicas, target.replicas, (), restores, target.floor)
            self._by_namespace[ref.namespace][ref] = target._replace(owners=owners, restores=restores)

    def refused(self, ref: Ref, message: str) -> None:
        if ref in self.within(ref.namespace):
            self._refusals[ref] = _Refusal(message)

    def forgive(self, refs: Iterable[Ref]) -> None:
        for ref in refs:
            self._tussles.pop(ref, None)
            self._refusals.pop(ref, None)

    def retry(self) -> None:
        """Makes each refused write due again, as the next one may be a different write."""
        self._refusals = {ref: refusal._replace(until=0) for ref, refusal in self._refusals.items()}

    def setback(self, ref: Ref, now: float) -> tuple[str, str] | None:
        """The reason, and a message, if we cannot move it for now."""
        if tussle := self._tussle(ref, now):
            return "BackingOff", (
                f"Something has undone the change to {ref} {tussle.reverts} times, so the scaler backs off"
                f" until {format_time(tussle.until)}. If it is a GitOps tool, make it ignore the replicas."
            )
        return self.refusal(ref)

    def refusal(self, ref: Ref) -> tuple[str, str] | None:
        refusal = self._refusals.get(ref)
        return ("Refused", f"{ref} could not be scaled: {refusal.message}") if refusal else None

    def hold(
        self, judged: Iterable[Target], sizes: Mapping[Ref, int], queued: Collection[Ref], now: float
    ) -> bool:
        """Sets each target to its size. Returns whether all of them stand there already.

        A target without a size goes back to its owner, which starts it if it is among the `queued`.
        """
        is_settled = True
        for earlier in judged:
            target = self.within(earlier.ref.namespace).get(ref := earlier.ref)
            if target is None or target.wish != earlier.wish:
                continue  # its owner has spoken since, which brings another review
            target = self._expire_restores(target, now)
            size = None if self._tussle(ref, now) else sizes.get(ref)
            if size is None:
                self._wanted.pop(ref, None)
                target = target.started() if ref in queued and target.work.is_queued else target
            else:
                self._wanted[ref] = size
            is_settled &= self._set(target, size, now)
        return is_settled

    def _set(self, target: Target, size: int | None, now: float) -> bool:
        """Returns whether it is at that size already."""
        ref, stands = target.ref, target.stands_at(size)
        if stands and ref in self._unwritten:
            # A Rescale that changes nothing withdraws the last one, which a webhook may be holding up.
            self._unwritten.remove(ref)
            self._decide(Rescale(target, size))
        if self._must_wait(ref, now):
            return False
        if stands:
            self._refusals.pop(ref, None)
        else:
            self._unwritten.add(ref)
            self._decide(Rescale(target, size))
        return stands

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

    def _tussle(self, ref: Ref, now: float) -> _Tussle | None:
        """If we are backing off. Each further revert doubles the pause, and a long peace ends the count."""
        tussle = self._tussles.get(ref)
        if ref in self._reverted:
            del self._reverted[ref]
            reverts = tussle.reverts + 1 if tussle and now < tussle.until + _MAX_PAUSE_SECONDS else 1
            doublings = min(reverts - _TOLERATED_REVERTS - 1, 10)
            pause = min(_FIRST_PAUSE_SECONDS * 2**doublings, _MAX_PAUSE_SECONDS) if doublings >= 0 else 0
            tussle = self._tussles[ref] = _Tussle(reverts, now + pause)
        return tussle if tussle and now < tussle.until else None
