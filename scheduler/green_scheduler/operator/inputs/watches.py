"""The built-in kinds that the engine follows."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from green_api.defects import keep_running
from green_api.kube import kinds
from green_api.kube.backoff import persistently
from green_api.kube.client import Client
from green_api.kube.kinds import Kind
from green_api.kube.watch import Watch
from green_api.objects import others, storage
from green_api.objects.lease import Lease
from green_api.objects.meta import HasMetadata
from green_api.objects.node import Node
from green_api.objects.pod import Pod
from green_api.objects.workload import Workload
from green_scheduler.core.model.events import Event, NodeGone, ObjectSeen, PodGone, WorkloadSeen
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
_OTHERS: dict[Kind, type[HasMetadata]] = {
    kinds.NAMESPACES: others.Namespace,
    kinds.SERVICES: others.Service,
    kinds.RESOURCE_QUOTAS: others.ResourceQuota,
    kinds.DISRUPTION_BUDGETS: others.PodDisruptionBudget,
    kinds.STORAGE_CLASSES: storage.StorageClass,
    kinds.VOLUMES: storage.PersistentVolume,
    kinds.CLAIMS: storage.PersistentVolumeClaim,
    kinds.CSI_DRIVERS: storage.CSIDriver,
    kinds.CSI_NODES: storage.CSINode,
    kinds.STORAGE_CAPACITIES: storage.CSIStorageCapacity,
    kinds.VOLUME_ATTACHMENTS: storage.VolumeAttachment,
}
_ENDED = "status.phase!=Pending,status.phase!=Running,status.phase!=Unknown"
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

    def objects(kind: Kind, model: type[HasMetadata], **options: Any) -> Watch[HasMetadata]:
        return Watch(
            client,
            kind,
            model,
            changed=lambda item: apply(ObjectSeen(model, item.metadata.key, item)),
            deleted=lambda key: apply(ObjectSeen(model, key, None)),
            **options,
        )

    return [
        # First, so that we know which installation is the main one before we see a pod.
        objects(kinds.LEASES, Lease, fields="metadata.namespace!=kube-node-lease"),
        Watch(client, kinds.NODES, Node, node_seen, node_gone),
        *(workloads(name, kind) for name, kind in _WORKLOADS.items()),
        *(objects(kind, model) for kind, model in _OTHERS.items()),
        objects(kinds.POD_GROUPS, others.PodGroup, optional=True),
        objects(kinds.VOLCANO_POD_GROUPS, others.VolcanoPodGroup, optional=True),
        objects(kinds.PODS, others.EndedPod, fields=_ENDED),
        # After a gap, a waiting pod must not be placed before all the bound ones are known.
        Watch(
            client,
            kinds.PODS,
            Pod,
            pod_seen,
            pod_gone,
            fields=_NOT_ENDED,
            last=lambda pod: not pod.spec.node_name,
        ),
    ]


async def follow_all(watches: Sequence[Watch[Any]], tasks: asyncio.TaskGroup) -> None:
    """Returns once each has been listed, and keeps them running.

    The lists go side by side, as a slow API server takes seconds over each. Pods come last.
    """

    async def follow(watch: Watch[Any]) -> None:
        await persistently(watch.kind, watch.sync)
        tasks.create_task(keep_running(watch.run))

    # Every list ends before a fault is raised, so that none outlives `tasks` and the first fault is named.
    others = (follow(watch) for watch in watches if watch.kind != kinds.PODS)
    for fault in await asyncio.gather(*others, return_exceptions=True):
        if fault:
            raise fault
    for watch in watches:
        if watch.kind == kinds.PODS:
            await follow(watch)
