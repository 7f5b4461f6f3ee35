"""Reads the batch work, and all else that bears on whether it may wait. It only ever lists."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from green_api import names
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.objects import kueue
from green_api.objects.meta import Metadata, OwnerReference, Part
from green_api.objects.node import Node
from green_api.objects.others import ConfigMap, EndedPod, Namespace, ResourceQuota, RuntimeClass, Service
from green_api.objects.pod import ClaimSource, Pod, PodSpec, Present, Volume
from green_api.objects.storage import ClaimSpec, PersistentVolume, PersistentVolumeClaim, StorageClass
from green_api.objects.workload import Workload, WorkloadSpec
from green_api.times import format_time
from green_scheduler.core.model import node as core
from green_scheduler.core.model.node import REGION
from green_scheduler.core.model.requests import with_default_requests
from kubectl_green.cluster import UnavailableError
from kubectl_green.estimate.batch import engines
from kubectl_green.estimate.batch.answer import Name
from kubectl_green.estimate.batch.engines import EngineObject
from kubectl_green.estimate.batch.grids import Grids, find_grids, show_to_engines
from kubectl_green.estimate.batch.query import Query
from kubectl_green.simulate.inputs import zone_and_file
from kubectl_green.simulate.output import check_writable
from kubectl_green.snapshot import Snapshot, selects_namespaces

_SERVERS = {
    "Deployment": kinds.DEPLOYMENTS,
    "StatefulSet": kinds.STATEFUL_SETS,
    "DaemonSet": kinds.DAEMON_SETS,
}
STORAGE = kinds.CLAIMS, kinds.VOLUMES, kinds.STORAGE_CLASSES
_KARPENTER, _AUTOSCALER_STATUS = "karpenter.sh/v1", "cluster-autoscaler-status"
# What the estimate loses if the user may not list a kind.
_NO_JOBS = "Jobs, and the run times of CronJobs, are missed"
_NO_ENGINES = "those workflows are known only by the pods that are left of them"
_NO_SERVICES = "work behind a Service is taken to be able to wait"
_NO_QUOTAS = "no quota keeps work from waiting"
_NO_RUNTIMES = "the node selectors, tolerations and overhead that they add are missed"
_NO_NAMESPACES = "an affinity that selects namespaces by their labels finds none"
_NO_STORAGE = "work whose volumes need them is not replayed"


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
    managed_by: str = ""
    template: _PodTemplate | None = None
    job_template: "_Body | None" = None


class _Body(Part):
    spec: _Spec


class BatchObject(NamedTuple):
    """A Job or a CronJob, with all that it takes to work out its pods."""

    workload: Workload
    pod_spec: PodSpec
    is_suspended: bool  # so that it will not run here: a Job that waits for Kueue will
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
        is_queued = kueue.QUEUE_NAME in owner.labels and not spec.job_template
        is_suspended = (spec.suspend and not is_queued) or spec.managed_by == kueue.MULTIKUEUE_CONTROLLER
        return cls(workload, pod_spec, is_suspended, tuple(claims), pod.runtime_class_name)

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


class Inventory(msgspec.Struct):
    snapshot: Snapshot
    query: Query
    grids: Grids | None  # None without any hourly data
    nodes: list[Node]
    ended: list[EndedPod]
    jobs: list[BatchObject]
    cron_jobs: list[BatchObject]
    engine_objects: dict[Name, EngineObject]
    has_autoscaler: bool = False  # as far as that shows without the pods
    services: list[Service] = []
    quotas: list[ResourceQuota] = []
    servers: list[tuple[str, Workload]] = []  # Deployments and such that depend on other work, by kind
    namespaces: list[Namespace] = []
    claims: list[PersistentVolumeClaim] = []
    volumes: list[PersistentVolume] = []
    classes: list[StorageClass] = []

    @property
    def has_objects(self) -> bool:
        return bool(self.ended or self.jobs or self.cron_jobs or self.engine_objects)


async def read_batch(snapshot: Snapshot, query: Query) -> Inventory:
    """From then on the snapshot's engines go by `--grid` or `--source`. Gaps are added to its notes."""
    check_writable(query.outputs, [zone_and_file(grid)[1] for grid in query.grids])
    namespace = query.namespace
    if grids := await find_grids(snapshot, query):
        show_to_engines(grids, snapshot)
    jobs = await snapshot.read(kinds.JOBS, msgspec.Raw, _NO_JOBS, namespace)
    cron_jobs = await snapshot.read(kinds.CRON_JOBS, msgspec.Raw, "CronJobs are missed", namespace)
    if {kinds.JOBS, kinds.CRON_JOBS, kinds.PODS, kinds.NODES} <= snapshot.refused:
        where = f"in {namespace}; ask" if namespace else "in all namespaces; pass -n NAMESPACE, or ask"
        raise SetupError(f"you may not list nodes, nor cronjobs, jobs or pods {where} for a Role that can")
    inventory = Inventory(
        snapshot,
        query,
        grids,
        nodes=list(snapshot.nodes()),
        ended=[pod for pod in snapshot.ended_pods() if namespace in (None, pod.metadata.namespace)],
        jobs=[BatchObject.decode(bytes(raw)) for raw in jobs],
        cron_jobs=[BatchObject.decode(bytes(raw)) for raw in cron_jobs],
        engine_objects=await _read_engines(snapshot, namespace),
    )
    if inventory.has_objects:
        inventory.has_autoscaler = await _has_autoscaler(snapshot, inventory.nodes)
        await _add_reasons_not_to_wait(inventory)
        await _add_what_the_pods_refer_to(inventory)
    return inventory


