"""Each resource has its own dimension in the plan."""

import math
from random import Random

import pytest

from green_scheduler.core.model.decisions import Defer
from green_scheduler.core.model.pod import KUEUE_NAME, KUEUE_SIZE
from tests.scheduler.builders import container, node, pod, policy
from tests.scheduler.deferral.day import Day, at, job, task
from tests.scheduler.deferral.test_properties import SEEDS

GPU, RDMA = "nvidia.com/gpu", "rdma/hca"
CLEAN_FROM_8 = [400] * 8 + [100] * 40


def machine(name, offers, cpu="64"):
    return node(name, cpu, labels={"zone": "grid"}, extra=offers)


def needing(name, requests, delay=None, runtime="1h", cpu="1", **fields):
    return task(name, delay, runtime, containers=[container(cpu, extra=requests)], **fields)


def last_end_of_six(day, requests):
    """Six pods of an hour that must end by 10:00."""
    day.lasts |= {f"p{number}": 1 for number in range(6)}
    day.add(*(needing(f"p{number}", requests, annotations={"deadline": at(10)}) for number in range(6)))
    return max(day.until(20).starts[f"p{number}"] + 1 for number in range(6))


@pytest.mark.parametrize(
    ("offers", "requests"),
    [
        ({GPU: "1", RDMA: "1000"}, {GPU: "1"}),
        ({GPU: "1", RDMA: "1000"}, {GPU: "1", RDMA: "1"}),
        ({GPU: "8", "nvidia.com/mig-3g.20gb": "1"}, {"nvidia.com/mig-3g.20gb": "1"}),
        ({"ephemeral-storage": "100Gi"}, {"ephemeral-storage": "60Gi"}),
        ({"hugepages-1Gi": "4Gi", "hugepages-2Mi": "64Gi"}, {"hugepages-1Gi": "4Gi"}),
        ({"pods": "1", RDMA: "1000"}, {}),
    ],
)
def test_pods_that_fit_one_at_a_time_all_meet_their_deadline(offers, requests):
    day = Day(CLEAN_FROM_8, machine("n", offers))
    assert last_end_of_six(day, requests) <= 10
    assert day.all(Defer)


def test_a_device_that_is_first_offered_while_pods_wait_gets_its_dimension():
    day = Day(CLEAN_FROM_8, machine("n", {RDMA: "1000"}), task("early", "20h"))
    day.add(machine("n", {RDMA: "1000", GPU: "1"}))
    assert last_end_of_six(day, {GPU: "1"}) <= 10
    assert day.starts["early"] == 8


def test_a_full_device_does_not_hurry_the_pods_that_do_not_use_it():
    holder = pod("holder", containers=[container("1", extra={"hugepages-1Gi": "4Gi", GPU: "1"})])
    day = Day(CLEAN_FROM_8, machine("n", {"hugepages-1Gi": "4Gi", GPU: "1"}), holder)
    assert day.start_of(task("p", "9h")) == 8


def test_a_launcher_without_a_gpu_does_not_hide_the_gpu_of_its_worker():
    day = Day(CLEAN_FROM_8, machine("n", {GPU: "1"}))
    for number in range(3):
        owner = job(f"j{number}", annotations={"deadline": at(10)})
        day.lasts |= {f"launcher{number}": 1, f"worker{number}": 1}
        day.add(owner, needing(f"launcher{number}", {}, owner=owner))
        day.add(needing(f"worker{number}", {GPU: "1"}, owner=owner))
    assert max(day.until(20).starts.values()) + 1 <= 10


@pytest.mark.parametrize("order", ["FCFS", "Backfill"])
def test_a_gang_that_waits_for_gpus_is_not_told_that_other_devices_will_do(order):
    """The line for room reads the same figures. A pod that needs no GPU must not take the gang's CPUs."""
    day = Day(CLEAN_FROM_8, machine("n", {GPU: "2", RDMA: "1000"}, cpu="4"), policy(queue={"order": order}))
    day.lasts["running"] = 1
    day.add(needing("running", {GPU: "2"}, activeDeadlineSeconds=3600)).until(0.1)
    for name in ("a", "b"):
        member = needing(name, {GPU: "1"}, cpu="2", labels={KUEUE_NAME: "gang"})
        member["metadata"]["annotations"][KUEUE_SIZE] = "2"
        day.add(member)
    day.until(0.2).add(needing("endless", {}, cpu="3")).until(2)
    assert day.starts.get("a") == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 4])
