"""Keeps a pod from being bound to a device that another scheduler gives out at the same time.

The API server accepts one device in any number of allocations, and kube-scheduler never looks back: once it
has chosen a device it writes the claim and binds its pod, whatever has happened meanwhile. So it is always we
who yield. We write our allocation first, and then hold the Binding back in two steps.

1. Look again. The watch shows all claims' changes in the order in which they were made. Once it has shown our
   own write, we know of every earlier allocation, and one that has a device of ours makes us yield.

2. Wait for rivals. kube-scheduler may have chosen the device before it saw our write, and write after it. It
   can only have done so for a claim that had no allocation at the time of our write, since it sees the claims
   in the same order as we do. Such a claim is a *rival*, unless only our own pods use it. We wait until every
   rival is allocated or gone, which usually takes no time, as there is none.

   A rival can also stay as it is, because its pod fits nowhere or it has no pod. Nothing in the API says
   that no write is on its way for it. So we wait until the other schedulers have been quiet for 2 s: they
   have changed no rival, and have bound no pod that was pending at the time of our write. kube-scheduler
   sends its writes in order, at 50 a second by default, so while one of them is queued it is not quiet.
   The wait ends after 15 s at the latest.

A write that takes longer than that still gives a device twice. `cleanup.py` deals with that, and frees the
claims of a pod that has yielded.
"""

import math
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

from green_api.objects.devices import ResourceClaim
from green_scheduler.core.cache.columns import Counters
from green_scheduler.core.framework.cycle_state import ClusterEvent, CycleState, Member
from green_scheduler.core.framework.plugin import (
    Admit,
    Controller,
    PreBind,
    PreBindError,
    PreBindWait,
    Reserve,
    Wait,
)
from green_scheduler.core.model.decisions import Bind, DeviceConflict
from green_scheduler.core.model.devices import DeviceClaim, DeviceId, ReserveDeviceClaim, devices_held
from green_scheduler.core.model.events import DeviceClaimsListing, Listing
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import Contested

QUIET_SECONDS = 2.0
MAX_WAIT_SECONDS = 15.0
# Two installations of this scheduler would both yield, and collide again on their next attempts. So the
# claim whose key sorts first waits this long, in which the other yields if it is going to.
_TIE_BREAK_SECONDS = 0.5
_POLL_SECONDS = 0.05
_TIMEOUT_SECONDS = 60

_LISTED = ClusterEvent("device claims listed")


class Rivals(Controller):
    """What other schedulers may be working on. A ticket says when each piece of that work was first seen."""

    name = "device-rivals"

    def setup(self) -> None:
        self.framework.watch(ResourceClaim, lambda key, _: self._claim_changed(key))
        self._tickets = count()
        self._claims = OrderedDict[str, int]()  # the rivals' tickets, the oldest first
        self._pending: dict[Pod, int] = {}  # the tickets of other schedulers' pods that have no node
        self._users = Counters[str, Pod]()  # by claim, the pods of any scheduler
        self._progress = math.inf

    def new_ticket(self) -> int:
        return next(self._tickets)

    def any_before(self, ticket: int) -> bool:
        return next(iter(self._claims.values()), ticket) < ticket

    def take_progress(self) -> float:
        """The oldest ticket on which another scheduler has made a write since the last call, or infinity."""
        progress, self._progress = self._progress, math.inf
        return progress

    def pod_changed(self, pod: Pod, before: Pod | None) -> None:
        if not (before or pod.ours or pod.bound):
            self._pending[pod] = self.new_ticket()
        if pod.device_claims != (earlier := before.device_claims if before else ()):
            self._count(pod, [use.key for use in pod.device_claims], 1)
            self._count(pod, [use.key for use in earlier], -1)

    def pod_bound(self, pod: Pod, node: str, bind: Bind | None) -> None:
        self._progress = min(self._progress, self._pending.pop(pod, math.inf))

    def pod_gone(self, pod: Pod) -> None:
        self._pending.pop(pod, None)
        self._count(pod, [use.key for use in pod.device_claims], -1)

    def _count(self, pod: Pod, claims: Sequence[str], change: int) -> None:
        for key in filter(None, claims):
            self._users.add(key, pod, change)
            self._review(key)

    def _claim_changed(self, key: str) -> None:
        claim = self.cache.devices.claims.get(key)
        if claim and key in self._claims and (claim.allocation or claim.finalizers):
            self._progress = min(self._progress, self._claims[key])
        self._review(key)

    def _review(self, key: str) -> None:
        """A claim that no known pod uses is a rival too, as pods come on another watch, which may lag."""
        claim, users = self.cache.devices.claims.get(key), self._users.get(key)
        if not claim or claim.allocation or claim.deleting or (users and all(pod.ours for pod in users)):
            self._claims.pop(key, None)
        elif key not in self._claims:
            self._claims[key] = self.new_ticket()


