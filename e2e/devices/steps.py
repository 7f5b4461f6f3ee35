"""Steps that the tests of device claims share."""

from e2e.device_steps import devices_of, reserved_for, resource_slice
from e2e.steps import add_bare_nodes, name_of
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.manifests import node

THEIRS = {"schedulerName": "default-scheduler"}


def allocation(call):
    """For the proxy: a write to a claim's status."""
    return call.method != "GET" and "/resourceclaims/" in call.path and call.path.endswith("/status")


async def add_gpu_nodes(cluster, nodes, gpus):
    """The nodes are `n1`, `n2` and so on."""
    names_of_nodes = [f"n{number}" for number in range(1, nodes + 1)]
    await cluster.create(*(resource_slice(name, gpus) for name in names_of_nodes))
    await add_bare_nodes(cluster, *(node(name, cpus=64) for name in names_of_nodes))


async def until_allocated(cluster, claim):
    return await cluster.until_object(kinds.RESOURCE_CLAIMS, claim, "to be allocated", devices_of)


async def until_free(cluster, claim):
    def is_free(found):
        return not (devices_of(found) or reserved_for(found))

    return await cluster.until_object(kinds.RESOURCE_CLAIMS, claim, "to be free", is_free)


async def allocations(cluster):
    """The devices of each claim that has any."""
    claims = await cluster.all(kinds.RESOURCE_CLAIMS)
    return {name_of(claim): devices_of(claim) for claim in claims if devices_of(claim)}


async def until_only_allocated(cluster, claim):
    async def is_alone():
        return list(await allocations(cluster)) == [claim]

    await cluster.until(f"{claim} to be the only claim with a device", is_alone)


async def conflicts(cluster, outcome):
    return await cluster.scheduler.metric("green_scheduler_device_conflicts_total", outcome=outcome)


async def succeed_the_scheduler(cluster):
    """Starts another in place of one that was killed, and spares it the wait for the Lease to run out."""
    await cluster.plane.client.delete(kinds.LEASES, f"{names.NAMESPACE}/")
    await cluster.scheduler.restart()
