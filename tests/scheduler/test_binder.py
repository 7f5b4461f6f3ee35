"""The binder and a real engine, against a stand-in for the API server that fails as a test says."""

import asyncio
import contextlib
import json
from collections import Counter

import pytest

from green_api.kube.client import NO_ANSWER, ApiError
from green_scheduler.core.model import decisions
from green_scheduler.core.model.events import NodeGone, PodGone
from green_scheduler.operator.writers import failures as write_failures
from green_scheduler.operator.writers import rate_limiter
from green_scheduler.operator.writers.binder import Binder
from green_scheduler.operator.writers.failures import FAILURES
from green_scheduler.rescue.requests import background
from green_sim.sandbox.processes import until
from tests.scheduler.builders import node, pod
from tests.scheduler.test_gangs import gang
from tests.scheduler.test_write_queue import POLICY, WEBHOOK_DOWN
from tests.scheduler.world import World


@pytest.fixture(autouse=True)
def quick_stalls(monkeypatch):
    monkeypatch.setattr(rate_limiter, "_STALL_SECONDS", 0.02)
    FAILURES.clear_all()


class Api:
    """`binding` and `status` take a pod's name, and give a refusal, "hangs", "slow" or None."""

    def __init__(self, world, binding, status=lambda name: None):
        self.world, self.binding, self.status = world, binding, status
        self.sent, self.dry_runs = Counter(), Counter()

    async def request(self, method, path, body):
        name, is_dry_run = body["metadata"]["name"], "dryRun" in path
        (self.dry_runs if is_dry_run else self.sent)[name] += 1
        await self._answer(self.binding(name))
        if not is_dry_run:
            self.world.pods[name]["spec"]["nodeName"] = body["target"]["name"]
            self.world.show(self.world.pods[name])

    async def patch(self, kind, key, *_):
        await self._answer(self.status(key.partition("/")[2]))

    async def get(self, kind, key):
        return json.dumps(self.world.pods[key.partition("/")[2]]).encode()

    async def _answer(self, fault):
        if fault == "hangs":
            await asyncio.Future()
        if fault == "slow":
            await asyncio.sleep(0.1)
        elif fault:
            raise ApiError(*fault)


@contextlib.asynccontextmanager
async def binding(api):
    async def loop():
        while True:
            world.now += 0.01
            for decision in world.engine.step(world.now, binder.room):
                world.decisions.append(decision)
                if isinstance(decision, decisions.Bind):
                    binder.send(decision)
                elif isinstance(decision, decisions.Bound | decisions.Ended):
                    binder.forget(decision.pod)
            await asyncio.sleep(0.001)

    world = api.world
    async with background() as tasks:
        binder = Binder(api, tasks, world.engine.apply, wake=lambda: None, engine=world.engine)
        tasks.create_task(binder.run())
        tasks.create_task(loop())
        yield


def show(world, *items):
    for item in items:
        world.show(item)
    return world


def explained(world):
    return {hold.pod.name for hold in world.all(decisions.Hold) if hold.reason == "SchedulerError"}


async def test_of_many_bindings_that_hang_few_are_sent_and_the_rest_give_back_their_room():
    bad = [pod(f"bad{number}", namespace="bad") for number in range(100)]
    world = show(World(node("n", cpu="100"), confirms=False), *bad, pod("large", cpu="60"))
    api = Api(world, lambda name: name.startswith("bad") and "hangs")

    async with binding(api):
        await until("the other tenant's pod", lambda: world.node_of("large"))
        await until("the reasons", lambda: len(explained(world)) == 100 - 32)

    assert api.sent.total() == 32 + 1


async def test_a_refused_binding_is_sent_again_only_after_a_dry_run_has_passed():
    world = show(World(node("n"), confirms=False), pod("p"))
    api = Api(world, lambda name: WEBHOOK_DOWN)

    async with binding(api):
        await until("two dry runs", lambda: api.dry_runs["p"] >= 2)
        assert (api.sent["p"], world.why_pending("p")) == (1, f"the Binding failed: {WEBHOOK_DOWN[1]}")
        show(world, pod("neighbour"))
        api.binding = lambda name: name == "p" and WEBHOOK_DOWN
        await until("a sound pod of the same namespace", lambda: world.node_of("neighbour"))
        api.binding = lambda name: None
        await until("the Binding", lambda: world.node_of("p"))

    assert (api.sent["p"], FAILURES.current()) == (2, [])


async def test_the_dry_runs_of_a_deleted_pod_end():
    world = show(World(node("n"), confirms=False), pod("p"))
    api = Api(world, lambda name: POLICY)

    async with binding(api):
        await until("a dry run", lambda: api.dry_runs["p"])
        world.engine.apply(PodGone("default/p"))
        await until("the failure to be forgotten", lambda: not FAILURES.current())


async def test_a_refused_gang_shares_one_dry_run_and_returns_whole():
    world = show(World(node("n", cpu="50"), confirms=False), *gang("g", 50))
    api = Api(world, lambda name: WEBHOOK_DOWN)

    async with binding(api):
        await until("every member's reason", lambda: len(explained(world)) == 50)
        assert len(api.dry_runs) < 10
        api.binding = lambda name: None
        await until("the gang", lambda: all(map(world.node_of, world.pods)))


async def test_a_lost_binding_keeps_its_room_while_it_cannot_be_voided_and_is_then_sent_again():
    world = show(World(node("n", cpu="1"), confirms=False), pod("p"), pod("rival"))
    answers = iter([(NO_ANSWER, "lost"), WEBHOOK_DOWN, WEBHOOK_DOWN, None])
    api = Api(world, lambda name: next(answers), status=lambda name: POLICY)

    async with binding(api):
        await until("the Binding", lambda: world.node_of("p"))

    assert api.sent == {"p": 4}


