"""A Job or a CronJob, with the parts that the scheduler has no use for, since it sees their pods."""

from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from green_api.objects.meta import Metadata, OwnerReference, Part
from green_api.objects.pod import Container, Pod, PodSpec
from green_api.objects.workload import Workload, WorkloadSpec
from green_api.times import spell_time


class _PodTemplate(Part):
    spec: PodSpec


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

    @classmethod
    def decode(cls, raw: bytes) -> Self:
        spec = msgspec.json.decode(raw, type=_Body).spec
        template = (spec.job_template.spec if spec.job_template else spec).template
        pod = template.spec if template else PodSpec()
        containers, starters = (
            tuple(map(_defaulted, each)) for each in (pod.containers, pod.init_containers)
        )
        pod = replace(pod, containers=containers, init_containers=starters)
        return cls(msgspec.json.decode(raw, type=Workload), pod, spec.suspend)

    def job_at(self, moment: float) -> "Batch":
        """The Job that this CronJob would make."""
        parent, template = self.workload.metadata, self.workload.spec.job_template
        metadata = replace(
            template.metadata if template else Metadata(),
            name=f"{parent.name}-{moment // 60:.0f}",
            namespace=parent.namespace,
            uid=f"{parent.uid}-run",
            creation_timestamp=spell_time(moment),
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


def _defaulted(container: Container) -> Container:
    """The API server makes a lone limit the request too, but only in a pod, and not in a template."""
    resources = container.resources
    return replace(container, resources=replace(resources, requests=resources.limits | resources.requests))
