"""Reads what an estimate needs: the cluster's objects and the grid data. It only ever lists."""

import time
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import NamedTuple, Self, TypeVar

import msgspec
from msgspec.structs import replace
from pydantic import ValidationError

from green_api import names
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.kube.kinds import Kind
from green_api.objects.meta import Metadata, OwnerReference, Part
from green_api.objects.node import Node
from green_api.objects.others import EndedPod, Namespace, ResourceQuota, RuntimeClass, Service
from green_api.objects.pod import ClaimSource, Pod, PodSpec, Present, Volume
from green_api.objects.storage import ClaimSpec, PersistentVolume, PersistentVolumeClaim, StorageClass
from green_api.objects.workload import Workload, WorkloadSpec
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.resources.grid_zone import EnergyChartsSource, GridZone, NesoSource, Source
from green_api.resources.power_profile import PowerProfile
from green_api.times import format_time
from green_scheduler.core.model.requests import with_default_requests
from green_scheduler.core.model.series import DAY, EMPTY, Series, Signal, is_empty, overlay
from green_scheduler.grid.source import SourceError
from green_scheduler.grid.sources.energy_charts import EnergyCharts
from green_scheduler.grid.sources.neso import Neso
from green_scheduler.operator.persistence.zones import read_memories
from kubectl_green.estimate.command import Query
from kubectl_green.simulate.inputs import read_grids, zone_and_file
from kubectl_green.snapshot import selects_namespaces

T = TypeVar("T")

_SERVERS = {
    "Deployment": kinds.DEPLOYMENTS,
    "StatefulSet": kinds.STATEFUL_SETS,
    "DaemonSet": kinds.DAEMON_SETS,
}
# What an estimate loses if the user may not list a kind.
_WITHOUT = {
    kinds.NODES: "room is unlimited, and every CPU draws the same",
    kinds.PODS: "finished pods, and the room that others hold, are missed",
    kinds.JOBS: "Jobs, and the run times of CronJobs, are missed",
    kinds.CRON_JOBS: "CronJobs are missed",
    kinds.SERVICES: "work behind a Service is taken to be able to wait",
    kinds.RESOURCE_QUOTAS: "no quota keeps work from waiting",
    kinds.RUNTIME_CLASSES: "the node selectors, tolerations and overhead that they add are missed",
    kinds.NAMESPACES: "an affinity that selects namespaces by their labels finds none",
    **dict.fromkeys(
        (kinds.CLAIMS, kinds.VOLUMES, kinds.STORAGE_CLASSES), "work whose volumes need them is not replayed"
    ),
    **dict.fromkeys(_SERVERS.values(), "their depends-on is missed"),
    **dict.fromkeys(
        (kinds.CARBON_POLICIES, kinds.GRID_ZONES, kinds.POWER_PROFILES), "any that exist are passed over"
    ),
}
_REGION = "topology.kubernetes.io/region"
_UNNAMED = ""
_NO_GRID = (
    "there is no grid data; pass --source energy-charts:COUNTRY in Europe, --source neso in Great Britain, "
    "or --grid FILE with an hourly CSV such as those of electricitymaps.com"
)
# The days that one answer can hold, and the requests that the rate limit allows without a pause.
_REACH = {Neso: (13, 29), EnergyCharts: (49, 4)}


# The parts of a Job or a CronJob that the scheduler does not read, since it sees their pods.


class _ClaimTemplate(Part):
    spec: ClaimSpec


class _Ephemeral(Present):
    volume_claim_template: _ClaimTemplate


class _Volume(Volume):
    ephemeral: _Ephemeral | None = None


class _PodSpec(PodSpec):
    runtime_class_name: str = ""
    volumes: tuple[_Volume, ...] = ()


class _PodTemplate(Part):
    spec: _PodSpec


class _Spec(Part):
    suspend: bool = False
    template: _PodTemplate | None = None
    job_template: "_Body | None" = None


class _Body(Part):
    spec: _Spec


