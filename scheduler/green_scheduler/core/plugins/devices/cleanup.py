"""Frees the devices that no pod is going to use, and deals with those that were given twice after all.

A claim is allocated before its pod is bound, so a failed Binding, a lost race or a crash can leave it
reserved for a pod that has no node. The claim controller frees a claim only when its pods have ended or are
deleted, so the rest is up to us. There is one rule, and it needs no memory of how the reservation came about:
one of our pods that is neither bound nor assumed keeps no reservation. The pod first gets a moment in which
to go on with the devices that it has, as a gang must if its other pods are bound.
"""

import math
from collections.abc import Iterable

from green_api.objects.devices import ResourceClaim
from green_scheduler.core.framework.cycle_state import CycleState, Member
from green_scheduler.core.framework.plugin import Controller, Reserve
from green_scheduler.core.model.decisions import Bind, DeviceConflict, ReleaseDeviceClaim
from green_scheduler.core.model.devices import DeviceClaim, DeviceId, devices_held
from green_scheduler.core.model.pod import NOWHERE, Pod
from green_scheduler.core.model.reasons import Contested
from green_scheduler.core.plugins.devices.arbitration import DeviceArbitration

GRACE_SECONDS = 2.0
# A pod that has had its node for longer may have done work, which we do not throw away.
_NEW_POD_SECONDS = 60.0
_REPLACING_KINDS = ("ReplicaSet", "ReplicationController", "StatefulSet")


class DeviceCleanup(Reserve, Controller):
    name = "device-cleanup"

    def setup(self) -> None:
        self.framework.watch(ResourceClaim, self._claim_changed)
        self._devices = self.cache.devices
        self._arbitration = self.framework.get(DeviceArbitration)
        self._to_check: dict[str, None] = {}  # the keys of claims
        self._grace_ends: dict[str, float] = {}  # by claim, the earliest first
        self._bound_at: dict[Pod, float] = {}  # for the pods with claims that this process has bound
        self._told: set[Pod] = set()  # the bound pods whose conflict has been dealt with

    def reserve(self, state: CycleState, member: Member, row: int) -> None:
        """There is nothing to set aside. Only `unreserve` is of interest."""

    def unreserve(self, pod: Pod) -> None:
        if pod.device_claims and not pod.bound:
            self._check_claims_of(pod)

    def pod_changed(self, pod: Pod, before: Pod | None) -> None:
        if pod.device_claims and (before is None or before.device_claims != pod.device_claims):
            self._check_claims_of(pod)

    def pod_bound(self, pod: Pod, node: str, bind: Bind | None) -> None:
        if pod.device_claims:
            self._check_claims_of(pod)
            if bind:
                self._bound_at[pod] = self.framework.now

    def pod_gone(self, pod: Pod) -> None:
        self._bound_at.pop(pod, None)
        self._told.discard(pod)

    def step(self, now: float) -> None:
        if self._arbitration.listing == "partial":
            return
        due = {key: None for key, end in self._grace_ends.items() if end <= now} if self._is_due(now) else {}
        keys, self._to_check = self._to_check | due, {}
        for key in keys:
            if claim := self._devices.claims.get(key):
                self._free_if_unused(claim, now)
                self._repair(claim, now)

    def next_wakeup(self) -> float:
        if self._arbitration.listing == "partial":
            return math.inf
        return -math.inf if self._to_check else next(iter(self._grace_ends.values()), math.inf)

    def _is_due(self, now: float) -> bool:
        return next(iter(self._grace_ends.values()), math.inf) <= now

    def _check_claims_of(self, pod: Pod) -> None:
        for use in pod.device_claims:
            self._check(use.key)

    def _claim_changed(self, key: str, _: ResourceClaim | None) -> None:
        self._grace_ends.pop(key, None)
        self._check(key)

    def _check(self, key: str) -> None:
        if (claim := self._devices.claims.get(key)) and claim.reserved_for:
            self._to_check[key] = None
            self._to_check |= dict.fromkeys(other for _, other in self._conflicts(claim))

    def _conflicts(self, claim: DeviceClaim) -> Iterable[tuple[DeviceId, str]]:
        return self._arbitration.conflicts(claim.key, devices_held(claim.allocation))

    def _free_if_unused(self, claim: DeviceClaim, now: float) -> None:
        consumers = self._arbitration.consumers(claim)
        if unused := tuple(pod.uid for pod in consumers if pod.ours and pod.row == NOWHERE):
            # A device that another claim has is of no use to the pod. A rescue may not last for the grace.
            is_urgent = self.cache.policies.is_rescue or any(self._conflicts(claim))
            if not is_urgent and now < self._grace_ends.setdefault(claim.key, now + GRACE_SECONDS):
                return
            self.framework.decide(ReleaseDeviceClaim(claim, unused))
        self._grace_ends.pop(claim.key, None)

    def _repair(self, claim: DeviceClaim, now: float) -> None:
        """Acts once another claim with one of these devices has a bound pod, and so will not yield."""
        given_twice = self._arbitration.given_twice(claim)
        device = next((device for device, other in given_twice if self._is_in_use(other)), None)
        for pod in self._arbitration.consumers(claim) if device else ():
            if pod.ours and pod.bound and not pod.terminating and pod not in self._told:
                self._told.add(pod)
                if len(claim.reserved_for) == 1 and self._is_free_to_replace(pod, now):
                    conflict = DeviceConflict(pod.snapshot(), "Repaired", Contested.REPLACED(device))
                else:
                    conflict = DeviceConflict(pod.snapshot(), "Standing", Contested.GIVEN_TWICE(device))
                self.framework.decide(conflict)

    def _is_in_use(self, claim: DeviceClaim) -> bool:
        return any(pod.bound and not pod.terminating for pod in self._arbitration.consumers(claim))

    def _is_free_to_replace(self, pod: Pod, now: float) -> bool:
        """Whether deleting the pod loses nothing: it is new, and its owner makes another at no cost."""
        settings, chain = (
            self.cache.settings_of(pod, now),
            self.cache.owners.chain(pod, now, fetch_missing=False),
        )
        is_new = now < self._bound_at.get(pod, -math.inf) + _NEW_POD_SECONDS
        if not is_new or pod.gang or settings.observe or settings.do_not_evict or not chain.owners:
            return False
        return chain.job.survives_eviction if chain.job else chain.owners[0][0].kind in _REPLACING_KINDS
