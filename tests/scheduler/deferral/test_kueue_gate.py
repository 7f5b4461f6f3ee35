"""Kueue's work behind our admission gate, on the model of Kueue. The grid is clean from 3 to 5."""

import pytest
from msgspec.structs import replace

from green_api import names
from green_api.objects import kueue
from green_api.objects.kueue import GATE, GATED_BY
from green_api.objects.meta import Metadata
from green_scheduler.core.controllers.deferral.kueue.routes import Routes
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.decisions import Fault, FetchOwner
from green_scheduler.core.model.events import ObjectSeen
from green_scheduler.core.model.kueue import AnnotateWorkload, LiftGate
from green_sim.replay.cluster import KUEUE_WORKLOAD
from tests.scheduler.builders import container, node, pod, policy, thing, workload
from tests.scheduler.deferral.day import DIP, at
from tests.scheduler.deferral.queues import GATED, WAIT, Queue
from tests.scheduler.dispatch.manager import Manager

OPTED_IN = thing("Namespace", "default", labels={names.DEFER_GATE: "enabled"})
OTHER = "example.com/approval"
# Cleanest at 3, then at 4, then at 6.
STAIRS = [400] * 3 + [100, 200, 400, 300] + [400] * 41


def test_a_gated_job_holds_no_quota_while_another_uses_it_and_starts_in_the_clean_hours():
    day = Queue().submit("patient", cpu="8", **GATED).submit("urgent", cpu="8")
    assert day.workload("patient").metadata.annotations[names.PLANNED_START] == at(3)

    assert day.until(8).admitted == {"urgent": 0, "patient": 3}
    first, *renewals, last = day.events("patient")
    assert first.startswith(f"CarbonDeferred: Waiting until {at(3)}, when zone grid is forecast at 100 g/kWh")
    assert f"75% less carbon than at once; its max-delay allows until {at(8)}." in first
    assert first.endswith(f"kubectl annotate job patient -n default {GATED_BY}-")
    assert renewals == [first] * 3, "an event is kept for an hour"
    assert last.startswith(f"CarbonReleased: Waited until {at(3)}")
    assert (len(day.all(AnnotateWorkload)), len(day.all(LiftGate))) == (2, 1)


def test_a_new_forecast_moves_the_plan():
    day = Queue().submit("job", **GATED).until(1).forecast([400] * 6 + [100] + [400] * 41)
    assert day.planned_hour("job") == 6
    assert day.until(8).admitted == {"job": 6}


@pytest.mark.parametrize(
    ("missing", "cpu", "why"),
    [
        (kueue.LocalQueue, "1", "its namespace has no LocalQueue named main"),
        (kueue.ClusterQueue, "1", "its LocalQueue names the ClusterQueue main, which does not exist"),
        (None, "9", "it needs more cpu than the ClusterQueue main has"),
    ],
)
def test_a_job_that_kueue_could_never_admit_is_told_so_before_its_wait(missing, cpu, why):
    day = Queue()
    if missing:
        day.engine.apply(ObjectSeen(missing, "default/main" if missing is kueue.LocalQueue else "main", None))
    deferred, warning = day.submit("job", cpu=cpu, **GATED).events("job")
    assert deferred.startswith("CarbonDeferred")
    assert warning == f"Inadmissible: As things stand, Kueue will not admit it after its wait, since {why}."


# Room.


def test_the_quota_bounds_how_much_starts_in_one_clean_hour():
    day = Queue(STAIRS)
    for name in "abcdef":
        day.submit(name, cpu="2", pods=2, **GATED)
    assert sorted(map(day.planned_hour, "abcdef")) == [3, 3, 4, 4, 6, 6]
    assert sorted(day.until(9).admitted.values()) == [3, 3, 4, 4, 6, 6]


def test_quota_that_a_running_job_will_still_hold_is_not_planned_on():
    day = Queue(STAIRS).submit("long", cpu="8", hours=4).submit("job", **GATED)
    assert day.planned_hour("job") == 4


def test_the_nodes_bound_it_too():
    day = Queue(STAIRS, node("n", cpu="4", labels={"zone": "grid"}), cpu="100")
    day.submit("a", cpu="4", **GATED).submit("b", cpu="4", **GATED)
    assert [day.planned_hour("a"), day.planned_hour("b")] == [3, 4]


