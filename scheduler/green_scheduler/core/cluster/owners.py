"""The chain of controllers above a pod."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

import msgspec

from green_api.objects.meta import LabelSelector, OwnerReference
from green_api.objects.others import Workload
from green_scheduler.core.cluster.pod import Pod, our_annotations
from green_scheduler.core.cluster.selectors import Selector, equal_to, label_selector

# A pod waits this long for an owner that no watch has shown, and then goes without its annotations.
PATIENCE_SECONDS = 2.0

_FETCHED_SECONDS = 60.0
_MOST_FETCHED = 4096
_LONGEST_CHAIN = 8


@dataclass(frozen=True, slots=True)
class Owner:
    uid: str
    annotations: dict[str, str]
    owner: OwnerReference | None
    replicas: Selector  # selects its pods, if it is a kind whose pods are spread by default

    @classmethod
    def of(cls, kind: str, workload: Workload) -> Self:
        metadata = workload.metadata
        replicas = _replicas(kind, workload.spec.selector)
        return cls(metadata.uid, our_annotations(metadata.annotations), metadata.controller, replicas)


def _replicas(kind: str, selector: object) -> Selector:
    # A custom kind can have one of these names, and any selector.
    with suppress(msgspec.ValidationError):
        if kind == "ReplicationController":
            return equal_to(msgspec.convert(selector, dict[str, str]))
        if kind in ("ReplicaSet", "StatefulSet"):
            return label_selector(msgspec.convert(selector, LabelSelector))
    return ()


@dataclass(slots=True)
class _Fetch:
    kind: str
    asked: float
    answered: bool = False
    owner: Owner | None = None


class Chain(NamedTuple):
    """The owners from the nearest up, as far as they are known."""

    owners: tuple[tuple[OwnerReference, Owner], ...]
    missing: OwnerReference | None = None
    wait_until: float | None = None  # set while the missing one may still turn up
    ask: bool = False  # whether it has yet to be asked for


class Owners:
    """The built-in kinds are watched. Any other, or one whose pod outran its watch, is fetched."""

    def __init__(self) -> None:
        self._watched: dict[tuple[str, str], Owner] = {}
        self._fetches: dict[str, _Fetch] = {}

    def watched(self, kind: str, key: str, workload: Workload | None) -> bool:
        """Returns whether it was news."""
        before = self._watched.pop((kind, key), None)
        if workload:
            self._watched[kind, key] = Owner.of(kind, workload)
        return before != self._watched.get((kind, key))

    def fetched(self, uid: str, workload: Workload | None) -> None:
        if fetch := self._fetches.get(uid):
            fetch.answered = True
            fetch.owner = (
                Owner.of(fetch.kind, workload) if workload and workload.metadata.uid == uid else None
            )

    def chain(self, pod: Pod, now: float) -> Chain:
        found: list[tuple[OwnerReference, Owner]] = []
        reference = pod.owner
        while reference and len(found) < _LONGEST_CHAIN:
            owner = self._watched.get((reference.kind, f"{pod.namespace}/{reference.name}"))
            if owner is None or owner.uid != reference.uid:
                fetch, is_new = self._fetch(reference.kind, reference.uid, now)
                if fetch.owner is None:
                    until = fetch.asked + PATIENCE_SECONDS
                    hopeful = not fetch.answered and now < until
                    return Chain(tuple(found), reference, until if hopeful else None, is_new)
                owner = fetch.owner
            found.append((reference, owner))
            reference = owner.owner
        return Chain(tuple(found))

    def _fetch(self, kind: str, uid: str, now: float) -> tuple[_Fetch, bool]:
        fetch = self._fetches.get(uid)
        if fetch and now < fetch.asked + _FETCHED_SECONDS:
            return fetch, False
        self._fetches.pop(uid, None)
        if len(self._fetches) == _MOST_FETCHED:
            del self._fetches[next(iter(self._fetches))]
        fetch = self._fetches[uid] = _Fetch(kind, asked=now)
        return fetch, True
