"""What each queue order makes of a unit. Priority ranks before any of this, and age after."""

from collections.abc import Collection

from green_api.resources.carbon_policy import QueueOrder
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.queue.run_limits import RunLimits
from green_scheduler.core.queue.shares import Shares


class Orders:
    def __init__(self, limits: RunLimits, shares: Shares) -> None:
        self.order: QueueOrder = "Arrival"
        self._limits = limits
        self._shares = shares

    def choose(self, order: QueueOrder) -> None:
        self.order = order
        self._limits.follow(order != "Arrival")
        self._shares.follow(order == "DRF")

    def group(self, pod: Pod) -> str:
        return pod.namespace if self.order == "DRF" else ""

    def share(self, group: str) -> float:
        return self._shares.dominant(group) if group else 0.0

    def weight(self, pods: Collection[Pod]) -> float:
        if self.order not in ("SJF", "LJF", "MinMin"):
            return 0.0
        cpus = sum(pod.shape.nominal_cpu for pod in pods)
        if self.order == "MinMin":
            return cpus * self._limits.likely_seconds(next(iter(pods)))
        return cpus if self.order == "SJF" else -cpus