async def _read_engines(snapshot: Snapshot, namespace: str | None) -> dict[Name, EngineObject]:
    served, objects = dict[str, set[str]](), {}
    for name, kind in engines.KINDS.items():
        if kind.api_version not in served:
            served[kind.api_version] = await snapshot.cluster.served(kind.api_version)
        if kind.plural in served[kind.api_version]:
            for raw in await snapshot.read(kind, msgspec.Raw, _NO_ENGINES, namespace):
                found = EngineObject.decode(name, bytes(raw))
                objects[Name(found.workload.metadata.namespace, name, found.workload.metadata.name)] = found
    return objects


async def _has_autoscaler(snapshot: Snapshot, nodes: Sequence[Node]) -> bool:
    """Whether something would add a node for a pod that fits nowhere.

    A cloud runs Cluster Autoscaler out of sight, where it shows only in a ConfigMap. If that may not be read,
    a cluster whose nodes have a region is taken to have one.
    """
    is_stated = any(each.spec.deferral.node_boot_time for each in snapshot.carbon_policies)
    if (
        is_stated
        or any(core.Node.of(each).removable for each in nodes)
        or await snapshot.cluster.served(_KARPENTER)
    ):
        return True
    try:
        return bool(
            await snapshot.cluster.get(kinds.CONFIG_MAPS, ConfigMap, _AUTOSCALER_STATUS, "kube-system")
        )
    except UnavailableError:
        return any(REGION in node.metadata.labels for node in nodes)


async def _add_reasons_not_to_wait(inventory: Inventory) -> None:
    read, namespace = inventory.snapshot.read, inventory.query.namespace
    inventory.services = await read(kinds.SERVICES, Service, _NO_SERVICES, namespace)
    inventory.quotas = await read(kinds.RESOURCE_QUOTAS, ResourceQuota, _NO_QUOTAS, namespace)
    for name, kind in _SERVERS.items():
        found = await read(kind, Workload, "their depends-on is missed", namespace)
        inventory.servers += [(name, each) for each in found if _depends_on_others(each)]


def _depends_on_others(server: Workload) -> bool:
    return any(
        names.DEPENDS_ON in each.annotations for each in (server.metadata, server.spec.template.metadata)
    )


async def _add_what_the_pods_refer_to(inventory: Inventory) -> None:
    """Each kind is listed only where it matters, so that nobody is told of a right that they do not need."""
    snapshot, read = inventory.snapshot, inventory.snapshot.read
    if any(each.runtime_class for each in (*inventory.jobs, *inventory.cron_jobs)):
        found = await read(kinds.RUNTIME_CLASSES, RuntimeClass, _NO_RUNTIMES)
        runtimes = {each.metadata.name: each for each in found}
        inventory.jobs = [each.admitted(runtimes) for each in inventory.jobs]
        inventory.cron_jobs = [each.admitted(runtimes) for each in inventory.cron_jobs]
    specs = [each.pod_spec for each in (*inventory.jobs, *inventory.cron_jobs)]
    specs += [each.spec for each in inventory.ended]
    if any(each.persistent_volume_claim or each.ephemeral for spec in specs for each in spec.volumes):
        inventory.claims = await read(
            kinds.CLAIMS, PersistentVolumeClaim, _NO_STORAGE, inventory.query.namespace
        )
        inventory.volumes = await read(kinds.VOLUMES, PersistentVolume, _NO_STORAGE)
        inventory.classes = await read(kinds.STORAGE_CLASSES, StorageClass, _NO_STORAGE)
    if kinds.NAMESPACES in snapshot.needed or any(map(selects_namespaces, specs)):
        inventory.namespaces = await read(kinds.NAMESPACES, Namespace, _NO_NAMESPACES)
