"""Asks an engine what the scheduler would make of a run: how long it may wait, and where it could go."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

from msgspec.structs import replace

from green_api import names
from green_api.gpus import CLAIMED_GPU, gpus_in
from green_api.kube import kinds
from green_api.objects.devices import ResourceClaim, ResourceSlice
from green_api.objects.meta import HasMetadata, Metadata
from green_api.objects.node import Node
from green_api.objects.others import EndedPod
from green_api.objects.pod import Pod
from green_api.objects.workload import Workload
from green_api.times import moment
from green_scheduler.core.model import requests
from green_scheduler.core.model.decisions import Fault
from green_scheduler.core.model.deferral import DeferralRequest, EligibleNodes, PodSet, Window
from green_scheduler.core.model.devices import device_claims_of
from green_scheduler.core.model.events import Event, JobStarted, NodeGone, ObjectSeen, WorkloadSeen
from green_scheduler.core.model.owner import READABLE_GROUPS, Chain
from green_scheduler.core.model.reasons import NotDeferred
from green_scheduler.core.model.requests import CPU, MEMORY, PODS, Amounts
from green_scheduler.core.model.selectors import ANYWHERE, Selector, matches
from green_scheduler.core.model.shape import Shape
from kubectl_green.estimate.batch.engines import SCHEDULES
from kubectl_green.estimate.batch.inventory import Inventory, reference_to
from kubectl_green.estimate.batch.workflows import is_step

_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_AUTOSCALER_IMAGE = "cluster-autoscaler"
_ANY_NAMESPACE = ""


class Size(NamedTuple):
    """Room, in the four resources that a replay knows."""

    millicores: int
    memory: int
    gpus: int
    pods: int = 1

    @classmethod
    def of(cls, asked: Amounts, otherwise: int = 0) -> Self:
        """`otherwise` is the millicores of a pod that requests none."""
        return cls(asked.get(CPU) or otherwise, asked.get(MEMORY, 0), gpus_in(asked), asked.get(PODS, 1))


class Run(NamedTuple):
    """What the scheduler would make of one run."""

    delay: float  # the longest that it may wait; zero if it may not
    because: str  # what sets the delay, or why there is none
    is_annotated: bool  # whether it has a max-delay of its own
    pod_set: PodSet
    size: Size  # of one pod
    pods: int  # how many run at once
    seconds: float  # how long they take, in all their waves
    timed_by: str

    @property
    def is_choosy(self) -> bool:
        """Whether its pods say anything about where they run."""
        shape, claims, settings = self.pod_set.shape, self.pod_set.claims, self.pod_set.settings
        ties = (
            shape.unsupported,
            claims + self.pod_set.device_claims,
            shape.affinity,
            shape.anti_affinity,
            settings.architectures,
        )
        return shape.required_nodes != ANYWHERE or any(ties)


class LivePods:
    """What the pods that have not ended mean for batch work. It takes one pass over them, and keeps few.

    The pods that never end hold their room all year. An engine would take a tenth of a millisecond over
    each. So their room is only added up, and the engine hears of just those that some other rule could count.
    """

    def __init__(self, inventory: Inventory) -> None:
        self.held = defaultdict[str, Counter[str]](Counter)  # by node
        self.neighbours: list[Pod] = []
        self.dependents: list[Pod] = []  # those that depend on other work
        self.steps: list[Pod] = []  # those of workflows that are under way
        self.has_autoscaler = False
        self._batch = _BatchPods(inventory)
        self.device_claims: set[str] = set()  # the keys of those that the pods that never end use
        claimed = inventory.snapshot.claimed_gpus()
        last, asked, is_neighbour = None, dict[str, int](), False
        for pod in inventory.snapshot.pods():
            metadata, spec = pod.metadata, pod.spec
            if names.DEPENDS_ON in metadata.annotations:
                self.dependents.append(pod)
            if spec.restart_policy == "Always" and spec.node_name:
                # Pods are listed by name, so a workload's replicas follow each other.
                if (likeness := _likeness(pod)) != last:
                    last, asked = likeness, {PODS: 1, **requests.requests(spec)}
                    is_neighbour = self._batch.may_count(pod, asked)
                    self.has_autoscaler |= any(_AUTOSCALER_IMAGE in each.image for each in spec.containers)
                self.held[spec.node_name].update(asked)
                self.device_claims.update(use.key for use in device_claims_of(pod))
                if gpus := claimed.get(metadata.key):
                    self.held[spec.node_name][CLAIMED_GPU] += gpus.devices
                if is_neighbour or (self._batch.has_claims and _has_claims(pod)):
                    self.neighbours.append(pod)
            elif is_step(pod) and inventory.query.namespace in (None, metadata.namespace):
                self.steps.append(pod)


def _likeness(pod: Pod) -> object:
    metadata, spec = pod.metadata, pod.spec
    sizes = spec.containers, spec.init_containers, spec.resources, spec.overhead
    return metadata.namespace, metadata.labels, sizes, spec.affinity and spec.affinity.pod_anti_affinity


def _has_claims(pod: Pod) -> bool:
    return any(each.persistent_volume_claim or each.ephemeral for each in pod.spec.volumes)


class _BatchPods:
    """What the batch pods' rules look at, apart from the room for CPUs, memory and GPUs."""

    def __init__(self, inventory: Inventory) -> None:
        self.has_claims = self._has_ports = False
        self._devices: set[str] = set()
        self._selectors = defaultdict[str, set[Selector]](set)  # by the namespace that they look at
        self._labels = defaultdict[str, list[dict[str, str]]](list)  # by namespace
        pods = [each.job_at(0).pod() for each in inventory.cron_jobs] + [job.pod() for job in inventory.jobs]
        pods += (Pod(each.metadata, each.spec) for each in inventory.ended if is_step(each))
        for each in inventory.engine_objects.values():
            pods += (step.pod for step in (each.next_run() if each.kind in SCHEDULES else each).steps())
        last = None
        for pod in pods:
            namespace = pod.metadata.namespace
            self._labels[namespace].append(pod.metadata.labels)
            self.has_claims |= _has_claims(pod)
            if (likeness := (namespace, pod.spec.containers, pod.spec.affinity)) != last:
                last, shape = likeness, Shape.of(pod.spec, namespace)
                self._has_ports |= bool(shape.host_ports)
                self._devices |= shape.requests.keys() - {CPU, MEMORY, PODS}
                selectors = self._selectors[_ANY_NAMESPACE if shape.names_namespaces else namespace]
                selectors.update(term.pods.selector for term in (*shape.affinity, *shape.anti_affinity))
                selectors.update(spread.selector for spread in shape.hard_spreads)

    def may_count(self, pod: Pod, asked: Amounts) -> bool:
        """Whether this lasting pod could keep a batch pod off a node, or draw one to it."""
        namespace, spec = pod.metadata.namespace, pod.spec
        selectors = (*self._selectors[namespace], *self._selectors[_ANY_NAMESPACE])
        if not self._devices.isdisjoint(asked) or any(
            matches(each, pod.metadata.labels) for each in selectors
        ):
            return True
        if self._has_ports and any(port.host_port for each in spec.containers for port in each.ports):
            return True
        if not (
            spec.affinity and spec.affinity.pod_anti_affinity and spec.affinity.pod_anti_affinity.required
        ):
            return False
        return any(
            matches(term.pods.selector, labels)
            for term in Shape.of(spec, namespace).anti_affinity
            for reached in term.pods.reach or list(self._labels)
            for labels in self._labels[reached]
        )


