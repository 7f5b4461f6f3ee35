"""What a user does with device claims, and what can be wrong with them."""

from functools import partial

import pytest

from e2e.device_steps import (
    claim_template,
    claiming_pod,
    device,
    device_class,
    devices_of,
    request,
    reserved_for,
    resource_claim,
    resource_slice,
)
from e2e.devices.steps import add_gpu_nodes, until_free
from e2e.kernel.needs import needs_kubernetes
from e2e.plugin_steps import green
from e2e.steps import (
    add_bare_nodes,
    delete_pod,
    kueue_gang,
    node_of,
    place,
    until_all_bound,
    until_bound,
    until_refused,
)
from green_api import names
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.kube.credentials import Credentials
from green_sim.sandbox.cluster import Cluster, condition
from green_sim.sandbox.control_plane import SCHEDULER, control_plane, start_scheduler
from green_sim.sandbox.manifests import node, pod

pytestmark = [pytest.mark.slow, needs_kubernetes("1.34", "device claims")]


async def test_a_pod_gets_the_device_that_it_selects_and_the_next_gets_it_once_that_has_ended(
    cluster, witness
):
    small, large = device("gpu-0", {"memory": "16Gi"}), device("gpu-0", {"memory": "80Gi"})
    await cluster.create(resource_slice("n1", [small]), resource_slice("n2", [large]))
    await add_bare_nodes(cluster, node("n1", 4), node("n2", 4))
    roomy = "device.capacity['gpu.example.com'].memory.compareTo(quantity('40Gi')) >= 0"
    await cluster.create(claim_template("gpu", request(roomy)))

    assert node_of(await place(cluster, claiming_pod("first", templates=["gpu"]))) == "n2"
    await cluster.create(claiming_pod("second", templates=["gpu"]))
    await until_refused(cluster, "second", saying="2 cannot allocate all claims")
    first, second = [
        await green(cluster.plane, "explain", each, "-n", cluster.namespace) for each in ("first", "second")
    ]
    assert "gpu: gpu.example.com/n2/gpu-0" in first.out
    assert "is not allocated" in second.out

    ended = {"status": {"phase": "Succeeded"}}
    await cluster.plane.client.patch(kinds.PODS, f"{cluster.namespace}/first", ended, "status")
    assert node_of(await until_bound(cluster, "second")) == "n2"


async def test_many_pods_and_a_gang_share_one_claim_which_is_freed_with_the_last(cluster, witness):
    await add_gpu_nodes(cluster, nodes=2, gpus=1)
    pods = [claiming_pod(f"p{number}", ["shared"]) for number in range(20)]
    for member, alone in zip(kueue_gang("gang", 4), pods, strict=False):
        alone["metadata"] |= {part: member["metadata"][part] for part in ("labels", "annotations")}

    await cluster.create(*pods)
    await cluster.create(resource_claim("shared"))

    assert len(set(map(node_of, await until_all_bound(cluster, 20)))) == 1
    claim = await cluster.get(kinds.RESOURCE_CLAIMS, "shared")
    assert (len(devices_of(claim)), len(reserved_for(claim))) == (1, 20)
    assert await witness.faults() == set()
    for number in range(20):
        await delete_pod(cluster, f"p{number}")
    await until_free(cluster, "shared")


async def test_each_bad_claim_is_explained_on_its_own_pod_and_delays_no_other(cluster, witness):
    await add_gpu_nodes(cluster, nodes=1, gpus=2)
    await cluster.create(resource_slice("n2", 2, slices=2))
    await add_bare_nodes(cluster, node("n2", 4))
    on_n2 = {"nodeSelector": {"kubernetes.io/hostname": "n2"}}
    bad = {
        "erring": (request("device.attributes['gpu.example.com'].absent == 1"), {}, "absent"),
        "classless": (request(class_name="absent"), {}, "device class absent does not exist"),
        "incomplete": (request(count="All"), on_n2, "pool"),
    }
    for name, (wanted, fields, _) in bad.items():
        await cluster.create(resource_claim(name, wanted), claiming_pod(name, [name], **fields))
    await cluster.create(resource_claim("good"))

    await place(cluster, claiming_pod("good", ["good"]))

    for name, (_, _, words) in bad.items():
        await cluster.until_object(kinds.PODS, name, f"to say {words}", partial(says, words))
    assert await witness.faults() == set()


def says(words, pod):
    return not node_of(pod) and words in condition(pod, "PodScheduled").get("message", "")


FINALIZER = "resource.kubernetes.io/delete-protection"
RESULT = {"driver": "gpu.example.com", "pool": "n1", "device": "gpu-0"}
REFUSED_WRITES = {
    "another finalizer": ("", {"metadata": {"finalizers": [FINALIZER, "example.com/keep"]}}),
    "the finalizer's removal": ("", {"metadata": {"finalizers": None}}),
    "a label": ("", {"metadata": {"labels": {"app": "other"}}}),
    "a device's status": ("status", {"status": {"devices": [RESULT]}}),
}


async def test_the_admission_policy_keeps_the_scheduler_to_the_allocation(cluster):
    await add_gpu_nodes(cluster, nodes=1, gpus=1)
    await cluster.create(resource_claim("gpu"))
    await place(cluster, claiming_pod("train", ["gpu"]))
    kubeconfig = await cluster.plane.token_kubeconfig(names.NAMESPACE, SCHEDULER)

    async with Client(Credentials(str(kubeconfig)), "test") as client:
        for subresource, patch in REFUSED_WRITES.values():
            with pytest.raises(ApiError, match="denied request: green-scheduler may "):
                await client.patch(kinds.RESOURCE_CLAIMS, f"{cluster.namespace}/gpu", patch, subresource)


async def test_where_only_a_beta_is_served_a_pod_says_so_and_starts_after_the_upgrade():
    """Kubernetes 1.33 is played by 1.34 with `resource.k8s.io/v1` switched off."""
    beta = {"runtime-config": "resource.k8s.io/v1=false,resource.k8s.io/v1beta2=true"}
    async with control_plane(api_flags=beta, controller_flags={"controllers": "serviceaccount"}) as plane:
        await plane.install()
        cluster = Cluster(plane, await start_scheduler(plane))
        await add_bare_nodes(cluster, node("n1", 4))
        objects = device_class(), resource_slice("n1", 1), resource_claim("gpu")
        await cluster.create(*(each | {"apiVersion": "resource.k8s.io/v1beta2"} for each in objects))
        await cluster.create(claiming_pod("train", ["gpu"]))
        await until_refused(cluster, "train", "Unsupported", "does not serve resource.k8s.io/v1")
        await place(cluster, pod("plain"))

        plane.api_server.kill()
        command = [word for word in plane.api_server._command if "runtime-config" not in word]
        plane.api_server = plane.spawn("kube-apiserver", command)
        await plane.until_served("/readyz")

        assert node_of(await until_bound(cluster, "train")) == "n1"
