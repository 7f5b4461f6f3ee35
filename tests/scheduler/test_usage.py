"""The history of use that the scheduler keeps, and the requests that it recommends."""

import asyncio
import json
import time
from types import SimpleNamespace

import numpy as np
import pytest

from green_api.stored.config_maps import MAX_PACKED_BYTES, pack
from green_api.stored.usage import ContainerKey, StoredUsage, UsageDay
from green_api.times import format_time
from green_scheduler.core.controllers import usage as controller
from green_scheduler.core.model.events import ContainersMeasured, ContainerUse, UsageRestored
from green_scheduler.core.model.usage import UsageHistory
from green_scheduler.operator.inputs import pod_usage
from green_scheduler.operator.persistence import usage as persistence
from tests.scheduler.accounting.config_maps import ConfigMaps
from tests.scheduler.builders import node, pod, workload
from tests.scheduler.world import START, World

DAY, MIB = 86_400, 2**20
MIDNIGHT = START // DAY * DAY + DAY
WEB = ContainerKey("default", "Deployment", "web", "main")


def history_of(cpus, mebibytes=100):
    history = UsageHistory()
    for number, (cpu, memory) in enumerate(zip(cpus, np.broadcast_to(mebibytes, len(cpus)), strict=True)):
        history.add_cpu(MIDNIGHT + 300 * number, cpu)
        history.add_memory(MIDNIGHT + 300 * number, int(memory) * MIB)
    return history


def recommend(cpus, mebibytes=100):
    return history_of(cpus, mebibytes).recommend(MIDNIGHT + 300 * len(cpus))


def test_cpu_goes_by_the_95th_percentile_of_the_busiest_day():
    days = np.random.default_rng(0).gamma(2, [[0.2], [0.5], [0.1], [0.1]], (4, 288)).round(3)
    high = 1000 * np.quantile(days[1], 0.95, method="inverted_cdf")
    cpu = recommend(days.ravel()).cpu
    assert (cpu.high, cpu.peak, cpu.mean) == pytest.approx(
        (high, 1000 * days.max(), 1000 * days.mean()), abs=0.5
    )
    assert high * 1.15 <= cpu.request < high * 1.15 + 5


def test_memory_goes_by_its_one_peak():
    assert recommend([0.1] * 288, [100] * 287 + [1000]).memory.request == 1150 * MIB


def test_a_burst_just_after_midnight_is_no_busy_day():
    assert recommend([0.1] * 288 + [4, 0.1]).cpu.request == 115


def test_a_rise_counts_within_hours():
    assert recommend([0.1] * 288 * 7 + [2] * 24).cpu.request == 2300


def test_use_is_forgotten_after_eight_days():
    assert recommend([2] * 288 + [0.1] * 288 * 7).cpu.request == 2300
    assert recommend([2] * 288 + [0.1] * 288 * 8).cpu.request == 115
    assert len(history_of([0.1] * 288 * 12).days) == 9


@pytest.mark.parametrize(("hours", "confidence"), [(19, None), (24, "low"), (72, "medium"), (168, "high")])
def test_confidence_grows_with_the_history(hours, confidence):
    for found in recommend([0.1] * 12 * hours)[:2]:
        assert (found.hours, found.confidence, found.request is None) == (hours, confidence, not confidence)


def test_one_day_unlike_the_others_lowers_the_confidence():
    assert recommend([0.1] * 288 * 6 + [1] * 288).cpu.confidence == "medium"


def test_a_cron_job_needs_runs_on_three_days():
    history = UsageHistory()
    for day, expected in enumerate([None, None, 1150]):
        for minutes in range(0, 30, 5):
            history.add_cpu(MIDNIGHT + day * DAY + 60 * minutes, 1)
        assert history.recommend(MIDNIGHT + 3 * DAY, is_batch=True).cpu.request == expected
    assert history.recommend(MIDNIGHT + 3 * DAY).cpu.request is None


@pytest.mark.parametrize(("limit", "expected"), [(1000, 1200), (200, 300), (0, 200)])
def test_an_oom_kill_counts_as_more_than_the_container_had(limit, expected):
    history = history_of([0.1] * 288)
    history.add_oom_kill(MIDNIGHT + 60, limit * MIB)
    found = history.recommend(MIDNIGHT + DAY)
    assert (found.memory.request, found.was_oom_killed) == (expected * MIB, True)


def replicas(name, revision, *pods):
    deployment = workload("Deployment", name, api_version="apps/v1")
    owner = workload("ReplicaSet", f"{name}-{revision}", owner=deployment, api_version="apps/v1")
    return deployment, owner, *(pod(each, owner=owner) for each in pods)


def measure(world, times, **cpus):
    for at in times:
        for name, used in cpus.items():  # A poll may come in several events.
            use = ContainerUse("main", used, int(used * 1000) * MIB)
            world.engine.apply(ContainersMeasured(MIDNIGHT + at, {f"default/{name}": [use]}))


