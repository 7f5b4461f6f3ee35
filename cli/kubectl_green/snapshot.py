"""Reads a live cluster once, with the user's own rights, and builds engines that see it as a scheduler would.

It only ever lists. A plan without the nodes, the pods, or what the pods refer to would be wrong, so for
`read_snapshot` a missing right to one of those is an error. `read_with_gaps` only notes it. The rest makes
the answer better, and its absence is always a note.
"""

import asyncio
import sys
import zlib
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

import msgspec

from green_api import names
from green_api.gpus import ClaimedGpus
from green_api.kube import kinds
from green_api.kube.client import ApiError
from green_api.kube.kinds import Kind
from green_api.objects import devices
from green_api.objects.node import Node
from green_api.objects.others import EndedPod
from green_api.objects.pod import Container, ContainerStatus, Pod, PodSpec, Volume
from green_api.objects.storage import DiskSources
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.resources.common import Resource
from green_api.resources.consolidation_policy import ConsolidationPolicy
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile
from green_api.stored.config_maps import CURVES, Format, Reader
from green_api.times import parse_time
from green_scheduler.core.engine import Engine
from green_scheduler.core.model import events
from green_scheduler.core.model.consolidation import PoolsConfigured
from green_scheduler.core.model.series import Series, Signal, is_empty
from green_scheduler.forecast.history import ZoneMemory
from green_scheduler.forecast.zone_forecaster import ZoneForecaster
from green_scheduler.operator.inputs.pod_usage import read_all_usage
from green_scheduler.operator.inputs.watches import FOLLOWED, WORKLOADS
from green_scheduler.operator.persistence.zones import read_memories
from kubectl_green.cluster import Cluster, ForbiddenError, UnavailableError, explained
from kubectl_green.installation import find_pause
from kubectl_green.prices import read_zone_prices

R = TypeVar("R", bound=Resource)
T = TypeVar("T")

_PODS = next(each for each in FOLLOWED if each.model is Pod)
_STORAGE = (
    kinds.CLAIMS,
    kinds.VOLUMES,
    kinds.STORAGE_CLASSES,
    kinds.CSI_DRIVERS,
    kinds.CSI_NODES,
    kinds.STORAGE_CAPACITIES,
    kinds.VOLUME_ATTACHMENTS,
)
_DEVICES: dict[Kind, type] = {
    kinds.DEVICE_CLASSES: devices.DeviceClass,
    kinds.RESOURCE_SLICES: devices.ResourceSlice,
    kinds.RESOURCE_CLAIM_TEMPLATES: devices.ResourceClaimTemplate,
    kinds.RESOURCE_CLAIMS: devices.ResourceClaim,
}
_OWNERS_OWNER = {"ReplicaSet": kinds.DEPLOYMENTS, "Job": kinds.CRON_JOBS}
_CONDITIONS = ("Ready", "PodScheduled", "PodResizePending")  # those that the engine reads
_WITHOUT = {
    kinds.NODES: "the machines, their power and their room are unknown",
    kinds.PODS: "what runs on the nodes is unknown",
}


