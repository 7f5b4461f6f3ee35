"""Everything that the engine knows of the cluster, in one place for plugins and controllers to read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf

from green_api.objects import pod as api
from green_api.objects.others import BudgetStatus, PodDisruptionBudget, Service
from green_scheduler.core.cache.capacity import Allocation, Capacity
from green_scheduler.core.cache.cluster import Cluster, Index
from green_scheduler.core.cache.columns import Categories
from green_scheduler.core.cache.devices import Devices
from green_scheduler.core.cache.gpu_claims import GpuClaims, NodeSlices
from green_scheduler.core.cache.owners import Owners
from green_scheduler.core.cache.pod_counts import PodCountIndex
from green_scheduler.core.cache.policies import Policies
from green_scheduler.core.cache.pools import Pools
from green_scheduler.core.cache.run_times import RunTimes
from green_scheduler.core.cache.selector_index import SelectorIndex
from green_scheduler.core.cache.timeline import Occupancy
from green_scheduler.core.model.devices import device_claims_of
from green_scheduler.core.model.installations import Installations
from green_scheduler.core.model.node import Mask, Node, Taint
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.selectors import Selector, equal_to, label_selector, matches
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.shape import Shape, Shapes


class Cache:
    """`scheduling.event_handlers` keeps it current."""

    def __init__(
        self, scheduler_name: str, namespace: str, *, is_rescue: bool = False, reports_only: bool = False
    ) -> None:
        self.cluster = cluster = Cluster()
        self.pods: dict[str, Pod] = {}  # every scheduler's pods that have not ended, by namespace/name
        self.devices = Devices()
        self.node_slices = NodeSlices()
        self.gpu_claims = GpuClaims(self.devices, self.node_slices)
        self._shapes = Shapes()
        self.capacity = Capacity(cluster)
        self.allocation = Allocation(cluster)
        self.occupancy = Occupancy(cluster, self.capacity)  # Deferral fills it.
        self.taints = NodeTaints(cluster)
        self.pod_counts = PodCountIndex(cluster)
        self.services = Services()
        self.disruption_budgets = DisruptionBudgets()
        self.owners = Owners()
        self.run_times = RunTimes()
        self.policies = Policies(namespace, self.run_times, is_rescue=is_rescue, reports_only=reports_only)
        self.pools = Pools(cluster, self.policies)
        self.installations = Installations(scheduler_name, namespace)

    def pod(self, key: str, uid: str) -> Pod | None:
        """None if the pod is gone, even if another has taken its name."""
        return pod if (pod := self.pods.get(key)) and pod.uid == uid else None

    def shape_of(self, seen: api.Pod) -> Shape:
        """The shape of a pod, or of a template for one, with the GPUs of its ResourceClaims."""
        shape = self._shapes.of(seen)
        if not seen.spec.resource_claims:
            return shape
        pod = self.pod(seen.metadata.key, seen.metadata.uid)
        return self._shapes.with_gpus(
            shape, self.gpu_claims.of(device_claims_of(seen), seen.spec.node_name, pod)
        )

    def recounted_shape(self, pod: Pod) -> Shape:
        """The pod's shape, by what is now known of its ResourceClaims."""
        node = self.cluster.names[pod.row] if pod.bound else ""
        return self._shapes.with_gpus(pod.shape, self.gpu_claims.of(pod.device_claims, node, pod))

    def settings_of(self, pod: Pod, now: float) -> Settings:
        """The pod's settings, by those of its owners that are known without asking the API server."""
        return self.policies.settings(pod, self.owners.chain(pod, now, fetch_missing=False))


