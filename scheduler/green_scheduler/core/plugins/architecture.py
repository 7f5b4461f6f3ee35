"""CPU architectures. An efficient Arm node must not attract a pod whose images run only on amd64.

A pod that says what its images run on goes nowhere else. One that says nothing keeps to the policy's default
architectures, as long as such a node fits.
"""

from collections.abc import Iterable

import numpy as np

from green_api import names
from green_scheduler.core.cache.cluster import Cluster
from green_scheduler.core.framework.cycle_state import CycleState
from green_scheduler.core.framework.plugin import Filter, Veto
from green_scheduler.core.model.node import ARCHITECTURE, Mask
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.selectors import Requirement
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.shape import Shape


def foreign_to(cluster: Cluster, architectures: tuple[str, ...]) -> Mask:
    """The nodes that are known to be of another architecture."""
    return cluster.matching(
        (Requirement(ARCHITECTURE, "Exists"), Requirement(ARCHITECTURE, "NotIn", architectures))
    )


class Architecture(Filter):
    is_lasting = True

    def vetoes(self, state: CycleState, pod: Pod, settings: Settings) -> Iterable[Veto]:
        if settings.architectures:
            foreign = foreign_to(self.cluster, settings.architectures)
            yield Veto(foreign, f"node(s) didn't match the {names.ARCHITECTURES} annotation")


_LABELS = (ARCHITECTURE, "beta.kubernetes.io/arch")


def on_default_architectures(cluster: Cluster, shape: Shape, settings: Settings, feasible: Mask) -> Mask:
    """The nodes of the default architectures, if any fits and the pod says nothing of architecture."""
    if settings.architectures or not settings.default_architectures or _speaks_of_architecture(shape):
        return feasible
    foreign = foreign_to(cluster, settings.default_architectures)
    return safe if np.count_nonzero(foreign) and np.count_nonzero(safe := feasible & ~foreign) else feasible


def _speaks_of_architecture(shape: Shape) -> bool:
    terms = (*shape.required_nodes, *(term for _, term in shape.preferred_nodes))
    return any(toleration.key in _LABELS for toleration in shape.tolerations) or any(
        requirement.key in _LABELS for term in terms for requirement in term
    )
