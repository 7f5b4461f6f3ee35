"""Annotations, owners and policies. Pinning shows which of them won."""

import pytest

from e2e.steps import cpus_of, place, until_all_bound, until_event
from green_api import names
from green_api.kube import kinds
from green_sim.hardware.makes import INTEL
from green_sim.sandbox.manifests import job, manifest, pod, template

ALWAYS = {names.PINNING: "Always"}
NEVER = {names.PINNING: "never"}


@pytest.fixture(autouse=True)
async def node_with_sensors(cluster):
    await cluster.add_node("n1", INTEL)
    await cluster.until_agents_heard()


@pytest.fixture
async def cluster_policy(cluster):
    async def configure(**spec):
        await cluster.configure(policy("default", {"namespace": names.NAMESPACE}, **spec))

    yield configure
    await cluster.plane.client.delete(kinds.CARBON_POLICIES, f"{names.NAMESPACE}/")
    await cluster.configure(policy("seen-after-the-deletion"))


def policy(name, metadata=None, **spec):
    return manifest(names.API_VERSION, "CarbonPolicy", name, metadata or {}, spec=spec)


def server(name, **more):
    return pod(name, restartPolicy="Always", **more)


async def pin_mode(cluster, submitted):
    return (await place(cluster, submitted))["metadata"]["annotations"][names.PIN_MODE]


async def test_pods_inherit_annotations_from_their_owners(cluster):
    def labelled(name, **more):
        return pod(name, labels={"app": name}, **more)

    def cron_job(name, annotations):
        spec = {"schedule": "@yearly", "jobTemplate": {"spec": job(labelled(name))["spec"]}}
        return manifest("batch/v1", "CronJob", name, {"annotations": annotations}, spec=spec)

    def deployment(name, annotations):
        model = labelled(name, restartPolicy="Always")
        spec = {"selector": {"matchLabels": {"app": name}}, "template": template(model)}
        return manifest("apps/v1", "Deployment", name, {"annotations": annotations}, spec=spec)

    await cluster.create(
        job(labelled("plain-job")),
        job(labelled("job"), annotations=NEVER),
        job(labelled("overruled-job", annotations=ALWAYS), annotations=NEVER),
        cron_job("cron-job", NEVER),
        deployment("plain-deployment", {}),
        deployment("deployment", ALWAYS),
    )
    # A CronJob that has missed its time starts a Job at once.
    missed = {"status": {"lastScheduleTime": "2020-01-01T00:00:00Z"}}
    await cluster.plane.client.patch(kinds.CRON_JOBS, f"{cluster.namespace}/cron-job", missed, "status")

    pinned = {
        one["metadata"]["labels"]["app"]: bool(cpus_of(one)) for one in await until_all_bound(cluster, 6)
    }
    assert pinned == {
        "plain-job": True,
        "job": False,
        "overruled-job": True,
        "cron-job": False,
        "plain-deployment": False,
        "deployment": True,
    }


async def test_an_annotation_beats_the_namespaces_policy_which_beats_the_clusters(cluster, cluster_policy):
    ours = {"team": "ours"}
    await cluster_policy(cores={"pinning": "Never"})
    await cluster.configure(policy("team", podSelector={"matchLabels": ours}, cores={"pinning": "Always"}))

    assert await pin_mode(cluster, pod("unselected")) == ""
    assert await pin_mode(cluster, pod("selected", labels=ours)) == "always"
    assert (
        await pin_mode(cluster, pod("annotated", labels=ours, annotations={names.PINNING: "auto"})) == "auto"
    )


async def test_the_clusters_limits_cap_annotations_and_policies(cluster, cluster_policy):
    await cluster_policy(limits={"pinning": "Auto"})
    await cluster.configure(policy("greedy", cores={"pinning": "Always"}, limits={"pinning": "Always"}))

    assert await pin_mode(cluster, server("by-policy")) == ""
    assert await pin_mode(cluster, server("by-annotation", annotations=ALWAYS)) == ""
    assert await pin_mode(cluster, pod("batch", annotations=ALWAYS)) == "auto"


async def test_an_invalid_annotation_gives_a_warning_that_names_it_and_an_unpinned_pod(cluster):
    for name, value in (("pinning", "sometimes"), ("max-delay", "soon"), ("architectures", "z80")):
        bound = await place(cluster, pod(name, annotations={names.PREFIX + name: value}))

        assert cpus_of(bound) == set()
        warning = await until_event(cluster, name, type="Warning")
        assert names.PREFIX + name in warning["note"]
        assert value in warning["note"]
