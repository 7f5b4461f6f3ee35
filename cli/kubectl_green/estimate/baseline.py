"""The cluster as it is: each node's year, the pods behind its load, and every gap in what is known.

A gap never stops the estimate. Something stands in for what is missing, and a `Gap` says what.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from sys import intern
from typing import NamedTuple

from green_api.gpus import CLAIMED_GPU, ClaimedGpus, is_gpu, uses_gpu
from green_api.kube import kinds
from green_api.objects import node as api
from green_api.objects.meta import Metadata, OwnerReference
from green_api.objects.pod import Pod, PodSpec
from green_scheduler.core.engine import Engine
from green_scheduler.core.model import power
from green_scheduler.core.model.events import Event, UsageKnown
from green_scheduler.core.model.footprint import DEFAULT_CPUS
from green_scheduler.core.model.node import INSTANCE_TYPE, REGION, Node
from green_scheduler.core.model.requests import CPU, Amounts, requests
from kubectl_green.estimate.batch.answer import Answer
from kubectl_green.estimate.batch.inventory import Inventory
from kubectl_green.estimate.batch.replay import estimate_batch
from kubectl_green.estimate.footprint import NodePrices, NodeYear, State, Year
from kubectl_green.estimate.gpu_use import GpuUse, read_gpu_use
from kubectl_green.estimate.planner import Planner
from kubectl_green.estimate.use import Use, read_use
from kubectl_green.formatting import counted, first_few, significant
from kubectl_green.prometheus import Prometheus
from kubectl_green.snapshot import Snapshot

# The share of a node's CPUs and GPUs that is taken to be busy, if the user may not see all its pods.
_UNSEEN_LOAD = 0.5
_LARGE_BATCH_SHARE = 0.05
_NO_NODES = "no right to list nodes"
_OF_THE_FOOTPRINT = (kinds.GRID_ZONES, kinds.POWER_PROFILES)
_VIRTUAL = "virtual-kubelet"  # the value of the label `type`, and the start of a taint's key


class PodLoad(NamedTuple):
    """What the footprint needs of a pod that has a node. 150,000 whole pods would not fit in memory."""

    key: str
    namespace: str
    node: str
    owner: OwnerReference | None
    requests: Amounts
    uid: str = ""  # Only if it uses a GPU, since agents name a card's pods by their UIDs.
    claimed_gpus: ClaimedGpus | None = None  # Their devices are in `requests` too.

    @property
    def requested_cpus(self) -> float:
        return self.requests.get(CPU, 0) / 1000


class Gap(NamedTuple):
    label: str  # a few words, for the first screen
    note: str = ""  # what stands in for it, and how to close it, unless the snapshot's notes say so


# It has no repr, since asyncio.run takes that of its result, which at 150,000 pods needs half a gigabyte.
@dataclass(repr=False)
class Baseline:
    snapshot: Snapshot
    inventory: Inventory  # of the batch work
    namespace: str | None  # the only one whose workloads the levers may change
    use: Use
    pods: list[PodLoad]  # without those on a node that is off
    nodes: dict[str, Node]  # those that are in the footprint
    supposed: set[str]  # those of them that count only by their pods' requests
    real_nodes: list[api.Node]  # the others, which a plan may take away
    engine: Engine  # It has the nodes, and no pods.
    gpu_pods: list[PodLoad]  # those that hold GPUs, in `namespace` if there is one
    gpu_use: GpuUse

    @property
    def sees_nodes(self) -> bool:
        return kinds.NODES not in self.snapshot.refused

    @property
    def sees_all_pods(self) -> bool:
        return kinds.PODS not in self.snapshot.lacking

    def busy_cpus(self, pod: PodLoad) -> float:
        used = self.use.cpus(pod.key)
        return (pod.requested_cpus or DEFAULT_CPUS) if used is None else used

    def held_gpus(self, pod: PodLoad) -> float:
        gpus = self.nodes[pod.node].gpus
        return gpus.held_by(pod.requests, pod.claimed_gpus) if gpus.cards else 0

    @cached_property
    def years(self) -> dict[str, NodeYear]:
        busy, held = defaultdict[str, float](float), defaultdict[str, float](float)
        for pod in self.pods:
            busy[pod.node] += self.busy_cpus(pod)
            held[pod.node] += self.held_gpus(pod)
        return {name: self._year(node, busy[name], held[name]) for name, node in self.nodes.items()}

    @cached_property
    def daemon_cpus(self) -> dict[str, float]:
        """By node, the use of the pods that would go with it: those of DaemonSets, and static ones."""
        busy = defaultdict[str, float](float)
        for pod in self.pods:
            if pod.owner and pod.owner.kind in ("DaemonSet", "Node"):
                busy[pod.node] += self.busy_cpus(pod)
        return busy

    @cached_property
    def year(self) -> Year:
        return Year.of(self.years.values())

    def _year(self, node: Node, busy_cpus: float, held_gpus: float) -> NodeYear:
        cpus, gpus, model, curve, site, is_cloud = self.engine.node_estimate(node.name)
        if site.grams_per_kwh is None:
            site = site._replace(origin=power.WORLD_ORIGIN, range=power.WORLD_INTENSITY)
        grams = power.WORLD_GRAMS_PER_KWH if site.grams_per_kwh is None else site.grams_per_kwh
        pricing, now = self.engine.node_pricing(node.name), self.snapshot.now
        on, off = pricing.cost_per_year(1, now), pricing.cost_per_year(0, now, is_on=False)
        prices = NodePrices(pricing.price, on.node, off.node, on.electricity, on.is_partial)
        state = State.OFF if _is_off(node) else State.ON
        is_load_known = self.sees_all_pods or node.name in self.supposed or state is State.OFF
        if not is_load_known:
            busy_cpus, held_gpus = max(busy_cpus, cpus * _UNSEEN_LOAD), max(held_gpus, gpus * _UNSEEN_LOAD)
        facts = node.name, cpus, gpus, model, curve, site, grams, prices, is_cloud
        return NodeYear(*facts, state, busy_cpus, held_gpus, is_load_known)

    @cached_property
    def planner(self) -> Planner:
        requested = defaultdict[str, float](float)
        for pod in self.pods:
            requested[pod.node] += pod.requested_cpus
        events: list[Event] = [UsageKnown(self.use.sampled | self.use.averaged)]
        events += filter(None, [self.use.containers])
        return Planner(self.snapshot, self.real_nodes, requested, len(self.pods), events)

    @cached_property
    def batch(self) -> Answer:
        return estimate_batch(self.inventory)

    @cached_property
    def use_sources(self) -> Counter[str]:
        """How many pods have their use from where."""
        averaged, sampled = self.use.averaged, self.use.sampled
        return Counter(
            "Prometheus" if pod.key in averaged else "metrics API" if pod.key in sampled else "requests"
            for pod in self.pods
        )

    @cached_property
    def gaps(self) -> list[Gap]:
        return [*self._gaps_in_view(), *self._gaps_in_zones(), *self._gaps_in_nodes(), *self._gaps_in_use()]

    def _gaps_in_view(self) -> Iterator[Gap]:
        if not self.sees_nodes:
            yield Gap(
                _NO_NODES,
                "Without the nodes, each pod counts as a typical machine of just the size that it requests. "
                "Room that no pod requests is missed, and so are the nodes' prices. Ask for the right to "
                "list nodes.",
            )
        elif not self.nodes:
            yield Gap("no nodes", "The cluster has no nodes that run anything, so it has no figure yet.")
        elif virtual := sorted(self.supposed):
            yield Gap(
                counted(len(virtual), "virtual node"),
                f"Virtual nodes count as typical machines of just the size that their pods request: "
                f"{first_few(virtual)}.",
            )
        if self.sees_nodes and not self.sees_all_pods:
            yield Gap(
                "no right to list all pods",
                f"Without all the pods, each node is taken to be {_UNSEEN_LOAD:.0%} busy, and the range "
                "reaches from idle to full. Ask for the right to list pods across the cluster.",
            )
        if others := {*self.snapshot.refused, *self.snapshot.lacking} - {kinds.NODES, kinds.PODS}:
            # Those that change the footprint itself are named first.
            ranked = sorted(others, key=lambda kind: (kind not in _OF_THE_FOOTPRINT, kind.plural))
            yield Gap(f"no right to list {first_few([kind.plural for kind in ranked])}")

    def _gaps_in_zones(self) -> Iterator[Gap]:
        """A GridZone suggests that its source's data was used, so the first screen must say if it was not."""
        sites = [each.site for each in self.years.values()]
        lacking = [site for site in sites if site.zone and site.range != power.GRID_DATA]
        for zone in self.snapshot.zones:
            name, spec = zone.metadata.name, zone.spec
            if not (origins := sorted({site.origin for site in lacking if site.zone == name})):
                continue
            signal = self.snapshot.signals.get(name)
            if signal.marginal if signal else spec.source.is_marginal:
                why, advice = "only marginal intensities, which make no footprint", "Pass average ones with"
            else:
                why, advice = "no data yet", f"`kubectl describe gridzone {name}` may say why. Or pass"
            origin = first_few(origins) if spec.average_grams_per_kwh is None else "its averageGramsPerKwh"
            yield Gap(
                f"no grid data for {counted(len(lacking), 'node')}",
                f"The GridZone {name} has {why}, so a yearly intensity stands in ({origin}). "
                f"{advice} --grid {name}=FILE.",
            )

    def _gaps_in_nodes(self) -> Iterator[Gap]:
        years = self.years.values()
        if lacking := [each.name for each in years if each.site.grams_per_kwh is None]:
            advice = f", add a GridZone, or label them {REGION}" * self.sees_nodes
            yield Gap(
                f"no region for {counted(len(lacking), 'node')}" if self.sees_nodes else _NO_NODES,
                f"No known region or GridZone gives the grid of {first_few(lacking)}, so the world average "
                f"of {power.WORLD_GRAMS_PER_KWH:g} g/kWh stands in. Cooling counts only with a GridZone's "
                f"or a region's PUE. Pass --grid FILE{advice}.",
            )
        if guessed := [each for each in years if each.model.stand_in and each.name not in self.supposed]:
            models = Counter(_stand_in(each, self.nodes[each.name]) for each in guessed)
            yield Gap(
                f"stand-in watts for {counted(len(guessed), 'node')}",
                f"The watts of {first_few([each.name for each in guessed])} are a stand-in "
                f"({first_few([what for what, _ in models.most_common()])}). A PowerProfile states them.",
            )
        if self.sees_nodes and (lacking := [each.name for each in years if each.prices.price is None]):
            yield Gap(
                f"no price for {counted(len(lacking), 'node')}",
                f"No price is known for {first_few(lacking)}. State it as pricePerHour in a PowerProfile, or "
                "give --prometheus with OpenCost's metrics.",
            )
        if lacking := [each.name for each in years if each.prices.price and each.prices.is_partial]:
            yield Gap(
                f"no electricity price for {counted(len(lacking), 'node')}",
                f"The GridZone of {first_few(lacking)} has no price yet, so their electricity is left out.",
            )
        real = (self.nodes[each.metadata.name] for each in self.real_nodes)
        if down := [node.name for node in real if not (node.is_ready or _is_off(node))]:
            yield Gap(
                f"{counted(len(down), 'node')} not Ready",
                f"Nodes that are not Ready count as running and paid for all year: {first_few(down)}.",
            )
        if len(currencies := list(self.year.footprint.cost)) > 1:
            yield Gap("several currencies", f"{' and '.join(currencies)} are never added or converted.")

    def _gaps_in_use(self) -> Iterator[Gap]:
        if self.nodes and (kg := self.batch.default_kg) > _LARGE_BATCH_SHARE * self.year.footprint.kg:
            yield Gap(
                "batch work that is not running",
                f"Batch work is in the footprint only if it is running now. The runs that may wait emit "
                f"{significant(kg)} kg a year, which may come on top, and so may the nodes added for them.",
            )
        yield from (Gap("Prometheus fell short", note) for note in (*self.use.notes, *self.gpu_use.notes))
        if unmeasured := self.use_sources["requests"]:
            yield Gap(
                f"use unknown for {counted(unmeasured, 'pod')}",
                f"Neither Prometheus nor the metrics API has the use of {counted(unmeasured, 'pod')}. Such a "
                f"pod counts as using all the CPU that it requests, or else {DEFAULT_CPUS:g}. Most use less "
                "than they request, so the idle share is likely higher.",
            )


