"""Leader election on a Lease: which replica may write, and for how long it can be sure of that.

The leader renews the Lease every 2 s. A standby reads it twice a second, and takes it once it has not changed
for its duration, 15 s. The leader trusts its lease for only 10 s from the start of its last successful
renewal, and sends no write after that (see `LeaderClient`). The 5 s between are for writes still on their
way.

Every time is measured on our own monotonic clock, from the last change that we saw. The times in the Lease
are never compared with ours, so the replicas' clocks need not agree.
"""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from http import HTTPStatus
from typing import Any

import aiohttp
import msgspec
from msgspec.structs import replace

from green_api import leader_report, names, release
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import JSON, NO_ANSWER, ApiError, Client, Page, ignoring
from green_api.kube.credentials import Credentials
from green_api.leader_report import LeaderReport
from green_api.times import format_time
from green_scheduler.operator.transport import RESPONSE_SECONDS, ConnectionPool
from green_scheduler.operator.writers.rate_limiter import LATENCY

log = logging.getLogger(__name__)

_DURATION_SECONDS = 15
# With a slow API server the lease lasts for this many round trips, up to a limit, so that renewals keep up.
_DURATION_ROUND_TRIPS = 6
_MAX_DURATION_SECONDS = 90
_TRUSTED_SHARE = 2 / 3
_RENEW_SECONDS = 2.0
_POLL_SECONDS = 0.5
# A renewal that is this late, on top of two round trips, suggests that the leader has died.
_OVERDUE_SECONDS = 1.0
# The timeout of a request, on top of two round trips. A lost request leaves time for another renewal.
_REQUEST_SECONDS = 4.0


