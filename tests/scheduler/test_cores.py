"""Who is pinned, and to which CPUs."""

import pytest
from msgspec.structs import replace

from green_api import cpusets, names
from green_api.readings import Pin, PodReading, Power, PowerZone
from green_scheduler.core.model.decisions import Repinned, Unpin
from tests.scheduler.builders import batch_pod, container, node, pod, policy, reading
from tests.scheduler.world import World

ALWAYS = {"pinning": "always"}


def machine(celsius, *more, **state):
    return World(node("n", cpu="64", extra={"nvidia.com/gpu": "1"}), reading("n", celsius, **state), *more)


def test_of_a_hot_and_a_cool_core_the_cool_one():
    assert machine([80, 45]).pin(batch_pod("p")) == "1"
    assert machine([45, 80]).pin(batch_pod("p")) == "0"


@pytest.mark.parametrize(("warm", "chosen"), [(55, "1"), (56, "0")])
def test_the_score_trades_heat_against_load(warm, chosen):
    # 0.35 * 40% busy = 0.65 * d / 70 °C, so the two are level at d = 15.08 °C.
    assert machine([40, warm], busy={0: 0.4}).pin(batch_pod("p")) == chosen


def test_the_policy_can_change_that_trade():
    world = machine([40, 70], policy(cores={"temperatureWeight": 0}), busy={0: 0.1})
    assert world.pin(batch_pod("p")) == "1"


def test_a_saturated_cpu_is_passed_over_however_cool():
    assert machine([30, 85], busy={0: 1.0}).pin(batch_pod("p")) == "1"


def test_a_busy_sibling_counts():
    assert machine([50, 52], threads=2, busy={2: 1.0}).pin(batch_pod("p")) == "1"


def test_several_cpus_take_separate_cores_before_siblings():
    assert machine([40, 42, 44, 80], threads=2).pin(batch_pod("p", "3")) == "0-2"


def test_sixteen_pods_at_once_share_no_cpu_and_the_next_runs_unpinned():
    pods = [batch_pod(f"p{i}") for i in range(17)]
    machine([40 + core for core in range(8)], *pods, threads=2)
    pins = [each["metadata"]["annotations"][names.CPUS] for each in pods]
    assert sorted(map(int, pins[:16])) == list(range(16))
    assert {int(cpu) % 8 for cpu in pins[:8]} == set(range(8))
    assert pins[16] == ""


def test_a_pin_stays_in_one_numa_node_where_it_fits():
    celsius = [35, 60, 60, 60, 36, 40, 41, 60]
    assert machine(celsius, numa_nodes=2).pin(batch_pod("p", "2")) == "4-5"
    assert len(cpusets.parse(machine(celsius, numa_nodes=2).pin(batch_pod("p", "5")))) == 5


def test_pins_are_read_back_from_the_pods_and_freed_with_them():
    world = machine([40, 50], batch_pod("earlier", nodeName="n", annotations={"cpus": "0"}))
    assert world.pin(batch_pod("a")) == "1"
    assert world.delete("earlier").pin(batch_pod("b")) == "0"


def test_a_cpu_that_the_kernel_isolates_is_never_chosen():
    state = reading("n", [30, 50, 60])
    state.cpus = (replace(state.cpus[0], pinnable=False), *state.cpus[1:])
    assert World(node("n"), state).pin(batch_pod("p")) == "1"


@pytest.mark.parametrize(
    ("spec", "size"),
    [
        ({"containers": [container("100m", limit="1200m")]}, 2),
        ({"containers": [container(limit="500m"), container(limit="500m")]}, 1),
        ({"initContainers": [container(limit="3")]}, 3),
        ({"initContainers": [container(limit="1", restartPolicy="Always")]}, 2),
        ({"containers": [container("2500m")], "annotations": ALWAYS}, 3),
        ({"containers": [container()], "annotations": ALWAYS}, 1),
    ],
)
def test_the_size_is_the_effective_limit_rounded_up(spec, size):
    assert len(cpusets.parse(machine([40] * 8).pin(batch_pod("p", **spec)))) == size


