"""Writes to ResourceClaims: allocating one and reserving it for a pod, and freeing it again.

None of these writes needs a certain outcome. A Binding waits until the watch shows the reservation, and a
reservation that lands after we gave up on it is freed like any other that no pod is about to use. The rules
are in `core/plugins/devices/arbitration.py` and `cleanup.py`.
"""

import asyncio
import math
import time
from http import HTTPStatus

import msgspec

from green_api import names
from green_api.kube import kinds
from green_api.kube.client import MERGE_PATCH, STRATEGIC_PATCH, ApiError, Client, ignoring
from green_api.objects.devices import FINALIZER, Allocation, Consumer, ResourceClaim
from green_api.objects.pod import Pod
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.decisions import PrepareDevices, ReleaseDeviceClaim
from green_scheduler.core.model.devices import MAX_CONSUMERS, DeviceClaim, ReserveDeviceClaim
from green_scheduler.operator.metrics import metrics
from green_scheduler.operator.transport import RESPONSE_SECONDS

_TRIES = 5
# This is set only to give a claim a new version. Nothing reads it.
_CONFIRMED = names.PREFIX + "confirmed"
_FREED = names.PREFIX + "DeviceClaimFreed"

_decode_claim = msgspec.json.Decoder(ResourceClaim).decode


class DeviceClaimWriter:
    def __init__(self, client: Client, engine: Engine) -> None:
        self._client = client
        self._engine = engine
        self._earlier_bindings_end = math.inf

    def begin_term(self) -> None:
        """Call it once no other process may bind."""
        self._earlier_bindings_end = time.monotonic() + RESPONSE_SECONDS

    async def prepare(self, preparation: PrepareDevices, query: str = "") -> None:
        """Raises a conflict if a claim cannot be reserved as planned. `query` may ask for a dry run."""
        for write in preparation.writes:
            await self._reserve(preparation, write, query)

    async def _reserve(self, preparation: PrepareDevices, write: ReserveDeviceClaim, query: str) -> None:
        """A claim can change without harm to the plan, as when another pod of the gang has allocated it."""
        claim = write.claim
        for _ in range(_TRIES):
            try:
                if await self._try_to_reserve(preparation, claim, write.allocation, query):
                    return
                break
            except ApiError as error:
                # A write that names no version is refused as invalid if the claim has changed too much.
                is_invalid = error.status == HTTPStatus.UNPROCESSABLE_ENTITY and not error.is_from_admission()
                if not (error.is_conflict() or is_invalid):
                    raise
                seen = await self._client.get(kinds.RESOURCE_CLAIMS, claim.key)
                before, claim = claim, DeviceClaim.of(_decode_claim(seen))
                if not _is_still_possible(write, claim):
                    break
                if is_invalid and claim.version == before.version:
                    raise
        raise ApiError(HTTPStatus.CONFLICT, f"the plan for the ResourceClaim {claim.key} is out of date")

    async def _try_to_reserve(
        self, preparation: PrepareDevices, claim: DeviceClaim, allocation: Allocation, query: str
    ) -> bool:
        """Returns False if the engine no longer wants the allocation."""
        consumer = Consumer("pods", preparation.pod.name, preparation.pod.uid)
        path = kinds.RESOURCE_CLAIMS.path(claim.key) + query
        status_path = kinds.RESOURCE_CLAIMS.path(claim.key, "status") + query
        metadata: dict[str, object] = {"resourceVersion": claim.version}
        if claim.is_reserved_for(consumer.uid):
            # A release that is still on its way holds for this version only, so a new version voids it.
            patch = {"metadata": metadata | {"annotations": {_CONFIRMED: claim.version}}}
            await self._client.request("PATCH", path, patch, content_type=MERGE_PATCH)
        elif claim.allocation:
            # The list is merged by UID, so the many pods of a shared claim do not conflict with each other.
            joining = {"metadata": {"uid": claim.uid}, "status": {"reservedFor": [consumer]}}
            await self._client.request("PATCH", status_path, joining, content_type=STRATEGIC_PATCH)
        else:
            # Without its finalizer, the claim controller would never free the claim. The status subresource
            # ignores finalizers, so that takes a write of its own.
            if FINALIZER not in claim.finalizers:
                patch = {"metadata": metadata | {"finalizers": [*claim.finalizers, FINALIZER]}}
                answer = await self._client.request("PATCH", path, patch, content_type=MERGE_PATCH)
                metadata["resourceVersion"] = _decode_claim(answer).metadata.resource_version
            if not (query or self._engine.may_allocate(preparation)):
                return False
            patch = {"metadata": metadata, "status": {"allocation": allocation, "reservedFor": [consumer]}}
            await self._client.request("PATCH", status_path, patch, content_type=MERGE_PATCH)
            metrics.DEVICE_CLAIMS.labels("Allocated").inc(not query)
        return True

    async def release(self, release: ReleaseDeviceClaim) -> None:
        """Does nothing if the claim has changed since. The engine then hears of that, and decides anew."""
        claim, namespace = release.claim, release.claim.key.partition("/")[0]
        leaving = [each for each in claim.reserved_for if each.uid in release.consumers]
        unbound = await asyncio.gather(*(self._stays_unbound(namespace, each, claim) for each in leaving))
        if not all(unbound):
            return
        staying = [each for each in claim.reserved_for if each not in leaving]
        # The API server drops the devices' statuses along with the allocation. The finalizer stays, as it
        # does when kube-scheduler frees a claim: the claim controller removes it when the claim is deleted.
        status = {"reservedFor": staying} if staying else {"reservedFor": None, "allocation": None}
        with ignoring(ApiError.is_outdated):
            patch = {"metadata": {"resourceVersion": claim.version}, "status": status}
            await self._client.patch(kinds.RESOURCE_CLAIMS, claim.key, patch, "status")
            metrics.DEVICE_CLAIMS.labels("Freed").inc(not staying)

    async def _stays_unbound(self, namespace: str, consumer: Consumer, claim: DeviceClaim) -> bool:
        """Whether the pod has no node, and no Binding is on its way. A bound pod must keep its devices.

        The engine knows the outcome of each Binding of its own, but one that an earlier leader sent may
        still hang in a webhook. Until the API server would have given up on that, we first change the pod,
        which voids it.
        """
        key, is_in_doubt = f"{namespace}/{consumer.name}", time.monotonic() < self._earlier_bindings_end
        with ignoring(ApiError.is_moot):
            pod = msgspec.json.decode(await self._client.get(kinds.PODS, key), type=Pod)
            if pod.metadata.uid != consumer.uid:
                return True
            if pod.spec.node_name:
                return False
            if is_in_doubt:
                message = f"The ResourceClaim {claim.name} was not used at its version {claim.version}"
                status = {"conditions": [{"type": _FREED, "status": "True", "message": message}]}
                patch = {"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status}
                await self._client.patch(kinds.PODS, key, patch, "status", STRATEGIC_PATCH)
        return True


def _is_still_possible(write: ReserveDeviceClaim, claim: DeviceClaim) -> bool:
    """Whether the claim, as it is now, can be given the allocation that its pod's node was chosen for."""
    if claim.uid != write.claim.uid or claim.deleting or len(claim.reserved_for) >= MAX_CONSUMERS:
        return False
    return claim.allocation == write.allocation if claim.allocation else write.allocates
