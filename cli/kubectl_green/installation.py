"""Reads the state of an installation: its leader, mode, pause and resources, and all that it holds."""

import contextlib
import sys
from collections import Counter
from collections.abc import Container, Iterable
from typing import Literal, NamedTuple, Self

from msgspec import Struct

from green_api import names
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.kinds import Kind
from green_api.leader_report import LeaderReport, read_report
from green_api.objects.node import Node
from green_api.objects.others import ConfigMap, Lease
from green_api.objects.pod import Pod
from green_api.objects.scalable import Custom
from green_api.pause import Pause, config_map_name
from green_api.power_limits import is_bounded, is_limited
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_api.resources.carbon_policy import CarbonPolicy, CarbonPolicySpec, Limits
from green_api.resources.consolidation_policy import ConsolidationPolicy
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile
from green_api.stored.nodes import record_of
from green_api.times import format_time, parse_time
from green_scheduler.core.model.installations import Installations
from green_scheduler.rescue.pods import has_our_gate, waits_for_us
from kubectl_green.cluster import Cluster, ForbiddenError, Listed, UnavailableError, explained
from kubectl_green.formatting import counted, first_few, moment, relative, span
from kubectl_green.kueue import read_kueue

GATED = "SchedulingGated"
UNSEEN = "NotYetSeen"  # The reason that we show until the scheduler has written one.

Configuration = CarbonAwareScaler | CarbonPolicy | ConsolidationPolicy | GridZone | PowerProfile


class Leader(Struct, rename="camel"):
    """Whether a replica of the scheduler is at work, judged by its Lease."""

    state: Literal["Running", "Down", "Absent", "Unknown"]
    message: str
    host: str | None = None  # The name of its pod, if it runs in the cluster.
    version: str | None = None

    @property
    def is_missing(self) -> bool:
        return self.state in ("Down", "Absent")


async def find_leader(cluster: Cluster, now: float) -> Leader:
    return (await find_leader_and_report(cluster, now))[0]


async def find_leader_and_report(cluster: Cluster, now: float) -> tuple[Leader, LeaderReport | None]:
    """Also returns the report on its own health that a live leader writes on the Lease."""
    name, namespace = f"{cluster.scheduler_name}-scheduler", cluster.scheduler_namespace
    try:
        lease = await cluster.get(kinds.LEASES, Lease, name, namespace)
    except UnavailableError as error:
        return Leader("Unknown", str(error)), None
    if lease is None or lease.spec.renew_time is None:
        return Leader("Absent", f"no scheduler has held the lease {namespace}/{name}"), None
    version = lease.metadata.annotations.get(names.RELEASE) or None
    age = max(now - parse_time(lease.spec.renew_time), 0)
    if not lease.spec.holder_identity or age > lease.spec.lease_duration_seconds:
        return Leader("Down", f"no replica has led for {span(age)}", version=version), None
    host = lease.spec.holder_identity.rsplit("_", 1)[0]
    report = read_report(lease.metadata.annotations, lease.spec.renew_time)
    if report and report.fault:
        return Leader(
            "Down", f"the replica {host} leads, but is stuck: {report.fault}", host, version
        ), report
    return Leader("Running", f"{host} leads, and renewed its lease {span(age)} ago", host, version), report


async def find_version(cluster: Cluster) -> str | None:
    """Returns the release of the replica that led last, if it wrote one on the Lease."""
    leader = await find_leader(cluster, await cluster.now())
    if leader.state in ("Absent", "Unknown"):
        raise SetupError(f"cannot tell the scheduler's version: {leader.message}")
    return leader.version


class Mode(Struct, rename="camel"):
    name: Literal["Enforce", "Observe"]
    enforce_namespaces: list[str]  # The scheduler acts in these even in Observe mode.
    reporting_only: bool = False

    def __str__(self) -> str:
        if self.reporting_only:
            return "Reporting only: every pod is observed, and none is placed or changed."
        if self.name == "Enforce":
            return "Enforce: pods may wait and be pinned, and scalers act."
        exceptions = f", except in {first_few(self.enforce_namespaces)}" if self.enforce_namespaces else ""
        return f"Observe: nothing is delayed, pinned or scaled{exceptions}."


async def find_cluster_policy(cluster: Cluster) -> CarbonPolicySpec:
    policy = await cluster.get(kinds.CARBON_POLICIES, CarbonPolicy, "default", cluster.scheduler_namespace)
    return policy.spec if policy else CarbonPolicySpec()


async def find_mode(cluster: Cluster, report: LeaderReport | None) -> Mode:
    if report and report.reporting_only:
        return Mode("Observe", [], reporting_only=True)
    spec = await find_cluster_policy(cluster)
    return Mode(spec.mode or "Enforce", list((spec.limits or Limits()).enforce_namespaces or ()))