class Lease:
    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        identity: str,
        report: Callable[[], LeaderReport] = LeaderReport,
    ) -> None:
        """Each write puts the result of `report` into an annotation of the Lease."""
        self._report = report
        self._least_duration = _DURATION_SECONDS
        self.holder: str | None = None  # None if there is no Lease, and empty if it is free
        self.has_won = False  # from taking the lease until another has led, even while it is not trusted
        self.is_overdue = False  # whether another holder has missed a renewal
        self._client = client
        self._namespace = namespace
        self._name = name
        self._key = f"{namespace}/{name}"
        self._identity = identity
        self._release = release.version() or ""
        self._record: dict[str, Any] = {}
        self._changed_at = 0.0
        self._write_seconds = 0.0  # the last write's round trip, which a slow etcd makes longer than a read's
        self._trusted_until = 0.0
        self._updated = asyncio.Event()

    @property
    def _spec(self) -> dict[str, Any]:
        return self._record.get("spec") or {}

    @property
    def is_held(self) -> bool:
        """Whether we can be sure that no other replica leads."""
        return time.monotonic() < self._trusted_until

    @property
    def is_anothers(self) -> bool:
        return self.holder not in (None, "", self._identity)

    async def until(self, condition: Callable[[], bool]) -> None:
        """Waits for a condition on the lease's state, which is checked after each poll and each renewal."""
        while not condition():
            self._updated.clear()
            await self._updated.wait()

    async def try_acquire(self) -> None:
        self.has_won = await self._try(self._take)
        self._updated.set()

    async def acquire(self) -> None:
        announced = None
        while not self.has_won:
            if self.is_anothers and self.holder != announced:
                log.info("standing by while %s leads", announced := self.holder)
            await asyncio.sleep(_POLL_SECONDS)
            await self.try_acquire()

    async def keep(self) -> None:
        """Renews the lease, and returns once another has led. During an outage it is merely not trusted."""
        term, is_current = self._record["spec"]["acquireTime"], True

        async def renew() -> bool:
            """Returns whether the lease is lost. A write would then conflict, so only a retry reads."""
            nonlocal is_current
            if not is_current:
                await self._read()
                if (self.holder, self._spec.get("acquireTime")) != (self._identity, term):
                    self.distrust()
                    return True
            is_current = False
            await self._write({})
            is_current = True
            return False

        while not await self._try(renew):
            await asyncio.sleep(_RENEW_SECONDS if is_current else _POLL_SECONDS)
        self.has_won = False

    async def release(self) -> None:
        """Frees the lease if we hold it, so that a successor need not wait for it to run out."""

        async def give_up() -> bool:
            await self._read()
            if self.holder == self._identity:
                await self._write({"holderIdentity": "", "leaseDurationSeconds": 1})
            return True

        if self.is_held:
            self.distrust()
            if not await self._try(give_up):
                await self._try(give_up)  # our own last renewal may have landed in between

    def distrust(self) -> None:
        self._trusted_until = 0.0

    async def _try(self, action: Callable[[], Awaitable[bool]]) -> bool:
        """Turns an ApiError into False, or into a SetupError if only the administrator can help."""
        try:
            return await action()
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                advice = "run: kubectl apply -f manifests/, or name another with --namespace"
                raise SetupError(f"the namespace {self._namespace} does not exist; {advice}") from None
            if error.status == HTTPStatus.FORBIDDEN and not self._record:
                raise SetupError(error.advice(kinds.LEASES)) from None
            return False

    async def _take(self) -> bool:
        """Takes the lease if it is free or has run out, and returns whether it did."""
        was_seen = bool(self._record)
        began = time.monotonic()
        await self._read()
        if was_seen and not self._record:
            self._changed_at = time.monotonic()  # it was deleted, and its holder may still trust it
        duration = self._spec.get("leaseDurationSeconds", _DURATION_SECONDS)
        is_free = self.holder in ("", self._identity) or (self.holder is None and not self._changed_at)
        if not is_free and time.monotonic() < self._changed_at + duration:
            due = self._changed_at + _RENEW_SECONDS + 2 * LATENCY.seconds
            self.is_overdue |= began > due + _OVERDUE_SECONDS
            return False
        await self._claim(leaseTransitions=self._spec.get("leaseTransitions", -1) + 1)
        return True

    async def _claim(self, **fields: object) -> None:
        now = format_time(time.time(), "microseconds")
        await self._write({"holderIdentity": self._identity, "acquireTime": now, **fields})

    async def _read(self) -> None:
        with ignoring(ApiError.is_not_found):
            await self._request("GET", self._key)
            return
        self._record, self.holder = {}, None

    async def _write(self, fields: dict[str, Any]) -> None:
        """Renews the Lease with these fields in its spec. Conflicts if it has changed since it was read."""
        began, now = time.monotonic(), format_time(time.time(), "microseconds")
        needed = math.ceil(_DURATION_ROUND_TRIPS * max(LATENCY.seconds, self._write_seconds))
        duration = min(max(needed, _DURATION_SECONDS), _MAX_DURATION_SECONDS)
        trusted_until = began + duration * _TRUSTED_SHARE
        # This write may shorten the lease, and may land although we never hear of it.
        self._trusted_until = min(self._trusted_until, trusted_until)
        timing = {"leaseDurationSeconds": max(duration, self._least_duration), "renewTime": now}
        spec = self._spec | timing | fields
        metadata = self._record.get("metadata", {"name": self._name})
        annotations = metadata.get("annotations", {}) | {
            names.RELEASE: self._release,
            leader_report.ANNOTATION: msgspec.json.encode(replace(self._report(), renew_time=now)).decode(),
        }
        new = self._record | {"metadata": metadata | {"annotations": annotations}, "spec": spec}
        if self._record:
            await self._request("PUT", self._key, new)
        else:
            await self._request("POST", f"{self._namespace}/", new)
        if self.holder == self._identity:
            self._trusted_until = trusted_until
            self._updated.set()

    async def _request(self, method: str, key: str, body: object = None) -> None:
        """Each request also measures the API server's latency. After a timeout, the next one waits longer."""
        began, expected = time.monotonic(), max(LATENCY.seconds, self._write_seconds if body else 0)
        try:
            async with asyncio.timeout(_REQUEST_SECONDS + 2 * expected):
                record = msgspec.json.decode(await self._client.request(method, kinds.LEASES.path(key), body))
        except TimeoutError:
            raise ApiError(NO_ANSWER, f"no answer in {time.monotonic() - began:.0f} s") from None
        finally:
            LATENCY.note(time.monotonic() - began)
            if body:
                self._write_seconds = LATENCY.seconds
        if record.get("spec") != self._record.get("spec"):
            self._changed_at, self.is_overdue = time.monotonic(), False
        self._record = record
        self.holder = self._spec.get("holderIdentity", "")


