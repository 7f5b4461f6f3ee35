"""Fetches an agent's reply. Nothing that the other end sends is trusted."""

import ipaddress
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from urllib.parse import quote, urlsplit

import aiohttp

from green_api import names
from green_api.kube.transport import get_once

FAULTS = (aiohttp.ClientError, OSError, ValueError)

_TIMEOUT_SECONDS = 2.0
_LARGEST_REPLY = 1024 * 1024

Fetch = Callable[[], Awaitable[bytes | bytearray]]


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
    return partial(_directly, host, port, quote(parts.path, "/%:"))


async def _through_aiohttp(session: aiohttp.ClientSession, url: str) -> bytearray:
    async with session.get(url, allow_redirects=False) as response:
        return await body_of(response)


async def body_of(response: aiohttp.ClientResponse) -> bytearray:
    _check_status(response.status)
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > _LARGEST_REPLY:
            raise ValueError(f"its reply is over {_LARGEST_REPLY // 1024} KiB")
    return body


async def _directly(host: str, port: int, path: str) -> bytes:
    """Each poll opens a connection, since a large cluster has too many nodes to keep a socket for each."""
    response = await get_once(host, port, path, seconds=_TIMEOUT_SECONDS, max_bytes=_LARGEST_REPLY)
    _check_status(response.status)
    return response.body


def _check_status(status: int) -> None:
    if status != HTTPStatus.OK:
        raise ValueError(f"it answers HTTP {status}")
