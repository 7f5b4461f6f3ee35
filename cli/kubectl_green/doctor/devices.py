"""The check of `kubectl green doctor` that covers ResourceClaims, whichever scheduler allocated them."""

import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator

from green_api.kube import kinds
from green_api.objects.devices import ResourceClaim, ResourceSlice
from green_scheduler.core.model.devices import DeviceId, DeviceSlice, devices_held
from kubectl_green.doctor.checks import Checkup, Finding
from kubectl_green.formatting import first_few


async def check_devices(checkup: Checkup) -> AsyncIterator[Finding]:
    """Finds devices that are given twice or leaked, and pools that their drivers have left incomplete."""
    cluster = checkup.cluster
    if not await cluster.served(kinds.RESOURCE_CLAIMS.api_version):
        yield Finding("ok", "The cluster does not serve resource.k8s.io/v1, so no device claim is allocated.")
        return
    claims, _ = await cluster.list(kinds.RESOURCE_CLAIMS, ResourceClaim, checkup.namespace, most=sys.maxsize)
    faults = list(_claim_findings(claims))
    for finding in faults:
        yield finding
    if not faults:
        allocated = sum(claim.status.allocation is not None for claim in claims)
        message = f"{allocated:,} of {len(claims):,} ResourceClaims are allocated, and no device twice."
        yield Finding("ok", message if claims else "There are no ResourceClaims.")
    if claims:
        slices, _ = await cluster.list(kinds.RESOURCE_SLICES, ResourceSlice, most=sys.maxsize)
        if pools := _incomplete_pools(map(DeviceSlice.of, slices)):
            message = f"A driver has published only a part of the pool {first_few(pools)}."
            yield Finding(
                "warning", message, "If this lasts, see that driver's log. Requests for All fail there."
            )


def _claim_findings(claims: Iterable[ResourceClaim]) -> Iterator[Finding]:
    holders, unused = defaultdict[DeviceId, list[str]](list), []
    for claim in claims:
        held = devices_held(claim.status.allocation)
        for device in held:
            holders[device].append(claim.metadata.key)
        if held and not claim.status.reserved_for:
            unused.append(claim.metadata.key)
    for device, keys in holders.items():
        if len(keys) > 1:
            advice = "If you delete the pods of one, restart kube-scheduler, or it thinks the device is free."
            yield Finding("fault", f"The device {device} is allocated to {first_few(keys)} at once.", advice)
    if unused:
        advice = "No scheduler frees such a claim. Delete it, unless a pod is about to use it."
        yield Finding("warning", f"Devices are allocated to {first_few(unused)}, which no pod uses.", advice)


def _incomplete_pools(slices: Iterable[DeviceSlice]) -> list[str]:
    """Only the slices of a pool's newest generation count."""
    by_pool = defaultdict[str, list[DeviceSlice]](list)
    for each in slices:
        by_pool[f"{each.driver}/{each.pool}"].append(each)
    incomplete = []
    for pool, parts in by_pool.items():
        newest = max(parts, key=lambda each: each.generation)
        if sum(each.generation == newest.generation for each in parts) != newest.slice_count:
            incomplete.append(pool)
    return incomplete