class BatchObject(NamedTuple):
    """A Job or a CronJob, with all that it takes to work out its pods."""

    workload: Workload
    pod_spec: PodSpec
    is_suspended: bool
    own_claims: tuple[PersistentVolumeClaim, ...]  # those that would be made for its pod's ephemeral volumes
    runtime_class: str

    @classmethod
    def decode(cls, raw: bytes) -> Self:
        spec = msgspec.json.decode(raw, type=_Body).spec
        template = (spec.job_template.spec if spec.job_template else spec).template
        workload, pod = msgspec.json.decode(raw, type=Workload), template.spec if template else _PodSpec()
        owner, volumes, claims = workload.metadata, list[Volume](), []
        for volume in pod.volumes:
            if volume.ephemeral:  # It stands for a claim that would be made along with the pod.
                metadata = Metadata(name=f"{owner.uid}-{volume.name}", namespace=owner.namespace)
                claims.append(PersistentVolumeClaim(metadata, volume.ephemeral.volume_claim_template.spec))
                volumes.append(Volume(persistent_volume_claim=ClaimSource(metadata.name)))
            else:
                volumes.append(volume)
        pod_spec = with_default_requests(replace(pod, volumes=tuple(volumes)))
        return cls(workload, pod_spec, spec.suspend, tuple(claims), pod.runtime_class_name)

    def admitted(self, runtime_classes: Mapping[str, RuntimeClass]) -> "BatchObject":
        """Adds to the template what the API server would add to each pod from its RuntimeClass."""
        if (runtime := runtime_classes.get(self.runtime_class)) is None:
            return self
        pod = replace(
            self.pod_spec,
            node_selector=self.pod_spec.node_selector | runtime.scheduling.node_selector,
            tolerations=self.pod_spec.tolerations + runtime.scheduling.tolerations,
            overhead=runtime.overhead.pod_fixed,
        )
        return self._replace(pod_spec=pod)

    def job_at(self, moment: float) -> "BatchObject":
        """The Job that this CronJob would make."""
        parent, template = self.workload.metadata, self.workload.spec.job_template
        metadata = replace(
            template.metadata if template else Metadata(),
            name=f"{parent.name}-{moment // 60:.0f}",
            namespace=parent.namespace,
            uid=f"{parent.uid}-run",
            creation_timestamp=format_time(moment),
            owner_references=(reference_to("CronJob", parent),),
        )
        return self._replace(workload=Workload(metadata, (template and template.spec) or WorkloadSpec()))

    def pod(self) -> Pod:
        """The pod that this Job would make."""
        parent = self.workload.metadata
        metadata = replace(
            self.workload.spec.template.metadata,
            name=f"{parent.name}-pod",
            namespace=parent.namespace,
            creation_timestamp=parent.creation_timestamp,
            owner_references=(reference_to("Job", parent),),
        )
        return Pod(metadata, self.pod_spec)


def reference_to(kind: str, metadata: Metadata) -> OwnerReference:
    return OwnerReference("batch/v1", kind, metadata.name, metadata.uid, controller=True)


class Snapshot(msgspec.Struct):
    nodes: list[Node]
    pods: list[Pod]  # those that have not ended, in every namespace
    ended: list[EndedPod]
    jobs: list[BatchObject]
    cron_jobs: list[BatchObject]
    services: list[Service]
    quotas: list[ResourceQuota]
    policies: list[CarbonPolicy]
    zones: list[GridZone]
    profiles: list[PowerProfile]
    servers: list[tuple[str, Workload]] = []  # Deployments and such, each with its kind
    namespaces: list[Namespace] = []
    claims: list[PersistentVolumeClaim] = []
    volumes: list[PersistentVolume] = []
    classes: list[StorageClass] = []
    notes: list[str] = []

    @property
    def lasting_pods(self) -> list[Pod]:
        """The pods that never end, and so hold their room all year."""
        return [pod for pod in self.pods if pod.spec.restart_policy == "Always" and pod.spec.node_name]


class _Lister:
    """Lists objects. A kind that the user may not list counts as empty, and is noted in `refused`."""

    def __init__(self, client: Client) -> None:
        self.refused: list[Kind] = []
        self._client = client

    async def objects(self, kind: Kind, model: type[T], namespace: str | None = None) -> list[T]:
        return [msgspec.json.decode(raw, type=model) for raw in await self.raw(kind, namespace)]

    async def raw(self, kind: Kind, namespace: str | None = None) -> list[bytes]:
        path = kind.path(f"{namespace}/" if namespace else "")
        try:
            return [bytes(raw) async for page in self._client.pages(path) for raw in page.items or ()]
        except ApiError as error:
            if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                raise SetupError(error.advice(kind)) from None
        if kind.group != names.GROUP or await self._exists(kind):
            self.refused.append(kind)
        return []

    async def _exists(self, kind: Kind) -> bool:
        """A kind that does not exist is forbidden too, but anyone may ask whether it does."""
        try:
            await self._client.request("GET", kind.root)
        except ApiError as error:
            return error.status != HTTPStatus.NOT_FOUND
        return True