@pytest.mark.parametrize(
    ("spec", "because"),
    [
        ({"restartPolicy": "Always"}, "restartPolicy"),
        ({"initContainers": [container("1")]}, "no CPU limit"),
        ({"containers": [container(limit="1", extra={"nvidia.com/gpu": "1"})]}, "GPU"),
        ({"annotations": {"latency-sensitive": "True"}}, "latency-sensitive"),
        ({"annotations": {"pinning": "NEVER"}}, "never"),
    ],
)
def test_auto_leaves_alone_a_pod_that_a_pin_could_hurt(spec, because):
    world = machine([40, 50])
    assert world.pin(batch_pod("p", **spec)) == ""
    assert because in world.why_placed("p")


@pytest.mark.parametrize(
    ("state", "auto", "always"),
    [
        (reading("n", [None, None]), "", "0"),
        (reading("n", [50, 50], scope="package"), "", "0"),
        (reading("n", [60, 60, 50, 50], scope="package", numa_nodes=2), "2", "2"),
        (reading("n", [40, 50], cpu_manager_policy="static"), "", ""),
    ],
)
def test_what_a_node_must_offer(state, auto, always):
    assert World(node("n"), state).pin(batch_pod("p")) == auto
    assert World(node("n"), state).pin(pod("p", annotations=ALWAYS)) == always


def test_always_overlaps_only_when_it_must_and_then_evenly():
    world = machine([40, 70])
    assert [world.pin(pod(f"p{i}", annotations=ALWAYS)) for i in range(4)] == ["0", "1", "0", "1"]


def test_of_two_cold_cores_the_colder():
    assert machine([29, 28, 15, 25]).pin(batch_pod("p")) == "2"


def test_a_pod_that_is_resized_past_its_pin_is_unpinned():
    growing = batch_pod("p", "1500m")
    world = machine([40] * 8, growing)
    growing["spec"]["containers"] = [container("1", limit="2")]
    assert world.add(growing).all(Unpin) == []
    growing["spec"]["containers"] = [container("1", limit="3")]
    assert "resized" in world.add(growing).all(Unpin)[0].message


def test_a_lifted_pin_is_given_up_once_and_its_cpu_is_free_again():
    crowded = batch_pod("crowded")
    world = machine([40, 50], crowded)
    report = (PodReading(crowded["metadata"]["uid"], pin=Pin("0", "lifted", "it waited for CPU")),)
    world.add(reading("n", [40, 50], pods=report)).add(reading("n", [40, 50], pods=report))
    [unpin] = world.all(Unpin)
    assert (unpin.reason, unpin.message) == ("PinLifted", "it waited for CPU")
    crowded["metadata"]["annotations"][names.CPUS] = ""
    assert world.add(crowded).all(Repinned)[0].cause == unpin
    assert world.pin(batch_pod("next")) == "0"


@pytest.mark.parametrize(
    ("spec", "chosen"),
    [
        ({}, "0"),
        ({"containers": [container("100m", limit="1")]}, "1"),
        ({"annotations": {"workload-type": "io"}}, "1"),
    ],
)
def test_a_light_pod_prefers_the_idle_cpu_where_a_heavy_one_prefers_the_cool(spec, chosen):
    # 40% busy is level with 15.08 °C at full intensity, with 27.4 °C at a tenth and 24.1 °C at a quarter.
    assert machine([40, 60], busy={0: 0.4}).pin(batch_pod("p", **spec)) == chosen


@pytest.mark.parametrize(("warm", "chosen"), [(56, "2"), (58, "0")])
def test_package_power_counts_as_heat_to_come(warm, chosen):
    # 7.5 W a core more is half of full power, which is level with 0.5 * 0.2 * 70 = 7 °C.
    zones = (
        PowerZone("package-0", True, 0, 25),
        PowerZone("package-1", True, 1, 10),
        PowerZone("dram", True, 1, 30),
    )
    world = machine([50, 50, warm, warm], numa_nodes=2, power=Power(zones=zones))
    assert world.pin(batch_pod("p")) == chosen


def test_cpus_may_be_listed_in_any_order():
    state = reading("n", [60, 40, 50])
    state.cpus = state.cpus[2:] + state.cpus[:2]
    assert World(node("n"), state).pin(batch_pod("p")) == "1"
