"""The search's short cuts, and the survey's memory, change no verdict."""

import random
from collections import Counter

import pytest

from green_scheduler.core.engine import Engine
from green_scheduler.core.framework.cycle_state import CycleState, QueuedPodGroup
from green_scheduler.core.model.devices import Attribute, DeviceClaimSpec, DeviceRequest, MatchAttribute
from green_scheduler.core.plugins.devices.search import AllocationError, Offer, Search, Wanted, positions
from tests.scheduler.builders import node
from tests.scheduler.devices.steps import (
    DRIVER,
    OWN,
    ask,
    claim,
    device,
    given,
    hold,
    request,
    resource_slice,
    shared_slice,
    user,
    world_with,
)


class PlainSearchError(Exception):
    pass


class PlainSearch:
    """Tries every device in every order, as kube-scheduler's allocator does."""

    def __init__(self, wanted, devices):
        self.wanted, self.devices = wanted, devices

    def run(self):
        for way in self.wanted.ways:
            if way.request.wanted is None:
                self.all_for(way)
        return self.meet(0, [])

    def all_for(self, way):
        return [number for number in range(len(self.devices)) if self.matches(way, number)]

    def matches(self, way, number):
        if (result := self.devices[number]["results"][way.number]) is None:
            raise PlainSearchError
        return result

    def is_held(self, way, number, taken):
        if way.request.admin_access:
            return any(other.claim == way.claim and each == number for other, each in taken)
        return self.devices[number]["in use"] or any(each == number for _, each in taken)

    def breaks_constraint(self, way, number, taken):
        earlier = (each for other, each in taken if set(other.constraints) & set(way.constraints))
        values = {self.devices[each]["value"] for each in (number, *earlier)}
        return bool(way.constraints) and (None in values or len(values) > 1)

    def meet(self, step, taken):
        if step == len(self.wanted.steps):
            return taken
        for way in self.wanted.steps[step]:
            count = way.request.wanted
            if found := self.all(step, way, taken) if count is None else self.some(step, way, count, taken):
                return found
        return None

    def all(self, step, way, taken):
        for number in (numbers := self.all_for(way)):
            if self.is_held(way, number, taken):
                return None
            if self.breaks_constraint(way, number, taken):
                raise PlainSearchError
            taken = [*taken, (way, number)]
        return self.meet(step + 1, taken) if numbers else None

    def some(self, step, way, count, taken):
        if not count:
            return self.meet(step + 1, taken)
        for number in range(len(self.devices)):
            is_usable = not self.is_held(way, number, taken) and self.matches(way, number)
            if not is_usable or self.breaks_constraint(way, number, taken):
                continue
            if found := self.some(step, way, count - 1, [*taken, (way, number)]):
                return found
        return None


def random_claim(rng):
    def way(name):
        return DeviceRequest(name, "class", (), rng.choice([1, 1, 1, 2, 2, 3, None]), rng.random() < 0.15)

    names = "ab"[: rng.randint(1, 2)]
    requests = tuple(tuple(way(f"{name}/{sub}") for sub in range(rng.choice([1, 1, 2]))) for name in names)
    constraints = (MatchAttribute("value", rng.choice([(), ("a",), ("a/0", "b")])),)
    return DeviceClaimSpec(requests, constraints if rng.random() < 0.4 else (), ())


def offer_of(wanted, devices):
    def where(holds):
        return sum(1 << number for number, each in enumerate(devices) if holds(each))

    def results(result):
        return tuple(
            where(lambda each, way=way: each["results"][way.number] is result) for way in wanted.ways
        )

    groups = tuple((Attribute("int", n), where(lambda each, n=n: each["value"] == n)) for n in (0, 1))
    in_use, values = where(lambda each: each["in use"]), (groups,) * len(wanted.attributes)
    return Offer(len(devices), results(True), results(None), in_use, 0, values, "")


