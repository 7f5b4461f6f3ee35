"""The pods of Kueue's work: their receipts credit the run's wait, and a plain pod is a run of its own."""

import pytest
from msgspec.structs import replace

from green_api import names
from green_api.objects import kueue
from green_api.objects.kueue import GATE, GATED_BY
from green_api.objects.meta import Metadata, OwnerReference
from green_scheduler.core.model import decisions
from green_scheduler.core.model.explain import started
from green_scheduler.core.model.kueue import LiftGate
from green_scheduler.core.model.owner import KUEUE_GATE
from green_sim.replay.cluster import KUEUE_WORKLOAD
from tests.scheduler.builders import node, pod, policy, profile, thing
from tests.scheduler.deferral.day import DIP, at, task
from tests.scheduler.deferral.queues import GATED, WAIT, Queue

OPTED_IN = thing("Namespace", "default", labels={names.DEFER_GATE: "enabled"})
# A pod of one CPU adds 100 W, so in an hour it emits a tenth of the intensity.
MACHINE = node("n", cpu="8", labels={"zone": "grid", "make": "m"}), profile("m", 0, 800), OPTED_IN
THEIRS = {"schedulerName": "default-scheduler", "nodeName": "n"}


def saved_by_time(day, name="job", **fields):
    """Runs one pod of the admitted Job for an hour, and returns the grams on its receipt."""
    day.add(pod("pod", restartPolicy="Never", **{"owner": day.jobs[name]} | fields))
    day.until(day.hour + 1).delete("pod").until(day.hour + 0.5)
    [settled] = day.all(decisions.Settled)
    assert (
        day.engine.figures_by_namespace()["default"].saved_by_time == settled.statement.figures.saved_by_time
    )
    return pytest.approx(settled.statement.figures.saved_by_time, abs=0.1)


@pytest.mark.parametrize("fields", [{}, THEIRS], ids=["ours", "theirs"])
def test_a_pod_is_credited_with_the_wait_of_its_run(fields):
    day = Queue(DIP, *MACHINE).submit("job", **GATED).until(3)
    assert saved_by_time(day, **fields) == 40 - 10
    [told] = day.all(decisions.Ungate if fields else decisions.Bind)
    assert started(told.timing).startswith(f"Waited until {at(3)}, when zone grid is forecast at 100 g/kWh")


def test_the_credit_outlives_the_scheduler():
    assert saved_by_time(Queue(DIP, *MACHINE).submit("job", **GATED).until(3).restart()) == 30


def test_a_pod_far_below_its_run_is_found_by_kueues_annotation():
    day = Queue(DIP, *MACHINE).submit_pods("job", kind="TrainJob", **GATED).until(3)
    marked = pod("pod", restartPolicy="Never")["metadata"] | {
        "annotations": {f"{kueue.GROUP}/workload": "trainjob-job"}
    }
    day.add(pod("pod", restartPolicy="Never") | {"metadata": marked})
    assert started(day.all(decisions.Bind)[0].timing).startswith("Waited until")


def test_the_baseline_is_when_the_quota_was_first_free():
    grams = [900, 900, 300, 100] + [400] * 44
    day = Queue(grams, *MACHINE).submit("blocker", cpu="8", hours=2).submit("job", **GATED).until(3)
    assert saved_by_time(day) == 30 - 10


def test_time_in_the_queue_that_the_wait_caused_counts_against_it():
    grams = [400] * 3 + [100, 100, 700] + [400] * 42
    day = Queue(grams, *MACHINE).submit("job", **GATED).until(2.999).submit("rival", cpu="8", hours=2.001)
    assert saved_by_time(day.until(5)) == 40 - 70


def test_a_wait_behind_another_gate_is_not_ours():
    grams = [900, 900, 300, 100] + [400] * 44
    day = Queue(grams, *MACHINE).submit("job", annotations=WAIT, gates=f"{GATE},example.com/approval")
    assert saved_by_time(day.until(2).set_gates("job", GATE).until(3)) == 30 - 10
    day = Queue(grams, *MACHINE).submit("job", annotations=WAIT, gates=f"{GATE},example.com/approval")
    assert saved_by_time(day.until(3.001).set_gates("job", None)) == 0


