"""One tenant's webhook or policy refuses the scheduler's writes, or lets them hang. Nobody else notices."""

import asyncio
import json

import pytest

from e2e.deferral_steps import GATE, PATIENT, add_zone, clean_in, window_in
from e2e.faults.admission import HOOK, dead_webhook, refusing_policy, tenant_of
from e2e.faults.steps import add_room, submit
from e2e.faults.strikes import hang_up
from e2e.plugin_steps import green
from e2e.release_steps import LEASE, defer, green_release
from e2e.scaling_steps import TIERS, replicated, scaler, until_spec
from e2e.steps import (
    clear_away,
    create_namespace,
    delete_pod,
    node_of,
    place,
    until_all_bound,
    until_bound,
    until_event,
    until_refused,
)
from e2e.test_volumes import add_class, claim_and_pod, until_selected
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.manifests import fixed, grid_zone, manifest, pod
from green_sim.sandbox.processes import until

pytestmark = pytest.mark.slow

PROMISED_SECONDS = 5


@pytest.fixture
async def add_tenants(cluster):
    """The test's own namespace is the tenant that has no trouble."""
    tenants = []

    async def add(count):
        tenants.extend(tenant_of(cluster, number) for number in range(count))
        await asyncio.gather(*map(create_namespace, tenants))
        return tenants

    yield add
    for tenant in tenants:
        await cluster.plane.client.delete(kinds.PODS, f"{tenant.namespace}/", {"gracePeriodSeconds": 0})


@pytest.fixture
async def tenant(add_tenants):
    return (await add_tenants(1))[0]


def gated(name):
    """It never asked to wait, so its gate is due at once."""
    return pod(name, schedulerName="default-scheduler", schedulingGates=[GATE])


async def until_ungated(cluster):
    async def none_is_gated():
        return not any(each["spec"].get("schedulingGates") for each in await cluster.all(kinds.PODS))

    await until(f"the gates of {cluster.namespace} to go", none_is_gated)


async def check_served(cluster, name="bystander"):
    """Every kind of write that a pod needs."""
    async with asyncio.timeout(PROMISED_SECONDS):
        await cluster.create(pod(name), gated(f"{name}-gated"))
        await until_bound(cluster, name)
        await until_event(cluster, name, reason="Scheduled")
        await cluster.until_recorded(name)
        await cluster.until_object(
            kinds.PODS,
            f"{name}-gated",
            "to be ungated",
            lambda found: not found["spec"].get("schedulingGates"),
        )


async def failing(tenant, **labels):
    return await tenant.scheduler.metric(
        "green_scheduler_writes_failing", namespace=tenant.namespace, **labels
    )


async def check_shown(tenant, lane, cause, words):
    """In the metric, the log and `doctor`. Returns doctor's finding."""

    async def is_on_the_lease():
        report = (await tenant.get(kinds.LEASES, LEASE))["metadata"]["annotations"]
        return (
            f'"{tenant.namespace}","lane":"{lane}","cause":"{cause}"'
            in report[f"{names.PREFIX}leader-report"]
        )

    await until("the metric", lambda: failing(tenant, lane=lane, cause=cause))
    await until("the leader's report", is_on_the_lease)
    findings = json.loads((await green(tenant.plane, "doctor", "-o", "json")).out)["findings"]
    [finding] = [each for each in findings if each["check"] == "Writes" and cause in each["message"]]
    assert tenant.namespace in finding["message"]
    assert words in finding["message"]
    log = tenant.scheduler.process.log().splitlines()
    [line] = [line for line in log if f"{lane} fail in {tenant.namespace} ({cause})" in line]
    assert words in line
    return finding


async def until_no_longer_shown(tenant):
    async def is_gone():
        return not await failing(tenant)

    await until("the metric to go", is_gone)


async def test_a_dead_webhook_on_pods_holds_no_slot_and_no_room(cluster, tenant):
    await add_room(cluster, nodes=1, cpus=40)
    async with dead_webhook([tenant], ["pods/*"]) as webhook:
        await submit(tenant, "due", 40)

        await check_served(cluster)

        assert HOOK in (await until_event(tenant, "due-39", reason="FailedScheduling"))["note"]
        assert (await check_shown(tenant, "bindings", "WebhookDown", HOOK))["level"] == "fault"
        assert await cluster.scheduler.get("/healthz")
        assert "nothing to do" in (await green_release(cluster, "--rescue")).errors
        await delete_pod(cluster, "bystander")
        await webhook.mend()
        await until_all_bound(tenant, 40)
        await until_no_longer_shown(tenant)


