"""A backlog of pods that fit nowhere neither starves nor slows the others, and keeps its own order."""

from typing import get_args

import pytest

from green_api.resources.carbon_policy import QueueOrder
from green_scheduler.core.model.decisions import Bind
from green_scheduler.core.model.events import PodGone
from green_scheduler.core.scheduling.backlog import QuickFit
from green_scheduler.core.scheduling.cycle import SchedulingCycle
from tests.scheduler.builders import container, node, pod, policy, repelled, term
from tests.scheduler.deferral.day import DIP, Day, task
from tests.scheduler.world import World, key_of

BACKLOG = 300
# The engine gets this many attempts a second, a fifth of its real speed, so a small backlog can swamp it.
SPEED = 400
FULL, FREE = {"pool": "full"}, {"pool": "free"}


class Busy(World):
    """A World whose attempts take time. The pool `full` has two nodes, with four pods of one CPU each."""

    def __init__(self, monkeypatch, *objects):
        self.attempts, self.speed = 0, SPEED
        attempt = SchedulingCycle.attempt

        def counted(attempts, unit, now):
            self.attempts += len(unit.pods)
            attempt(attempts, unit, now)

        monkeypatch.setattr(SchedulingCycle, "attempt", counted)
        nodes = [node(f"full-{n}", "4", labels=FULL) for n in range(2)] + [node("free", "64", labels=FREE)]
        tenants = [tenant(f"old-{n}", f"full-{n % 2}") for n in range(8)]
        super().__init__(*nodes, *tenants, *objects)
        self.run(10)
        self.attempts = 0

    def work(self, seconds):
        end = self.now + seconds
        while (wakeup := self.engine.next_wakeup()) is not None and max(wakeup, self.now) < end:
            self.now, before = max(wakeup, self.now), self.attempts
            for decision in self.engine.step(self.now, budget=1):
                self.carry_out(decision)
            self.now += (self.attempts - before) / self.speed
        self.now = max(self.now, end)

    def end(self, name):
        self.engine.apply(PodGone(key_of(self.pods.pop(name))))


def tenant(name, on, cpu="1"):
    return pod(name, cpu, nodeName=on, priority=1000, labels={"app": "web"})


def waiter(number, cpu="1", **fields):
    return pod(f"w{number}", cpu, **{"nodeSelector": FULL, **fields})


def gang_member(number):
    member = waiter(number, labels={"kueue.x-k8s.io/pod-group-name": f"g{number // 3}"})
    member["metadata"]["annotations"]["kueue.x-k8s.io/pod-group-total-count"] = "3"
    return member


BACKLOGS = {
    "older": waiter,
    "higher priority": lambda n: waiter(n, priority=100, preemptionPolicy="Never"),
    "all different": lambda n: waiter(
        n, f"{2000 - n}m", tolerations=[{"key": f"k{n}", "operator": "Exists"}]
    ),
    "many namespaces": lambda n: waiter(n, namespace=f"tenant-{n}"),
    "gangs": gang_member,
    "repelled": lambda n: waiter(n, "0", affinity=repelled(term("pool")), priority=100),
}


def pods_end_on_the_other_pool(world, tick):
    world.show(tenant(f"brief-{tick}", "free"))
    world.end(f"brief-{tick}")


def pods_end_on_its_own_pool(world, tick):
    there = [name for name in world.pods if world.node_of(name) == "full-0"]
    if there:
        world.end(there[0])
    if len(there) < 3:
        world.show(tenant(f"brief-{tick}", "full-0"))


def a_node_keeps_changing(world, tick):
    world.show(node("full-1", "4", labels={**FULL, "tick": str(tick)}))


CHURNS = pods_end_on_the_other_pool, pods_end_on_its_own_pool, a_node_keeps_changing


def wait_of_a_newcomer(world, churn):
    """Five changes a second, and after two seconds a pod that fits. Returns how long it waits, up to 5 s."""
    for tick in range(35):
        if tick == 10:
            world.show(pod("new", nodeSelector=FREE))
        churn(world, tick)
        world.work(0.2)
        if tick >= 10 and world.node_of("new"):
            break
    return (tick - 9) * 0.2


@pytest.mark.parametrize("churn", CHURNS)
@pytest.mark.parametrize("kind", BACKLOGS)
def test_a_new_pod_that_fits_is_served_whatever_the_backlog(monkeypatch, kind, churn):
    world = Busy(monkeypatch, *map(BACKLOGS[kind], range(BACKLOG)))
    assert wait_of_a_newcomer(world, churn) <= 2


@pytest.mark.parametrize("order", get_args(QueueOrder))
def test_a_new_pod_that_fits_is_served_under_every_order(monkeypatch, order):
    backlog = (waiter(n, priority=100) for n in range(BACKLOG))
    world = Busy(monkeypatch, policy(queue={"order": order}), *backlog)
    assert wait_of_a_newcomer(world, pods_end_on_its_own_pool) <= 2


