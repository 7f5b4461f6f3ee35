"""Everything that the engine knows of the cluster, in one place for plugins and controllers to read."""

from green_scheduler.core.cache.allocation import Allocation
from green_scheduler.core.cache.capacity import Capacity
from green_scheduler.core.cache.cluster import Cluster, Index
from green_scheduler.core.cache.columns import Categories
from green_scheduler.core.cache.disruption_budgets import DisruptionBudgets
from green_scheduler.core.cache.owners import Owners
from green_scheduler.core.cache.pod_counts import PodCountIndex
from green_scheduler.core.cache.policies import Policies
from green_scheduler.core.cache.run_times import RunTimes
from green_scheduler.core.cache.services import Services
from green_scheduler.core.model.arrays import Mask
from green_scheduler.core.model.installations import Installations
from green_scheduler.core.model.node import Node, Taint
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.shape import Shape


class Cache:
    """`scheduling.event_handlers` and `scheduling.pod_cache` keep it current."""

    def __init__(self, scheduler_name: str, namespace: str, *, is_rescue: bool = False) -> None:
        self.cluster = cluster = Cluster()
        self.pods: dict[str, Pod] = {}  # every scheduler's pods that have not ended, by namespace/name
        self.capacity = Capacity(cluster)
        self.allocation = Allocation(cluster)
        self.taints = NodeTaints(cluster)
        self.pod_counts = PodCountIndex(cluster)
        self.services = Services()
        self.disruption_budgets = DisruptionBudgets()
        self.owners = Owners()
        self.run_times = RunTimes()
        self.policies = Policies(namespace, self.run_times, is_rescue=is_rescue)
        self.installations = Installations(scheduler_name, namespace)

    def pod(self, key: str, uid: str) -> Pod | None:
        """None if the pod is gone, even if another has taken its name."""
        return pod if (pod := self.pods.get(key)) and pod.uid == uid else None

    def settings_of(self, pod: Pod, now: float) -> Settings:
        """The pod's settings, by those of its owners that are known without asking the API server."""
        return self.policies.settings(pod, self.owners.chain(pod, now, fetch_missing=False))


class NodeTaints(Index):
    """The taints that keep pods off each node: NoSchedule and NoExecute."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._taints = Categories[tuple[Taint, ...]](cluster.table)

    def node_changed(self, row: int, node: Node | None) -> None:
        hard = tuple(taint for taint in node.taints if taint.effect != "PreferNoSchedule") if node else ()
        self._taints.set(row, hard or None)

    def untolerated(self, shape: Shape) -> Mask:
        """The nodes with a taint that such a pod does not tolerate."""
        return self.cluster.remember(
            ("taints", shape.tolerations),
            lambda: self._taints.where(lambda taints: not all(map(shape.tolerates, taints))),
        )