# Each write that is hung up on costs a new connection. The proxy would add two TLS handshakes to it, in the
# test's own process, and the time limit would measure those.
@pytest.mark.parametrize("scheduler", ["direct"], indirect=True)
@pytest.mark.parametrize(("namespaces", "pods"), [(1, 150), (50, 2)])
async def test_a_webhook_that_hangs_on_everything(cluster, add_tenants, namespaces, pods):
    await add_room(cluster, nodes=2, cpus=100)
    tenants = await add_tenants(namespaces)
    async with dead_webhook(tenants, ["*/*"], hangs=True) as webhook:
        for tenant in tenants:
            await tenant.create(gated("gated-0"), gated("gated-1"))
            await submit(tenant, "due", pods)

        await check_served(cluster, "early")
        await until("the metric", lambda: failing(tenants[-1], lane="bindings", cause="NoAnswer"))
        await check_served(cluster, "late")

        # 32 Bindings, and for each of five lanes 20 slots, 16 writes in their grace and 8 that may stall.
        assert webhook.most_hanging <= 32 + 5 * (20 + 16 + 8)
        assert await cluster.scheduler.get("/healthz")
        await webhook.mend()
        for tenant in tenants:
            await until_all_bound(tenant, pods)
            await until_ungated(tenant)
            await tenant.until_recorded("due-0")


async def test_one_lost_request_does_not_put_a_bystander_behind_the_tenants_that_hang(
    cluster, add_tenants, proxy
):
    await add_room(cluster, nodes=1, cpus=2)
    tenants = await add_tenants(60)
    async with dead_webhook(tenants, ["pods"], hangs=True):
        for tenant in tenants:
            await tenant.create(gated("gated-0"), gated("gated-1"))
        await until("the metric", lambda: failing(tenants[-1], lane="gates", cause="NoAnswer"))
        lost = proxy.inject(lambda call: call.path.endswith("/bystander-gated"), hang_up, times=1)

        await check_served(cluster)

        assert lost.struck


async def test_a_binding_that_hangs_keeps_its_room_until_it_is_refused(cluster, tenant):
    await add_room(cluster, nodes=1, cpus=1)
    async with dead_webhook([tenant], ["pods/binding"], hangs=True, seconds=3) as webhook:
        await tenant.create(pod("first"))
        await until("the Binding to hang", lambda: webhook.hanging)
        await cluster.create(pod("rival"))

        await until_refused(cluster, "rival")
        await until_bound(cluster, "rival")

        await until_refused(tenant, "first", "SchedulerError", saying=HOOK)
        await webhook.mend()
        await until_refused(tenant, "first", saying="Insufficient cpu")


async def test_a_dead_webhook_on_everything_loses_no_receipt_and_stops_no_start(cluster, tenant):
    await add_room(cluster, nodes=1, cpus=4)
    await place(tenant, pod("ends"))
    await tenant.until_recorded("ends")
    async with dead_webhook([tenant], ["*"]) as webhook:
        await delete_pod(tenant, "ends")
        await until("the metric", lambda: failing(tenant, lane="podcarbons"))

        await check_served(cluster)

        assert (await check_shown(tenant, "podcarbons", "WebhookDown", HOOK))["level"] == "warning"
        await cluster.scheduler.restart()  # its access reviews are in no namespace, so they meet the webhook
        await check_served(cluster, "after-a-restart")
        await webhook.mend()
        await tenant.until_recorded("ends", "Finished")


async def test_a_policy_that_refuses_updates_holds_no_other_gate(cluster, tenant):
    await add_room(cluster, nodes=1, cpus=2)
    async with refusing_policy(tenant, ["pods"], ["UPDATE"], when="request.name.startsWith('held')"):
        await tenant.create(*(gated(f"held-{number}") for number in range(60)))

        await check_served(cluster)
        await check_served(tenant)

        assert "frozen" in (await until_event(tenant, "held-59", reason="FailedUngate"))["note"]
        await until_refused(tenant, "held-59", "SchedulerError", saying="frozen")
        await check_shown(tenant, "gates", "PolicyDenied", "frozen")
    await until_ungated(tenant)
    await until_no_longer_shown(tenant)


