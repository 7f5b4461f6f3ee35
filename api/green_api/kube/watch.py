"""Follows one kind of object, as client-go's reflector does: it lists them, then watches for changes.

The list gives a resource version, and each watch request resumes from the last version seen. If the API
server no longer has that version (a 410), the objects are listed again, and compared with the versions that
we remember, so that the caller hears only what has changed and what is gone.
"""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from dataclasses import KW_ONLY, dataclass
from http import HTTPStatus
from typing import Generic, Literal, TypeVar

import aiohttp
import msgspec

from green_api.defects import DEFECTS, contained
from green_api.kube.backoff import Backoff, persistently
from green_api.kube.client import NO_ANSWER, PAGE_SIZE, ApiError, Client, Page, Status
from green_api.kube.decoding import decode
from green_api.kube.kinds import Kind
from green_api.objects.meta import HasMetadata, Metadata

log = logging.getLogger(__name__)

T = TypeVar("T", bound=HasMetadata)
# The caller's view is partial during a list, and complete after it. An absent kind is not served at all.
Listing = Literal["partial", "complete", "absent"]

# Other tasks get their turn at least this often while a list or a burst is handed over.
_TURN_SECONDS = 0.004
# The longest wait between retries, and so how long a watch may stay away after an outage has ended.
_MAX_WAIT_SECONDS = 6.0
_ABSENT_KIND_SECONDS = 3.0  # between lists of an optional kind whose CRD is not installed
# A 410 is routine, and answered with a list at once, unless the last one began this recently.
_RELIST_SECONDS = 1.0
_PROBE_SECONDS = 1  # the shortest watch that the API server offers


class _WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Versioned(msgspec.Struct):
    metadata: Metadata


_EVENT_DECODER = msgspec.json.Decoder(_WatchEvent)


