"""A dead, slow or babbling agent delays no pod."""

import asyncio
import json

import pytest
from aiohttp import web

from e2e.steps import add_bare_nodes, cpus_of, events_of, node_of, place, until_event
from green_api import names
from green_api.program import Address, serving
from green_sim.hardware.makes import INTEL
from green_sim.sandbox.manifests import node, pod
from green_sim.sandbox.processes import LOOPBACK, free_port


def answering(body, status=200):
    async def answer(_):
        return web.Response(body=body, status=status)

    return answer


def reading(**changes):
    cpus = [{"id": 0, "temperatureCelsius": 40, "temperatureScope": "core"}]
    return json.dumps({"node": "n1", "time": "2030-01-01T00:00:00Z", "epoch": "1", "cpus": cpus} | changes)


async def never_ending(request):
    response = web.StreamResponse()
    await response.prepare(request)
    while True:
        await response.write(b" " * 65536)


async def until_agents(cluster, state, count=1):
    async def counted():
        return await cluster.scheduler.metric("green_scheduler_agents", state=state) == count

    await cluster.until(f"{count} {state} agent(s)", counted)


async def assert_placed_at_first_try(cluster, name):
    bound = await place(cluster, pod(name))
    assert (node_of(bound), cpus_of(bound)) == ("n1", set())
    await until_event(cluster, name, reason="Scheduled")
    assert [event["reason"] for event in await events_of(cluster, name)] == ["Scheduled"]


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(answering(b"\xff\xfe<html>"), id="not JSON"),
        pytest.param(answering("[]"), id="not a reading"),
        pytest.param(answering(reading(), status=500), id="an error"),
        pytest.param(answering(reading(node="n2")), id="another node's reading"),
        pytest.param(answering(reading(cpus=[{"id": 0, "temperatureCelsius": 1e9}])), id="absurd"),
        pytest.param(never_ending, id="endless"),
    ],
)
async def test_a_babbling_agent(cluster, answer):
    port = free_port()
    async with serving(Address(LOOPBACK, port), [web.get(names.READINGS_PATH, answer)]):
        await add_bare_nodes(cluster, node("n1", cpus=4, agent_url=f"http://{LOOPBACK}:{port}"))
        await until_agents(cluster, "failing")

        await assert_placed_at_first_try(cluster, "batch")


async def test_an_agent_that_never_answers(cluster):
    callers = []
    async with await asyncio.start_server(lambda _, writer: callers.append(writer), LOOPBACK) as server:
        url = f"http://{LOOPBACK}:{server.sockets[0].getsockname()[1]}"
        await add_bare_nodes(cluster, node("n1", cpus=4, agent_url=url))

        await assert_placed_at_first_try(cluster, "while-it-hangs")
        await until_agents(cluster, "failing")
        await assert_placed_at_first_try(cluster, "after-the-timeout")

        assert callers
        for writer in callers:
            writer.close()


async def test_an_agent_that_dies_and_comes_back(cluster):
    await cluster.add_node("n1", INTEL)
    await cluster.until_agents_heard()
    agent = cluster.nodes["n1"].agent

    agent.process.kill()
    await until_agents(cluster, "failing")
    await assert_placed_at_first_try(cluster, "while-it-is-dead")

    await agent.restart()
    await cluster.until_agents_heard()
    assert len(cpus_of(await place(cluster, pod("once-it-is-back")))) == 1
