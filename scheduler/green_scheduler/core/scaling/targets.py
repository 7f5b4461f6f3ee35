"""Keeps each target at the size that is wanted of it, and yields to whatever keeps undoing that."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from green_api.times import spell_time
from green_scheduler.core.decisions import Decision, Rescale
from green_scheduler.core.scaling.target import AUTOSCALER, SCALED_OBJECT, Ref, Target

_TOLERATED_REVERTS = 2
_FIRST_PAUSE_SECONDS = 60.0
_LONGEST_PAUSE_SECONDS = 3600.0
_REFUSAL_SECONDS = 10.0


@dataclass(slots=True)
class _Setback:
    reason: str = ""
    message: str = ""
    reverts: int = 0
    until: float = -math.inf


class Targets:
    def __init__(self, decisions: list[Decision]) -> None:
        self._decisions = decisions
        self._by_namespace: dict[str, dict[Ref, Target]] = {}
        self._wanted: dict[Ref, int] = {}
        self._setbacks: dict[Ref, _Setback] = {}
        self._undated: dict[Ref, str | None] = {}  # refusals, and with None reverts

    def within(self, namespace: str) -> Mapping[Ref, Target]:
        return self._by_namespace.get(namespace, {})

    def autoscalers(self, namespace: str) -> dict[Ref, Target]:
        """By what they drive. KEDA drives through an HPA of its own making, so its ScaledObject wins."""
        targets = self.within(namespace).values()
        ranked = (each for kind in (AUTOSCALER, SCALED_OBJECT) for each in targets if each.ref.kind == kind)
        return {each.drives: each for each in ranked if each.drives}

    def seen(self, ref: Ref, target: Target | None) -> bool:
        """Returns whether its namespace needs a review."""
        targets = self._by_namespace.setdefault(ref.namespace, {})
        before = targets.get(ref)
        if before and not (target and target.uid == before.uid):
            del targets[ref]
            for kept in (self._wanted, self._setbacks, self._undated):
                kept.pop(ref, None)
            before = None
        if target is None:
            if not targets:
                del self._by_namespace[ref.namespace]
            return True
        if before and before.replicas == target.replicas:
            target = target._replace(owners=before.owners)  # `kubectl rollout undo` replaces the annotations
        if before and self._wanted.get(ref) == before.size != target.size == before.owners:
            self._undated[ref] = None
        targets[ref] = target
        is_news = before is None or before._replace(version=target.version) != target
        return is_news or not target.stands_at(self._wanted.get(ref))

    def refused(self, ref: Ref, message: str) -> None:
        if ref in self.within(ref.namespace):
            self._undated[ref] = message

    def forgive(self, refs: Iterable[Ref]) -> None:
        for ref in refs:
            self._setbacks.pop(ref, None)

    def setback(self, ref: Ref, now: float) -> tuple[str, str] | None:
        """The reason, and a message, if it is to be left alone for now."""
        if ref in self._undated:
            self._date(ref, self._undated.pop(ref), now)
        setback = self._setbacks.get(ref)
        return (setback.reason, setback.message) if setback and now < setback.until else None

    def hold(self, namespace: str, sizes: Mapping[Ref, int], now: float) -> None:
        """All others in the namespace go back to their owners."""
        for ref, target in self.within(namespace).items():
            setback = self.setback(ref, now)
            size = None if setback else sizes.get(ref)
            if size is None:
                self._wanted.pop(ref, None)
            else:
                self._wanted[ref] = size
            if not (target.stands_at(size) or (setback and setback[0] == "Refused")):
                self._decisions.append(Rescale(target, size))

    def _date(self, ref: Ref, refusal: str | None, now: float) -> None:
        setback = self._setbacks.get(ref)
        if setback is None or now > setback.until + _LONGEST_PAUSE_SECONDS:
            setback = self._setbacks[ref] = _Setback()
        if refusal:
            setback.reason, setback.until = "Refused", now + _REFUSAL_SECONDS
            setback.message = f"{ref} could not be scaled: {refusal}"
            return
        setback.reverts += 1
        doublings = min(setback.reverts - _TOLERATED_REVERTS - 1, 10)
        pause = min(_FIRST_PAUSE_SECONDS * 2**doublings, _LONGEST_PAUSE_SECONDS) if doublings >= 0 else 0
        setback.reason, setback.until = "BackingOff", now + pause
        setback.message = (
            f"Something keeps undoing the change to {ref} ({setback.reverts} times), so the scaler backs off"
            f" until {spell_time(setback.until)}. If it is a GitOps tool, make it ignore the replicas."
        )
