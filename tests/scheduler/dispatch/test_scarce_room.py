"""How plans use the cleanest cluster when more work wants it than it holds."""

import pytest

from green_api.objects.kueue import GATE
from tests.scheduler.dispatch.manager import MINUTE, Manager

WAITS = {"annotations": {"max-delay": "8h"}, "gates": GATE}
# North is cleanest from 03:00, and nearly as clean from 05:00.
NORTH = [400] * 3 + [100, 400, 110] + [400] * 66


def crowded_north():
    """North holds 20 CPUs, which no GridZone says. Two Jobs fill it, and it lets a third one's turn pass."""
    day = Manager({"north": [100] * 72, "west": [200] * 72}, quota={"north": 20})
    return day.submit("a", hours=30).submit("b", hours=30).submit("c").until(0.25)


def test_once_a_cluster_has_refused_the_next_job_loses_no_time_on_it():
    day = crowded_north().submit("d")
    assert day.admitted["c"] == round(5 * MINUTE, 6)
    assert (day.admitted["d"], day.offers("d")) == (0.25, [("north", "west")])


@pytest.mark.parametrize("waits", [{}, WAITS], ids=["at once", "gated"])
def test_one_tenants_refused_job_takes_no_room_from_another(waits):
    """North has plenty of room, but leaves one Job waiting, as it would one that has no LocalQueue there."""
    day = Manager({"north": [100] * 72, "west": [200] * 72}).submit("a", hours=30)
    day.kueue.workers["north"].limits = {"cpu": 0}
    day.submit("refused", "1", namespace="other").until(0.25)
    day.kueue.workers["north"].limits = {"cpu": 100_000}
    day.submit("b", **waits).submit("again", namespace="other")
    assert (day.offers("b"), day.offers("again")) == ([("north",)], [("north", "west")])


def test_a_smaller_job_still_tries_the_room_that_may_be_left():
    assert crowded_north().submit("small", "5").offers("small") == [("north",)]


def test_what_was_learned_lapses_after_a_day():
    assert crowded_north().until(24.5).submit("d").offers("d") == [("north",)]


def test_a_cluster_that_is_seen_to_run_more_is_believed():
    day = crowded_north()
    day.kueue.workers["north"].limits = {"cpu": 40_000}
    day.kueue.connect("west", False)
    day.submit("proof", "20", hours=0.25).until(1).connect("west")
    assert day.submit("d", "20").offers("d") == [("north",)]


def test_a_cluster_that_runs_none_of_ours_teaches_nothing():
    day = Manager({"north": 100, "west": 200}, quota={"north": 0}).submit("a").until(0.25)
    assert day.submit("b").offers("b") == [("north",)]


def test_plans_spread_over_the_clean_hours_once_the_room_is_learned():
    day = (
        Manager({"north": NORTH, "west": 500}, quota={"north": 10})
        .submit("a", hours=0.5)
        .submit("b", hours=0.5)
    )
    day.submit("x", **WAITS).submit("y", **WAITS).until(9)
    assert sorted((day.admitted[name], day.cluster_of(name)) for name in "xy") == [(3, "north"), (5, "north")]


def busy_north(west):
    """Jobs have kept north full for twelve hours, and now it is empty. It is a little cleaner from 16:00."""
    north = [110] * 13 + [120] * 3 + [100] * 56
    day = Manager({"north": north, "west": west}, capacity={"north": 10}, quota={"north": 10})
    for hour in range(12):
        day.until(hour).submit(f"j{hour}", annotations={"max-delay": "3h"}, gates=GATE)
    return day.until(13)


@pytest.mark.parametrize(
    ("west", "start"),
    [([600] * 72, 13), ([600] * 16 + [110] * 56, 16)],
    ids=["the other is dirtier", "the other will be as clean"],
)
def test_a_sought_after_cluster_is_not_left_empty_unless_another_can_take_the_later_work(west, start):
    day = busy_north(west).submit("late", **WAITS | {"annotations": {"max-delay": "24h"}}).until(40)
    assert (day.admitted["late"], day.cluster_of("late")) == (start, "north")


def test_a_run_waits_late_into_its_window_for_a_busy_cluster_while_the_others_are_idle():
    day = Manager({"north": 100, "west": 600}, capacity={"north": 10, "west": 100}, quota={"north": 10})
    day.submit("long", hours=7).submit("next", **WAITS).until(9)
    assert (day.admitted["next"], day.cluster_of("next")) == (7, "north")


@pytest.mark.parametrize("cpu", ["20", "50"], ids=["refused", "too large"])
def test_a_job_that_no_cluster_takes_keeps_no_other_tenant_from_a_clean_hour(cpu):
    grids = {"north": 100, "west": [200] * 3 + [20] * 2 + [200] * 43}
    day = Manager(grids, quota=dict.fromkeys(grids, 10), capacity=dict.fromkeys(grids, 20))
    day.submit("stuck", cpu, hours=30, namespace="other").until(0.5).submit("j", **WAITS).until(9)
    assert (day.admitted, day.cluster_of("j")) == ({"j": 3}, "west")
