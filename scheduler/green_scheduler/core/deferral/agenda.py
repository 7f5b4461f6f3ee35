"""Pods that are to be looked at, now or again when one of their owners changes."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice

from green_api.objects.meta import OwnerReference
from green_scheduler.core.cluster.owners import Chain, Owners
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.decisions import Decision, FetchOwner

_PODS_PER_TURN = 32
# No watch shows an owner of a custom kind, so it is read again this often, within a budget.
_REFETCH_SECONDS = 0.8
_REFETCHES_PER_SECOND = 20


class Agenda:
    def __init__(self, owners: Owners, decisions: list[Decision]) -> None:
        self._owners = owners
        self._decisions = decisions
        self._due: dict[Pod, None] = {}
        self._patient: dict[Pod, float] = {}  # until when each waits for an owner, the soonest first
        self._owners_of: dict[Pod, list[OwnerReference]] = {}
        self._followers: dict[str, dict[Pod, None]] = {}
        self._unwatched: dict[str, FetchOwner] = {}
        self._refetch_at = -math.inf

    def add(self, pods: Iterable[Pod]) -> None:
        self._due |= dict.fromkeys(pods)

    def owner_changed(self, uid: str) -> None:
        self.add(self._followers.get(uid, ()))

    def follow(self, pod: Pod, chain: Chain) -> None:
        if (references := chain.references) != self._owners_of.get(pod):
            self._unfollow(pod)
            self._owners_of[pod] = references
            for reference in references:
                self._followers.setdefault(reference.uid, {})[pod] = None
        for reference, _ in chain.owners:
            if not self._owners.from_watch(pod.namespace, reference):
                self._unwatched[reference.uid] = FetchOwner(pod.namespace, reference)

    def discard(self, pod: Pod) -> None:
        self._due.pop(pod, None)
        self._patient.pop(pod, None)
        self._unfollow(pod)

    def next_wakeup(self) -> float:
        if self._due:
            return -math.inf
        return min(
            next(iter(self._patient.values()), math.inf), self._refetch_at if self._unwatched else math.inf
        )

    def take(self, now: float) -> Iterator[tuple[Pod, Chain]]:
        """The next few whose owners are known, or have been waited for long enough."""
        self._refetch(now)
        while self._patient and next(iter(self._patient.values())) <= now:
            self._due[pod := next(iter(self._patient))] = None
            del self._patient[pod]
        for pod in list(islice(self._due, _PODS_PER_TURN)):
            if self._due.pop(pod, True):
                continue  # an earlier one settled it
            self._patient.pop(pod, None)
            chain = self._owners.chain(pod, now)
            if chain.missing and chain.ask:
                self._decisions.append(FetchOwner(pod.namespace, chain.missing))
            if chain.wait_until:
                self._patient[pod] = chain.wait_until
                self.follow(pod, chain)
            else:
                yield pod, chain

    def _refetch(self, now: float) -> None:
        if self._unwatched and now >= self._refetch_at:
            for uid, fetch in list(self._unwatched.items()):
                if self._owners.from_watch(*fetch):
                    del self._unwatched[uid]
                else:
                    self._owners.renew(uid, now)
                    self._decisions.append(fetch)
            self._refetch_at = now + min(
                max(_REFETCH_SECONDS, len(self._unwatched) / _REFETCHES_PER_SECOND), 50
            )

    def _unfollow(self, pod: Pod) -> None:
        for uid in {reference.uid for reference in self._owners_of.pop(pod, ())}:
            del self._followers[uid][pod]
            if not self._followers[uid]:
                del self._followers[uid]
                self._unwatched.pop(uid, None)
