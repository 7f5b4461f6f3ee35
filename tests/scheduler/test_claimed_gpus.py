"""GPUs that pods get through ResourceClaims count like those of a device plugin.

Most scenarios run both ways, and must give the same result, which is worked out by hand.
"""

from itertools import permutations
from random import Random

import msgspec
import pytest

from e2e.device_steps import device, request, resource_claim
from green_api.gpus import CLAIMED_GPU
from green_api.objects.pod import Pod
from green_api.readings import Gpu
from green_api.stored.nodes import NodeRecord, pack_slices
from green_api.times import format_time
from green_scheduler.core.model.decisions import Defer
from tests import gpu_drivers as drivers
from tests.gpu_drivers import PLAIN, allocated, card, from_templates, gpu_class, mig, naming, offer, template
from tests.scheduler import builders
from tests.scheduler.accounting.meters import Metered
from tests.scheduler.builders import container, node, pod, profile, reading, zone
from tests.scheduler.consolidation.pool import BOOT, HOUR, Pool, nodes, policy
from tests.scheduler.deferral.day import Day
from tests.scheduler.deferral.test_resources import CLEAN_FROM_8, last_end_of_six, machine, needing
from tests.scheduler.devices.steps import first_available
from tests.scheduler.power_limits.gpu_lab import GpuLab, gpu_pod
from tests.scheduler.scaling.stage import Stage, job, size_of
from tests.scheduler.world import World


def claiming(kind):
    """A kind of World in which every `nvidia.com/gpu` is turned into a claim."""
    translate = drivers.Translator()

    class Claiming(kind):
        def show(self, item, *more):
            *needed, item = translate(item) if isinstance(item, dict) and "kind" in item else [item]
            for each in needed:
                super().show(each)
            super().show(item, *more)

    return Claiming


@pytest.fixture(params=["plain", "claimed"])
def way(request):
    return claiming if request.param == "claimed" else lambda kind: kind


def asking(gpus, cpu="1"):
    return {"containers": [container(cpu, extra={PLAIN: str(gpus)})]}


def free_gpus(world, name):
    cache = world.engine._cache
    return cache.capacity.free(CLAIMED_GPU)[cache.cluster.row_of[name]]


# Counting.


@pytest.mark.parametrize(
    ("requests", "devices"),
    [
        ([request(count=3)], 3),
        ([request(name="a"), request(name="b", count=2)], 3),
        ([request(count="All")], 4),
        ([request("true", count="All")], 1),
        ([first_available(request(name="a", count=4), request(name="b", count=2))], 2),
        ([request(adminAccess=True)], None),
        ([request(class_name="nic")], None),
    ],
)
def test_what_a_template_asks_for_counts_before_any_claim_exists(requests, devices):
    world = World(gpu_class(), gpu_class("nic", "dra.net"), offer("a", 4), offer("b", 8))
    world.add(template("t", *requests))
    found = world.engine.claimed_gpus(msgspec.convert(pod("p", resourceClaims=from_templates("t")), Pod))
    assert (found and found.devices) == devices


def test_the_order_of_the_watches_does_not_matter():
    for order in permutations(range(4)):
        halves = [mig(0, "3g.20gb", 0), mig(0, "3g.20gb", 4), card(1)]
        objects = (
            node("n"),
            offer("n", halves),
            allocated("c", "n", halves[0]["name"]),
            pod("p", nodeName="n", resourceClaims=naming("c")),
        )
        world = World(*(objects[each] for each in order))
        held = world.engine.statement(world.pods["p"]["metadata"]["uid"]).gpus
        assert (free_gpus(world, "n"), held) == (2, pytest.approx(3 / 7))


def test_a_shared_claim_takes_its_room_once_whichever_pod_leaves_first():
    world = World(
        node("n"), gpu_class(), offer("n", 4), drivers.in_namespace(drivers.dra.resource_claim("c"))
    )
    assert [world.place(pod(name, resourceClaims=naming("c"))) for name in "abc"] == ["n"] * 3
    assert [free_gpus(world.delete(name), "n") for name in "abc"] == [3, 3, 4]


