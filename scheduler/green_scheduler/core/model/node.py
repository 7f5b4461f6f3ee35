"""A node as the rules see it."""

from dataclasses import dataclass, replace
from sys import intern
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from green_api import names
from green_api.gpus import CLAIMED_GPU, ClaimableGpus, NodeGpus
from green_api.objects import node as api
from green_api.stored.nodes import ASLEEP, NodeRecord, record_of
from green_api.times import moment
from green_scheduler.core.model.requests import CPU, Amounts, amounts
from green_scheduler.core.model.selectors import NODE_NAME

# Most arrays in the core have one entry for each node. A Mask is then a set of nodes.
Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]


ARCHITECTURE = "kubernetes.io/arch"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
REGION = "topology.kubernetes.io/region"
OPERATING_SYSTEM = "kubernetes.io/os"
KARPENTER_POOL = "karpenter.sh/nodepool"

_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_KEEP = ("karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled")
_BEING_REMOVED = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")
_NOT_READY = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
# The taints that a node gets merely for being closed and off.
_WHILE_CLOSED = (
    *_NOT_READY,
    names.CLOSED,
    "node.cilium.io/agent-not-ready",
    "node.cloudprovider.kubernetes.io/shutdown",
    "node.kubernetes.io/network-unavailable",
)


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


@dataclass(frozen=True, slots=True)
class Node:
    """It holds nothing that a heartbeat changes, so most updates give an equal node and cost nothing more."""

    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    cordoned: bool
    allocatable: Amounts  # with the GPUs of its ResourceSlices
    cpus: float
    gpus: NodeGpus
    removable: bool  # whether an autoscaler would remove it if it stayed empty
    keep_mark: str  # the label or annotation by which someone has said that it must stay
    declared_features: tuple[str, ...]
    record: NodeRecord | None  # what consolidation is doing with it
    is_ready: bool
    ready_since: float  # 0 if that is unknown
    is_being_removed: bool
    claimable_gpus: ClaimableGpus | None = None

    @classmethod
    def of(cls, node: api.Node) -> Self:
        allocatable, capacity = amounts(node.status.allocatable), amounts(node.status.capacity)
        labels = {intern(key): intern(value) for key, value in node.metadata.labels.items()}
        marks, taints = labels | node.metadata.annotations, {taint.key for taint in node.spec.taints}
        ready = next((each for each in node.status.conditions if each.type == "Ready"), None)
        if (record := record_of(node)) and record.state in ASLEEP:
            # Device plugins stop first in a shutdown, so the kubelet's last word is that no device is usable.
            allocatable = {**allocatable, **{name: count for name, count in capacity.items() if "/" in name}}
        return cls(
            name=node.metadata.name,
            labels=labels | {NODE_NAME: node.metadata.name},
            taints=tuple(Taint(taint.key, taint.value, taint.effect) for taint in node.spec.taints),
            cordoned=node.spec.unschedulable,
            allocatable=allocatable,
            cpus=capacity.get(CPU, allocatable.get(CPU, 0)) / 1000,
            gpus=NodeGpus.of(allocatable, labels),
            removable=not _keep_mark(marks) and _has_autoscaler(marks, taints),
            keep_mark=_keep_mark(marks),
            declared_features=node.status.declared_features,
            record=record,
            is_ready=(ready is None or ready.status == "True") and taints.isdisjoint(_NOT_READY),
            ready_since=(ready and moment(ready.last_transition_time)) or 0.0,
            is_being_removed=bool(node.metadata.deletion_timestamp) or not taints.isdisjoint(_BEING_REMOVED),
        )

    def with_claimable(self, offer: ClaimableGpus | None) -> Self:
        """The same node, when its ResourceSlices have these GPUs."""
        if offer == self.claimable_gpus:
            return self
        allocatable = {name: amount for name, amount in self.allocatable.items() if name != CLAIMED_GPU}
        gpus = NodeGpus.of(allocatable, self.labels)
        if offer:
            allocatable[CLAIMED_GPU], gpus = offer.devices, gpus.with_claimable(offer)
        return replace(self, allocatable=allocatable, gpus=gpus, claimable_gpus=offer)

    @property
    def is_control_plane(self) -> bool:
        taints = (taint.key for taint in self.taints)
        return any(key in _CONTROL_PLANE for key in (*self.labels, *taints))

    @property
    def taints_when_open(self) -> tuple[Taint, ...]:
        """The taints that it would have if we had not closed it."""
        if self.record and self.record.is_closed:
            return tuple(taint for taint in self.taints if taint.key not in _WHILE_CLOSED)
        return self.taints


def _keep_mark(marks: dict[str, str]) -> str:
    """Our own mark overrules the others, either way."""
    if names.REMOVABLE in marks:
        return "" if marks[names.REMOVABLE].lower() == "true" else f"{names.REMOVABLE}: false"
    return next((key for key in _KEEP if marks.get(key) == "true"), "")


def _has_autoscaler(marks: dict[str, str], taints: set[str]) -> bool:
    is_candidate = "DeletionCandidateOfClusterAutoscaler" in taints
    return is_candidate or names.REMOVABLE in marks or KARPENTER_POOL in marks
