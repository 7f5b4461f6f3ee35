"""What a scaler must not do to its workload, or to other tenants."""

import pytest

from green_api.times import spell_time
from green_scheduler.core import decisions
from tests.scheduler.builders import policy
from tests.scheduler.scaling.stage import HOUR, Stage, deployment, job, size_of
from tests.scheduler.scaling.test_scalers import LINEAR, TIERS
from tests.scheduler.world import START

# The last hours are the cleanest, so a plan leaves all that it dares until then.
FALLING = [900 - 50 * hour for hour in range(13)]


def due_in(hours, runtime):
    return {"finishBy": spell_time(START + hours * HOUR), "runtime": runtime, "profile": LINEAR}


@pytest.mark.parametrize("namespace", ["green-system", "default"])
def test_observe_mode_says_what_it_would_do_and_gives_back_what_it_holds(namespace):
    stage, web = Stage(500, 500).add(policy(namespace=namespace, mode="Observe")), deployment("web", 10)
    assert not stage.scale(web, tiers=TIERS).all(decisions.Rescale)
    assert stage.verdict.message.endswith("It would set Deployment web to 4.")

    stage.add(policy(namespace=namespace)).run(1)
    assert size_of(web) == 4
    stage.add(policy(namespace=namespace, mode="Observe")).run(1)
    assert size_of(web) == 10


def test_observe_mode_goes_by_the_labels_of_the_pods():
    trial = policy(namespace="default", mode="Observe", podSelector={"matchLabels": {"trial": "yes"}})
    stage, web, api = Stage(500, 500).add(trial), deployment("web", 10), deployment("api", 10)
    web["spec"]["template"]["metadata"] = {"labels": {"trial": "yes"}}
    stage.scale(web, tiers=TIERS).scale(api, name="other", tiers=TIERS)

    assert (size_of(web), size_of(api)) == (10, 4)


def test_a_pool_that_was_observed_stops_no_job_without_checkpoints():
    stage, jobs = Stage(500, 500).add(policy(mode="Observe")), [job(name, gpus=1) for name in "ab"]
    for each in jobs:
        each["metadata"]["creationTimestamp"] = spell_time(START)
        stage.put(each)
    stage.scale(None, pool={"gpus": 1}).run(60).add(policy()).run(60)

    assert {each.size for each in stage.all(decisions.Rescale)} == {1}


@pytest.mark.parametrize(("ceiling", "size", "reason"), [(4, 10, "ActiveDeadline"), (0, 0, "Capped")])
def test_a_job_with_a_time_limit_is_suspended_but_never_slowed(ceiling, size, reason):
    stage, batch = Stage(500, 500), job("batch", 10, activeDeadlineSeconds=600)
    stage.scale(batch, tiers=[{"upToGramsPerKwh": 400, "maxReplicas": ceiling}])

    assert (size_of(batch), stage.verdict.reason) == (size, reason)


def test_a_plan_ends_before_the_job_is_killed():
    batch = job("batch", 2, activeDeadlineSeconds=3 * HOUR, completions=100)
    batch["status"] = {"startTime": spell_time(START)}
    stage = Stage(*FALLING).scale(batch, minReplicas=1, deadline=due_in(12, "6h"))

    assert stage.verdict.reason == "Planned"
    assert stage.verdict.finish <= START + 3 * HOUR


@pytest.mark.parametrize(("completions", "waves"), [(1, 1), (2, 1), (5, 2)])
def test_a_plan_leaves_time_for_whole_pods(completions, waves):
    """Each takes three hours, and at most four run at once."""
    stage, batch = Stage(*FALLING), job("batch", completions=completions)
    stage.scale(batch, deadline=due_in(12, f"{3 * completions}h"))
    start, size = stage.verdict.next_change

    assert size_of(batch) == 0
    assert size == min(completions, 4)
    assert start + waves * 3 * HOUR <= START + 12 * HOUR


@pytest.mark.parametrize(("mode", "size"), [({"deadline": due_in(12, "1h")}, 2), ({"tiers": TIERS}, 0)])
def test_rival_scalers_leave_no_job_waiting_for_its_turn(mode, size):
    stage, batch = Stage(*FALLING), job("batch", 2, suspend=True)
    batch["metadata"]["generation"] = 1
    for name in "ab":
        stage.scale(None, name=name, scaleTargetRef={"kind": "Job", "name": "batch"}, **mode)
    stage.put(batch).run(5)

    assert (size_of(batch), stage.verdict.reason) == (size, "Conflict")


def test_a_step_reviews_one_scaler_and_an_owner_who_speaks_meanwhile_is_heard():
    stage, webs = Stage(100, 500, 500), [deployment(name, 10) for name in "abc"]
    for web in webs:
        stage.scale(web, name=web["metadata"]["name"], tiers=TIERS)
    stage.now = START + HOUR

    [review] = stage.engine.step(stage.now, 1)
    assert list(review.verdict.sizes.values()) == [4]

    stage.put(webs[0], replicas=0).run(1)
    assert [size_of(web) for web in webs] == [0, 4, 4]
    assert [each.target.ref.name for each in stage.all(decisions.Rescale)] == ["b", "c"]


def test_a_deadline_does_not_start_a_job_that_waits_for_kueue():
    stage, batch = Stage(100, 500), job("batch", suspend=True)
    batch["metadata"] |= {"generation": 1, "labels": {"kueue.x-k8s.io/queue-name": "team"}}

    assert not stage.scale(batch, deadline=due_in(1, "3h")).all(decisions.Rescale)
