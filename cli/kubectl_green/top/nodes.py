"""Each node's zone, power and cores."""

from collections.abc import Sequence

from msgspec import Struct

from green_api import cpusets
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.objects.node import Node
from green_api.plausible import is_below_parts
from green_api.readings import RAPL, Gpu, Power, Reading
from green_api.resources.grid_zone import GridZone
from green_scheduler.core.cache.cluster import Cluster as Fleet
from green_scheduler.core.energy.zones import Zones
from green_scheduler.core.model.node import Node as CoreNode
from kubectl_green.agents import Agents, NoReading
from kubectl_green.cluster import Cluster, UnavailableError
from kubectl_green.formatting import sentence
from kubectl_green.heat import Core, cores_of, hottest, mean_of
from kubectl_green.top.query import Query, SortBy


class NodeRow(Struct, rename="camel"):
    name: str
    zone: str | None
    grams_per_kwh: float | None
    utilization: float | None = None
    watts: float | None = None  # measured, by `power_source`
    power_source: str | None = None
    hottest_celsius: float | None = None
    pinned_cpus: list[int] | None = None
    cores: list[Core] = []
    gpus: tuple[Gpu, ...] = ()
    problem: str | None = None  # why there is no reading


class NodeRows(Struct):
    items: list[NodeRow]
    notes: list[str]


async def gather(cluster: Cluster, query: Query) -> NodeRows:
    notes = []
    if query.name is None:
        nodes, is_cut = await cluster.list(kinds.NODES, Node, labels=query.labels, most=query.limit)
        notes += [query.cut_note("nodes")] * is_cut
    elif node := await cluster.get(kinds.NODES, Node, query.name):
        nodes = [node]
    else:
        raise SetupError(f"there is no node {query.name!r}")
    try:
        zones, _ = await cluster.list(kinds.GRID_ZONES, GridZone)
    except UnavailableError as error:
        zones = []
        notes.append(sentence(f"zones are unknown: {error}"))
    zone_of, readings = zones_of(nodes, zones), await (await Agents.find(cluster, nodes)).read()
    rows = (_row(name, zone_of.get(name), reading) for name, reading in readings.items())
    return NodeRows(query.ordered(rows, _figures), notes)


def zones_of(nodes: Sequence[Node], zones: Sequence[GridZone]) -> dict[str, GridZone]:
    """By the node's name, as the scheduler assigns them."""
    fleet = Fleet()
    supplies = Zones(fleet)
    for node in nodes:
        fleet.set_node(node.metadata.name, CoreNode.of(node))
    supplies.replace(zones)
    members = supplies.nodes()
    return {fleet.names[row]: zone for zone in zones for row in members[zone.metadata.name].nonzero()[0]}


def _row(name: str, zone: GridZone | None, reading: Reading | NoReading) -> NodeRow:
    grid = zone.metadata.name if zone else None, zone.status.grams_per_kwh if zone else None
    if isinstance(reading, NoReading):
        return NodeRow(name, *grid, problem=reading.why)
    cores = cores_of(reading.cpus)
    load = mean_of(cpu.utilization for cpu in reading.cpus)
    pinned = sorted(
        {
            cpu
            for pod in reading.pods
            if pod.pin and pod.pin.state == "pinned"
            for cpu in cpus_in(pod.pin.cpus)
        }
    )
    return NodeRow(name, *grid, load, *_power(reading), hottest(cores), pinned, cores, reading.gpus)


def _power(reading: Reading) -> tuple[float | None, str | None]:
    """The watts and their source. No node draws nothing, or less than its processors and GPUs do."""
    power = reading.power or Power()
    parts = (power.rapl_watts or 0) + sum(gpu.watts or 0 for gpu in reading.gpus)
    if power.source != RAPL and power.watts is not None and is_below_parts(power.watts, parts):
        return (power.rapl_watts, RAPL) if power.rapl_watts else (None, None)
    return power.watts or None, power.source


def cpus_in(cpuset: str) -> frozenset[int]:
    """None of a list that is malformed, as a pod's owner can make it."""
    try:
        return cpusets.parse(cpuset)
    except ValueError:
        return frozenset()


def _figures(row: NodeRow) -> dict[SortBy, float | None]:
    return {SortBy.CPU: row.utilization, SortBy.POWER: row.watts, SortBy.TEMPERATURE: row.hottest_celsius}