def test_the_search_finds_what_trying_everything_finds():
    rng, outcomes = random.Random(1), Counter()
    for _ in range(3000):
        wanted = Wanted.of([random_claim(rng) for _ in range(rng.randint(1, 2))])
        weights = 7, 3, rng.choice([0, 0, 1])
        kinds = [rng.choices([True, False, None], weights, k=len(wanted.ways)) for _ in range(3)]
        devices = [
            {
                "results": rng.choice(kinds),
                "in use": rng.random() < 0.2,
                "value": rng.choice([0, 0, 1, 1, None]),
            }
            for _ in range(rng.randint(2, 6))
        ]
        try:
            expected = PlainSearch(wanted, devices).run()
        except PlainSearchError:
            expected = "error"
        try:
            found = Search(wanted, [offer_of(wanted, devices[:3]), offer_of(wanted, devices[3:])]).run()
            found = found and [(way, number) for way, chosen in found for number in positions(chosen)]
        except AllocationError:
            found = "error"
        assert found == expected, (wanted, devices)
        outcomes["fits" if isinstance(found, list) else found] += 1
    assert min(outcomes[each] for each in ("fits", "error", None)) > 300


@pytest.mark.parametrize(
    "requests",
    [[request(count=16)], [request(name=f"r{number}") for number in range(16)]],
    ids=["one request", "sixteen requests"],
)
def test_sixteen_of_fifteen_devices_do_not_fit_rather_than_time_out(requests):
    world = world_with(n=15)
    assert (ask(world, *requests), hold(world)[1][-29:]) == (None, "1 cannot allocate all claims.")
    assert (world.add(resource_slice("n", 16)).node_of("p"), len(given(world))) == ("n", 16)


def feasible(world, name):
    framework = world.engine._framework
    pod = framework.cache.pods[f"default/{name}"]
    state = CycleState(world.now, QueuedPodGroup(None))
    nodes = framework.filter(pod, framework.cache.settings_of(pod, world.now), state=state).feasible
    return sorted(framework.cache.cluster.names[row] for row in nodes.nonzero()[0])


@pytest.mark.parametrize("seed", range(3))
def test_after_any_changes_the_verdicts_are_those_of_a_new_scheduler(seed):
    rng = random.Random(seed)
    probes = {
        "two": claim("two", request(count=2)),
        "pair": claim("pair", request(count=2), constraints=[{"matchAttribute": f"{DRIVER}/numa"}]),
        "all": claim("all", request(f"{OWN}.numa == 1", count="All")),
    }
    gated = [user(name, name, schedulingGates=[{"name": "probe"}]) for name in probes]
    world, running = world_with(*probes.values(), *gated), []

    def devices(prefix):
        return [device(f"{prefix}-{number}", numa=rng.randint(0, 1)) for number in range(rng.randint(0, 3))]

    def start(step):
        running.append(f"p{step}")
        ask(world, name=f"p{step}")

    changes = [
        lambda _, name, rack: world.add(node(name, labels={"rack": rack})),
        lambda _, name, rack: world.add(node(name, labels={"rack": rack})),
        lambda _, name, __: world.remove("Node", name),
        lambda _, name, __: world.add(resource_slice(name, devices("own"))),
        lambda _, name, __: world.remove("ResourceSlice", f"{name}-{DRIVER}"),
        lambda _, __, rack: world.add(shared_slice(rack, devices("rack"), {"rack": rack})),
        lambda _, __, rack: world.remove("ResourceSlice", f"{rack}-{DRIVER}"),
        lambda step, name, _: world.add(
            shared_slice(name, devices("new"), name="mixed", generation=step % 3)
        ),
        lambda step, *_: start(step),
        lambda *_: running and world.delete(running.pop(0)),
    ]
    for step in range(50):
        rng.choice(changes)(step, rng.choice("abc"), rng.choice("xy"))
        found, engine = [feasible(world.run(), name) for name in probes], world.engine
        world.replace_engine(Engine())
        assert found == [feasible(world, name) for name in probes]
        world.engine = engine
