"""Efficiency must not lure an amd64-only image onto an Arm node."""

from green_scheduler.core.cluster.cluster import Cluster
from green_scheduler.core.cluster.columns import Mask
from green_scheduler.core.cluster.node import ARCHITECTURE
from green_scheduler.core.cluster.shape import Shape
from green_scheduler.core.filters.architecture import foreign_to
from green_scheduler.core.policy.settings import Settings

_LABELS = (ARCHITECTURE, "beta.kubernetes.io/arch")


def guarded(cluster: Cluster, shape: Shape, settings: Settings, feasible: Mask) -> Mask:
    """The nodes of the default architectures, if any fits and the pod says nothing of architecture."""
    if settings.architectures or not settings.default_architectures or _speaks_of_architecture(shape):
        return feasible
    safe = feasible & ~foreign_to(cluster, settings.default_architectures)
    return safe if safe.any() else feasible


def _speaks_of_architecture(shape: Shape) -> bool:
    terms = (*shape.required_nodes, *(term for _, term in shape.preferred_nodes))
    return any(toleration.key in _LABELS for toleration in shape.tolerations) or any(
        requirement.key in _LABELS for term in terms for requirement in term
    )