async def take_snapshot(client: Client, namespace: str | None) -> Snapshot:
    lister, notes = _Lister(client), []
    raw_pods, refused = await lister.raw(kinds.PODS), lister.refused
    if refused:
        refused.clear()
        raw_pods = await lister.raw(kinds.PODS, namespace)
        if not refused:
            notes.append("You may not list the pods of other namespaces, so their room counts as free.")
    pods = [(msgspec.json.decode(raw, type=Pod), raw) for raw in raw_pods]
    snapshot = Snapshot(
        nodes=await lister.objects(kinds.NODES, Node),
        pods=[pod for pod, _ in pods if not _has_ended(pod)],
        ended=[
            msgspec.json.decode(raw, type=EndedPod)
            for pod, raw in pods
            if _has_ended(pod) and namespace in (None, pod.metadata.namespace)
        ],
        jobs=list(map(BatchObject.decode, await lister.raw(kinds.JOBS, namespace))),
        cron_jobs=list(map(BatchObject.decode, await lister.raw(kinds.CRON_JOBS, namespace))),
        services=await lister.objects(kinds.SERVICES, Service, namespace),
        quotas=await lister.objects(kinds.RESOURCE_QUOTAS, ResourceQuota, namespace),
        policies=list(map(CarbonPolicy.model_validate_json, await lister.raw(kinds.CARBON_POLICIES))),
        zones=list(map(GridZone.model_validate_json, await lister.raw(kinds.GRID_ZONES))),
        profiles=list(map(PowerProfile.model_validate_json, await lister.raw(kinds.POWER_PROFILES))),
        notes=notes,
    )
    for name, kind in _SERVERS.items():
        snapshot.servers += [(name, each) for each in await lister.objects(kind, Workload, namespace)]
    await _add_what_the_pods_refer_to(snapshot, lister, namespace)
    if {kinds.JOBS, kinds.CRON_JOBS, kinds.PODS} <= set(refused):
        where = f"in {namespace}; ask" if namespace else "in all namespaces; pass -n NAMESPACE, or ask"
        raise SetupError(f"you may not list cronjobs, jobs or pods {where} for a Role that can")
    for loss in dict.fromkeys(_WITHOUT[kind] for kind in refused):
        plurals = ", ".join(kind.plural for kind in refused if _WITHOUT[kind] == loss)
        snapshot.notes.append(f"You may not list {plurals}, so {loss}.")
    return snapshot


async def _add_what_the_pods_refer_to(snapshot: Snapshot, lister: _Lister, namespace: str | None) -> None:
    """Each kind is listed only where it matters, so that nobody is told of a right that they do not need."""
    if any(each.runtime_class for each in (*snapshot.jobs, *snapshot.cron_jobs)):
        found = await lister.objects(kinds.RUNTIME_CLASSES, RuntimeClass)
        runtimes = {each.metadata.name: each for each in found}
        snapshot.jobs = [each.admitted(runtimes) for each in snapshot.jobs]
        snapshot.cron_jobs = [each.admitted(runtimes) for each in snapshot.cron_jobs]
    specs = [each.pod_spec for each in (*snapshot.jobs, *snapshot.cron_jobs)]
    specs += [each.spec for each in snapshot.ended]
    if any(each.persistent_volume_claim or each.ephemeral for spec in specs for each in spec.volumes):
        snapshot.claims = await lister.objects(kinds.CLAIMS, PersistentVolumeClaim, namespace)
        snapshot.volumes = await lister.objects(kinds.VOLUMES, PersistentVolume)
        snapshot.classes = await lister.objects(kinds.STORAGE_CLASSES, StorageClass)
    if any(map(selects_namespaces, (*specs, *(pod.spec for pod in snapshot.pods)))):
        snapshot.namespaces = await lister.objects(kinds.NAMESPACES, Namespace)


def _has_ended(pod: Pod) -> bool:
    return pod.status.phase in ("Succeeded", "Failed")


# The grid data.


class Grids(NamedTuple):
    signals: Mapping[str, Signal]  # by zone
    zones: Sequence[GridZone]  # with none, the one signal is for every node
    origins: Sequence[str]  # where the data came from, for the notes


def read_files(query: Query) -> dict[str, Signal]:
    flags = query.grids
    files = {zone or _UNNAMED: file for zone, file in map(zone_and_file, flags)}
    if len(flags) > 1 and (len(files) < len(flags) or _UNNAMED in files):
        raise SetupError("give each of several grids its own zone, as in --grid ZONE=FILE")
    return read_grids(files, query.grid_columns)


