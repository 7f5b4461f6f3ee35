"""Which devices of a ResourceSlice are GPUs, and which card each is on.

Kubernetes does not know what a GPU is here either. By convention a GPU's DRA driver is named `gpu.DOMAIN`.
The attributes that are read are those of NVIDIA's `gpu.nvidia.com` and AMD's `gpu.amd.com`. A device without
them, such as one of `gpu.intel.com`, is a whole card of an unknown model.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from green_api.gpus import CLAIMED_GPU, ClaimableGpus, mig_size, partition_size
from green_api.objects.devices import Device, SliceSpec
from green_api.objects.node import Node

_PCI_ADDRESS = "resource.kubernetes.io/pciBusID"
# A driver in quotes, to which something is compared as equal, or which is an index or in a list.
_QUOTED_DRIVER = re.compile(r"""(==|\[)\s*['"]gpu\.|['"]gpu\.[-a-z0-9.]+['"]\s*(==|[],])""")
_MAX_PRODUCT = 64

DeviceKey = tuple[str, str, str]  # its driver, its pool and its name


class GpuDevice(NamedTuple):
    """A card, or a slice of one."""

    card: str  # as the agent's readings have it under `uuid`: NVIDIA's UUID, or AMD's PCI address
    partition: str  # what the agent calls this part of the card
    size: float  # its share of the card
    product: str


def is_gpu_driver(driver: str) -> bool:
    return driver.startswith("gpu.")


def selects_gpus(expressions: Iterable[str]) -> bool:
    """Whether these CEL selectors name a GPU's driver, as `device.driver == 'gpu.nvidia.com'` does.

    The text is read, and not evaluated, so that the answer holds while no node has such a device.
    """
    return any(map(_QUOTED_DRIVER.search, expressions))


def gpu_devices(slices: Collection[SliceSpec]) -> dict[DeviceKey, GpuDevice]:
    """The GPUs in one node's slices. Only the latest generation of each pool counts."""
    latest = defaultdict[tuple[str, str], int](int)
    for each in slices:
        latest[each.driver, each.pool.name] = max(latest[each.driver, each.pool.name], each.pool.generation)
    found = {
        (each.driver, each.pool.name, device.name): _attributes(each.driver, device)
        for each in slices
        if is_gpu_driver(each.driver) and each.pool.generation == latest[each.driver, each.pool.name]
        for device in each.devices
    }
    return dict(_described(found))


def claimable(devices: Collection[GpuDevice]) -> ClaimableGpus | None:
    """Adds up a node's devices. A card that is offered both whole and in slices counts once, as a whole."""
    by_card = defaultdict[str, list[float]](list)
    for device in devices:
        by_card[device.card].append(device.size)
    sizes = [size for each in by_card.values() for size in ([1.0] if 1 in each else each)]
    if not sizes:
        return None
    return ClaimableGpus(
        len(sizes), len(by_card), sum(sizes) / len(sizes), min(each.product for each in devices)
    )


def with_gpus_in_status(node: Node, offer: ClaimableGpus | None) -> Node:
    """The node as it would be if a device plugin offered these GPUs. A replay knows only such nodes."""
    if offer is None:
        return node
    labels = {"nvidia.com/gpu.count": str(offer.cards)}
    if offer.product:
        labels["nvidia.com/gpu.product"] = re.sub("[^A-Za-z0-9]+", "-", offer.product)
    status, gpus = node.status, {CLAIMED_GPU: str(offer.devices)}
    status = replace(status, capacity=status.capacity | gpus, allocatable=status.allocatable | gpus)
    return replace(node, metadata=replace(node.metadata, labels=labels | node.metadata.labels), status=status)


def _attributes(driver: str, device: Device) -> dict[str, str]:
    return {
        name.removeprefix(f"{driver}/"): str(each.integer if each.string is None else each.string)
        for name, each in device.attributes.items()
        if each.string or each.integer is not None
    }


def _described(found: dict[DeviceKey, dict[str, str]]) -> Iterator[tuple[DeviceKey, GpuDevice]]:
    # NVIDIA's driver can offer a card once more for passthrough, under a UUID that it makes up.
    twins = {each.get(_PCI_ADDRESS): each.get("uuid") for each in found.values() if each.get("type") == "gpu"}
    for key, attributes in found.items():
        get, product = attributes.get, attributes.get("productName", "")[:_MAX_PRODUCT]
        address = get("parentPciAddr") or get("pciAddr") or get(_PCI_ADDRESS)
        if key[0] == "gpu.amd.com":
            card = address or "/".join(key)
            partition = f"renderD{get('renderIndex')}" if get("type") == "amdgpu-partition" else card
            size = partition_size(get("partitionProfile", ""))
        else:
            twin = twins.get(address) if address and get("type") == "vfio" else None
            card = get("parentUUID") or twin or get("uuid") or address or "/".join(key)
            partition, size = get("uuid", card), mig_size(get("profile", ""), product)
        yield key, GpuDevice(card, partition, float(size), product)
