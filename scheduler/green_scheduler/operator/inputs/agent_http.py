"""Fetches an agent's reply. Nothing that the other end sends is trusted."""

import asyncio
import ipaddress
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from urllib.parse import SplitResult, quote, urlsplit

import aiohttp
import httptools

from green_api import names

FAULTS = (aiohttp.ClientError, OSError, ValueError)

_TIMEOUT_SECONDS = 2.0
_LARGEST_REPLY = 1024 * 1024

Fetch = Callable[[], Awaitable[bytearray]]


def agent_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept-Encoding",),
        auto_decompress=False,
    )


def fetcher(session: aiohttp.ClientSession, url: str) -> Fetch:
    """Plain HTTP to an IP address, as to a DaemonSet's pod, bypasses aiohttp, at a third of the CPU."""
    url = url.strip().rstrip("/").removesuffix(names.READINGS_PATH) + names.READINGS_PATH
    url = url if "://" in url else f"http://{url}"
    try:
        parts = urlsplit(url)
        host, port = str(ipaddress.ip_address(parts.hostname or "")), parts.port or 80
    except ValueError:
        return partial(_through_aiohttp, session, url)
    if parts.scheme != "http" or parts.query or "@" in parts.netloc:
        return partial(_through_aiohttp, session, url)
    return partial(_directly, host, port, _request(parts))


def _request(url: SplitResult) -> bytes:
    """A large cluster has too many nodes to keep a socket for each."""
    return (
        f"GET {quote(url.path, '/%:')} HTTP/1.1\r\nHost: {url.netloc}\r\nConnection: close\r\n\r\n".encode()
    )


async def _through_aiohttp(session: aiohttp.ClientSession, url: str) -> bytearray:
    async with session.get(url, allow_redirects=False) as response:
        return await body_of(response)


async def body_of(response: aiohttp.ClientResponse) -> bytearray:
    _check_status(response.status)
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        _check_size(len(body))
    return body


async def _directly(host: str, port: int, request: bytes) -> bytearray:
    async with asyncio.timeout(_TIMEOUT_SECONDS):
        transport, reply = await asyncio.get_running_loop().create_connection(_Reply, host, port)
        try:
            transport.write(request)
            await reply.has_ended.wait()
        finally:
            transport.abort()
    return reply.body()


class _Reply(asyncio.Protocol):
    """The `on_…` methods are called by the parser."""

    def __init__(self) -> None:
        self.has_ended = asyncio.Event()
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._status, self._received, self._body = 0, 0, bytearray()

    def body(self) -> bytearray:
        """One that was cut short is no JSON, and is refused as such."""
        _check_size(self._received)
        if not self._status:
            raise ValueError("it does not answer in HTTP")
        _check_status(self._status)
        return self._body

    def data_received(self, data: bytes) -> None:
        self._received += len(data)  # headers too can be endless
        try:
            if self._parser and self._received <= _LARGEST_REPLY:
                self._parser.feed_data(data)
            else:
                self.has_ended.set()
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.has_ended.set()

    def connection_lost(self, error: Exception | None) -> None:
        self._parser = None  # it refers to us, and the cycle would keep the body until a collection
        self.has_ended.set()

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code() if self._parser else 0

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        if self._status >= HTTPStatus.OK:
            self.has_ended.set()


def _check_status(status: int) -> None:
    if status != HTTPStatus.OK:
        raise ValueError(f"it answers HTTP {status}")


def _check_size(size: int) -> None:
    if size > _LARGEST_REPLY:
        raise ValueError(f"its reply is over {_LARGEST_REPLY // 1024} KiB")