@dataclass(slots=True)
class _Wait:
    """One assumed pod's progress through the two steps."""

    plan: Sequence[ReserveDeviceClaim]
    ticket: int | None = None  # taken when the watch has shown its writes
    quiet_at: float = math.inf
    ends_at: float = math.inf
    yields_at: float = math.inf  # set while it has a conflict

    def hear_of_rivals(self, now: float) -> None:
        self.quiet_at = min(now + QUIET_SECONDS, self.ends_at)


class DeviceArbitration(Admit, Reserve, PreBind, Controller):
    name = "device-arbitration"

    def setup(self) -> None:
        self.framework.on(DeviceClaimsListing, self._listed)
        self.framework.watch(ResourceClaim, self._claim_changed)
        self._devices = self.cache.devices
        self._rivals = self.framework.get(Rivals)
        # None if no watch feeds the engine. In a simulation or a snapshot nothing lags, and nobody races us.
        self.listing: Listing | None = None
        self._waits: dict[Pod, _Wait] = {}
        self._polled: dict[Pod, _Wait] = {}  # the waits that time alone can end
        self._next_poll = -math.inf

    def admit(self, state: CycleState) -> Wait | None:
        for pod in state.group.pods:
            for use in pod.device_claims:
                if self.listing == "absent":
                    return Wait([_LISTED], hold=("Unsupported", Contested.NOT_SERVED()))
                if (claim := self._devices.claims.get(use.key)) and (wait := self._await_release(claim)):
                    return wait
        return None

    def _await_release(self, claim: DeviceClaim) -> Wait | None:
        """A new attempt with an allocation that has lost would only void its release, and lose again."""
        for device, other in self.given_twice(claim):
            why = Contested.TAKEN(device, claim.name)
            return Wait([_topic(claim.key), _topic(other.key)], hold=("SchedulerError", why))
        return None

    def reserve(self, state: CycleState, member: Member, row: int) -> None:
        """There is nothing to set aside. The wait begins in `pre_bind`, which a trial never reaches."""

    def unreserve(self, pod: Pod) -> None:
        self._waits.pop(pod, None)
        self._polled.pop(pod, None)

    def pre_bind(self, pods: Sequence[Pod]) -> Iterator[PreBindWait]:
        for pod in pods if self.listing else ():
            if plan := self._devices.plans.get(pod):
                self._waits[pod] = _Wait(plan)
                events = [_LISTED, _topic(pod), *(_topic(each.claim.key) for each in plan)]
                timed_out = Contested.NOT_SEEN(_TIMEOUT_SECONDS)
                yield PreBindWait(partial(self._may_bind, pod), events, _TIMEOUT_SECONDS, timed_out)

    def step(self, now: float) -> None:
        """Has the waits that may be over looked at again."""
        if not self._polled or now < self._next_poll:
            return
        self._next_poll, progress = now + _POLL_SECONDS, self._rivals.take_progress()
        for pod, wait in self._polled.items():
            if wait.ticket is not None and progress < wait.ticket:
                wait.hear_of_rivals(now)
            if wait.yields_at < math.inf or self._has_outwaited_rivals(wait):
                self.framework.announce([_topic(pod)])

    def next_wakeup(self) -> float:
        return self._next_poll if self._polled else math.inf

    def conflicts(self, key: str, devices: Sequence[DeviceId]) -> Iterator[tuple[DeviceId, str]]:
        """Those of a claim's devices that another claim holds too, each with the key of that one."""
        for device in devices:
            yield from ((device, other) for other in self._devices.holders.get(device, ()) if other != key)

    def given_twice(self, claim: DeviceClaim) -> Iterator[tuple[DeviceId, DeviceClaim]]:
        """Its conflicts with allocations that are in the API, and not just planned by us."""
        for device, key in self.conflicts(claim.key, devices_held(claim.allocation)):
            if (other := self._devices.claims.get(key)) and device in devices_held(other.allocation):
                yield device, other

    def consumers(self, claim: DeviceClaim) -> Iterator[Pod]:
        """The pods that the claim is reserved for, and that have not ended."""
        namespace = claim.key.partition("/")[0]
        found = (self.cache.pod(f"{namespace}/{each.name}", each.uid) for each in claim.reserved_for)
        return filter(None, found)

    def _listed(self, event: DeviceClaimsListing) -> None:
        self.listing = event.state
        self.framework.announce([_LISTED])

    def _claim_changed(self, key: str, seen: ResourceClaim | None) -> Iterator[ClusterEvent]:
        yield _topic(key)
        held = devices_held(seen and seen.status.allocation)
        yield from (_topic(other) for _, other in self.conflicts(key, held))

    def _may_bind(self, pod: Pod) -> bool:
        wait, now = self._waits[pod], self.framework.now
        self._polled.pop(pod, None)
        if self.listing != "complete" or self._has_conflict(pod, wait):
            return False
        if unseen := next((each for each in wait.plan if not self._is_seen(each, pod)), None):
            if wait.ticket is not None:
                raise PreBindError(Contested.RESERVATION_LOST(unseen.claim.name))
            return False
        if wait.ticket is None:
            wait.ticket = self._rivals.new_ticket()
            wait.ends_at = now + MAX_WAIT_SECONDS if any(map(self._could_yield, wait.plan)) else now
            wait.hear_of_rivals(now)
        if self._has_outwaited_rivals(wait):
            return True
        self._polled[pod] = wait
        return False

    def _has_conflict(self, pod: Pod, wait: _Wait) -> bool:
        """Raises once the pod must yield. The other claim may be another tenant's, so it is not named."""
        for each in wait.plan:
            claim = each.claim
            for device, other in self.conflicts(claim.key, devices_held(each.allocation)):
                patience = _TIE_BREAK_SECONDS if claim.key < other else 0
                wait.yields_at = min(wait.yields_at, self.framework.now + patience)
                if self.framework.now < wait.yields_at:
                    self._polled[pod] = wait
                    return True
                why = Contested.TAKEN(device, claim.name)
                self.framework.decide(DeviceConflict(pod.snapshot(), "Avoided", why))
                raise PreBindError(why)
        wait.yields_at = math.inf
        return False

    def _is_seen(self, write: ReserveDeviceClaim, pod: Pod) -> bool:
        """Whether the watch has shown this attempt's write.

        A reservation from an earlier attempt, or from an earlier leader, is not enough. Its release may be on
        the way, and our view may be old. So the writer gives such a claim a new version, and we wait for it.
        """
        claim = self._devices.claims.get(write.claim.key)
        if claim is None or claim.version == write.claim.version:
            return False
        return claim.is_reserved_for(pod.uid) and claim.allocation == write.allocation

    def _could_yield(self, write: ReserveDeviceClaim) -> bool:
        """Waiting is of no use if the claim keeps no device from others, or a pod is bound to it already."""
        claim = self._devices.claims[write.claim.key]
        return bool(devices_held(claim.allocation)) and not any(pod.bound for pod in self.consumers(claim))

    def _has_outwaited_rivals(self, wait: _Wait) -> bool:
        if wait.ticket is None:
            return False
        return self.framework.now >= wait.quiet_at or not self._rivals.any_before(wait.ticket)


def _topic(subject: Pod | str) -> ClusterEvent:
    return ClusterEvent((DeviceArbitration, subject))
