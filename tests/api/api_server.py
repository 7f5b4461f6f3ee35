"""A mock API server on loopback. It keeps objects in memory, and lists, watches and updates them.

Like the real one, it gives every change the next resource version, and refuses an update of an older one.
"""

import asyncio
import contextlib
import json

from aiohttp import web
from aiohttp.test_utils import TestServer

from green_api.kube.client import Client
from green_api.kube.credentials import Credentials
from tests.api.kubeconfigs import write_kubeconfig


def status(code, message="injected"):
    return web.json_response({"kind": "Status", "code": code, "message": message}, status=code)


class ApiServer:
    """`intercept` may answer a request in its place. Objects are kept by the path of their collection."""

    def __init__(self):
        self.objects, self.requests, self.version = {}, [], 1
        self.intercept = lambda request: None
        self.page_size = 500
        self._events, self._oldest, self._streams = [], 0, []

    def put(self, path, name, **fields):
        item = fields | {"metadata": fields.get("metadata", {}) | {"name": name}}
        collection = self.objects.setdefault(path, {})
        event_type = "MODIFIED" if name in collection else "ADDED"
        collection[name] = self._record(path, event_type, item)
        return collection[name]

    def delete(self, path, name):
        self._record(path, "DELETED", self.objects[path].pop(name))

    def silence_watches(self):
        """The open watches stay open, and send nothing more."""
        for stream in self._streams:
            stream["is_silent"] = True

    def compact(self):
        """Forgets the history, as etcd does, and ends the open watches."""
        self._oldest = self.version
        self.end_watches()

    def end_watches(self):
        for stream in self._streams:
            stream["ends"] = 0

    def lists(self, path):
        return [query for _, asked, query in self.requests if asked == path and "watch" not in query]

    def _record(self, path, event_type, item):
        self.version += 1
        item = item | {"metadata": item["metadata"] | {"resourceVersion": str(self.version)}}
        self._events.append((self.version, path, {"type": event_type, "object": item}))
        return item

    async def handle(self, request):
        self.requests.append((request.method, request.path, dict(request.query)))
        if (answer := self.intercept(request)) is not None:
            return await answer if asyncio.iscoroutine(answer) else answer
        return await self.serve(request)

    async def serve(self, request):
        if "watch" in request.query:
            return await self._watch(request)
        if "limit" in request.query:
            return self._list(request)
        if request.method == "POST":
            body = await request.json()
            if (name := body["metadata"]["name"]) in self.objects.get(request.path, {}):
                return status(409, "already exists")
            return web.json_response(self.put(request.path, name, **body))
        body = await request.json() if request.method == "PUT" else None
        path, _, name = request.path.rpartition("/")
        if (found := self.objects.get(path, {}).get(name)) is None:
            return status(404, "not found")
        if body and body["metadata"]["resourceVersion"] != found["metadata"]["resourceVersion"]:
            return status(409, "the object has been modified")
        return web.json_response(self.put(path, name, **body) if body else found)

    def _list(self, request):
        """The token of a later page holds the rest of the snapshot."""
        token = request.query.get("continue")
        version, items = (
            json.loads(token) if token else (self.version, [*self.objects.get(request.path, {}).values()])
        )
        size = min(int(request.query["limit"]) or len(items), self.page_size)
        rest = json.dumps([version, items[size:]]) if items[size:] else ""
        metadata = {"resourceVersion": str(version), "continue": rest}
        return web.json_response({"metadata": metadata, "items": items[:size]})

    async def _watch(self, request):
        since, loop = int(request.query["resourceVersion"]), asyncio.get_running_loop()
        if since < self._oldest:
            return status(410, "too old resource version")
        self._streams.append(stream := {"ends": loop.time() + int(request.query["timeoutSeconds"])})
        response = web.StreamResponse()
        await response.prepare(request)
        while loop.time() < stream["ends"]:
            for version, path, event in self._events:
                if version > since and path == request.path and "is_silent" not in stream:
                    since = version
                    await response.write(json.dumps(event).encode() + b"\n")
            await asyncio.sleep(0.005)
        return response


@contextlib.asynccontextmanager
async def api_server(folder):
    """Gives the server, and a client for it."""
    api, app = ApiServer(), web.Application()
    app.router.add_route("*", "/{path:.*}", api.handle)
    server = TestServer(app, host="127.0.0.1")
    await server.start_server(shutdown_timeout=0.01, access_log=None)
    kubeconfig = write_kubeconfig(folder / "kubeconfig", {"server": str(server.make_url(""))})
    async with server, Client(Credentials(kubeconfig), "tests") as client:
        yield api, client


@contextlib.asynccontextmanager
async def running(coroutine):
    """Runs it beside the block, and raises what it raised."""
    task = asyncio.create_task(coroutine)
    try:
        yield task
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
