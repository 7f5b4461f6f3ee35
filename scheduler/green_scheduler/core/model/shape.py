"""A pod's scheduling fields, parsed once for all the pods that have the same."""

import dataclasses
import re
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple, Self
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from green_api import gpus
from green_api.gpus import CLAIMED_GPU, ClaimedGpus
from green_api.objects import pod as api
from green_api.quantities import nanos
from green_scheduler.core.model import requests, selectors
from green_scheduler.core.model.node import Taint
from green_scheduler.core.model.reasons import Pending, Reason
from green_scheduler.core.model.requests import CPU, MEMORY, PODS, Amounts
from green_scheduler.core.model.selectors import NodeTerms, Selector, Spread, Term
from green_scheduler.core.model.volumes import Attachable, ExclusiveDisk, attachable, exclusive_disks

ANY_ADDRESS = "0.0.0.0"

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,18}")


class Toleration(NamedTuple):
    key: str
    operator: str
    value: str
    effect: str

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            found, limit = _int64(taint.value), _int64(self.value)
            if found is None or limit is None:
                return False
            return found > limit if self.operator == "Gt" else found < limit
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


def _int64(text: str) -> int | None:
    """Reads a number as Kubernetes does here, with no plus sign and no leading zero."""
    return int(text) if _WHOLE_NUMBER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


class HostPort(NamedTuple):
    protocol: str
    number: int
    address: str


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class Shape:
    """What the rules read of a pod's spec. The replicas of a workload share one, so it is parsed once.

    Labels and volume claims stay with the pod, since they differ between the pods of a StatefulSet.
    """

    priority: int
    priority_class: str
    preempts: bool
    requests: Amounts  # with the GPUs of its ResourceClaims
    nominal_cpu: int
    nominal_memory: int
    cpu_limit: int | None
    runs_to_completion: bool
    is_best_effort: bool  # its QoS class
    names_namespaces: bool  # in an affinity term, which a ResourceQuota can count
    host_ports: tuple[HostPort, ...]
    tolerations: tuple[Toleration, ...]
    required_nodes: NodeTerms
    preferred_nodes: tuple[tuple[int, Selector], ...]
    affinity: tuple[Term, ...]
    anti_affinity: tuple[Term, ...]
    preferred_pods: tuple[tuple[Term, int], ...]  # with a negative weight for anti-affinity
    hard_spreads: tuple[Spread, ...]
    soft_spreads: tuple[Spread, ...]
    exclusive_disks: tuple[ExclusiveDisk, ...]
    attachables: tuple[Attachable, ...]
    images: tuple[str, ...]
    node_features: frozenset[str]  # those that its node must declare
    unsupported: Reason | None  # why this scheduler cannot place it
    claimed_gpus: ClaimedGpus | None = None
    base: "Shape | None" = None  # if it has claimed GPUs, the shape of its spec alone

    @classmethod
    def of(cls, spec: api.PodSpec, namespace: str) -> Self:
        nominal = requests.nominal_requests(spec)
        affinity = spec.affinity or api.Affinity()
        nodes = affinity.node_affinity or api.NodeAffinity()
        by_labels = selectors.equal_to(spec.node_selector)
        return cls(
            priority=spec.priority,
            priority_class=spec.priority_class_name,
            preempts=spec.preemption_policy != "Never",
            requests={PODS: 1, **requests.requests(spec)},
            nominal_cpu=nominal.get(CPU, 0),
            nominal_memory=nominal.get(MEMORY, 0),
            cpu_limit=requests.cpu_limit(spec),
            runs_to_completion=spec.restart_policy != "Always",
            is_best_effort=_is_best_effort(spec),
            names_namespaces=_names_namespaces(affinity),
            host_ports=_host_ports(spec),
            tolerations=tuple(Toleration(t.key, t.operator, t.value, t.effect) for t in spec.tolerations),
            required_nodes=tuple(by_labels + term for term in selectors.node_terms(nodes.required)),
            preferred_nodes=tuple((p.weight, selectors.node_term(p.preference)) for p in nodes.preferred),
            affinity=selectors.required(affinity.pod_affinity, namespace),
            anti_affinity=selectors.required(affinity.pod_anti_affinity, namespace),
            preferred_pods=selectors.preferred(affinity.pod_affinity, namespace, 1)
            + selectors.preferred(affinity.pod_anti_affinity, namespace, -1),
            hard_spreads=selectors.spreads(spec, "DoNotSchedule"),
            soft_spreads=selectors.spreads(spec, "ScheduleAnyway"),
            exclusive_disks=tuple(disk for volume in spec.volumes for disk in exclusive_disks(volume)),
            attachables=tuple(filter(None, map(attachable, spec.volumes))),
            images=tuple(_image_name(each.image) for each in spec.containers + spec.init_containers),
            node_features=_node_features(spec),
            unsupported=_unsupported(spec),
        )

    @property
    def uses_gpu(self) -> bool:
        return self.claimed_gpus is not None or gpus.uses_gpu(self.requests)

    @property
    def plain_requests(self) -> Amounts:
        """Without the GPUs of its claims. A count of those is good for plans, but proves no fit or misfit."""
        return (self.base or self).requests

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)


