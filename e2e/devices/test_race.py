"""The real kube-scheduler hands out the same devices at the same time."""

import asyncio
import contextlib

import pytest

from e2e.device_steps import claim_template, claiming_pod, devices_of, resource_claim
from e2e.devices.steps import (
    THEIRS,
    add_gpu_nodes,
    allocation,
    allocations,
    conflicts,
    until_allocated,
    until_free,
    until_only_allocated,
)
from e2e.faults.proxy import proxy_for
from e2e.faults.strikes import hold_until
from e2e.kernel.needs import needs_kubernetes
from e2e.plugin_steps import green
from e2e.steps import (
    delete_pod,
    name_of,
    node_of,
    place,
    until_all_bound,
    until_bound,
    until_event,
    until_refused,
)
from green_api.kube import kinds
from green_sim.sandbox.cluster import condition
from green_sim.sandbox.control_plane import start_kube_scheduler
from green_sim.sandbox.manifests import deployment, manifest
from green_sim.sandbox.processes import until

pytestmark = [pytest.mark.slow, needs_kubernetes("1.34", "device claims")]

_RBAC = "rbac.authorization.k8s.io/v1"


@pytest.fixture(scope="module")
async def their_proxy(plane):
    """kube-scheduler runs behind it, at its default rate. The proxy passes on tokens, but no certificate."""
    await plane.client.create(kinds.SERVICE_ACCOUNTS, "default", {"metadata": {"name": "kube-scheduler"}})
    for role in ("system:kube-scheduler", "system:volume-scheduler"):
        subject = {"kind": "ServiceAccount", "namespace": "default", "name": "kube-scheduler"}
        fields = {"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [subject]}
        binding = manifest(_RBAC, "ClusterRoleBinding", f"proxied-{role}", **fields)
        await plane.client.create(kinds.Kind(_RBAC, "clusterrolebindings"), "", binding)
    async with proxy_for(plane) as proxy:
        kubeconfig = await plane.token_kubeconfig("default", "kube-scheduler")
        connection = {
            "kubeconfig": str(proxy.reroute(kubeconfig, kubeconfig)),
            "contentType": "application/json",
        }
        process = await start_kube_scheduler(plane, {"clientConnection": connection})
        yield proxy
        process.kill()


@contextlib.asynccontextmanager
async def their_allocation_on_its_way(cluster, their_proxy):
    """kube-scheduler has chosen a device for the pod `theirs`. Its write lands when the block ends."""
    fault = their_proxy.inject(allocation, hold_until(gate := asyncio.Event()), times=1)
    await cluster.create(resource_claim("theirs"), claiming_pod("theirs", ["theirs"], **THEIRS))
    await fault.until_struck()
    yield
    gate.set()


@pytest.mark.usefixtures("their_proxy")
async def test_both_schedulers_race_for_the_same_devices_and_none_is_given_twice_or_leaked(cluster, witness):
    """Each wave has a pod for every device, so a device that has leaked leaves a pod pending.

    The first wave arrives at once. Each later one waits until the one before is deleted, which wakes the pods
    of both schedulers at the same moment.
    """
    await add_gpu_nodes(cluster, nodes=12, gpus=2)
    await cluster.create(claim_template("gpu"))
    avoided_before, running = await conflicts(cluster, "Avoided"), []

    for wave in range(4):
        names = [f"w{wave}-{number}" for number in range(24)]
        await cluster.create(
            *(
                claiming_pod(name, templates=["gpu"], **THEIRS if n % 2 else {})
                for n, name in enumerate(names)
            )
        )
        for name in names if running else ():
            await until_refused(cluster, name, saying="cannot allocate all claims")
        await asyncio.gather(*(delete_pod(cluster, name) for name in running))
        running = list(map(name_of, await until_all_bound(cluster, 24)))
        assert sorted(running) == sorted(names)

    held = [device for devices in (await allocations(cluster)).values() for device in devices]
    assert len(held) == len(set(held)) == 24
    assert await witness.faults() == set()
    avoided = await conflicts(cluster, "Avoided") - avoided_before
    print(f"96 pods on 24 devices; {avoided:.0f} times both schedulers had chosen the same one")
    assert avoided, "the schedulers never met, so this shows nothing"


async def test_we_yield_to_an_allocation_that_was_written_before_ours(cluster, witness, their_proxy, inject):
    await add_gpu_nodes(cluster, nodes=1, gpus=1)
    ours = inject(allocation, hold_until(gate := asyncio.Event()), times=1)
    await cluster.create(resource_claim("ours"), claiming_pod("ours", ["ours"]))
    await ours.until_struck()
    await cluster.create(resource_claim("theirs"))
    await place(cluster, claiming_pod("theirs", ["theirs"], **THEIRS))

    gate.set()

    await until("our write to land", lambda: ours.struck[0].status == 200)
    await until_free(cluster, "ours")
    await until_refused(cluster, "ours", saying="cannot allocate all claims")
    assert await witness.faults() == set()


async def test_we_yield_to_an_allocation_that_is_written_after_ours(cluster, witness, their_proxy):
    await add_gpu_nodes(cluster, nodes=1, gpus=1)
    async with their_allocation_on_its_way(cluster, their_proxy):
        await cluster.create(resource_claim("ours"), claiming_pod("ours", ["ours"]))
        ours = await until_allocated(cluster, "ours")

    await until_bound(cluster, "theirs")
    await until_event(cluster, "ours", reason="FailedScheduling")
    await until_refused(cluster, "ours", saying="cannot allocate all claims")
    assert await allocations(cluster) == {"theirs": devices_of(ours)}

    await delete_pod(cluster, "theirs")
    await until_bound(cluster, "ours")
    assert await witness.faults() == set()


async def test_after_a_write_that_took_too_long_a_deployments_pod_is_replaced(cluster, their_proxy):
    await add_gpu_nodes(cluster, nodes=1, gpus=1)
    async with their_allocation_on_its_way(cluster, their_proxy):
        await cluster.create(claim_template("gpu"), deployment(claiming_pod("web", templates=["gpu"]), 1))
        [first] = await until_all_bound(cluster, 1)

    def is_going(pod):
        return "deletionTimestamp" in pod["metadata"]

    deleted = await cluster.until_object(kinds.PODS, name_of(first), "to be deleted", is_going)
    assert "n1/gpu-0 was given to another claim too" in condition(deleted, "DisruptionTarget")["message"]
    await delete_pod(cluster, name_of(first))  # as its kubelet would
    await until_only_allocated(cluster, "theirs")
    [second] = await cluster.all(kinds.PODS, labelSelector="app=web")
    await until_refused(cluster, name_of(second), saying="cannot allocate all claims")


async def test_after_a_write_that_took_too_long_a_bare_pod_stays_and_is_reported(cluster, their_proxy):
    await add_gpu_nodes(cluster, nodes=1, gpus=1)
    async with their_allocation_on_its_way(cluster, their_proxy):
        await cluster.create(resource_claim("ours"))
        await place(cluster, claiming_pod("ours", ["ours"]))

    event = await until_event(cluster, "ours", reason="DeviceConflict")
    assert "gpu.example.com/n1/gpu-0 was given to another claim too" in event["note"]
    assert await conflicts(cluster, "Standing") == 1
    doctor = await green(cluster.plane, "doctor")
    assert doctor.status == 1
    assert "gpu.example.com/n1/gpu-0 is allocated to" in doctor.out
    ours = await cluster.get(kinds.PODS, "ours")
    assert node_of(ours) == "n1"
    assert "deletionTimestamp" not in ours["metadata"]
