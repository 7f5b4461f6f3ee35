"""Small HTTP/1.1 requests on kept connections, for the three writes that every pod costs.

They are most of the scheduler's CPU time, and through aiohttp each takes over twice as much.
"""

import asyncio
import ssl
import time
from collections import deque
from typing import NamedTuple, cast
from urllib.parse import urlsplit

import httptools

from green_api.kube.credentials import Credentials, Identity

_CONNECT_SECONDS = 5.0
# The API server gives a write 34 s, and a webhook may take 30 of them. Only its answer makes a write certain.
ANSWER_SECONDS = 36.0
# Well within the time after which servers and load balancers drop an idle connection.
_IDLE_SECONDS = 15.0


class Answer(NamedTuple):
    status: int
    body: bytes
    retry_after: str


class _Connection(asyncio.Protocol):
    """One request at a time. The `on_…` methods are called by the parser."""

    transport: asyncio.Transport

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self.tls = tls
        self.idle_since = 0.0
        self._parser = httptools.HttpResponseParser(self)
        self._answer: asyncio.Future[Answer] | None = None
        self._reset()

    def _reset(self) -> None:
        self._status, self._body, self._retry_after = 0, b"", ""

    def send(self, request: bytes) -> asyncio.Future[Answer]:
        self._answer = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._answer

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.transport.abort()

    def connection_lost(self, error: Exception | None) -> None:
        self._conclude()
        del self._parser  # it refers to us, and the cycle would keep TLS's 256 KiB until a full collection

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"retry-after":
            self._retry_after = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        if not self._parser.should_keep_alive():
            self.transport.close()
        self._conclude()

    def _conclude(self) -> None:
        """The status alone tells what became of a write, even if its body was cut short."""
        if self._answer and not self._answer.done():
            if self._status:
                self._answer.set_result(Answer(self._status, self._body, self._retry_after))
            else:
                self._answer.set_exception(ConnectionResetError("the connection was closed"))
        self._reset()


class WritePool:
    """Goes straight to the server, through no proxy."""

    def __init__(self, credentials: Credentials, user_agent: str) -> None:
        self._url = url = urlsplit(credentials.server)
        self._server_name = credentials.server_name or url.hostname
        self._tls: ssl.SSLContext | None = None
        self._headers = f"Host: {url.netloc}\r\nUser-Agent: {user_agent}\r\nAccept: application/json\r\n"
        self._idle: deque[_Connection] = deque()  # the longest idle first

    async def send(
        self, method: str, path: str, body: bytes, content_type: str, identity: Identity
    ) -> Answer:
        """Raises OSError if no answer comes. Nothing is ever sent twice."""
        self._tls = identity.tls if self._url.scheme == "https" else None
        who = "".join(f"{name}: {value}\r\n" for name, value in identity.headers)
        head = (
            f"{method} {self._url.path}{path} HTTP/1.1\r\n{self._headers}{who}"
            f"Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        connection = self._take_idle() or await self._connect()
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                answer = await connection.send(head.encode() + body)
        except BaseException:
            connection.transport.abort()
            raise
        connection.idle_since = time.monotonic()
        self._idle.append(connection)
        return answer

    def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.abort()

    def _take_idle(self) -> _Connection | None:
        """Takes the one that was used last, so that after a burst the others grow old and are closed."""
        while self._idle and self._idle[0].idle_since + _IDLE_SECONDS <= time.monotonic():
            self._idle.popleft().transport.abort()
        while self._idle:
            connection = self._idle.pop()
            # With another TLS context, it showed a certificate that has since been replaced.
            if not connection.transport.is_closing() and connection.tls is self._tls:
                return connection
            connection.transport.abort()
        return None

    async def _connect(self) -> _Connection:
        tls = self._tls
        async with asyncio.timeout(_CONNECT_SECONDS):
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: _Connection(tls),
                self._url.hostname or "",
                self._url.port or (443 if tls else 80),
                ssl=tls,
                server_hostname=self._server_name if tls else None,
            )
        return connection
