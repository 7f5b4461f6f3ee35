"""The pods that have no node yet, and that our scheduler has a say in."""

import contextlib
from typing import Self

from msgspec import Struct

from green_api import names
from green_api.kube import kinds
from green_api.objects.pod import Pod
from green_api.times import format_time, parse_time
from kubectl_green.cluster import Cluster, Listed

GATED = "SchedulingGated"
UNSEEN = "NotYetSeen"


class Waiter(Struct, rename="camel"):
    namespace: str
    name: str
    reason: str
    message: str
    created: str | None
    planned_start: str | None
    gates: list[str]

    @classmethod
    def of(cls, pod: Pod) -> Self:
        metadata, said = pod.metadata, pod.status.condition("PodScheduled")
        reason, message = (said.reason or UNSEEN, said.message) if said else (UNSEEN, "")
        start = None
        if reason == names.DEFERRED:
            with contextlib.suppress(ValueError, OverflowError):  # its owner can write anything there
                start = format_time(parse_time(metadata.annotations.get(names.PLANNED_START, "")))
        gates = [gate.name for gate in pod.spec.scheduling_gates]
        return cls(
            metadata.namespace, metadata.name, reason, message, metadata.creation_timestamp, start, gates
        )

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


async def find_pending(cluster: Cluster, namespace: str | None) -> Listed[Waiter]:
    """The soonest first."""
    pods, is_cut = await cluster.list(
        kinds.PODS, Pod, namespace, fields="spec.nodeName=,status.phase=Pending"
    )
    ours = [Waiter.of(pod) for pod in pods if _is_ours(pod, cluster.scheduler_name)]
    return Listed(sorted(ours, key=lambda pod: (pod.planned_start or "", pod.key)), is_cut)


def _is_ours(pod: Pod, scheduler_name: str) -> bool:
    has_our_gate = any(gate.name == names.DEFER_GATE for gate in pod.spec.scheduling_gates)
    return (has_our_gate or pod.spec.scheduler_name == scheduler_name) and not pod.metadata.deletion_timestamp
