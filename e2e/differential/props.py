"""What a scenario is given so that a scheduler's answers can be seen. None of it rejects a node unasked."""

from green_sim.sandbox.manifests import manifest

from .random_objects.dice import NODES

# A pod whose claims are already on their way to a volume waits in silence. This claim
# fits on any node and always needs a write, whose refusal then shows on the pod.
_BEACON = {"name": "beacon", "persistentVolumeClaim": {"claimName": "beacon"}}
_BEACON_SPEC = {
    "storageClassName": "beacon",
    "accessModes": ["ReadWriteOnce"],
    "resources": {"requests": {"storage": "1"}},
}
BEACON_OBJECTS = (
    manifest(
        "storage.k8s.io/v1",
        "StorageClass",
        "beacon",
        provisioner="beacon.example.com",
        volumeBindingMode="WaitForFirstConsumer",
    ),
    manifest("v1", "PersistentVolumeClaim", "beacon", {"namespace": "red"}, spec=_BEACON_SPEC),
)


def _ticket(node):
    """A resource that every node has but this one. Unlike a selector, it leaves spread domains alone."""
    return f"example.com/not-{node}"


def hand_out_tickets(objects):
    for node in (each for each in objects if each["kind"] == "Node"):
        others = set(NODES) - {node["metadata"]["name"]}
        node["status"]["allocatable"] |= dict.fromkeys(map(_ticket, others), "1")


def with_beacon(pod, objects):
    claims = (each for each in objects if each["kind"] == "PersistentVolumeClaim")
    unbound = {each["metadata"]["name"] for each in claims if "volumeName" not in each["spec"]}
    volumes = pod["spec"]["volumes"]
    mounted = {each.get("persistentVolumeClaim", {}).get("claimName") for each in volumes}
    return pod | {"spec": pod["spec"] | {"volumes": [*volumes, _BEACON]}} if unbound & mounted else pod


def keep_off(pod, nodes):
    tickets = dict.fromkeys(map(_ticket, nodes), "1")
    resources = pod["spec"]["containers"][0]["resources"]
    for side in ("requests", "limits"):
        resources[side] = resources.get(side, {}) | tickets