def test_the_count_never_keeps_a_pod_off_a_node():
    """The class names a GPU's driver, but the device that it gives is another's."""
    either = gpu_class()
    either["spec"]["selectors"][0]["cel"]["expression"] = "device.driver in ['gpu.nvidia.com', 'dra.net']"
    world = World(node("n"), either, offer("n", [device("nic")], "dra.net"), template("t"))
    assert world.place(pod("p", resourceClaims=from_templates("t"))) == "n"


# Placement.


def test_the_cpus_of_idle_gpus_are_not_stranded(way):
    machines = node("gpus", labels={"zone": "a"}, extra={PLAIN: "1"}), node("plain", labels={"zone": "b"})
    world = way(World)(*machines, zone("a", 100), zone("b", 110))
    assert world.place(pod("before")) == "plain"
    assert world.place(pod("train", **asking(1))) == "gpus"
    assert world.place(pod("after")) == "gpus"


def test_a_gpu_pod_takes_the_node_with_the_cooler_gpus(way):
    world = way(World)(*(node(name, extra={PLAIN: "2"}) for name in "ab"))
    world.add(reading("a", [40], gpus=(Gpu(temperature_celsius=70),)))
    world.add(reading("b", [60], gpus=(Gpu(temperature_celsius=45),)))
    assert world.place(pod("train", **asking(1))) == "b"


def test_the_coolest_card_is_taken_first_and_of_equally_cool_ones_the_thriftiest():
    states = [(70, 30), (41, 60), (40, 70), (None, 10)]
    gpus = [
        Gpu(uuid=f"GPU-{minor}", temperature_celsius=celsius, critical_celsius=90, watts=watts)
        for minor, (celsius, watts) in enumerate(states)
    ]
    world = World(node("n"), gpu_class(), offer("n", 4), template("t"), reading("n", [40], gpus=tuple(gpus)))
    world.add(*(pod(name, resourceClaims=from_templates("t")) for name in "abcd"))

    claims = (world.get("ResourceClaim", f"default/{name}-t") for name in "abcd")
    taken = [each.status.allocation.devices.results[0].device for each in claims]
    assert taken == ["gpu-1", "gpu-2", "gpu-0", "gpu-3"]


# Power and receipts.


def test_a_held_gpu_is_on_the_receipt_and_a_free_one_in_the_node_s_idle_power(way):
    make = profile("m", 100, 300, gpuIdleWatts=50, gpuPeakWatts=350)
    world, busy = way(Metered)(make, agent=False, extra={PLAIN: "4"}), 50 + 0.7 * 300

    world.start(pod("p", **asking(1, cpu="2")), 2).work(100)
    assert world.total_joules() == pytest.approx(100 * (140 + busy + 3 * 50))
    receipt = world.end("p").work(2).receipt("p")
    assert (receipt["energyJoules"], receipt["heldGpus"]) == (pytest.approx(100 * (60 + busy), rel=1e-4), 1)


def test_the_slice_names_the_model_for_the_catalogue():
    world = World(node("n"), offer("n", [card(0, "Tesla T4")]))
    model = world.engine.node_power("n").model
    assert (model.gpu_peak_watts, model.gpu_stand_in) == (pytest.approx(70, rel=0.05), "")  # NVIDIA's rating


def test_pods_that_share_a_card_pay_for_it_once_and_a_monitor_pays_nothing():
    claims = allocated("c", "n", "gpu-0"), allocated("all", "n", "gpu-0", adminAccess=True)
    world = Metered(offer("n", 1), *claims, agent=False)
    for name, claim in (("a", "c"), ("b", "c"), ("monitor", "all")):
        world.start(pod(name, nodeName="n", resourceClaims=naming(claim)), 1)

    uids = (world.work(10).pods[name]["metadata"]["uid"] for name in ("a", "b", "monitor"))
    assert [world.engine.statement(uid).gpus for uid in uids] == [0.5, 0.5, 0]


def test_a_pod_that_ran_while_no_scheduler_did_counts_by_its_template():
    make = profile("m", 100, 300, gpuIdleWatts=50, gpuPeakWatts=350)
    world = Metered(make, offer("n", 2), gpu_class(), template("t", request(count=2)), agent=False)
    checkpoint, start = world.work(10).checkpoint(), world.now + 10
    state = {"terminated": {"finishedAt": format_time(start + 50)}}
    status = {"phase": "Succeeded", "startTime": format_time(start), "containerStatuses": [{"state": state}]}
    ended = pod("p", nodeName="n", resourceClaims=from_templates("t")) | {
        "kind": "EndedPod",
        "status": status,
    }

    world.work(100, heard=False).restart(checkpoint, ended).work(20)
    assert world.total_joules() == pytest.approx(130 * (100 + 2 * 50) + 50 * (20 + 2 * 0.7 * 300))


