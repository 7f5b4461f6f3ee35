"""A provider on loopback that replays recorded answers, and steps that the tests of sources share."""

import asyncio
import contextlib
import json
import re
from datetime import datetime

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from green_scheduler.grid.source import SourceError
from green_sim.sandbox import processes
from tests.shared_data import shared_data

HOUR = 3600
DAY = 24 * HOUR


def recorded(name):
    """Some recordings keep the reply under `body`."""
    reply = json.loads(shared_data(f"api/{name}.json").read_text())
    return reply.get("body", reply) if isinstance(reply, dict) else reply


def moment(text):
    return datetime.fromisoformat(text).timestamp()


class Provider:
    """Answers by the last route whose pattern matches the end of the path, and else with 404."""

    def __init__(self):
        self.url = ""
        self.requests = []
        self._routes = []

    def serve(self, pattern, body=b"", status=200, headers=None):
        async def answer(_):
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            return web.Response(body=data, status=status, headers=headers)

        self.route(pattern, answer)

    def route(self, pattern, handler):
        self._routes.insert(0, (re.compile(f"{pattern}$"), handler))

    def asked(self, pattern):
        return [request for request in self.requests if re.search(f"{pattern}$", request.path)]

    async def handle(self, request):
        self.requests.append(request)
        for pattern, handler in self._routes:
            if pattern.search(request.path):
                return await handler(request)
        return web.Response(status=404)


@contextlib.asynccontextmanager
async def running_provider():
    provider = Provider()
    async with RawTestServer(provider.handle) as server:
        provider.url = f"http://{server.host}:{server.port}"
        yield provider


async def fault_of(source):
    with pytest.raises(SourceError) as caught:
        await source.poll()
    return caught.value.fault


@contextlib.asynccontextmanager
async def following(source):
    """The list that it publishes into."""
    results = []
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(source.follow(results.append))
        yield results
        task.cancel()


async def until(what, look):
    return await processes.until(what, look, seconds=20)
