"""The objects of `e2e.device_steps`, with what the API server would add, and ways to read a `World`."""

from itertools import count

from e2e import device_steps
from e2e.device_steps import CLASS, DRIVER, device, request, selectors
from green_scheduler.core.model.decisions import Hold
from tests.scheduler.builders import node, pod
from tests.scheduler.world import World

__all__ = ["CLASS", "DRIVER", "device", "request", "selectors"]

OWN = f"device.attributes['{DRIVER}']"
_uids = count()


def _stored(item, namespace=""):
    item["metadata"] |= {"namespace": namespace, "uid": f"device-uid-{next(_uids)}"}
    return item


def device_class(*args, **kwargs):
    return _stored(device_steps.device_class(*args, **kwargs))


def resource_slice(*args, **kwargs):
    return _stored(device_steps.resource_slice(*args, **kwargs))


def shared_slice(pool, devices, labels=None, **kwargs):
    """A slice that the nodes with these labels reach, or without any all nodes."""
    item = resource_slice(pool, devices, **kwargs)
    del item["spec"]["nodeName"]
    if labels is None:
        item["spec"]["allNodes"] = True
    else:
        expressions = [{"key": key, "operator": "In", "values": [value]} for key, value in labels.items()]
        item["spec"]["nodeSelector"] = {"nodeSelectorTerms": [{"matchExpressions": expressions}]}
    return item


def claim(name, *requests, namespace="default", **devices):
    return _stored(device_steps.resource_claim(name, *requests, **devices), namespace)


def template(name, *requests, **devices):
    return _stored(device_steps.claim_template(name, *requests, **devices), "default")


def first_available(*requests, name="gpu"):
    return {"name": name, "firstAvailable": [{"name": each["name"], **each["exactly"]} for each in requests]}


def allocated(item, node_name, *names, reserved_for=()):
    """The claim, as another scheduler has allocated it from the node's own pool."""
    results = [{"request": "gpu", "driver": DRIVER, "pool": node_name, "device": each} for each in names]
    by_name = {"key": "metadata.name", "operator": "In", "values": [node_name]}
    nodes = {"nodeSelectorTerms": [{"matchFields": [by_name]}]}
    item["status"] = {
        "allocation": {"devices": {"results": results}, "nodeSelector": nodes},
        "reservedFor": [{"resource": "pods", "name": each, "uid": f"uid-of-{each}"} for each in reserved_for],
    }
    return item


def user(name, *claims, templates=(), cpu="100m", **fields):
    entries = [{"name": f"c{number}", "resourceClaimName": each} for number, each in enumerate(claims)]
    entries += ({"name": each, "resourceClaimTemplateName": each} for each in templates)
    return pod(name, cpu, resourceClaims=entries, **fields)


def world_with(*objects, **devices_by_node):
    """A world with the class, and a node with these devices, or so many, for each keyword."""
    nodes = [
        each
        for name, devices in devices_by_node.items()
        for each in (node(name), resource_slice(name, devices))
    ]
    return World(device_class(), *nodes, *objects)


def ask(world, *requests, name="p", **devices):
    """Submits a pod with a claim of the same name. Returns its node, or None."""
    return world.add(claim(name, *requests, **devices)).place(user(name, name))


def allocation(world, name="p"):
    return world.get("ResourceClaim", f"default/{name}").status.allocation


def given(world, name="p"):
    """The names of the claim's devices."""
    return sorted(each.device for each in found.devices.results) if (found := allocation(world, name)) else []


def hold(world, name="p"):
    last = world.all(Hold, name)[-1]
    return last.reason, last.message
