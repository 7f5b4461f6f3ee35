import itertools
import math
import random

import msgspec
import numpy as np
import pytest

from green_api.stored.scalers import WorkHistory
from green_scheduler.core.controllers.scaling.allocation import RemainingWork, Slots
from green_scheduler.core.controllers.scaling.deadline import Goal, PlanReason, WorkStatus, advance, make_plan
from green_scheduler.core.model.scaling_profile import Point, ScalingProfile
from green_scheduler.core.model.series import Series

HOUR = 3600.0
SPEEDS = [0, 1, 1.8, 2.4, 2.8]
DIMINISHING = ScalingProfile(Point(size, speed, 100 * size) for size, speed in enumerate(SPEEDS))


def series(values, step=HOUR):
    return Series(np.arange(len(values) + 1) * step, np.array(values, float))


def goal(hours, runtime, least=0, **more):
    return Goal(hours * HOUR, least, 4, 1, runtime and runtime * HOUR, **({"profile": DIMINISHING} | more))


def first_plan(wanted, forecast):
    return make_plan(wanted, WorkStatus(0), forecast, 0, None)


def brute_force(intensities, speeds, watts, work, least):
    """Every size in every slot of a second, with every slot split between every two sizes."""
    best, sizes = math.inf, range(least, len(speeds))
    for count in range(1, len(intensities) + 1):
        for chosen in itertools.product(sizes, repeat=count):
            done = sum(speeds[size] for size in chosen)
            cost = sum(watts[size] * each for size, each in zip(chosen, intensities, strict=False))
            for slot, size in enumerate(chosen):
                for other in {0, *sizes} if slot == count - 1 else sizes:
                    if other != size and 0 <= (part := (done - work) / (speeds[size] - speeds[other])) <= 1:
                        best = min(best, cost - part * (watts[size] - watts[other]) * intensities[slot])
    return best


