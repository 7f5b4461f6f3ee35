"""Each running pod's CPU and power now, by its agent, and its totals, by its PodCarbon."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from msgspec import Struct

from green_api import names
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.objects.meta import Metadata
from green_api.objects.node import Node
from green_api.objects.pod import Pod
from green_api.readings import Reading
from green_api.resources.pod_carbon import PodCarbon, PodCarbonStatus
from kubectl_green.agents import Agents, NoReading, Readings
from kubectl_green.cluster import Cluster, UnavailableError
from kubectl_green.formatting import sentence
from kubectl_green.heat import Core, cores_of, hottest
from kubectl_green.top.nodes import cpus_in
from kubectl_green.top.query import Query, SortBy
from kubectl_green.top.rates import Rates, rates_between, two_readings

T = TypeVar("T")
K = TypeVar("K")

_AT_ONCE = 25


class PodRow(Struct, rename="camel"):
    namespace: str
    name: str
    node: str
    cpu_cores: float | None
    watts: float | None  # its share of what the node measured
    cpus: str | None  # that it is pinned to
    hottest_celsius: float | None
    cores: list[Core]
    energy_joules: float | None
    carbon_grams: float | None
    saved_grams: float | None
    source: str | None
    problem: str | None  # why its node has no reading


class PodRows(Struct):
    namespace: str | None
    items: list[PodRow]
    notes: list[str]


async def gather(cluster: Cluster, namespace: str | None, query: Query) -> PodRows:
    notes: list[str] = []

    async def each(keys: Iterable[K], get: Callable[[K], Awaitable[T | None]], lost: str) -> list[T | None]:
        turns = asyncio.Semaphore(_AT_ONCE)

        async def one(key: K) -> T | None:
            try:
                async with turns:
                    return await get(key)
            except UnavailableError as error:
                notes.extend([sentence(f"{lost}: {error}")] if lost else [])
                return None

        return await asyncio.gather(*map(one, keys))

    pods, is_cut = await _pods(cluster, namespace, query)
    hosts = sorted({pod.spec.node_name for pod in pods})
    nodes = await each(hosts, lambda name: cluster.get(kinds.NODES, Node, name), "")
    agents = await Agents.find(
        cluster, [node or Node(Metadata(name)) for name, node in zip(hosts, nodes, strict=True)]
    )
    (before, after), records = await asyncio.gather(
        two_readings(agents),
        each(
            (pod.metadata for pod in pods),
            lambda pod: cluster.get(kinds.POD_CARBONS, PodCarbon, pod.name, pod.namespace),
            "totals are unknown",
        ),
    )
    rates = rates_between(before, after)
    rows = (_row(pod, record, rates, after) for pod, record in zip(pods, records, strict=True))
    return PodRows(namespace, query.ordered(rows, _figures), notes[:1] + [query.cut_note("pods")] * is_cut)


async def _pods(cluster: Cluster, namespace: str | None, query: Query) -> tuple[list[Pod], bool]:
    if query.name is None:
        running = "status.phase=Running"
        return await cluster.list(
            kinds.PODS, Pod, namespace, labels=query.labels, fields=running, most=query.limit
        )
    pod = await cluster.get(kinds.PODS, Pod, query.name, namespace)
    if pod is None:
        raise SetupError(f"there is no pod {query.name!r} in {namespace}")
    if pod.status.phase != "Running":
        raise SetupError(
            f"{query.name} is {pod.status.phase}; try: kubectl green explain {query.name} -n {namespace}"
        )
    return [pod], False


def _row(pod: Pod, record: PodCarbon | None, rates: dict[str, Rates], readings: Readings) -> PodRow:
    metadata, reading = pod.metadata, readings[pod.spec.node_name]
    cpus = metadata.annotations.get(names.CPUS) or None
    pinned = cpus_in(cpus or "")
    cores = cores_of(cpu for cpu in reading.cpus if cpu.id in pinned) if isinstance(reading, Reading) else []
    totals = PodCarbonStatus(podUID=metadata.uid, phase="Running")
    if record and record.status and record.status.pod_uid == metadata.uid:
        totals = record.status
    return PodRow(
        metadata.namespace,
        metadata.name,
        pod.spec.node_name,
        *rates.get(metadata.uid, Rates()),
        cpus if pinned else None,
        hottest(cores),
        cores,
        totals.energy_joules,
        totals.carbon_grams,
        totals.saved_grams,
        totals.source,
        reading.why if isinstance(reading, NoReading) else None,
    )


def _figures(row: PodRow) -> dict[SortBy, float | None]:
    return {SortBy.CPU: row.cpu_cores, SortBy.POWER: row.watts, SortBy.TEMPERATURE: row.hottest_celsius}
