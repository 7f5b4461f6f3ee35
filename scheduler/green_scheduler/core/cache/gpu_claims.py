"""Counts the GPUs that nodes offer in ResourceSlices, and those that pods get through ResourceClaims.

An allocated claim counts by its devices. Any other counts by what it asks for, and one that has yet to be
made counts by its template. So a Job's GPUs are known before its pods exist.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import msgspec

from green_api.gpu_devices import DeviceKey, GpuDevice, claimable, gpu_devices, is_gpu_driver, selects_gpus
from green_api.gpus import ClaimableGpus, ClaimedGpus
from green_api.objects import devices as api
from green_scheduler.core.cache.devices import Devices
from green_scheduler.core.model.devices import DeviceClaimUse, DeviceRequest, devices_held
from green_scheduler.core.model.pod import Pod

# Far more than a node can have. The API server accepts any count, and sums of them must not overflow.
_MAX_COUNTED = 1024

_Pods = dict[Pod, None]  # in the order of their coming


class NodeSlices:
    """The slices that are local to each node, and the GPUs in them. No other GPU draws a node's power."""

    def __init__(self) -> None:
        self._node_of: dict[str, str] = {}  # by the slice's name
        self._specs: dict[str, dict[str, bytes]] = {}  # by node and name, as JSON, which takes least memory
        self._gpus: dict[str, dict[DeviceKey, GpuDevice]] = {}
        self._offers: dict[str, ClaimableGpus] = {}
        self._sizes = Counter[int]()  # how many nodes have each number of GPUs

    def set(self, name: str, seen: api.ResourceSlice | None) -> list[str]:
        """Returns the nodes that had or have the slice."""
        before, after = self._node_of.pop(name, ""), seen.spec.get("nodeName", "") if seen else ""
        if before:
            del self._specs[before][name]
        if seen and after:
            self._specs.setdefault(after, {})[name] = msgspec.json.encode(seen.spec)
            self._node_of[name] = after
        nodes = [node for node in dict.fromkeys((before, after)) if node]
        for node in nodes:
            self._add_up(node)
        return nodes

    def _add_up(self, node: str) -> None:
        if before := self._offers.pop(node, None):
            self._sizes -= Counter([before.devices])
        specs = [msgspec.json.decode(each, type=api.SliceSpec) for each in self._specs[node].values()]
        self._gpus[node] = gpu_devices(specs)
        if offer := claimable(self._gpus[node].values()):
            self._offers[node] = offer
            self._sizes[offer.devices] += 1
        if not specs:
            del self._specs[node], self._gpus[node]

    def specs(self, node: str) -> Mapping[str, bytes]:
        return self._specs.get(node, {})

    def gpus(self, node: str) -> Mapping[DeviceKey, GpuDevice]:
        return self._gpus.get(node, {})

    def offer(self, node: str) -> ClaimableGpus | None:
        return self._offers.get(node)

    @property
    def size_range(self) -> tuple[int, int]:
        """The fewest and the most GPUs on a node that has any."""
        return min(self._sizes, default=1), max(self._sizes, default=1)


