"""HTTP requests to a provider that may be dead, slow, wrong or hostile.

A request keeps to the provider's rate limit, is bounded in time and size, follows no redirect, and fails only
with a SourceError whose message holds no secret.
"""

import asyncio
import base64
import contextlib
import itertools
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
from urllib.parse import quote, unquote

import aiohttp
import msgspec
from aiohttp.abc import AbstractResolver, ResolveResult

from green_scheduler.grid.source import SourceError

_MAX_QUOTE = 300  # characters of a server's message that are shown
_MIN_SECRET_FRAGMENT = 5  # this many characters of a secret in a row are hidden

TIMEOUT_SECONDS = 10.0
_MAX_BYTES = 1024 * 1024
_MAX_ITEMS = 30_000  # Counted by the commas. Decoding more would hold up the scheduler.
_MAX_RETRY_AFTER_SECONDS = 3600.0
_HOST = re.compile(r"(^|@)(\[[^]]*]|[^/:@]+)(:[0-9]+)?(/|$)")
_REASONS = {401: "Unauthorized", 403: "Forbidden", 404: "NotFound", 429: "RateLimited"}
# Compression is off, so that the limit on a reply's size also limits the memory that it takes.
_HEADERS = {"Accept": "application/json", "Accept-Encoding": "identity", "User-Agent": "green-scheduler"}


class RedirectError(SourceError):
    def __init__(self, message: str, location: str) -> None:
        super().__init__("Redirected", message)
        self.location = location  # It may hold anything, so it is never shown.


class RateLimit:
    """A token bucket, which allows at most `burst + per_hour` requests in any hour.

    It stores the time at which the bucket will be full again. Each request moves that time later.
    """

    def __init__(self, burst: int, per_hour: int) -> None:
        self._seconds_each = 3600 / per_hour
        self._burst_seconds = (burst - 1) * self._seconds_each
        self._full_at = self._paused_until = time.monotonic()

    @property
    def seconds_to_wait(self) -> float:
        return max(0, max(self._full_at - self._burst_seconds, self._paused_until) - time.monotonic())

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    async def wait_for_spare(self) -> None:
        """Waits until one more request would still leave a token for another zone that shares the limit."""
        allowance = max(self._burst_seconds - self._seconds_each, 0)
        while (seconds := self._full_at - allowance - time.monotonic()) > 0:
            await asyncio.sleep(seconds)

    async def acquire(self) -> None:
        """Waits for a token, and takes it."""
        while seconds := self.seconds_to_wait:
            await asyncio.sleep(seconds)
        self._full_at = max(self._full_at, time.monotonic()) + self._seconds_each


class Redactor:
    """Makes a server's error message safe to show, even if it echoes a secret."""

    def __init__(self) -> None:
        self._secrets: dict[str, tuple[str, ...]] = {}

    def hide(self, role: str, secret: str) -> None:
        """Hides this secret, in place of the last one with the same role, such as an old token."""
        self._secrets[role] = (secret.lower(), quote(secret, safe="").lower())

    def basic(self, role: str, username: str, password: str) -> str:
        """Returns the value of a Basic Authorization header, and hides both it and the password."""
        encoded = base64.b64encode(f"{username}:{password}".encode()).decode()
        self.hide(role, password or username)
        self.hide(f"encoded {role}", encoded)
        return f"Basic {encoded}"

    def quote(self, text: str) -> str:
        """Returns the text shortened and on one line, with `***` for each secret or fragment of one."""
        text = text[: _MAX_QUOTE + _MIN_SECRET_FRAGMENT]
        hidden: set[int] = set()
        for secret in itertools.chain.from_iterable(self._secrets.values()):
            size = min(len(secret), _MIN_SECRET_FRAGMENT)
            for start in range(len(text) - size + 1):
                if text[start : start + size].lower() in secret:
                    hidden.update(range(start, start + size))
        runs = itertools.groupby(range(min(len(text), _MAX_QUOTE)), hidden.__contains__)
        shown = "".join("***" if is_hidden else "".join(text[i] for i in run) for is_hidden, run in runs)
        return " ".join("".join(char if char.isprintable() else " " for char in shown).split()).rstrip(".")


class _Detail(msgspec.Struct):
    message: str = ""
    msg: str = ""  # FastAPI, which serves Energy-Charts, uses this name.

    def __str__(self) -> str:
        return self.message or self.msg


class _ErrorBody(msgspec.Struct):
    """The fields in which the various providers explain an error."""

    error: str | _Detail | None = None
    message: str | None = None
    title: str | None = None
    detail: str | list[_Detail] | None = None

    def __str__(self) -> str:
        details = self.detail if isinstance(self.detail, list) else [self.detail]
        parts = (str(part or "") for part in (self.error, self.title, self.message, *details))
        return ": ".join(filter(None, parts))


class _ThreadResolver(AbstractResolver):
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