async def find_pause(cluster: Cluster, now: float) -> Pause | None:
    """Returns the pause that is in force now, if there is one."""
    name = config_map_name(cluster.scheduler_name)
    found = await cluster.get(kinds.CONFIG_MAPS, ConfigMap, name, cluster.scheduler_namespace)
    return pause if found and (pause := Pause.of(found)).holds_at(now) else None


def describe_pause(pause: Pause, now: float) -> str:
    """For example: `Paused 5m ago, until Thu 06:00 UTC (in 1h55m): incident 42`."""
    since = f" {relative(pause.since, now)}" if pause.since else ""
    until = moment(pause.until, now) if pause.until else "kubectl green resume"
    return f"Paused{since}, until {until}" + (f": {pause.reason}" if pause.reason else ".")


class Readiness(NamedTuple):
    ready: bool | None  # None until the scheduler has seen the present spec.
    reason: str
    message: str


def readiness(resource: Configuration, kind: str = "Ready") -> Readiness:
    """Returns the resource's condition of this kind, unless it was written for an older spec."""
    for condition in resource.status.conditions:
        if condition.type == kind and condition.observed_generation == resource.metadata.generation:
            return Readiness(condition.status == "True", condition.reason, condition.message)
    return Readiness(None, UNSEEN, "The scheduler has not seen its present spec.")


class PendingPod(Struct, rename="camel"):
    """A pod that has no node yet, with the reason that its PodScheduled condition gives."""

    namespace: str
    name: str
    reason: str
    message: str
    created: str | None
    planned_start: str | None
    gates: list[str]

    @classmethod
    def of(cls, pod: Pod) -> Self:
        metadata, condition = pod.metadata, pod.status.condition("PodScheduled")
        reason, message = (condition.reason or UNSEEN, condition.message) if condition else (UNSEEN, "")
        start = None
        if reason == names.DEFERRED:
            # The pod's owner can write anything in an annotation.
            with contextlib.suppress(ValueError, OverflowError):
                start = format_time(parse_time(metadata.annotations.get(names.PLANNED_START, "")))
        gates = [gate.name for gate in pod.spec.scheduling_gates]
        return cls(
            metadata.namespace, metadata.name, reason, message, metadata.creation_timestamp, start, gates
        )

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


async def find_pending(cluster: Cluster, namespace: str | None) -> Listed[PendingPod]:
    """Lists the pending pods that name this scheduler or carry its gate, in order of planned start."""

    def is_managed(pod: Pod) -> bool:
        is_gated = any(gate.name == names.DEFER_GATE for gate in pod.spec.scheduling_gates)
        return is_gated or pod.spec.scheduler_name == cluster.scheduler_name

    unbound = "spec.nodeName=,status.phase=Pending"
    pods, is_cut = await cluster.list(kinds.PODS, Pod, namespace, fields=unbound)
    pending = [PendingPod.of(pod) for pod in pods if is_managed(pod) and not pod.metadata.deletion_timestamp]
    return Listed(sorted(pending, key=lambda pod: (pod.planned_start or "", pod.key)), is_cut)


HeldAs = Literal["waiting", "pinned", "limited", "scaled", "closed", "unadmitted"]

_NOUNS: dict[HeldAs, str] = {
    "waiting": "waiting pod",
    "pinned": "pin",
    "limited": "power limit",
    "scaled": "scaled workload",
    "closed": "node",
    "unadmitted": "Kueue Workload",
}
# A pod with one of these reasons could run now, if the scheduler did not hold it back.
_HELD_BACK = (names.DEFERRED, "Queued")


class Held(Struct, frozen=True, order=True):
    """A pod, workload or node that the scheduler holds. `unadmitted` is for a Workload of Kueue."""

    namespace: str
    kind: str
    name: str
    how: HeldAs


def tally(held: Iterable[Held]) -> str:
    """For example: `2 waiting pods, 1 pin`."""
    counts = Counter(each.how for each in held)
    return ", ".join(counted(counts[how], noun) for how, noun in _NOUNS.items() if counts[how])


async def has_no_lease(cluster: Cluster) -> bool:
    """Whether no scheduler of this name has a Lease in any namespace.

    If it has one in another namespace this raises an error, since a live scheduler would pass for dead.
    """
    try:
        leases = await cluster.list(
            kinds.LEASES, Custom, fields=f"metadata.name={cluster.scheduler_name}-scheduler"
        )
    except ForbiddenError:
        return False
    namespaces = [lease.metadata.namespace for lease in leases.items]
    if namespaces and cluster.scheduler_namespace not in namespaces:
        hint = f"add --scheduler-namespace {namespaces[0]}"
        raise SetupError(f"the scheduler is not in {cluster.scheduler_namespace}; {hint}")
    return not namespaces


