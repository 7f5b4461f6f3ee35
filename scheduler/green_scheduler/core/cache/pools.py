"""The pools of nodes that ConsolidationPolicies select, and which of their nodes are closed."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from green_api.resources.consolidation_policy import ConsolidationPolicy
from green_api.stored.nodes import ASLEEP
from green_api.times import parse_duration
from green_scheduler.core.cache.cluster import Cluster, Index
from green_scheduler.core.cache.policies import Policies
from green_scheduler.core.cache.timeline import expected_ends
from green_scheduler.core.model.node import KARPENTER_POOL, Floats, Mask, Node
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import Common, Reason
from green_scheduler.core.model.selectors import Requirement, Selector, label_selector

# A node that is woken for deferred work is open this long before the work is due.
WAKE_MARGIN_SECONDS = 10.0


@dataclass(frozen=True, eq=False)
class Pool:
    policy: ConsolidationPolicy

    @property
    def name(self) -> str:
        return self.policy.metadata.name

    @cached_property
    def selector(self) -> Selector:
        """Karpenter consolidates its own nodes, so they count only if the policy asks for them by name."""
        stated = label_selector(self.policy.spec.node_selector)
        if any(each.key.startswith("karpenter.sh/") for each in stated):
            return stated
        return (*stated, Requirement(KARPENTER_POOL, "DoesNotExist"))

    @cached_property
    def after(self) -> float:
        return parse_duration(self.policy.spec.after)

    @property
    def has_power(self) -> bool:
        return self.policy.spec.power is not None

    @cached_property
    def boot_seconds(self) -> float:
        return parse_duration(power.boot_time) if (power := self.policy.spec.power) else 0.0


class Pools(Index):
    """Callers must not change the masks."""

    def __init__(self, cluster: Cluster, policies: Policies) -> None:
        super().__init__(cluster)
        self._policies = policies
        self.by_name: dict[str, Pool] = {}  # in order of name
        self._closed = cluster.table.column(np.bool_)
        self._asleep = cluster.table.column(np.bool_)
        self._failing = cluster.table.column(np.bool_)
        self._yielded = cluster.table.column(np.bool_)
        self._usable = cluster.table.column(np.bool_)
        self._kept = cluster.table.column(np.bool_)
        self._woken_at = cluster.table.column(np.float64, np.inf)
        self._last_end = cluster.table.column(np.float64, -np.inf)
        self._stale: set[int] = set()  # the rows whose last end must be worked out again
        self.failures = 0  # rises whenever a node is found to be failing

    def replace(self, policies: Iterable[ConsolidationPolicy]) -> None:
        ordered = sorted(policies, key=lambda policy: policy.metadata.name)
        self.by_name = {policy.metadata.name: Pool(policy) for policy in ordered}
        self._stale = set(self.cluster.row_of.values()) if self.by_name else set()
        self.cluster.forget()

    def node_changed(self, row: int, node: Node | None) -> None:
        record = node and node.record
        is_asleep = bool(record and record.state in ASLEEP)
        self._closed.values[row] = bool(record and record.is_closed)
        self._asleep.values[row] = is_asleep
        self._failing.values[row] &= is_asleep
        is_leaving = node is None or node.cordoned or node.is_being_removed
        self._usable.values[row] = not is_leaving and (is_asleep or bool(node and node.is_ready))
        self._kept.values[row] = node is not None and (node.is_control_plane or bool(node.keep_mark))
        self._woken_at.values[row] = record.since if record and record.state == "Waking" else np.inf

    def count(self, pod: Pod, change: int) -> None:
        if self.by_name:
            self._stale.add(pod.row)

    def end_changed(self, pod: Pod) -> None:
        """A placed pod has a new `expected_end`."""
        self.count(pod, 0)

    def set_failing(self, row: int) -> None:
        """The node was to wake and has not. Nothing counts on it until it is open again."""
        self.failures += not self._failing.values[row]
        self._failing.values[row] = True

    def set_yielded(self, row: int, is_yielded: bool) -> None:
        self._yielded.values[row] = is_yielded

    def hands_off(self, pool: Pool) -> Reason | None:
        """Why the pool's nodes must all be open, if they must."""
        if self._policies.is_paused:
            return Common.PAUSED()
        if pool.policy.metadata.deletion_timestamp:
            return Common.DELETING()
        if pool.policy.spec.mode == "Observe" or self._policies.cluster_observes(""):
            return Common.OBSERVING()
        return None

    def members(self, pool: Pool) -> Mask:
        return self._members()[pool.name]

    def pool_of(self, row: int) -> Pool | None:
        return next((self.by_name[name] for name, nodes in self._members().items() if nodes[row]), None)

    def _members(self) -> dict[str, Mask]:
        def compute() -> dict[str, Mask]:
            first = self.cluster.first_match([pool.selector for pool in self.by_name.values()])
            return {name: first == position for position, name in enumerate(self.by_name)}

        return self.cluster.remember("pools", compute)

    @property
    def closed(self) -> Mask:
        """The nodes that we have closed to pods, whether they are draining, empty, off or waking."""
        return self._closed.values

    @property
    def asleep(self) -> Mask:
        """The closed nodes that must boot before they can take a pod."""
        return self._asleep.values

    @property
    def yielded(self) -> Mask:
        """The nodes that have just opened, and that our pods leave to another scheduler's for a moment."""
        return self._yielded.values

    def running(self) -> Mask:
        """The nodes, in a pool or not, that are open and Ready, and that nobody is taking away."""
        return self._usable.values & ~self._closed.values

    def wakeable(self) -> Mask:
        """The closed nodes that can be brought back."""
        return self._usable.values & self._closed.values & ~self._failing.values

    def lost(self) -> Mask:
        """The closed nodes that cannot be counted on to come back."""
        return self._closed.values & ~self.wakeable()

    def booted_at(self) -> Floats:
        """When each node that is booting should be open. It is infinity for any other, and for a lost one."""
        return np.where(self.wakeable(), self._woken_at.values + self.boot_seconds(), np.inf)

    def empty_at(self, now: float) -> Floats:
        """When each node could be closed, if no further pod came. That is `now` if it is empty or closed.

        It is infinity for a node that is not consolidated, or that has a pod with no expected end.
        """
        for row in self._stale:
            pods = (pod for pod in self.cluster.pods[row].values() if not pod.belongs_to_node)
            self._last_end.values[row] = max((pod.expected_end for pod in pods), default=-math.inf)
        self._stale.clear()
        ends = self._last_end.values
        ends = np.where(self._closed.values | (ends == -np.inf), now, expected_ends(ends, now))
        return np.where(self.consolidated() & ~self._kept.values, ends, np.inf)

    def consolidated(self) -> Mask:
        """The nodes that are closed once they are unneeded."""

        def compute() -> Mask:
            nodes = self.cluster.table.mask()
            for pool in self.by_name.values():
                if not self.hands_off(pool):
                    nodes |= self.members(pool)
            return nodes

        return self.cluster.remember("consolidated", compute)

    def boot_seconds(self) -> Floats:
        """How long each node takes to boot. It is 0 for one that we do not switch off."""
        return self.cluster.remember("boot seconds", lambda: self.by_row(lambda pool: pool.boot_seconds))

    def by_row(self, value: Callable[[Pool], float]) -> Floats:
        """Gives each node its pool's value, or 0 if it is in none."""
        values = np.zeros(self.cluster.table.size)
        for pool in self.by_name.values():
            values[self.members(pool)] = value(pool)
        return values
