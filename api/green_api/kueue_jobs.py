"""The kinds of object that Kueue queues, and how to find the pod templates of a new one."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from green_api.objects.kueue import KueuePodSet, PodSetTemplate

# The resources of the kinds whose work ends, by API group. Kueue suspends each until it is admitted, and
# copies its admission gates to its Workload. The webhook gates these, and plain pods.
BATCH_RESOURCES = {
    "batch": ("jobs",),
    "jobset.x-k8s.io": ("jobsets",),
    "kubeflow.org": ("jaxjobs", "mpijobs", "paddlejobs", "pytorchjobs", "tfjobs", "xgboostjobs"),
    "ray.io": ("rayjobs",),
    "sparkoperator.k8s.io": ("sparkapplications",),
    "trainer.kubeflow.org": ("trainjobs",),
    "workload.codeflare.dev": ("appwrappers",),
}
# Kueue queues these too, but they run until they are deleted. A wait would move no work to a cleaner hour.
SERVING_KINDS = ("Deployment", "LeaderWorkerSet", "RayCluster", "RayService", "StatefulSet")

_MAX_DEPTH = 12


def is_queued_kind(api_version: str, kind: str) -> bool:
    """Whether Kueue queues this kind as a whole, so that what it creates is not queued again."""
    resources = BATCH_RESOURCES.get(api_version.rpartition("/")[0], ())
    return f"{kind.lower()}s" in resources or kind in SERVING_KINDS


def pod_sets_in(spec: object) -> list[KueuePodSet]:
    """A pod set for each pod template, wherever the kind keeps them. Their counts are not known.

    Some kinds have none, such as a TrainJob, whose templates are in its runtime.
    """
    return [KueuePodSet(template=each) for each in _templates(spec, _MAX_DEPTH)]


def _templates(value: object, depth: int) -> Iterator[PodSetTemplate]:
    if isinstance(value, dict) and isinstance(spec := value.get("spec"), dict) and "containers" in spec:
        with suppress(msgspec.ValidationError):
            yield msgspec.convert(value, PodSetTemplate)
    elif depth and isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _templates(each, depth - 1)