async def find_grids(client: Client, query: Query, files: Mapping[str, Signal], snapshot: Snapshot) -> Grids:
    """Takes each zone's data from a file or from `--source`, or else from the GridZone's stored history."""
    given, zones = dict(files), snapshot.zones
    origins = [flag.name for flag in query.grids]
    if query.source:
        given[_UNNAMED] = Signal(await fetch_past(query.source, query.source_url, snapshot.notes))
        origins.append(query.source)
    if _UNNAMED in given:
        if len(zones) == 1:
            return Grids({zones[0].metadata.name: given[_UNNAMED]}, zones, origins)
        return Grids({"grid": given[_UNNAMED]}, (), origins)
    others = [each for each in zones if each.metadata.name not in given]
    stored = await _stored(client, query, others, snapshot.notes) if others else {}
    if not (given or stored):
        raise SetupError(f"no GridZone's history could be read, so {_NO_GRID}" if zones else _NO_GRID)
    origins += [f"the history of the GridZone {name}" for name in stored]
    credits_ = (each.spec.source.credit for each in zones if each.metadata.name in stored)
    snapshot.notes += dict.fromkeys(filter(None, credits_))
    return Grids(stored | given, _zones_for(list(given), snapshot), origins)


async def _stored(client: Client, query: Query, zones: list[GridZone], notes: list[str]) -> dict[str, Signal]:
    try:
        memories = await read_memories(client, query.scheduler_namespace, query.scheduler_name, zones)
    except ApiError as error:
        notes.append(f"The GridZones' history could not be read: {error}.")
        return {}
    return {
        zone.metadata.name: Signal(memory.history.intensity.actual, marginal=zone.spec.source.is_marginal)
        for zone in zones
        if (memory := memories.get(zone.metadata.name)) and not is_empty(memory.history.intensity.actual)
    }


def _zones_for(named: Sequence[str], snapshot: Snapshot) -> list[GridZone]:
    """The cluster's GridZones, and one more for each `--grid` name that is a region of the nodes."""
    zones = {zone.metadata.name: zone for zone in snapshot.zones}
    regions = {region for node in snapshot.nodes if (region := node.metadata.labels.get(_REGION))}
    for name in (name for name in named if name not in zones):
        if name not in regions and snapshot.nodes:
            if len(named) == 1 and not zones and len(regions) <= 1:
                return []
            known = ", ".join(sorted({*zones, *regions})) or "none"
            raise SetupError(f"{name!r} is neither a GridZone nor a region of the nodes (there are: {known})")
        spec = {"nodeSelector": {"matchLabels": {_REGION: name}}, "source": {"configMap": {"name": "file"}}}
        zones[name] = GridZone.model_validate({"metadata": {"name": name}, "spec": spec})
    return list(zones.values())


async def fetch_past(name: str, url: str | None, notes: list[str]) -> Series:
    """Reads a grid's past from a source that needs no key, from today backwards until it has no more."""
    spec, past, end = _spec(name, url), EMPTY, time.time() // DAY * DAY
    source = EnergyCharts(spec.energy_charts) if spec.energy_charts else Neso(spec.neso or NesoSource())
    days, requests = _REACH[type(source)]
    for _ in range(requests):
        try:
            part = await source.past(end - days * DAY, end)
        except SourceError as error:
            if is_empty(past):
                raise SetupError(f"cannot read {name}: {error}") from None
            notes.append(f"Older data of {name} could not be read: {error}.")
            break
        if is_empty(part):
            break
        past, end = overlay(past, part), end - days * DAY
    if is_empty(past):
        raise SetupError(f"{name} has no data for the last {days} days")
    notes += filter(None, [spec.credit])
    return past


def _spec(name: str, url: str | None) -> Source:
    kind, _, area = name.lower().partition(":")
    fields = {"url": url} if url else {}
    try:
        if kind == "neso":
            region = {"regionId" if area.isdecimal() else "postcode": area} if area else {}
            return Source(neso=NesoSource.model_validate(fields | region))
        if kind == "energy-charts":
            return Source(energy_charts=EnergyChartsSource.model_validate(fields | {"country": area}))
    except ValidationError as error:
        if error.errors()[0]["loc"] == ("url",):
            raise SetupError("--source-url is not a base URL such as https://mirror.example") from None
    raise SetupError(f"--source {name!r} is not like neso, neso:13, neso:RG10 or energy-charts:de")
