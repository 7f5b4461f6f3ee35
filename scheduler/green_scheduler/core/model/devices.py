"""Devices, their classes and the claims on them (dynamic resource allocation), as the rules see them."""

from dataclasses import dataclass
from functools import lru_cache
from sys import intern
from typing import Literal, NamedTuple, Self, TypeVar

from msgspec import convert, json, to_builtins
from msgspec.structs import astuple

from green_api.objects import devices as api
from green_api.objects.node import NodeSelector
from green_api.objects.pod import Pod
from green_scheduler.core.model.selectors import NodeTerms, node_terms

T = TypeVar("T")

# The API server refuses a claim with more devices, or with more consumers.
MAX_DEVICES = 32
MAX_CONSUMERS = 256


class DeviceClaimUse(NamedTuple):
    """One of a pod's `spec.resourceClaims`."""

    key: str  # that of the ResourceClaim; empty until the claim controller has made it from the template
    template: str = ""  # the key of the ResourceClaimTemplate, if the claim is the pod's own


def device_claims_of(pod: Pod) -> tuple[DeviceClaimUse, ...]:
    """Leaves out a template for which the claim controller has decided that the pod needs no claim."""
    if not pod.spec.resource_claims:
        return ()
    namespace, uses = pod.metadata.namespace, []
    made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    for each in pod.spec.resource_claims:
        template = each.resource_claim_template_name
        name = each.resource_claim_name or made.get(each.name, "")
        if name or each.name not in made:
            uses.append(
                DeviceClaimUse(name and f"{namespace}/{name}", template and f"{namespace}/{template}")
            )
    return tuple(uses)


class DeviceId(NamedTuple):
    driver: str
    pool: str
    device: str

    def __str__(self) -> str:
        return "/".join(self)


class Attribute(NamedTuple):
    """Two attributes are equal only if they are of one type."""

    kind: Literal["int", "bool", "string", "version"]
    value: int | str


class Device(NamedTuple):
    """Every name of an attribute or a capacity has its domain, which is the driver's unless it gave one."""

    id: DeviceId
    attributes: dict[str, Attribute]
    capacity: dict[str, str]  # quantities
    unknown: tuple[str, ...]  # its fields, or its slice's, of a later Kubernetes; with any, we pass it over

    def attribute(self, name: str) -> int | str | None:
        """The value of one of its driver's own attributes, such as `uuid`."""
        return found.value if (found := self.attributes.get(f"{self.id.driver}/{name}")) else None


@dataclass(frozen=True, slots=True)
class DeviceSlice:
    name: str
    driver: str
    pool: str
    generation: int
    slice_count: int  # how many slices the pool has at this generation
    node: str  # empty unless the devices are local to one node
    node_selector: NodeSelector | None
    nodes: NodeTerms  # those that can reach devices that are not local
    devices: tuple[Device, ...]

    @classmethod
    def of(cls, seen: api.ResourceSlice) -> Self:
        spec = convert(seen.spec, api.SliceSpec)
        own = {key: value for key, value in seen.spec.items() if key != "devices"}
        unknown = tuple(api.unknown_fields(own, spec))
        devices = (
            _device(spec, device, unknown + _unknown_in(written, device))
            for written, device in zip(seen.spec.get("devices") or (), spec.devices, strict=True)
        )
        is_shared = not spec.node_name and (spec.all_nodes or spec.node_selector is not None)
        return cls(
            name=seen.metadata.name,
            driver=spec.driver,
            pool=spec.pool.name,
            generation=spec.pool.generation,
            slice_count=spec.pool.resource_slice_count,
            node=spec.node_name,
            node_selector=spec.node_selector,
            nodes=node_terms(spec.node_selector) if is_shared else (),
            devices=tuple(devices),
        )


def _unknown_in(written: api.Json, device: api.Device) -> tuple[str, ...]:
    """Most devices come out as they went in, which is much quicker to tell than what is missing."""
    return () if to_builtins(device) == written else tuple(api.unknown_fields(written, device))


def _device(spec: api.SliceSpec, device: api.Device, unknown: tuple[str, ...]) -> Device:
    attributes = {
        name: value for name, each in device.attributes.items() if (value := _attribute(*astuple(each)))
    }
    capacity = {name: intern(each.value) for name, each in device.capacity.items()}
    identity = DeviceId(intern(spec.driver), spec.pool.name, intern(device.name))
    return Device(
        identity, _with_domains(attributes, spec.driver), _with_domains(capacity, spec.driver), unknown
    )


def _with_domains(values: dict[str, T], driver: str) -> dict[str, T]:
    """If a name comes both with its domain and without, the former counts."""
    bare = {intern(f"{driver}/{name}"): value for name, value in values.items() if "/" not in name}
    return bare | {intern(name): value for name, value in values.items() if "/" in name}


@lru_cache(maxsize=1024, typed=True)  # so that the devices of one model share their values
def _attribute(
    integer: int | None, boolean: bool | None, string: str | None, version: str | None
) -> Attribute | None:
    if integer is not None:
        return Attribute("int", integer)
    if boolean is not None:
        return Attribute("bool", boolean)
    if string is not None:
        return Attribute("string", string)
    return None if version is None else Attribute("version", version)


