"""The cluster's device classes, slices and claims, and which claim holds each device."""

from collections.abc import Collection, Sequence

from green_api.objects import devices as api
from green_scheduler.core.cache.columns import Counters
from green_scheduler.core.model.devices import (
    Device,
    DeviceClaim,
    DeviceClaimSpec,
    DeviceClass,
    DeviceId,
    DeviceSlice,
    ReserveDeviceClaim,
    devices_held,
)
from green_scheduler.core.model.pod import Pod


class DeviceListener:
    """State that follows `Devices`. Each hook is called once the change has been made."""

    def slice_changed(self, before: DeviceSlice | None, after: DeviceSlice | None) -> None:
        """A slice came, changed or went."""

    def allocation_changed(
        self, claim: str, before: api.Allocation | None, after: api.Allocation | None
    ) -> None:
        """`Devices.allocation_of` has changed for the claim with this key, be it only on trial."""


class Devices:
    """An allocation counts from when it is planned for a pod, so that the next cycle need not wait for it."""

    def __init__(self) -> None:
        self.classes: dict[str, DeviceClass] = {}
        self.slices: dict[str, DeviceSlice] = {}
        self.claims: dict[str, DeviceClaim] = {}
        self.templates: dict[str, DeviceClaimSpec] = {}
        self.listeners: list[DeviceListener] = []
        # The keys of the claims that hold each device, or plan to. More than one is a conflict.
        self.holders = Counters[DeviceId, str]()
        self.plans: dict[Pod, Sequence[ReserveDeviceClaim]] = {}  # of the pods that are assumed or on trial
        self._planners: dict[str, dict[Pod, ReserveDeviceClaim]] = {}  # the same, by claim
        self._slices_by_pool = Counters[tuple[str, str], str]()

    def set_class(self, name: str, seen: api.DeviceClass | None) -> None:
        self.classes.pop(name, None)
        if seen:
            self.classes[name] = DeviceClass.of(seen)

    def set_template(self, key: str, seen: api.ResourceClaimTemplate | None) -> None:
        self.templates.pop(key, None)
        if seen:
            self.templates[key] = DeviceClaimSpec.of(seen.spec.spec)

    def set_slice(self, name: str, seen: api.ResourceSlice | None) -> None:
        before, after = self.slices.get(name), DeviceSlice.of(seen) if seen else None
        if before == after:
            return
        if before:
            del self.slices[name]
            self._slices_by_pool.add((before.driver, before.pool), name, -1)
        if after:
            self.slices[name] = after
            self._slices_by_pool.add((after.driver, after.pool), name, 1)
        for listener in self.listeners:
            listener.slice_changed(before, after)

    def set_claim(self, key: str, seen: api.ResourceClaim | None) -> None:
        allocation, claim = self.allocation_of(key), DeviceClaim.of(seen) if seen else None
        if before := self.claims.pop(key, None):
            self._hold(key, before.allocation, -1)
        if claim:
            self.claims[key] = claim
            self._hold(key, claim.allocation, 1)
        self._tell(key, allocation)

    def set_plan(self, pod: Pod, plan: Sequence[ReserveDeviceClaim]) -> None:
        """Notes how each of the pod's claims is to be reserved. An empty plan gives all of it back."""
        for each in self.plans.pop(pod, ()):
            allocation = self.allocation_of(key := each.claim.key)
            del self._planners[key][pod]
            if not self._planners[key]:
                del self._planners[key]
            self._hold(key, each.allocation, -1)
            self._tell(key, allocation)
        if plan:
            self.plans[pod] = plan
        for each in plan:
            allocation = self.allocation_of(key := each.claim.key)
            self._planners.setdefault(key, {})[pod] = each
            self._hold(key, each.allocation, 1)
            self._tell(key, allocation)

    def planners_of(self, claim: str) -> Collection[Pod]:
        """The pods whose plans have this claim."""
        return self._planners.get(claim, ())

    def allocation_of(self, claim: str) -> api.Allocation | None:
        """The claim's allocation in the API, or else the one that is planned for it."""
        if (found := self.claims.get(claim)) and found.allocation:
            return found.allocation
        return next(iter(plans.values())).allocation if (plans := self._planners.get(claim)) else None

    def device(self, wanted: DeviceId) -> Device | None:
        """The device as the newest slice that lists it describes it."""
        slices = (self.slices[name] for name in self._slices_by_pool.get(wanted[:2], ()))
        newest_first = sorted(slices, key=lambda each: -each.generation)
        return next((device for each in newest_first for device in each.devices if device.id == wanted), None)

    def _hold(self, claim: str, allocation: api.Allocation | None, change: int) -> None:
        for device in devices_held(allocation):
            self.holders.add(device, claim, change)

    def _tell(self, claim: str, before: api.Allocation | None) -> None:
        if (after := self.allocation_of(claim)) != before:
            for listener in self.listeners:
                listener.allocation_changed(claim, before, after)
