"""A pod as the rules see it."""

import math
from collections.abc import Mapping
from functools import lru_cache
from operator import attrgetter
from sys import intern
from typing import Any, Literal, NamedTuple, Self

from msgspec import Struct
from msgspec.structs import astuple

from green_api import names
from green_api.objects import pod as api
from green_api.objects.meta import Metadata, OwnerReference
from green_api.times import moment, parse_time
from green_scheduler.core.model.devices import DeviceClaimUse, device_claims_of
from green_scheduler.core.model.owner import exemption, has_admission_gate, our_annotations, stem
from green_scheduler.core.model.reasons import Reason
from green_scheduler.core.model.shape import Shape
from green_scheduler.core.model.volumes import ClaimUse, claims_of, local_volumes

KUEUE_SIZE = "kueue.x-k8s.io/pod-group-total-count"
KUEUE_NAME = "kueue.x-k8s.io/pod-group-name"
KUEUE_WORKLOAD = "kueue.x-k8s.io/workload"
# Kueue admits such a group when its first pod appears, as the others may be made only once that one runs.
# It marks a StatefulSet's pods with both, and a LeaderWorkerSet's with the second.
_KUEUE_ONE_BY_ONE = ("kueue.x-k8s.io/pod-group-fast-admission", "kueue.x-k8s.io/pod-group-serving")
_VOLCANO_NAME = "scheduling.k8s.io/group-name"
_VOLCANO_OWN_NAME = "scheduling.volcano.sh/group-name"


class Gang(NamedTuple):
    convention: Literal["scheduler-plugins", "Volcano", "Kueue"]
    key: str
    stated_size: str = ""  # Kueue's pods state it themselves; the others have a PodGroup


def gang_of(metadata: Metadata) -> Gang | None:
    """Which gang a pod is in, by the conventions of scheduler-plugins, Volcano and Kueue."""
    labels, annotations, namespace = metadata.labels, metadata.annotations, metadata.namespace
    if name := labels.get("scheduling.x-k8s.io/pod-group"):
        return Gang("scheduler-plugins", f"{namespace}/{name}")
    if name := annotations.get(_VOLCANO_NAME) or annotations.get(_VOLCANO_OWN_NAME):
        return Gang("Volcano", f"{namespace}/{name}")
    if name := labels.get(KUEUE_NAME) or annotations.get(KUEUE_NAME):
        if any(annotations.get(mark) == "true" for mark in _KUEUE_ONE_BY_ONE):
            return None
        return Gang("Kueue", f"{namespace}/{name}", annotations.get(KUEUE_SIZE, ""))
    return None


AUTOSCALER_SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
AUTOSCALER_SAFE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
KARPENTER_NO = "karpenter.sh/do-not-disrupt"
KARPENTER_OLD_NO = "karpenter.sh/do-not-evict"
DESCHEDULER_NO = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
# The annotations and labels by which some scheduler or controller starts pods only as a group.
GANG_MARKS = frozenset(
    (
        "gang.scheduling.koordinator.sh/name",
        "leaderworkerset.sigs.k8s.io/name",
        "pod-group.scheduling.sigs.k8s.io/name",
        "pod-group-name",
        "scheduling.x-k8s.io/pod-group",
        "yunikorn.apache.org/task-group-name",
        KUEUE_NAME,
        _VOLCANO_NAME,
        _VOLCANO_OWN_NAME,
    )
)
_EVICTION_MARKS = GANG_MARKS.union(
    (AUTOSCALER_SAFE, AUTOSCALER_SAFE_VOLUMES, KARPENTER_NO, KARPENTER_OLD_NO, DESCHEDULER_NO)
)

NOWHERE = -1

_NONE: dict[str, str] = {}


@lru_cache(maxsize=4096)
def _shared(*fields: Any) -> OwnerReference:
    """All the pods of one owner share one reference, to save memory."""
    return OwnerReference(*fields)


class PlannedRun(NamedTuple):
    """What the planner intends for a pod. The pod's annotation has only the start, and has it later."""

    start: float
    latest: float  # the latest start that its window allows
    seconds: float
    zone: str | None  # None if the pod may go to any


class PodSnapshot(Struct, frozen=True, eq=False, gc=False):
    """A pod at one moment, as decisions and queries give it. Snapshots of one pod are equal, whenever taken.

    A write that depends on the pod's present state asks `Engine.latest` first. The fields are those of `Pod`.
    """

    key: str
    uid: str
    namespace: str
    ours: bool
    created: float
    annotations: Mapping[str, str]
    owner: OwnerReference | None
    gang: Gang | None
    gates: tuple[str, ...]
    has_our_gate: bool
    planned_start: float | None
    shown_deferred: bool
    version: str
    eviction_failed: bool
    cpus: str
    bound: bool

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PodSnapshot) and self.uid == other.uid

    def __hash__(self) -> int:
        return hash(self.uid)


_snapshot_fields = attrgetter(*PodSnapshot.__struct_fields__)