async def is_main(cluster: Cluster) -> bool:
    """Whether this installation is the one that owns the gates, Kueue's Workloads and the scalers.

    A cluster may have several, and only one does. A user who may not list Leases is told yes.
    """
    installations = Installations(cluster.scheduler_name, cluster.scheduler_namespace)
    if cluster.scheduler_name != names.SCHEDULER_NAME:
        with contextlib.suppress(ForbiddenError):
            leases = await cluster.list(kinds.LEASES, Lease, fields="metadata.namespace!=kube-node-lease")
            for lease in leases.items:
                installations.set_lease(lease.metadata.key, lease)
    return installations.is_main


async def select_waiting(cluster: Cluster, pods: Iterable[Pod]) -> list[Pod]:
    """Keeps the pods that wait for this installation: to be bound, or to have its gate lifted."""
    name, has_gates = cluster.scheduler_name, await is_main(cluster)
    return [pod for pod in pods if waits_for_us(pod, name) and (has_gates or pod.spec.scheduler_name == name)]


async def find_all_held(cluster: Cluster, released: Container[Held] = ()) -> list[Held]:
    waiting = [*await find_waiting(cluster, released), *await find_unadmitted(cluster)]
    nodes = await _find_held_nodes(cluster)
    return sorted([*waiting, *await _find_held_running(cluster), *await find_scaled(cluster), *nodes])


async def find_waiting(cluster: Cluster, released: Container[Held] = ()) -> list[Held]:
    """Lists the pods that are held back. One of `released` still counts if its Binding then failed."""

    def is_held_back(pod: Pod) -> bool:
        reason = condition.reason if (condition := pod.status.condition("PodScheduled")) else None
        has_failed = reason == "SchedulerError" and _held(pod, "waiting") in released
        return has_our_gate(pod) or reason in _HELD_BACK or has_failed

    pods = await select_waiting(cluster, await _pods(cluster, "spec.nodeName="))
    return [_held(pod, "waiting") for pod in pods if is_held_back(pod)]


async def find_unadmitted(cluster: Cluster) -> list[Held]:
    """Lists Kueue's Workloads that wait for us. There are none for a user who may not list them."""
    state = None
    with contextlib.suppress(UnavailableError):
        state = await read_kueue(cluster, None) if await is_main(cluster) else None
    held = (each.workload.metadata for each in (state.holds if state else ()) if each.release)
    return list({Held(each.namespace, "Workload", each.name, "unadmitted") for each in held})


async def find_scaled(cluster: Cluster) -> list[Held]:
    from green_scheduler.rescue.give_back import find_held  # It loads kopf, which few commands need.

    if not await is_main(cluster):
        return []
    limits = (await find_cluster_policy(cluster)).limits or Limits()
    with explained("list", Kind("", "scaled workloads"), None):
        targets = await find_held(cluster.client, limits.scalable_kinds or ())
    return [Held(each.ref.namespace, each.ref.kind, each.ref.name, "scaled") for each in targets]


async def _find_held_nodes(cluster: Cluster) -> list[Held]:
    """The nodes that have bounds, or a record of consolidation, which even a booting one has."""
    nodes, is_ours = (await cluster.list(kinds.NODES, Node, most=sys.maxsize)).items, await is_main(cluster)
    closed = (Held("", "Node", node.metadata.name, "closed") for node in nodes if is_ours and record_of(node))
    bounded = (node.metadata.name for node in nodes if is_bounded(node, cluster.scheduler_name))
    return [*closed, *(Held("", "Node", name, "limited") for name in bounded)]


async def _find_held_running(cluster: Cluster) -> list[Held]:
    pods = await _pods(cluster, f"spec.nodeName!=,spec.schedulerName={cluster.scheduler_name}")
    pinned = (_held(pod, "pinned") for pod in pods if pod.metadata.annotations.get(names.CPUS))
    return [*pinned, *(_held(pod, "limited") for pod in pods if is_limited(pod, cluster.scheduler_name))]


async def _pods(cluster: Cluster, fields: str) -> list[Pod]:
    not_ended = "status.phase!=Succeeded,status.phase!=Failed"
    return (await cluster.list(kinds.PODS, Pod, fields=f"{fields},{not_ended}", most=sys.maxsize)).items


def _held(pod: Pod, how: HeldAs) -> Held:
    return Held(pod.metadata.namespace, "Pod", pod.metadata.name, how)