def test_a_workload_keeps_the_use_of_its_busiest_replica_through_a_rollout():
    world = World(node("n"), *replicas("web", 1, "a", "b"), pod("bare"))
    measure(world, range(0, DAY // 2, 300), a=1, b=0.1, bare=5, unknown=5)
    world.delete("a", "b").add(*replicas("web", 2, "c"))
    measure(world, range(DAY // 2, DAY, 300), c=0.5)
    [(key, found)] = world.engine.recommended_requests(MIDNIGHT + DAY).items()
    assert (key, found.cpu.hours, found.cpu.mean, found.cpu.request) == (WEB, 24, 750, 1150)
    assert found.memory.request == 1150 * MIB


def test_the_polls_of_five_minutes_make_one_sample():
    world = World(node("n"), *replicas("web", 1, "a"))
    measure(world, [0, 60, 120], a=0.1)
    measure(world, [180], a=0.5)
    found = world.engine.recommended_requests(MIDNIGHT + 300)[WEB]
    assert (found.cpu.hours, found.cpu.peak, found.memory.peak) == (1 / 12, 200, 500 * MIB)


@pytest.mark.parametrize(("kind", "field"), [("Pod", "lastState"), ("EndedPod", "state")])
@pytest.mark.parametrize("reason", ["OOMKilled", "Error"])
def test_an_oom_kill_is_remembered_after_its_pod(kind, field, reason):
    world = World(node("n"), *replicas("web", 1, "a"))
    measure(world, range(0, DAY, 300), a=0.1)
    killed = world.pods["a"]
    killed["spec"]["containers"][0]["resources"]["limits"] = {"memory": "1000Mi"}
    end = {"terminated": {"reason": reason, "finishedAt": format_time(START)}}
    world.add(killed | {"kind": kind, "status": {"containerStatuses": [{"name": "main", field: end}]}})
    found = world.delete("a").engine.recommended_requests(MIDNIGHT + DAY)[WEB]
    assert found.memory.request == (1200 if reason == "OOMKilled" else 115) * MIB


def test_a_successor_goes_on_in_the_middle_of_a_day():
    first, second = (World(node("n"), *replicas("web", 1, "a")) for _ in range(2))
    measure(first, range(0, 3000, 300), a=2)  # Ten high samples are too few to set the percentile.
    second.engine.apply(UsageRestored(first.engine.usage_history([WEB], MIDNIGHT + 3000)))
    measure(second, range(3000, DAY - 1500, 300), a=0.1)
    measure(second, range(DAY - 1500, DAY, 300), a=1)
    assert second.engine.recommended_requests(MIDNIGHT + DAY)[WEB].cpu.high == 1000


def test_a_full_history_takes_in_a_container_only_for_one_that_has_gone(monkeypatch):
    monkeypatch.setattr(controller, "MAX_CONTAINERS", 2)
    world = World(node("n"), *(each for name in "abc" for each in replicas(name, 1, name)))
    measure(world, [0], a=1, b=1, c=1)
    assert {key.workload for key in world.engine.measured_containers()} == {"a", "b"}
    measure(world, [2 * DAY], a=1, c=1)
    assert {key.workload for key in world.engine.measured_containers()} == {"a", "c"}
    assert not world.engine.recommended_requests(MIDNIGHT + 11 * DAY)


def store_of(api, world):
    return persistence.UsageStore(api, world.engine, world.engine.apply, "green", "green-system")


async def test_the_stored_history_outlives_the_scheduler_until_it_is_old():
    api, (first, second) = ConfigMaps(), (World(node("n"), *replicas("web", 1, "a")) for _ in range(2))
    measure(first, range(0, DAY, 300), a=1)
    await store_of(api, first).save(MIDNIGHT + DAY)
    end = {"terminated": {"reason": "OOMKilled", "finishedAt": format_time(START)}}
    second.add(second.pods["a"] | {"status": {"containerStatuses": [{"name": "main", "lastState": end}]}})

    await (store := store_of(api, second)).load()

    found = second.engine.recommended_requests(MIDNIGHT + DAY)[WEB]
    assert (found.cpu.hours, found.cpu.request, found.was_oom_killed) == (24, 1150, True)
    await store.save(MIDNIGHT + 10 * DAY)
    assert not api.items


def test_a_full_shard_of_the_longest_names_fits_its_config_map():
    random = np.random.default_rng(0)

    def largest():
        key = ContainerKey(*(random.bytes(size).hex() for size in (32, 10, 127, 32)))
        days = [UsageDay(20_000 + n, *random.integers(2**32, size=7).tolist()) for n in range(9)]
        return StoredUsage(key, days, random.integers(2**20, size=15).tolist())

    assert len(pack([largest() for _ in range(persistence._MAX_IN_A_SHARD)])) < MAX_PACKED_BYTES


async def test_the_metrics_api_is_read_by_container():
    world, heard = World(node("n"), *replicas("web", 1, "a")).run(60), asyncio.Queue()

    class MetricsApi:
        async def request(self, *_):
            pass

        async def pages(self, path):
            assert path == "/apis/metrics.k8s.io/v1beta1/namespaces/default/pods"
            containers = [{"name": "main", "usage": {"cpu": "250000000n", "memory": "2048Ki"}}]
            item = {"metadata": {"namespace": "default", "name": "a"}, "containers": containers}
            yield SimpleNamespace(items=[json.dumps(item)])

    polling = asyncio.create_task(pod_usage.poll_usage(MetricsApi(), world.engine, heard.put_nowait))
    async with asyncio.timeout(30):
        while not isinstance(event := await heard.get(), ContainersMeasured):
            pass
    polling.cancel()
    world.engine.apply(event)
    found = world.engine.recommended_requests(time.time() + 300)[WEB]
    assert (found.cpu.peak, found.memory.peak) == (250, 2 * MIB)