async def read_baseline(snapshot: Snapshot, batch: Inventory, prometheus: Prometheus | None) -> Baseline:
    namespace, pods = batch.query.namespace, list(_loads(snapshot.pods(), snapshot.claimed_gpus()))
    use = await read_use(snapshot, prometheus, {pod.namespace for pod in pods}, namespace)
    real = [node for node in batch.nodes if not _is_virtual(node)]
    unsized = {node.metadata.name: node.metadata.labels for node in batch.nodes if _is_virtual(node)}
    if kinds.NODES in snapshot.refused:
        unsized = {pod.node: {} for pod in pods}
    supposed = _sized_by_their_pods(unsized, pods, use)
    engine = snapshot.of_nodes([*real, *supposed]).engine()
    for event in use.prices:
        engine.apply(event)
    nodes = {
        node.name: node.with_claimable(engine.claimable_gpus(node.name))
        for node in map(Node.of, (*real, *supposed))
    }
    # The pods of DaemonSets stay bound to a node that is off, and use nothing.
    running = [pod for pod in pods if pod.node in nodes and not _is_off(nodes[pod.node])]
    names = {node.metadata.name for node in supposed}
    gpu_pods = [
        pod
        for pod in running
        if pod.uid and nodes[pod.node].gpus.cards and namespace in (None, pod.namespace)
    ]
    theirs, keys = {pod.node for pod in gpu_pods}, {pod.uid: pod.key for pod in gpu_pods}
    gpu_nodes = [node for node in real if node.metadata.name in theirs]
    gpu_use = await read_gpu_use(snapshot, use.prometheus, gpu_nodes, keys)
    return Baseline(snapshot, batch, namespace, use, running, nodes, names, real, engine, gpu_pods, gpu_use)