def test_another_schedulers_pod_that_kueue_admitted_is_expected_to_end():
    day = Queue(DIP, node("n", cpu="4", labels={"zone": "grid"})).submit("running", cpu="4", hours=2)
    theirs = {"schedulerName": "default-scheduler", "nodeName": "n", "restartPolicy": "Never"}
    day.add(pod("running", "4", owner=day.jobs["running"], **theirs))
    assert day.submit("job", cpu="4", **GATED).planned_hour("job") == 3


def test_each_pod_set_takes_its_own_size_of_the_quota():
    launcher, worker = ({"containers": [container(cpu)]} for cpu in ("1", "3"))
    day = Queue(STAIRS)
    for name in "abc":
        day.submit_pods(name, launcher, worker, kind="MPIJob", **GATED)
    assert list(map(day.planned_hour, "abc")) == [3, 3, 4]


@pytest.mark.parametrize(("limit", "hours"), [(None, [3, 3, 3]), ("4", [3, 3, 4]), ("0", [3, 4, 6])])
def test_a_queue_in_a_cohort_plans_on_what_it_may_borrow(limit, hours):
    day = Queue(STAIRS, cpu="4")
    day.kueue.add_queue("lender", {"cpu": "8"})
    quota = {"name": "default", "resources": [{"name": "cpu", "nominalQuota": 4, "borrowingLimit": limit}]}
    day.set_spec("ClusterQueue", "lender", cohortName="all")
    day.set_spec("ClusterQueue", "main", cohortName="all", resourceGroups=[{"flavors": [quota]}])
    for name in "abc":
        day.submit(name, cpu="4", **GATED)
    assert list(map(day.planned_hour, "abc")) == hours


def test_a_full_queue_releases_its_own_work_and_nobody_elses():
    day = Queue()
    day.kueue.add_queue("other", {"cpu": "8"})
    day.submit("neighbour", queue="other", **GATED).submit("long", cpu="8", hours=20).submit("job", **GATED)
    assert day.record("job").because == "no room is expected before its latest start"
    assert day.until(8).admitted == {"long": 0, "neighbour": 3}


def test_a_deleted_job_gives_its_hour_to_the_next():
    day = Queue(STAIRS).submit("a", cpu="8", **GATED).submit("b", cpu="8", **GATED).until(1)
    day.remove("Job", "default/a")
    assert day.until(8).admitted == {"b": 3}


def test_the_nodes_are_those_of_the_queues_flavor():
    taint = {"key": "gpu", "effect": "NoSchedule"}
    nodes = (
        node("a", labels={"zone": "grid"}),
        node("b", labels={"zone": "late", "pool": "b"}, taints=[taint]),
    )
    day = Queue(DIP, *nodes).forecast([400] * 6 + [100] + [400] * 41, "late")
    day.set_spec("ResourceFlavor", "default", nodeLabels={"pool": "b"}, tolerations=[{"key": "gpu"}])
    assert day.submit("job", **GATED).planned_hour("job") == 6


@pytest.mark.parametrize(("gigabytes", "went"), [("30", (3, "west")), ("40", (0, "north"))])
def test_another_clusters_clean_hour_must_pay_for_moving_the_data(gigabytes, went):
    """The run saves 0.0276 kWh x 80 g/kWh = 2.2 g there. A gigabyte costs 0.001 kWh x 60 g/kWh."""
    day = Manager({"north": 100, "west": [200] * 3 + [20] * 2 + [200] * 43})
    day.submit("job", annotations=WAIT | {"data-gigabytes": gigabytes, "data-zone": "north"}, gates=GATE)
    assert (day.until(4).admitted["job"], day.cluster_of("job")) == went


def test_work_that_kueue_dispatches_itself_has_no_known_grid_and_does_not_wait():
    day = Queue(workers={"north": {"cpu": "8"}}).submit("job", **GATED)
    assert day.record("job").because.startswith("we do not dispatch it")


# The time in the queue.


def with_queue_time(minutes):
    """A queue in which the last Jobs have each waited so long for quota. It is now 1 o'clock."""
    day = Queue().submit("blocker", cpu="8", hours=minutes / 60)
    for name in "xyz":
        day.submit(name, hours=0.01)
    return day.until(1)


def test_a_job_joins_a_busy_queue_early_by_the_time_that_it_has_been_taking():
    day = with_queue_time(30).submit("job", **GATED).until(2).submit("rival", cpu="8", hours=1)
    assert day.until(8).lifted_hour("job") == 2.5
    assert day.admitted["job"] == 3
    assert "It joins its queue 30 min before its planned start" in day.events("job")[-1]