def test_a_record_cannot_claim_more_than_the_run_waited():
    day = Queue([900, 300, 100] + [400] * 45, *MACHINE).until(1).submit("job", **GATED).until(2)
    forged = replace(day.record("job"), held_since=1).encode()
    day.patch(KUEUE_WORKLOAD, "default/job-job", {"metadata": {"annotations": {names.KUEUE_PLAN: forged}}})
    assert saved_by_time(day.restart()) == 30 - 10


def test_a_workers_pods_leave_the_wait_to_the_managers_receipt():
    day = Queue(DIP, *MACHINE).submit("job", **GATED).until(3)
    day.patch(KUEUE_WORKLOAD, "default/job-job", {"metadata": {"labels": {kueue.MULTIKUEUE_ORIGIN: "m"}}})
    assert saved_by_time(day) == 0


def test_under_observe_an_admitted_jobs_pod_says_what_the_gate_would_have_done():
    day = Queue(DIP, *MACHINE, policy(mode="Observe")).submit("job", annotations=WAIT)
    day.add(pod("pod", restartPolicy="Never", owner=day.jobs["job"]))
    assert started(day.all(decisions.Bind)[0].timing).startswith(
        f"Only observed: it would have waited until {at(3)}"
    )


# Plain pods.


def queued_pod(name, **fields):
    made = task(name, labels={kueue.QUEUE_NAME: "main"}, schedulingGates=[{"name": KUEUE_GATE}], **fields)
    made["metadata"]["annotations"][GATED_BY] = GATE
    return made


def show_group(day, *pods, is_gated=True):
    """The Workload of these pods, which the model of Kueue does not make."""
    owners = tuple(OwnerReference("v1", "Pod", p["metadata"]["name"], p["metadata"]["uid"]) for p in pods)
    gates = {GATED_BY: GATE} if is_gated else {}
    metadata = Metadata("group", "", "default", "group", "", at(0), None, {}, gates, owners)
    day.add(*pods).put(kueue.KueueWorkload(metadata, kueue.KueueWorkloadSpec((kueue.KueuePodSet(),), "main")))
    return day.run()


def gated(day):
    return [name for name, each in day.pods.items() if GATED_BY in each["metadata"]["annotations"]]


def test_a_group_of_plain_pods_waits_by_their_own_annotations():
    day = show_group(Queue(DIP, OPTED_IN), queued_pod("a"), queued_pod("b"))
    assert gated(day.until(2.99)) == ["a", "b"]
    assert gated(day.until(3)) == []
    assert not day.all(decisions.FetchOwner)


def test_any_pod_of_the_group_can_end_the_wait():
    day = show_group(Queue(), queued_pod("a"), queued_pod("b"))
    assert gated(day.annotate(day.pods["b"], max_delay="0")) == []


def test_a_policys_delay_is_not_for_plain_pods():
    day = Queue(DIP, policy(deferral={"maxDelay": "8h"}))
    assert gated(show_group(day, queued_pod("a", delay=None))) == []


def test_a_pod_that_joins_a_group_late_loses_its_gate():
    """Kueue fails on a pod whose gate the group's Workload lacks."""
    day = show_group(Queue(), queued_pod("a")).until(3)
    assert gated(show_group(day, day.pods["a"], queued_pod("late"), is_gated=False)) == []
    assert len(day.all(LiftGate)) == 2


def test_a_plain_pod_of_another_scheduler_gets_its_receipt_once_kueue_admits_it():
    day = show_group(Queue(DIP, OPTED_IN), queued_pod("a", schedulerName="default-scheduler")).until(3)
    assert not day.all(decisions.Ungate)
    day.patch("Pod", "default/a", {"spec": {"schedulingGates": []}})
    assert started(day.run().all(decisions.Ungate)[0].timing).startswith(f"Waited until {at(3)}")