def _loads(pods: Iterator[Pod], claimed: Mapping[str, ClaimedGpus]) -> Iterator[PodLoad]:
    """Replicas are listed side by side, so most pods can share the requests of the one before."""
    last, spec_before = None, PodSpec()
    for pod in pods:
        metadata, spec = pod.metadata, pod.spec
        if not spec.node_name:
            continue
        if last and last.owner and last.owner == metadata.controller and _sizes(spec) == _sizes(spec_before):
            last = last._replace(key=metadata.key, node=intern(spec.node_name), uid=last.uid and metadata.uid)
        else:
            where = intern(metadata.namespace), intern(spec.node_name)
            last, spec_before = PodLoad(metadata.key, *where, metadata.controller, requests(spec)), spec
            last = last._replace(uid=metadata.uid) if uses_gpu(last.requests) else last
        if gpus := claimed.get(metadata.key):
            amounts = {**last.requests, CLAIMED_GPU: gpus.devices}
            yield last._replace(requests=amounts, uid=metadata.uid, claimed_gpus=gpus)
        else:
            yield last


def _sizes(spec: PodSpec) -> object:
    return spec.containers, spec.init_containers, spec.resources, spec.overhead


def _is_off(node: Node) -> bool:
    return node.record is not None and node.record.state in ("PoweringOff", "Off")


