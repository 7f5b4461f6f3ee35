"""Steps for tests of nodes' power. The nodes are bare, and Ready whenever a stand-in BMC has them on."""

import contextlib
import time

from e2e.steps import add_bare_nodes
from green_api import names
from green_api.kube import kinds
from green_api.kube.client import ApiError, ignoring
from green_api.times import format_time
from green_sim.sandbox import manifests
from green_sim.sandbox.cluster import condition
from tests.scheduler.consolidation.bmc import PASSWORD, USERNAME, serving_bmc

POLICY, SECRET = "/pool", f"{names.NAMESPACE}/bmc"
IN_POOL = {"example.com/pool": "metal"}


def login():
    data = {"username": USERNAME, "password": PASSWORD}
    return manifests.manifest("v1", "Secret", "bmc", {"namespace": names.NAMESPACE}, stringData=data)


async def set_ready(cluster, node, is_ready):
    ready = {"type": "Ready", "status": "True" if is_ready else "Unknown"}
    status = {"conditions": [ready | {"lastTransitionTime": format_time(time.time())}]}
    with ignoring(ApiError.is_not_found):
        await cluster.plane.client.patch(kinds.NODES, node, {"status": status}, "status")


@contextlib.asynccontextmanager
async def powered_nodes(cluster, *nodes):
    """Adds nodes of 4 CPUs and the Secret `bmc`, and gives their BMC. It clears away the policies too.

    One more node, `home`, is in no pool. It is the last room that the scheduler and its rescue need.
    """
    client = cluster.plane.client
    async with serving_bmc() as bmc:
        bmc.power = dict.fromkeys(nodes, "On")
        bmc.switched = lambda node, power: set_ready(cluster, node, power == "On")
        pool = (manifests.node(name, 4, labels=IN_POOL) for name in nodes)
        await add_bare_nodes(cluster, manifests.node("home", 1), *pool)
        await cluster.create(login())
        try:
            yield bmc
        finally:
            await client.delete(kinds.NODES, "")
            await client.delete(kinds.CONSOLIDATION_POLICIES, "")
            with ignoring(ApiError.is_not_found):
                await client.patch(kinds.CONSOLIDATION_POLICIES, POLICY, {"metadata": {"finalizers": None}})
            with ignoring(ApiError.is_not_found):
                await client.delete(kinds.SECRETS, SECRET)


def redfish(bmc):
    return {"redfish": {"secretRef": {"name": "bmc"}, "urlTemplate": bmc.address("{node}")}}


async def create_policy(cluster, power=None, **spec):
    """It keeps no node and no headroom, so every empty node goes within seconds."""
    spec = {
        "after": "1s",
        "minNodes": 0,
        "headroomPercent": 0,
        "nodeSelector": {"matchLabels": IN_POOL},
    } | spec
    spec |= {"power": {"bootTime": "5s", **power}} if power else {}
    policy = manifests.manifest(names.API_VERSION, "ConsolidationPolicy", "pool", spec=spec)
    await cluster.plane.client.create(kinds.CONSOLIDATION_POLICIES, "", policy)


async def edit_policy(cluster, **spec):
    await cluster.plane.client.patch(kinds.CONSOLIDATION_POLICIES, POLICY, {"spec": spec})


def marks_of(node):
    """All that consolidation has put on a node: each taint with its value, its annotation and its label."""
    taints = {each["key"]: each.get("value", "") for each in node["spec"].get("taints", ())}
    marks = taints | node["metadata"].get("annotations", {}) | node["metadata"]["labels"]
    return {
        key: value for key, value in marks.items() if key.startswith(names.PREFIX) or value == names.GROUP
    }


async def all_marks(cluster):
    """By node, for those that have any."""
    nodes = await cluster.all(kinds.NODES)
    return {node["metadata"]["name"]: marks for node in nodes if (marks := marks_of(node))}


async def until_state(cluster, state, *nodes):
    for name in nodes:
        await cluster.until_object(
            kinds.NODES, name, f"to be {state}", lambda node: marks_of(node).get(names.CLOSED) == state
        )


async def until_open(cluster, *nodes):
    for name in nodes:
        await cluster.until_object(kinds.NODES, name, "to be open", lambda node: not marks_of(node))


async def until_reason(cluster, reason, saying="", **fields):
    """Returns the policy once its Ready condition has this reason, and its status these fields."""

    def holds(policy):
        ready = condition(policy, "Ready")
        has_fields = fields.items() <= policy.get("status", {}).items()
        return ready.get("reason") == reason and saying in ready["message"] and has_fields

    return await cluster.until_object(
        kinds.CONSOLIDATION_POLICIES, POLICY, f"to say {reason} {saying}", holds
    )


async def until_metric(cluster, name, value, **labels):
    async def has_value():
        return await cluster.scheduler.metric(f"green_scheduler_{name}", **labels) == value

    await cluster.until(f"{name} {labels} to be {value}", has_value)
