"""Kueue's objects as the API server gives them, for tests that need no model of its controller."""

from green_api import names
from green_api.times import format_time
from green_sim.sandbox.manifests import manifest

VERSION = "kueue.x-k8s.io/v1beta2"
CARBON, GATED_BY = "green-scheduler.io/carbon", "kueue.x-k8s.io/admission-gated-by"


def condition(name, at=1, status="True"):
    return {"type": name, "status": status, "lastTransitionTime": format_time(at)}


def workload(name, created, gates=None, planned=None, checks=None, conditions=(), **status):
    """With `checks`, which has each one's state, it has held quota since it was created."""
    annotations = {GATED_BY: gates, names.PLANNED_START: planned and format_time(planned)}
    metadata = {
        "namespace": "default",
        "uid": f"workload-{name}",
        "creationTimestamp": format_time(created),
        "annotations": {key: value for key, value in annotations.items() if value},
        "ownerReferences": [
            {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": name, "controller": True}
        ],
    }
    status["conditions"] = [condition(each, created) for each in conditions]
    if checks is not None:
        status["conditions"].append(condition("QuotaReserved", created))
        status["admission"] = {"clusterQueue": "main"}
        status["admissionChecks"] = [{"name": key, "state": state} for key, state in checks.items()]
    return manifest(VERSION, "Workload", f"job-{name}", metadata, spec={"queueName": "main"}, status=status)


def setup(connected=("north", "south"), lost=(), is_active=True):
    """The queue `main`, with our check `carbon`, another's `budget`, and MultiKueue's `multikueue`."""
    active = {"conditions": [condition("Active")]}
    rules = {"admissionChecks": [{"name": each} for each in ("carbon", "budget", "multikueue")]}
    multikueue = {"controllerName": "kueue.x-k8s.io/multikueue", "parameters": {"name": "all"}}
    ours = active if is_active else {}
    return [
        manifest(VERSION, "LocalQueue", "main", {"namespace": "default"}, spec={"clusterQueue": "main"}),
        manifest(VERSION, "ClusterQueue", "main", spec={"admissionChecksStrategy": rules}),
        manifest(VERSION, "AdmissionCheck", "carbon", spec={"controllerName": CARBON}, status=ours),
        manifest(VERSION, "AdmissionCheck", "budget", spec={"controllerName": "example.com/budget"}),
        manifest(VERSION, "AdmissionCheck", "multikueue", spec=multikueue, status=active),
        manifest(VERSION, "MultiKueueConfig", "all", spec={"clusters": [*connected, *lost]}),
        *(manifest(VERSION, "MultiKueueCluster", name, status=active) for name in connected),
        *(manifest(VERSION, "MultiKueueCluster", name) for name in lost),
    ]


def dispatching():
    return manifest(
        names.API_VERSION, "CarbonPolicy", "default", {"namespace": names.NAMESPACE}, spec={"dispatch": {}}
    )