def _is_virtual(node: api.Node) -> bool:
    """A virtual kubelet reports thousands of CPUs that do not exist."""
    is_labelled = node.metadata.labels.get("type") == _VIRTUAL
    return is_labelled or any(taint.key.startswith(_VIRTUAL) for taint in node.spec.taints)


def _sized_by_their_pods(
    labels: Mapping[str, dict[str, str]], pods: Sequence[PodLoad], use: Use
) -> list[api.Node]:
    """A node for each of these names that has pods, with just the CPUs and GPUs that those need."""
    sizes = defaultdict[str, Counter[str]](Counter)
    for pod in (pod for pod in pods if pod.node in labels):
        cpus = max(pod.requested_cpus or DEFAULT_CPUS, use.cpus(pod.key) or 0)
        sizes[pod.node].update({name: count for name, count in pod.requests.items() if is_gpu(name)})
        sizes[pod.node][CPU] += round(cpus * 1000)
    nodes = []
    for name, size in sizes.items():
        capacity = {each: f"{amount}m" if each == CPU else str(amount) for each, amount in size.items()}
        # An instance type would bring the price of a whole machine.
        own = {key: value for key, value in labels[name].items() if not key.endswith("/instance-type")}
        status = api.NodeStatus(capacity=capacity, allocatable=capacity)
        nodes.append(api.Node(Metadata(name=name, labels=own), status=status))
    return nodes


def _stand_in(year: NodeYear, node: Node) -> str:
    if year.model.stand_in != power.TYPICAL:
        return year.model.stand_in
    return f"{node.labels.get(INSTANCE_TYPE, 'no instance type')} as typical"
