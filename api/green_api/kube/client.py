"""Sends requests to the API server, and tells from an ApiError why one failed and whether it took place."""

import contextlib
import math
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from http import HTTPStatus
from typing import Any, Literal, Self, TypeVar
from urllib.parse import unquote, urlsplit

import aiohttp
import msgspec
from aiohttp import ClientHandlerType, ClientMiddlewareType, ClientRequest, ClientResponse
from yarl import URL

from green_api import names
from green_api.kube.credentials import Credentials, Identity, is_socks
from green_api.kube.decoding import decode
from green_api.kube.kinds import Kind
from green_api.kube.kubeconfig import PluginError

T = TypeVar("T")

JSON = "application/json"
JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"

HOW_TO_GRANT = "grant it with: helm upgrade, or without Helm: kubectl apply -f manifests/"
NO_ANSWER = 0
_TIMEOUT = aiohttp.ClientTimeout(total=15, connect=5)
PAGE_SIZE = 500
# An API server that has just started forbids everything until it has read the roles. So for this long after
# a request got no answer, a 403 counts as a 503, which is retried.
_STARTING_SECONDS = 15
_SOCKS_PORT = 1080


Cause = Literal[
    "WebhookDown",
    "WebhookDenied",
    "PolicyDenied",
    "Forbidden",
    "Throttled",
    "Refused",
    "ServerError",
    "NoAnswer",
]
# Admission can refuse with any status, even 404, 409 or 500, so only the message identifies it.
_ADMISSION: dict[Cause, re.Pattern[str]] = {
    "WebhookDown": re.compile(r'failed calling webhook "'),
    "WebhookDenied": re.compile(r'admission webhook "[^"]*" denied the request'),
    "PolicyDenied": re.compile(r"[Pp]olicy '[^']*' (with binding '[^']*' )?denied request"),
}
_BY_STATUS: dict[int, Cause] = {
    NO_ANSWER: "NoAnswer",
    HTTPStatus.UNAUTHORIZED: "Forbidden",
    HTTPStatus.FORBIDDEN: "Forbidden",
    HTTPStatus.TOO_MANY_REQUESTS: "Throttled",
}

# How the API server refuses a new object in a namespace, or of a CRD, that is being deleted.
_TERMINATING = ("is being terminated", "custom resource definition is terminating")


