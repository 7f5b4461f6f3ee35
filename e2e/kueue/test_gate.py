"""Kueue's work waits behind the admission gate, where it holds no quota."""

import time

import pytest

from e2e.deferral_steps import (
    CLEAN,
    DIRTY,
    FOR_JOBS,
    HOUR,
    PATIENT,
    add_grid,
    annotate,
    bound_at,
    clean_in,
    forecast,
    until_pods_of,
    window_in,
)
from e2e.kueue.stand_in import GATED_BY, gates_of, is_true
from e2e.kueue.steps import (
    CARBON,
    add_check,
    add_queue,
    finish,
    gates_given,
    queued_job,
    since,
    until_admitted,
    until_gated,
    until_gating,
    until_workload,
    workload_of,
)
from e2e.plugin_steps import green
from e2e.steps import add_bare_nodes, node_of, until_bound, until_event
from green_api import names
from green_api.kube import kinds
from green_api.times import format_time, parse_time
from green_sim.sandbox.manifests import REGION, fixed, grid_zone, node
from tests.manifests import carbon_policy

pytestmark = pytest.mark.slow


async def bring_window_near(cluster):
    await forecast(cluster, clean_in(window := window_in(5)))
    return window


async def test_a_gated_job_holds_no_quota_while_another_uses_it_and_starts_in_the_clean_window(cluster):
    far = await add_grid(cluster)
    await add_queue(cluster, cpus=1)
    await until_gating(cluster)
    await cluster.create(queued_job("patient", PATIENT))
    await until_gated(cluster, "patient", far.start)

    await cluster.create(queued_job("urgent"))
    await until_admitted(cluster, "urgent")
    assert "admission" not in (await until_gated(cluster, "patient", far.start))["status"]
    await until_event(cluster, "patient", reason="CarbonDeferred")
    explained = await green(cluster.plane, "explain", "job/patient", "-n", cluster.namespace)
    assert "Kueue" in explained.out
    await finish(cluster, "urgent")
    await until_workload(cluster, "urgent", "to finish", lambda found: is_true(found, "Finished"))

    near = await bring_window_near(cluster)

    assert since(await until_admitted(cluster, "patient"), "QuotaReserved") in near
    [pod] = await until_pods_of(cluster, "patient")
    assert bound_at(await until_bound(cluster, pod)) in near
    receipt = await cluster.until_recorded(pod)
    assert receipt["expectedSavingPercent"] == 100 * (DIRTY - CLEAN) / DIRTY


async def test_a_job_with_a_deadline_goes_ahead_of_a_backlog_that_forms_while_it_waits(cluster):
    far = await add_grid(cluster)
    await add_queue(cluster, cpus=1)
    await until_gating(cluster)
    await cluster.create(queued_job("due", PATIENT | {names.DEADLINE: format_time(far.start + 8 * HOUR)}))
    created = parse_time((await until_gated(cluster, "due", far.start))["metadata"]["creationTimestamp"])
    await cluster.create(queued_job("first"))
    await until_admitted(cluster, "first")

    async def is_older():  # Kueue orders its queue by whole seconds.
        return time.time() >= created + 1

    await cluster.until("the next second", is_older)
    await cluster.create(queued_job("long", {names.RUNTIME: "20h"}))

    joined = await until_workload(cluster, "due", "to join its queue", lambda found: not gates_of(found))
    assert "other work is filling its queue" in joined["metadata"]["annotations"][names.KUEUE_PLAN]
    await finish(cluster, "first")
    await until_admitted(cluster, "due")
    assert not is_true(await workload_of(cluster, "long"), "QuotaReserved")


async def test_a_plan_outlives_the_scheduler(cluster):
    far = await add_grid(cluster)
    await add_queue(cluster, cpus=1)
    await until_gating(cluster)
    await cluster.create(queued_job("patient", PATIENT))
    await until_gated(cluster, "patient", far.start)

    await cluster.scheduler.restart()
    await until_gating(cluster)

    await until_gated(cluster, "patient", far.start)
    near = await bring_window_near(cluster)
    assert since(await until_admitted(cluster, "patient"), "QuotaReserved") in near


async def test_only_work_that_may_wait_gets_the_gate(cluster):
    await add_queue(cluster, cpus=1)
    await until_gating(cluster)
    unqueued = queued_job("plain", PATIENT)
    del unqueued["metadata"]["labels"]

    assert await gates_given(cluster, queued_job("elsewhere", PATIENT), "default") == []
    for job in (
        unqueued,
        queued_job("silent"),
        queued_job("now", {names.MAX_DELAY: "0"}),
        queued_job("invalid", {names.MAX_DELAY: "soon"}),
        queued_job("hook", PATIENT | {"helm.sh/hook": "test"}),
    ):
        assert await gates_given(cluster, job) == [], job["metadata"]

    async def is_gated():
        return await gates_given(cluster, queued_job("silent")) == [CARBON]

    await cluster.configure(carbon_policy("batch", deferral=FOR_JOBS))
    await cluster.until("the policy to reach the webhook", is_gated)


async def test_another_controllers_gate_is_kept_and_an_edit_ends_the_wait(cluster):
    far = await add_grid(cluster)
    await add_queue(cluster, cpus=1)
    await until_gating(cluster)
    [job] = await cluster.create(queued_job("patient", PATIENT | {GATED_BY: "example.com/approval"}))
    assert sorted(gates_of(job)) == ["example.com/approval", CARBON]
    await annotate(cluster, kinds.JOBS, "patient", {GATED_BY: CARBON})
    await until_gated(cluster, "patient", far.start)
    await cluster.create(
        queued_job("shared", {names.MAX_DELAY: "0", GATED_BY: f"{CARBON},example.com/approval"})
    )

    await annotate(cluster, kinds.JOBS, "patient", {names.MAX_DELAY: "0"})

    await until_admitted(cluster, "patient")
    await until_workload(
        cluster, "shared", "to lose our gate", lambda w: gates_of(w) == ["example.com/approval"]
    )
    assert not is_true(await workload_of(cluster, "shared"), "QuotaReserved")


async def test_our_check_steers_another_schedulers_pods_to_the_cleaner_zone(cluster):
    zones = {f"{cluster.namespace}-coal": DIRTY, f"{cluster.namespace}-wind": CLEAN}
    await add_bare_nodes(cluster, *(node(name, 8, labels={REGION: name}) for name in zones))
    await cluster.configure(*(grid_zone(name, fixed(grams)) for name, grams in zones.items()))
    await add_queue(cluster, cpus=1, checks=[await add_check(cluster)])

    await cluster.create(queued_job("train", PATIENT, schedulerName="default-scheduler"))

    await until_admitted(cluster, "train")
    [name] = await until_pods_of(cluster, "train")
    pod = await cluster.get(kinds.PODS, name)
    assert (pod["spec"]["nodeSelector"], node_of(pod)) == ({REGION: f"{cluster.namespace}-wind"}, None)


async def test_our_check_holds_no_quota_for_a_distant_window(cluster):
    """The Job has no gate, as its namespace has not opted in."""
    await add_grid(cluster)
    await add_queue(cluster, cpus=1, checks=[await add_check(cluster)])
    label = {"metadata": {"labels": {"green-scheduler.io/defer": None}}}
    await cluster.plane.client.patch(kinds.NAMESPACES, cluster.namespace, label)

    async def is_out():
        return not await gates_given(cluster, queued_job("probe", PATIENT))

    await cluster.until("the API server to see the label go", is_out)
    await cluster.create(queued_job("train", PATIENT))

    [check] = (await until_admitted(cluster, "train"))["status"]["admissionChecks"]
    assert check["state"] == "Ready"
