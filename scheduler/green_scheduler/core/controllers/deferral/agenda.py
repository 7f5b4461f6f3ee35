"""Pods that are to be looked at, now or again when one of their owners changes."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from green_scheduler.core.cache.owners import Owners
from green_scheduler.core.cache.run_times import family_of
from green_scheduler.core.model.decisions import Decision, FetchOwner
from green_scheduler.core.model.owner import Chain
from green_scheduler.core.model.pod import Pod

_PODS_PER_TURN = 32
# No watch shows an owner of a custom kind, so it is read again this often, within a budget.
_REFETCH_SECONDS = 0.8
_REFETCHES_AT_ONCE = 20


class RecheckQueue:
    def __init__(self, owners: Owners, decide: Callable[[Decision], None]) -> None:
        self._owners = owners
        self._decide = decide
        self._due: dict[Pod, None] = {}
        self._patient: dict[Pod, float] = {}  # until when each waits for an owner
        self._patient_until = math.inf  # no later than the soonest of those times
        self._topics: dict[Pod, set[str]] = {}
        self._followers: dict[str, dict[Pod, None]] = {}
        self._unwatched: dict[str, FetchOwner] = {}
        self._refetch_at = -math.inf

    def add(self, pods: Iterable[Pod]) -> None:
        self._due |= dict.fromkeys(pods)

    def news_of(self, topic: str) -> None:
        """An owner's UID, or a family of runs."""
        self.add(self._followers.get(topic, ()))

    def follow(self, pod: Pod, chain: Chain) -> None:
        topics = {family_of(pod, chain), *(reference.uid for reference in chain.references)}
        if topics != self._topics.get(pod):
            self._unfollow(pod)
            self._topics[pod] = topics
            for topic in topics:
                self._followers.setdefault(topic, {})[pod] = None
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
        patient_until = self._patient_until if self._patient else math.inf
        return min(patient_until, self._refetch_at if self._unwatched else math.inf)

    def take(self, now: float) -> Iterator[tuple[Pod, Chain]]:
        """The next few whose owners are known, or have been waited for long enough."""
        self._refetch(now)
        if self._patient_until <= now:
            self.add(pod for pod, until in self._patient.items() if until <= now)
            self._patient = {pod: until for pod, until in self._patient.items() if until > now}
            self._patient_until = min(self._patient.values(), default=math.inf)
        for pod in list(islice(self._due, _PODS_PER_TURN)):
            if self._due.pop(pod, True):
                continue  # an earlier one settled it
            self._patient.pop(pod, None)
            chain = self._owners.chain(pod, now)
            if chain.missing and chain.ask:
                self._decide(FetchOwner(pod.namespace, chain.missing))
            if chain.wait_until:
                self._patient[pod] = chain.wait_until
                self._patient_until = min(self._patient_until, chain.wait_until)
                self.follow(pod, chain)
            else:
                yield pod, chain

    def _refetch(self, now: float) -> None:
        """In turn."""
        if self._unwatched and now >= self._refetch_at:
            self._refetch_at = now + _REFETCH_SECONDS
            for uid in self._unwatched:
                self._owners.renew(uid, now)
            for uid in list(islice(self._unwatched, _REFETCHES_AT_ONCE)):
                if not self._owners.from_watch(*(fetch := self._unwatched.pop(uid))):
                    self._unwatched[uid] = fetch
                    self._decide(fetch)

    def _unfollow(self, pod: Pod) -> None:
        for topic in self._topics.pop(pod, ()):
            del self._followers[topic][pod]
            if not self._followers[topic]:
                del self._followers[topic]
                self._unwatched.pop(topic, None)
