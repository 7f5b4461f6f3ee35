"""Ceilings by tiers and by a budget, with the real Deployment, StatefulSet and HPA controllers."""

import time

from e2e.deferral_steps import HOUR, add_running_node, add_zone, clean_in, window_in
from e2e.energy_steps import add_metered_node
from e2e.metrics_api import metrics_api
from e2e.scaling_steps import (
    TIERS,
    delete_scaler,
    marks_on,
    patch_spec,
    replicated,
    scaler,
    set_intensity,
    until_running,
    until_spec,
    until_status,
)
from e2e.steps import add_bare_nodes, name_of
from green_api import names
from green_api.kube import kinds
from green_api.times import parse_time
from green_sim.sandbox.manifests import fixed, grid_zone, manifest, node


async def test_tiers_follow_the_grid_and_the_owner_and_outlast_kill_9(cluster):
    await add_bare_nodes(cluster, node("n1", cpus=100))
    await add_zone(cluster, clean_in(window := window_in(HOUR)))
    await cluster.create(replicated("web", 5), replicated("db", 3, "StatefulSet"))
    await cluster.create(scaler("web", tiers=TIERS), scaler("db", "StatefulSet", tiers=TIERS))

    status = await until_status(cluster, "web", status="True", replicas=2, gramsPerKwh=500, nextReplicas=5)
    assert parse_time(status["nextChange"]) == window.start
    assert (
        marks_on(await until_spec(cluster, kinds.STATEFUL_SETS, "db", replicas=2))[names.OWNER_REPLICAS]
        == "3"
    )
    listing = await cluster.plane.kubectl("get", "carbonawarescalers", "-n", cluster.namespace, "web")
    assert listing.splitlines()[1].split()[:5] == ["web", "web", "500", "2", status["nextChange"]]
    assert await cluster.scheduler.metric("green_scheduler_scaler_replicas", scaler="web") == 2

    await cluster.plane.kubectl("scale", "deployment/web", "--replicas=7", "-n", cluster.namespace)
    await until_spec(cluster, kinds.DEPLOYMENTS, "web", replicas=2)
    await set_intensity(cluster, 100)
    assert not marks_on(await until_spec(cluster, kinds.DEPLOYMENTS, "web", replicas=7))

    await set_intensity(cluster, 300)
    await until_status(cluster, "db", replicas=2, gramsPerKwh=300)
    await until_status(cluster, "web", replicas=2, gramsPerKwh=300)
    held = await cluster.get(kinds.STATEFUL_SETS, "db")
    cluster.scheduler.process.kill()
    await delete_scaler(cluster, "web")
    await cluster.scheduler.restart()
    assert not marks_on(await until_spec(cluster, kinds.DEPLOYMENTS, "web", replicas=7))
    still = await cluster.get(kinds.STATEFUL_SETS, "db")
    assert still["metadata"]["generation"] == held["metadata"]["generation"]

    await cluster.plane.client.delete(kinds.CONFIG_MAPS, f"{cluster.namespace}/grid")
    await cluster.plane.client.delete(kinds.GRID_ZONES, cluster.namespace)
    await until_status(cluster, "db", status="False", reason="NoGridData", replicas=3)


async def test_only_the_maximum_of_a_real_hpa_moves(cluster):
    async def report_load():
        usage.update({name_of(each): ["100m"] for each in await cluster.all(kinds.PODS)})
        return (await cluster.get(kinds.DEPLOYMENTS, "web"))["spec"]["replicas"]

    async def until_the_hpa_wants(replicas):
        async def wants():
            return await report_load() == replicas

        await cluster.until(f"the HPA to want {replicas}", wants)

    usage = {}
    await add_running_node(cluster)
    await add_zone(cluster, {time.time() - 1: 100})
    busy = {"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization"}}}
    busy["resource"]["target"]["averageUtilization"] = 10
    spec = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}}
    hpa = manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=spec)
    spec |= {"maxReplicas": 4, "metrics": [busy]}
    async with metrics_api(cluster, usage):
        await cluster.create(replicated("web", 1), hpa)
        await cluster.create(scaler("web", tiers=TIERS))
        await until_the_hpa_wants(4)

        await set_intensity(cluster, 500)
        await until_spec(cluster, kinds.AUTOSCALERS, "web", maxReplicas=2, minReplicas=1)
        await until_the_hpa_wants(2)
        path = kinds.DEPLOYMENTS.path(f"{cluster.namespace}/web")
        assert b"green-scheduler" not in await cluster.plane.client.request("GET", path)

        # No scaler is left to tell the next process that there is something to give back.
        cluster.scheduler.process.kill()
        await delete_scaler(cluster, "web")
        await cluster.scheduler.restart()
        assert not marks_on(await until_spec(cluster, kinds.AUTOSCALERS, "web", maxReplicas=4))
        await until_the_hpa_wants(4)


async def test_a_budget_is_kept_by_the_measured_power(cluster):
    truth = await add_metered_node(cluster, "n1", "north")
    await cluster.until_agents_heard()
    await cluster.configure(grid_zone("north", fixed(500), pue=2))
    await cluster.create(replicated("web", 6, cpus=1), scaler("web", budget={"gramsPerHour": 1000}))
    await until_running(cluster, 6, "app=web")
    await until_status(cluster, "web", replicas=6, source="Measured")
    pods = await cluster.all(kinds.PODS)
    began, joules = time.time(), sum(map(truth.joules, pods))
    await cluster.until("some seconds of work", lambda: _later_than(began + 3))
    watts = (sum(map(truth.joules, pods)) - joules) / (time.time() - began) / 6

    # At 500 g/kWh and a PUE of 2, a watt is a gram an hour.
    await patch_spec(cluster, kinds.SCALERS, "web", budget={"gramsPerHour": 2.6 * watts})

    await until_status(cluster, "web", reason="Capped", replicas=2)
    await until_running(cluster, 2, "app=web")
    saved = await cluster.until_object(kinds.SCALERS, "web", "to save", lambda s: s["status"]["savedGrams"])
    assert 0 < saved["status"]["savingPercent"] <= 100 * 4 / 6


async def _later_than(moment):
    return time.time() > moment


async def test_it_backs_off_from_what_keeps_undoing_it_and_from_a_rival(cluster):
    await add_zone(cluster, {})
    await cluster.create(replicated("web", 5), scaler("web", tiers=TIERS), scaler("lost", tiers=TIERS))
    await until_status(cluster, "lost", status="False", reason="TargetNotFound")
    for _ in range(3):
        await until_spec(cluster, kinds.DEPLOYMENTS, "web", replicas=2)
        await patch_spec(cluster, kinds.DEPLOYMENTS, "web", replicas=5)
    await until_status(cluster, "web", status="False", reason="BackingOff", replicas=5)

    await patch_spec(cluster, kinds.SCALERS, "web", minReplicas=3)
    await until_status(cluster, "web", status="True", replicas=3)

    await cluster.create(scaler("rival", target="web", budget={"gramsPerHour": 1}))
    for name in ("web", "rival"):
        assert "rival, web" in (await until_status(cluster, name, reason="Conflict", replicas=5))["message"]
