"""Claims that wait for their first consumer, with the real volume controllers."""

import pytest

from e2e.steps import add_bare_nodes, name_of, node_of, place, until_all_bound, until_bound, until_refused
from green_api.kube import kinds
from green_sim.sandbox.manifests import manifest, node, pod

SELECTED_NODE = "volume.kubernetes.io/selected-node"
STAND_IN = "sandbox.green-scheduler.io/stand-in"


@pytest.fixture(autouse=True)
async def three_nodes(cluster):
    await add_bare_nodes(cluster, *(node(name, cpus=4) for name in ("n1", "n2", "n3")))


async def add_class(cluster, provisioner="kubernetes.io/no-provisioner"):
    """It is named as the namespace, which keeps each test's volumes apart."""
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    await cluster.create(manifest("storage.k8s.io/v1", "StorageClass", cluster.namespace, **fields))


def local_volume(cluster, on, **more):
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [on]}
    spec = {
        "storageClassName": cluster.namespace,
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/mnt/simulated"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
    }
    return manifest("v1", "PersistentVolume", f"{cluster.namespace}-{on}", spec=spec | more)


def claim_spec(cluster):
    size = {"requests": {"storage": "1Gi"}}
    return {"storageClassName": cluster.namespace, "accessModes": ["ReadWriteOnce"], "resources": size}


def claim_and_pod(cluster, name):
    claim = manifest("v1", "PersistentVolumeClaim", name, spec=claim_spec(cluster))
    return claim, pod(name, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": name}}])


async def assert_bound_beside(cluster, claim_name, bound_pod):
    claim = await cluster.until_object(
        kinds.CLAIMS, claim_name, "to be Bound", lambda c: c["status"]["phase"] == "Bound"
    )
    assert claim["spec"]["volumeName"] == f"{cluster.namespace}-{node_of(bound_pod)}"
    return claim


async def until_selected(cluster, name):
    def selected(claim):
        return claim["metadata"].get("annotations", {}).get(SELECTED_NODE)

    claim = await cluster.until_object(kinds.CLAIMS, name, "to name a node", selected)
    return claim, selected(claim)


async def test_each_claim_ends_bound_to_a_local_volume_on_its_pods_node(cluster):
    await add_class(cluster)
    await cluster.create(local_volume(cluster, "n2"), local_volume(cluster, "n3"))

    await cluster.create(*claim_and_pod(cluster, "a"), *claim_and_pod(cluster, "b"))

    bound = await until_all_bound(cluster, 2)
    assert set(map(node_of, bound)) == {"n2", "n3"}
    for each in bound:
        await assert_bound_beside(cluster, name_of(each), each)

    await cluster.create(*claim_and_pod(cluster, "c"))
    await until_refused(cluster, "c", saying="didn't find available persistent volumes")
    await cluster.create(local_volume(cluster, "n1"))
    await assert_bound_beside(cluster, "c", await until_bound(cluster, "c"))


async def test_a_pod_waits_for_a_provisioner_and_is_tried_again_if_that_gives_up(cluster):
    """The test is the stand-in provisioner: it writes what a CSI driver's would."""
    await add_class(cluster, STAND_IN)
    await cluster.create(*claim_and_pod(cluster, "db"))

    _, first_choice = await until_selected(cluster, "db")
    await cluster.plane.client.patch(kinds.NODES, first_choice, {"spec": {"unschedulable": True}})
    await add_bare_nodes(cluster, node("n4", cpus=4))  # so the cordon is known
    giving_up = {"metadata": {"annotations": {SELECTED_NODE: None}}}
    await cluster.plane.client.patch(kinds.CLAIMS, f"{cluster.namespace}/db", giving_up)

    claim, second_choice = await until_selected(cluster, "db")
    assert second_choice != first_choice
    assert not node_of(await cluster.get(kinds.PODS, "db"))
    reference = {field: claim["metadata"][field] for field in ("namespace", "name", "uid")}
    await cluster.create(local_volume(cluster, second_choice, claimRef=reference))

    await assert_bound_beside(cluster, "db", await until_bound(cluster, "db"))


async def test_a_generic_ephemeral_volume(cluster):
    await add_class(cluster)
    await cluster.create(local_volume(cluster, "n2"))
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec(cluster)}}}

    bound = await place(cluster, pod("batch", volumes=[scratch]))

    claim = await assert_bound_beside(cluster, "batch-scratch", bound)
    assert claim["metadata"]["ownerReferences"][0]["uid"] == bound["metadata"]["uid"]