class Scheduler:
    """An engine that sees the cluster as batch work finds it all year, and is only asked questions."""

    def __init__(self, inventory: Inventory, live: LivePods) -> None:
        snapshot = inventory.snapshot.of_nodes(inventory.nodes)
        claims = [  # The devices that batch pods hold now are free for most of the year.
            each if each.metadata.key in live.device_claims else ResourceClaim(each.metadata, each.spec)
            for each in snapshot.objects(kinds.RESOURCE_CLAIMS, ResourceClaim)
        ]
        self.engine = snapshot.with_objects(kinds.RESOURCE_CLAIMS, ResourceClaim, claims).engine()
        self._slices = defaultdict[str, list[ResourceSlice]](list)  # by node
        for each in snapshot.objects(kinds.RESOURCE_SLICES, ResourceSlice):
            self._slices[each.spec.get("nodeName", "")].append(each)
        self.has_dependents = bool(live.dependents or inventory.servers) or any(
            names.DEPENDS_ON in each.pod().metadata.annotations | each.workload.metadata.annotations
            for each in (
                *inventory.jobs,
                *(each.job_at(0) for each in inventory.cron_jobs),
                *inventory.cron_jobs,
            )
        )
        self._max_delay = inventory.query.max_delay
        self._eligible: dict[Hashable, EligibleNodes] = {}
        for event in _events(inventory, live):
            self.engine.apply(event)
        for decision in self.engine.step(inventory.snapshot.now, budget=0):
            if isinstance(decision, Fault):  # A scheduler carries on after a defect, but figures must not.
                raise decision.error

    def check(self, template: Pod, job: Workload | None = None) -> Run:
        """Asks about a run as on the day that it was created, had it been given the max-delay."""
        request, is_annotated = self._request(template, job)
        window, [pod_set] = self.engine.deferral_window(request, request.created), request.pod_sets
        settings, shape = pod_set.settings, pod_set.shape
        if job and template.spec.node_name:
            delay, because = 0.0, str(NotDeferred.NODE_NAMED())
        elif isinstance(window, Window):
            delay, because = window.span, str(window.set_by)
        else:
            delay, because = 0.0, next(iter(settings.complaints), str(window))
        if seconds := self.engine.usual_run_seconds(request.family):
            timed_by = "past runs"
        else:
            seconds, timed_by = settings.runtime, "annotation" if settings.longest_runtime else "default"
        width, waves = (owner.width, owner.waves) if (owner := request.owners.job) else (1, 1)
        size = Size.of(shape.requests, shape.nominal_cpu)
        return Run(delay, because, is_annotated, pod_set, size, width, seconds * waves, timed_by)

    def show_owner(self, kind: str, owner: Workload) -> None:
        self.engine.apply(WorkloadSeen(kind, owner.metadata.key, owner))

    def eligible_nodes(self, pod_set: PodSet) -> EligibleNodes:
        key = pod_set.shape, pod_set.claims, tuple(pod_set.labels.items()), pod_set.settings.architectures
        if key not in self._eligible:
            self._eligible[key] = self.engine.eligible_nodes(pod_set)
        return self._eligible[key]

    @contextmanager
    def supposing(self, node: Node, like: str) -> Iterator[None]:
        """The engine has this node within the block, so that no other work takes it for a real one.

        It has the same devices as the node that it is `like`.
        """
        name, slices = node.metadata.name, dict[str, ResourceSlice]()
        for each in self._slices[like]:
            key, pool = f"{name}/{each.metadata.name}", each.spec["pool"]
            own = {"nodeName": name, "pool": pool | {"name": f"{name}/{pool['name']}"}}
            slices[key] = ResourceSlice(Metadata(key), each.spec | own)
        self.engine.apply(node)
        for key, each in slices.items():
            self.engine.apply(ObjectSeen(ResourceSlice, key, each))
        yield
        self.engine.apply(NodeGone(name))
        for key in slices:
            self.engine.apply(ObjectSeen(ResourceSlice, key, None))

    def _request(self, template: Pod, job: Workload | None) -> tuple[DeferralRequest, bool]:
        """Also returns whether the pod or one of its owners has a max-delay of its own."""
        metadata, spec = template.metadata, replace(template.spec, node_name="")
        created = moment(metadata.creation_timestamp) or 0.0
        delayed = replace(metadata, annotations=metadata.annotations | {names.MAX_DELAY: self._max_delay})
        request = self.engine.deferral_request(Pod(delayed, spec), created, job)
        layers = metadata.annotations, *(owner.annotations for _, owner in request.owners.owners)
        if is_annotated := any(names.MAX_DELAY in each for each in layers):
            request = self.engine.deferral_request(Pod(metadata, spec), created, job)
        chain = request.owners
        if chain.missing and chain.missing.api_version.partition("/")[0] in READABLE_GROUPS:
            # We have not read that owner, but the scheduler could. So it is no reason not to wait.
            request = request._replace(owners=Chain(chain.owners))
        return request, is_annotated


