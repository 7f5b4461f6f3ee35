"""Deferred work on nodes that sleep: when it is planned, which nodes wake for it, and how it is packed."""

from random import Random

import pytest

from green_api.times import format_time
from green_scheduler.core.model import decisions
from green_scheduler.core.model.consolidation import PowerKnown, SetPower
from tests.scheduler import builders as make
from tests.scheduler.consolidation.pool import Pool, nodes, policy
from tests.scheduler.deferral.day import DIP, GATE, Day, task

MINUTE = 1 / 60  # Times are in hours here. A boot takes 5 minutes, and an unneeded node goes after 10.
# 80 W idle, and 10 W for each of a node's 8 CPUs.
SERVER = make.profile("server", 80, 160)


def servers(number, zone="grid", prefix="n"):
    return nodes(number, prefix, labels={"zone": zone, "make": "server"})


class Night(Day, Pool):
    """It begins an hour before midnight, so that the unneeded nodes are off by then."""

    def __init__(self, grams=DIP, *more, count=4, service="8", pool=None):
        super().__init__(grams, SERVER, *servers(count), *more, hour=-1)
        self.deploy("service", ["n1"], cpu=service).add(pool or policy()).until(0)

    def submit(self, name, hours=1, **fields):
        self.lasts[name] = hours
        return self.add(task(name, **{"runtime": f"{hours * 3600:.0f}s", "cpu": "8", **fields}))

    def running(self, name, node, hours, cpu):
        """Adds a batch pod that has just started."""
        item = task(name, None, f"{hours}h", cpu=cpu, nodeName=node)
        self.call_at(self.now + hours * 3600, lambda: self.delete(name))
        return self.add(item | {"status": {"startTime": format_time(self.now)}})

    def pods_on(self, node):
        return [name for name in super().pods_on(node) if "phase" not in self.pods[name]["status"]]

    def boots(self):
        return [each.node for each in self.all(SetPower) if each.power == "On"]


def test_work_gathers_in_the_clean_hours_and_its_nodes_sleep_through_the_rest():
    world = Night()
    for name in "abcd":
        world.submit(name, 2, cpu="4")

    assert world.until(3 - 6 * MINUTE).on() == ["n1"]
    assert world.until(3).starts == dict.fromkeys("abcd", 3)
    assert world.on() == ["n1", "n2", "n3"]
    assert world.until(5 + 12 * MINUTE).on() == ["n1"]


def test_no_more_is_planned_for_an_hour_than_the_woken_nodes_hold():
    world = Night([400] * 3 + [100, 200] + [400] * 43, count=3)
    for name in "abcd":
        world.submit(name)

    assert sorted(world.until(6).starts.values()) == [3, 3, 4, 4]
    assert world.boots() == ["n2", "n3"]


def test_work_that_fits_the_running_nodes_wakes_none():
    world = Night(service="4").submit("a", cpu="4")

    assert (world.until(6).starts, world.boots()) == ({"a": 3}, [])


def test_room_that_a_running_job_will_have_left_wakes_no_node():
    world = Night(service="4").running("early", "n1", 3, "4").submit("a", cpu="4")

    assert (world.until(6).starts, world.boots()) == ({"a": 3}, [])


@pytest.mark.parametrize(("later", "start", "boots"), [(300, 5, []), (390, 3, ["n2"])])
def test_a_node_is_woken_only_if_the_cleaner_hour_pays_for_its_idle_power(later, start, boots):
    # The job draws 40 W. At 3 it needs a node for 75 minutes too, at 80 W: 14 g in all at 100 g/kWh. At 5 it
    # finds room on n1, for 12 g at 300 g/kWh, or 15.6 g at 390.
    grams = [400] * 3 + [100, 400, later] + [400] * 42
    world = Night(grams, service="4").running("early", "n1", 5, "4").submit("a", cpu="4", delay="12h")

    assert (world.until(7).starts, world.boots()) == ({"a": start}, boots)


