"""Requests to a provider that may be dead, slow, wrong or hostile. Each fails only by SourceError."""

import asyncio
import contextlib
import os
import re
import socket
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

import aiohttp
import msgspec
from aiohttp.abc import AbstractResolver, ResolveResult

from green_scheduler.grid.budget import Budget
from green_scheduler.grid.redaction import Redactor
from green_scheduler.grid.source import SourceError

TIMEOUT_SECONDS = 10.0
_LARGEST_BYTES = 1024 * 1024
_MAX_ITEMS = 30_000  # counted by their commas: to decode more would hold up the scheduler
_MAX_RETRY_AFTER_SECONDS = 3600.0
_HOST = re.compile(r"(^|@)(\[[^]]*]|[^/:@]+)(:[0-9]+)?(/|$)")
_REASONS = {401: "Unauthorized", 403: "Forbidden", 404: "NotFound", 429: "RateLimited"}
# No compression, so that the size limit is one on memory too.
_HEADERS = {"Accept": "application/json", "Accept-Encoding": "identity", "User-Agent": "green-scheduler"}


class _Detail(msgspec.Struct):
    message: str = ""

    def __str__(self) -> str:
        return self.message


class _Problem(msgspec.Struct):
    """One of the faults that FastAPI, which serves Energy-Charts, finds in a request."""

    msg: str = ""


class _Complaint(msgspec.Struct):
    error: str | _Detail | None = None
    message: str | None = None
    title: str | None = None
    detail: str | list[_Problem] | None = None

    def __str__(self) -> str:
        details = [each.msg for each in self.detail] if isinstance(self.detail, list) else [self.detail]
        return ": ".join(filter(None, (str(self.error or ""), self.title, self.message, *details)))


class _OwnResolver(AbstractResolver):
    """Looks names up in a thread of its own.

    The event loop has only a few threads for that, and a lookup cannot be cancelled. So two zones whose name
    servers are silent would hold up the requests of all the others.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(max_workers=1)

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        lookup = self._thread.submit(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        return [
            ResolveResult(hostname=host, host=str(address[0]), port=port, family=kind, proto=proto, flags=0)
            for kind, _, proto, _, address in await asyncio.wrap_future(lookup)
        ]

    async def close(self) -> None:
        """The thread ends by itself when its source is dropped."""


class Http:
    def __init__(self, base: str, budget: Budget) -> None:
        self.budget = budget
        self.redactor = Redactor()
        self._resolver = _OwnResolver()
        self._headers = dict(_HEADERS)
        self._base = address_of(base)
        self._host = self._base.partition("://")[2].partition("/")[0]
        if userinfo := _split_at_host(base.partition("://")[2])[0]:
            username, _, password = map(unquote, userinfo.partition(":"))
            self._headers["Authorization"] = self.redactor.basic("userinfo", username, password)

    async def get(
        self, path: str, model: Any, params: Mapping[str, str] = {}, headers: Mapping[str, str] = {}
    ) -> Any:
        """The JSON answer as a `model`. "No content" reads as an empty list."""
        await self.budget.spend()
        async with self._open(path, params, headers) as response:
            if retry_after := response.headers.get("Retry-After"):
                self.budget.pause(_seconds_in(retry_after))
            body = b"[]" if response.status == HTTPStatus.NO_CONTENT else await self._read(response)
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise self._refusal(response.status, body)
        try:
            return msgspec.json.decode(body, type=model)
        except (ValueError, RecursionError) as error:
            why = self._complaint(body) or self.redactor.quote(str(error))
            raise SourceError("Unreadable", f"the answer from {self._host} is not data: {why}") from None

    @contextlib.asynccontextmanager
    async def _open(
        self, path: str, params: Mapping[str, str], headers: Mapping[str, str]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Requests are minutes apart, so no connection is worth keeping."""
        timeout = aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)
        try:
            async with (
                aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(resolver=self._resolver),
                    timeout=timeout,
                    trust_env=True,
                    auto_decompress=False,
                ) as session,
                session.get(
                    self._base + path,
                    params=params,
                    headers={**self._headers, **headers},
                    allow_redirects=False,
                ) as response,
            ):
                yield response
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise SourceError("Unreachable", f"no answer from {self._host}: {_cause(error)}") from None

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        body = bytearray()
        async for chunk in response.content.iter_any():
            body += chunk
            if len(body) > _LARGEST_BYTES:
                raise SourceError("Oversized", f"the answer from {self._host} is over 1 MiB")
        if body.count(b",") > _MAX_ITEMS:
            raise SourceError("Oversized", f"the answer from {self._host} has over {_MAX_ITEMS} items")
        return bytes(body)

    def _refusal(self, status: int, body: bytes) -> SourceError:
        message = f"{self._host} answered HTTP {status}"
        if status < HTTPStatus.BAD_REQUEST:
            return SourceError("Redirected", f"{message}, a redirect, which we never follow; correct the url")
        if complaint := self._complaint(body):
            message += f": {complaint}"
        reason = _REASONS.get(
            status, "Refused" if status < HTTPStatus.INTERNAL_SERVER_ERROR else "Unavailable"
        )
        return SourceError(reason, message, status)

    def _complaint(self, body: bytes) -> str:
        """The server's own words, from JSON or plain text. A web page or broken JSON has none."""
        try:
            said = msgspec.json.decode(body, type=_Complaint | str)
        except (ValueError, RecursionError):
            text = body.decode("utf-8-sig", errors="replace").strip()
            said = text if text[:1].isalnum() or text.startswith(("'", '"', "(", "/")) else ""
        return self.redactor.quote(str(said))


def address_of(url: str) -> str:
    """Where the requests for this base URL go: the URL without its user and password."""
    scheme, _, rest = url.rstrip("/").partition("://")
    return f"{scheme}://{_split_at_host(rest)[1]}"


def _split_at_host(url: str) -> tuple[str, str]:
    """A password may hold a slash and a path an @, so the host is the first part that looks like one."""
    end = found.start() if (found := _HOST.search(url)) else max(url.rfind("@"), 0)
    return url[:end], url[end:].removeprefix("@")


def _cause(error: Exception) -> str:
    """Never the error's own text, which may quote a header, or a proxy's password."""
    if isinstance(error, TimeoutError):
        return f"timed out after {TIMEOUT_SECONDS:g} s"
    if isinstance(error, ssl.SSLCertVerificationError):
        return "its certificate is not trusted"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name does not resolve"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered HTTP {error.status}"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return f"the request failed ({type(error).__name__})"


def _seconds_in(retry_after: str) -> float:
    try:
        is_date = not retry_after.isdecimal()
        seconds = (
            parsedate_to_datetime(retry_after).timestamp() - time.time() if is_date else float(retry_after)
        )
    except (ValueError, OverflowError):
        return 0
    return min(seconds, _MAX_RETRY_AFTER_SECONDS)
