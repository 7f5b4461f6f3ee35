"""The scheduler is killed, or a write fails, between the allocation and the Binding."""

import asyncio

import msgspec
import pytest

from e2e.device_steps import DRIVER, claim_template, claiming_pod, devices_of, reserved_for, resource_claim
from e2e.devices.steps import (
    add_gpu_nodes,
    allocation,
    allocations,
    succeed_the_scheduler,
    until_free,
    until_only_allocated,
)
from e2e.faults.admission import refusing_policy
from e2e.faults.strikes import binding, hold_until, lose_the_answer, never_answer
from e2e.kernel.needs import needs_kubernetes
from e2e.release_steps import kubectl_release
from e2e.steps import node_of, place, until_all_bound, until_bound, until_refused
from green_api import names
from green_api.kube import kinds
from green_api.kube.client import ApiError
from green_sim.sandbox.processes import until

pytestmark = [pytest.mark.slow, needs_kubernetes("1.34", "device claims")]


async def test_after_kill_9_amid_60_pods_no_device_is_given_twice_or_leaked(cluster, witness, inject):
    """Pods are caught at every stage: bound, allocated, with only the finalizer written, and untouched."""
    await add_gpu_nodes(cluster, nodes=15, gpus=4)
    await cluster.create(claim_template("gpu"))
    await cluster.create(*(claiming_pod(f"a{number}", templates=["gpu"]) for number in range(15)))
    await until_all_bound(cluster, 15)
    bindings = inject(binding, never_answer)
    await cluster.create(*(claiming_pod(f"b{number}", templates=["gpu"]) for number in range(15)))
    await bindings.until_struck()
    statuses = inject(allocation, never_answer)
    await cluster.create(*(claiming_pod(f"c{number}", templates=["gpu"]) for number in range(15)))
    await statuses.until_struck()

    cluster.scheduler.process.kill()

    await cluster.create(*(claiming_pod(f"d{number}", templates=["gpu"]) for number in range(15)))
    at_death = await allocations(cluster)
    assert len(at_death) > len(await cluster.all(kinds.PODS, fieldSelector="spec.nodeName!=")) == 15
    bindings.lift()
    statuses.lift()
    await succeed_the_scheduler(cluster)
    await until_all_bound(cluster, 60)
    after = await allocations(cluster)
    assert len({device for devices in after.values() for device in devices}) == len(after) == 60
    assert await witness.faults() == set()
    kept = sum(after[claim] == devices for claim, devices in at_death.items())
    print(
        f"killed with 15 pods bound and {len(at_death)} claims allocated, of which {kept} kept their device"
    )


async def kill_before_binding(cluster, inject, name):
    """Returns the Binding, which has not reached the API server, and the claim."""
    fault = inject(binding, never_answer, times=1)
    await cluster.create(resource_claim(name), claiming_pod(name, [name]))
    call = await fault.until_struck()
    cluster.scheduler.process.kill()
    claim = await cluster.get(kinds.RESOURCE_CLAIMS, name)
    assert (len(devices_of(claim)), reserved_for(claim)) == (1, [name])
    return call, claim


