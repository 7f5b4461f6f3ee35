"""A Job's allowance, through the API server, the scheduler and the agent, to SIMULATED GPUs and back."""

import contextlib

import pytest

from e2e.plugin_steps import green
from e2e.steps import until_all_bound, until_event
from green_api import names
from green_api.kube import kinds
from green_api.kube.client import ApiError
from green_scheduler.operator.persistence.checkpoints import CheckpointStore
from green_sim.hardware.gpus import MIN_WATTS, TOP_WATTS
from green_sim.hardware.makes import INTEL
from green_sim.sandbox import manifests
from tests.scheduler.power_limits.gpu_lab import GpuLab, gpu_pod

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
async def no_pause_is_left(cluster):
    yield
    with contextlib.suppress(ApiError):
        await cluster.plane.client.delete(kinds.CONFIG_MAPS, f"{names.NAMESPACE}/green-pause")


async def restart_after_an_earlier_run(cluster):
    """A first run is measured for minutes before it gets a limit. So that one happens on a virtual clock."""
    (learned,) = GpuLab(gpu_pod("p")).until_limited().delete("p").checkpoint().slowdowns.learned.values()
    store = CheckpointStore(cluster.plane.client, names.NAMESPACE, names.SCHEDULER_NAME)
    await cluster.until("a checkpoint", store.load)
    await cluster.scheduler.process.stop()
    checkpoint = await store.load()
    checkpoint.slowdowns.learned[f"{cluster.namespace}/Job/train V100 {TOP_WATTS} W"] = learned
    await store.save(checkpoint)
    cluster.scheduler.process.start()
    await cluster.scheduler.until_ready()


async def test_a_jobs_cards_are_limited_until_a_pause_and_until_it_takes_its_allowance_back(cluster):
    await cluster.configure(manifests.grid_zone("home", manifests.fixed(400), nodeSelector={}))
    await cluster.add_node("n1", INTEL, gpus=3, gpu_model="V100", power_control=True)
    await restart_after_an_earlier_run(cluster)
    cards, client = cluster.nodes["n1"].gpus.cards, cluster.plane.client
    forger = manifests.pod("forger", 1, {names.GPU_POWER_LIMIT: "100"}, gpus=1)
    train = manifests.job(
        manifests.pod("train", labels={"app": "train"}, gpus=1), 2, {names.MAX_SLOWDOWN: "10%"}
    )
    await cluster.create(forger, train)
    pods = await until_all_bound(cluster, 2, labelSelector="app=train")
    name, uids = pods[0]["metadata"]["name"], {pod["metadata"]["uid"] for pod in pods}

    async def plugin(*words):
        ran = await green(cluster.plane, *words)
        assert ran.status == 0
        return ran.out

    async def until_limited(holders):
        async def probe():
            limited = [card for card in cards if card.limit_watts < TOP_WATTS]
            watts = {card.limit_watts for card in limited}
            return {uid for card in limited for uid in card.loads} == holders and len(watts) <= 1

        await cluster.until(f"{len(holders)} cards to have one limit", probe)

    async def until_told(words):
        def says(record):
            return words in record["status"].get("power", "")

        return (await cluster.until_object(kinds.POD_CARBONS, name, f"to say {words}", says))["status"]

    await until_limited(uids)
    await until_event(cluster, name, reason="PowerLimited", type="Normal")
    watts = (await until_told("Its GPU is limited to"))["gpuPowerLimitWatts"]
    assert MIN_WATTS <= watts == min(card.limit_watts for card in cards)
    assert names.GPU_POWER_LIMIT not in (await cluster.get(kinds.PODS, "forger"))["metadata"]["annotations"]

    async def has_saved():
        saved = "green_scheduler_saved_grams"
        return await cluster.scheduler.metric(saved, namespace=cluster.namespace, by="power_limits") > 0

    await cluster.until("a saving in the metrics", has_saved)

    await plugin("pause")
    await until_limited(set())
    await until_told("the scheduler is paused")
    await plugin("resume")
    await until_limited(uids)

    invalid = {"metadata": {"annotations": {names.MAX_SLOWDOWN: "10"}}}
    await client.patch(kinds.JOBS, f"{cluster.namespace}/train", invalid)
    await until_limited(set())
    await until_event(cluster, name, reason="InvalidAnnotation", type="Warning")
    receipt = await until_told("did you mean 10%?")
    assert (receipt["slowdownSource"], receipt["savedByPowerLimitsGrams"] > 0) == ("Estimated", True)
    assert "Not slowed now" in await plugin("explain", name, "-n", cluster.namespace)

    async def is_in_the_status():
        return "By limiting power" in await plugin("status")

    await cluster.until("the saving to be stored", is_in_the_status, 90)
    assert "power-limits" in await plugin("report")