def test_it_does_not_join_early_while_the_quota_is_free():
    day = with_queue_time(30).submit("job", **GATED)
    assert day.until(8).admitted["job"] == 3


def test_the_latest_start_leaves_time_for_the_slowest_admission():
    falling = list(range(480, 0, -10))
    day = Queue(falling).submit("blocker", cpu="8", hours=1).submit("slow", hours=0.01).until(2)
    assert day.submit("job", **GATED).planned_hour("job") == 2 + 8 - 1


def test_a_deadline_that_the_queue_could_break_ends_the_wait():
    day = (
        Queue([400] * 6 + [100] * 42).submit("blocker", cpu="8", hours=4).submit("slow", hours=0.01).until(5)
    )
    day.submit("job", annotations={"deadline": at(10)}, gates=GATE)
    assert day.admitted["job"] == 5
    assert "its queue has been taking so long" in day.events("job")[-1]


# With one hour's run and this deadline, a Job that is made at midnight must start by 08:18.
DUE = {"annotations": {"deadline": at(10)}, "gates": GATE}


@pytest.mark.parametrize("hours", [20, None], ids=["long", "unknown"])
def test_a_job_with_a_deadline_joins_ahead_of_a_backlog_that_would_take_its_quota(hours):
    day = Queue().submit("job", cpu="4", **DUE).submit("first", cpu="8", hours=2).until(1)
    day.submit("second", cpu="8", hours=hours)
    assert day.until(9).admitted == {"first": 0, "job": 2, "second": 3}
    assert "other work is filling its queue" in day.events("job")[-1]


def test_a_job_with_a_deadline_takes_the_last_room_of_a_quota_that_fills_with_long_runs():
    day = Queue().submit("job", cpu="2", **DUE)
    for number in range(1, 5):
        day.until(number / 2).submit(f"rival-{number}", cpu="2", hours=20)
    assert day.until(9).admitted["job"] == pytest.approx(1.5, abs=0.001)
    assert day.admitted["rival-4"] == pytest.approx(2.5, abs=0.001)


def test_work_that_will_have_gone_in_time_ends_no_wait():
    day = Queue().submit("server", cpu="4", hours=20).until(0.1).submit("job", cpu="4", **DUE)
    day.until(0.5).submit("first", cpu="4").submit("second", cpu="4")
    assert day.until(9).admitted["job"] == 3


def test_a_job_without_a_deadline_does_not_give_way_to_a_backlog():
    day = Queue().submit("job", **GATED).submit("first", cpu="8", hours=2).submit("second", cpu="8", hours=2)
    assert day.until(1.9).workload("job").has_our_gate


def test_a_cron_jobs_run_joins_ahead_of_a_backlog_that_would_cost_it_the_next_run():
    nightly = workload("CronJob", "nightly", WAIT, schedule="0 0,12 * * *", concurrencyPolicy="Replace")
    day = Queue(DIP, nightly).submit("job", owner=nightly, gates=GATE).submit("first", cpu="8", hours=2)
    assert day.until(1).submit("second", cpu="8", hours=20).until(9).admitted["job"] == 2


def test_the_rescue_is_told_when_the_queue_becomes_slower():
    day = Queue().submit("job", **GATED).submit("blocker", cpu="8", hours=0.5)
    for name in "xyz":
        day.submit(name, hours=0.01)
    assert day.until(1).workload("job").metadata.annotations[names.PLANNED_START] == at(2.5)


def test_a_new_leader_learns_the_queues_time_from_the_workloads():
    day = with_queue_time(30).restart().submit("job", **GATED)
    assert day.workload("job").metadata.annotations[names.PLANNED_START] == at(2.5)


# Who may wait.


@pytest.mark.parametrize(
    ("annotations", "why"),
    [
        ({}, "no delay or deadline is set for it"),
        ({"max-delay": "0"}, "its max-delay is 0"),
        ({"max-delay": "soon"}, "an annotation is invalid: green-scheduler.io/max-delay: 'soon' on Job job"),
        (WAIT | {"latency-sensitive": "true"}, "it is latency-sensitive"),
        ({"max-delay": "2h"}, "no cleaner start is forecast within its window"),
    ],
)
def test_work_that_may_not_wait_loses_the_gate_at_once_and_is_told_why(annotations, why):
    day = Queue().submit("job", annotations=annotations, gates=GATE)
    assert day.admitted == {"job": 0}
    [event] = day.events("job")
    assert event.startswith(f"CarbonNotDeferred: Not deferred, since {why}")


