"""The pods that are on the nodes already, and those that ask for a place."""

from green_api.times import format_time
from green_sim.sandbox.manifests import manifest

from . import neighbours, nodes, resources
from .dice import NODE_LABELS, POD_LABELS
from .disks import inline_disk
from .storage import DELETED, claim_spec

CLAIMS = tuple(f"claim-{number}" for number in range(9))
RESIDENTS = tuple(f"resident-{number}" for number in range(20))

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_EPOCH = 1_700_000_000


def resident(dice, number, node):
    """No two start in the same second, which leaves preemption no tie: one choice is always best."""
    pod = _pod(dice, RESIDENTS[number], repels=0.35)
    pod["spec"] |= {"nodeName": node, "priority": dice.one(-5, 0, 0, 0, 10, 10, 20, 100)}
    pod["metadata"] |= dice.maybe(0.1, DELETED)
    status = {
        "phase": dice.choices(["Running", "Pending", "Succeeded"], (18, 1, 1))[0],
        "startTime": format_time(_EPOCH + dice.randrange(100) * 100 + number),
    }
    return pod | {
        "status": status | (resources.resizing(dice, pod["spec"]) if dice.touches("resources") else {})
    }


def newcomer(dice, number):
    pod = _pod(dice, f"case-{number}", repels=0.5)
    spec = pod["spec"]
    spec["priority"] = dice.one(0, 10, 20, 50, 50, 200)
    if dice.chance(0.5):
        spec["tolerations"] = dice.several(nodes.toleration, 3)
    if dice.touches("nodes"):
        spec["nodeSelector"] = dice.labels(NODE_LABELS, 0.08)
        spec["affinity"] |= dice.maybe(0.8, {"nodeAffinity": {_REQUIRED: nodes.node_selector(dice)}})
    if dice.touches("spread"):
        spec["topologySpreadConstraints"] = neighbours.spread_constraints(dice)
    if dice.touches("claims") and dice.chance(0.2):
        spec["volumes"].append({"name": "scratch", "ephemeral": {"volumeClaimTemplate": _template(dice)}})
    return pod


def _template(dice):
    fate = dice.choices(["owned", "foreign", "absent"], (8, 1, 1))[0]
    return {"metadata": {"labels": {"fate": fate}}, "spec": claim_spec(dice)}


def _pod(dice, name, repels):
    namespace, affinity, sources = dice.namespace(), {}, []
    if dice.touches("affinity"):
        for kind, probability in (("podAffinity", 0.5), ("podAntiAffinity", repels)):
            affinity |= dice.maybe(probability, {kind: {_REQUIRED: dice.several(neighbours.affinity_term)}})
    if dice.touches("claims") and (namespace == "red" or dice.chance(0.1)):
        claims = dice.some(CLAIMS, most=dice.one(1, 2, 3))
        sources += ({"persistentVolumeClaim": {"claimName": claim}} for claim in claims)
    if dice.touches("disks"):
        sources += dice.several(inline_disk)
    volumes = [{"name": f"volume-{number}", **source} for number, source in enumerate(sources)]
    spec = {**resources.demands(dice), "affinity": affinity, "volumes": volumes}
    return manifest("v1", "Pod", name, {"namespace": namespace, "labels": dice.labels(POD_LABELS)}, spec=spec)


def budget(dice, number, residents):
    status = {
        "disruptionsAllowed": dice.one(0, 0, 1, 2),
        **dice.maybe(0.3, {"disruptedPods": {dice.choice(residents): format_time(_EPOCH)}}),
    }
    metadata, spec = {"namespace": dice.namespace()}, {"selector": dice.selector(POD_LABELS)}
    return manifest(
        "policy/v1", "PodDisruptionBudget", f"budget-{number}", metadata, spec=spec, status=status
    )