class GpuClaims:
    def __init__(self, devices: Devices, slices: NodeSlices) -> None:
        self._devices, self._slices = devices, slices
        self.pods: dict[Pod, tuple[tuple[DeviceClaimUse, ...], bool]] = {}  # its claims, and if it is bound
        # The pods that use each claim, by its key. One that has yet to be made goes by its template's.
        self._bound: dict[str, _Pods] = {}
        self._waiting: dict[str, _Pods] = {}

    def follow(self, pod: Pod, *, is_gone: bool = False) -> list[Pod]:
        """Notes which claims the pod uses. Returns the other pods whose count this may change."""
        before = self.pods.get(pod)
        after = (pod.device_claims, pod.bound) if pod.device_claims and not is_gone else None
        if before == after:
            return []
        keys = [set(map(_key, each[0])) if each else set() for each in (before, after)]
        if before:
            users = self._bound if self.pods.pop(pod)[1] else self._waiting
            for key in keys[0]:
                del users[key][pod]
                if not users[key]:
                    del users[key]
        if after:
            self.pods[pod] = after
            for key in keys[1]:
                (self._bound if pod.bound else self._waiting).setdefault(key, {})[pod] = None
        named = (use for each in (before, after) if each for use in each[0] if not use.template)
        shared = (use.key for use in dict.fromkeys(named) if self.most([use]))
        return [
            other
            for key in shared
            for other in (*self._bound.get(key, ()), *islice(self._waiting.get(key, ()), 1))
            if other is not pod
        ]

    def users(self, claim: str) -> list[Pod]:
        return [*self._bound.get(claim, ()), *self._waiting.get(claim, ())]

    def awaiting(self, template: str) -> list[Pod]:
        """The pods whose claim has yet to be made from this template."""
        return self.users(_key(DeviceClaimUse("", template)))

    def of(
        self, uses: Sequence[DeviceClaimUse], node: str = "", pod: Pod | None = None
    ) -> ClaimedGpus | None:
        """The GPUs of a pod with these claims, if any. Give its node if it is bound, and itself if it exists.

        A bound pod keeps its count while a claim of its shows no allocation, since the watch of claims may
        run behind that of pods at the pod's start, and ahead of it at its end.
        """
        devices, cards, uses_gpu = 0, 0.0, False
        for number, use in enumerate(uses):
            if use.key and use in uses[:number]:  # A pod may name one claim twice.
                continue
            if (held := self._held(use)) is not None:
                known, least = self._slices.gpus(node), len(held)
                size = sum(known[each].size if each in known else 1.0 for each in held)
                uses_gpu |= least > 0
            elif node and pod and pod.shape.claimed_gpus:
                return pod.shape.claimed_gpus
            else:
                least, most = self._asked(use)
                size, uses_gpu = float(least), uses_gpu or most > 0
            # The first pod that was bound counts the claim's devices, or else the first that waits.
            bound, waiting = self._bound.get(use.key, {}), self._waiting.get(use.key, {})
            first = next(iter(bound or (() if node else waiting)), pod)
            devices += least * (first is pod)
            cards += size / (len(bound) + (pod not in bound)) if node else size
        return ClaimedGpus(devices, cards) if uses_gpu else None

    def most(self, uses: Iterable[DeviceClaimUse]) -> int:
        """The most GPUs that a pod with these claims could have."""
        return sum(self._asked(use)[1] if (held := self._held(use)) is None else len(held) for use in uses)

    def _held(self, use: DeviceClaimUse) -> list[DeviceKey] | None:
        """The claim's GPUs, or None if it is not allocated."""
        if (claim := self._devices.claims.get(use.key)) is None or claim.allocation is None:
            return None
        return [each for each in devices_held(claim.allocation) if is_gpu_driver(each.driver)]

    def _asked(self, use: DeviceClaimUse) -> tuple[int, int]:
        """The fewest and the most GPUs with which the claim could be met."""
        claim = self._devices.claims.get(use.key)
        spec = claim.spec if claim else self._devices.templates.get(use.template)
        least = most = 0
        for ways in filter(None, spec.requests if spec else ()):
            fewest, largest = zip(*map(self._range, ways), strict=True)
            least, most = least + min(fewest), most + max(largest)
        return least, most

    def _range(self, request: DeviceRequest) -> tuple[int, int]:
        of_class = found.selectors if (found := self._devices.classes.get(request.device_class)) else ()
        if request.admin_access or not selects_gpus(of_class + request.selectors):
            return 0, 0
        if request.wanted is not None:
            return min(request.wanted, _MAX_COUNTED), min(request.wanted, _MAX_COUNTED)
        least, most = self._slices.size_range
        return 1 if request.selectors else least, most


def _key(use: DeviceClaimUse) -> str:
    return use.key or f"template/{use.template}"
