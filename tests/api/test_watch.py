"""The watch, against a mock API server."""

import asyncio
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from green_agent.cluster import Cluster
from green_agent.pods import NodePods
from green_api.kube import kinds, watch
from green_api.kube.watch import Watch
from green_api.objects.node import Node
from green_sim.sandbox.processes import until
from tests.api.api_server import api_server, running, status
from tests.api.kubeconfigs import write_kubeconfig

NODES = kinds.NODES.path()


@pytest.fixture(autouse=True)
def quick_relists(monkeypatch):
    monkeypatch.setattr(watch, "_RELIST_SECONDS", 0)
    monkeypatch.setattr(watch, "_ABSENT_KIND_SECONDS", 0.01)


@pytest.fixture
async def api(tmp_path):
    """Has the nodes a, b and c. `heard` gets the name of each that changes, or `-name` if it is deleted."""
    async with api_server(tmp_path) as (api, client):
        api.heard = []
        changed, deleted = (
            (lambda node: api.heard.append(node.metadata.name)),
            lambda key: api.heard.append(f"-{key}"),
        )
        api.watch = lambda **options: Watch(client, kinds.NODES, Node, changed, deleted, **options)
        for name in "abc":
            api.put(NODES, name)
        yield api


async def until_heard(api, expected):
    await until(expected, lambda: len(api.heard) >= len(expected.split()), 10)
    assert api.heard == expected.split()


async def until_watching(api):
    await until("a watch", lambda: any("watch" in query for *_, query in api.requests), 10)


async def test_it_lists_in_pages_and_then_hands_over_each_change_in_order(api):
    api.page_size = 2
    async with running(api.watch().run()):
        await until_heard(api, "a b c")
        api.put(NODES, "d")
        api.delete(NODES, "a")
        api.put(NODES, "b")
        await until_heard(api, "a b c d -a b")
    assert len(api.lists(NODES)) == 2


async def test_after_a_410_only_what_changed_in_the_gap_is_handed_over(api):
    async with running(api.watch().run()):
        await until_watching(api)
        api.silence_watches()
        api.delete(NODES, "a")
        api.put(NODES, "c")
        api.compact()
        await until_heard(api, "a b c c -a")


async def test_a_lists_later_page_does_not_undo_a_change_that_came_meanwhile(api):
    async def held_back(request):
        api.delete(NODES, "c")
        await until_heard(api, "a b c -c")
        return await api.serve(request)

    api.page_size, nodes = 2, api.watch()
    await nodes.sync()
    api.intercept = lambda request: held_back(request) if request.query.get("continue") else None
    await nodes.sync()
    assert api.heard == ["a", "b", "c", "-c"]


async def test_the_objects_that_are_last_come_at_the_end_of_a_list(api):
    await api.watch(last=lambda node: node.metadata.name == "a").sync()
    assert api.heard == ["b", "c", "a"]


@pytest.mark.parametrize(
    "answer",
    [lambda: status(503), lambda: status(429), lambda: web.Response(text="garbled\n"), web.Response],
    ids=["503", "429", "garbled", "ends at once"],
)
async def test_it_resumes_after_a_fault_without_a_new_list_and_logs_the_fault_once(api, answer, caplog):
    api.intercept, nodes = lambda request: answer() if "watch" in request.query else None, api.watch()
    async with running(nodes.run()):
        await until("a fault", lambda: nodes.fault, 10)
        api.put(NODES, "d")
        api.intercept = lambda request: None
        await until_heard(api, "a b c d")
    assert (len(api.lists(NODES)), nodes.fault, len(caplog.records)) == (1, None, 1)


async def test_an_object_that_does_not_fit_its_model_is_skipped(api, caplog):
    async with running(api.watch().run()):
        await until_heard(api, "a b c")
        api.put(NODES, "odd", spec={"unschedulable": "perhaps"})
        api.put(NODES, "d")
        await until_heard(api, "a b c d")
    assert "which we cannot read" in caplog.text


async def test_an_optional_kind_is_empty_while_its_crd_is_absent(api):
    api.intercept, nodes = lambda request: status(404), api.watch(optional=True)
    async with running(nodes.run()):
        await nodes.synced.wait()
        assert api.heard == []
        api.intercept = lambda request: None
        await until_heard(api, "a b c")


@pytest.mark.parametrize("has_last_change", [True, False], ids=["busy", "quiet"])
async def test_catching_up_brings_what_a_silent_watch_has_missed(api, has_last_change):
    nodes = api.watch()
    async with running(nodes.run()):
        await until_watching(api)
        api.silence_watches()
        api.put(NODES, "missed")
        if not has_last_change:
            api.put(kinds.PODS.path(), "of-another-kind")  # so no node will reach the cluster's version
        await asyncio.wait_for(nodes.catch_up(), 10)
        assert api.heard == ["a", "b", "c", "missed"]


async def test_catching_up_does_not_end_while_the_watch_fails(api):
    nodes = api.watch()
    async with running(nodes.run()):
        await until_watching(api)
        api.silence_watches()
        api.put(NODES, "missed")
        api.intercept, asked = (
            lambda request: status(503) if "watch" in request.query else None,
            len(api.requests),
        )
        async with running(nodes.catch_up()) as catching_up:
            await until("two failed watches", lambda: len(api.requests) >= asked + 3, 10)
            assert not catching_up.done()


async def test_the_agents_lists_come_from_the_cache_and_never_go_back_in_time(tmp_path):
    """The rules are those of client-go's reflector."""
    lists = {"pods": [], "nodes": []}
    endings = [(410, "too old resource version"), (504, "Too large resource version")]

    async def serve(request):
        kind, query = request.match_info["kind"], request.query
        if "watch" not in query:
            lists[kind].append((query.get("resourceVersion"), query["limit"]))
            return web.json_response({"metadata": {"resourceVersion": "7"}})
        if kind == "nodes" or not endings:
            await asyncio.Future()
        code, message = endings.pop(0)
        return web.json_response({"message": message}, status=code)

    app = web.Application()
    app.router.add_get("/api/v1/{kind}", serve)
    async with TestServer(app, host="127.0.0.1") as server:
        kubeconfig = write_kubeconfig(tmp_path / "config", {"server": str(server.make_url(""))})
        task = asyncio.create_task(Cluster(kubeconfig, "n1", NodePods()).run())
        await until("three lists", lambda: len(lists["pods"]) == 3 and lists["nodes"])
        task.cancel()
        await asyncio.wait([task])
    assert lists == {"pods": [("0", "0"), ("7", "0"), (None, "500")], "nodes": [("0", "0")]}


async def test_an_object_that_is_nested_too_deeply_for_python_is_still_handed_over(api, monkeypatch):
    encode, deep = json.JSONEncoder.encode, '[{"a]\\"":' * 2500 + "1" + "}]" * 2500
    monkeypatch.setattr(json.JSONEncoder, "encode", lambda *args: encode(*args).replace('"DEEP"', deep))
    api.put(NODES, "listed", parameters="DEEP")
    async with running(api.watch().run()):
        await until_heard(api, "a b c listed")
        api.put(NODES, "watched", parameters="DEEP")
        api.put(NODES, "next")
        await until_heard(api, "a b c listed watched next")
