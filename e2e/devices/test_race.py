"""The real kube-scheduler hands out the same devices at the same time."""

import asyncio
import contextlib
import itertools

import pytest

from e2e.device_steps import claim_template, claiming_pod, resource_claim
from e2e.devices.steps import (
    THEIRS,
    add_gpu_nodes,
    allocation,
    allocations,
    conflicts,
    until_allocated,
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
    until_bound,
    until_event,
    until_refused,
)
from green_api.kube import kinds
from green_sim.sandbox.cluster import condition
from green_sim.sandbox.control_plane import start_kube_scheduler
from green_sim.sandbox.manifests import manifest, pod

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


async def until_settled(cluster, devices):
    """Returns the bound pods, once each device has one or no pod is left that could take it.

    So a device that has leaked shows. A pod whose claim has lost a race takes no other device.
    """

    async def settled():
        pods = await cluster.all(kinds.PODS)
        bound = [name_of(each) for each in pods if node_of(each)]
        said = [condition(each, "PodScheduled").get("message", "") for each in pods if not node_of(each)]
        waiting = [each for each in said if "waits for the other claim" not in each]
        assert len(bound) <= devices
        is_full = len(bound) == devices and all("cannot allocate" in each for each in waiting)
        return bound if is_full or not waiting else None

    return await cluster.until("every device to have a pod", settled)


@pytest.mark.usefixtures("their_proxy")
async def test_both_schedulers_race_for_the_same_devices_and_none_is_given_twice_or_leaked(cluster, witness):
    """Each wave has 12 pods of each scheduler. It arrives just as the pods on the 16 devices are deleted."""
    await add_gpu_nodes(cluster, nodes=8, gpus=2)
    await cluster.create(claim_template("gpu"))
    running, ran, waves = [], [], 3

    for wave in itertools.count():
        arriving = [
            claiming_pod(f"{owner}-{wave}-{number}", templates=["gpu"], **fields)
            for number in range(12 * (wave < waves))
            for owner, fields in (("ours", {}), ("theirs", THEIRS))
        ]
        await asyncio.gather(cluster.create(*arriving), *(delete_pod(cluster, name) for name in running))
        ran += running
        if not await cluster.all(kinds.PODS):
            break
        running = await until_settled(cluster, devices=16)

    assert len(set(ran)) == 24 * waves
    assert await witness.faults() == set()
    avoided, held = await conflicts(cluster, "Avoided"), await conflicts(cluster, "Held")
    print(
        f"{len(ran)} pods on 16 devices; we yielded {avoided:.0f} times, {held:.0f} of them after our write"
    )
    assert avoided, "the schedulers never chose the same device, so this shows nothing"


async def assert_kube_scheduler_counts_the_device(cluster):
    """It would not, had we freed a claim while its own had the same device."""
    await cluster.create(resource_claim("third"), claiming_pod("third", ["third"], **THEIRS))
    await until_refused(cluster, "third", saying="cannot allocate all claims")
    await delete_pod(cluster, "third")


async def test_we_write_nothing_while_kube_scheduler_is_about_to(cluster, witness, their_proxy):
    await add_gpu_nodes(cluster, nodes=1, gpus=1)
    await cluster.create(resource_claim("ours"))
    async with their_allocation_on_its_way(cluster, their_proxy):
        await cluster.create(claiming_pod("ours", ["ours"]))
        await place(cluster, pod("plain"))  # So the scheduler has chosen a device for the pod before it.

    await until_refused(cluster, "ours", saying="cannot allocate all claims")
    assert list(await allocations(cluster)) == ["theirs"]
    await assert_kube_scheduler_counts_the_device(cluster)
    assert await witness.faults() == set()


async def assert_we_wait_for_their_pod(cluster, witness):
    await until_event(cluster, "ours", reason="DeviceConflict")
    await until_refused(cluster, "ours", "SchedulerError", "waits for the other claim")
    await assert_kube_scheduler_counts_the_device(cluster)

    await delete_pod(cluster, "theirs")

    await until_bound(cluster, "ours")
    await cluster.plane.client.delete(kinds.RESOURCE_CLAIMS, f"{cluster.namespace}/third")
    await assert_kube_scheduler_counts_the_device(cluster)
    assert await witness.faults() == set()


@pytest.mark.usefixtures("their_proxy")
async def test_we_yield_to_an_allocation_that_overtakes_ours(cluster, witness, inject):
    await add_gpu_nodes(cluster, nodes=1, gpus=1)
    ours = inject(allocation, hold_until(gate := asyncio.Event()), times=1)
    await cluster.create(resource_claim("ours"), claiming_pod("ours", ["ours"]))
    await ours.until_struck()
    await cluster.create(resource_claim("theirs"))
    await place(cluster, claiming_pod("theirs", ["theirs"], **THEIRS))

    gate.set()

    await assert_we_wait_for_their_pod(cluster, witness)


async def test_we_yield_to_an_allocation_that_is_written_after_ours(cluster, witness, their_proxy):
    await add_gpu_nodes(cluster, nodes=1, gpus=1)
    async with their_allocation_on_its_way(cluster, their_proxy):
        await cluster.create(resource_claim("ours"), claiming_pod("ours", ["ours"]))
        await until_allocated(cluster, "ours")

    await until_bound(cluster, "theirs")
    await assert_we_wait_for_their_pod(cluster, witness)


async def test_a_write_that_hangs_until_our_pod_is_bound_gives_a_device_twice_which_is_reported(
    cluster, witness, their_proxy
):
    """This is the limit of the protocol. It also shows that the witness can tell."""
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
    assert await witness.faults() == {"n1/gpu-0 was given twice"}