@dataclass(eq=False)
class Watch(Generic[T]):
    """Calls `changed` with each new or changed object, and `deleted` with the key of each that is gone.

    An object that leaves the selector counts as gone, and so does one that is missing from a new list.
    """

    client: Client
    kind: Kind
    model: type[T]
    changed: Callable[[T], None]
    deleted: Callable[[str], None]
    _: KW_ONLY
    namespace: str = ""
    fields: str = ""  # a field selector
    labels: str = ""  # a label selector
    renewal: float = 20.0  # A new request is made about this often, in seconds, so a silent one is replaced.
    optional: bool = False  # The kind's CRD need not be installed. While it is not, there are no objects.
    # Whether the API server answers lists from its cache. Before 1.31 any other list reads every object of
    # the kind from etcd, whatever its selector. The first list may then be out of date until the watch
    # catches up, and it does not come in pages.
    from_cache: bool = False
    last: Callable[[T], bool] = lambda _: False  # picks the objects that are handed over at the end of a list
    listing: Callable[[Listing], None] = lambda _: None  # hears when a list begins, and how it ends

    def __post_init__(self) -> None:
        self.synced = asyncio.Event()
        self.fault: ApiError | None = None
        self.last_contact = time.monotonic()
        self._path = self.kind.path(f"{self.namespace}/")
        selectors = {"fieldSelector": self.fields, "labelSelector": self.labels}
        self._params = {name: selector for name, selector in selectors.items() if selector}
        self._decoder = msgspec.json.Decoder(self.model)
        self._oldest_listable = "0"  # "0" takes whatever the cache has, and "" goes past the cache
        self._backoff = Backoff(longest=min(self.renewal / 8, _MAX_WAIT_SECONDS))
        # The keys that the watch has reported while a list is under way. The list's copies of them are older.
        self._changed_during_list: set[str] | None = None
        self._interrupts: set[asyncio.Timeout] = set()  # each ends a watch request that is under way
        self._is_catching_up = False
        self._had_outage = False
        self._versions: dict[str, str] = {}
        self._version = ""
        self._listed_at = self._turn_ends = 0.0

    @property
    def is_served(self) -> bool:
        """Whether the objects have been listed. That never happens while an optional kind has no CRD."""
        return bool(self._version)

    async def run(self) -> None:
        """Follows the objects for ever, through any fault of the API server. Logs each new fault once."""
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
                    self._had_outage = True
                    if not self.fault or self.fault.status != error.status:
                        log.warning("%s", error.advice(self.kind))
                self.fault = error
                if error.status != HTTPStatus.GONE or time.monotonic() < self._listed_at + _RELIST_SECONDS:
                    await self._backoff.wait(error)

    async def sync(self) -> None:
        """Lists the objects once. Call it before `run` to see a fault as an ApiError."""
        self._listed_at = time.monotonic()
        missing, held_back = set(self._versions), []
        self._changed_during_list = changed = set[str]()
        outcome: Listing = "complete"
        try:
            async with contextlib.aclosing(self._listed()) as listed:
                async for item in listed:
                    missing.discard(item.metadata.key)
                    if self.last(item):
                        held_back.append(item)
                    elif item.metadata.key not in changed:
                        self._update(item)
                    await self._yield_if_due()
        except ApiError as error:
            self._version = ""
            if not (self.optional and error.status == HTTPStatus.NOT_FOUND):
                raise
            self._note_contact()
            outcome = "absent"
        finally:
            self._changed_during_list = None
        for key in missing - changed:
            self._remove(key)
            await self._yield_if_due()
        for item in held_back:
            if item.metadata.key not in changed:
                self._update(item)
                await self._yield_if_due()
        self._had_outage = False
        self.listing(outcome)
        self.synced.set()

    async def catch_up(self) -> None:
        """Returns once the running watch has handed over every change that was made before this call.

        A watch may lag, or may have fallen silent unnoticed. So this asks for the cluster's present resource
        version, and replaces the watch request with short ones. In a busy cluster an event soon reaches that
        version. In a quiet one none may, and the proof is a request that ends in order with nothing to tell.
        """
        answer = await persistently(
            self.kind, lambda: self.client.request("GET", self._path, params={"limit": "1"})
        )
        present = _in_order(Page.of(answer).metadata.resource_version)
        self._is_catching_up = True
        for interrupt in self._interrupts:
            if not interrupt.expired():
                interrupt.reschedule(0)
        while self._is_catching_up:
            await asyncio.sleep(0.01)
            if self._changed_during_list is None and _in_order(self._version) >= present:
                self._is_catching_up = False

    async def _listed(self) -> AsyncGenerator[T, None]:
        """The objects of one list. Watching resumes after its first page, so no change waits for the last.

        That is not done for the first list or after an outage, when the caller's view lacks too much for it
        to act on a change.
        """
        follower, may_follow = None, self.synced.is_set() and not self._had_outage
        first = 1 if may_follow and len(self._versions) > PAGE_SIZE else PAGE_SIZE
        params = self._params
        if self.from_cache and self._oldest_listable:
            # With a limit, the API server would read exactly that version from etcd.
            params, first = params | {"resourceVersion": self._oldest_listable}, 0
        try:
            async for page in self.client.pages(self._path, params, first):
                self._note_contact()
                self.listing("partial")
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
        """Makes one watch request, and hands over its events until it ends or `catch_up` interrupts it."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as interrupt:
                self._interrupts.add(interrupt)
                try:
                    await self._stream(is_probe=self._is_catching_up and self._changed_during_list is None)
                finally:
                    self._interrupts.remove(interrupt)

    async def _stream(self, *, is_probe: bool) -> None:
        seconds = round(self.renewal * random.uniform(0.75, 1))
        params = self._params | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(_PROBE_SECONDS if is_probe else seconds),
        }
        timeout = aiohttp.ClientTimeout(connect=5, sock_read=seconds + 3)
        began, version = time.monotonic(), self._version
        async with self.client.open("GET", self._path, params=params, timeout=timeout) as response:
            self.fault = None
            async for lines in _lines(response):
                for line in lines:
                    self._handle(line)
                    await self._yield_if_due()
                if lines:
                    self._note_working()
        if self._version == version:
            if time.monotonic() - began < _PROBE_SECONDS / 2:
                raise ApiError(NO_ANSWER, "the watch ended at once")
            if is_probe:
                self._is_catching_up = False
        self._note_working()

    def _handle(self, line: bytes) -> None:
        try:
            event = decode(_EVENT_DECODER, line)
        except msgspec.DecodeError as error:
            raise ApiError(NO_ANSWER, f"the watch is garbled ({error})") from None
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=Status)
            raise ApiError(status.code, status.message)
        item = None if event.type == "BOOKMARK" else self._decode(event.object)
        self._version = (item or msgspec.json.decode(event.object, type=_Versioned)).metadata.resource_version
        if item and self._changed_during_list is not None:
            self._changed_during_list.add(item.metadata.key)
        if item and event.type == "DELETED":
            self._remove(item.metadata.key)
        elif item:
            self._update(item)

    def _decode(self, raw: msgspec.Raw) -> T | None:
        try:
            return decode(self._decoder, raw)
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
                self.changed(item)

    def _remove(self, key: str) -> None:
        if self._versions.pop(key, None):
            with contained("watch", key):
                self.deleted(key)

    def _note_contact(self) -> None:
        self.fault = None
        self.last_contact = time.monotonic()

    def _note_working(self) -> None:
        """An event or an orderly end shows that the watch works. That its request was accepted does not."""
        self._note_contact()
        self._had_outage = False
        self._backoff.reset()

    async def _yield_if_due(self) -> None:
        if time.monotonic() > self._turn_ends:
            await asyncio.sleep(0)
            self._turn_ends = time.monotonic() + _TURN_SECONDS


def _in_order(version: str) -> tuple[int, str]:
    """A sort key for resource versions, which are decimal numbers of any length."""
    return len(version), version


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
