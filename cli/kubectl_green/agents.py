"""Reads the nodes' agents from outside the cluster, where their pods' addresses cannot be reached."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from http import HTTPStatus
from typing import NamedTuple, Self

import aiohttp

from green_api import names
from green_api.kube import kinds
from green_api.kube.client import ApiError
from green_api.objects.node import Node
from green_api.objects.pod import Pod
from green_api.readings import Reading
from green_scheduler.operator.inputs.agents import (
    FAULTS,
    Fetch,
    agent_port,
    agent_session,
    body_of,
    fetcher,
    read_agent,
)
from kubectl_green.cluster import Cluster, ForbiddenError

_MAX_CONCURRENT_READS = 25
_PROXY_TIMEOUT = aiohttp.ClientTimeout(total=4)
_FAULTS = (*FAULTS, ApiError)


class NoReading(NamedTuple):
    """Why a node has no reading."""

    why: str
    is_hidden: bool = False  # The user may not read the agent, which may well be fine.


NO_AGENT = NoReading("no agent")

Readings = Mapping[str, Reading | NoReading]


class Agents:
    """The agents of some nodes.

    An agent's pod is read through the API server's proxy. If that fails, or there is no pod, the URL in the
    node's annotation is tried.
    """

    def __init__(
        self, cluster: Cluster, nodes: Sequence[Node], pods: Sequence[Pod], fallback: NoReading
    ) -> None:
        # During a rollout a node can have two agent pods. The one with an address sorts last, and is kept.
        self.pods = {pod.spec.node_name: pod for pod in sorted(pods, key=lambda pod: bool(pod.status.pod_ip))}
        self._cluster = cluster
        self._nodes = nodes
        self._fallback = fallback
        self._semaphore = asyncio.Semaphore(_MAX_CONCURRENT_READS)

    @classmethod
    async def find(cls, cluster: Cluster, nodes: Sequence[Node]) -> Self:
        # Only the scheduler's namespace is trusted: any tenant can give a pod the agent's label.
        namespace, labels = cluster.scheduler_namespace, "=".join(names.AGENT_LABEL)
        fields = f"spec.nodeName={nodes[0].metadata.name}" if len(nodes) == 1 else ""
        try:
            pods, _ = await cluster.list(kinds.PODS, Pod, namespace, labels=labels, fields=fields)
        except ForbiddenError as error:
            return cls(cluster, nodes, (), NoReading(str(error), is_hidden=True))
        return cls(cluster, nodes, pods, NO_AGENT)

    async def read(self) -> Readings:
        async with agent_session() as session:
            readings = await asyncio.gather(*(self._read(session, node) for node in self._nodes))
        return {node.metadata.name: reading for node, reading in zip(self._nodes, readings, strict=True)}

    async def _read(self, session: aiohttp.ClientSession, node: Node) -> Reading | NoReading:
        name, result = node.metadata.name, self._fallback
        async with self._semaphore:
            if pod := self.pods.get(name):
                if not pod.status.pod_ip:
                    result = NoReading("its agent's pod has not started")
                elif isinstance(tried := await self._try(name, partial(self._by_proxy, pod)), Reading):
                    return tried
                else:
                    result = tried
            if url := node.metadata.annotations.get(names.AGENT_URL):
                return await self._try(name, fetcher(session, url))
        return result

    async def _try(self, node: str, fetch: Fetch) -> Reading | NoReading:
        try:
            return await read_agent(node, fetch)
        except _FAULTS as error:
            if isinstance(error, ApiError) and error.status == HTTPStatus.FORBIDDEN:
                return NoReading(f"you may not get pods/proxy in {self._cluster.scheduler_namespace}", True)
            return NoReading(f"its agent cannot be read: {str(error)[:200] or 'timed out'}")

    async def _by_proxy(self, pod: Pod) -> bytearray:
        path = kinds.PODS.path(f"{pod.metadata.key}:{agent_port(pod)}", "proxy") + names.READINGS_PATH
        async with self._cluster.client.open("GET", path, timeout=_PROXY_TIMEOUT) as response:
            return await body_of(response)
