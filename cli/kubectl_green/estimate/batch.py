"""A Job or a CronJob, with the parts that the scheduler has no use for, since it sees their pods."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from green_api.objects.meta import Metadata, OwnerReference, Part
from green_api.objects.others import RuntimeClass
from green_api.objects.pod import ClaimSource, Pod, PodSpec, Volume
from green_api.objects.storage import ClaimSpec, PersistentVolumeClaim
from green_api.objects.workload import Workload, WorkloadSpec
from green_api.times import format_time
from green_scheduler.core.model.requests import with_default_requests


class _PodTemplate(Part):
    spec: msgspec.Raw


class _ClaimTemplate(Part):
    spec: ClaimSpec


class _Ephemeral(Part):
    volume_claim_template: _ClaimTemplate


class _Volume(Part):
    name: str = ""
    ephemeral: _Ephemeral | None = None


class _PodSpec(Part):
    runtime_class_name: str = ""
    volumes: tuple[_Volume, ...] = ()


class _Spec(Part):
    suspend: bool = False
    template: _PodTemplate | None = None
    job_template: "_Body | None" = None


class _Body(Part):
    spec: _Spec


class Batch(NamedTuple):
    workload: Workload
    pod_spec: PodSpec
    is_suspended: bool
    own_claims: tuple[PersistentVolumeClaim, ...]  # that would be made for its pod's ephemeral volumes
    runtime_class: str

    @classmethod
    def decode(cls, raw: bytes) -> Self:
        spec = msgspec.json.decode(raw, type=_Body).spec
        template = (spec.job_template.spec if spec.job_template else spec).template
        workload, raw_pod = msgspec.json.decode(raw, type=Workload), template.spec if template else b"{}"
        pod, claims = msgspec.json.decode(raw_pod, type=PodSpec), _own_claims(raw_pod, workload.metadata)
        volumes = tuple(
            Volume(persistent_volume_claim=ClaimSource(claims[each.name].metadata.name))
            if each.ephemeral
            else each
            for each in pod.volumes
        )
        pod = with_default_requests(replace(pod, volumes=volumes))
        runtime_class = msgspec.json.decode(raw_pod, type=_PodSpec).runtime_class_name
        return cls(workload, pod, spec.suspend, tuple(claims.values()), runtime_class)

    def admitted(self, runtime_classes: Mapping[str, RuntimeClass]) -> "Batch":
        """With what the API server adds to each of its pods from their RuntimeClass."""
        if (runtime := runtime_classes.get(self.runtime_class)) is None:
            return self
        pod = replace(
            self.pod_spec,
            node_selector=self.pod_spec.node_selector | runtime.scheduling.node_selector,
            tolerations=self.pod_spec.tolerations + runtime.scheduling.tolerations,
            overhead=runtime.overhead.pod_fixed,
        )
        return self._replace(pod_spec=pod)

    def job_at(self, moment: float) -> "Batch":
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


def _own_claims(raw_pod: bytes | msgspec.Raw, owner: Metadata) -> dict[str, PersistentVolumeClaim]:
    """By the name of each ephemeral volume."""
    return {
        each.name: PersistentVolumeClaim(
            Metadata(name=f"{owner.uid}-{each.name}", namespace=owner.namespace),
            each.ephemeral.volume_claim_template.spec,
        )
        for each in msgspec.json.decode(raw_pod, type=_PodSpec).volumes
        if each.ephemeral
    }
