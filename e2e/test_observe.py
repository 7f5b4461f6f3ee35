"""`mode: Observe` records what would have been done, and does none of it."""

from e2e.deferral_steps import CLEAN, DIRTY, FOR_JOBS, add_grid, event_reasons, planned_start, submit
from e2e.steps import place, until_event
from green_api import names
from green_api.kube import kinds
from green_api.times import parse_time
from green_sim.sandbox.manifests import job, pod
from tests.manifests import carbon_policy

SHORT = {names.RUNTIME: "5s"}


async def test_observe_changes_no_pod_delays_none_and_records_what_would_have_been(cluster):
    far = await add_grid(cluster)
    await cluster.configure(carbon_policy("trial", mode="Observe", deferral=FOR_JOBS))
    # No kube-scheduler runs here, so any write to these pods would be ours.
    [bare] = await cluster.create(
        pod("bare", 1, SHORT | {names.MAX_DELAY: "4h"}, schedulerName="default-scheduler")
    )
    theirs, ours = await submit(
        cluster, job(pod("theirs", 1, SHORT, schedulerName="default-scheduler")), job(pod("ours", 1, SHORT))
    )

    for name, phase in (("bare", "Pending"), (theirs, "Pending"), (ours, "Running")):
        record = await cluster.until_recorded(name, phase)
        assert record["observed"]
        assert parse_time(record["plannedStart"]) == far.start
        assert record["expectedSavingPercent"] == 100 * (DIRTY - CLEAN) / DIRTY
        assert "would have waited" in record["message"]

    binding = {"metadata": {"name": theirs}, "target": {"name": "n1"}}
    await cluster.plane.client.request(
        "POST", kinds.PODS.path(f"{cluster.namespace}/{theirs}", "binding"), binding
    )
    record = await cluster.until_recorded(theirs)
    assert (record["node"], parse_time(record["plannedStart"])) == ("n1", far.start)

    # Writes keep their order, so once a later pod has its event there are none to come for these.
    await place(cluster, pod("later"))
    await until_event(cluster, "later", reason="Scheduled")
    assert await cluster.get(kinds.PODS, "bare") == bare
    writers = {
        each["manager"] for each in (await cluster.get(kinds.PODS, theirs))["metadata"]["managedFields"]
    }
    assert writers == {"kube-controller-manager"}
    assert not planned_start(await cluster.get(kinds.PODS, ours))
    assert [await event_reasons(cluster, name) for name in ("bare", theirs, ours)] == [[], [], ["Scheduled"]]
