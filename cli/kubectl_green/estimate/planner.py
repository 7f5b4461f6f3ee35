"""Asks the engine's own consolidation planner which nodes could go, if some pods were changed or gone.

One engine serves every question: the pods that differ are shown to it again, and each plan is kept. A plan
takes time for each pod. So a large cluster is planned on a sample of its nodes, and each other node shares
the fate of a sampled one that is like it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from green_api.kube import kinds
from green_api.objects import node as api
from green_api.objects.pod import Pod
from green_api.objects.workload import Workload
from green_api.resources.consolidation_policy import ConsolidationPolicy
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.consolidation import NodeVerdict
from green_scheduler.core.model.events import ContainersMeasured, Event, PodGone, UsageKnown
from green_scheduler.core.model.node import ARCHITECTURE, INSTANCE_TYPE, KARPENTER_POOL, REGION, Node
from green_scheduler.core.model.selectors import label_selector
from green_scheduler.operator.inputs.watches import WORKLOADS
from kubectl_green.rightsize.freed import supposed_policies
from kubectl_green.snapshot import Snapshot

MAX_PLANNED_PODS = 6000
# Nodes that differ in one of these labels never stand for one another.
_KIND_LABELS = (
    INSTANCE_TYPE,
    REGION,
    "topology.kubernetes.io/zone",
    ARCHITECTURE,
    KARPENTER_POOL,
)
_REPLICATED = ("ReplicaSet", "ReplicationController", "StatefulSet")


@dataclass(frozen=True, eq=False)
class PodChange:
    keys: Collection[str]  # of the pods that it changes
    apply: Callable[[Pod], Pod | None]  # None takes the pod away


class Planned(NamedTuple):
    verdict: NodeVerdict
    policy: ConsolidationPolicy


class Planner:
    def __init__(
        self,
        snapshot: Snapshot,
        nodes: Sequence[api.Node],
        requested_cpus: Mapping[str, float],
        pod_count: int,
        events: Sequence[Event],
    ) -> None:
        """`requested_cpus` is by node. `events` tell of the pods' use, and are repeated after each change."""
        self.policies = snapshot.policies or supposed_policies()
        self.one_in = math.ceil(pod_count / MAX_PLANNED_PODS) or 1  # how many nodes a planned one stands for
        self._snapshot, self._events = snapshot, events
        self._twins = _twins(_with_gpus(snapshot, nodes), requested_cpus, self.one_in, self.policies)
        self._nodes = [node for node in nodes if self._twins[node.metadata.name] == node.metadata.name]
        self._shown: tuple[PodChange, ...] = ()
        self._plans: dict[tuple[PodChange, ...], dict[str, Planned]] = {}

    @cached_property
    def pods(self) -> dict[str, Pod]:
        """By key, the pods that the plans have. A sample has its share of those that wait for a node."""
        return {
            pod.metadata.key: pod
            for number, pod in enumerate(self._snapshot.pods())
            if (self._twins.get(on) == on if (on := pod.spec.node_name) else number % self.one_in == 0)
        }

    def plan(self, changes: tuple[PodChange, ...]) -> Mapping[str, Planned]:
        """What the engine says of each node that is in a pool, once these changes are made."""
        if changes not in self._plans:
            self._show(changes)
            planned = {
                verdict.node: Planned(verdict, review.policy)
                for review in self._engine.consolidation_plan(self._snapshot.now)
                for verdict in review.verdicts
            }
            self._plans[changes] = {name: planned[to] for name, to in self._twins.items() if to in planned}
        return self._plans[changes]

    def _show(self, changes: tuple[PodChange, ...]) -> None:
        engine, differing = self._engine, set(changes) ^ set(self._shown)
        for key, pod in self.pods.items():
            if any(key in change.keys for change in differing):
                changed: Pod | None = pod
                for change in changes:
                    changed = change.apply(changed) if changed and key in change.keys else changed
                engine.apply(changed or PodGone(key))
        for event in self._sampled_events:
            engine.apply(event)
        self._shown = changes

    @cached_property
    def _sampled_events(self) -> list[Event]:
        return [_only_of(self.pods, event) for event in self._events]

    @cached_property
    def _engine(self) -> Engine:
        snapshot = self._snapshot.with_objects(kinds.NODES, api.Node, self._nodes)
        if self.one_in > 1:
            snapshot = _with_only(snapshot, self.pods)
        return snapshot.engine(_scaled_down(policy, self.one_in) for policy in self.policies)