@dataclass
class Snapshot:
    """The objects are kept compressed, a page at a time, since an engine makes its own record of each."""

    cluster: Cluster
    now: float
    policies: tuple[ConsolidationPolicy, ...] = ()
    carbon_policies: tuple[CarbonPolicy, ...] = ()
    zones: tuple[GridZone, ...] = ()
    profiles: tuple[PowerProfile, ...] = ()
    signals: dict[str, Signal | None] = field(default_factory=dict)  # by zone, as the engines are told
    histories: dict[str, Signal] = field(default_factory=dict)  # by zone, the past that the scheduler stored
    usage: tuple[events.UsageKnown, events.ContainersMeasured] | None = None  # None without a metrics API
    is_installed: bool = False  # whether the cluster has the CRD of the ConsolidationPolicy
    is_paused: bool = False
    needed: set[Kind] = field(default_factory=set)  # the kinds that a plan for these pods rests on
    refused: set[Kind] = field(default_factory=set)  # those that the user may not list where they were asked
    notes: list[str] = field(default_factory=list)  # what could not be read, and what is lost with it
    _pages: dict[tuple[Kind, type], list[bytes]] = field(default_factory=dict)
    _ended: list[bytes] = field(default_factory=list)
    _forbidden: set[Kind] = field(default_factory=set)  # those of `needed` that could not be listed whole
    prices: list[events.Event] = field(default_factory=list)  # that every engine is told
    _curves: list[events.Event] = field(default_factory=list)
    _losses: dict[str, list[Kind]] = field(default_factory=dict)

    def engine(
        self,
        policies: Iterable[ConsolidationPolicy] = (),
        change: Callable[[Pod], Pod] = lambda pod: pod,
    ) -> Engine:
        """Builds a new engine that has these pools. It sees each pod as `change` returns it."""
        engine = Engine(self.cluster.scheduler_name, self.cluster.scheduler_namespace, accounting=False)
        engine.apply(
            events.Configured(self.carbon_policies, self.zones, self.profiles, paused=self.is_paused)
        )
        for followed in FOLLOWED:
            for item in self.objects(followed.kind, followed.model):
                seen = change(item) if isinstance(item, Pod) else item
                engine.apply(followed.event(item.metadata.key, seen))
        engine.step(self.now, budget=0)  # This sets its clock, and places no pod.
        intensities = (events.IntensityKnown(*each) for each in self.signals.items())
        for event in (PoolsConfigured(tuple(policies)), *self._curves, *intensities, *(self.usage or ())):
            engine.apply(event)
        for event in self.prices:
            engine.apply(event)
        return engine

    def of_nodes(self, nodes: Sequence[Node]) -> "Snapshot":
        """A copy with only these nodes, and devices. Its engine knows the nodes' watts, grams and prices."""
        kept = {key: pages for key, pages in self._pages.items() if key[0] in _DEVICES}
        return replace(self, usage=None, _pages=kept | {(kinds.NODES, Node): [_packed(nodes)]})

    def claimed_gpus(self) -> dict[str, ClaimedGpus]:
        """By key, for each pod that has GPUs through ResourceClaims."""
        if kinds.RESOURCE_CLAIMS not in self.needed:
            return {}
        pods = [pod for pod in self.pods() if pod.spec.resource_claims and pod.spec.node_name]
        engine = self.of_nodes([]).with_objects(kinds.PODS, Pod, pods).engine()
        return {pod.metadata.key: gpus for pod in pods if (gpus := engine.claimed_gpus(pod))}

    def with_objects(self, kind: Kind, model: type[T], objects: Sequence[T]) -> "Snapshot":
        """A copy that has these objects in place of all of their kind."""
        return replace(self, _pages=self._pages | {(kind, model): [_packed(objects)]})

    @property
    def lacking(self) -> list[Kind]:
        """The kinds that a plan needs, and the user may not list. With any, no node is proved unneeded."""
        return sorted(self._forbidden, key=lambda kind: kind.plural)

    def nodes(self) -> Iterator[Node]:
        return self.objects(kinds.NODES, Node)

    def pods(self) -> Iterator[Pod]:
        """The pods that have not ended. Each call decodes them anew, so that they need not all be held."""
        return self.objects(kinds.PODS, Pod)

    def ended_pods(self) -> Iterator[EndedPod]:
        """Only `read_with_gaps` reads these."""
        return _unpacked(self._ended, EndedPod)

    def objects(self, kind: Kind, model: type[T]) -> Iterator[T]:
        """The objects of a kind in `needed`."""
        return _unpacked(self._pages.get((kind, model), ()), model)

    async def read(self, kind: Kind, model: type[T], loss: str, namespace: str | None = None) -> list[T]:
        """Lists a kind, unless it is here already. Without the right it is empty, and a note names `loss`."""
        if not namespace and (kind, model) in self._pages:
            return list(self.objects(kind, model))
        try:
            return (await self.cluster.list(kind, model, namespace, most=sys.maxsize)).items
        except UnavailableError:
            self.refused.add(kind)
            self._note_loss(kind, loss)
            return []

    def _note_loss(self, kind: Kind, loss: str) -> None:
        """Kinds with the same loss share a note."""
        lost = self._losses.setdefault(loss, [])
        lost += [] if kind in lost else [kind]
        self.notes[:] = (note for note in self.notes if not note.endswith(f", so {loss}."))
        self.notes.append(f"You may not list {', '.join(each.plural for each in lost)}, so {loss}.")

    async def _read_objects(self, with_ended: bool) -> None:
        """Lists a kind only if a pod needs it, so that nobody is asked for a right that does not matter."""

        async def read(kind: Kind, reading: Awaitable[None]) -> None:
            try:
                await reading
            except ForbiddenError:
                self._forbidden.add(kind)

        self.needed |= {kinds.NODES, kinds.PODS, kinds.DISRUPTION_BUDGETS}
        await read(kinds.PODS, self._read_pods(with_ended))
        others = (each for each in FOLLOWED if each.kind in self.needed - {kinds.PODS, *_DEVICES})
        await asyncio.gather(*(read(each.kind, self._read_kind(each.kind, each.model)) for each in others))

    async def _read_devices(self) -> None:
        """A node's GPUs may be in its slices, and a Job's in claim templates, although no pod has a claim.

        So these kinds are always asked for. But a right to them is missed only if some pod has a claim.
        """
        if not await self.cluster.served(kinds.RESOURCE_SLICES.api_version):
            return
        for kind, model in _DEVICES.items():
            try:
                await self._read_kind(kind, model)
            except ForbiddenError:
                self._forbidden |= {kind} & self.needed

    async def _read_kind(self, kind: Kind, model: type[T]) -> None:
        decode, pages = msgspec.json.Decoder(model).decode, []
        with explained("list", kind, None):
            async for page in self.cluster.client.pages(kind.path()):
                items = list(map(decode, page.items or ()))
                for node in (each for each in items if isinstance(each, Node)):
                    node.status.images = ()  # They are most of a Node, and only break ties in placing a pod.
                pages.append(_packed(items))
        self._pages[kind, model] = pages

    async def _read_pods(self, with_ended: bool, namespace: str | None = None) -> None:
        decode, pages = msgspec.json.Decoder(Pod).decode, self._pages.setdefault((kinds.PODS, Pod), [])
        path = kinds.PODS.path(f"{namespace}/" if namespace else "")
        fields = {} if with_ended else {"fieldSelector": _PODS.options["fields"]}
        with explained("list", kinds.PODS, namespace):
            async for page in self.cluster.client.pages(path, fields):
                live, ended = [], []
                for raw in page.items or ():
                    if (pod := decode(raw)).status.phase in ("Succeeded", "Failed"):
                        ended.append(msgspec.json.decode(raw, type=EndedPod))
                    else:
                        self.needed.update(_needed_by(_slimmed(pod)))
                        live.append(pod)
                pages.append(_packed(live))
                self._ended.append(_packed(ended))

    async def _read_energy(self, served: set[str]) -> None:
        """Reads what tells each node's watts and grams."""
        zones = await self._resources(GridZone, served, "grams go by the cloud's region, if there is one")
        profiles = await self._resources(PowerProfile, served, "any that exist are passed over")
        self.zones, self.profiles = zones, profiles
        cluster, memories = self.cluster, dict[str, ZoneMemory]()
        where = cluster.scheduler_namespace
        if served:
            try:
                with explained("list", kinds.CONFIG_MAPS, where):
                    self._curves += map(events.CurvesRestored, await self._stored(CURVES))
                    memories = await read_memories(cluster.client, where, cluster.scheduler_name, zones)
            except ForbiddenError as error:
                self.notes.append(f"What the scheduler has learned is left out, since {error}.")
        for zone in zones:
            name, memory = zone.metadata.name, memories.get(zone.metadata.name)
            self.signals[name] = _signal(zone, memory, self.now)
            if memory and not is_empty(past := memory.history.intensity.actual):
                self.histories[name] = Signal(past, marginal=zone.spec.source.is_marginal)
        self.notes += dict.fromkeys(filter(None, (zone.spec.source.credit for zone in zones)))
        prices = await read_zone_prices(cluster, zones)
        self.prices += prices.events
        self.notes += dict.fromkeys(prices.notes)

    async def _read_rules(self, served: set[str]) -> None:
        """Reads the rest of what consolidation goes by."""
        self.policies = await self._resources(ConsolidationPolicy, served, "any that exist are passed over")
        self.carbon_policies = await self._resources(
            CarbonPolicy, served, "a pod that one protects may seem free to move"
        )
        with suppress(UnavailableError):
            self.is_paused = bool(served and await find_pause(self.cluster, self.now))
        with suppress(ApiError, ValueError):  # Many clusters have no metrics API.
            self.usage = await read_all_usage(self.cluster.client)

    async def _resources(self, model: type[R], served: set[str], loss: str) -> tuple[R, ...]:
        try:
            if model.api.plural in served:
                return tuple((await self.cluster.list(model.api, model, most=sys.maxsize)).items)
        except ForbiddenError:
            self.refused.add(model.api)
            self._note_loss(model.api, loss)
        return ()

    async def _stored(self, stored_as: Format[T]) -> Iterable[T]:
        cluster = self.cluster
        reader = Reader(cluster.client, cluster.scheduler_namespace, cluster.scheduler_name, stored_as)
        return (await reader.load()).values()


