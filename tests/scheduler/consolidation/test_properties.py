"""Whatever arrives, fails or is killed. `Chaos` judges each eviction, Binding and loss of power."""

import os
from random import Random

import pytest

from tests.scheduler.consolidation.chaos import BOOT, Chaos
from tests.scheduler.consolidation.pool import HOUR

# In history 237 the pool is so tight that its pods fit in one order of the nodes, and not in another.
SEEDS = sorted({*range(int(os.environ.get("HISTORIES", "14"))), 237})


def played(seed):
    world = Chaos(Random(seed))
    world.play(60)
    world.calm_down()
    return world


@pytest.mark.parametrize("seed", SEEDS)
def test_no_pod_is_left_without_room_and_a_steady_pool_comes_to_rest(seed):
    world = played(seed).run(HOUR / 2)

    for name in world.pending():
        assert not world.fitting(world.pods[name], if_open=True), f"{name} waits, although a node has room"
        assert world.is_excused.get(name, True), f"{name} fitted before it was evicted"

    before = world.run(12 * HOUR).actions()
    world.kill()
    assert world.run(6 * HOUR).actions()[len(before) :] == []
    assert set(world.states().values()) <= {"Off", "Empty"}

    world.set_paused(True)
    assert (world.run(2 * BOOT).states(), world.powerless) == ({}, set())


def test_the_histories_are_eventful():
    worlds = [played(seed) for seed in range(5)]

    assert sum(len(world.evicted) for world in worlds) > 12
    assert sum(world.switches for world in worlds) > 12
