"""What the framework promises to any plugin, shown with plugins that the product does not have."""

from typing import get_args

import pytest

from green_scheduler.core import engine
from green_scheduler.core.framework.cycle_state import ClusterEvent
from green_scheduler.core.framework.plugin import Admit, PreBind, PreBindError, PreBindWait, Reserve, Wait
from green_scheduler.core.model import events
from green_scheduler.core.model.decisions import Bind, Hold
from green_scheduler.core.model.reasons import Common
from tests.scheduler.builders import node, pod
from tests.scheduler.world import World

GO = ClusterEvent("go")


@pytest.fixture
def register(monkeypatch):
    return lambda *plugins: monkeypatch.setattr(engine, "REGISTRY", (*engine.REGISTRY, *plugins))


def gang(*names):
    members = [pod(name, labels={"kueue.x-k8s.io/pod-group-name": "g"}) for name in names]
    for member in members:
        member["metadata"]["annotations"]["kueue.x-k8s.io/pod-group-total-count"] = str(len(names))
    return members


def bound(world):
    return [each.pod.name for each in world.all(Bind)]


class Tickets(Reserve):
    def setup(self):
        self.held = set()

    def reserve(self, state, member, row):
        assert member.pod.name not in self.held
        self.held.add(member.pod.name)
        return f"ticket {len(self.held)}"

    def unreserve(self, pod):
        self.held.discard(pod.name)


class Door(Admit):
    is_open = False

    def admit(self, state):
        return None if self.is_open else Wait([GO], hold=("Queued", Common.QUOTED("the door is shut")))


class Preparation(PreBind):
    outcome = False

    def pre_bind(self, pods):
        return [PreBindWait(self.is_done, [GO], 60, Common.QUOTED("it took too long"))]

    def is_done(self):
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


def test_every_type_of_event_has_a_handler():
    handlers = World().engine._framework._handlers
    assert [kind for kind in get_args(events.Event) if not handlers[kind]] == [events.ObjectSeen]


def test_a_reservation_lasts_from_the_choice_of_a_node_until_the_outcome(register):
    register(Tickets)
    world = World(node("n", "3"), *map(pod, ("bound", "refused", "deleted")), confirms=False)
    first, refused, _ = world.all(Bind)
    assert "ticket 2" in refused.reserved
    assert world.part(Tickets).held == {"bound", "refused", "deleted"}

    world.confirm(first)
    world.engine.apply(events.BindFailed(refused.pod.key, refused.pod.uid, "no", is_blocked=True))
    assert world.delete("deleted").part(Tickets).held == set()


def test_a_gang_that_does_not_fit_keeps_nothing_that_it_reserved_on_trial(register):
    register(Tickets)
    world = World(node("n", "2"), *gang("a", "b", "c"), confirms=False)
    assert (bound(world), world.part(Tickets).held) == ([], set())
    assert world.add(node("m", "2")).run(1).part(Tickets).held == {"a", "b", "c"}


def test_a_pod_that_is_not_admitted_says_why_and_waits_for_the_event(register):
    register(Door)
    world = World(node("n"), pod("p"))
    assert world.why_pending("p") == "the door is shut"
    world.part(Door).is_open = True
    assert bound(world.run(3600)) == []
    world.part(Door).framework.announce([GO])
    assert bound(world.run()) == ["p"]


def test_a_gang_holds_its_nodes_through_pre_bind_and_is_then_bound_together(register):
    register(Preparation)
    world = World(node("n", "2"), *gang("a", "b"), pod("late"))
    assert (bound(world), "Insufficient cpu" in world.why_pending("late")) == ([], True)
    world.part(Preparation).outcome = True
    world.part(Preparation).framework.announce([GO])
    assert bound(world.run()) == ["a", "b"]


@pytest.mark.parametrize(
    ("outcome", "seconds", "why"),
    [(PreBindError(Common.QUOTED("lost")), 0, "lost"), (False, 60, "it took too long")],
)
def test_a_wait_that_fails_tells_the_whole_gang_why(register, outcome, seconds, why):
    register(Preparation)
    world = World(node("n", "2"), *gang("a", "b"))
    world.part(Preparation).outcome = outcome
    world.part(Preparation).framework.announce([GO])
    holds = {(each.pod.name, each.reason, each.message) for each in world.run(seconds).all(Hold)}
    assert (bound(world), holds) == ([], {("a", "SchedulerError", why), ("b", "SchedulerError", why)})


def test_a_decision_keeps_the_pod_as_it_was():
    world = World(node("n"), pod("p"))
    [bind] = world.all(Bind)
    assert (bind.pod.bound, world.engine.latest(bind.pod).bound) == (False, True)
    with pytest.raises(AttributeError):
        bind.pod.bound = True