async def test_a_new_leader_frees_the_device_of_a_pod_that_cannot_go_on_and_voids_its_binding(
    cluster, witness, inject
):
    await add_gpu_nodes(cluster, nodes=1, gpus=1)
    late, claim = await kill_before_binding(cluster, inject, "first")
    # A driver has reported on the device, and the node now suits only the second pod.
    report = {"driver": DRIVER, "pool": "n1", "device": "gpu-0"}
    key = f"{cluster.namespace}/first"
    await cluster.plane.client.patch(kinds.RESOURCE_CLAIMS, key, {"status": {"devices": [report]}}, "status")
    await cluster.plane.client.patch(
        kinds.NODES, "n1", {"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}}
    )
    second = claiming_pod("second", ["second"], tolerations=[{"operator": "Exists"}])
    await cluster.create(resource_claim("second"), second)

    await succeed_the_scheduler(cluster)

    await until_bound(cluster, "second")
    assert await allocations(cluster) == {"second": devices_of(claim)}
    with pytest.raises(ApiError) as refusal:
        await cluster.plane.client.request("POST", late.path, msgspec.Raw(late.body))
    assert refusal.value.is_conflict()
    assert await witness.faults() == set()


async def test_a_release_finishes_what_the_dead_scheduler_began_and_allocates_for_the_rest(
    cluster, witness, inject
):
    await add_gpu_nodes(cluster, nodes=1, gpus=2)
    await kill_before_binding(cluster, inject, "begun")
    await cluster.plane.client.delete(kinds.LEASES, f"{names.NAMESPACE}/")
    await cluster.create(resource_claim("new"), claiming_pod("new", ["new"]))
    before = await allocations(cluster)

    trial = await kubectl_release(cluster, "--dry-run", "-o", "json")
    assert trial.results == {"begun": "Bound", "new": "Bound"}
    assert await allocations(cluster) == before

    ran = await kubectl_release(cluster, "-o", "json")
    assert ran.results == {"begun": "Bound", "new": "Bound"}
    assert await witness.faults() == set()


async def test_a_pod_whose_binding_is_refused_gives_its_device_to_another(cluster, witness):
    await add_gpu_nodes(cluster, nodes=1, gpus=1)
    await cluster.create(claim_template("gpu"), resource_claim("refused"))
    async with refusing_policy(cluster, ["pods/binding"], ["CREATE"], when="request.name == 'refused'"):
        await cluster.create(claiming_pod("refused", ["refused"]))
        await until_refused(cluster, "refused", "SchedulerError", "frozen")

        await place(cluster, claiming_pod("other", templates=["gpu"]))

        await until_free(cluster, "refused")
    assert await witness.faults() == set()


async def test_a_pod_whose_allocation_is_refused_says_why_and_starts_once_it_is_allowed(cluster, witness):
    await add_gpu_nodes(cluster, nodes=1, gpus=1)
    async with refusing_policy(cluster, ["resourceclaims/status"], ["UPDATE"]):
        await cluster.create(resource_claim("gpu"), claiming_pod("train", ["gpu"]))
        await until_refused(cluster, "train", "SchedulerError", "reserving its devices failed")
    await until_bound(cluster, "train")
    assert await witness.faults() == set()


async def test_an_allocation_whose_answer_is_lost_is_used(cluster, witness, inject):
    await add_gpu_nodes(cluster, nodes=1, gpus=1)
    fault = inject(allocation, lose_the_answer, times=1)
    await cluster.create(resource_claim("gpu"))

    assert node_of(await place(cluster, claiming_pod("train", ["gpu"]))) == "n1"

    assert fault.struck
    assert await witness.faults() == set()


@pytest.mark.parametrize("kind", [kinds.PODS, kinds.RESOURCE_CLAIMS], ids=["pod", "claim"])
async def test_a_deletion_while_the_allocation_is_on_its_way_leaks_nothing(cluster, witness, inject, kind):
    await add_gpu_nodes(cluster, nodes=1, gpus=1)
    fault = inject(allocation, hold_until(gate := asyncio.Event()), times=1)
    await cluster.create(resource_claim("doomed"), claiming_pod("doomed", ["doomed"]))
    call = await fault.until_struck()

    await cluster.plane.client.delete(kind, f"{cluster.namespace}/doomed")
    gate.set()

    await until("the write to be answered", lambda: call.status)
    await cluster.create(resource_claim("next"))
    await place(cluster, claiming_pod("next", ["next"]))
    if kind == kinds.RESOURCE_CLAIMS:
        await until_refused(cluster, "doomed", saying="doomed")
    await until_only_allocated(cluster, "next")
    assert await witness.faults() == set()