# Append this to a write's path: the request passes authorization and admission, and changes nothing.
DRY_RUN = "?dryRun=All"

_FINISH_SECONDS = 3.0
_FENCE_POLL_SECONDS = 0.01
_PROXIED_TIMEOUT = aiohttp.ClientTimeout(total=RESPONSE_SECONDS, connect=5)


class LeaderClient(Client):
    """Reads go through aiohttp. Writes go through the raw client, unless there is a proxy."""

    def __init__(self, credentials: Credentials, user_agent: str, lease: Lease) -> None:
        super().__init__(credentials, user_agent)
        self.last_bound_at = self.last_page_at = -math.inf
        self.has_abandoned_a_binding = False  # whether one was cancelled on its way
        self._lease = lease
        self._pool = ConnectionPool(credentials.server, credentials.server_name, user_agent)
        self._writes_under_way = 0
        self._bindings_under_way = 0
        self._is_finishing = False

    async def __aexit__(self, *details: object) -> None:
        self._pool.close()
        await super().__aexit__(*details)

    async def until_may_write(self) -> None:
        # The credentials come before the fence, since renewing them can take longer than the lease lasts.
        await self._identity()
        while not self._lease.is_held:
            await self._lease.until(lambda: self._lease.is_held)
            await self._identity()
        if self._is_finishing:
            await asyncio.Future()  # until the term's tasks are cancelled

    async def request(self, method: str, path: str, body: object = None, **options: Any) -> bytes:
        if method == "GET":
            return await super().request(method, path, body, **options)
        await self.until_may_write()
        is_binding = method == "POST" and path.endswith("/binding")
        self._writes_under_way += 1
        self._bindings_under_way += is_binding
        try:
            if self.credentials.proxy:
                answer = await super().request(method, path, body, timeout=_PROXIED_TIMEOUT, **options)
            else:
                answer = await self._write(method, path, body, **options)
        except asyncio.CancelledError:
            self.has_abandoned_a_binding |= is_binding
            raise
        finally:
            self._writes_under_way -= 1
            self._bindings_under_way -= is_binding
        if is_binding:
            self.last_bound_at = time.monotonic()
        return answer

    async def pages(self, *args: Any, **options: Any) -> AsyncIterator[Page]:
        async for page in super().pages(*args, **options):
            self.note_progress()
            yield page

    def note_progress(self) -> None:
        """Notes that another page of objects has been read, which shows that a slow start is not stuck."""
        self.last_page_at = time.monotonic()

    async def _write(self, method: str, path: str, body: object, content_type: str = JSON) -> bytes:
        encoded = b"" if body is None else msgspec.json.encode(body)
        try:
            answer = await self._pool.send(method, path, encoded, content_type, self.credentials.identity)
        except OSError as error:
            raise self._no_answer(error) from None
        if answer.status == HTTPStatus.UNAUTHORIZED:
            self.credentials.expire()
        if answer.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise self._refusal(*answer)
        return answer.body

    async def finish(self) -> bool:
        """Stops new writes, and waits briefly for those under way. Returns whether every Binding has ended.

        Any other write is harmless if it lands late, so one that hangs delays a successor only by a moment.
        """
        self._is_finishing = True
        began = time.monotonic()
        while self._writes_under_way:
            patience = LATENCY.stall_seconds + (_FINISH_SECONDS if self._bindings_under_way else 0)
            if time.monotonic() > began + patience:
                break
            await asyncio.sleep(_FENCE_POLL_SECONDS)
        return not self._bindings_under_way
