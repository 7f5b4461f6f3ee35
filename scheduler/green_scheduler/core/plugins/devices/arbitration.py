"""Keeps a pod from being bound to a device that another scheduler gives out at the same time.

The API server accepts one device in any number of allocations, and kube-scheduler never looks back: once it
has chosen a device it writes the claim and binds its pod, whatever has happened meanwhile. So it is always we
who yield. An assumed pod passes three steps, and yields as soon as another claim has one of its devices.

1. Wait until no other scheduler is allocating (`rivals.py`). Yielding costs nothing yet, whereas an
   allocation that has been written cannot simply be taken back (`cleanup.py` says why).
2. Write the claims, and look again. The watch shows all claims' changes in the order in which they were made.
   Once it has shown our own write, we know of every earlier allocation.
3. Wait for the rivals once more. kube-scheduler may have chosen the device before it saw our write. It sees
   the claims in the same order as we do, so that can only be for a claim that was a rival by then.

With no rival, the first and the last step take no time.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from green_api.objects.devices import Allocation, ResourceClaim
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
from green_scheduler.core.model.decisions import DeviceConflict, PrepareDevices
from green_scheduler.core.model.devices import DeviceClaim, DeviceId, ReserveDeviceClaim, devices_held
from green_scheduler.core.model.events import DeviceClaimsListing, Listing
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import Contested
from green_scheduler.core.plugins.devices.rivals import MAX_WAIT_SECONDS, Moment, Rivals

# Two installations of this scheduler would end their first waits together, and write together. So each pod's
# is longer by a part of this time, which follows from its UID.
_STAGGER_SECONDS = 0.5
_POLL_SECONDS = 0.05
_TIMEOUT_SECONDS = 60
# A pod whose claim has lost is looked at again this often, in case no change of its own claim ends that.
_RECHECK_SECONDS = 10.0

_LISTED = ClusterEvent("device claims listed")


@dataclass(slots=True)
class _Wait:
    """One assumed pod's progress through the three steps."""

    plan: tuple[ReserveDeviceClaim, ...]
    step: int
    since: Moment  # the rivals that it waits for are those of this moment
    ends_at: float  # when it stops waiting for them


