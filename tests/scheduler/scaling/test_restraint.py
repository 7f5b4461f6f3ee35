"""What a scaler must not do to its workload, or to other tenants."""

import pytest

from green_api.times import format_time
from green_scheduler.core.controllers.scaling import scaler
from green_scheduler.core.model import decisions
from tests.scheduler.builders import container, policy, reference_to, workload, zone
from tests.scheduler.scaling.stage import (
    HOUR,
    Stage,
    ceiling,
    deployment,
    hpa,
    job,
    marks_on,
    queued_job,
    size_of,
)
from tests.scheduler.scaling.test_scalers import LINEAR, TIERS
from tests.scheduler.world import START

# The last hours are the cleanest, so a plan leaves all that it dares until then.
FALLING = [900 - 50 * hour for hour in range(13)]


def due_in(hours, runtime):
    return {"finishBy": format_time(START + hours * HOUR), "runtime": runtime, "profile": LINEAR}


@pytest.mark.parametrize("namespace", ["green-system", "default"])
def test_observe_mode_says_what_it_would_do_and_gives_back_what_it_holds(namespace):
    stage, web = Stage(500, 500).add(policy(namespace=namespace, mode="Observe")), deployment("web", 10)
    assert not stage.scale(web, tiers=TIERS).all(decisions.Rescale)
    assert stage.review.message.endswith("It would set Deployment web to 4.")

    stage.add(policy(namespace=namespace)).run(1)
    assert size_of(web) == 4
    stage.add(policy(namespace=namespace, mode="Observe")).run(1)
    assert size_of(web) == 10


@pytest.mark.parametrize(
    ("stop", "go_on", "reason"),
    [
        (lambda stage: stage.add(policy(mode="Observe")), lambda stage: stage.add(policy()), "Observing"),
        (lambda stage: stage.pause(), lambda stage: stage.pause(False), "SchedulerPaused"),
    ],
    ids=["Observe", "a pause"],
)
def test_every_mode_gives_all_back_at_once_and_goes_on_afterwards(stop, go_on, reason):
    stage = Stage(*FALLING).add(policy(namespace="default", mode="Enforce"))
    gpus = [queued_job(name, gpus=1, annotations={"checkpoints": "true"}) for name in ("first", "second")]
    held = [hpa("web", 1, 12), job("stopped", 2), job("hurried"), queued_job("planned"), *gpus]
    stage.apply(held[0]).scale(deployment("web", 1), name="web", tiers=TIERS)
    stage.scale(held[1], name="stopped", tiers=ceiling(0))
    stage.scale(held[2], name="hurried", deadline=due_in(1, "9h"))
    stage.scale(held[3], name="planned", deadline=due_in(12, "1h"))
    stage.apply(gpus[0]).apply(gpus[1]).scale(None, name="pool", pool={"gpus": 1})
    assert [size_of(each) for each in held] == [4, 0, 4, 0, 1, 0]

    stop(stage).run(0.2)
    assert [size_of(each) for each in held] == [12, 2, 1, 1, 1, 1]
    assert not any(marks_on(each).keys() - {"green-scheduler.io/checkpoints"} for each in held)
    assert {stage.reviews[f"default/{name}"].reason for name in ("web", "stopped", "planned", "pool")} == {
        reason
    }

    late = queued_job("late", gpus=1, annotations={"checkpoints": "true"})
    stage.apply(late).run(0.2)
    assert size_of(late) == 1

    go_on(stage).run(2)
    assert [size_of(each) for each in held[:4]] == [4, 0, 4, 0]
    assert sum(map(size_of, (*gpus, late))) == 1


def test_a_pause_gives_back_although_the_grids_source_has_not_answered_since_a_restart():
    stage, web = Stage(500, 500), deployment("web", 10)
    stage.scale(web, tiers=TIERS).crash()
    stage.add(zone("de", 0, source={"configMap": {"name": "grid", "namespace": "default"}})).restart(False)
    assert size_of(web) == 4

    stage.pause().run(0.2)
    assert size_of(web) == 10


def test_a_pause_does_not_wait_out_a_refusal_and_reports_a_new_one():
    stage, web = Stage(500, 500), deployment("web", 10)
    stage.scale(web, tiers=TIERS).refusal = "denied"
    assert stage.pause().run(2).review.reason == "Refused"

    stage.refusal = None
    stage.pause().run(0.2)
    assert size_of(web) == 10