def live(wanted, forecast, pace=1.0, reports=math.inf, look_every=HOUR / 2, hours_of_work=None):
    """Runs a job that makes so many reports of progress. Gives its finish, its grams, and its sizes."""
    work = hours_of_work * HOUR if hours_of_work else wanted.runtime
    now, done, grams, ready, sizes, history = 0.0, 0.0, 0.0, 0.0, [0], None
    while done < work - 1e-6:
        told = (
            done / work if reports == math.inf else done / work * reports // 1 / reports if reports else None
        )
        made = make_plan(wanted, WorkStatus(sizes[-1], told), forecast, now, history)
        if made.replicas != sizes[-1]:
            ready = now + wanted.resize_seconds * (len(sizes) > 1)
            sizes.append(made.replicas)
        history = advance(made.history, WorkStatus(made.replicas, told), forecast, now, wanted.resize_seconds)
        history = msgspec.json.decode(msgspec.json.encode(history), type=WorkHistory)
        speed, until = SPEEDS[made.replicas] * pace, min(made.review_at, (now // look_every + 1) * look_every)
        if speed:
            until = min(until, max(now, ready) + (work - done) / speed)
        done += speed * max(until - max(now, ready), 0)
        grams += 100 * made.replicas * (until - now) * (forecast.mean(now, until - now) or 0) / 3.6e6
        assert until > now
        now = until
    return now, grams, sizes[1:]


@pytest.mark.parametrize("least", [0, 1, 2])
@pytest.mark.parametrize("diminishes", [True, False])
def test_the_plan_equals_brute_force(least, diminishes):
    for seed in range(25):
        dice = random.Random(seed)
        gains = [dice.uniform(0.1, 1) for _ in range(3)]
        speeds = [0, *itertools.accumulate(sorted(gains, reverse=True) if diminishes else gains)]
        watts = [0, *itertools.accumulate(dice.uniform(95, 105) for _ in range(3))]
        intensities = [dice.choice([0, *range(20, 600, 20)]) for _ in range(dice.randint(1, 4))]
        work = dice.uniform(0.05, 0.99) * speeds[-1] * len(intensities)
        profile = ScalingProfile(map(Point, range(4), speeds, watts))
        slots = Slots.of(series(intensities, step=1), 0, len(intensities))
        schedule = RemainingWork(profile, work, now=0).cheapest(slots, least, 3)
        expected = brute_force(intensities, speeds, watts, work, least)
        assert schedule.cost(profile, slots) == pytest.approx(expected, rel=1e-3), seed
        assert min(each.replicas for each in schedule.stages) >= least


@pytest.mark.parametrize("reports", [math.inf, 10, 2, 0])
@pytest.mark.parametrize(("least", "resize_seconds"), [(0, 0), (0, 300), (1, 120)])
def test_it_meets_its_deadline_when_the_job_runs_20_percent_slower(reports, least, resize_seconds):
    for seed in range(6):
        dice = random.Random(seed)
        # The cleanest hours tend to come last, which tempts it to wait.
        forecast = series([dice.uniform(300, 600) - 25 * hour for hour in range(12)])
        wanted = goal(12, dice.uniform(2, 26), least, resize_seconds=resize_seconds)
        assert live(wanted, forecast, pace=0.8, reports=reports)[0] <= 12 * HOUR, seed


def test_it_waits_for_the_clean_hour_and_trims_it():
    made = first_plan(goal(6, 1.4), series([500, 500, 100, 500, 500, 500]))
    assert (made.reason, made.replicas, made.next_change) == (PlanReason.PLANNED, 0, (2 * HOUR, 1))
    assert made.stages[1:] == [(pytest.approx(2.5 * HOUR), 1), (pytest.approx(3 * HOUR), 2)]
    # At once: 100 W for 1.4 h at 500 is 70 g. Planned: 150 Wh at 100 is 15 g.
    assert (made.saved_grams, made.saved_percent) == pytest.approx((55, 100 * 55 / 70))
    assert made.review_at == 2 * HOUR


def test_steps_may_be_seconds():
    wanted = Goal(60, 0, 4, 1, runtime=14, profile=DIMINISHING)
    assert first_plan(wanted, series([500, 500, 100, 500, 500, 500], step=10)).next_change == (20, 1)


def test_hurrying_shows_as_a_loss():
    made = first_plan(goal(4, 8), series([300] * 12))
    assert made.expected_finish < 4 * HOUR
    assert made.saved_grams < 0


def test_a_flat_grid_gives_no_reason_to_wait_or_grow():
    assert first_plan(goal(24, 3), series([300] * 24)).stages == [(pytest.approx(3 * HOUR), 1)]


def test_time_beyond_the_forecast_is_not_clean():
    assert first_plan(goal(48, 1), series([600])).replicas == 1


@pytest.mark.parametrize("forecast", [None, series([math.nan, 100])])
def test_no_data_means_full_speed(forecast):
    made = first_plan(goal(24, 3), forecast)
    assert (made.reason, made.replicas, made.saved_percent) == (PlanReason.NO_DATA, 4, None)


@pytest.mark.parametrize("hours", [1, -1])
def test_a_deadline_that_cannot_be_met_is_said_and_runs_at_full_speed(hours):
    made = first_plan(goal(hours, 5.6), series([900, 10, 10]))
    assert (made.reason, made.replicas) == (PlanReason.CANNOT_MEET, 4)
    assert made.expected_finish == pytest.approx(2 * HOUR)


def test_full_speed_is_not_a_size_that_is_slower():
    profile = ScalingProfile([Point(1, 1), Point(3, 2), Point(4, 1.5)])
    assert first_plan(goal(1, 9, profile=profile), None).replicas == 3


def test_a_profile_is_interpolated():
    profile = ScalingProfile([Point(6, 30, 700), Point(2, 10, 300)])
    assert [(profile.throughput(n), profile.watts(n)) for n in (1, 3, 12)] == [
        (5, 150),
        (15, 400),
        (30, 1400),
    ]


def test_it_does_not_resize_for_less_than_that_costs():
    forecast = series([300, 310] * 12)
    assert len(live(goal(24, 6), forecast)[2]) > 6
    assert live(goal(24, 6, resize_seconds=300), forecast)[2] == [1]


def test_dear_resizes_still_leave_the_long_swings():
    minutes = [(500 if minute < 180 else 100) + 30 * (minute % 2) for minute in range(480)]
    finish, _, sizes = live(goal(8, 2, resize_seconds=300), series(minutes, step=60))
    assert sizes == [1]
    assert finish >= 5 * HOUR


def test_a_new_forecast_changes_the_plan():
    wanted = goal(6, 1)
    waiting = first_plan(wanted, series([500, 500, 500, 100, 500, 500]))
    revised = make_plan(wanted, WorkStatus(0), series([500, 200, 500, 600, 500, 500]), HOUR, waiting.history)
    assert (waiting.replicas, revised.replicas) == (0, 1)


def test_progress_corrects_the_run_time():
    wanted, forecast = goal(48, 4), series([300] * 48)
    history = make_plan(wanted, WorkStatus(1, 0.0), forecast, 0, None).history
    half_as_fast = make_plan(wanted, WorkStatus(1, 0.5), forecast, 4 * HOUR, history)
    assert 7 * HOUR < half_as_fast.expected_finish <= 8 * HOUR


@pytest.mark.parametrize("profile", [None, DIMINISHING])
def test_what_is_not_stated_is_learned_from_progress(profile):
    forecast = series([500] * 8 + [100] * 8 + [500] * 8)
    finish, grams, sizes = live(goal(24, None, profile=profile), forecast, look_every=120, hours_of_work=6)
    assert sizes[:3] == ([4, 0, 1] if profile else [4, 2, 1])
    assert finish <= 16 * HOUR + 1
    assert grams < 110  # 300 g at once, and 60 g if all were known


def test_with_nothing_known_of_the_work_it_runs_at_full_speed():
    made = first_plan(goal(24, None), series([500, 100]))
    assert (made.reason, made.replicas, made.expected_finish) == (PlanReason.UNKNOWN_WORK, 4, None)


def test_a_job_that_overruns_is_not_suspended():
    wanted, forecast = goal(24, 1), series([100, 900, 100])
    history = make_plan(wanted, WorkStatus(1), forecast, 0, None).history
    made = make_plan(wanted, WorkStatus(1), forecast, 1.1 * HOUR, history)
    assert (made.reason, made.replicas) == (PlanReason.OVERRUNNING, 1)


@pytest.mark.parametrize(("runtime", "has_profile"), [(12, True), (None, True), (None, False)])
@pytest.mark.parametrize("head_start", [0, 55])
def test_pods_that_complete_in_waves_do_not_make_it_think_the_job_is_fast(runtime, has_profile, head_start):
    """Twelve pods of an hour, each a minute after the last. One that is taken away loses its work."""
    profile = ScalingProfile([Point(1, 1), Point(4, 4)]) if has_profile else None
    wanted, forecast = goal(10, runtime, profile=profile), series([600] * 9 + [50] * 9)
    ages, done, history = [head_start + 3 - pod for pod in range(4)], 0, None
    for minute in range(10 * 60):
        made = make_plan(wanted, WorkStatus(len(ages), done / 12), forecast, minute * 60, history)
        ages = (ages + [0] * 4)[: made.replicas]
        history = advance(made.history, WorkStatus(len(ages), done / 12), forecast, minute * 60, 0)
        done += ages.count(59)
        ages = sorted(((age + 1) % 60 for age in ages), reverse=True)
    assert done >= 12
