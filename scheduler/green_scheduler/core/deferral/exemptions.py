"""The marks of work that someone, or something, is waiting for right now."""

from green_api.objects.meta import Metadata

KUEUE_GATE = "kueue.x-k8s.io/admission"

ADMITTED = "Kueue has admitted it, so it holds quota"
_KUEUE_MARKS = tuple(f"kueue.x-k8s.io/{name}" for name in ("queue-name", "managed", "podset", "workload"))


def exemption(metadata: Metadata) -> str | None:
    """Why the object's pods never wait. Kueue lets a pod exist, or lifts its gate, only on admission."""
    annotations, labels = metadata.annotations, metadata.labels
    if "helm.sh/hook" in annotations:
        return "it is a Helm hook"
    if "argocd.argoproj.io/hook" in annotations:
        return "it is an Argo CD hook"
    if annotations.get("cronjob.kubernetes.io/instantiate") == "manual":
        return "its run was started by hand"
    return ADMITTED if any(mark in labels or mark in annotations for mark in _KUEUE_MARKS) else None
