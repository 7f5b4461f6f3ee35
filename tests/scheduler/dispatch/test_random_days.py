"""Random days of Jobs, lost workers, evictions, pauses and restarts."""

from random import Random

import pytest

from green_api.objects.kueue import GATE
from green_scheduler.core.controllers.dispatch.controller import DispatchController
from green_scheduler.core.controllers.dispatch.workers import Workers
from tests.scheduler.dispatch.manager import Books

WORKERS = ("a", "b", "c", "d")


def random_day(dice):
    grids = {name: [dice.randrange(20, 700) for _ in range(96)] for name in WORKERS[:3]} | {"d": None}
    room = {name: dice.choice((10, 20, 30)) for name in WORKERS}
    day = Books(grids, room, capacity={name: dice.choice((room[name], 10, 50)) for name in "ab"})
    for number in range(25):
        day.run(dice.choice((1, 60, 900)))
        waits = {"annotations": {"max-delay": "3h"}, "gates": GATE} if dice.random() < 0.4 else {}
        day.submit(f"j{number}", cpu=dice.choice(("5", "10")), hours=dice.choice((0.25, 1)), **waits)
        match dice.randrange(10):
            case 0 | 1:
                day.connect(dice.choice(WORKERS), dice.random() < 0.5)
            case 2 if running := [name for name in day.admitted if not day.workload(name).is_finished]:
                day.evict(dice.choice(running))
            case 3:
                day.set_paused(dice.random() < 0.3)
            case 4:
                day.stop().run(dice.choice((1, 1200))).start()
    for name in WORKERS:
        day.connect(name)
    return day.run(24 * 3600)


@pytest.mark.parametrize("seed", range(3))
def test_every_job_runs_each_saving_counts_once_and_nothing_is_left_behind(seed):
    day = random_day(Random(seed))

    receipts = {name: day.status(name) for name in day.jobs}
    assert {name: (each["phase"], each["cluster"]) for name, each in receipts.items()} == {
        name: ("Finished", day.cluster_of(name)) for name in day.jobs
    }
    assert day.total() == pytest.approx(
        sum(each.get("savedGrams", 0) for each in receipts.values()), abs=0.01
    )
    assert not any(day.engine.node_of("", day.workload(name).metadata.uid) == "" for name in day.jobs)
    assert (day.part(DispatchController)._offers, day.part(Workers)._used) == ({}, {})
