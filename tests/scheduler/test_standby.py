"""A standby's cache, and a whole replica that takes over, against a mock API server."""

import asyncio

import msgspec
import pytest

from green_api import names
from green_api.kube import kinds
from green_api.objects.pod import Pod
from green_api.program import Address
from green_scheduler.core.model.events import DeviceClaimsListing, PodGone
from green_scheduler.operator import loop
from green_scheduler.operator.inputs.configuration import Configuration
from green_scheduler.operator.inputs.watches import ClusterCache
from green_scheduler.operator.leader import lease as leases
from green_scheduler.operator.leader.elector import LeaderElector
from green_sim.sandbox.processes import until
from tests.api.api_server import api_server, running
from tests.scheduler.builders import node, pod

PODS, NODES = kinds.PODS.path(), kinds.NODES.path()
LEASES, CONFIG_MAPS = kinds.LEASES.path("ns/"), kinds.CONFIG_MAPS.path("ns/")


@pytest.fixture
async def api(tmp_path):
    """It has no ended pods, and knows no other selector."""

    def no_ended_pods(request):
        if "!=Pending" in request.query.get("fieldSelector", ""):
            return api.serve(request.clone(rel_url=request.rel_url.with_path("/none", keep_query=True)))
        return None

    async with api_server(tmp_path) as (api, client):
        api.client, api.intercept = client, no_ended_pods
        yield api


def put(api, manifest):
    return api.put(
        PODS if "containers" in manifest["spec"] else NODES, manifest["metadata"]["name"], **manifest
    )


async def test_a_replay_gives_each_object_once_in_its_latest_state_and_then_every_change(api):
    heard, stored = [], [put(api, pod(f"p{number}", labels={"n": str(number)})) for number in range(200)]

    def apply(event):
        heard.append(event)
        if len(heard) == 2:  # These arrive while the replay is under way.
            api.delete(PODS, "p0")
            api.delete(PODS, "p198")
            stored[199] = put(api, pod("p199", labels={"n": "changed"}))
            for event_type, item in (
                ("DELETED", stored[0]),
                ("DELETED", stored[198]),
                ("MODIFIED", stored[199]),
            ):
                cache.watches[-1]._handle(msgspec.json.encode({"type": event_type, "object": item}))

    async def work():
        nonlocal cache
        async with asyncio.TaskGroup() as tasks:
            cache = ClusterCache(api.client, tasks, lambda: None)
            await cache.fill()
            await cache.feed(apply)
            put(api, pod("later"))

    cache = None
    async with running(work()):
        await until("the later pod", lambda: len(heard) > 201)
    first, *others = (msgspec.convert(each, Pod) for each in stored[:198] + stored[199:])
    assert heard[:-1] == [DeviceClaimsListing("complete"), first, PodGone("default/p0"), *others]
    assert heard[-1].metadata.name == "later"


class Replica:
    """A standby behind a leader that the test plays. Its lease is overdue after 0.1 s."""

    def __init__(self, api, monkeypatch):
        self.api, self.loads, load = api, 0, loop.Scheduler.load
        for name, seconds in {
            "_POLL_SECONDS": 0.01,
            "_RENEW_SECONDS": 0.05,
            "_OVERDUE_SECONDS": 0.05,
        }.items():
            monkeypatch.setattr(leases, name, seconds)

        async def counted(scheduler, cache):
            await load(scheduler, cache)
            self.loads += 1

        monkeypatch.setattr(loop.Scheduler, "load", counted)
        monkeypatch.setattr(loop.Scaling, "run", lambda _: asyncio.sleep(0))  # kopf would need API discovery
        configuration = Configuration(api.client, "green", "ns")
        configuration.synced.set()
        self.elector = LeaderElector(api.client, configuration, "green", "ns", Address("", 0))
        self.renew()

    def renew(self, seconds=3600):
        spec = {"holderIdentity": "old", "leaseDurationSeconds": seconds, "renewTime": str(self.api.version)}
        self.api.put(LEASES, "green-scheduler", spec=spec)

    def writes(self):
        return [path for method, path, _ in self.api.requests if method != "GET" and "leases" not in path]

    def pod_lists(self):
        return [query for query in self.api.lists(PODS) if "fieldSelector" in query]

    async def until_loaded(self, times):
        await until("a scheduler to be built", lambda: self.loads >= times, 20)

    async def until_binding(self):
        return await until("a Binding", lambda: [path for path in self.writes() if "binding" in path], 20)


@pytest.fixture
async def replica(api, monkeypatch):
    put(api, node("n", cpu="2"))
    put(api, pod("waiting"))
    replica = Replica(api, monkeypatch)
    async with running(replica.elector.run()):
        await replica.until_loaded(1)
        yield replica


async def test_it_writes_nothing_through_a_false_alarm_and_takes_over_without_listing_again(replica):
    replica.renew(seconds=2)
    await replica.until_loaded(2)
    assert (replica.writes(), replica.elector.why_not_ready()) == ([], None)
    assert await replica.until_binding() == [kinds.PODS.path("default/waiting", "binding")]
    assert (replica.loads, len(replica.pod_lists()), len(replica.api.lists(NODES))) == (2, 2, 1)


async def test_a_binding_that_its_watch_has_missed_is_heard_of_before_it_binds(api, replica):
    await until(
        "the watches", lambda: sum(path == PODS and "watch" in query for _, path, query in api.requests) > 1
    )
    api.silence_watches()
    put(api, pod("waiting", nodeName="n"))
    put(api, pod("next"))
    replica.renew(seconds=0)
    assert await replica.until_binding() == [kinds.PODS.path("default/next", "binding")]


async def test_a_checkpoint_that_is_stored_after_it_was_read_is_read_again(api, replica):
    replica.renew(seconds=2)
    await replica.until_loaded(2)
    api.put(CONFIG_MAPS, "green-books-a0", metadata={"labels": {names.STORE: "books"}})
    await replica.until_binding()
    assert replica.loads == 3