class DeviceArbitration(Admit, Reserve, PreBind, Controller):
    name = "device-arbitration"

    def setup(self) -> None:
        self.framework.on(DeviceClaimsListing, self._listed)
        self.framework.watch(ResourceClaim, self._claim_changed)
        self._devices = self.cache.devices
        self._rivals = self.framework.get(Rivals)
        # None if no watch feeds the engine. In a simulation or a snapshot nothing lags, and nobody races us.
        self.listing: Listing | None = None
        # By claim: an allocation that has at some time had a device in common with another, and that device.
        self._overlapped: dict[str, tuple[Allocation | None, DeviceId]] = {}
        self._waits: dict[Pod, _Wait] = {}
        self._polled: dict[Pod, _Wait] = {}  # those that wait for rivals
        self._next_poll = -math.inf

    # Conflicts.

    def given_twice(self, claim: DeviceClaim) -> Iterator[tuple[DeviceId, DeviceClaim]]:
        """Those of the claim's devices that the API shows in another claim too, each with that claim."""
        for device, key in self._other_holders(claim.key, claim.allocation):
            if (other := self._devices.claims.get(key)) and device in devices_held(other.allocation):
                yield device, other

    def lost_device(self, claim: DeviceClaim) -> DeviceId | None:
        """A device because of which the claim must be freed before a pod of ours is bound to it.

        That holds even if the other claim has been freed since, as kube-scheduler then thinks that the
        device is free. A claim that another scheduler's pod or a bound one has is not ours to free.
        """
        if (overlap := self._overlapped.get(claim.key)) is None:
            return None
        unbound = sum(pod.ours and not pod.bound for pod in self.consumers(claim))
        return overlap[1] if unbound and unbound == len(claim.reserved_for) else None

    def consumers(self, claim: DeviceClaim) -> Iterator[Pod]:
        """The pods that the claim is reserved for, and that have not ended."""
        namespace = claim.key.partition("/")[0]
        found = (self.cache.pod(f"{namespace}/{each.name}", each.uid) for each in claim.reserved_for)
        return filter(None, found)

    def _other_holders(self, key: str, allocation: Allocation | None) -> Iterator[tuple[DeviceId, str]]:
        """The claims that hold one of these devices too, or for which we have planned it."""
        for device in devices_held(allocation):
            yield from ((device, other) for other in self._devices.holders.get(device, ()) if other != key)

    def _listed(self, event: DeviceClaimsListing) -> None:
        self.listing = event.state
        self.framework.announce([_LISTED])

    def _claim_changed(self, key: str, _: ResourceClaim | None) -> list[ClusterEvent]:
        claim = self._devices.claims.get(key)
        allocation = claim.allocation if claim else None
        if key in self._overlapped and self._overlapped[key][0] != allocation:
            del self._overlapped[key]
        for device, other in self.given_twice(claim) if claim else ():
            self._overlapped[key], self._overlapped[other.key] = (
                (allocation, device),
                (other.allocation, device),
            )
        return [_topic(key), *(_topic(other) for _, other in self._other_holders(key, allocation))]

    # The phases.

    def admit(self, state: CycleState) -> Wait | None:
        for use in (use for pod in state.group.pods for use in pod.device_claims):
            if self.listing == "absent":
                return Wait([_LISTED], hold=("Unsupported", Contested.NOT_SERVED()))
            if use.key in self._overlapped and (claim := self._devices.claims.get(use.key)):
                device = self.lost_device(claim) or next((each for each, _ in self.given_twice(claim)), None)
                if device:
                    why = Contested.HELD(device, claim.name)
                    return Wait([_topic(claim.key)], state.now + _RECHECK_SECONDS, ("SchedulerError", why))
        return None

    def reserve(self, state: CycleState, member: Member, row: int) -> None:
        """There is nothing to set aside. The wait begins in `pre_bind`, which a trial never reaches."""

    def unreserve(self, pod: Pod) -> None:
        self._waits.pop(pod, None)
        self._polled.pop(pod, None)

    def pre_bind(self, pods: Sequence[Pod]) -> Iterator[PreBindWait]:
        for pod in pods if self._devices.plans else ():
            if not (plan := tuple(self._devices.plans.get(pod, ()))):
                continue
            if self.listing is None:
                self._write(pod, plan)
                continue
            takes_devices = any(each.allocates and devices_held(each.allocation) for each in plan)
            ends_at = self.framework.now + (MAX_WAIT_SECONDS if takes_devices else 0)
            self._waits[pod] = wait = _Wait(plan, 1, self._staggered_moment(pod), ends_at)
            self._write_if_clear(pod, wait)
            events = [_LISTED, _topic(pod), *(_topic(each.claim.key) for each in plan)]
            timed_out = Contested.NOT_SEEN(_TIMEOUT_SECONDS)
            yield PreBindWait(partial(self._advance, pod, wait), events, _TIMEOUT_SECONDS, timed_out)

    def step(self, now: float) -> None:
        if self._polled and now >= self._next_poll:
            self._next_poll = now + _POLL_SECONDS
            due = [pod for pod, wait in self._polled.items() if self._has_outwaited_rivals(wait)]
            self.framework.announce(map(_topic, due))

    def next_wakeup(self) -> float:
        return self._next_poll if self._polled else math.inf

    def may_write(self, pod: Pod, plan: Sequence[ReserveDeviceClaim]) -> bool:
        """The last look before an allocation is sent, since it may have queued behind other writes."""
        if (wait := self._waits.get(pod)) is None or wait.plan is not plan or self._conflict(wait):
            return False
        return self.framework.now >= wait.ends_at or not self._rivals.have_changed_since(wait.since)

    # The three steps.

    def _advance(self, pod: Pod, wait: _Wait) -> bool:
        """Takes the steps that can be taken now. Returns whether the pod may be bound."""
        self._polled.pop(pod, None)
        if self.listing != "complete":
            return False
        if conflict := self._conflict(wait):
            why = Contested.TAKEN(*conflict)
            self.framework.decide(DeviceConflict(pod.snapshot(), "Avoided", why))
            raise PreBindError(why)
        if wait.step == 1:
            self._write_if_clear(pod, wait)
            return False
        if unseen := next((each for each in wait.plan if not self._is_seen(each, pod)), None):
            if wait.step == 3:
                raise PreBindError(Contested.RESERVATION_LOST(unseen.claim.name))
            return False
        if wait.step == 2:
            wait.step, wait.since = 3, self._rivals.moment()
            wait.ends_at = wait.since.time + (
                MAX_WAIT_SECONDS if any(map(self._could_yield, wait.plan)) else 0
            )
        if not self._has_outwaited_rivals(wait):
            self._polled[pod] = wait
        return pod not in self._polled

    def _write_if_clear(self, pod: Pod, wait: _Wait) -> None:
        if self.listing != "complete":
            return
        if not self._has_outwaited_rivals(wait):
            self._polled[pod] = wait
        elif self.framework.now < wait.ends_at and self._rivals.have_changed_since(wait.since):
            wait.since, self._polled[pod] = self._staggered_moment(pod), wait
        else:
            wait.step = 2
            self._write(pod, wait.plan)

    def _write(self, pod: Pod, plan: tuple[ReserveDeviceClaim, ...]) -> None:
        self.framework.decide(PrepareDevices(pod.snapshot(), self.cluster.names[pod.row], plan))

    def _staggered_moment(self, pod: Pod) -> Moment:
        return self._rivals.moment(later_by=_STAGGER_SECONDS * zlib.crc32(pod.uid.encode()) / 2**32)

    def _has_outwaited_rivals(self, wait: _Wait) -> bool:
        if self.framework.now >= wait.ends_at:
            return True
        is_written = wait.step == 3
        return self._rivals.are_done(wait.since) and not (
            is_written and self._rivals.may_hide_a_pod(wait.since)
        )

    def _conflict(self, wait: _Wait) -> tuple[DeviceId, str] | None:
        """A device that the pod must do without, and its own claim. The other may be another tenant's."""
        for planned, allocation in wait.plan:
            for device, _ in self._other_holders(planned.key, allocation):
                return device, planned.name
            if (claim := self._devices.claims.get(planned.key)) and (lost := self.lost_device(claim)):
                return lost, planned.name
        return None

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


def _topic(subject: Pod | str) -> ClusterEvent:
    return ClusterEvent((DeviceArbitration, subject))
