"""Reads a live cluster once, with the user's own rights, and builds engines that see it as a scheduler would.

It only ever lists. An answer without the nodes, the pods, or what the pods refer to would be wrong, so a
missing right to one of those is an error. The rest makes the answer better, and its absence is a note.
"""

import asyncio
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from green_api import names
from green_api.kube import kinds
from green_api.kube.client import ApiError
from green_api.kube.kinds import Kind
from green_api.objects.node import Node
from green_api.objects.pod import Pod, PodSpec
from green_api.objects.storage import DiskSources
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.resources.common import Resource
from green_api.resources.consolidation_policy import ConsolidationPolicy
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile
from green_api.stored.config_maps import CURVES, Format, Reader, pack
from green_api.times import parse_time
from green_scheduler.core.engine import Engine
from green_scheduler.core.model import events
from green_scheduler.core.model.consolidation import PoolsConfigured
from green_scheduler.core.model.series import Series, Signal
from green_scheduler.forecast.history import ZoneMemory
from green_scheduler.forecast.zone_forecaster import ZoneForecaster
from green_scheduler.operator.inputs.pod_usage import read_all_usage
from green_scheduler.operator.inputs.watches import FOLLOWED, WORKLOADS, Followed
from green_scheduler.operator.persistence.zones import read_memories
from kubectl_green.cluster import Cluster, ForbiddenError, UnavailableError, explained
from kubectl_green.installation import find_pause

R = TypeVar("R", bound=Resource)
T = TypeVar("T")

_NODES, _PODS = (next(each for each in FOLLOWED if each.model is model) for model in (Node, Pod))
_STORAGE = (
    kinds.CLAIMS,
    kinds.VOLUMES,
    kinds.STORAGE_CLASSES,
    kinds.CSI_DRIVERS,
    kinds.CSI_NODES,
    kinds.STORAGE_CAPACITIES,
    kinds.VOLUME_ATTACHMENTS,
)
_OWNERS_OWNER = {"ReplicaSet": kinds.DEPLOYMENTS, "Job": kinds.CRON_JOBS}