def test_without_grid_data_it_starts_at_once():
    assert Queue([]).submit("job", **GATED).admitted == {"job": 0}


@pytest.mark.parametrize(("kind", "hour"), [("Job", 3), ("JobSet", 3), ("PyTorchJob", 3), ("RayCluster", 0)])
def test_a_policys_delay_is_for_every_kind_whose_work_ends(kind, hour):
    day = Queue(DIP, policy(deferral={"maxDelay": "8h"})).submit_pods("job", kind=kind, gates=GATE)
    assert day.until(8).admitted == {"job": hour}


def test_a_jobs_own_timeout_does_not_run_while_kueue_keeps_it_suspended():
    day = Queue().submit_pods("job", activeDeadlineSeconds=3700, **GATED)
    assert day.until(8).admitted == {"job": 3}


def test_a_run_still_ends_before_its_cron_jobs_next():
    nightly = workload("CronJob", "nightly", WAIT, schedule="0 0,4 * * *", concurrencyPolicy="Forbid")
    day = Queue([400, 400, 200, 100] + [400] * 44, nightly).submit("job", owner=nightly, gates=GATE)
    # Of the four hours, 72 minutes are kept for the run and 12 for starting it.
    assert day.until(8).admitted == {"job": 2.6}


def test_other_kinds_learn_their_run_time_from_kueue():
    day = Queue([400] * 6 + [100, 900, 150, 150] + [400] * 38)
    jobset = {"kind": "JobSet", "api_version": "jobset.x-k8s.io/v1alpha2"}
    day.submit("train-20300317", hours=2, annotations={"runtime": "2h"}, **jobset).until(2)
    day.submit("train-20300318", hours=None, **GATED, **jobset)
    assert day.planned_hour("train-20300318") == 8, "a run of one hour would start at 6"


def test_kueues_limit_on_the_run_bounds_a_guessed_run_time():
    day = Queue(list(range(480, 0, -10))).submit(
        "job", hours=None, annotations={"deadline": at(10)}, gates=GATE
    )
    day.set_spec(KUEUE_WORKLOAD, "default/job-job", maximumExecutionTimeSeconds=5 * 3600)
    assert day.planned_hour("job") == 10 - 5 * 1.2 - 0.5


def test_an_owner_that_cannot_be_read_delays_only_its_own_work_and_only_for_a_moment():
    day = Queue()
    day.withheld.add(FetchOwner)
    day.unwatched.add("JobSet")
    day.submit_pods("unread", kind="JobSet", **GATED).submit("job", **GATED)
    assert day.planned_hour("job") == 3
    assert day.run(2).admitted == {"unread": pytest.approx(2 / 3600, abs=1e-6)}


def test_a_workers_copy_does_not_wait_again():
    day = Queue().submit("job", **GATED)
    found = day.workload("job")
    day.put(replace(found, metadata=replace(found.metadata, labels={kueue.MULTIKUEUE_ORIGIN: "multikueue"})))
    assert day.run().admitted == {"job": 0}


def test_a_workload_made_by_hand_has_its_own_annotations():
    day, marks = Queue(), {GATED_BY: GATE, names.MAX_DELAY: "8h"}
    pod_sets = day.submit("job").workload("job").spec.pod_sets
    metadata = Metadata("own", namespace="default", uid="own", creation_timestamp=at(0), annotations=marks)
    day.put(kueue.KueueWorkload(metadata, kueue.KueueWorkloadSpec(pod_sets, "main")))
    assert day.until(2.9).get(KUEUE_WORKLOAD, "default/own").has_our_gate
    assert not day.until(3).get(KUEUE_WORKLOAD, "default/own").has_our_gate


@pytest.mark.parametrize(
    ("annotations", "events"),
    [
        ({}, []),
        (WAIT, ["the webhook did not give it the admission gate when it was created."]),
        ({"max-delay": "0"}, ["its max-delay is 0."]),
    ],
)
def test_a_job_that_asked_and_got_no_gate_is_told_why_once(annotations, events):
    day = Queue(DIP, OPTED_IN).submit("job", annotations=annotations).restart()
    assert day.events("job") == [f"CarbonNotDeferred: Not deferred, since {each}" for each in events]


