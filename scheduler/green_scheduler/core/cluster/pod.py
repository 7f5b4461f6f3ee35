"""A pod as the rules see it."""

from sys import intern
from typing import Self

from msgspec import Struct

from green_api import names
from green_api.objects import pod as api
from green_api.objects.meta import OwnerReference
from green_api.times import parse_time
from green_scheduler.core.cluster.disks import ClaimPlan, ClaimUse, claims_of
from green_scheduler.core.cluster.shape import Shape
from green_scheduler.core.gangs.membership import Gang, gang_of

NOWHERE = -1

_NONE: dict[str, str] = {}


def our_annotations(annotations: dict[str, str]) -> dict[str, str]:
    ours = {intern(key): value for key, value in annotations.items() if key.startswith(names.PREFIX)}
    return ours or _NONE


class Pod(Struct, eq=False, gc=False):
    """One object for the pod's whole life. What an index reads changes only while the pod is in no row.

    It is in no cycle, so the garbage collector need not walk over all the cluster's pods.
    """

    key: str
    uid: str
    namespace: str
    ours: bool
    created: float
    belongs_to_node: bool  # a DaemonSet's or a static pod, which keeps no node from being removed
    claims: tuple[ClaimUse, ...]
    shape: Shape
    labels: dict[str, str] = _NONE
    annotations: dict[str, str] = _NONE
    owner: OwnerReference | None = None
    gang: Gang | None = None
    version: str = ""
    started: str | None = None
    terminating: bool = False
    cpus: str = ""
    claim_plans: tuple[ClaimPlan, ...] = ()
    bound: bool = False  # in the API, unlike a pod that is only assumed in its row
    row: int = NOWHERE

    @classmethod
    def of(cls, seen: api.Pod, shape: Shape, ours: bool) -> Self:
        metadata, owner = seen.metadata, seen.metadata.controller
        pod = cls(
            key=metadata.key,
            uid=metadata.uid,
            namespace=intern(metadata.namespace),
            ours=ours,
            created=parse_time(metadata.creation_timestamp) if metadata.creation_timestamp else 0.0,
            belongs_to_node=owner is not None and owner.kind in ("DaemonSet", "Node"),
            claims=claims_of(seen),
            shape=shape,
        )
        pod.update(seen, shape)
        return pod

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]

    def differs_from(self, seen: api.Pod, shape: Shape) -> bool:
        """Whether anything that the rules read has changed. Most updates change only the status."""
        metadata = seen.metadata
        return (
            shape is not self.shape
            or metadata.labels != self.labels
            or bool(metadata.deletion_timestamp) != self.terminating
            or bool(seen.spec.node_name) != self.bound
            or (
                self.ours
                and (our_annotations(metadata.annotations), gang_of(metadata))
                != (self.annotations, self.gang)
            )
        )

    def update(self, seen: api.Pod, shape: Shape) -> None:
        metadata = seen.metadata
        self.shape = shape
        self.labels = {intern(key): intern(value) for key, value in metadata.labels.items()}
        self.terminating = bool(metadata.deletion_timestamp)
        self.bound = bool(seen.spec.node_name)
        if self.ours:
            self.annotations = our_annotations(metadata.annotations)
            self.gang = gang_of(metadata)
            self.owner = None if self.bound else metadata.controller
        if self.bound:
            self.cpus, self.claim_plans = self.annotations.get(names.CPUS, ""), ()
