"""Nodes, and what a pod can say about them."""

from green_sim.sandbox.manifests import manifest

from .dice import HOST, NODE_LABELS, NODES, OLD_ZONE, ZONE

_CORDON = "node.kubernetes.io/unschedulable"
_TAINT_KEYS = ("dedicated", "spot")
_TAINT_VALUES = ("", "yes")
_EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")


def node(dice, name, crowded):
    labels = {HOST: name, **dice.labels(NODE_LABELS), **dice.maybe(0.1, {OLD_ZONE: "north"})}
    if dice.chance(0.08):
        labels = {HOST: name}
    allocatable = {
        "cpu": dice.one("1500m", "2") if crowded else dice.one("2", "3", "3500m", "4", "6"),
        "memory": dice.one("4Gi", "6G", "8Gi"),
        "pods": dice.one("3", "4", "110", "110", "110", "110"),
        **dice.labels({"ephemeral-storage": ("2Gi", "9Gi"), "hugepages-2Mi": ("4Mi", "16Mi")}),
        **dice.labels({"example.com/widget": ("1", "4")}),
    }
    taints = [
        {"key": key, "value": dice.choice(_TAINT_VALUES), "effect": dice.choice(_EFFECTS)}
        for key in (dice.some(_TAINT_KEYS) if dice.touches("nodes") and dice.chance(0.5) else ())
    ]
    spec = {"taints": taints, "unschedulable": dice.chance(0.06)}
    return manifest("v1", "Node", name, {"labels": labels}, spec=spec, status={"allocatable": allocatable})


def toleration(dice):
    key = dice.one(*_TAINT_KEYS, *_TAINT_KEYS, _CORDON, "")
    operator = dice.one("Exists", "Exists", "Equal", "") if key else "Exists"
    value = "" if operator == "Exists" else dice.choice(_TAINT_VALUES)
    return {"key": key, "operator": operator, "value": value, "effect": dice.one("", "", "", *_EFFECTS)}


def node_selector(dice):
    return {"nodeSelectorTerms": dice.several(_term, 3)}


def _term(dice):
    if dice.chance(0.04):
        return {}
    by_labels = {"matchExpressions": dice.several(_expression)}
    by_name = {"matchFields": dice.several(_name)}
    return dice.choices([by_labels, by_name, by_labels | by_name], (8, 1, 1))[0]


def _expression(dice):
    if dice.chance(0.25):
        return {"key": "generation", "operator": dice.one("Gt", "Lt"), "values": [dice.one(*"12233", "new")]}
    return dice.expression(NODE_LABELS | {HOST: NODES})


def _name(dice):
    return {"key": "metadata.name", "operator": dice.one("In", "NotIn"), "values": [dice.choice(NODES)]}


def volume_affinity(dice):
    """Mostly that of a local or a zonal disk."""
    key, values = dice.one((HOST, NODES), (ZONE, NODE_LABELS[ZONE]))
    usual = {"matchExpressions": [{"key": key, "operator": "In", "values": dice.some(values)}]}
    return {"required": {"nodeSelectorTerms": [usual]} if dice.chance(0.7) else node_selector(dice)}
