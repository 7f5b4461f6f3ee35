"""The queue of pods whose eligibility is to be checked, for the first time or because something changed."""

import math
from collections.abc import Iterable
from itertools import islice

from green_scheduler.core.cache.run_times import family_of
from green_scheduler.core.framework.framework import Framework
from green_scheduler.core.model.decisions import FetchOwner
from green_scheduler.core.model.owner import Chain
from green_scheduler.core.model.pod import Pod

_PODS_PER_STEP = 32
# No watch shows an owner of a custom kind. So while its pods wait it is fetched again and again, to notice a
# changed annotation. The owners take turns: this many are fetched, this often.
_REFETCHES_AT_ONCE = 20
_REFETCH_SECONDS = 0.8


class RecheckQueue:
    """A pod can follow topics, and is then queued whenever one of them is woken.

    A topic is an owner's UID, a family of runs, or a namespace with a slash after it.
    """

    def __init__(self, framework: Framework, woken_with: "RecheckQueue | None" = None) -> None:
        """Whatever wakes a topic of `woken_with` wakes that of this queue too."""
        self._linked: list[RecheckQueue] = []
        if woken_with:
            woken_with._linked.append(self)
        self._framework = framework
        self._owners = framework.cache.owners
        self._due: dict[Pod, None] = {}
        self._awaiting_owner: dict[Pod, float] = {}  # until when each pod waits for an owner to turn up
        self._first_timeout = math.inf  # no later than the first of those times
        self._topics: dict[Pod, set[str]] = {}
        self._followers: dict[str, dict[Pod, None]] = {}
        self._unwatched: dict[str, FetchOwner] = {}  # the followed owners that no watch shows, by UID
        self._refetch_at = -math.inf

    def add(self, pods: Iterable[Pod]) -> None:
        self._due |= dict.fromkeys(pods)

    def wake(self, topic: str) -> None:
        self.add(self._followers.get(topic, ()))
        for each in self._linked:
            each.wake(topic)

    def wake_namespace(self, namespace: str) -> None:
        self.wake(f"{namespace}/")

    def follow(self, pod: Pod, chain: Chain, family: str = "") -> None:
        family = family or family_of(pod, chain)
        topics = {f"{pod.namespace}/", family, *(each.uid for each in chain.references)}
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
        self._awaiting_owner.pop(pod, None)
        self._unfollow(pod)

    def next_wakeup(self) -> float:
        if self._due:
            return -math.inf
        timeout = self._first_timeout if self._awaiting_owner else math.inf
        return min(timeout, self._refetch_at) if self._unwatched else timeout

    def take(self, now: float) -> Iterable[tuple[Pod, Chain]]:
        """Yields the next few pods whose owners are known, or have been waited for long enough."""
        if self._unwatched and now >= self._refetch_at:
            self._refetch(now)
        if self._first_timeout <= now:
            self.add(pod for pod, until in self._awaiting_owner.items() if until <= now)
            self._awaiting_owner = {pod: until for pod, until in self._awaiting_owner.items() if until > now}
            self._first_timeout = min(self._awaiting_owner.values(), default=math.inf)
        for pod in list(islice(self._due, _PODS_PER_STEP)):
            if pod not in self._due:
                continue  # It was released along with a pod that came before it.
            del self._due[pod]
            self._awaiting_owner.pop(pod, None)
            chain = self._owners.chain(pod, now)
            if chain.missing and chain.ask:
                self._framework.decide(FetchOwner(pod.namespace, chain.missing))
            if chain.wait_until:
                self._awaiting_owner[pod] = chain.wait_until
                self._first_timeout = min(self._first_timeout, chain.wait_until)
                self.follow(pod, chain)
            else:
                yield pod, chain

    def _refetch(self, now: float) -> None:
        self._refetch_at = now + _REFETCH_SECONDS
        for uid in self._unwatched:
            self._owners.renew(uid, now)
        for uid in list(islice(self._unwatched, _REFETCHES_AT_ONCE)):
            if not self._owners.from_watch(*(fetch := self._unwatched.pop(uid))):
                self._unwatched[uid] = fetch  # to the back of the line
                self._framework.decide(fetch)

    def _unfollow(self, pod: Pod) -> None:
        for topic in self._topics.pop(pod, ()):
            del self._followers[topic][pod]
            if not self._followers[topic]:
                del self._followers[topic]
                self._unwatched.pop(topic, None)