async def test_a_binding_whose_answer_is_lost_after_it_landed_is_neither_repeated_nor_undone():
    class LosesTheAnswer(Api):
        async def request(self, method, path, body):
            self.sent[name := body["metadata"]["name"]] += 1
            self.world.pods[name]["spec"]["nodeName"] = body["target"]["name"]  # and no watch shows it yet
            raise ApiError(NO_ANSWER, "lost")

        async def get(self, kind, key):
            reads.append(key)
            return await super().get(kind, key)

    world, reads = show(World(node("n", cpu="1"), confirms=False), pod("p"), pod("rival")), []
    api = LosesTheAnswer(world, None, status=lambda name: (409, "the object has been modified"))
    async with binding(api):
        await until("the pod to be read", lambda: reads)
        before = world.now
        await until("the engine's backoff to pass", lambda: world.now > before + 2)
    assert (api.sent, explained(world)) == ({"p": 1}, set())


async def test_a_binding_that_conflicts_is_sent_again_for_the_pods_new_version():
    class Versioned(Api):
        async def request(self, method, path, body):
            if body["metadata"]["resourceVersion"] != "7":
                self.world.pods["p"]["metadata"]["resourceVersion"] = "7"
                raise ApiError(409, "the object has been modified")
            await super().request(method, path, body)

    world = show(World(node("n"), confirms=False), pod("p"))
    async with binding(Versioned(world, lambda name: None)):
        await until("the Binding", lambda: world.node_of("p"))
    assert (len(world.all(decisions.Bind)), FAILURES.current()) == (1, [])


async def test_a_sound_pod_keeps_its_room_while_its_namespace_proves_itself():
    world = show(World(node("n", cpu="2"), confirms=False), pod("bad", namespace="bad"))
    api = Api(world, lambda name: name == "bad" and "hangs")

    async with binding(api):
        await until("the stall", lambda: FAILURES.has_any("bindings"))
        show(world, pod("first"), pod("second"))
        await until("a Binding", lambda: world.node_of("first"))

    assert [bind.pod.name for bind in world.all(decisions.Bind)] == ["bad", "first"]
    assert api.dry_runs == {"first": 1}


async def test_each_further_namespace_that_hangs_costs_one_dry_run_ahead_and_no_binding():
    bad = [
        pod(f"bad{team}-{number}", "1m", namespace=f"bad{team}") for team in range(20) for number in range(32)
    ]
    nodes = [node(f"n{number}") for number in range(7)]
    world = show(World(*nodes, confirms=False), *bad, pod("sound"))
    api = Api(world, lambda name: name.startswith("bad") and "hangs")

    async with binding(api):
        await until("the sound pod", lambda: world.node_of("sound"))

    assert api.sent.total() == 32 + 1


async def test_behind_a_webhook_that_hangs_but_fails_open_few_pods_need_a_dry_run_to_pass():
    world = show(World(node("a", cpu="100"), node("b", cpu="100"), confirms=False))
    show(world, *(pod(f"p{number}") for number in range(200)))
    api = Api(world, lambda name: "slow")

    async with binding(api):
        await until("every pod", lambda: all(map(world.node_of, world.pods)))

    assert api.sent.total() == 200
    assert len(api.dry_runs) < 200 - 32


async def test_bindings_that_keep_failing_with_503_are_shown_although_each_is_voided(monkeypatch):
    monkeypatch.setattr(write_failures, "_PASSING_SECONDS", 0.2)
    monkeypatch.setattr(rate_limiter, "_STALL_SECONDS", 60)
    api = Api(show(World(node("n"), confirms=False), pod("p")), lambda name: (503, "busy"))

    async with binding(api):
        [failing] = await until("the failure", FAILURES.current)

    assert (failing.lane, failing.cause) == ("bindings", "ServerError")
    assert api.sent["p"] > 1


@pytest.mark.parametrize(
    "change",
    [NodeGone("a"), node("a", unschedulable=True), node("a", taints=[{"key": "k", "effect": "NoSchedule"}])],
    ids=["deleted", "cordoned", "tainted"],
)
async def test_a_pod_that_is_refused_on_one_node_goes_to_another_once_that_node_is_closed(change):
    class RefusesNode(Api):
        async def request(self, method, path, body):
            if body["target"]["name"] == "a":
                raise ApiError(*POLICY)
            await super().request(method, path, body)

    world = show(World(node("a"), confirms=False), pod("p"))

    async with binding(RefusesNode(world, lambda name: None)):
        await until("the refusal", lambda: explained(world))
        world.show(node("b"))
        (world.engine.apply if isinstance(change, NodeGone) else world.show)(change)
        await until("the other node", lambda: world.node_of("p") == "b")


async def test_a_late_failure_of_a_volumes_write_frees_no_room_of_a_later_binding(monkeypatch):
    world = World(node("n"), pod("p"), confirms=False)
    [bind], may_fail, failed, applied = world.all(decisions.Bind), asyncio.Event(), asyncio.Event(), []

    async def prepare(*_):
        await may_fail.wait()
        failed.set()
        raise ApiError(*WEBHOOK_DOWN)

    monkeypatch.setattr(Binder, "_prepare", prepare)
    monkeypatch.setattr(rate_limiter, "_STALL_SECONDS", 60)
    api = Api(world, lambda name: "hangs")
    async with background() as tasks:
        binder = Binder(api, tasks, applied.append, wake=lambda: None, engine=world.engine)
        tasks.create_task(binder.run())
        binder.send(decisions.PrepareVolumes(bind.pod, ("a write",)))
        binder.send(bind)
        await until("the Binding", lambda: api.sent)
        may_fail.set()
        await failed.wait()

    assert applied == []
