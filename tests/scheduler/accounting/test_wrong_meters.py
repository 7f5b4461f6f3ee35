"""A whole-node meter beside RAPL, as an agent that does not judge its meters reports them."""

import pytest

from green_api.readings import Gpu, Power, PowerZone
from tests.scheduler.accounting.meters import Metered
from tests.scheduler.builders import container, pod


class TwoMeters(Metered):
    """RAPL is right: 100 W idle, and 20 W for each busy CPU. `claim` turns its joules into the meter's."""

    def __init__(self, source, claim, **node_fields):
        self._source, self._claim = source, claim
        super().__init__(labels={"zone": "z"}, **node_fields)

    def report(self, **changes):
        zones = (
            PowerZone("package-0", True, 0, None, self.joules),
            PowerZone("core", False, 0, None, self.joules),
        )
        power = Power(None, self._source, self._claim(self.joules, self.uptime), zones)
        return super().report(**{"power": power} | changes)


def sweep(world):
    world.work(10)
    for number in range(3):
        world.start(pod(f"p{number}", "3"), 3).work(10)
    return world


def curve_of(world):
    model = world.engine._energy.curves.model(world.engine._cache.cluster.row_of["n"])
    return model.idle_watts, model.watts(0.9)


@pytest.mark.parametrize("source", ["acpi", "ipmi", "redfish"])
@pytest.mark.parametrize(
    "claim",
    [
        pytest.param(lambda joules, seconds: joules / 10, id="a tenth"),
        pytest.param(lambda joules, seconds: 20.0 * seconds, id="stuck at 20 W"),
        pytest.param(lambda joules, seconds: 0.0, id="zero"),
        pytest.param(lambda joules, seconds: 2800.0 * seconds, id="the whole enclosure"),
        pytest.param(lambda joules, seconds: 1000 * joules, id="milliwatts"),
    ],
)
def test_a_meter_that_its_parts_contradict_is_neither_believed_nor_learned_from(source, claim):
    world = sweep(TwoMeters(source, claim))
    assert world.metered_joules() == pytest.approx(world.drawn)
    assert curve_of(world) == pytest.approx((100, 280), rel=0.02)
    receipt = world.end("p2").work(4).receipt("p2")
    assert receipt["energyJoules"] == pytest.approx(10 * 90, rel=0.02)
    assert "rapl meter" in receipt["basis"]


def test_a_meter_that_agrees_with_its_parts_is_believed():
    world = sweep(TwoMeters("acpi", lambda joules, seconds: 1.25 * joules + 60 * seconds))
    assert world.total_joules() == pytest.approx(1.25 * world.drawn + 60 * 40)
    assert curve_of(world) == pytest.approx((185, 410), rel=0.02)


def test_accelerators_that_nothing_measures_explain_a_high_reading():
    world = TwoMeters("redfish", lambda joules, seconds: 5000.0 * seconds, extra={"habana.ai/gaudi": "8"})
    assert world.work(10).total_joules() == pytest.approx(10 * 5000)


def test_a_meter_that_misses_the_gpus_is_not_believed():
    world = TwoMeters("acpi", lambda joules, seconds: 1.5 * joules, extra={"nvidia.com/gpu": "1"})
    world.gpu_watts = {"p": 100}
    world.restart_agent().report().start(
        pod("p", containers=[container("2", extra={"nvidia.com/gpu": "1"})]), 0
    )
    before = world.work(2).metered_joules()
    assert world.work(100).metered_joules() - before == pytest.approx(100 * (100 + 100))


@pytest.mark.parametrize("gpus", [(), (Gpu(),)], ids=["let go", "failing"])
def test_the_whole_node_is_still_measured_while_its_gpus_are_not_read(gpus):
    world = Metered(labels={"zone": "z"}, extra={"nvidia.com/gpu": "1"})
    world.meter, world.gpu_watts = "ipmi", {"p": 250}
    world.restart_agent().report().start(pod("p", containers=[container(extra={"nvidia.com/gpu": "1"})]), 0)
    before = world.work(10).total_joules()
    for _ in range(10):
        world.work(2, heard=False).report(gpus=gpus)
    assert world.total_joules() - before == pytest.approx(20 * 350)
    assert curve_of(world)[0] == pytest.approx(100, rel=0.02), "the GPU must not be learned as idle power"