async def test_a_dead_webhook_on_claims_and_workloads_is_told_on_the_pod_and_the_scaler(cluster, tenant):
    await add_room(cluster, nodes=1, cpus=3)
    await add_class(tenant, "stand-in.example.com")
    await cluster.configure(grid_zone("dirty", fixed(300), nodeSelector={}))
    async with dead_webhook([tenant], ["persistentvolumeclaims", "deployments"]) as webhook:
        await tenant.create(*claim_and_pod(tenant, "db"))
        for each in (tenant, cluster):
            await each.create(replicated("web", 3), scaler("web", tiers=TIERS))

        await until_spec(cluster, kinds.DEPLOYMENTS, "web", replicas=2)
        await until_refused(tenant, "db", "SchedulerError", saying=HOOK)
        await tenant.until_object(
            kinds.SCALERS, "web", "to say why", lambda found: HOOK in str(found.get("status"))
        )
        await until("the metric", lambda: failing(tenant, lane="rescales", cause="WebhookDown"))

        await webhook.mend()
        await until_selected(tenant, "db")
        await until_spec(tenant, kinds.DEPLOYMENTS, "web", replicas=2)
    await clear_away(tenant)


@pytest.mark.parametrize("hangs", [False, True], ids=["policy", "hanging-webhook"])
async def test_a_victim_that_cannot_be_deleted_does_not_hold_up_the_preemptor(cluster, tenant, hangs):
    await add_room(cluster, nodes=2, cpus=1)
    classes = {(low := f"{cluster.namespace}-low"): -1, (high := f"{cluster.namespace}-high"): 1}
    await cluster.create(
        *(manifest("scheduling.k8s.io/v1", "PriorityClass", k, value=v) for k, v in classes.items())
    )
    await place(tenant, pod("protected", priorityClassName=low, terminationGracePeriodSeconds=0))
    other = await place(cluster, pod("other", terminationGracePeriodSeconds=0))
    async with (
        dead_webhook([tenant], ["pods"], hangs=True)
        if hangs
        else refusing_policy(tenant, ["pods"], ["DELETE"])
    ):
        async with asyncio.timeout(PROMISED_SECONDS):
            urgent = await place(cluster, pod("urgent", priorityClassName=high))

        assert node_of(urgent) == node_of(other)
        await until_event(tenant, "protected", reason="FailedPreemption")
        await until("the metric", lambda: failing(tenant, lane="evictions"))


async def test_the_rescue_serves_the_others_while_one_tenants_writes_hang(cluster, tenant):
    await add_room(cluster, nodes=2, cpus=100)
    await cluster.scheduler.process.stop()
    await tenant.create(*(gated(f"held-{number}") for number in range(100)))
    await submit(tenant, "due", 100)
    await cluster.create(pod("bystander"), gated("bystander-gated"))

    async with dead_webhook([tenant], ["*/*"], hangs=True) as webhook:
        rescue = asyncio.create_task(green_release(cluster, "--rescue"))
        await until("the rescue's first write", lambda: webhook.hanging)
        async with asyncio.timeout(PROMISED_SECONDS):
            await until_ungated(cluster)
            await until("the Binding", lambda: cluster.all(kinds.PODS, fieldSelector="spec.nodeName!="))
        errors = (await rescue).errors

    assert f"{tenant.namespace}/held-0: Pending (its gate could not be lifted" in errors


@pytest.fixture
async def pausable(cluster):
    await add_room(cluster, nodes=1, cpus=2)
    await add_zone(cluster, clean_in(window_in(3600)))
    yield
    await green(cluster.plane, "resume")


async def test_pause_does_not_claim_a_pod_that_it_cannot_bind(cluster, pausable):
    await defer(cluster, pod("refused", 0.1, PATIENT), pod("started", 0.1, PATIENT))

    async with refusing_policy(cluster, ["pods/binding"], ["CREATE"], when="request.name == 'refused'"):
        paused = await green(cluster.plane, "pause", "-o", "json")

    answer = json.loads(paused.out)
    assert paused.status == 1
    assert [[each["name"] for each in answer[key]] for key in ("givenBack", "stillHeld")] == [
        ["started"],
        ["refused"],
    ]


async def test_pause_stops_waiting_for_a_refused_gate_when_its_time_is_up(cluster, pausable):
    await defer(cluster, pod("gated", 0.1, PATIENT, schedulingGates=[GATE]))

    async with refusing_policy(cluster, ["pods"], ["UPDATE"]):
        paused = await green(cluster.plane, "pause", "--for", "2s")

    assert paused.status == 1
    assert "The pause has ended, and these are held: 1 waiting pod." in paused.out
