"""Carbon must not gather a workload's replicas on one node.

Default spreading is too gentle to prevent that: a node ten times cleaner would take the first dozen.
"""

from green_scheduler.core.cluster.census import Census
from green_scheduler.core.cluster.columns import Mask
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.terms import PodQuery, Scope
from green_scheduler.core.policy.settings import Settings


def stacked(census: Census, pod: Pod, settings: Settings) -> Mask | None:
    """The nodes that, with this pod, would hold several of its replicas and more than half."""
    if not settings.replicas:
        return None
    replicas = census.tally(PodQuery(settings.replicas, (Scope((pod.namespace,)),), living=True)).counts()
    return replicas >= max((int(replicas.sum()) + 1) // 2, 1)
