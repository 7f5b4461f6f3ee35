"""What holds for any forecast. The expected values come from plain loops over minutes."""

import math
import os
from random import Random

import pytest

from tests.scheduler.builders import node, policy
from tests.scheduler.deferral.day import GATE, HOUR, Day, task

SEEDS = range(int(os.environ.get("HISTORIES", "40")))


def any_forecast(dice, hour):
    """Often one that says that the clean hour is always a little later."""
    match dice.randrange(5):
        case 0:
            return []
        case 1:
            return [dice.choice([None, 0, 5000, 300]) for _ in range(dice.randrange(1, 40))]
        case 2:
            return [dice.uniform(0, 900) for _ in range(dice.randrange(1, 40))]
    return [900 - 20 * min(step, hour + dice.randrange(2, 30), 44) for step in range(60)]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_start_is_later_than_its_limit_while_there_is_room(seed):
    dice = Random(seed)
    cpus = dice.choice([4, 8, 1000])
    strategy = dice.choice(["Plan", "Plan", "Drop", "Threshold"])
    nodes = [node(name, str(cpus), labels={"zone": name}) for name in "ab"]
    day, limits, sizes = Day(None, *nodes, policy(deferral={"strategy": strategy})), {}, {}
    for number in range(60):
        day.until(round(day.hour * 60 + dice.randrange(25)) / 60)
        if dice.random() < 0.5:
            day.forecast(any_forecast(dice, day.hour), dice.choice("ab"))
        name, minutes = f"p{number}", dice.randrange(1, 600)
        limits[name], sizes[name] = day.hour + minutes / 60, dice.randrange(1, 4)
        day.lasts[name] = dice.randrange(5, 180) / 60
        gates = GATE if dice.random() < 0.3 else []
        day.add(
            task(
                name, f"{minutes}m", f"{dice.randrange(5, 180)}m", cpu=str(sizes[name]), schedulingGates=gates
            )
        )
        if dice.random() < 0.1:
            day.restart()
    day.until(200)

    def has_room(name, hour):
        running = [each for each in limits if day.starts[each] <= hour < day.starts[each] + day.lasts[each]]
        used = (sum(sizes[each] for each in running if day.node_of(each) == host) for host in "ab")
        return min(used) + sizes[name] <= cpus

    assert day.starts.keys() == limits.keys()
    for name, limit in limits.items():
        # A pod that found no room is tried again half a second after some is freed.
        late = (limit + (minute + 0.5) / 60 for minute in range(int((day.starts[name] - limit) * 60)))
        assert not any(has_room(name, hour) and has_room(name, hour + 2 / HOUR) for hour in late), name
        assert cpus < 1000 or day.starts[name] <= limit + 1e-6, name


@pytest.mark.parametrize("seed", SEEDS)
def test_a_perfect_forecast_with_unlimited_room_gives_the_optimum(seed):
    dice = Random(seed)
    step = dice.choice([5, 15, 30, 60])
    zones = {
        name: [dice.randrange(20, 800) for _ in range(30 * 60 // step)] for name in "abc"[: seed % 3 + 1]
    }
    nodes = [node(name, "100000", labels={"zone": name}) for name in zones]
    day, asked = Day(None, *nodes, policy(deferral={"minSavingPercent": 0})), {}
    for name, grams in zones.items():
        day.forecast(grams, name, step / 60)
    for number in range(12):
        submitted = round(day.hour * 60) + dice.randrange(30)
        asked[f"p{number}"] = submitted, delay, length = (
            submitted,
            dice.randrange(1, 720),
            dice.randrange(1, 400),
        )
        day.until(submitted / 60).add(task(f"p{number}", f"{delay}m", f"{length}m"))
    day.until(24)

    by_minute = {name: [value for value in grams for _ in range(step)] for name, grams in zones.items()}
    for name, (submitted, delay, length) in asked.items():
        starts = range(submitted, submitted + delay + 1)
        best = min(sum(grams[start : start + length]) for grams in by_minute.values() for start in starts)
        start = round(day.starts[name] * 60)
        assert day.starts[name] * 60 == pytest.approx(start, abs=0.01)
        assert start in starts
        # Placement takes nodes within 5% of the best as equal, so the time is judged apart from the node.
        assert min(sum(grams[start : start + length]) for grams in by_minute.values()) == best
        assert sum(by_minute[day.node_of(name)][start : start + length]) <= best * 1.05


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 4])
def test_work_that_would_be_on_time_without_waiting_is_on_time_with_it(seed):
    dice = Random(seed)
    cpus = dice.choice([4, 10, 20])
    work = {
        f"p{number}": (dice.randint(12, 24), dice.randint(20, 120))
        for number in range(cpus * dice.randint(3, 8))
    }
    phase = dice.uniform(0, 7)

    def late(grams):
        day = Day(grams, node("n", str(cpus), labels={"zone": "grid"}))
        day.lasts = {name: minutes / 60 for name, (_, minutes) in work.items()}
        day.add(*(task(name, f"{hours}h", f"{minutes}m") for name, (hours, minutes) in work.items())).until(
            40
        )
        return [name for name, (hours, _) in work.items() if day.starts[name] > hours + 1 / 60]

    assert late([300] * 72) == []
    assert late([300 + 150 * math.sin(hour / 3.8 + phase) for hour in range(72)]) == []