class ApiError(Exception):
    """A failed request. `status` is the HTTP status, or NO_ANSWER, after which a write may have happened."""

    def __init__(
        self, status: int, message: str, retry_after: float | None = None, causes: Mapping[str, str] = {}
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
        self.causes = causes  # the API server's details: a message for each reason

    @property
    def transient(self) -> bool:
        """Whether the same request may well succeed later."""
        passing = (NO_ANSWER, HTTPStatus.UNAUTHORIZED, HTTPStatus.TOO_MANY_REQUESTS)
        return self.status in passing or self.status >= HTTPStatus.INTERNAL_SERVER_ERROR

    def cause(self) -> Cause:
        for cause, words in _ADMISSION.items():
            if words.search(str(self)):
                return cause
        is_servers_fault = self.status >= HTTPStatus.INTERNAL_SERVER_ERROR
        return _BY_STATUS.get(self.status, "ServerError" if is_servers_fault else "Refused")

    def is_from_admission(self) -> bool:
        """Whether an admission webhook or policy refused the write. Someone may yet fix that."""
        return self.cause() in _ADMISSION

    def is_in_doubt(self) -> bool:
        """Whether the write may have happened, or may still. A refusal by admission leaves no such doubt."""
        return self.cause() in ("NoAnswer", "ServerError")

    def is_conflict(self) -> bool:
        """Whether the object has changed since the version that the write was for, or exists already."""
        return self.status == HTTPStatus.CONFLICT and not self.is_from_admission()

    def is_moot(self) -> bool:
        """Whether the write no longer matters, because its object, namespace or CRD is gone or going."""
        is_gone = self.status == HTTPStatus.NOT_FOUND or any(words in str(self) for words in _TERMINATING)
        return is_gone and not self.is_from_admission()

    def is_outdated(self) -> bool:
        """Whether the object has changed or gone since the write was decided, which is nobody's fault."""
        return self.is_conflict() or self.is_moot()

    def is_not_found(self) -> bool:
        return self.status == HTTPStatus.NOT_FOUND

    def is_lasting(self) -> bool:
        """Whether the same write will fail until a person fixes something, unlike after a 429."""
        return self.is_from_admission() or not self.transient

    def may_pass(self) -> bool:
        """Whether the write is worth another try."""
        return self.transient or self.status == HTTPStatus.CONFLICT or self.is_from_admission()

    def advice(self, kind: Kind) -> str:
        """One line that tells the administrator what to do about a failed read of `kind`."""
        if self.status == HTTPStatus.NOT_FOUND and kind.group == names.GROUP:
            return f"the CRD {kind} is not installed; run: kubectl apply -f crds/"
        if self.status == HTTPStatus.FORBIDDEN:
            return f"{self}; {HOW_TO_GRANT}"
        if self.status == HTTPStatus.UNAUTHORIZED:
            return "the API server refuses our credentials; renew the kubeconfig's token or certificate"
        return f"cannot read {kind}: {self}; check that the API server is up and the kubeconfig names it"


class _StatusCause(msgspec.Struct):
    reason: str = ""
    message: str = ""


class _StatusDetails(msgspec.Struct):
    causes: tuple[_StatusCause, ...] | None = None


class Status(msgspec.Struct):
    code: int = 0
    message: str = ""
    details: _StatusDetails | None = None


class _ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    continue_: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None

    @classmethod
    def of(cls, answer: bytes) -> Self:
        return decode(msgspec.json.Decoder(cls), answer)


class Client:
    """Use as `async with Client(credentials, "my-program") as client`. Keys are as in `Kind.path`."""

    def __init__(self, credentials: Credentials, user_agent: str) -> None:
        self.credentials = credentials
        self._last_unanswered = -math.inf
        self._session = api_session(
            credentials,
            headers={"User-Agent": user_agent, "Accept": JSON},
            skip_auto_headers=("Accept-Encoding",),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def get(self, kind: Kind, key: str) -> bytes:
        return await self.request("GET", kind.path(key))

    async def create(self, kind: Kind, namespace: str, body: object) -> bytes:
        return await self.request("POST", kind.path(f"{namespace}/"), body)

    async def patch(
        self, kind: Kind, key: str, body: object, subresource: str = "", style: str = MERGE_PATCH
    ) -> bytes:
        return await self.request("PATCH", kind.path(key, subresource), body, content_type=style)

    async def delete(self, kind: Kind, key: str, options: object = None) -> bytes:
        return await self.request("DELETE", kind.path(key), options)

    async def until_may_write(self) -> None:
        """Returns once a write would be sent. Call it before a write that goes past the API server."""

    async def pages(
        self, path: str, params: Mapping[str, str] = {}, first: int = PAGE_SIZE
    ) -> AsyncIterator[Page]:
        """Lists in pages, all from one snapshot. `first` is the first page's size, or 0 for no limit."""
        token = ""
        while True:
            paging = {"limit": str(PAGE_SIZE if token else first), "continue": token}
            page = Page.of(await self.request("GET", path, params={**params, **paging}))
            yield page
            if not (token := page.metadata.continue_):
                return

    async def items(self, path: str, model: type[T], **params: str) -> AsyncIterator[T]:
        """Lists the objects, each decoded as a `model`."""
        decoder = msgspec.json.Decoder(model)
        async for page in self.pages(path, params):
            for raw in page.items or ():
                yield decode(decoder, raw)

    async def request(self, method: str, path: str, body: object = None, **options: Any) -> bytes:
        async with self.open(method, path, body, **options) as response:
            return await response.read()

    @contextlib.asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        content_type: str = JSON,
        timeout: aiohttp.ClientTimeout = _TIMEOUT,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Sends a request, and gives the successful response before its body has been read."""
        identity = await self._identity()
        try:
            async with self._session.request(
                method,
                self.credentials.server + path,
                params=params,
                data=None if body is None else msgspec.json.encode(body),
                headers={"Content-Type": content_type},
                timeout=timeout,
                ssl=identity.tls,  # A connection that showed an earlier certificate is not used again.
            ) as response:
                if response.status >= HTTPStatus.BAD_REQUEST:
                    retry_after = response.headers.get("Retry-After", "")
                    raise self._refusal(response.status, await response.read(), retry_after)
                yield response
        except (aiohttp.ClientError, OSError) as error:
            raise self._no_answer(error) from None

    async def _identity(self) -> Identity:
        try:
            return await self.credentials.current()
        except PluginError as error:
            raise ApiError(NO_ANSWER, f"no credentials for {self.credentials.server}: {error}") from None

    def _refusal(self, status: int, body: bytes, retry_after: str) -> ApiError:
        if status == HTTPStatus.FORBIDDEN and time.monotonic() < self._last_unanswered + _STARTING_SECONDS:
            status = HTTPStatus.SERVICE_UNAVAILABLE.value
        try:
            said = msgspec.json.decode(body, type=Status)
        except msgspec.DecodeError:
            said = Status()
        causes = {each.reason: each.message for each in (said.details and said.details.causes) or ()}
        seconds = float(retry_after) if retry_after.isdecimal() else None
        return ApiError(status, said.message or f"HTTP {status}", seconds, causes)

    def _no_answer(self, error: Exception) -> ApiError:
        self._last_unanswered = time.monotonic()
        return ApiError(NO_ANSWER, f"no answer from {self.credentials.server} ({str(error) or 'timed out'})")


def api_session(
    credentials: Credentials, middlewares: Sequence[ClientMiddlewareType] = (), **options: Any
) -> aiohttp.ClientSession:
    """An aiohttp session that reaches the API server as the kubeconfig says: through its proxy, as its user.

    A request that passes no `ssl` uses the client certificate that was current when the session was made.
    """

    origin = URL(credentials.server).origin()

    async def identify(request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
        if request.url.origin() != origin:
            raise aiohttp.ClientConnectionError(f"it redirects to another server, {request.url.origin()}")
        try:
            request.headers.extend((await credentials.current()).headers)
        except PluginError as error:
            raise aiohttp.ClientConnectionError(error) from None
        request.server_hostname = credentials.server_name
        response = await send(request)
        if response.status == HTTPStatus.UNAUTHORIZED:
            credentials.expire()
        return response

    if is_socks(credentials.proxy):
        connector, explain = _socks(credentials)
        return aiohttp.ClientSession(
            connector=connector, middlewares=[*middlewares, identify, explain], **options
        )
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=credentials.identity.tls, limit=0),
        proxy=credentials.proxy,
        middlewares=[*middlewares, identify],
        **options,
    )


def _socks(credentials: Credentials) -> tuple[aiohttp.BaseConnector, ClientMiddlewareType]:
    """A connector for a SOCKS proxy, and a middleware that turns its errors into aiohttp's."""
    import aiohttp_socks  # Few need it, and every agent would pay for it in memory.

    url = urlsplit(credentials.proxy or "")
    host, port = url.hostname or "", url.port or _SOCKS_PORT
    faults = (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyTimeoutError)

    async def explain(request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
        try:
            return await send(request)
        except faults as error:
            raise aiohttp.ClientConnectionError(f"the SOCKS proxy {host}:{port} failed: {error}") from None

    connector = aiohttp_socks.ProxyConnector(
        host,
        port,
        username=url.username and unquote(url.username),
        password=url.password and unquote(url.password),
        rdns=True,  # As in Go, the proxy looks up the server's name.
        ssl=credentials.identity.tls,
        limit=0,
    )
    return connector, explain


@contextlib.contextmanager
def ignoring(is_harmless: Callable[[ApiError], bool]) -> Iterator[None]:
    """Like `contextlib.suppress`, for the ApiErrors that `is_harmless` accepts."""
    try:
        yield
    except ApiError as error:
        if not is_harmless(error):
            raise