def test_a_claimed_card_gets_the_same_power_limit():
    class Claiming(GpuLab):
        def _work_on(self, node_name, agent):
            """The lab gives a pod the cards that it requests."""
            asked = self.pods["p"]["spec"]["containers"][0]["resources"]["requests"]
            asked[PLAIN] = "1"
            found = super()._work_on(node_name, agent)
            del asked[PLAIN]
            return found

    claimed = Claiming(offer("a", 4), *drivers.Translator()(gpu_pod("p")))
    assert claimed.until_limited().limit() == GpuLab(gpu_pod("p")).until_limited().limit() < 250


# Deferral.


def test_pods_that_fit_one_at_a_time_all_meet_their_deadline(way):
    day = way(Day)(CLEAN_FROM_8, machine("n", {PLAIN: "1"}))
    assert last_end_of_six(day, {PLAIN: "1"}) <= 10
    assert day.all(Defer)


def test_only_as_many_pods_wait_for_a_clean_hour_as_it_has_gpus(way):
    day = way(Day)([400] * 4 + [300] + [400] * 3 + [100] + [400] * 39, machine("n", {PLAIN: "4"}))
    day.lasts |= dict.fromkeys("abc", 1)
    day.add(*(needing(name, {PLAIN: "2"}, "20h") for name in "abc"))
    assert sorted(day.until(24).starts.values()) == [4, 8, 8]


def test_small_pods_do_not_starve_one_that_needs_all_of_a_node_s_gpus(way):
    day = way(Day)(None, machine("n", {PLAIN: "2"}), builders.policy(queue={"order": "Backfill"}))
    day.lasts |= {"first": 1, "whole": 1, "long": 5}
    for name, gpus, runtime in (("first", 1, "1h"), ("whole", 2, "1h"), ("long", 1, "5h")):
        day.add(needing(name, {PLAIN: str(gpus)}, runtime=runtime)).run(60)
    assert [round(day.until(10).starts[name]) for name in ("first", "whole", "long")] == [0, 1, 2]


def test_a_pod_waits_for_the_clean_hour_of_the_zone_that_has_its_model():
    other = node("other", labels={"zone": "other"})
    day = Day(
        CLEAN_FROM_8, machine("n", {}), other, gpu_class(), offer("n", [card(0, "H100")]), offer("other", 1)
    )
    day.forecast([400] * 3 + [50] * 45, "other")
    day.add(template("t", request("device.attributes['gpu.nvidia.com'].productName == 'H100'")))
    assert day.start_of(needing("p", {}, "12h", resourceClaims=from_templates("t"))) == 8


def test_a_pod_that_joins_a_claim_in_use_is_planned_for_the_zone_that_has_its_devices():
    other = node("other", labels={"zone": "other"})
    day = Day(CLEAN_FROM_8, machine("n", {}), other, gpu_class(), offer("n", 1), offer("other", 1))
    day.forecast([400] * 3 + [50] * 45, "other")
    early, also_early, late = (needing(name, {}, "12h", resourceClaims=naming("c")) for name in "abc")
    day.add(drivers.in_namespace(resource_claim("c")), early, also_early).add(allocated("c", "n", "gpu-0"))
    assert day.add(late).until(12).starts == {"a": 8, "b": 8, "c": 8}


def random_day(kind, seed):
    """Returns when and where each pod of a random morning started."""
    random = Random(seed)
    order = builders.policy(queue={"order": random.choice(["Arrival", "FCFS", "Backfill", "DRF"])})
    machines = [machine(f"n{number}", {PLAIN: random.choice("248")}, "16") for number in range(3)]
    day = kind([random.randrange(50, 500) for _ in range(72)], order, *machines)
    for number in range(12):
        day.lasts[name := f"p{number}"] = hours = random.choice([1, 2, 3])
        gpus, delay = random.choice(["", "1", "2", "2", "4"]), random.choice([None, "4h", "12h"])
        day.add(needing(name, {PLAIN: gpus} if gpus else {}, delay, f"{hours}h", random.choice("148")))
        day.run(random.randrange(60, 1800))
    return {name: (hour, day.node_of(name)) for name, hour in day.until(48).starts.items()}


