"""The objects of dynamic resource allocation, with the fields that Kubernetes 1.34 has on by default.

A field that a later Kubernetes adds can change what an allocation means, so it must not be dropped without
a trace. Each object therefore keeps its `spec` as plain JSON. `msgspec.convert` reads that into the matching
class below, and `unknown_fields` names whatever was left over.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

from msgspec import Struct, field

from green_api.objects.meta import Metadata, Part
from green_api.objects.node import NodeSelector

Json = dict[str, Any]

# The scheduler puts this on a claim before it allocates it. The claim controller takes it off again.
FINALIZER = "resource.kubernetes.io/delete-protection"
# A driver's parameters must be copied exactly, and `kube.decoding` cuts off what is nested much deeper.
_MAX_PARAMETER_DEPTH = 100
TOO_DEEP = f"parameters of over {_MAX_PARAMETER_DEPTH} levels"


class CelSelector(Part):
    expression: str = ""


class DeviceSelector(Part):
    cel: CelSelector = field(default_factory=CelSelector)


class Configuration(Part):
    """Parameters for a driver, which the scheduler copies from classes and claims into the allocation."""

    source: str = ""  # only in an allocation: FromClass or FromClaim
    requests: tuple[str, ...] = ()
    opaque: Json | None = None


class ClassSpec(Part):
    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[Configuration, ...] = ()
    extended_resource_name: str = ""  # on by default from Kubernetes 1.36


class DeviceClass(Part):
    metadata: Metadata
    spec: Json = {}  # a ClassSpec


class DeviceAttribute(Part):
    """One of the fields is set."""

    integer: int | None = field(default=None, name="int")
    boolean: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None


class DeviceCapacity(Part):
    value: str = "0"


class Device(Part):
    name: str
    attributes: dict[str, DeviceAttribute] = {}
    capacity: dict[str, DeviceCapacity] = {}


class ResourcePool(Part):
    name: str
    generation: int = 0
    resource_slice_count: int = 0


class SliceSpec(Part):
    driver: str
    pool: ResourcePool
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    listed: tuple[Device, ...] | None = field(default=None, name="devices")  # null in an empty slice

    @property
    def devices(self) -> tuple[Device, ...]:
        return self.listed or ()


class ResourceSlice(Part):
    metadata: Metadata
    spec: Json = {}  # a SliceSpec


class ExactRequest(Part):
    """A request's `exactly`, or one of its `firstAvailable`. Only the latter has a name."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False


class DeviceRequest(Part):
    name: str
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()


class DeviceConstraint(Part):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""


class DeviceRequests(Part):
    requests: tuple[DeviceRequest, ...] | None = None
    constraints: tuple[DeviceConstraint, ...] = ()
    config: tuple[Configuration, ...] = ()


class ClaimSpec(Part):
    devices: DeviceRequests = field(default_factory=DeviceRequests)


class AllocatedDevice(Part):
    request: str  # `parent/sub` for one of `firstAvailable`
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    binding_conditions: tuple[str, ...] = ()  # only a later kube-scheduler writes these


class AllocatedDevices(Part):
    results: tuple[AllocatedDevice, ...] = ()
    config: tuple[Configuration, ...] = ()


class Allocation(Part):
    devices: AllocatedDevices
    node_selector: NodeSelector | None = None  # None if every node can reach the devices


class Consumer(Part):
    resource: str
    name: str
    uid: str
    api_group: str = ""


class ClaimStatus(Part):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ClaimMetadata(Metadata):
    finalizers: tuple[str, ...] = ()


class ResourceClaim(Part):
    metadata: ClaimMetadata
    spec: Json = {}  # a ClaimSpec
    status: ClaimStatus = field(default_factory=ClaimStatus)


class TemplateSpec(Part):
    spec: Json = {}  # a ClaimSpec


class ResourceClaimTemplate(Part):
    metadata: Metadata
    spec: TemplateSpec = field(default_factory=TemplateSpec)


class TaintedDevices(Part):
    """An empty field stands for any."""

    driver: str = ""
    pool: str = ""
    device: str = ""


class RuleTaint(Part):
    effect: str = ""


class TaintRuleSpec(Part):
    device_selector: TaintedDevices | None = None  # None selects no device
    taint: RuleTaint = field(default_factory=RuleTaint)


class DeviceTaintRule(Part):
    """An administrator's taint on devices, from Kubernetes 1.35. It is off by default up to 1.36."""

    metadata: Metadata
    spec: TaintRuleSpec = field(default_factory=TaintRuleSpec)


def unknown_fields(written: Any, read: Any, path: str = "") -> Iterator[str]:
    """Yields the path of each field in `written` for which `read`, its conversion, has no place.

    A field that is false or empty is left out, as in Kubernetes that means the same as an absent one.
    """
    if isinstance(read, Struct):
        attributes = _attributes(type(read))
        for key, value in written.items():
            if key in attributes:
                yield from unknown_fields(value, getattr(read, attributes[key]), f"{path}{key}.")
            elif not (value is None or value is False or value in ("", [], {})):
                yield path + key
    elif isinstance(read, tuple):
        for each, item in zip(written, read, strict=True):
            yield from unknown_fields(each, item, path)
    elif isinstance(read, dict) and not path.endswith("opaque."):
        for key, item in read.items():
            yield from unknown_fields(written[key], item, path)
    elif _is_deeper(read, _MAX_PARAMETER_DEPTH):
        yield TOO_DEEP


def _is_deeper(value: Any, levels: int) -> bool:
    """Whether decoded JSON has more than so many levels of lists and objects."""
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return not levels or any(_is_deeper(each, levels - 1) for each in items)


@cache
def _attributes(model: type[Struct]) -> dict[str, str]:
    """Returns the attribute for each JSON key."""
    return dict(zip(model.__struct_encode_fields__, model.__struct_fields__, strict=True))