def test_a_crowd_shares_the_idle_power_that_one_small_job_would_not_pay():
    # Alone, a job of 10 W would keep 80 W on. Eight fill the node, and each then pays about 12 W of it.
    def starts(count):
        grams = [400] * 3 + [100, 400, 300] + [400] * 42
        world = Night(grams, service="100m").running("early", "n1", 5, "7900m")
        world.lasts = dict.fromkeys(map(str, range(count)), 1)
        return set(world.add(*(task(name, "12h") for name in world.lasts)).until(7).starts.values())

    assert (starts(1), starts(8)) == ({5}, {3})


@pytest.mark.parametrize(("earlier", "start"), [(0, 3), (6, 8)], ids=["in a quiet pool", "in a busy one"])
def test_a_gap_in_a_dirtier_hour_is_taken_only_if_no_other_work_would_fill_it(earlier, start):
    # In the gap a job of 40 W emits 16 g. At 8 it emits 8.4 g, and half a node idles for as much again.
    world = Night([400] * 8 + [210] * 40, count=6)
    for number in range(earlier):
        world.until(number * 0.55).submit(f"earlier-{number}", delay="12h")
    world.until(3 - 6 * MINUTE).submit("urgent", 2, cpu="4", delay=None)

    assert world.until(3).submit("a", cpu="4", delay="12h").until(9).starts["a"] == start


def test_the_node_wakes_in_the_zone_that_was_planned():
    # Over the next six hours `other` is the cleaner, but not in the job's own hour.
    world = Night([900] * 3 + [100] + [900] * 44, *servers(2, "other", "m"), count=2)
    world.forecast([200] * 48, "other").submit("a").until(3)

    assert (world.starts, world.node_of("a"), world.boots()) == ({"a": 3}, "n2", ["n2"])


def test_only_a_node_that_suits_the_pod_wakes_for_it():
    ssd = make.node("ssd", labels={"zone": "grid", "make": "server", "disk": "ssd"})
    world = Night(DIP, ssd).submit("a", nodeSelector={"disk": "ssd"})

    assert (world.until(3).starts, world.boots()) == ({"a": 3}, ["ssd"])


def test_nodes_wake_for_another_scheduler_s_pod_while_it_is_still_behind_our_gate():
    world = Night().add(task("a", cpu="8", schedulerName="default-scheduler", schedulingGates=GATE)).until(3)

    assert world.starts == {"a": 3}
    assert (world.on(), sorted(world.states())) == (["n1", "n2"], ["n3", "n4"])


def test_a_gang_finds_all_its_nodes_open():
    world, gang = Night(), {"labels": {"kueue.x-k8s.io/pod-group-name": "mpi"}}
    for name in "abc":
        item = task(name, cpu="8", **gang)
        item["metadata"]["annotations"]["kueue.x-k8s.io/pod-group-total-count"] = "3"
        world.add(item)

    assert world.until(2.9).on() == ["n1"]
    assert world.until(3).starts == dict.fromkeys("abc", 3)


@pytest.mark.parametrize(("gap", "boots"), [(12, 1), (60, 2)])
def test_a_node_is_not_switched_off_just_before_it_is_needed(gap, boots):
    world = Night().submit("a").submit("early", 3 - (5 + gap) * MINUTE, delay=None)

    assert (world.until(4).starts["a"], len(world.boots())) == (3, boots)


def test_a_plan_that_has_moved_or_gone_wakes_nothing():
    world = Night().submit("a").submit("b").until(2).delete("b").forecast([400] * 6 + [100] + [400] * 41)

    assert world.until(5.9).boots() == []
    assert (world.until(6).starts, world.boots()) == ({"a": 6}, ["n2"])


@pytest.mark.parametrize("hour", [1, 3 - 6 * MINUTE, 3 - 2 * MINUTE])
def test_a_restart_keeps_the_plan_and_its_boot(hour):
    world = Night().submit("a").until(hour).restart()

    assert (world.until(3).starts, world.on()) == ({"a": 3}, ["n1", "n2"])


