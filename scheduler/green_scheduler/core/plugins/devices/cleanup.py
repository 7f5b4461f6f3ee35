"""Frees the devices that no pod is going to use, and reports those that were given twice after all.

A claim is allocated before its pod is bound, so a failed Binding or a crash can leave it reserved for a pod
that has no node. The claim controller frees a claim only when its pods have ended or are deleted, so the rest
is up to us. The rule needs no memory of how the reservation came about: one of our pods that is neither bound
nor assumed keeps no reservation. The pod first gets a moment in which to go on with the devices that it has,
as a gang must if its other pods are bound.

The exception is a claim that has lost a race. kube-scheduler keeps the devices in use as a plain set, and
takes a claim's devices out of it when that claim is freed, even if another claim still has them. If we freed
ours, it would give the device to a second pod of its own. So such a claim is held until the other one has
been freed, and no rival is about to take its place. For the same reason, deleting one of two pods that are
bound to one device would repair nothing, so that is only reported.
"""

import math
from dataclasses import dataclass
from itertools import takewhile

from green_api.objects.devices import ResourceClaim
from green_scheduler.core.framework.cycle_state import CycleState, Member
from green_scheduler.core.framework.plugin import Controller, Reserve
from green_scheduler.core.model.decisions import DeviceConflict, ReleaseDeviceClaim
from green_scheduler.core.model.devices import DeviceClaim, DeviceId
from green_scheduler.core.model.pod import NOWHERE, Pod
from green_scheduler.core.model.reasons import Contested
from green_scheduler.core.plugins.devices.arbitration import DeviceArbitration
from green_scheduler.core.plugins.devices.rivals import MAX_WAIT_SECONDS, Moment, Rivals

_GRACE_SECONDS = 2.0
_RECHECK_SECONDS = 0.5


@dataclass(slots=True)
class _Held:
    """A claim that has lost."""

    since: float
    alone_since: Moment | None = None  # None while another claim has the device too


class DeviceCleanup(Reserve, Controller):
    name = "device-cleanup"

    def setup(self) -> None:
        self.framework.watch(ResourceClaim, self._claim_changed)
        self._devices = self.cache.devices
        self._arbitration, self._rivals = self.framework.get(DeviceArbitration), self.framework.get(Rivals)
        # Each of these has the keys of claims.
        self._to_check: dict[str, None] = {}
        self._grace_ends: dict[str, float] = {}  # the earliest first
        self._held: dict[str, _Held] = {}
        self._next_recheck = -math.inf
        self._told: set[Pod] = set()  # the bound pods whose conflict has been reported

    def reserve(self, state: CycleState, member: Member, row: int) -> None:
        """There is nothing to set aside. Only `unreserve` is of interest."""

    def unreserve(self, pod: Pod) -> None:
        self._check_claims_of(pod)

    def pod_changed(self, pod: Pod, before: Pod | None) -> None:
        self._check_claims_of(pod)

    def pod_gone(self, pod: Pod) -> None:
        self._told.discard(pod)

    def step(self, now: float) -> None:
        if now < self.next_wakeup():
            return
        keys, self._to_check, self._next_recheck = self._to_check, {}, now + _RECHECK_SECONDS
        due = takewhile(lambda key: self._grace_ends[key] <= now, self._grace_ends)
        for key in keys | dict.fromkeys(due) | dict.fromkeys(self._held):
            if claim := self._devices.claims.get(key):
                self._free_if_unused(claim, now)
                self._report_if_given_twice(claim)

    def next_wakeup(self) -> float:
        if self._arbitration.listing == "partial":
            return math.inf
        if self._to_check:
            return -math.inf
        return min(
            next(iter(self._grace_ends.values()), math.inf), self._next_recheck if self._held else math.inf
        )

    def _check_claims_of(self, pod: Pod) -> None:
        for use in pod.device_claims:
            self._check(use.key)

    def _claim_changed(self, key: str, seen: ResourceClaim | None) -> None:
        self._grace_ends.pop(key, None)
        if not (seen and seen.status.allocation):
            self._held.pop(key, None)
        self._check(key)

    def _check(self, key: str) -> None:
        if (claim := self._devices.claims.get(key)) and claim.reserved_for:
            self._to_check[key] = None
            self._to_check |= dict.fromkeys(other.key for _, other in self._arbitration.given_twice(claim))

    def _free_if_unused(self, claim: DeviceClaim, now: float) -> None:
        unused = [pod for pod in self._arbitration.consumers(claim) if pod.ours and pod.row == NOWHERE]
        if unused and (device := self._arbitration.lost_device(claim)):
            self._grace_ends.pop(claim.key, None)
            if self._must_hold(claim, device, unused[0], now):
                return
        elif unused and not self.cache.policies.is_rescue:  # A rescue may not last for the grace.
            self._held.pop(claim.key, None)
            if now < self._grace_ends.setdefault(claim.key, now + _GRACE_SECONDS):
                return
        self._grace_ends.pop(claim.key, None)
        self._held.pop(claim.key, None)
        if unused:
            self.framework.decide(ReleaseDeviceClaim(claim, tuple(pod.uid for pod in unused)))

    def _must_hold(self, claim: DeviceClaim, device: DeviceId, pod: Pod, now: float) -> bool:
        """If the other claim's pod is not bound in time, it may be holding its claim for our sake in turn."""
        if (held := self._held.get(claim.key)) is None:
            held = self._held[claim.key] = _Held(now)
            self.framework.decide(DeviceConflict(pod.snapshot(), "Held", Contested.HELD(device, claim.name)))
        if others := [other for _, other in self._arbitration.given_twice(claim)]:
            if held.alone_since or any(map(self._is_in_use, others)):
                held.since, held.alone_since = now, None
            return now < held.since + MAX_WAIT_SECONDS
        held.alone_since = alone = held.alone_since or self._rivals.moment()
        is_clear = self._rivals.are_done(alone) and not self._rivals.may_hide_a_pod(alone)
        return now < alone.time + MAX_WAIT_SECONDS and not is_clear

    def _report_if_given_twice(self, claim: DeviceClaim) -> None:
        given_twice = self._arbitration.given_twice(claim)
        if device := next((device for device, other in given_twice if self._is_in_use(other)), None):
            for pod in self._arbitration.consumers(claim):
                if pod.ours and pod.bound and pod not in self._told:
                    self._told.add(pod)
                    self.framework.decide(
                        DeviceConflict(pod.snapshot(), "Standing", Contested.GIVEN_TWICE(device))
                    )

    def _is_in_use(self, claim: DeviceClaim) -> bool:
        return any(pod.bound for pod in self._arbitration.consumers(claim))