def test_a_pause_withdraws_a_write_that_has_not_got_through():
    stage = Stage(500, 500)
    stage.refusal = "the webhook is down"
    stage.scale(deployment("web", 10), tiers=TIERS).pause().run(0.2)

    assert [each.size for each in stage.all(decisions.Rescale)] == [4, None]


@pytest.mark.parametrize("broken", ["DeadlineMode", "CeilingMode"])
def test_a_scaler_that_raises_says_so_and_stops_no_other(monkeypatch, broken):
    def fail(spec, *more):
        if spec.deadline:
            raise ZeroDivisionError
        return real(spec, *more)

    real = getattr(scaler, broken)
    monkeypatch.setattr(scaler, broken, fail)
    stage, batch, web = Stage(500, 500), queued_job("batch"), deployment("web", 10)
    stage.expects_faults = True
    stage.scale(batch, name="bad", deadline=due_in(12, "1h")).scale(web, tiers=TIERS)

    assert (size_of(batch), stage.reviews["default/bad"].reason) == (1, "SchedulerError")
    assert {fault.key for fault in stage.all(decisions.Fault)} == {"default/bad"}
    assert size_of(web) == 4


def test_observe_mode_goes_by_the_labels_of_the_pods():
    trial = policy(namespace="default", mode="Observe", podSelector={"matchLabels": {"trial": "yes"}})
    stage, web, api = Stage(500, 500).add(trial), deployment("web", 10), deployment("api", 10)
    web["spec"]["template"]["metadata"] = {"labels": {"trial": "yes"}}
    stage.scale(web, tiers=TIERS).scale(api, name="other", tiers=TIERS)

    assert (size_of(web), size_of(api)) == (10, 4)


def test_a_pool_that_was_observed_stops_no_job_without_checkpoints():
    stage, jobs = Stage(500, 500).add(policy(mode="Observe")), [job(name, gpus=1) for name in "ab"]
    for each in jobs:
        each["metadata"]["creationTimestamp"] = format_time(START)
        stage.apply(each)
    stage.scale(None, pool={"gpus": 1}).run(60).add(policy()).run(60)

    assert {each.size for each in stage.all(decisions.Rescale)} == {1}


@pytest.mark.parametrize(("ceiling", "size", "reason"), [(4, 10, "ActiveDeadline"), (0, 0, "Capped")])
def test_a_job_with_a_time_limit_is_suspended_but_never_slowed(ceiling, size, reason):
    stage, batch = Stage(500, 500), job("batch", 10, activeDeadlineSeconds=600)
    stage.scale(batch, tiers=[{"upToGramsPerKwh": 400, "maxReplicas": ceiling}])

    assert (size_of(batch), stage.review.reason) == (size, reason)


def test_a_plan_ends_before_the_job_is_killed():
    batch = job("batch", 2, activeDeadlineSeconds=3 * HOUR, completions=100)
    batch["status"] = {"startTime": format_time(START)}
    stage = Stage(*FALLING).scale(batch, minReplicas=1, deadline=due_in(12, "6h"))

    assert stage.review.reason == "Planned"
    assert stage.review.finish <= START + 3 * HOUR


@pytest.mark.parametrize(("completions", "waves"), [(1, 1), (2, 1), (5, 2)])
def test_a_plan_leaves_time_for_whole_pods(completions, waves):
    """Each takes three hours, and at most four run at once."""
    stage, batch = Stage(*FALLING), job("batch", completions=completions)
    stage.scale(batch, deadline=due_in(12, f"{3 * completions}h"))
    start, size = stage.review.next_change

    assert size_of(batch) == 0
    assert size == min(completions, 4)
    assert start + waves * 3 * HOUR <= START + 12 * HOUR


@pytest.mark.parametrize(("mode", "size"), [({"deadline": due_in(12, "1h")}, 2), ({"tiers": TIERS}, 0)])
def test_rival_scalers_leave_no_job_waiting_for_its_turn(mode, size):
    stage, batch = Stage(*FALLING), job("batch", 2, suspend=True)
    batch["metadata"]["generation"] = 1
    for name in "ab":
        stage.scale(None, name=name, scaleTargetRef={"kind": "Job", "name": "batch"}, **mode)
    stage.apply(batch).run(5)

    assert (size_of(batch), stage.review.reason) == (size, "Conflict")