def test_no_start_is_promised_before_its_node_could_have_booted():
    world = Night().until(3 - 2 * MINUTE).submit("a")
    promised = world.planned("a")

    assert 3 + 3 * MINUTE <= world.until(4).starts["a"] <= promised < 3 + 4 * MINUTE


def test_a_pod_whose_window_is_no_longer_than_a_boot_has_its_node_woken_at_once():
    world = Night().until(3 - 2 * MINUTE).submit("a", delay="310s")

    assert world.until(4).starts["a"] <= 3 - 2 * MINUTE + 310 / 3600


FALLING = [*range(900, 100, -50), *[100] * 32]  # The best start is the last that is allowed.


@pytest.mark.parametrize(
    "bmc",
    [
        None,
        lambda asked: PowerKnown("n2", None, "connection refused", was_refused=True),
        lambda asked: PowerKnown("n2", "On"),
    ],
    ids=["it boots", "its BMC is dead", "it does not come back"],
)
def test_a_start_at_the_end_of_the_window_is_kept_whatever_the_first_node_does(bmc):
    world = Night(FALLING).submit("a").until(7.5)
    world.bmc |= {"n2": bmc} if bmc else {}

    assert 7.5 < world.until(9).starts["a"] <= 8


def test_a_job_that_overruns_does_not_make_the_one_that_waits_for_its_room_late():
    world = Night(FALLING, service="4").submit("slow", 20, cpu="4", delay=None, runtime="7h30m")

    assert 7 < world.submit("a", cpu="4").until(9).starts["a"] <= 8


def test_a_node_that_failed_to_wake_is_not_counted_on():
    world = Night([400] * 3 + [100, 200] + [400] * 43, count=3)
    world.bmc["n2"] = lambda asked: PowerKnown("n2", "On")
    world.submit("now", 0.5, delay=None).submit("a").submit("b").until(1)

    assert sorted(map(world.planned, "ab")) == [3, 4]


@pytest.mark.parametrize("seed", range(4))
def test_boots_make_no_pod_late_where_a_fleet_that_is_always_on_has_room(seed):
    dice, latest = Random(seed), {}
    world = Night([dice.randrange(100, 600) for _ in range(48)], count=12)
    for name in map(str, range(24)):
        minutes = dice.choice((6, 15, 40, 120, 480))
        world.until(world.hour + dice.random() / 2)
        world.submit(name, dice.uniform(0.1, 1.5), cpu=str(dice.randint(1, 8)), delay=f"{minutes}m")
        latest[name] = world.hour + minutes * MINUTE

    assert {name for name in latest if world.until(24).starts[name] > latest[name]} == set()
    assert world.on() == ["n1"]


@pytest.mark.parametrize(
    "pool",
    [policy(mode="Observe"), policy(nodeSelector={"matchLabels": {"no": "such"}})],
    ids=["it observes", "it selects no node"],
)
def test_a_policy_that_closes_no_node_changes_no_plan_and_no_placement(pool):
    def history(*more):
        dice, world = Random(1), Day([400, 300, 350, 100, 120, 500] * 8, SERVER, *servers(4), *more)
        for name in map(str, range(30)):
            world.lasts[name] = 1
            world.add(task(name, cpu=str(dice.randint(1, 6)))).until(world.hour + 0.2)
        world.until(16)
        return world.starts, [each.node for each in world.all(decisions.Bind)]

    assert history(pool) == history()


# Packing.


def three_open_nodes():
    return Night([400] * 48, count=3, pool=policy(after="24h"))


def test_a_job_goes_where_it_keeps_no_node_on_for_longer():
    world = three_open_nodes().running("short", "n2", 1, "1").running("long", "n3", 6, "5")

    assert world.submit("a", 4, cpu="1", delay=None).node_of("a") == "n3"


def test_batch_pods_fill_a_node_of_a_pool_to_the_brim_before_they_take_an_empty_one():
    world = three_open_nodes()
    for name in "abcdefgh":
        world.submit(name, cpu="1", delay=None)

    assert len(set(map(world.node_of, "abcdefgh"))) == 1