class Pod(Struct, eq=False, gc=False):
    """The engine's record of a pod: one object for the pod's whole life, which never leaves the core.

    A field that an index reads changes only while the pod is on no node.

    A pod is in no reference cycle, so the garbage collector is told not to walk over the cluster's pods.
    """

    key: str
    uid: str
    namespace: str
    stem: str
    ours: bool
    created: float
    belongs_to_node: bool  # a DaemonSet's or a static pod, which keeps no node from being removed
    claims: tuple[ClaimUse, ...]
    shape: Shape
    local_volumes: tuple[str, ...] = ()
    device_claims: tuple[DeviceClaimUse, ...] = ()
    labels: dict[str, str] = _NONE
    annotations: dict[str, str] = _NONE
    marks: dict[str, str] = _NONE  # other programs' annotations that say whether it may be evicted
    owner: OwnerReference | None = None
    gang: Gang | None = None
    gates: tuple[str, ...] = ()
    serves_gate: bool = True  # False if another installation is the main one, to which our gate belongs
    observable: bool = False  # whether it is another scheduler's pod that Observe mode may record
    exemption: Reason | None = None  # why it never waits for a cleaner hour
    has_admission_gate: bool = False  # whether our name is among its gates for Kueue
    kueue_workload: str = ""  # the name of its KueueWorkload, if Kueue has noted that on it
    planned_start: float | None = None  # as its annotation has it
    plan: PlannedRun | None = None  # None until this process has planned or released it
    expected_end: float = math.inf  # known only for a batch pod that we placed or timed
    shown_deferred: bool = False  # whether its status says that it waits
    time_limit: float | None = None  # its own activeDeadlineSeconds
    defect: str = ""  # what went wrong, if the scheduler raised an exception on reading it
    version: str = ""
    started: str | None = None
    progress: str | None = None  # its own annotation, once it is bound
    is_ready: bool = False
    is_unschedulable: bool = False  # whether its scheduler has said so
    terminating: bool = False
    eviction_failed: bool = False  # whether the API server has kept us from evicting it
    cpus: str = ""  # those that it is pinned to, once this scheduler has bound it
    bound: bool = False  # in the API, unlike a pod that is only assumed in its row
    row: int = NOWHERE

    @classmethod
    def of(cls, seen: api.Pod, shape: Shape, ours: bool) -> Self:
        metadata, owner = seen.metadata, seen.metadata.controller
        pod = cls(
            key=metadata.key,
            uid=metadata.uid,
            namespace=intern(metadata.namespace),
            stem=stem(metadata),
            ours=ours,
            created=parse_time(metadata.creation_timestamp) if metadata.creation_timestamp else 0.0,
            belongs_to_node=owner is not None and owner.kind in ("DaemonSet", "Node"),
            claims=claims_of(seen),
            local_volumes=local_volumes(seen),
            shape=shape,
        )
        pod.update(seen, shape)
        return pod

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]

    @property
    def has_our_gate(self) -> bool:
        return self.serves_gate and names.DEFER_GATE in self.gates

    @property
    def due_at(self) -> float | None:
        """Its planned start: by our own plan, or else by the one that an earlier process wrote on it."""
        return self.plan.start if self.plan else self.planned_start

    def snapshot(self) -> PodSnapshot:
        return PodSnapshot(*_snapshot_fields(self))

    def differs_from(self, seen: api.Pod, shape: Shape) -> bool:
        """Whether anything that the rules read has changed. Most updates change only the status.

        The shape stands for the whole spec, so a lifted scheduling gate shows as another shape.
        """
        metadata = seen.metadata
        return (
            shape is not self.shape
            or metadata.labels != self.labels
            or bool(metadata.deletion_timestamp) != self.terminating
            or bool(seen.spec.node_name) != self.bound
            or our_annotations(metadata.annotations) != self.annotations
            or seen.spec.active_deadline_seconds != self.time_limit
            or self._gang(metadata) != self.gang
            or (bool(seen.spec.resource_claims) and device_claims_of(seen) != self.device_claims)
            or not (self.bound or (exemption(metadata), metadata.controller) == (self.exemption, self.owner))
        )

    def update(self, seen: api.Pod, shape: Shape) -> None:
        metadata = seen.metadata
        self.shape = shape
        self.device_claims = device_claims_of(seen)
        self.labels = {intern(key): intern(value) for key, value in metadata.labels.items()}
        self.terminating = bool(metadata.deletion_timestamp)
        self.bound = bool(seen.spec.node_name)
        self.annotations = our_annotations(metadata.annotations)
        self.gang = self._gang(metadata)
        self.owner = _shared(*astuple(owner)) if (owner := metadata.controller) else None
        self.gates = tuple(gate.name for gate in seen.spec.scheduling_gates)
        self.exemption = None if self.bound else exemption(metadata)
        self.kueue_workload = intern(metadata.annotations.get(KUEUE_WORKLOAD, ""))
        if self.bound and self.ours:
            self.cpus = self.annotations.get(names.CPUS, "")
        self.note_status(seen)

    def note_status(self, seen: api.Pod) -> None:
        """Takes in the fields that no filter or score reads, and whose change therefore wakes no pod."""
        annotations = seen.metadata.annotations
        self.planned_start = moment(annotations.get(names.PLANNED_START))
        marked = _EVICTION_MARKS.intersection(annotations)
        self.marks = {intern(key): intern(annotations[key]) for key in marked} or _NONE
        self.shown_deferred = seen.status.reason == names.DEFERRED
        self.time_limit = seen.spec.active_deadline_seconds
        if self.bound:
            self.started = seen.status.start_time and intern(seen.status.start_time)
            self.progress = annotations.get(names.PROGRESS)
            self.is_ready = (ready := seen.status.condition("Ready")) is not None and ready.status == "True"
        else:
            scheduled = seen.status.condition("PodScheduled")
            self.is_unschedulable = scheduled is not None and scheduled.reason == "Unschedulable"
            self.version = seen.metadata.resource_version
            self.has_admission_gate = has_admission_gate(seen.metadata)

    def _gang(self, metadata: Metadata) -> Gang | None:
        """The pod's gang. That of another scheduler's pod matters only until it is bound, for deferral."""
        return gang_of(metadata) if self.ours or not self.bound else None