def _with_gpus(snapshot: Snapshot, nodes: Sequence[api.Node]) -> Iterable[Node]:
    """The nodes, each with the GPUs of its ResourceSlices."""
    engine = snapshot.of_nodes([]).engine()
    return (Node.of(each).with_claimable(engine.claimable_gpus(each.metadata.name)) for each in nodes)


def _twins(
    nodes: Iterable[Node],
    requested_cpus: Mapping[str, float],
    one_in: int,
    policies: Iterable[ConsolidationPolicy],
) -> dict[str, str]:
    """For each node, the sampled one that stands for it: of its kind and pool, and about as full."""
    keys = [*_KIND_LABELS, *(r.key for each in policies for r in label_selector(each.spec.node_selector))]
    alike = defaultdict[object, list[str]](list)
    for node in nodes:
        state = node.record and node.record.state, node.cordoned, node.is_ready, node.keep_mark
        alike[(*map(node.labels.get, keys), node.cpus, node.gpus.cards, node.taints, state)].append(node.name)
    twins: dict[str, str] = {}
    for names in alike.values():
        names.sort(key=lambda name: (requested_cpus.get(name, 0), name))
        for first in range(0, len(names), one_in):
            group = names[first : first + one_in]
            twins |= dict.fromkeys(group, group[len(group) // 2])
    return twins


def _only_of(keys: Collection[str], event: Event) -> Event:
    """The event without the use of other pods, which an engine would only look up and pass over."""
    if isinstance(event, UsageKnown):
        return event._replace(cpus={key: event.cpus[key] for key in keys if key in event.cpus})
    if isinstance(event, ContainersMeasured):
        return event._replace(pods={key: event.pods[key] for key in keys if key in event.pods})
    return event


def _scaled_down(policy: ConsolidationPolicy, one_in: int) -> ConsolidationPolicy:
    spec = policy.spec.model_copy(update={"min_nodes": math.ceil(policy.spec.min_nodes / one_in)})
    return policy.model_copy(update={"spec": spec})


def _with_only(snapshot: Snapshot, sampled: Mapping[str, Pod]) -> Snapshot:
    """Leaves out the other pods, in such a way that the sampled ones may move just as they could before.

    A pod stays where it is if it is its owner's only replica, or if some replica is not Ready. So each owner
    is made to want as many fewer replicas as it loses Ready ones, and a last replica gets one sibling, on a
    node that the engine does not have.
    """
    kept = Counter(owner.uid for pod in sampled.values() if (owner := pod.metadata.controller))
    pods, lost = list(sampled.values()), Counter[str]()
    for pod in snapshot.pods():
        owner, ready = pod.metadata.controller, pod.status.condition("Ready")
        if not (owner and owner.kind in _REPLICATED and owner.uid in kept) or pod.metadata.key in sampled:
            continue
        if ready and ready.status == "True" and kept[owner.uid] == 1:
            kept[owner.uid] += 1
            pods.append(replace(pod, spec=replace(pod.spec, node_name="(not sampled)")))
        elif ready and ready.status == "True":
            lost[owner.uid] += 1
    snapshot = snapshot.with_objects(kinds.PODS, Pod, pods)
    for kind in map(WORKLOADS.__getitem__, _REPLICATED):
        owners = [
            replace(each, spec=replace(each.spec, replicas=each.spec.replicas - lost[each.metadata.uid]))
            for each in snapshot.objects(kind, Workload)
            if each.metadata.uid in kept
        ]
        snapshot = snapshot.with_objects(kind, Workload, owners)
    return snapshot