@pytest.mark.parametrize("churn", CHURNS)
def test_a_new_pod_is_served_even_if_the_backlogs_attempts_are_very_slow(monkeypatch, churn):
    world = Busy(monkeypatch, *map(BACKLOGS["repelled"], range(BACKLOG)))
    world.speed = 20
    assert wait_of_a_newcomer(world, churn) <= 2


def test_room_on_another_pool_costs_the_backlog_no_attempt(monkeypatch):
    world = Busy(monkeypatch, *map(waiter, range(BACKLOG)))
    pods_end_on_the_other_pool(world, 0)
    assert world.run(60).attempts == 0


@pytest.mark.parametrize("kind", ["older", "higher priority", "many namespaces"])
def test_room_for_one_pod_costs_one_attempt_and_goes_to_the_oldest(monkeypatch, kind):
    world = Busy(monkeypatch, *map(BACKLOGS[kind], range(BACKLOG)))
    assert world.delete("old-0").run(60).attempts == 1
    assert world.node_of("w0") == "full-0"


def test_a_namesake_in_another_namespace_costs_a_repelled_backlog_no_attempt(monkeypatch):
    world = Busy(monkeypatch, *map(BACKLOGS["repelled"], range(20)))
    world.add(pod("namesake", namespace="other", labels={"app": "web"}, nodeName="free"))
    assert world.delete("namesake").run(60).attempts == 0


def test_a_gang_is_not_tried_until_there_are_seats_for_all_of_it(monkeypatch):
    world = Busy(monkeypatch, *map(gang_member, range(BACKLOG)))
    assert world.delete("old-0").delete("old-1").run(60).attempts == 0
    assert world.delete("old-2").run(60).attempts == 3
    assert [bind.pod.name for bind in world.all(Bind)] == ["w0", "w1", "w2"]


def test_freed_room_goes_to_the_first_in_rank_that_it_fits(monkeypatch):
    too_large = [waiter(n, "2", priority=100, preemptionPolicy="Never") for n in range(BACKLOG)]
    hungry = waiter("hungry", containers=[container("1", "1Ti")], priority=50)
    rivals = waiter("low"), waiter("middle", priority=10, namespace="other", preemptionPolicy="Never")
    world = Busy(monkeypatch, *too_large, hungry, *rivals)
    world.end("old-0")
    world.add(waiter("new")).run(60)
    assert [bind.pod.name for bind in world.all(Bind)] == ["wmiddle"]


def test_a_pod_that_was_just_rejected_still_goes_before_one_of_lower_priority(monkeypatch):
    world = Busy(monkeypatch, waiter("low"))
    world.add(waiter("high", priority=10, preemptionPolicy="Never")).delete("old-0").run(60)
    assert [bind.pod.name for bind in world.all(Bind)] == ["whigh"]


def test_a_backlog_that_a_rule_keeps_out_is_retried_at_a_bounded_rate_and_loses_no_wakeup(monkeypatch):
    world = Busy(monkeypatch, *map(BACKLOGS["repelled"], range(BACKLOG)))
    for tick in range(50):
        pods_end_on_the_other_pool(world, tick)
        world.run(0.2)
    # docs/internals/queue.md: 100 futile attempts and 50 reviews a second, after a first 300.
    assert world.attempts <= 300 + 150 * 11
    world.delete(*(f"old-{n}" for n in range(8))).run(10)
    assert len(world.all(Bind)) == 2 * 110


def test_every_message_catches_up_with_a_new_node(monkeypatch):
    world = Busy(monkeypatch, *map(waiter, range(BACKLOG)))
    world.add(node("extra")).run(BACKLOG / 50)
    assert all(world.why_pending(f"w{n}").startswith("0/4 nodes") for n in range(BACKLOG))


@pytest.mark.faults
def test_pods_with_a_limit_that_fit_nowhere_do_not_grow_the_timers():
    """The one with the earlier limit keeps the others' void timers from ever reaching the top of the heap."""
    nowhere = {"nodeSelector": {"zone": "grid"}, "cpu": "2"}
    day = Day([100] * len(DIP), node("n", "1", labels={"zone": "grid"}), task("early", "2h", **nowhere))
    day.add(*(task(f"p{n}", "8h", **nowhere) for n in range(60)))
    assert not day.all(Bind)
    for tick in range(40):
        day.add(node("other", labels={"tick": str(tick)})).run(1)
    assert len(day.engine._queue._timers) < 500


def test_more_room_repeats_no_search_whose_candidate_awaits_its_turn(monkeypatch):
    """Else pods that end faster than all scopes can be searched keep a younger pod from its turn."""
    world, tested = Busy(monkeypatch, *map(BACKLOGS["many namespaces"], range(BACKLOG))), []
    test = QuickFit.test
    monkeypatch.setattr(QuickFit, "test", lambda *arguments: tested.append(None) or test(*arguments))
    for number in range(8):
        world.end(f"old-{number}")
        [bind] = [each for each in world.engine.step(world.now, budget=1) if isinstance(each, Bind)]
        assert bind.pod.name == f"w{number}"
    assert len(tested) < 2 * BACKLOG
