"""The connection pool against a loopback server that answers in each way that HTTP allows, and in others."""

import asyncio
import contextlib
import gc
from types import SimpleNamespace

import pytest

from green_api.kube.credentials import Identity
from green_scheduler.operator import transport
from green_scheduler.operator.transport import ConnectionPool, _Connection
from green_sim.sandbox.processes import until


@contextlib.asynccontextmanager
async def pool_for(reply, *, hangs_up):
    connections, requests = [], []

    async def serve(reader, writer):
        connections.append(writer)
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                requests.append(await reader.readuntil(b"{}"))
                writer.write(reply)
                if hangs_up:
                    return

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/prefix"
        with contextlib.closing(ConnectionPool(url, None, "test")) as pool:
            yield (
                lambda: pool.send(
                    "POST",
                    "/things",
                    b"{}",
                    "application/json",
                    Identity((("Authorization", "Bearer t"),), None),
                ),
                connections,
                requests,
            )


@pytest.mark.parametrize(
    ("reply", "hangs_up"),
    [
        (b"HTTP/1.1 429 Slow\r\nretry-after: 3\r\nContent-Length: 4\r\n\r\nbody", False),
        (
            b"HTTP/1.1 429 Slow\r\nRetry-After: 3\r\nTransfer-Encoding: chunked\r\n\r\n"
            b"1\r\nb\r\n3\r\nody\r\n0\r\n\r\n",
            False,
        ),
        (b"HTTP/1.1 429 Slow\r\nRetry-After: 3\r\nConnection: close\r\nContent-Length: 4\r\n\r\nbody", True),
        (b"HTTP/1.0 429 Slow\r\nRetry-After: 3\r\n\r\nbody", True),
    ],
)
async def test_a_connection_is_used_again_only_if_the_server_keeps_it(reply, hangs_up):
    async with pool_for(reply, hangs_up=hangs_up) as (send, connections, requests):
        assert [await send(), await send()] == [(429, b"body", "3")] * 2
        assert len(connections) == (2 if hangs_up else 1)
        assert requests[0].startswith(b"POST /prefix/things HTTP/1.1\r\n")
        assert b"\r\nAuthorization: Bearer t\r\n" in requests[0]


@pytest.mark.parametrize("reply", [b"", b"HTTP/1.1 20", b"nonsense\r\n\r\n"])
async def test_a_write_that_gets_no_answer_is_not_repeated(reply):
    async with pool_for(reply, hangs_up=True) as (send, _, requests):
        with pytest.raises(ConnectionError):
            await send()
        assert len(requests) == 1


async def test_a_write_whose_response_never_ends_times_out(monkeypatch):
    monkeypatch.setattr(transport, "RESPONSE_SECONDS", 0.02)
    async with pool_for(b"HTTP/1.1 20", hangs_up=False) as (send, _, _):
        with pytest.raises(TimeoutError):
            await send()


async def test_a_trickle_of_writes_does_not_keep_the_connections_of_a_burst(monkeypatch):
    now = 0
    monkeypatch.setattr(transport, "time", SimpleNamespace(monotonic=lambda: now))
    reply = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
    async with pool_for(reply, hangs_up=False) as (send, connections, _):
        await asyncio.gather(*(send() for _ in range(20)))
        for _ in range(60):
            now += 1
            await send()
        assert len(connections) == 20
        await until(
            "all but one to close", lambda: sum(not each.is_closing() for each in connections) == 1, 10
        )


async def test_closed_connections_are_freed_without_the_collector():
    reply = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
    gc.collect()
    gc.disable()
    try:
        async with pool_for(reply, hangs_up=True) as (send, _, _):
            before = sum(type(each) is _Connection for each in gc.get_objects())
            for _ in range(10):
                await send()
            assert sum(type(each) is _Connection for each in gc.get_objects()) <= before + 2
    finally:
        gc.enable()
