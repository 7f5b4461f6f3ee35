"""The kinds of object that Kueue queues, and what we must know of each to gate it."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from green_api.objects.kueue import (
    GATED_BY,
    GROUP,
    MULTIKUEUE_ORIGIN,
    KueuePodSet,
    KueueWorkload,
    PodSetTemplate,
    without_our_gate,
)
from green_api.objects.meta import Metadata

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

# An object with one of these labels or annotations joins a Workload that exists, or is a server's pod.
_HAS_WORKLOAD = (MULTIKUEUE_ORIGIN, f"{GROUP}/prebuilt-workload-name", f"{GROUP}/pod-suspending-parent")
_ELASTIC = f"{GROUP}/elastic-job"
_MAX_DEPTH = 12


def gets_own_workload(metadata: Metadata) -> bool:
    """Whether Kueue will make one new Workload for this new object, and keep the object suspended meanwhile.

    Only then may it have a gate. Kueue fails on an object whose Workload lacks one of its gates. And an
    elastic Job is not suspended, so its timeouts would run while it waits.
    """
    has_workload = any(mark in metadata.labels or mark in metadata.annotations for mark in _HAS_WORKLOAD)
    return not has_workload and metadata.annotations.get(_ELASTIC) != "true"


def is_queued_kind(api_version: str, kind: str) -> bool:
    """Whether Kueue queues this kind as a whole, so that what it creates is not queued again."""
    resources = BATCH_RESOURCES.get(api_version.rpartition("/")[0], ())
    return f"{kind.lower()}s" in resources or kind in SERVING_KINDS


def lift_command(workload: KueueWorkload) -> str:
    """The command that lifts our gate, for the reader of an event, who may not have our plugin.

    It names the owner, since Kueue copies the gates from there.
    """
    metadata, owner = workload.metadata, workload.owner
    if owner and owner.kind == "Pod" and not owner.controller:
        target = f"pod -l {GROUP}/pod-group-name={metadata.name}"
    else:
        target = f"{owner.kind.lower()} {owner.name}" if owner else f"workload {metadata.name}"
    others = without_our_gate(metadata.annotations)
    change = f"--overwrite {GATED_BY}={others}" if others else f"{GATED_BY}-"
    return f"kubectl annotate {target} -n {metadata.namespace} {change}"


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
