"""A defect that one object or one controller meets is reported, and stops nothing else."""

import itertools

import msgspec
import pytest

from green_api.objects.pod import Pod
from green_scheduler.core.cache.cache import DisruptionBudgets
from green_scheduler.core.cache.capacity import Allocation
from green_scheduler.core.controllers.accounting.controller import AccountingController
from green_scheduler.core.controllers.deferral.controller import DeferralController
from green_scheduler.core.model.decisions import Fault, Hold
from green_scheduler.core.model.shape import Shape
from green_scheduler.core.plugins.strategies import Emissions
from green_scheduler.core.scheduling.ranking import Ranker
from tests.scheduler.builders import node, pod, thing
from tests.scheduler.world import World

CAUSE = "the scheduler failed on this pod: ZeroDivisionError: a defect"


class Faulty(World):
    expects_faults = True

    def faults(self):
        return [(each.where, each.key) for each in self.all(Fault)]

    def reason(self, name):
        hold = self.all(Hold, name)[-1]
        return hold.reason, hold.message


@pytest.fixture
def break_in(monkeypatch):
    def patch(owner, name, when=lambda *_: True):
        original = getattr(owner, name)

        def broken(*arguments):
            if when(*arguments):
                raise ZeroDivisionError("a defect")
            return original(*arguments)

        monkeypatch.setattr(owner, name, broken)

    return patch


def test_a_pod_for_which_the_strategy_raises_says_why_and_is_retried_ever_more_slowly(break_in, monkeypatch):
    tried = []
    break_in(Emissions, "score", lambda _, context: context.costs.cpus == 3 and not tried.append(context.now))
    world = Faulty(node("n"), pod("bad", "3"), pod("good"))
    assert (world.node_of("good"), world.reason("bad")) == ("n", ("SchedulerError", CAUSE))
    assert world.faults() == [("attempt", "default/bad")]
    for tick in range(20):
        world.add(node("n", labels={"tick": str(tick)})).run(10)
    assert [later - earlier for earlier, later in itertools.pairwise(tried)] == [1, 2, 4, 8, 16, 32, 60, 60]
    monkeypatch.undo()
    assert world.run(60).node_of("bad") == "n"


def test_a_gang_that_fails_halfway_through_its_trial_holds_no_room(break_in):
    break_in(Ranker, "rank", lambda _, state, subject, *__: subject.name == "m2")
    members = [pod(f"m{n}", labels={"kueue.x-k8s.io/pod-group-name": "g"}) for n in range(3)]
    for member in members:
        member["metadata"]["annotations"]["kueue.x-k8s.io/pod-group-total-count"] = "3"
    world = Faulty(node("n", "3"), *members)
    assert {world.reason(f"m{n}") for n in range(3)} == {("SchedulerError", CAUSE)}
    assert world.place(pod("whole", "3")) == "n"


def test_a_pod_that_cannot_be_read_says_why_or_still_takes_its_room(break_in):
    break_in(Shape, "of", lambda spec, _: spec.affinity is not None)
    odd = {"affinity": {"podAffinity": {}}}
    world = Faulty(
        node("n", "2"), pod("placed", nodeName="n", **odd), pod("waiting", **odd), pod("a"), pod("b")
    )
    assert world.reason("waiting") == ("SchedulerError", CAUSE)
    assert [world.node_of(name) for name in ("waiting", "a", "b")] == [None, "n", None]
    assert world.faults() == [("event", "default/placed"), ("event", "default/waiting")]
    del world.pods["waiting"]["spec"]["affinity"]
    assert world.delete("b", "placed").place(world.pods["waiting"]) == "n"


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (AccountingController, "pod_bound"),
        (AccountingController, "pod_gone"),
        (AccountingController, "node_changing"),
        (DeferralController, "pod_changed"),
        (DeferralController, "pod_gone"),
        (Allocation, "count"),
        (Allocation, "node_changed"),
    ],
)
def test_room_is_counted_rightly_whichever_listener_raises(break_in, owner, name):
    break_in(owner, name)
    world = Faulty(node("n", "1"), pod("a"), pod("b"))
    assert (world.node_of("a"), world.node_of("b")) == ("n", None)
    assert world.delete("a").node_of("b") == "n"
    assert world.faults()


def test_a_pod_that_the_rescue_cannot_judge_is_overdue(break_in):
    break_in(Shape, "of")
    world = Faulty()
    answer = world.engine.eligibility(
        msgspec.convert(pod("p", annotations={"max-delay": "8h"}), Pod), world.now
    )
    assert answer.is_overdue(world.now, lookahead=0)
    assert world.run().faults() == [("deferral", "default/p")]


def test_an_object_whose_event_raises_is_named(break_in):
    break_in(DisruptionBudgets, "set")
    world = Faulty(node("n"), thing("PodDisruptionBudget", "odd", "default"), pod("p"))
    assert (world.faults(), world.node_of("p")) == ([("event", "default/odd")], "n")


@pytest.mark.parametrize("name", ["step", "next_wakeup"])
def test_a_controller_that_keeps_raising_pauses_while_pods_are_placed(break_in, name):
    is_broken = True
    break_in(AccountingController, name, lambda *_: is_broken)
    world = Faulty(node("n"))
    for number in range(6):
        assert world.run(10).place(pod(f"p{number}")) == "n"
    # Pauses of 0.1 s to 3.2 s, and then of 5 s.
    assert world.faults() == [("accounting", "")] * 17
    is_broken = False
    assert world.run(60).engine.next_wakeup() is None
