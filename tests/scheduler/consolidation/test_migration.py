"""A running Job's pod moves to a greener node only if that clearly repays its restart."""

import pytest

from green_scheduler.core.model.consolidation import Evict
from green_scheduler.core.model.series import Series, Signal
from tests.scheduler import builders as make
from tests.scheduler.consolidation.pool import DAY, HOUR, Pool, policy


def pool(there, **spec):
    """A node at 400 g/kWh, and another that is in use. A busy CPU draws 50 W on either."""
    pair = [make.node(name, labels={"zone": name, "make": "any"}) for name in ("here", "there")]
    world = Pool(make.zone("here", 400), make.zone("there", there), make.profile("any", 100, 500), *pair)
    return world.deploy("anchor", ["there"]).add(policy(minNodes=2, **spec))


@pytest.mark.parametrize(
    ("there", "runtime", "moves"),
    [
        (100, "10h", True),
        (300, "2h", True),  # saves 40 g, and the restart costs 10
        (300, "50m", False),  # saves 17 g
        (380, "100h", False),  # 5% is within the error of a forecast
        (10, "8m", False),
        (500, "10h", False),
    ],
)
def test_the_saving_must_be_twice_the_restart(there, runtime, moves):
    world = pool(there).job("train", ["here"], cpu="4", annotations={"runtime": runtime}).run(HOUR)

    assert world.pods_on("here") == (
        [] if moves else [pod["metadata"]["name"] for pod in world.replicas("train")]
    )
    assert len(world.evicted) == moves


def test_the_eviction_says_what_it_saves():
    world = pool(100).job("train", ["here"], cpu="4", annotations={"runtime": "10h"}).run(HOUR)

    # 200 W for nearly 10 hours at 300 g/kWh less, and ten minutes at 100 for the restart.
    assert str(world.all(Evict)[0].why) == "the rest of its run emits 596 g less on there"


@pytest.mark.parametrize(
    "fields",
    [
        {"checkpoints": False},
        {"rules": None},
        {"schedulerName": "default-scheduler"},
        {"marks": {"karpenter.sh/do-not-disrupt": "true"}},
        {"nodeSelector": {"zone": "here"}},
    ],
)
def test_no_other_job_is_moved(fields):
    assert pool(10).job("train", ["here"], annotations={"runtime": "10h"}, **fields).run(HOUR).evicted == []


def test_no_service_is_moved_and_nothing_under_observe():
    assert pool(10).deploy("web", ["here", "here"]).run(HOUR).evicted == []
    assert (
        pool(10, mode="Observe").job("train", ["here"], annotations={"runtime": "10h"}).run(HOUR).evicted
        == []
    )


def test_a_forecast_that_keeps_changing_its_mind_moves_a_pod_once_an_hour_at_most():
    world = pool(100).job("train", ["here"], cpu="4", annotations={"runtime": "30d"})
    for turn in range(DAY // 600):
        world.set_signal("there", Signal(Series.constant(800 if turn % 2 else 100)))
        world.run(600)

    assert 2 <= len(world.evicted) <= 24


def test_the_replacement_of_a_job_that_may_wait_starts_at_once():
    world = pool(100)
    world.set_signal(
        "there",
        Signal(
            Series.of_rows([world.now + hours * HOUR for hours in (-12, 0, 12, 24, 36)], [100, 100, 1, 1, 1])
        ),
    )
    world.job("train", ["here"], cpu="4", annotations={"runtime": "10h", "max-delay": "24h"}).run(HOUR)

    assert (len(world.evicted), world.pending()) == (1, [])
