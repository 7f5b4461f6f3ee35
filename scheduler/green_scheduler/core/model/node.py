"""A node as the rules see it."""

from dataclasses import dataclass
from sys import intern
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from green_api import names
from green_api.gpus import NodeGpus
from green_api.objects import node as api
from green_scheduler.core.model.requests import CPU, Amounts, amounts
from green_scheduler.core.model.selectors import NODE_NAME

# Most arrays in the core have one entry for each node. A Mask is then a set of nodes.
Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]


ARCHITECTURE = "kubernetes.io/arch"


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
    allocatable: Amounts
    cpus: float
    gpus: NodeGpus
    removable: bool
    declared_features: tuple[str, ...]

    @classmethod
    def of(cls, node: api.Node) -> Self:
        allocatable = amounts(node.status.allocatable)
        labels = {intern(key): intern(value) for key, value in node.metadata.labels.items()}
        return cls(
            name=node.metadata.name,
            labels=labels | {NODE_NAME: node.metadata.name},
            taints=tuple(Taint(taint.key, taint.value, taint.effect) for taint in node.spec.taints),
            cordoned=node.spec.unschedulable,
            allocatable=allocatable,
            cpus=amounts(node.status.capacity).get(CPU, allocatable.get(CPU, 0)) / 1000,
            gpus=NodeGpus.of(allocatable, labels),
            removable=_is_removable(node),
            declared_features=node.status.declared_features,
        )


def _is_removable(node: api.Node) -> bool:
    """Whether an autoscaler would remove the node if it stayed empty."""
    marks = node.metadata.labels | node.metadata.annotations
    if names.REMOVABLE in marks:
        return marks[names.REMOVABLE].lower() == "true"
    kept = ("karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled")
    if any(marks.get(key) == "true" for key in kept):
        return False
    unneeded = any(taint.key == "DeletionCandidateOfClusterAutoscaler" for taint in node.spec.taints)
    return unneeded or "karpenter.sh/nodepool" in marks
