"""Finds which pods hold which GPUs through ResourceClaims.

The kubelet keeps its own record of that beside its credentials, where a container cannot mount it alone. So
the agent asks the API server. It reads each claim once, since an allocation cannot change under a running
pod. A node on which no pod has a claim causes no request.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Mapping, Set
from http import HTTPStatus

import msgspec

from green_agent.pods import NodePods, Pod
from green_api.gpu_devices import DeviceKey, GpuDevice, gpu_devices, is_gpu_driver
from green_api.kube import kinds
from green_api.kube.backoff import Backoff
from green_api.kube.client import ApiError, Client
from green_api.objects.devices import ResourceClaim, ResourceSlice, SliceSpec

_MAX_RETRY_SECONDS = 30.0


class ClaimHolders:
    """`holders` and `fault` are replaced whole, so any thread may read them."""

    def __init__(self, node: str, pods: NodePods) -> None:
        self.holders: Mapping[str, Set[str]] = {}  # the pods' UIDs, by the name of a card or a slice of one
        self.fault: OSError | None = None  # why some pod's claims could not be read
        self._node, self._pods = node, pods
        self._changed = pods.subscribe()
        self._held: dict[str, set[str]] = {}  # by UID, for the pods whose claims have been read
        self._devices: dict[DeviceKey, GpuDevice] | None = None  # None until this round has listed them

    async def run(self, client: Client) -> None:
        backoff = Backoff(longest=_MAX_RETRY_SECONDS)
        while True:
            self._changed.clear()
            if is_complete := await self.read(client):
                backoff.reset()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), None if is_complete else backoff.next_delay())

    async def read(self, client: Client) -> bool:
        """Reads the claims of the pods that are new. Returns whether all pods' GPUs are now known."""
        self._held = {uid: names for uid, names in self._held.items() if uid in self._pods.listed}
        claiming = {uid: pod for uid, pod in self._pods.live().items() if pod.spec.resource_claims}
        self._devices, fault = None, None
        for uid in claiming.keys() - self._held.keys():
            try:
                if (names := await self._held_by(client, claiming[uid])) is not None:
                    self._held[uid] = names
            except ApiError as error:
                kind = PermissionError if error.status == HTTPStatus.FORBIDDEN else OSError
                fault = kind(f"cannot tell which GPUs a pod has claimed: {error}")
        holders = defaultdict(set)
        for uid, names in self._held.items():
            for name in names:
                holders[name].add(uid)
        self.holders, self.fault = dict(holders), fault
        return claiming.keys() <= self._held.keys()

    async def _held_by(self, client: Client, pod: Pod) -> set[str] | None:
        """None while a claim is not made or not allocated, or while the node's slices lack its GPU."""
        if (claims := pod.claim_names) is None:
            return None
        wanted: list[DeviceKey] = []
        for name in claims:
            body = await client.get(kinds.RESOURCE_CLAIMS, f"{pod.metadata.namespace}/{name}")
            if (allocation := msgspec.json.decode(body, type=ResourceClaim).status.allocation) is None:
                return None
            results = (each for each in allocation.devices.results if not each.admin_access)
            wanted += (
                (each.driver, each.pool, each.device) for each in results if is_gpu_driver(each.driver)
            )
        if wanted and self._devices is None:
            path, fields = kinds.RESOURCE_SLICES.path(), f"spec.nodeName={self._node}"
            slices = [each async for each in client.items(path, ResourceSlice, fieldSelector=fields)]
            self._devices = gpu_devices([msgspec.convert(each.spec, SliceSpec) for each in slices])
        known = self._devices or {}
        return {known[key].partition for key in wanted} if known.keys() >= set(wanted) else None
