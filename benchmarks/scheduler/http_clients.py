"""What the raw HTTP client saves: this process's CPU per request, beside aiohttp's for the same request.

A stand-in on loopback, in a process of its own, answers the Bindings over TLS and the agents' polls in plain
HTTP. The two clients take turns, so that a machine whose speed drifts treats them alike.
"""

import asyncio
import contextlib
import json
import multiprocessing
import re
import ssl
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import uvloop

from benchmarks.scheduler import rig
from green_api.kube import kinds
from green_api.kube.client import Client
from green_api.kube.credentials import Credentials
from green_scheduler.operator.inputs.agents import agent_session, fetcher
from green_scheduler.operator.leader.lease import LeaderClient
from green_sim.sandbox.control_plane import Authority
from green_sim.sandbox.processes import LOOPBACK

ROUNDS, REQUESTS, AT_ONCE = 7, 1000, 10
BINDING = {"metadata": {"name": "pod", "uid": "0" * 36}, "target": {"kind": "Node", "name": "node-0001"}}
BINDING_PATH = kinds.PODS.path("default/pod", "binding")
STATUS, READING = b" " * 100, b" " * 11_000  # as long as the real responses


async def answer(body, reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            length = re.search(rb"Content-Length: (\d+)", head)
            await reader.readexactly(int(length[1]) if length else 0)
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


def serve(certificate, ports):
    async def forever():
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(*certificate)
        api = await asyncio.start_server(partial(answer, STATUS), LOOPBACK, ssl=tls)
        agent = await asyncio.start_server(partial(answer, READING), LOOPBACK)
        ports.put([server.sockets[0].getsockname()[1] for server in (api, agent)])
        await asyncio.Future()

    uvloop.run(forever())


async def microseconds_of(request):
    began = time.process_time()
    for _ in range(REQUESTS // AT_ONCE):
        await asyncio.gather(*(request() for _ in range(AT_ONCE)))
    return 1e6 * (time.process_time() - began) / REQUESTS


async def compare(what, raw, through_aiohttp, targets):
    rounds = [(await microseconds_of(raw), await microseconds_of(through_aiohttp)) for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"{what}: {ours:.0f} µs of CPU with the raw client, and {theirs:.0f} µs with aiohttp")
    targets.check(f"{what}, aiohttp's CPU over the raw client's", theirs / ours, least=1.5)


async def measure(credentials, agent_url):
    targets, lease = rig.Targets(), SimpleNamespace(is_held=True)
    async with LeaderClient(credentials, "bench", lease) as raw, Client(credentials, "bench") as plain:
        binds = [partial(client.request, "POST", BINDING_PATH, BINDING) for client in (raw, plain)]
        await compare("a Binding", *binds, targets)
    async with agent_session() as session:
        # A URL with a query is one of those that go through aiohttp.
        polls = [fetcher(session, url) for url in (agent_url, f"{agent_url}/?")]
        await compare("an agent's poll", *polls, targets)
    return targets.exit_status()


def main():
    with tempfile.TemporaryDirectory() as folder:
        authority, ports = Authority(Path(folder)), multiprocessing.Queue()
        certificate = authority.issue("stand-in", addresses=[LOOPBACK])
        multiprocessing.Process(target=serve, args=(certificate, ports), daemon=True).start()
        api_port, agent_port = ports.get(timeout=30)
        cluster = {
            "server": f"https://{LOOPBACK}:{api_port}",
            "certificate-authority": str(authority.certificate),
        }
        config = {
            "current-context": "bench",
            "clusters": [{"name": "bench", "cluster": cluster}],
            "users": [{"name": "bench", "user": {"token": "x" * 900}}],
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
        }
        (kubeconfig := Path(folder, "kubeconfig")).write_text(json.dumps(config))
        return uvloop.run(measure(Credentials(str(kubeconfig)), f"http://{LOOPBACK}:{agent_port}"))


if __name__ == "__main__":
    sys.exit(main())