def test_work_on_scarce_devices_that_would_meet_its_deadline_without_waiting_meets_it_with_waiting(seed):
    dice = Random(seed)
    scarce = {GPU: 1, "amd.com/gpu": 1, "nvidia.com/mig-1g.5gb": 1, "hugepages-1Gi": 2**30}
    scarce["ephemeral-storage"] = 10**11
    units = {name: {kind: dice.randint(1, 2) for kind in dice.sample(sorted(scarce), 3)} for name in "ab"}
    work = [
        (
            {kind: str(scarce[kind])} | dice.choice([{}, {RDMA: "1"}]),
            dice.randint(14, 24),
            dice.randint(20, 100),
        )
        for offers in units.values()
        for kind, count in offers.items()
        for _ in range(count * dice.randint(3, 6))
    ]
    strategy, phase = dice.choice(["Plan", "Plan", "Drop", "Threshold"]), dice.uniform(0, 7)

    def run(grams):
        machines = (
            machine(
                name, {kind: str(count * scarce[kind]) for kind, count in offers.items()} | {RDMA: "1000"}
            )
            for name, offers in units.items()
        )
        day = Day(grams, *machines, policy(deferral={"strategy": strategy}))
        for number, (requests, hour, minutes) in enumerate(work):
            day.lasts[str(number)] = minutes / 60
            day.show(needing(str(number), requests, None, f"{minutes}m", annotations={"deadline": at(hour)}))
        starts = day.until(40).starts
        late = [n for n, (_, hour, minutes) in enumerate(work) if starts[str(n)] + minutes / 60 > hour]
        return late, sum(starts.values())

    late_at_once, hours_at_once = run([100] * 72)
    late, hours = run([400 - 12 * min(hour, 24) + 40 * math.sin(hour / 3.8 + phase) for hour in range(72)])
    assert late_at_once == late == []
    assert hours > hours_at_once


def late_on_shared_nodes(seed, grams_at):
    """CPU pods of up to a whole node compete with GPU pods for two small nodes.

    Returns the pods that end late, and the sum of all starts.
    """
    dice = Random(seed)
    kinds = ["amd.com/gpu", GPU]
    units = {name: {kind: dice.randint(1, 2) for kind in dice.sample(kinds, 1)} for name in "ab"}
    work = [
        ({kind: "1"}, 1, dice.randint(14, 24), dice.randint(20, 100))
        for offers in units.values()
        for kind, count in offers.items()
        for _ in range(count * dice.randint(3, 6))
    ]
    work += [
        ({}, dice.randint(1, 4), dice.randint(14, 24), dice.randint(20, 100))
        for _ in range(dice.randint(4, 12))
    ]
    dice.shuffle(work)
    strategy, phase = dice.choice(["Plan", "Plan", "Drop", "Threshold"]), dice.uniform(0, 7)
    machines = (machine(name, {k: str(n) for k, n in offers.items()}, "4") for name, offers in units.items())
    day = Day(
        [grams_at(hour, phase) for hour in range(72)], *machines, policy(deferral={"strategy": strategy})
    )
    for number, (requests, cpus, hour, minutes) in enumerate(work):
        day.lasts[str(number)] = minutes / 60
        day.show(
            needing(str(number), requests, None, f"{minutes}m", str(cpus), annotations={"deadline": at(hour)})
        )
    starts = day.until(40).starts
    late = [n for n, (*_, hour, minutes) in enumerate(work) if starts[str(n)] + minutes / 60 > hour]
    return late, sum(starts.values())


# In 1 and 21 a CPU pod takes the node of a GPU pod.
# In 38 and 62 small pods leave no node whole for a large one.
@pytest.mark.parametrize("seed", [1, 21, 38, 62])
def test_deadlines_are_met_where_room_is_enough_in_sum_but_not_on_one_node(seed):
    late_at_once, hours_at_once = late_on_shared_nodes(seed, lambda hour, phase: 100)
    late, hours = late_on_shared_nodes(
        seed, lambda hour, phase: 400 - 12 * min(hour, 24) + 40 * math.sin(hour / 3.8 + phase)
    )
    assert late_at_once == late == []
    assert hours > hours_at_once


@pytest.mark.parametrize(("cpu", "sizes"), [("64", "1234"), ("4", "2222")], ids=["room to spare", "one size"])
def test_no_time_is_kept_for_packing_where_it_cannot_go_wrong(cpu, sizes):
    day = Day(CLEAN_FROM_8, machine("a", {}, cpu), machine("b", {}, cpu))
    day.add(
        *(needing(f"p{n}", {}, cpu=size, annotations={"deadline": at(10)}) for n, size in enumerate(sizes))
    )
    assert set(day.until(10).starts.values()) == {8}
