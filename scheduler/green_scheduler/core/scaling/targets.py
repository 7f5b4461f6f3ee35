"""Keeps each target at the size that is wanted of it, and yields to whatever keeps undoing that."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from green_api.times import spell_time
from green_scheduler.core.decisions import Decision, Rescale
from green_scheduler.core.scaling.target import Ref, Target

_TOLERATED_REVERTS = 2
_FIRST_PAUSE_SECONDS = 60.0
_LONGEST_PAUSE_SECONDS = 3600.0
_REFUSAL_SECONDS = 10.0


class _Tussle(NamedTuple):
    reverts: int
    until: float  # when we try again


class _Refusal(NamedTuple):
    message: str
    until: float | None = None  # set at the next review, as events carry no time


class Targets:
    def __init__(self, decisions: list[Decision]) -> None:
        self._decisions = decisions
        self._by_namespace: dict[str, dict[Ref, Target]] = {}
        self._wanted: dict[Ref, int] = {}
        self._tussles: dict[Ref, _Tussle] = {}
        self._reverted: dict[Ref, None] = {}  # since the last review
        self._refusals: dict[Ref, _Refusal] = {}

    def within(self, namespace: str) -> Mapping[Ref, Target]:
        return self._by_namespace.get(namespace, {})

    def autoscalers(self, namespace: str) -> dict[Ref, Target]:
        """By what they drive."""
        return {each.drives: each for each in self.within(namespace).values() if each.drives}

    def seen(self, ref: Ref, target: Target | None) -> bool:
        """Returns whether its namespace needs a review."""
        targets = self._by_namespace.setdefault(ref.namespace, {})
        before = targets.get(ref)
        if before and not (target and target.uid == before.uid):
            del targets[ref]
            for kept in (self._wanted, self._tussles, self._reverted, self._refusals):
                kept.pop(ref, None)
            before = None
        if target is None:
            if not targets:
                del self._by_namespace[ref.namespace]
            return True
        if before and before.replicas == target.replicas:
            target = target._replace(owners=before.owners)  # `kubectl rollout undo` replaces the annotations
        if before and self._wanted.get(ref) == before.size != target.size == before.owners:
            self._reverted[ref] = None
        targets[ref] = target
        is_news = before is None or before._replace(version=target.version) != target
        return is_news or not target.stands_at(self._wanted.get(ref))

    def refused(self, ref: Ref, message: str) -> None:
        if ref in self.within(ref.namespace):
            self._refusals[ref] = _Refusal(message)

    def forgive(self, refs: Iterable[Ref]) -> None:
        for ref in refs:
            self._tussles.pop(ref, None)
            self._refusals.pop(ref, None)

    def setback(self, ref: Ref, now: float) -> tuple[str, str] | None:
        """The reason, and a message, if we cannot move it for now."""
        if tussle := self._tussle(ref, now):
            return "BackingOff", (
                f"Something has undone the change to {ref} {tussle.reverts} times, so the scaler backs off"
                f" until {spell_time(tussle.until)}. If it is a GitOps tool, make it ignore the replicas."
            )
        refusal = self._refusals.get(ref)
        return ("Refused", f"{ref} could not be scaled: {refusal.message}") if refusal else None

    def hold(self, judged: Iterable[Target], sizes: Mapping[Ref, int], now: float) -> None:
        """Those without a size go back to their owners."""
        for earlier in judged:
            target = self.within(earlier.ref.namespace).get(ref := earlier.ref)
            if target is None or target.wish != earlier.wish:
                continue  # its owner has spoken since, which brings another review
            size = None if self._tussle(ref, now) else sizes.get(ref)
            if size is None:
                self._wanted.pop(ref, None)
            else:
                self._wanted[ref] = size
            if refusal := self._refusals.get(ref):
                self._refusals[ref] = refusal._replace(
                    until=(until := refusal.until or now + _REFUSAL_SECONDS)
                )
                if now < until:
                    continue
            if target.stands_at(size):
                self._refusals.pop(ref, None)
            else:
                self._decisions.append(Rescale(target, size))

    def _tussle(self, ref: Ref, now: float) -> _Tussle | None:
        """If we are backing off. Each further revert doubles the pause, and a long peace ends the count."""
        tussle = self._tussles.get(ref)
        if ref in self._reverted:
            del self._reverted[ref]
            reverts = tussle.reverts + 1 if tussle and now < tussle.until + _LONGEST_PAUSE_SECONDS else 1
            doublings = min(reverts - _TOLERATED_REVERTS - 1, 10)
            pause = min(_FIRST_PAUSE_SECONDS * 2**doublings, _LONGEST_PAUSE_SECONDS) if doublings >= 0 else 0
            tussle = self._tussles[ref] = _Tussle(reverts, now + pause)
        return tussle if tussle and now < tussle.until else None
