"""How each queue order ranks groups. Priority ranks before any of this, and age after."""

from collections import Counter, defaultdict
from collections.abc import Collection

from green_api.resources.carbon_policy import QueueOrder
from green_scheduler.core.cache.cluster import Cluster, Index
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.requests import PODS, Amounts
from green_scheduler.core.plugins.backfill.run_limits import RunLimits


class Shares(Index):
    """Each namespace's share of the cluster, for Dominant Resource Fairness (Ghodsi et al., 2011).

    It goes by the requests of every scheduler's pods, and counts them only while the order is DRF.
    """

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._is_followed = False
        self._allocatable: dict[int, Amounts] = {}
        self._total = Counter[str]()
        self._held: dict[str, Counter[str]] = defaultdict(Counter)
        self._dominant: dict[str, float] = {}

    def follow(self, is_followed: bool) -> None:
        self._is_followed = is_followed
        self._held.clear()
        self._dominant.clear()
        for pods in self.cluster.pods if is_followed else ():
            for pod in pods.values():
                self.count(pod, 1)

    def node_changed(self, row: int, node: Node | None) -> None:
        self._total -= Counter(self._allocatable.pop(row, {}))  # which drops a name that comes to 0
        if node:
            self._allocatable[row] = node.allocatable
            self._total.update(node.allocatable)
        self._dominant.clear()

    def count(self, pod: Pod, change: int) -> None:
        if self._is_followed:
            held = self._held[pod.namespace]
            held.update({name: change * amount for name, amount in pod.shape.requests.items()})
            self._dominant.pop(pod.namespace, None)
            if not held[PODS]:
                del self._held[pod.namespace]

    def dominant(self, namespace: str) -> float:
        """The namespace's largest share of any one resource. The number of pods does not count as one."""
        if (held := self._held.get(namespace)) is None:
            return 0.0
        if namespace not in self._dominant:
            shared = (name for name in held if name != PODS and self._total[name])
            self._dominant[namespace] = max((held[name] / self._total[name] for name in shared), default=0.0)
        return self._dominant[namespace]


class Orders:
    """Groups of one priority go by their tenant's share, and then by their weight. The least is first."""

    def __init__(self, limits: RunLimits) -> None:
        self.order: QueueOrder = "Arrival"
        self._limits = limits
        self._shares = Shares(limits.cluster)

    def choose(self, order: QueueOrder) -> None:
        self.order = order
        self._shares.follow(order == "DRF")

    def tenant(self, pod: Pod) -> str:
        return pod.namespace if self.order == "DRF" else ""

    def share(self, tenant: str) -> float:
        return self._shares.dominant(tenant) if tenant else 0.0

    def weight(self, pods: Collection[Pod]) -> float:
        if self.order not in ("SJF", "LJF", "MinMin"):
            return 0.0
        cpus = sum(pod.shape.nominal_cpu for pod in pods)
        if self.order == "MinMin":
            return cpus * self._limits.likely_seconds(next(iter(pods)))
        return cpus if self.order == "SJF" else -cpus
