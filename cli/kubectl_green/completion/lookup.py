"""The names that only the cluster or the kubeconfig knows."""

import asyncio

from kubernetes import config

from green_api.kube import kinds
from green_api.objects.meta import Metadata, Part
from kubectl_green.cluster import Cluster

_SECONDS = 3
_KINDS = {
    "namespace": kinds.NAMESPACES,
    "scheduler_namespace": kinds.NAMESPACES,
    "nodes": kinds.NODES,
    "pods": kinds.PODS,
    "gridzones": kinds.GRID_ZONES,
}


class _Named(Part):
    metadata: Metadata


async def names_of(cluster: Cluster, wanted: str, namespace: str | None) -> list[str]:
    if wanted not in _KINDS:
        return []
    async with asyncio.timeout(_SECONDS):
        found, _ = await cluster.list(
            _KINDS[wanted], _Named, cluster.namespace(namespace) if wanted == "pods" else None
        )
    return [each.metadata.name for each in found]


def contexts(kubeconfig: str | None) -> list[str]:
    every, _ = config.list_kube_config_contexts(kubeconfig)
    return [each["name"] for each in every if each["name"].isprintable()]
