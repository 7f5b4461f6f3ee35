"""A defect that one pod meets lets that pod go, and leaves the others' plans alone."""

import pytest

from green_scheduler.core.controllers.deferral import eligibility, options
from green_scheduler.core.model import decisions
from tests.scheduler.builders import policy
from tests.scheduler.deferral.day import DIP, GATE, Day, task

GATED = {"schedulerName": "default-scheduler", "schedulingGates": GATE}


def defect(*_):
    raise ZeroDivisionError("a defect")


@pytest.mark.parametrize("kind", [{}, GATED])
def test_a_strategy_that_raises_releases_only_its_own_pods(monkeypatch, kind):
    monkeypatch.setitem(options._STRATEGIES, "Drop", defect)
    day = Day(DIP, policy("odd", "odd", deferral={"strategy": "Drop"}))
    day.expects_faults = True

    day.add(task("before", **kind), task("odd", namespace="odd", **kind), task("after", **kind))

    assert day.until(4).starts == {"odd": 0, "before": 3, "after": 3}
    assert [fault.key for fault in day.all(decisions.Fault)] == ["odd/odd"]


@pytest.mark.parametrize("kind", [{}, GATED])
def test_a_waiting_pod_that_can_no_longer_be_judged_is_released(monkeypatch, kind):
    day = Day().add(task("odd", **kind), task("other", **kind)).until(1)
    day.expects_faults, check = True, eligibility.EligibilityRules.check
    monkeypatch.setattr(
        eligibility.EligibilityRules,
        "check",
        lambda self, request, now: (defect if request.pod_sets[0].name == "odd" else check)(
            self, request, now
        ),
    )

    day.add(policy(deferral={"minSavingPercent": 2}))

    assert day.until(4).starts == {"odd": 1, "other": 3}


def test_the_timers_of_pods_that_come_and_go_do_not_pile_up():
    day = Day([400, 100, 400, 400, 50] + [400] * 43).add(task("soonest", "2h"))
    for number in range(300):
        day.add(task(f"p{number}")).delete(f"p{number}")

    assert len(day.engine._deferral.planner._timers) < 100
    assert day.until(2).starts == {"soonest": 1}
