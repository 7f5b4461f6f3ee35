"""A pod that says what its images run on goes nowhere else."""

from collections.abc import Iterable

from green_api import names
from green_scheduler.core.cluster.cluster import Cluster
from green_scheduler.core.cluster.columns import Mask
from green_scheduler.core.cluster.node import ARCHITECTURE
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.selectors import Requirement
from green_scheduler.core.filters.rule import Filter, Veto
from green_scheduler.core.policy.settings import Settings


def foreign_to(cluster: Cluster, architectures: tuple[str, ...]) -> Mask:
    """The nodes that are known to be of another architecture."""
    return cluster.matching(
        (Requirement(ARCHITECTURE, "Exists"), Requirement(ARCHITECTURE, "NotIn", architectures))
    )


class Architecture(Filter):
    def vetoes(self, pod: Pod, settings: Settings) -> Iterable[Veto]:
        if settings.architectures:
            foreign = foreign_to(self.cluster, settings.architectures)
            yield Veto(foreign, f"node(s) didn't match the {names.ARCHITECTURES} annotation")
