"""All or nothing, by each of the three conventions."""

from collections import Counter

import pytest

from e2e.steps import (
    add_bare_nodes,
    delete_pod,
    kueue_gang,
    name_of,
    node_of,
    place,
    until_all_bound,
    until_refused,
)
from e2e.witness import witnessed
from green_api.kube import kinds
from green_sim.hardware.makes import INTEL
from green_sim.sandbox.manifests import RUN_FOR, job, manifest, node, pod


def members_of(names):
    return Counter(name.partition("-")[0] for name in names)


async def test_two_gangs_that_compete_for_room_for_one_both_finish(cluster):
    await cluster.add_node("n1", INTEL)
    await cluster.add_node("n2", INTEL)
    # Four fit in all, so whichever gang waits could have one member bound.
    cpus = len(INTEL.cpus) / 2
    jobs = [job(kueue_gang(name, 3, cpus=cpus)[0], pods=3) for name in ("red", "blue")]

    async with witnessed(cluster) as witness:
        await cluster.create(*jobs)
        for _ in jobs:
            running = await until_all_bound(cluster, 3, fieldSelector="status.phase=Running")
            assert list(members_of(map(name_of, running)).values()) == [3]
            for waiting in await cluster.all(kinds.PODS, fieldSelector="spec.nodeName="):
                await until_refused(cluster, name_of(waiting), saying="the gang needs room for 3 pods")
            for member in running:
                key = f"{cluster.namespace}/{name_of(member)}"
                await cluster.plane.client.patch(
                    kinds.PODS, key, {"metadata": {"annotations": {RUN_FOR: "0"}}}
                )
            first = name_of(running[0]).partition("-")[0]
            await cluster.until_object(
                kinds.JOBS, f"{first}-0", "to complete", lambda j: j["status"].get("succeeded") == 3
            )

    holding = [members_of(names) for names in witness.history]
    first, second = sorted(("red", "blue"), key=lambda gang: gang not in holding[0])
    assert next(moment for moment in holding if second in moment)[first] <= 1, "there was no room for it yet"
    assert all(max(moment[gang] for moment in holding) == 3 for gang in (first, second))


def pod_group_crd(kind):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": kind.api_version.partition("/")[2], "served": True, "storage": True, "schema": schema}
    names = {"kind": "PodGroup", "plural": kind.plural}
    spec = {"group": kind.group, "scope": "Namespaced", "names": names, "versions": [version]}
    metadata = {"annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in"}}
    return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", str(kind), metadata, spec=spec)


@pytest.mark.parametrize(
    ("kind", "membership"),
    [
        pytest.param(
            kinds.POD_GROUPS, {"labels": {"scheduling.x-k8s.io/pod-group": "gang"}}, id="scheduler-plugins"
        ),
        pytest.param(
            kinds.VOLCANO_POD_GROUPS, {"annotations": {"scheduling.k8s.io/group-name": "gang"}}, id="Volcano"
        ),
    ],
)
async def test_a_pod_group_whose_crd_comes_after_the_scheduler(cluster, kind, membership):
    await add_bare_nodes(cluster, node("n1", cpus=2))
    await cluster.create(pod("a", **membership), pod("b", **membership))
    await until_refused(cluster, "a", "WaitingForGang", saying="does not exist")

    await cluster.create(pod_group_crd(kind))
    await cluster.plane.until_served(kind.path())
    await cluster.create(manifest(kind.api_version, "PodGroup", "gang", spec={"minMember": 3}))
    await until_refused(cluster, "a", "WaitingForGang", saying="3 of its pods")

    await cluster.create(pod("c", **membership))
    for name in "abc":
        await until_refused(cluster, name, saying="the gang needs room for 3 pods")

    await cluster.create(node("n2", cpus=1))
    assert Counter(map(node_of, await until_all_bound(cluster, 3))) == {"n1": 2, "n2": 1}


async def test_a_replacement_starts_though_a_member_is_done_and_deleted(cluster):
    await add_bare_nodes(cluster, node("n1", cpus=3))
    first, replacement = kueue_gang("g", 3), kueue_gang("g", 3)[0]
    replacement["metadata"]["name"] = "retry"
    await cluster.create(*first)
    await until_all_bound(cluster, 3)
    for member, phase in zip(first, ("Succeeded", "Failed"), strict=False):
        key = f"{cluster.namespace}/{name_of(member)}"
        await cluster.plane.client.patch(kinds.PODS, key, {"status": {"phase": phase}}, "status")
        await delete_pod(cluster, name_of(member))

    await place(cluster, replacement)