class HttpClient:
    """Gets JSON from under one base URL. A user and password in that URL are sent as Basic authentication."""

    def __init__(
        self, base: str, rate_limit: RateLimit, *, tls: ssl.SSLContext | bool = True, use_proxy: bool = True
    ) -> None:
        self.rate_limit = rate_limit
        self._tls = tls
        self._use_proxy = use_proxy  # that of HTTPS_PROXY and its like
        self.redactor = Redactor()
        self._resolver = _ThreadResolver()
        self._headers = dict(_HEADERS)
        self._base = address_of(base)
        self._host = self._base.partition("://")[2].partition("/")[0]
        if authorization := basic_authorization(base, self.redactor):
            self._headers["Authorization"] = authorization

    async def get(
        self, path: str, model: Any, params: Mapping[str, str] = {}, headers: Mapping[str, str] = {}
    ) -> Any:
        """Returns the reply decoded as `model`. HTTP 204 reads as an empty list. Raises SourceError."""
        body = await self.send("GET", path, params, headers)
        try:
            return msgspec.json.decode(body, type=model)
        except (ValueError, RecursionError) as error:
            why = self._error_text(body) or self.redactor.quote(str(error))
            raise SourceError("Unreadable", f"the answer from {self._host} is not data: {why}") from None

    async def send(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] = {},
        headers: Mapping[str, str] = {},
        json: object = None,
    ) -> bytes:
        """Returns the body of a successful reply. Raises SourceError."""
        await self.rate_limit.acquire()
        async with self._open(method, path, params, headers, json) as response:
            if retry_after := response.headers.get("Retry-After"):
                self.rate_limit.pause(_retry_after_seconds(retry_after))
            body = b"[]" if response.status == HTTPStatus.NO_CONTENT else await self._read(response)
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise self._status_error(response, body)
        return body

    @contextlib.asynccontextmanager
    async def _open(
        self, method: str, path: str, params: Mapping[str, str], headers: Mapping[str, str], json: object
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Sends the request on a new connection. Requests are minutes apart, so none is worth keeping."""
        timeout = aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)
        try:
            async with (
                aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(resolver=self._resolver, ssl=self._tls),
                    timeout=timeout,
                    trust_env=self._use_proxy,
                    auto_decompress=False,
                ) as session,
                session.request(
                    method,
                    self._base + path,
                    params=params,
                    headers={**self._headers, **headers},
                    json=json,
                    allow_redirects=False,
                ) as response,
            ):
                yield response
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise SourceError("Unreachable", f"no answer from {self._host}: {cause_of(error)}") from None

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        body = bytearray()
        async for chunk in response.content.iter_any():
            body += chunk
            if len(body) > _MAX_BYTES:
                raise SourceError("Oversized", f"the answer from {self._host} is over 1 MiB")
        if body.count(b",") > _MAX_ITEMS:
            raise SourceError("Oversized", f"the answer from {self._host} has over {_MAX_ITEMS} items")
        return bytes(body)

    def _status_error(self, response: aiohttp.ClientResponse, body: bytes) -> SourceError:
        status = response.status
        message = f"{self._host} answered HTTP {status}"
        if status < HTTPStatus.BAD_REQUEST:
            message += ", a redirect, which we never follow; correct the url"
            return RedirectError(message, response.headers.get("Location", ""))
        if text := self._error_text(body):
            message += f": {text}"
        reason = _REASONS.get(
            status, "Refused" if status < HTTPStatus.INTERNAL_SERVER_ERROR else "Unavailable"
        )
        return SourceError(reason, message, status)

    def _error_text(self, body: bytes) -> str:
        """Returns the server's explanation, from JSON or plain text. A web page or broken JSON has none."""
        try:
            message = msgspec.json.decode(body, type=_ErrorBody | str)
        except (ValueError, RecursionError):
            text = body.decode("utf-8-sig", errors="replace").strip()
            message = text if text[:1].isalnum() or text.startswith(("'", '"', "(", "/")) else ""
        return self.redactor.quote(str(message))


def address_of(url: str) -> str:
    """Returns where the requests for a base URL go, which is the URL without its user and password."""
    scheme, _, rest = url.rstrip("/").partition("://")
    return f"{scheme}://{_split_at_host(rest)[1]}"


def basic_authorization(url: str, redactor: Redactor) -> str | None:
    """The Authorization header for the user and password in a URL, if it has any."""
    if userinfo := _split_at_host(url.partition("://")[2])[0]:
        username, _, password = map(unquote, userinfo.partition(":"))
        return redactor.basic("userinfo", username, password)
    return None


def _split_at_host(url: str) -> tuple[str, str]:
    """Splits off the user and password. A password may hold `/` and a path `@`, so the split is made before
    the first part that looks like a host.
    """
    end = found.start() if (found := _HOST.search(url)) else max(url.rfind("@"), 0)
    return url[:end], url[end:].removeprefix("@")


def cause_of(error: Exception) -> str:
    """Describes a failed request. The error's own text is never used: it may quote a header or a password."""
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


def _retry_after_seconds(retry_after: str) -> float:
    try:
        is_date = not retry_after.isdecimal()
        seconds = (
            parsedate_to_datetime(retry_after).timestamp() - time.time() if is_date else float(retry_after)
        )
    except (ValueError, OverflowError):
        return 0
    return min(seconds, _MAX_RETRY_AFTER_SECONDS)