def _is_best_effort(spec: api.PodSpec) -> bool:
    stated = (spec.resources, *(each.resources for each in spec.containers + spec.init_containers))
    sides = (side for each in stated if each for side in (each.requests, each.limits))
    return not any(nanos(side.get(name, "0")) for side in sides for name in (CPU, MEMORY))


def _names_namespaces(affinity: api.Affinity) -> bool:
    return any(
        term.namespaces or term.namespace_selector is not None
        for each in filter(None, (affinity.pod_affinity, affinity.pod_anti_affinity))
        for term in (*each.required, *(weighted.pod_affinity_term for weighted in each.preferred))
    )


def _node_features(spec: api.PodSpec) -> frozenset[str]:
    """The features that the pod needs. A kubelet without one would fail the pod, or ignore what it asks."""
    containers = spec.containers + spec.init_containers
    needs = {
        "RestartAllContainersOnContainerExits": any(
            rule.action == "RestartAllContainers" for each in containers for rule in each.restart_policy_rules
        ),
        "UserNamespacesHostNetworkSupport": spec.host_network and spec.host_users is False,
        "VolumeBindMountOptions": any(
            mount.bind_mount_options for each in containers for mount in each.volume_mounts
        ),
    }
    return frozenset(feature for feature, is_needed in needs.items() if is_needed)


def _unsupported(spec: api.PodSpec) -> Reason | None:
    if spec.scheduling_group or spec.workload_ref:
        return Pending.UNSUPPORTED_NATIVE_GANG("schedulingGroup" if spec.scheduling_group else "workloadRef")
    return None


def _host_ports(spec: api.PodSpec) -> tuple[HostPort, ...]:
    lasting = spec.containers + tuple(each for each in spec.init_containers if each.is_sidecar)
    return tuple(
        HostPort(port.protocol, port.host_port, port.host_ip or ANY_ADDRESS)
        for container in lasting
        for port in container.ports
        if port.host_port > 0
    )


def _image_name(image: str) -> str:
    """The image's name as a node's status lists it, with its tag."""
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"


class Shapes:
    """Hands out shapes, and forgets each with its last pod."""

    def __init__(self) -> None:
        self._known: WeakValueDictionary[bytes, Shape] = WeakValueDictionary()
        self._with_gpus: WeakValueDictionary[tuple[Shape, ClaimedGpus], Shape] = WeakValueDictionary()

    def of(self, pod: api.Pod) -> Shape:
        spec = _bound(pod) if pod.spec.node_name else pod.spec
        spec = replace(spec, volumes=tuple(filter(_is_disk, spec.volumes)), active_deadline_seconds=None)
        key = blake2b(msgspec.msgpack.encode((pod.metadata.namespace, spec)), digest_size=16).digest()
        shape = self._known.get(key)
        if shape is None:
            shape = self._known[key] = Shape.of(spec, pod.metadata.namespace)
        return shape

    def with_gpus(self, shape: Shape, claimed: ClaimedGpus | None) -> Shape:
        """The same spec's shape, with these GPUs from its ResourceClaims."""
        base = shape.base or shape
        if claimed is None:
            return base
        if (found := self._with_gpus.get((base, claimed))) is None:
            amounts = {**base.requests, CLAIMED_GPU: claimed.devices} if claimed.devices else base.requests
            found = dataclasses.replace(base, requests=amounts, claimed_gpus=claimed, base=base)
            self._with_gpus[base, claimed] = found
        return found


def _is_disk(volume: api.Volume) -> bool:
    """Whether it is an inline disk. A claim stays with the pod, and other volumes matter to no rule."""
    is_other = volume.persistent_volume_claim or volume.ephemeral or volume.empty_dir or volume.host_path
    return not (is_other or volume == api.Volume(name=volume.name))


def _bound(pod: api.Pod) -> api.PodSpec:
    """A bound pod's spec, less its node. The rest stays, to tell where else the pod could run.

    Each of a DaemonSet's pods names its node in its affinity. That goes too, so that they share a shape.
    """
    spec = replace(requests.as_running(pod), node_name="")
    if spec.affinity and (owner := pod.metadata.controller) and owner.kind == "DaemonSet":
        return replace(spec, affinity=replace(spec.affinity, node_affinity=None))
    return spec
