"""Records when a replay's nodes are off, and plays the autoscaler of a pool that we do not switch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from green_api.objects.node import Node
from green_api.objects.pod import Pod
from green_api.resources.consolidation_policy import ConsolidationPolicy
from green_api.stored.nodes import record_of
from green_api.times import parse_duration
from green_scheduler.core.model import consolidation, decisions
from green_scheduler.core.model.requests import PODS, amounts
from green_scheduler.core.model.selectors import Requirement, matches
from green_sim.replay.cluster import SimulatedCluster

# These two are Cluster Autoscaler's defaults: how long a node must be unneeded, and how often it looks.
REMOVAL_SECONDS = 600.0
_SCAN_SECONDS = 10.0
# How long an autoscaler's new node takes to be Ready, unless the CarbonPolicy's nodeBootTime says.
NEW_NODE_SECONDS = 300.0


@dataclass
class Outage:
    """A time in which a node is off, and then boots. Both last for ever unless it is woken."""

    node: int
    is_removed: bool  # by an autoscaler, so that it draws no standby power either
    off: float
    on: float = math.inf
    ready: float = math.inf


@dataclass
class PowerLog:
    pooled: list[int] = field(default_factory=list)  # the nodes that a ConsolidationPolicy may take away
    outages: list[Outage] = field(default_factory=list)
    moves: list[float] = field(default_factory=list)  # the time of each eviction


class NodePower:
    """It must see each decision before the cluster carries that out."""

    def __init__(self, cluster: SimulatedCluster, nodes: Sequence[Node], new_node_time: str | None) -> None:
        self.log = PowerLog()
        self._cluster = cluster
        self._nodes = {node.metadata.name: node for node in nodes}  # as they are when they are new
        self._numbers = {name: number for number, name in enumerate(self._nodes)}
        self._new_node_seconds = parse_duration(new_node_time) if new_node_time else NEW_NODE_SECONDS
        self._boot_seconds: dict[str, float] = {}
        self._outages: dict[str, Outage] = {}  # each node's latest
        self._unschedulable: dict[str, None] = {}  # the keys of pods
        self._is_scanning = False
        cluster.machines.on_switched = self._switched

    def enforce(self, policies: Sequence[ConsolidationPolicy]) -> None:
        for policy in policies:
            self._cluster.put(policy)
        for review in self._cluster.engine.consolidation_plan(self._cluster.now):
            power = review.policy.spec.power
            for name in (verdict.node for verdict in review.verdicts if not review.hands_off):
                self._boot_seconds[name] = (
                    parse_duration(power.boot_time) if power else self._new_node_seconds
                )
                self.log.pooled.append(self._numbers[name])

    def note(self, decision: decisions.Decision) -> None:
        cluster = self._cluster
        match decision:
            case consolidation.Evict():
                self.log.moves.append(cluster.now)
            case consolidation.SetNodeRecord(name, _, record) if record and record.state == "Empty":
                cluster.call_at(cluster.now + REMOVAL_SECONDS, partial(self._remove, name, record.since))
            case decisions.Hold(pod, "Unschedulable") if self.log.pooled:
                self._unschedulable[pod.key] = None
                self._scan_soon()

    def _switched(self, name: str, is_on: bool, *, is_removed: bool = False) -> None:
        now = self._cluster.now
        if is_on:
            self._outages[name].on, self._outages[name].ready = now, now + self._boot_seconds[name]
            return
        self._outages[name] = Outage(self._numbers[name], is_removed, now)
        self.log.outages.append(self._outages[name])

    # The autoscaler. It removes a node that we have left empty, and adds it again for pods that fit nowhere.

    def _remove(self, name: str, empty_since: float) -> None:
        node = self._cluster.get("Node", name)
        if node and (record := record_of(node)) and (record.state, record.since) == ("Empty", empty_since):
            self._cluster.remove("Node", name)
            self._switched(name, is_on=False, is_removed=True)
            self._scan_soon()

    def _scan_soon(self) -> None:
        if not self._is_scanning:
            self._is_scanning = True
            self._cluster.call_at(self._cluster.now + _SCAN_SECONDS, self._scan)

    def _scan(self) -> None:
        """Seats the pending pods on the nodes that are booting, and then on those that it must add."""
        cluster, self._is_scanning = self._cluster, False
        pods = (cluster.get("Pod", key) for key in self._unschedulable)
        pending = [pod for pod in pods if pod and not pod.spec.node_name]
        self._unschedulable = dict.fromkeys(pod.metadata.key for pod in pending)
        absent = [name for name in self._outages if cluster.get("Node", name) is None]
        absent.sort(key=lambda name: self._outages[name].on)
        free = {name: dict(amounts(self._nodes[name].status.allocatable)) for name in absent}
        for pod in pending if absent else ():
            wanted = {**amounts(pod.spec.containers[0].resources.requests), PODS: 1}
            for name, room in free.items():
                if all(room.get(each, 0) >= wanted[each] for each in wanted) and self._suits(name, pod):
                    room.update({each: room.get(each, 0) - amount for each, amount in wanted.items()})
                    self._add(name)
                    break

    def _suits(self, name: str, pod: Pod) -> bool:
        """A replayed pod has no toleration, and at most one term of node affinity."""
        node, affinity = self._nodes[name], pod.spec.affinity and pod.spec.affinity.node_affinity
        terms = affinity.required.node_selector_terms if affinity and affinity.required else ()
        expressions = (each for term in terms or () for each in term.match_expressions)
        selector = tuple(Requirement(each.key, each.operator, each.values) for each in expressions)
        is_open = all(taint.effect == "PreferNoSchedule" for taint in node.spec.taints)
        return is_open and matches(selector, node.metadata.labels)

    def _add(self, name: str) -> None:
        if (outage := self._outages[name]).on == math.inf:
            self._switched(name, is_on=True)
            self._cluster.call_at(outage.ready, partial(self._join, name))

    def _join(self, name: str) -> None:
        self._cluster.put(self._nodes[name])
        self._scan_soon()  # Other pods may take the room that it was added for.