async def read_snapshot(cluster: Cluster) -> Snapshot:
    """Raises ForbiddenError unless it has all that a plan rests on."""
    snapshot = await _read(cluster, with_ended=False)
    if lacking := ", ".join(kind.plural for kind in snapshot.lacking):
        raise ForbiddenError(
            f"you may not list {lacking} across the cluster, so no node can be proved unneeded; "
            "ask for a ClusterRole that can"
        )
    return snapshot


async def read_with_gaps(cluster: Cluster, namespace: str | None = None) -> Snapshot:
    """Reads whatever the user may list, ended pods too. If that is not all pods, it tries `namespace`."""
    snapshot = await _read(cluster, with_ended=True)
    for kind in snapshot.lacking:
        if kind == kinds.PODS and namespace:
            with suppress(ForbiddenError):
                await snapshot._read_pods(with_ended=True, namespace=namespace)
                snapshot.notes.append(
                    "You may not list the pods of other namespaces, so what they use is unknown."
                )
                continue
        if kind in _WITHOUT:
            snapshot.refused.add(kind)
        snapshot._note_loss(kind, _WITHOUT.get(kind, "no node can be proved unneeded"))
    return snapshot


async def _read(cluster: Cluster, with_ended: bool) -> Snapshot:
    snapshot, served = Snapshot(cluster, await cluster.now()), await cluster.served(names.API_VERSION)
    snapshot.is_installed = ConsolidationPolicy.api.plural in served
    await snapshot._read_objects(with_ended)
    await snapshot._read_devices()
    await snapshot._read_energy(served)
    await snapshot._read_rules(served)
    return snapshot