@pytest.mark.parametrize("seed", range(6))
def test_random_work_starts_at_the_same_times_on_the_same_nodes(seed):
    assert random_day(claiming(Day), seed) == random_day(Day, seed) != {}


# Consolidation.


@pytest.mark.parametrize(("gpus", "left_on"), [(2, 1), (3, 2)])
def test_pods_move_only_to_a_node_whose_gpus_hold_them(way, gpus, left_on):
    world = way(Pool)(*nodes(3, extra={PLAIN: "4"})).deploy("model", ["n1", "n2"], **asking(gpus))
    world.add(policy()).run(2 * HOUR)
    assert (len(world.on()), len(world.evicted), world.pending()) == (left_on, 2 - left_on, [])


@pytest.mark.parametrize("restarts", [False, True])
def test_a_claim_wakes_the_node_with_its_model_although_that_node_s_slice_is_gone(restarts):
    slices = [offer("n2", [card(0, "L4")]), offer("n3", [card(0, "H100")])]
    wants_h100 = template("t", request("device.attributes['gpu.nvidia.com'].productName == 'H100'"))
    world = Pool(*nodes(3), gpu_class(), *slices, wants_h100).deploy("anchor", ["n1"]).add(policy()).run(HOUR)
    for each in slices:
        world.remove("ResourceSlice", each["metadata"]["name"])
    if restarts:
        world.restart()
    assert world.run(HOUR).on() == ["n1"]

    world.add(pod("p", resourceClaims=from_templates("t"))).run(BOOT + 2)
    assert (world.on(), world.node_of("p")) == (["n1", "n3"], None)  # Its driver has yet to start.
    assert world.add(slices[1]).run(1).node_of("p") == "n3"


def nic_pool(*objects):
    slices = (offer(name, [device("nic")], "dra.net") for name in ("n1", "n2"))
    return Pool(
        *nodes(2), gpu_class("nic", "dra.net"), *slices, template("t", request(class_name="nic")), *objects
    )


def test_a_pod_is_not_evicted_towards_a_device_that_is_in_use():
    world = nic_pool().deploy("router", [None, None], resourceClaims=from_templates("t"))
    world.add(policy()).run(2 * HOUR)
    assert (world.on(), world.evicted) == (["n1", "n2"], [])


def test_a_device_that_is_in_use_wakes_a_node_that_has_another():
    world = nic_pool(pod("first", resourceClaims=from_templates("t"))).add(policy()).run(HOUR)
    assert len(world.on()) == 1
    assert world.add(pod("second", resourceClaims=from_templates("t"))).run(BOOT + 2).node_of("second")


@pytest.mark.parametrize("packed", [b"junk", pack_slices([b"{}"]), pack_slices([b"1"])])
def test_slices_that_a_kubelet_has_spoilt_count_as_none(packed):
    assert NodeRecord("Off", slices=packed).slice_specs() == []


# Pools.


def test_a_pool_holds_as_many_jobs_as_its_gpus_allow(way):
    stage, jobs = way(Stage)(300, 300), [job(name, gpus=2, suspend=True) for name in "abc"]
    for each in jobs:
        each["metadata"]["generation"] = 1
        stage.apply(each)
    stage.scale(None, pool={"gpus": 4}).run(60)
    assert [size_of(each) for each in jobs] == [1, 1, 0]


def test_a_pool_counts_a_template_that_comes_after_its_job():
    stage, jobs = Stage(300, 300), [job(name, gpus=2, suspend=True) for name in "abc"]
    late = [each for each in drivers.Translator()(*jobs) if each not in jobs]
    for each in jobs:
        each["metadata"]["generation"] = 1
        stage.apply(each)
    stage.scale(None, pool={"gpus": 4}).run(60)
    assert [size_of(each) for each in jobs] == [0, 0, 0]

    stage.add(gpu_class(), *late).run(60)
    assert [size_of(each) for each in jobs] == [1, 1, 0]