@dataclass
class Snapshot:
    """The objects are kept compressed, a page at a time, since an engine makes its own record of each."""

    cluster: Cluster
    now: float
    policies: tuple[ConsolidationPolicy, ...] = ()
    is_installed: bool = False  # whether the cluster has the CRD of the ConsolidationPolicy
    notes: list[str] = field(default_factory=list)  # what could not be read, and what that costs
    _configured: events.Configured = field(default_factory=events.Configured)
    _pages: dict[tuple[Kind, type], list[bytes]] = field(default_factory=dict)
    _learned: list[events.Event] = field(default_factory=list)

    def engine(
        self,
        policies: Iterable[ConsolidationPolicy] = (),
        change: Callable[[Pod], Pod] = lambda pod: pod,
    ) -> Engine:
        """Builds a new engine that has these pools. It sees each pod as `change` returns it."""
        engine = Engine(self.cluster.scheduler_name, self.cluster.scheduler_namespace, accounting=False)
        engine.apply(self._configured)
        for followed in FOLLOWED:
            for item in self._objects(followed):
                engine.apply(followed.event(item.metadata.key, change(item) if followed is _PODS else item))
        engine.step(self.now, budget=0)  # This sets its clock, and places no pod.
        for event in (PoolsConfigured(tuple(policies)), *self._learned):
            engine.apply(event)
        return engine

    def nodes(self) -> Iterator[Node]:
        return self._objects(_NODES)

    def _objects(self, followed: Followed) -> Iterator[Any]:
        decoder = msgspec.msgpack.Decoder(list[followed.model])  # type: ignore[name-defined]
        for page in self._pages.get((followed.kind, followed.model), ()):
            yield from decoder.decode(zlib.decompress(page))

    async def _read_objects(self) -> None:
        """Lists a kind only if a pod needs it, so that nobody is asked for a right that does not matter."""
        needed, refused = {kinds.DISRUPTION_BUDGETS}, list[Kind]()

        async def read(followed: Followed) -> None:
            kind, fields = followed.kind, {"fieldSelector": followed.options.get("fields", "")}
            pages = self._pages[kind, followed.model] = list[bytes]()
            try:
                with explained("list", kind, None):
                    async for page in self.cluster.client.pages(kind.path(), fields):
                        items = [msgspec.json.decode(raw, type=followed.model) for raw in page.items or ()]
                        pages.append(pack(items))
                        needed.update(*(_needed_by(each) for each in items if isinstance(each, Pod)))
            except ForbiddenError:
                refused.append(kind)

        await asyncio.gather(read(_NODES), read(_PODS))
        await asyncio.gather(*(read(each) for each in FOLLOWED if each.kind in needed))
        if refused:
            lacking = ", ".join(sorted(kind.plural for kind in refused))
            raise ForbiddenError(
                f"you may not list {lacking} across the cluster, so no node can be proved unneeded; "
                "ask for a ClusterRole that can"
            )

    async def _read_energy(self, served: set[str]) -> None:
        """Reads what tells each node's watts and grams."""
        zones = await self._resources(GridZone, served, "grams go by the cloud's region, if there is one")
        profiles = await self._resources(PowerProfile, served, "any that exist are passed over")
        self._configured = self._configured._replace(zones=zones, profiles=profiles)
        cluster, memories = self.cluster, dict[str, ZoneMemory]()
        where = cluster.scheduler_namespace
        if served:
            try:
                with explained("list", kinds.CONFIG_MAPS, where):
                    self._learned += map(events.CurvesRestored, await self._stored(CURVES))
                    memories = await read_memories(cluster.client, where, cluster.scheduler_name, zones)
            except ForbiddenError as error:
                self.notes.append(f"What the scheduler has learned is left out, since {error}.")
        for zone in zones:
            signal = _signal(zone, memories.get(zone.metadata.name), self.now)
            self._learned.append(events.IntensityKnown(zone.metadata.name, signal))
        self.notes += dict.fromkeys(filter(None, (zone.spec.source.credit for zone in zones)))

    async def _read_rules(self, served: set[str]) -> None:
        """Reads the rest of what consolidation goes by."""
        self.policies = await self._resources(ConsolidationPolicy, served, "any that exist are passed over")
        policies = await self._resources(
            CarbonPolicy, served, "a pod that one protects may seem free to move"
        )
        self._configured = self._configured._replace(policies=policies)
        with suppress(UnavailableError):
            is_paused = bool(served and await find_pause(self.cluster, self.now))
            self._configured = self._configured._replace(paused=is_paused)
        with suppress(ApiError, ValueError):  # Many clusters have no metrics API.
            self._learned += await read_all_usage(self.cluster.client)

    async def _resources(self, model: type[R], served: set[str], loss: str) -> tuple[R, ...]:
        try:
            if model.api.plural in served:
                return tuple((await self.cluster.list(model.api, model, most=sys.maxsize)).items)
        except ForbiddenError:
            self.notes.append(f"You may not list {model.api.plural}, so {loss}.")
        return ()

    async def _stored(self, stored_as: Format[T]) -> Iterable[T]:
        cluster = self.cluster
        reader = Reader(cluster.client, cluster.scheduler_namespace, cluster.scheduler_name, stored_as)
        return (await reader.load()).values()


async def read_snapshot(cluster: Cluster) -> Snapshot:
    snapshot, served = Snapshot(cluster, await cluster.now()), await cluster.served(names.API_VERSION)
    snapshot.is_installed = ConsolidationPolicy.api.plural in served
    await snapshot._read_objects()
    await snapshot._read_energy(served)
    await snapshot._read_rules(served)
    return snapshot


async def engine_of_nodes(cluster: Cluster, nodes: Sequence[Node], now: float) -> Engine:
    """Builds an engine that has only these nodes, for questions about their watts and grams."""
    snapshot = Snapshot(cluster, now, _pages={(kinds.NODES, Node): [pack(nodes)]})
    await snapshot._read_energy(await cluster.served(names.API_VERSION))
    return snapshot.engine()


def _needed_by(pod: Pod) -> Iterator[Kind]:
    """The kinds that tell whether the pod may move, and where it fits."""
    if (owner := pod.metadata.controller) and owner.kind in WORKLOADS and owner.kind != "DaemonSet":
        yield WORKLOADS[owner.kind]
        yield _OWNERS_OWNER.get(owner.kind, WORKLOADS[owner.kind])
    for volume in pod.spec.volumes:
        is_disk = any(getattr(volume, name) for name in DiskSources.__struct_fields__)
        if volume.persistent_volume_claim or volume.ephemeral or is_disk:
            yield from _STORAGE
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