# What ends a wait.


def test_an_edit_of_the_job_ends_the_wait():
    day = Queue().submit("job", **GATED).until(1)
    assert day.annotate(day.jobs["job"], max_delay="0").admitted == {"job": 1}
    assert day.events("job")[-1].startswith("CarbonReleased: Released early, since its max-delay is 0.")


def test_an_edit_of_a_kind_that_no_watch_shows_is_noticed_too():
    day = Queue()
    day.unwatched.add("JobSet")
    assert day.submit_pods("job", kind="JobSet", **GATED).planned_hour("job") == 3
    day.jobs["job"]["metadata"]["annotations"][names.MAX_DELAY] = "0"
    assert day.run(1).admitted["job"] * 3600 <= 1


def test_a_user_may_lift_the_gate():
    day = Queue().submit("job", **GATED).until(1).set_gates("job", None)
    assert day.admitted == {"job": 1}
    assert (day.record("job").because, day.lifted_hour("job")) == ("its gate was lifted", 1)


def test_another_controllers_gate_stays():
    day = Queue().submit("job", annotations=WAIT, gates=f"{OTHER},{GATE}")
    assert day.events("job")[0].endswith(f"--overwrite {GATED_BY}={OTHER}")
    assert day.until(8).jobs["job"]["metadata"]["annotations"][GATED_BY] == OTHER
    assert not day.admitted


def test_a_pause_and_observe_lift_every_gate():
    paused, observed = (Queue().submit("job", **GATED).until(1) for _ in range(2))
    paused.set_paused(True)
    assert paused.run().admitted == observed.add(policy(mode="Observe")).admitted == {"job": 1}


def test_a_kueue_that_ignores_the_gate_is_named_and_the_job_loses_it():
    """Otherwise an upgrade of Kueue would find a gate that the Workload lacks, and fail on the Job."""
    day = Queue().submit("first", annotations=WAIT)
    job = workload("Job", "old", WAIT)
    job["metadata"]["annotations"][GATED_BY] = GATE
    first = day.add(job).workload("first")
    owners = (replace(first.owner, name="old", uid=job["metadata"]["uid"]),)
    day.put(replace(first, metadata=replace(first.metadata, name="old", uid="old", owner_references=owners)))
    assert "which needs Kueue 0.19" in day.run().events("old")[0]
    assert GATED_BY not in job["metadata"]["annotations"]


def test_a_defect_frees_the_one_workload(monkeypatch):
    day, route = Queue(), Routes.route
    day.expects_faults = True
    monkeypatch.setattr(
        Routes, "route", lambda *args: 1 / ("bad" not in args[1].metadata.name) and route(*args)
    )
    day.submit("bad", **GATED).submit("good", **GATED)
    assert day.until(8).admitted == {"bad": 0, "good": 3}
    assert len(day.all(Fault)) == 1


# Restarts.


def test_a_new_leader_keeps_the_plans_and_writes_nothing():
    day = Queue(STAIRS).submit("b", cpu="8", **GATED).submit("a", cpu="8", **GATED).until(1)
    day.decisions.clear()
    assert not day.restart().decisions
    assert day.until(8).admitted == {"b": 3, "a": 4}


def test_a_plan_stands_until_a_new_leader_has_grid_data():
    day = Queue().submit("job", **GATED).until(1)
    day.replace_engine(Engine(), has_signals=False)
    assert day.until(8).admitted == {"job": 3}


def test_a_start_that_passed_while_no_scheduler_ran_is_made_up_at_once():
    day = Queue().submit("job", **GATED)
    day.replace_engine(Engine(reporting_only=True))
    assert not day.until(6).admitted
    assert day.restart().admitted == {"job": 6}


def test_a_lift_that_was_cut_short_is_finished():
    day = Queue().submit("job", **GATED)
    day.withheld.add(LiftGate)
    day.until(3.5).withheld.discard(LiftGate)
    assert day.restart().admitted == {"job": 3.5}


@pytest.mark.parametrize("text", ["{", "[]", '{"start": 1e400}', '{"start": 99999999999999}', '{"start": 1}'])
def test_a_spoiled_record_is_planned_anew(text):
    day = Queue().submit("job", **GATED)
    day.patch(KUEUE_WORKLOAD, "default/job-job", {"metadata": {"annotations": {names.KUEUE_PLAN: text}}})
    assert day.restart().until(8).admitted == {"job": 3}
