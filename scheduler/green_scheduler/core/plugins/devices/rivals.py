"""Tells when no other scheduler can be in the middle of allocating a device.

A scheduler chooses a device first, and writes the claim later. Nothing in the API shows the choice. But it
can only be for a claim that has no allocation. Such a claim is a *rival*, unless only our own pods use it.
So a choice that was made before some moment has been written once every rival of that moment is allocated or
gone. Usually there is no rival, and that takes no time.

A rival can also stay as it is, because its pod fits nowhere or it has no pod. We then wait until the other
schedulers have been quiet for 2 s: they have written none of those rivals, and have bound no pod that was
pending at that moment. kube-scheduler sends its writes in order, at 50 a second by default, so while an older
one is queued it is not quiet.

A claim that has long had no pod to schedule is *idle*, and one tenant's idle claims must not slow down all
others. A scheduler can be choosing for one only if its pod is so new that our watch has yet to show it. That
is as likely at the end of a wait as at its start, so idle claims do not put off a write. After the write, we
give the watch a moment to show such a pod.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Sequence
from itertools import count, takewhile
from typing import NamedTuple

from green_api.objects.devices import ResourceClaim
from green_scheduler.core.cache.columns import Counters
from green_scheduler.core.framework.plugin import Controller
from green_scheduler.core.model.decisions import Bind
from green_scheduler.core.model.pod import Pod

_QUIET_SECONDS = 2.0
_POD_LAG_SECONDS = 0.5
_SWEEP_SECONDS = 5.0  # A claim is idle once it has had no pod to schedule from one sweep to the next.
_BEFORE_ALL = -1  # a ticket
# Another scheduler, or a tenant who keeps creating claims, must not hold our pods for ever.
MAX_WAIT_SECONDS = 15.0


class Moment(NamedTuple):
    """A point among the events. They carry no time, so each thing that we note of them takes a ticket."""

    ticket: int
    time: float


class Rivals(Controller):
    name = "device-rivals"

    def setup(self) -> None:
        self.framework.watch(ResourceClaim, lambda key, _: self._claim_changed(key))
        self._tickets = count()
        self._since = OrderedDict[str, int]()  # when each rival became one, the oldest first
        self._changed = OrderedDict[str, int]()  # when it last changed, if it is known to have a pod
        self._without_pod = OrderedDict[str, int]()  # when it last changed, if it has none to schedule
        self._idle: set[str] = set()
        self._swept = Moment(_BEFORE_ALL, -math.inf)
        self._pending: dict[Pod, int] = {}  # when each of the other schedulers' unbound pods was first seen
        self._users = Counters[str, Pod]()  # by claim, the pods of any scheduler
        self._owners: dict[str, Pod] = {}  # by UID: a template's claim names its pod before the pod names it
        # The tickets of the rivals and pods on which another scheduler has lately made a write, each with the
        # time of that. Only the lowest matters, so both the tickets and the times rise from left to right.
        self._writes = deque[Moment]()
        self._untimed_write: float = math.inf

    def moment(self, later_by: float = 0) -> Moment:
        return Moment(next(self._tickets), self.framework.now + later_by)

    def are_done(self, moment: Moment) -> bool:
        """Whether all that other schedulers had chosen by that moment has been written, as far as we know."""
        if next(iter(self._since.values()), math.inf) > moment.ticket:
            return True
        return self.framework.now >= moment.time + _QUIET_SECONDS and self._oldest_write() > moment.ticket

    def may_hide_a_pod(self, moment: Moment) -> bool:
        """Whether an idle claim may have had a pod at that moment, which the watch has yet to show."""
        return bool(self._idle) and self.framework.now < moment.time + _POD_LAG_SECONDS

    def have_changed_since(self, moment: Moment) -> bool:
        """Whether a rival with a pod has appeared or changed since, so its scheduler may be choosing."""
        return next(reversed(self._changed.values()), -1) > moment.ticket

    def _oldest_write(self) -> float:
        now, writes = self.framework.now, self._writes
        if self._untimed_write < math.inf:
            while writes and writes[-1].ticket >= self._untimed_write:
                writes.pop()
            writes.append(Moment(int(self._untimed_write), now))
            self._untimed_write = math.inf
        while writes and writes[0].time + _QUIET_SECONDS <= now:
            writes.popleft()
        return writes[0].ticket if writes else math.inf

    def step(self, now: float) -> None:
        self._oldest_write()
        if self._without_pod and now >= self._swept.time + _SWEEP_SECONDS:
            for key in list(
                takewhile(lambda key: self._without_pod[key] < self._swept.ticket, self._without_pod)
            ):
                del self._without_pod[key], self._since[key]
                self._idle.add(key)
            self._swept = self.moment()

    def next_wakeup(self) -> float:
        if self._untimed_write < math.inf:
            return -math.inf
        return self._swept.time + _SWEEP_SECONDS if self._without_pod else math.inf

    def pod_changed(self, pod: Pod, before: Pod | None) -> None:
        if not (before or pod.ours or pod.bound):
            self._pending[pod] = next(self._tickets)
        if pod.device_claims:
            self._owners[pod.uid] = pod
        if pod.device_claims != (earlier := before.device_claims if before else ()):
            self._count(pod, [use.key for use in pod.device_claims], 1)
            self._count(pod, [use.key for use in earlier], -1)
        elif not (pod.ours or pod.bound):  # It may have lost a gate.
            for use in pod.device_claims:
                self._review(use.key)

    def pod_bound(self, pod: Pod, node: str, bind: Bind | None) -> None:
        ticket = self._pending.pop(pod, math.inf)
        if self._since:
            self._untimed_write = min(self._untimed_write, ticket)

    def pod_gone(self, pod: Pod) -> None:
        self._pending.pop(pod, None)
        self._owners.pop(pod.uid, None)
        self._count(pod, [use.key for use in pod.device_claims], -1)

    def _count(self, pod: Pod, claims: Sequence[str], change: int) -> None:
        for key in filter(None, claims):
            self._users.add(key, pod, change)
            self._review(key)

    def _claim_changed(self, key: str) -> None:
        claim = self.cache.devices.claims.get(key)
        self._end_idling(key)
        if claim and key in self._since and (claim.allocation or claim.finalizers):
            self._untimed_write = min(self._untimed_write, self._since[key])
        self._review(key)

    def _end_idling(self, key: str) -> None:
        """The claim has stirred, perhaps a while ago. So every wait that is under way must heed it."""
        if key in self._idle:
            self._idle.remove(key)
            self._since[key] = _BEFORE_ALL
            self._since.move_to_end(key, last=False)

    def _review(self, key: str) -> None:
        """A claim that no known pod uses is a rival too, as pods come on another watch, which may lag."""
        claim = self.cache.devices.claims.get(key)
        owner = self._owners.get(claim.owner_uid) if claim else None
        users = self._users.get(key) or ([owner] if owner else [])
        self._end_idling(key)
        self._changed.pop(key, None)
        self._without_pod.pop(key, None)
        if not claim or claim.allocation or claim.deleting or (users and all(pod.ours for pod in users)):
            self._since.pop(key, None)
            return
        self._since.setdefault(key, ticket := next(self._tickets))
        has_pod = any(not (pod.ours or pod.gates) for pod in users)
        (self._changed if has_pod else self._without_pod)[key] = ticket
