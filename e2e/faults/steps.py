"""Steps that the fault tests share."""

from e2e.steps import add_bare_nodes, name_of, node_of, until_all_bound, until_refused
from green_sim.sandbox.manifests import node, pod
from green_sim.sandbox.processes import until


async def add_room(cluster, nodes, cpus):
    await add_bare_nodes(cluster, *(node(f"n{number}", cpus) for number in range(1, nodes + 1)))


async def submit(cluster, prefix, count):
    await cluster.create(*(pod(f"{prefix}-{number}") for number in range(count)))


def intruder(name, on):
    """A pod that someone else has placed."""
    return pod(name, nodeName=on, schedulerName="default-scheduler")


async def until_exactly_full(cluster, pods):
    """The nodes have room for just so many, so a pod that is lost, counted twice or not at all shows."""
    bound = await until_all_bound(cluster, pods)
    await cluster.create(pod("one-too-many"))
    await until_refused(cluster, "one-too-many", saying="Insufficient cpu")
    return {name_of(each): node_of(each) for each in bound}


async def until_healthy(scheduler):
    await until("/healthz to pass", lambda: scheduler.get("/healthz"))


async def until_zone_is_gone(cluster, zone):
    async def gone():
        metrics = await cluster.scheduler.get("/metrics")
        return metrics and f'zone="{zone}"' not in metrics

    await until(f"the scheduler to forget {zone}", gone, seconds=20)
