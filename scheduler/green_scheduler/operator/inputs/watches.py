"""The built-in kinds that the engine follows."""

from collections.abc import Callable
from typing import Any

from green_api.kube import kinds
from green_api.kube.client import Client
from green_api.kube.kinds import Kind
from green_api.kube.watch import Watch
from green_api.objects.node import Node
from green_api.objects.others import Workload
from green_api.objects.pod import Pod
from green_scheduler.core.events import Event, NodeGone, PodGone, WorkloadSeen
from green_scheduler.operator.inputs.agent_directory import AgentDirectory

_WORKLOADS = {
    "CronJob": kinds.CRON_JOBS,
    "DaemonSet": kinds.DAEMON_SETS,
    "Deployment": kinds.DEPLOYMENTS,
    "Job": kinds.JOBS,
    "ReplicaSet": kinds.REPLICA_SETS,
    "ReplicationController": kinds.REPLICATION_CONTROLLERS,
    "StatefulSet": kinds.STATEFUL_SETS,
}
_NOT_ENDED = "status.phase!=Succeeded,status.phase!=Failed"


def watches(client: Client, apply: Callable[[Event], None], agents: AgentDirectory) -> list[Watch[Any]]:
    def node_seen(node: Node) -> None:
        apply(node)
        agents.node_seen(node)

    def node_gone(name: str) -> None:
        apply(NodeGone(name))
        agents.node_gone(name)

    def pod_seen(pod: Pod) -> None:
        apply(pod)
        agents.pod_seen(pod)

    def pod_gone(key: str) -> None:
        apply(PodGone(key))
        agents.pod_gone(key)

    def workloads(name: str, kind: Kind) -> Watch[Workload]:
        return Watch(
            client,
            kind,
            Workload,
            changed=lambda workload: apply(WorkloadSeen(name, workload.metadata.key, workload)),
            deleted=lambda key: apply(WorkloadSeen(name, key, None)),
        )

    return [
        Watch(client, kinds.NODES, Node, node_seen, node_gone),
        Watch(client, kinds.PODS, Pod, pod_seen, pod_gone, fields=_NOT_ENDED),
        *(workloads(name, kind) for name, kind in _WORKLOADS.items()),
    ]
