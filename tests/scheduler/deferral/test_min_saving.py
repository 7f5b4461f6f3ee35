"""`deferral.minSavingGrams`. A CPU adds about 3 W here, so it saves about 0.9 g an hour in the dip."""

import pytest

from green_scheduler.core.model.decisions import Bind
from tests.scheduler.builders import container, node, policy
from tests.scheduler.deferral.day import DIP, Day, job, task

TOO_LITTLE = "waiting would save less than 0.1 g (minSavingGrams)"


def granted(grams=DIP, mode="Enforce", **deferral):
    machine = node("n", "1000", labels={"zone": "grid"}, extra={"nvidia.com/gpu": "8"})
    return Day(grams, machine, policy(mode=mode, deferral={"maxDelay": "8h", **deferral}))


def submit(day, runtime, cpu, delay=None, extra=None, **spec):
    owner = job("j", **spec)
    return day.add(owner, task("p", delay, runtime, owner=owner, containers=[container(cpu, extra=extra)]))


@pytest.mark.parametrize("strategy", ["Plan", "Drop", "Threshold"])
def test_a_policy_does_not_hold_a_tiny_job(strategy):
    day = submit(granted(strategy=strategy), "20s", "10m")
    assert day.starts == {"p": 0}
    assert TOO_LITTLE in day.why_then("p")
    assert submit(granted(strategy=strategy), "1h", "1").planned("p") == 3


def test_a_tiny_job_waits_if_it_asked_to_or_the_policy_says_so():
    assert submit(granted(), "20s", "10m", delay="8h").planned("p") == 3
    assert submit(granted(minSavingGrams=0), "20s", "10m").planned("p") == 3
    assert submit(granted(minSavingGrams=0.1), "20s", "10m", delay="8h").starts == {"p": 0}


@pytest.mark.parametrize(
    "more", [{"extra": {"nvidia.com/gpu": "1"}}, {"parallelism": 100}, {"parallelism": 1, "completions": 100}]
)
def test_the_saving_is_the_whole_runs_with_its_gpus(more):
    assert submit(granted(), "1m", "200m").starts == {"p": 0}
    assert submit(granted(), "1m", "200m", **more).planned("p") == 3


def test_under_observe_it_would_have_started_at_once():
    day = submit(granted(mode="Observe"), "20s", "10m")
    assert day.all(Bind)[0].timing.observed
    assert TOO_LITTLE in day.why_then("p")


def test_a_new_forecast_or_policy_releases_a_pod_whose_wait_is_no_longer_worth_it():
    flattened = submit(granted(), "1h", "1").until(1).forecast([400] * 3 + [390] * 2 + [400] * 43)
    stricter = (
        submit(granted(), "1h", "1").until(1).add(policy(deferral={"maxDelay": "8h", "minSavingGrams": 5}))
    )
    assert flattened.starts == stricter.starts == {"p": 1}
    assert TOO_LITTLE in flattened.why_then("p")


def test_a_plan_is_not_put_off_for_too_little():
    day = submit(granted(), "1h", "1").until(2.5).forecast([400] * 2 + [100] * 4 + [95] * 42)
    assert day.starts == {"p": 2.5}


@pytest.mark.parametrize("restarts", [False, True])
def test_a_plan_stands_while_the_forecast_falls_towards_it(restarts):
    day = submit(granted([400, 300, 200, 120, 110, 105, 100] + [400] * 41), "1h", "1").until(5.5)
    if restarts:
        day.restart()
    assert day.until(7).starts == {"p": 6}


def test_a_pod_that_requests_no_cpu_is_not_taken_to_be_tiny():
    assert submit(granted(), "1h", None).planned("p") == 3
    assert submit(granted(), "20s", None).starts == {"p": 0}
