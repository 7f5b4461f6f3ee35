"""Which moment a figure is counted at. A pod of 2 requested and 3 busy CPUs draws 80 W."""

import pytest
from msgspec.structs import replace

from green_api.times import format_time
from green_scheduler.core.model import events
from tests.scheduler.accounting.meters import Metered
from tests.scheduler.builders import pod


def with_readings(late=0, skew=0):
    """A world whose readings arrive so many seconds late, from an agent whose clock is so far ahead."""
    world = Metered()
    apply = world.engine.apply

    def deliver(event):
        if isinstance(event, events.ReadingTaken):
            reading = replace(event.reading, time=format_time(world.now + skew))
            event = events.ReadingTaken("n", reading, world.now + late)
        apply(event)

    world.engine.apply = deliver
    return world


def test_energy_is_priced_at_the_time_of_its_sample_and_not_of_its_arrival():
    world = with_readings(late=1).grid({-10: 720, 10: 36, 1000: None})
    receipt = world.start(pod("p", "2"), 3).work(20).end("p").work(6).receipt("p")
    assert receipt["carbonGrams"] == pytest.approx(80 * (10 * 720 + 10 * 36) / 3.6e6)


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_an_agents_wrong_clock_moves_no_energy(skew):
    world = with_readings(skew=skew).work(10)
    receipt = world.start(pod("p", "2"), 3).work(100).end("p").work(6).receipt("p")
    assert receipt["energyJoules"] == pytest.approx(8000, rel=0.001)
    assert world.total_joules() == pytest.approx(world.drawn)


def test_the_end_of_the_last_node_calls_for_a_checkpoint():
    world = Metered(agent=False).work(3)
    changes = world.engine.accounting_changes
    world.engine.apply(events.NodeGone("n"))
    assert world.run(5).engine.accounting_changes > changes


def test_a_gap_just_after_a_curve_is_learned_is_not_corrected_twice():
    world = Metered(labels={"zone": "z"}).work(10).start(pod("p", "8"), 8).work(8)
    world.has_agent = False
    world.engine.apply(events.ReadingTaken("n", None, world.now))
    assert world.work(20).metered_joules() == pytest.approx(world.drawn, rel=0.01)


def test_a_gap_before_a_load_is_learned_goes_by_the_readings_at_that_load():
    world = Metered(labels={"zone": "z"}).work(10).start(pod("p", "8"), 7.4).work(2)
    world.busy["p"] = 7.6  # in another of the learner's bands
    world.work(2).has_agent = False
    world.engine.apply(events.ReadingTaken("n", None, world.now))
    assert world.work(20).metered_joules() == pytest.approx(world.drawn, rel=0.01)