class NodeTaints(Index):
    """The taints that keep pods off each node: NoSchedule and NoExecute."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._taints = Categories[tuple[Taint, ...]](cluster.table)
        self._when_open = Categories[tuple[Taint, ...]](cluster.table)

    def node_changed(self, row: int, node: Node | None) -> None:
        self._taints.set(row, _hard(node.taints) if node else None)
        self._when_open.set(row, _hard(node.taints_when_open) if node else None)

    def untolerated(self, shape: Shape, *, when_open: bool = False) -> Mask:
        """The nodes with a taint that such a pod does not tolerate, now or once we have opened them."""
        column = self._when_open if when_open else self._taints
        return self.cluster.remember(
            ("taints", when_open, shape.tolerations),
            lambda: column.where(lambda taints: not all(map(shape.tolerates, taints))),
        )


def _hard(taints: tuple[Taint, ...]) -> tuple[Taint, ...] | None:
    return tuple(taint for taint in taints if taint.effect != "PreferNoSchedule") or None


class _PodSelectors:
    """The selectors of one kind of object, each of which selects pods in the object's own namespace."""

    def __init__(self) -> None:
        self._selectors: dict[str, Selector] = {}
        self._index = SelectorIndex[str]()

    def _set_selector(self, key: str, selector: Selector | None) -> None:
        self._selectors.pop(key, None)
        self._index.discard(key)
        if selector is not None:
            self._selectors[key] = selector
            self._index.add(key, selector, (key.partition("/")[0],))

    def selecting(self, namespace: str, labels: Mapping[str, str]) -> dict[str, Selector]:
        """The selectors that select such a pod, by the key of each one's object."""
        return {
            key: self._selectors[key]
            for key in self._index.candidates(labels, namespace)
            if key.startswith(f"{namespace}/") and matches(self._selectors[key], labels)
        }


# These give each run a Service for its own use, such as Spark's web UI.
_BATCH_KINDS = ("RayCluster", "RayJob", "SparkApplication")


class Services(_PodSelectors):
    def __init__(self) -> None:
        super().__init__()
        self._internal = set[str]()  # those by which the pods of a batch run may find each other

    def set(self, key: str, service: Service | None) -> None:
        self._set_selector(key, None)
        self._internal.discard(key)
        if service and service.spec.selector:
            self._set_selector(key, equal_to(service.spec.selector))
            owner = service.metadata.controller
            if service.spec.cluster_ip == "None" or (owner and owner.kind in _BATCH_KINDS):
                self._internal.add(key)

    def served_by(self, namespace: str, labels: Mapping[str, str], *, is_batch: bool) -> str | None:
        """The name of a Service whose clients would wait for such a pod.

        A headless Service fronts a server such as a database, but only gives a batch pod a name in DNS.
        """
        keys = (key for key in self.selecting(namespace, labels) if not (is_batch and key in self._internal))
        return min((key.partition("/")[2] for key in keys), default=None)


@dataclass(slots=True)
class Budget:
    name: str
    status: BudgetStatus
    stepped_at: float  # when a scaler last shrank a workload that it covers, which its status shows late


class DisruptionBudgets(_PodSelectors):
    def __init__(self) -> None:
        super().__init__()
        self.by_key: dict[str, Budget] = {}

    def set(self, key: str, seen: PodDisruptionBudget | None) -> None:
        self._set_selector(key, label_selector(seen.spec.selector) if seen else None)
        before = self.by_key.pop(key, None)
        if seen:
            self.by_key[key] = Budget(seen.metadata.name, seen.status, before.stepped_at if before else -inf)

    def violating(self, pods: Sequence[Pod]) -> list[Pod]:
        """The pods whose eviction would break a budget, if all were evicted in this order.

        A pod whose eviction has failed counts as one of them, so that it is a victim only as a last resort.
        """
        budgets, spent = self.by_key, Counter[str]()
        violating = []
        for pod in pods:
            # To kube-scheduler, an empty selector protects no pod, and a pod without labels is not protected.
            keys = [key for key, selector in self.selecting(pod.namespace, pod.labels).items() if selector]
            keys = [key for key in keys if pod.labels and pod.name not in budgets[key].status.disrupted_pods]
            spent.update(keys)
            is_over = any(spent[key] > budgets[key].status.disruptions_allowed for key in keys)
            if is_over or pod.eviction_failed:
                violating.append(pod)
        return violating
