"""Steps that many tests take, on a `Cluster`."""

from green_api import cpusets, names
from green_api.kube import kinds
from green_sim.sandbox import manifests


def name_of(manifest):
    return manifest["metadata"]["name"]


def node_of(pod):
    return pod["spec"].get("nodeName")


def cpus_of(pod):
    return cpusets.parse(pod["metadata"]["annotations"][names.CPUS])


async def add_bare_nodes(cluster, *nodes):
    """Node objects with nothing behind them. Returns once the scheduler knows them all."""
    for node in nodes:
        await cluster.create(node)
    # A watch keeps its order, so a scheduler that can bind to the last node has seen the others.
    last = {"kubernetes.io/hostname": name_of(nodes[-1])}
    probe = manifests.pod(
        "probe", 0, {names.PINNING: "never"}, nodeSelector=last, tolerations=[{"operator": "Exists"}]
    )
    await place(cluster, probe)
    await delete_pod(cluster, "probe")


async def delete_pod(cluster, name):
    await cluster.plane.client.delete(kinds.PODS, f"{cluster.namespace}/{name}", {"gracePeriodSeconds": 0})


async def until_bound(cluster, name):
    return await cluster.until_object(kinds.PODS, name, "to be bound", node_of)


async def place(cluster, pod):
    """Submit a pod, and give it back bound."""
    await cluster.create(pod)
    return await until_bound(cluster, name_of(pod))


async def until_all_bound(cluster, count, **selectors):
    async def all_bound():
        bound = [pod for pod in await cluster.all(kinds.PODS, **selectors) if node_of(pod)]
        return bound if len(bound) == count else None

    return await cluster.until(f"{count} pods to be bound", all_bound)


async def events_of(cluster, pod):
    return [event for event in await cluster.all(kinds.EVENTS) if event["regarding"]["name"] == pod]


async def until_event(cluster, pod, **fields):
    async def found():
        return next(
            (event for event in await events_of(cluster, pod) if fields.items() <= event.items()), None
        )

    return await cluster.until(f"an event on {pod} with {fields}", found)


async def until_pinned(cluster, pod):
    """The CPUs that the agent wrote into the pod's cgroup."""
    machine = cluster.nodes[node_of(pod)].machine

    async def written():
        cgroup = machine.pods.get(pod["metadata"]["uid"])
        return cgroup and cpusets.parse(cgroup.pin)

    return await cluster.until(f"the agent to pin {name_of(pod)}", written)