class DeviceClass(NamedTuple):
    name: str
    selectors: tuple[str, ...]  # CEL expressions, all of which a device must pass
    config: tuple[api.Configuration, ...]
    extended_resource: str  # a plain resource, such as `nvidia.com/gpu`, that this class can serve
    unknown: tuple[str, ...]  # its fields of a later Kubernetes

    @classmethod
    def of(cls, seen: api.DeviceClass) -> Self:
        spec = convert(seen.spec, api.ClassSpec)
        selectors = tuple(each.cel.expression for each in spec.selectors)
        unknown = tuple(api.unknown_fields(seen.spec, spec))
        return cls(seen.metadata.name, selectors, spec.config, spec.extended_resource_name, unknown)


class DeviceRequest(NamedTuple):
    """One way to meet a request: its `exactly`, or one of its `firstAvailable`."""

    name: str  # as the allocation gives it: `request`, or `request/subrequest`
    device_class: str
    selectors: tuple[str, ...]
    wanted: int | None  # how many devices; None for all that match
    admin_access: bool

    def is_among(self, names: tuple[str, ...]) -> bool:
        """Whether a constraint or a configuration for these requests covers it. No names stand for all."""
        return not names or self.name in names or self.name.partition("/")[0] in names


class MatchAttribute(NamedTuple):
    attribute: str
    requests: tuple[str, ...]


class DeviceClaimSpec(NamedTuple):
    """What a claim asks for. The claims of one template are equal in this, so answers are cached by it."""

    requests: tuple[tuple[DeviceRequest, ...], ...]  # for each request, the ways to meet it, the best first
    constraints: tuple[MatchAttribute, ...]
    unknown: tuple[str, ...]  # its fields and values of a later Kubernetes

    @staticmethod
    def of(written: api.Json) -> "DeviceClaimSpec":
        return _read_claim(written)[0]


_ReadClaim = tuple[DeviceClaimSpec, tuple[api.Configuration, ...]]


def _read_claim(written: api.Json) -> _ReadClaim:
    """A claim's spec never changes, and all those from one template are equal. So each is read only once."""
    try:
        return _decode_claim(json.encode(written))
    except RecursionError:  # The claim must not be lost, as it may hold devices.
        return DeviceClaimSpec((), (), (api.TOO_DEEP,)), ()


@lru_cache(maxsize=128)
def _decode_claim(encoded: bytes) -> _ReadClaim:
    spec = convert(written := json.decode(encoded), api.ClaimSpec)
    unknown, requests = list(api.unknown_fields(written, spec)), []
    for request in spec.devices.requests or ():
        ways = (request.exactly,) if request.exactly else request.first_available
        modes = (each.allocation_mode for each in ways)
        unknown += (f"allocationMode: {mode}" for mode in modes if mode not in ("ExactCount", "All"))
        requests.append(tuple(_request(request.name, each) for each in ways))
    constraints = (MatchAttribute(each.match_attribute, each.requests) for each in spec.devices.constraints)
    return DeviceClaimSpec(
        tuple(requests), tuple(constraints), tuple(dict.fromkeys(unknown))
    ), spec.devices.config


def _request(parent: str, request: api.ExactRequest) -> DeviceRequest:
    return DeviceRequest(
        name=f"{parent}/{request.name}" if request.name else parent,
        device_class=request.device_class_name,
        selectors=tuple(intern(each.cel.expression) for each in request.selectors),
        wanted=None if request.allocation_mode == "All" else request.count,
        admin_access=request.admin_access,
    )


def devices_held(allocation: api.Allocation | None) -> tuple[DeviceId, ...]:
    """The devices that an allocation keeps from other claims. Admin access keeps none."""
    results = allocation.devices.results if allocation else ()
    return tuple(DeviceId(each.driver, each.pool, each.device) for each in results if not each.admin_access)


@dataclass(frozen=True, slots=True)
class DeviceClaim:
    """A ResourceClaim, as the API server last showed it."""

    key: str
    uid: str
    version: str
    owner_uid: str  # that of its controller, which for a claim from a template is its pod
    deleting: bool
    finalizers: tuple[str, ...]
    spec: DeviceClaimSpec
    config: tuple[api.Configuration, ...]
    allocation: api.Allocation | None
    reserved_for: tuple[api.Consumer, ...]

    @classmethod
    def of(cls, seen: api.ResourceClaim) -> Self:
        metadata, (spec, config) = seen.metadata, _read_claim(seen.spec)
        return cls(
            key=metadata.key,
            uid=metadata.uid,
            version=metadata.resource_version,
            owner_uid=owner.uid if (owner := metadata.controller) else "",
            deleting=bool(metadata.deletion_timestamp),
            finalizers=metadata.finalizers,
            spec=spec,
            config=config,
            allocation=seen.status.allocation,
            reserved_for=seen.status.reserved_for,
        )

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]

    def is_reserved_for(self, uid: str) -> bool:
        return any(consumer.uid == uid for consumer in self.reserved_for)


class ReserveDeviceClaim(NamedTuple):
    """Add a pod to the claim's `reservedFor`, and in the same write set its allocation if it has none."""

    claim: DeviceClaim  # as it was when the pod's node was chosen
    allocation: api.Allocation  # the claim's own if it had one; the node was chosen for no other

    @property
    def allocates(self) -> bool:
        return self.claim.allocation is None