def test_a_step_reviews_one_scaler_and_an_owner_who_speaks_meanwhile_is_heard():
    stage, webs = Stage(100, 500, 500), [deployment(name, 10) for name in "abc"]
    for web in webs:
        stage.scale(web, name=web["metadata"]["name"], tiers=TIERS)
    stage.now = START + HOUR

    [review] = stage.engine.step(stage.now, 1)
    assert [size for _, size in review.sizes] == [4]

    stage.apply(webs[0], replicas=0).run(1)
    assert [size_of(web) for web in webs] == [0, 4, 4]
    assert [each.target.ref.name for each in stage.all(decisions.Rescale)] == ["b", "c"]


def test_a_deadline_does_not_start_a_job_that_waits_for_kueue():
    stage, batch = Stage(100, 500), job("batch", suspend=True)
    batch["metadata"] |= {"generation": 1, "labels": {"kueue.x-k8s.io/queue-name": "team"}}

    assert not stage.scale(batch, deadline=due_in(1, "3h")).all(decisions.Rescale)


KUEUE = "kueue.x-k8s.io/"
MODES = {
    "tiers": {"tiers": ceiling(1)},
    "tiers at 0": {"tiers": ceiling(0)},
    "deadline": {"deadline": due_in(12, "1h")},
    "pool": {"pool": {"gpus": 4}},
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "mark",
    [
        lambda job: job["metadata"]["labels"].update({KUEUE + "queue-name": "team"}),
        lambda job: job["metadata"]["annotations"].update({KUEUE + "queue-name": "team"}),
        lambda job: job["spec"]["template"].update(metadata={"annotations": {KUEUE + "workload": "w"}}),
        lambda job: job["spec"].update(managedBy=KUEUE + "multikueue"),
    ],
    ids=["a queue", "a queue by annotation", "admitted with no queue of its own", "MultiKueue"],
)
def test_kueues_jobs_are_left_alone_in_every_mode(mode, mark):
    mark(batch := job("batch", 3, gpus=1))
    stage = Stage(*FALLING).apply(batch).scale(None if mode == "pool" else batch, **MODES[mode]).run(5)

    assert not stage.all(decisions.Rescale)
    assert stage.review.reason == ("Sharing" if mode == "pool" else "ManagedByKueue")


def test_a_job_that_joins_kueue_gets_its_size_back_but_is_resumed_only_by_kueue():
    stage, shrunk, stopped = Stage(500, 500), job("shrunk", 3), job("stopped", 3)
    stage.scale(shrunk, name="a", tiers=ceiling(1)).scale(stopped, name="b", tiers=ceiling(0))
    for batch in (shrunk, stopped):
        batch["metadata"]["labels"][KUEUE + "queue-name"] = "team"
        stage.apply(batch).run(1)

    assert [(size_of(each), marks_on(each)) for each in (shrunk, stopped)] == [(3, {}), (0, {})]


@pytest.mark.parametrize(
    "created",
    [
        {
            "ownerReferences": [
                reference_to(workload("JobSet", "set", api_version="jobset.x-k8s.io/v1alpha2"))
            ]
        },
        {"labels": {"velero.io/restore-name": "monday"}},
    ],
    ids=["by a suspended JobSet", "from a backup"],
)
def test_a_job_that_was_created_suspended_for_another_reason_stays_so(created):
    batch = queued_job("batch", gpus=1)
    batch["metadata"] |= created

    assert not Stage(500, 500).apply(batch).scale(None, pool={"gpus": 4}).all(decisions.Rescale)


def gpu(count=1, name="nvidia.com/gpu", **fields):
    return container(**fields) | {"resources": {"limits": {name: str(count)}}}


@pytest.mark.parametrize(
    "template",
    [
        {"containers": [gpu()], "initContainers": [gpu(restartPolicy="Always")]},
        {"containers": [gpu()], "initContainers": [gpu(2)]},
        {"containers": [gpu()], "overhead": {"nvidia.com/gpu": "1"}},
        {"containers": [gpu(2, "nvidia.com/mig-1g.5gb")], "resources": {"limits": {"cpu": "4"}}},
    ],
    ids=["a sidecar", "an init container", "overhead", "MIG"],
)
def test_a_pool_of_four_gpus_runs_two_pods_of_two(template):
    stage, jobs = Stage(500, 500), [queued_job(name) for name in "abcd"]
    for each in jobs:
        stage.apply(each, template={"spec": template})

    stage.scale(None, pool={"gpus": 4})
    assert sum(map(size_of, jobs)) == 2