async def engine_of_nodes(cluster: Cluster, nodes: Sequence[Node], now: float) -> Engine:
    """Builds an engine that has these nodes and no pods, for questions about their watts and grams."""
    snapshot = Snapshot(cluster, now, _pages={(kinds.NODES, Node): [_packed(nodes)]})
    await snapshot._read_devices()
    await snapshot._read_energy(await cluster.served(names.API_VERSION))
    return snapshot.engine()


def _packed(items: Sequence[object]) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(items), level=1)


def _unpacked(pages: Iterable[bytes], model: type[T]) -> Iterator[T]:
    decoder = msgspec.msgpack.Decoder(list[model])  # type: ignore[valid-type]
    for page in pages:
        yield from decoder.decode(zlib.decompress(page))


def _slimmed(pod: Pod) -> Pod:
    """Drops what tells no rule anything. That is half of a usual pod, and pods are decoded several times."""
    spec, status = pod.spec, pod.status
    status.conditions = tuple([each for each in status.conditions if each.type in _CONDITIONS])
    spec.volumes = tuple([each for each in spec.volumes if each != Volume(name=each.name)])
    if len(spec.containers) == len(status.container_statuses) and all(
        map(_runs_as_asked, spec.containers, status.container_statuses)
    ):
        status.container_statuses = ()
    return pod


def _runs_as_asked(container: Container, status: ContainerStatus) -> bool:
    """Whether it has never ended, and no resize of it is under way."""
    has_ended = (status.state and status.state.terminated) or (
        status.last_state and status.last_state.terminated
    )
    asked = container.resources
    is_sized = status.resources in (None, asked) and status.allocated_resources in ({}, asked.requests)
    return status.name == container.name and is_sized and not has_ended


def _needed_by(pod: Pod) -> Iterator[Kind]:
    """The kinds that tell whether the pod may move, and where it fits."""
    if (owner := pod.metadata.controller) and owner.kind in WORKLOADS and owner.kind != "DaemonSet":
        yield WORKLOADS[owner.kind]
        yield _OWNERS_OWNER.get(owner.kind, WORKLOADS[owner.kind])
    for volume in pod.spec.volumes:
        is_disk = any(getattr(volume, name) for name in DiskSources.__struct_fields__)
        if volume.persistent_volume_claim or volume.ephemeral or is_disk:
            yield from _STORAGE
    if pod.spec.resource_claims:
        yield from _DEVICES
    if selects_namespaces(pod.spec):
        yield kinds.NAMESPACES


def selects_namespaces(spec: PodSpec) -> bool:
    sides = (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity) if spec.affinity else ()
    return any(term.namespace_selector for side in sides if side for term in side.required)


def _signal(zone: GridZone, memory: ZoneMemory | None, now: float) -> Signal | None:
    """Goes by the zone's stored history, or else by the forecast in its status."""
    source, status = zone.spec.source, zone.status
    if source.fixed:
        return Signal(Series.constant(source.fixed.grams_per_kwh))
    if memory and (signal := ZoneForecaster(source, memory).update(now).signal):
        return signal
    if steps := status.forecast:
        series = Series.of_rows(
            [parse_time(each.time) for each in steps], [each.grams_per_kwh for each in steps]
        )
        return Signal(series, marginal=source.is_marginal)
    return None