def _events(inventory: Inventory, live: LivePods) -> Iterator[Event]:
    for each in (*inventory.namespaces, *_storage(inventory), *inventory.services, *inventory.quotas):
        yield ObjectSeen(type(each), each.metadata.key, each)
    # A batch pod holds no room all year. So it is shown only if it depends on other work, and with no node.
    yield from (
        Pod(pod.metadata, replace(pod.spec, node_name="", scheduling_gates=())) for pod in live.dependents
    )
    yield from live.neighbours
    yield from (ObjectSeen(EndedPod, pod.metadata.key, pod) for pod in inventory.ended if not is_step(pod))
    for kind, workload in (*inventory.servers, *(("CronJob", each.workload) for each in inventory.cron_jobs)):
        yield WorkloadSeen(kind, workload.metadata.key, workload)
    with_pods = {owner.uid for pod in inventory.ended if (owner := pod.metadata.controller)}
    for job in (each.workload for each in inventory.jobs):
        if job.status.completion_time and job.metadata.uid not in with_pods:
            yield JobStarted(job.metadata.namespace, reference_to("Job", job.metadata), job.status.start_time)
        yield WorkloadSeen("Job", job.metadata.key, job)


def _storage(inventory: Inventory) -> Iterator[HasMetadata]:
    yield from inventory.volumes
    yield from inventory.claims
    # A claim that is not bound yet will get a volume wherever its class allows, which is what the filters
    # assume of a class that waits for the pod.
    yield from (replace(each, volume_binding_mode="WaitForFirstConsumer") for each in inventory.classes)
    defaults = [each.metadata for each in inventory.classes]
    defaults = [each for each in defaults if each.annotations.get(_DEFAULT_CLASS) == "true"]
    newest = max(defaults, key=lambda each: each.creation_timestamp or "").name if defaults else ""
    for batch in (*inventory.jobs, *inventory.cron_jobs):
        for claim in batch.own_claims:
            name = claim.spec.storage_class_name or newest
            yield replace(claim, spec=replace(claim.spec, storage_class_name=name))
