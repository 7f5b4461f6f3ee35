"""Reads the nodes' agents from outside the cluster, where their pods' addresses cannot be reached."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
from green_api.stored.nodes import is_asleep
from green_scheduler.operator.inputs import agents
from kubectl_green.cluster import Cluster, ForbiddenError

_MAX_CONCURRENT_READS = 25
_PROXY_TIMEOUT = aiohttp.ClientTimeout(total=4)
_FAULTS = (*agents.FAULTS, ApiError)


class NoReading(NamedTuple):
    """Why a node has no reading."""

    why: str
    is_hidden: bool = False  # The user may not read the agent, which may well be fine.


NO_AGENT = NoReading("no agent")
ASLEEP = NoReading("switched off to save energy, or booting")

Readings = Mapping[str, Reading | NoReading]


@dataclass(frozen=True)
class Agents:
    """The agents of some nodes.

    An agent's pod is read through the API server's proxy. If that fails, or there is no pod, the URL in the
    node's annotation is tried.
    """

    cluster: Cluster
    nodes: Sequence[Node]
    pods: Mapping[str, Pod]  # The agents' pods, by node name.
    if_no_pod: NoReading = NO_AGENT

    @classmethod
    async def find(cls, cluster: Cluster, nodes: Sequence[Node]) -> Self:
        # Only the scheduler's namespace is trusted: any tenant can give a pod the agent's label.
        namespace, labels = cluster.scheduler_namespace, "=".join(names.AGENT_LABEL)
        fields = f"spec.nodeName={nodes[0].metadata.name}" if len(nodes) == 1 else ""
        try:
            pods, _ = await cluster.list(kinds.PODS, Pod, namespace, labels=labels, fields=fields)
        except ForbiddenError as error:
            return cls(cluster, nodes, {}, NoReading(str(error), is_hidden=True))
        # During a rollout a node can have two agent pods. The one with an address sorts last, and is kept.
        pods.sort(key=lambda pod: bool(pod.status.pod_ip))
        return cls(cluster, nodes, {pod.spec.node_name: pod for pod in pods})

    async def read(self) -> Readings:
        semaphore = asyncio.Semaphore(_MAX_CONCURRENT_READS)

        async def read_one(node: Node) -> tuple[str, Reading | NoReading]:
            async with semaphore:
                return node.metadata.name, await self._read(session, node)

        async with agents.agent_session() as session:
            return dict(await asyncio.gather(*map(read_one, self.nodes)))

    async def _read(self, session: aiohttp.ClientSession, node: Node) -> Reading | NoReading:
        if is_asleep(node):
            return ASLEEP
        name = node.metadata.name
        result: Reading | NoReading = self.if_no_pod
        if (pod := self.pods.get(name)) and pod.status.pod_ip:
            result = await self._try(name, partial(self._by_proxy, pod))
        elif pod:
            result = NoReading("its agent's pod has not started")
        if isinstance(result, NoReading) and (url := node.metadata.annotations.get(names.AGENT_URL)):
            return await self._try(name, agents.fetcher(session, url))
        return result

    async def _try(self, node: str, fetch: agents.Fetch) -> Reading | NoReading:
        try:
            return await agents.read_agent(node, fetch)
        except _FAULTS as error:
            if isinstance(error, ApiError) and error.status == HTTPStatus.FORBIDDEN:
                return NoReading(f"you may not get pods/proxy in {self.cluster.scheduler_namespace}", True)
            return NoReading(f"its agent cannot be read: {str(error)[:200] or 'timed out'}")

    async def _by_proxy(self, pod: Pod) -> bytearray:
        path = kinds.PODS.path(f"{pod.metadata.key}:{agents.agent_port(pod)}", "proxy") + names.READINGS_PATH
        async with self.cluster.client.open("GET", path, timeout=_PROXY_TIMEOUT) as response:
            return await agents.body_of(response)
