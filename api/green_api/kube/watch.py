"""Keeps a caller in step with one kind of object: list, then watch from the list's version."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from http import HTTPStatus
from typing import Generic, TypeVar

import aiohttp
import msgspec

from green_api.defects import DEFECTS, contained
from green_api.kube.backoff import Backoff
from green_api.kube.client import NO_ANSWER, PAGE_SIZE, ApiError, Client, Status
from green_api.kube.kinds import Kind
from green_api.objects.meta import HasMetadata, Metadata

log = logging.getLogger(__name__)

T = TypeVar("T", bound=HasMetadata)

# Other tasks get their turn at least this often while a list or a burst is handed over.
_TURN_SECONDS = 0.004
# However rarely a watch is renewed, it is back this soon after the API server.
_MAX_WAIT_SECONDS = 6.0
_ABSENT_KIND_SECONDS = 3.0
# A 410 is routine, and answered with a list at once, unless the last one began this recently.
_RELIST_SECONDS = 1.0


class _Line(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Versioned(msgspec.Struct):
    metadata: Metadata


_decode_line = msgspec.json.Decoder(_Line).decode


class Watch(Generic[T]):
    """Calls `changed` with each new or changed object, and `deleted` with the key of each that is gone.

    An object that leaves the selector counts as gone, and so does one that is missing from a new list.
    The watch is renewed about every `renewal` seconds, which bounds how long a silent one goes unnoticed.
    An `optional` kind has no objects while its CRD is absent. A list gives those that are `last` at its end.

    With `from_cache`, the API server answers lists from its cache. Before 1.31 any other list reads every
    object of the kind from etcd, whatever its selector. The first list may then be out of date until the
    watch catches up, and it does not come in pages.
    """

    def __init__(
        self,
        client: Client,
        kind: Kind,
        model: type[T],
        changed: Callable[[T], None],
        deleted: Callable[[str], None],
        *,
        namespace: str = "",
        fields: str = "",
        renewal: float = 20.0,
        optional: bool = False,
        from_cache: bool = False,
        last: Callable[[T], bool] = lambda _: False,
    ) -> None:
        self.kind = kind
        self.synced = asyncio.Event()
        self.fault: ApiError | None = None
        self.last_contact = time.monotonic()
        self._client = client
        self._path = kind.path(f"{namespace}/")
        self._params = {"fieldSelector": fields} if fields else {}
        self._decoder = msgspec.json.Decoder(model)
        self._changed = changed
        self._deleted = deleted
        self._renewal = renewal
        self._optional = optional
        self._from_cache = from_cache
        self._oldest_listable = "0"  # "0" takes whatever the cache has, and "" goes past the cache
        self._last = last
        self._backoff = Backoff(longest=min(renewal / 8, _MAX_WAIT_SECONDS))
        self._overtaken: set[str] | None = None  # during a list: the keys of which the watch knows better
        self._was_cut_off = False
        self._versions: dict[str, str] = {}
        self._version = ""
        self._listed_at = self._turn_ends = 0.0

    async def run(self) -> None:
        """Follow for ever, through any fault of the API server. Each new fault is logged once."""
        while True:
            try:
                if not self._version:
                    await self.sync()
                await (self._follow() if self._version else asyncio.sleep(_ABSENT_KIND_SECONDS))
            except ApiError as error:
                if _needs_list(error):
                    # A list must not go back in time, so it asks for the version that we have or a newer one.
                    # If the server cannot give that, only etcd has the truth.
                    self._oldest_listable = "" if _is_from_the_future(error) else self._version
                    self._version = ""
                if error.status != HTTPStatus.GONE:
                    self._was_cut_off = True
                    if not self.fault or self.fault.status != error.status:
                        log.warning("%s", error.advice(self.kind))
                self.fault = error
                if error.status != HTTPStatus.GONE or time.monotonic() < self._listed_at + _RELIST_SECONDS:
                    await self._backoff.wait(error)

    async def sync(self) -> None:
        """List once. Call it before `run` to see a fault as an ApiError."""
        self._listed_at = time.monotonic()
        missing, held_back = set(self._versions), []
        self._overtaken = overtaken = set[str]()
        try:
            async with contextlib.aclosing(self._listed()) as listed:
                async for item in listed:
                    missing.discard(item.metadata.key)
                    if self._last(item):
                        held_back.append(item)
                    elif item.metadata.key not in overtaken:
                        self._update(item)
                    await self._share_the_loop()
        except ApiError as error:
            self._version = ""
            if not (self._optional and error.status == HTTPStatus.NOT_FOUND):
                raise
            self._heard()
        finally:
            self._overtaken = None
        for key in missing - overtaken:
            self._remove(key)
            await self._share_the_loop()
        for item in held_back:
            if item.metadata.key not in overtaken:
                self._update(item)
                await self._share_the_loop()
        self._was_cut_off = False
        self.synced.set()

    async def _listed(self) -> AsyncGenerator[T, None]:
        """A long list is watched from its first page on, so that no news waits for its last.

        Not so after an outage, when news would be judged by a view that lacks much.
        """
        follower, may_follow = None, self.synced.is_set() and not self._was_cut_off
        first = 1 if may_follow and len(self._versions) > PAGE_SIZE else PAGE_SIZE
        params = self._params
        if self._from_cache and self._oldest_listable:
            # With a limit, the API server would read exactly that version from etcd.
            params, first = params | {"resourceVersion": self._oldest_listable}, 0
        try:
            async for page in self._client.pages(self._path, params, first):
                self._heard()
                for raw in page.items or ():
                    if item := self._decode(raw):
                        yield item
                if follower is None:
                    self._version = page.metadata.resource_version
                    if page.metadata.continue_ and may_follow:
                        follower = asyncio.create_task(self._follow_while_listing())
        finally:
            if follower and not follower.cancel():
                follower.result()

    async def _follow_while_listing(self) -> None:
        with contextlib.suppress(ApiError):  # `run` meets it again
            while True:
                await self._follow()

    async def _follow(self) -> None:
        seconds = round(self._renewal * random.uniform(0.75, 1))
        params = self._params | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(seconds),
        }
        timeout = aiohttp.ClientTimeout(connect=5, sock_read=seconds + 3)
        began, version = time.monotonic(), self._version
        async with self._client.open("GET", self._path, params=params, timeout=timeout) as response:
            self.fault = None
            async for lines in _lines(response):
                for line in lines:
                    self._handle(line)
                    await self._share_the_loop()
                if lines:
                    self._proved_alive()
        if self._version == version and time.monotonic() - began < 1:
            raise ApiError(NO_ANSWER, "the watch ended at once")
        self._proved_alive()

    def _handle(self, text: bytes) -> None:
        try:
            line = _decode_line(text)
        except msgspec.DecodeError as error:
            raise ApiError(NO_ANSWER, f"the watch is garbled ({error})") from None
        if line.type == "ERROR":
            status = msgspec.json.decode(line.object, type=Status)
            raise ApiError(status.code, status.message)
        item = None if line.type == "BOOKMARK" else self._decode(line.object)
        self._version = (item or msgspec.json.decode(line.object, type=_Versioned)).metadata.resource_version
        if item and self._overtaken is not None:
            self._overtaken.add(item.metadata.key)
        if item and line.type == "DELETED":
            self._remove(item.metadata.key)
        elif item:
            self._update(item)

    def _decode(self, raw: msgspec.Raw) -> T | None:
        try:
            return self._decoder.decode(raw)
        except msgspec.ValidationError as error:
            log.error("skipping one of the %s, which we cannot read: %s", self.kind, error)
        except Exception as error:
            DEFECTS.report("decode", self.kind, error)
        return None

    def _update(self, item: T) -> None:
        key, version = item.metadata.key, item.metadata.resource_version
        if self._versions.get(key) != version:
            self._versions[key] = version
            with contained("watch", key):
                self._changed(item)

    def _remove(self, key: str) -> None:
        if self._versions.pop(key, None):
            with contained("watch", key):
                self._deleted(key)

    def _heard(self) -> None:
        self.fault = None
        self.last_contact = time.monotonic()

    def _proved_alive(self) -> None:
        """By an event or an orderly end. That a watch was accepted proves nothing."""
        self._heard()
        self._was_cut_off = False
        self._backoff.reset()

    async def _share_the_loop(self) -> None:
        if time.monotonic() > self._turn_ends:
            await asyncio.sleep(0)
            self._turn_ends = time.monotonic() + _TURN_SECONDS


def _needs_list(error: ApiError) -> bool:
    """Whether the version that we watch from is too old, from another history, or of a kind that is gone."""
    return error.status in (HTTPStatus.GONE, HTTPStatus.NOT_FOUND) or _is_from_the_future(error)


def _is_from_the_future(error: ApiError) -> bool:
    return "Too large resource version" in str(error)


async def _lines(response: aiohttp.ClientResponse) -> AsyncIterator[list[bytes]]:
    """Whole lines as they arrive. aiohttp's own reader refuses a line as long as a large object."""
    rest = b""
    async for chunk in response.content.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        yield lines
