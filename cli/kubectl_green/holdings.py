"""Finds what the scheduler holds in the whole cluster: waiting pods, pins and scaled workloads."""

import contextlib
import sys
from collections import Counter
from collections.abc import Container, Iterable
from typing import Literal

from msgspec import Struct

from green_api import names
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.kinds import Kind
from green_api.objects.others import Lease
from green_api.objects.pod import Pod
from green_api.objects.scalable import Custom
from green_api.resources.carbon_policy import Limits
from green_scheduler.core.model.installations import Installations
from green_scheduler.rescue.give_back import find_held
from green_scheduler.rescue.pods import has_our_gate, waits_for_us
from kubectl_green.cluster import Cluster, ForbiddenError, explained
from kubectl_green.formatting import counted
from kubectl_green.installation import find_cluster_policy

HeldAs = Literal["waiting", "pinned", "scaled"]

_NOUNS: dict[HeldAs, str] = {"waiting": "waiting pod", "pinned": "pin", "scaled": "scaled workload"}
# A pod with one of these reasons could run now, if the scheduler did not hold it back.
_HELD_BACK = (names.DEFERRED, "Queued")


class Held(Struct, frozen=True, order=True):
    """A pod or workload that the scheduler keeps waiting, pinned or scaled."""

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


async def _is_main(cluster: Cluster) -> bool:
    """Whether this installation is the one that owns the gate and the scalers.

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
    name, has_gates = cluster.scheduler_name, await _is_main(cluster)
    return [pod for pod in pods if waits_for_us(pod, name) and (has_gates or pod.spec.scheduler_name == name)]


async def find_all(cluster: Cluster, released: Container[Held] = ()) -> list[Held]:
    waiting = await find_waiting(cluster, released)
    return sorted([*waiting, *await _find_pinned(cluster), *await find_scaled(cluster)])


async def find_waiting(cluster: Cluster, released: Container[Held] = ()) -> list[Held]:
    """Lists the pods that are held back. One of `released` still counts if its Binding then failed."""

    def is_held_back(pod: Pod) -> bool:
        reason = condition.reason if (condition := pod.status.condition("PodScheduled")) else None
        has_failed = reason == "SchedulerError" and _held(pod, "waiting") in released
        return has_our_gate(pod) or reason in _HELD_BACK or has_failed

    pods = await select_waiting(cluster, await _pods(cluster, "spec.nodeName="))
    return [_held(pod, "waiting") for pod in pods if is_held_back(pod)]


async def find_scaled(cluster: Cluster) -> list[Held]:
    if not await _is_main(cluster):
        return []
    limits = (await find_cluster_policy(cluster)).limits or Limits()
    with explained("list", Kind("", "scaled workloads"), None):
        targets = await find_held(cluster.client, limits.scalable_kinds or ())
    return [Held(each.ref.namespace, each.ref.kind, each.ref.name, "scaled") for each in targets]


async def _find_pinned(cluster: Cluster) -> list[Held]:
    pods = await _pods(cluster, f"spec.nodeName!=,spec.schedulerName={cluster.scheduler_name}")
    return [_held(pod, "pinned") for pod in pods if pod.metadata.annotations.get(names.CPUS)]


async def _pods(cluster: Cluster, fields: str) -> list[Pod]:
    not_ended = "status.phase!=Succeeded,status.phase!=Failed"
    return (await cluster.list(kinds.PODS, Pod, fields=f"{fields},{not_ended}", most=sys.maxsize)).items


def _held(pod: Pod, how: HeldAs) -> Held:
    return Held(pod.metadata.namespace, "Pod", pod.metadata.name, how)
