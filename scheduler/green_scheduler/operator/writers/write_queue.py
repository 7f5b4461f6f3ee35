"""A bounded, coalescing queue of API writes, in which no namespace can hold up another.

A tenant's admission webhook or policy can refuse any write of ours, or make it hang for 30 s. So a lane
shares out each thing that a write needs:

Turns. Each namespace has two flows, one for first tries and one for retries. Flows take turns. A
namespace that fails in one lane is likely to hang in the next, so every other turn is kept for the rest.

Rate. A flow whose last write failed or stalled moves to a side track, which has slots and a small rate of its
own. There it sends one write at a time, and its first prompt success brings it back to the main track.

Bad luck. A sound namespace also meets a lost request or a slow answer now and then, and one round of the
side track takes 12 s when 50 namespaces hang. So a failure is not believed at once. The first retry stays on
the main track, and if it passes, both flows of its namespace are back. On the side track, every other turn
goes to the flow that came last, for as long as it is new there.

Slots. A write that stalls loses its slot, and a write that waits to be tried again has none.

Connections. Each stalled write occupies a connection and one of the API server's seats, so their number is
bounded, in two steps. A stalled write first gets two more seconds, in which its flow pauses. If it succeeds
in those, its webhook is merely slow and nothing has failed. If not, its namespace hangs, and gets no such
grace for a while. Of the writes that hang, a few may wait for their answer, because it names the webhook, and
because a webhook that fails open lets them through in the end. We hang up on the rest and try them again,
so every write must be safe to repeat.

Room. A full lane drops a write of the namespace that has the most.
"""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus

from green_api.defects import DEFECTS, contained
from green_api.kube.backoff import Backoff
from green_api.kube.client import NO_ANSWER, ApiError
from green_api.kube.refusals import Cause, cause_of, is_conflict, is_lasting, is_moot, may_pass
from green_scheduler.operator.metrics import metrics
from green_scheduler.operator.writers.failures import FAILURES
from green_scheduler.operator.writers.rate_limiter import LATENCY, RateLimiter, Slots

Write = Callable[[], Awaitable[object]]
OnFailure = Callable[[ApiError], None]

_CAPACITY = 20_000
_MAIN_SLOTS = 16
_SIDE_SLOTS = 4
_SIDE_WRITES_PER_SECOND = 20
_MAX_STALLED = 8
_MAX_IN_GRACE = _MAIN_SLOTS
_STALLS_OF_GRACE = 4
_NO_GRACE_SECONDS = 15.0
_NEWLY_FAILING_SECONDS = 5.0


def stalled() -> ApiError:
    return ApiError(NO_ANSWER, "the API server does not answer in time; an admission webhook may be hanging")


@dataclass(eq=False, slots=True)
class _Flow:
    namespace: str
    ready: OrderedDict["_Entry", None] = field(default_factory=OrderedDict)
    failing_since: float | None = None
    holding_slots: int = 0

    @property
    def is_failing(self) -> bool:
        return self.failing_since is not None


@dataclass(eq=False, slots=True)
class _Tenant:
    namespace: str
    first_tries: _Flow
    retries: _Flow
    entries: dict["_Entry", None] = field(default_factory=dict)  # the oldest first
    failed: int = 0  # how many of the entries have failed
    stalled: int = 0  # not counting those in their grace
    hangs_until: float = 0.0


@dataclass(eq=False, slots=True)
class _Entry:
    """It is ready in its flow, or being sent, or resting until its timer fires."""

    key: Hashable
    tenant: _Tenant
    write: Write | None = None  # None if it was cancelled while being sent
    on_failure: OnFailure | None = None
    expires: float = math.inf
    is_being_sent: bool = False
    cause: Cause | None = None  # of its last failure
    told: Cause | None = None  # what `on_failure` last heard of
    backoff: Backoff | None = None
    timer: asyncio.TimerHandle | None = None

    @property
    def flow(self) -> _Flow:
        return self.tenant.retries if self.cause else self.tenant.first_tries


@dataclass(slots=True)
class _Attempt:
    tenant: _Tenant
    flow: _Flow
    patience: asyncio.Timeout  # we hang up by letting it expire
    grace: asyncio.TimerHandle | None = None
    is_stalled: bool = False  # whether it has stalled, and has no grace left

    @property
    def hangs(self) -> bool:
        """If we hung up only because no grace was to be had, the write may be merely slow."""
        if self.patience.expired():
            return time.monotonic() < self.tenant.hangs_until
        return self.is_stalled or self.grace is not None


def _first_sound(flows: Iterable[_Flow]) -> _Flow | None:
    return next((flow for flow in flows if not FAILURES.has_any_in(flow.namespace)), None)


def _newly_failing(flows: Iterable[_Flow]) -> _Flow | None:
    newest = max(flows, key=lambda flow: flow.failing_since or 0)
    return newest if time.monotonic() < (newest.failing_since or 0) + _NEWLY_FAILING_SECONDS else None


@dataclass(slots=True)
class _Track:
    pace: RateLimiter
    slots: Slots
    favourite: Callable[[Iterable[_Flow]], _Flow | None]  # picks who gets every other turn
    flows: OrderedDict[_Flow, None] = field(default_factory=OrderedDict)  # in the order of their turns
    has_flows: asyncio.Event = field(default_factory=asyncio.Event)
    is_favourites_turn: bool = False

    def take_flow(self) -> _Flow:
        self.is_favourites_turn = not self.is_favourites_turn
        favourite = self.favourite(self.flows) if self.is_favourites_turn else None
        flow = favourite or next(iter(self.flows))
        del self.flows[flow]
        return flow


class WriteQueue:
    """A later write replaces a waiting one with the same key, and two with one key are never sent at once.

    A write that may yet succeed is tried again until it is `lifetime` seconds old. A `vital` lane drops
    nothing and outlasts any refusal, so its writes must be cancelled once they are moot.
    """

    def __init__(
        self,
        name: str,
        pace: RateLimiter,
        *,
        vital: bool = False,
        lifetime: float = math.inf,
        capacity: int = _CAPACITY,
        max_stalled: int = _MAX_STALLED,
    ) -> None:
        self._name = name
        self._capacity = capacity
        self._max_stalled = max_stalled
        self._vital = vital
        self._lifetime = lifetime
        self._entries: dict[Hashable, _Entry] = {}
        self._tenants: dict[str, _Tenant] = {}
        self._main = _Track(pace, Slots(_MAIN_SLOTS), _first_sound)
        self._side = _Track(RateLimiter(_SIDE_WRITES_PER_SECOND), Slots(_SIDE_SLOTS), _newly_failing)
        self._stalled = self._in_grace = 0
        metrics.BACKLOG.labels(name).set_function(self._entries.__len__)

    @property
    def is_idle(self) -> bool:
        """Whether only the writes of failing flows are left to send."""
        return not self._main.flows

    def has_writes_in(self, namespace: str) -> bool:
        return namespace in self._tenants

    def put(self, key: Hashable, write: Write, namespace: str, on_failure: OnFailure | None = None) -> None:
        """`on_failure` hears when the write is refused or hangs, once for each cause."""
        if (entry := self._entries.get(key)) is None:
            if len(self._entries) >= self._capacity and not (self._vital or self._make_room(namespace)):
                return
            if (tenant := self._tenants.get(namespace)) is None:
                tenant = self._tenants[namespace] = _Tenant(namespace, _Flow(namespace), _Flow(namespace))
            entry = self._entries[key] = _Entry(key, tenant)
            tenant.entries[entry] = None
            self._make_ready(entry)
        entry.write, entry.on_failure, entry.expires = write, on_failure, time.monotonic() + self._lifetime

    def cancel(self, key: Hashable) -> None:
        if entry := self._entries.get(key):
            entry.write = None
            if not entry.is_being_sent:
                self._remove(entry)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._dispatch(self._main, tasks))
                tasks.create_task(self._dispatch(self._side, tasks))
        finally:
            for entry in self._entries.values():
                if entry.timer:
                    entry.timer.cancel()

    async def _dispatch(self, track: _Track, tasks: asyncio.TaskGroup) -> None:
        while True:
            await track.slots.acquire()
            while not track.flows:
                track.has_flows.clear()
                await track.has_flows.wait()
            await track.pace.turn()
            if not track.flows:
                track.slots.release()
                continue
            flow = track.take_flow()
            # The newest first try of a failing flow is the likeliest to concern an object that is sound.
            is_newest_first = flow.is_failing and next(iter(flow.ready)).cause is None
            entry, _ = flow.ready.popitem(last=is_newest_first)
            entry.is_being_sent = True
            flow.holding_slots += 1
            self._enlist(flow)
            tasks.create_task(self._send(entry, flow, track.slots))

    async def _send(self, entry: _Entry, flow: _Flow, slots: Slots) -> None:
        tenant, write, error = entry.tenant, entry.write, None
        attempt = _Attempt(tenant, flow, asyncio.timeout(None))
        try:
            async with attempt.patience:
                with slots.held(partial(self._stall, attempt)):
                    if write:
                        await write()
        except TimeoutError:
            error = stalled()
        except ApiError as failure:
            error = None if is_moot(failure) else failure
        except Exception as defect:
            DEFECTS.report("write", f"to {self._name} in {tenant.namespace}", defect)
            error = ApiError(HTTPStatus.BAD_REQUEST, f"the scheduler failed on it: {defect!r}")
        finally:
            if attempt.grace:
                attempt.grace.cancel()
                self._in_grace -= 1
        if attempt.is_stalled:
            tenant.stalled -= 1
            self._stalled -= 1
        else:
            self._end_turn(flow, has_failed=error is not None and not is_conflict(error))
            if error is None:
                self._judge(tenant.first_tries, is_failing=False)
        entry.is_being_sent = False
        if entry.write is None or (error is None and entry.write is write):
            self._remove(entry)
        elif error is None:
            self._make_ready(entry)
        else:
            self._failed(entry, error, is_replaced=entry.write is not write, hangs=attempt.hangs)

    def _stall(self, attempt: _Attempt) -> None:
        FAILURES.note(self._name, attempt.tenant.namespace, stalled())
        if self._in_grace < _MAX_IN_GRACE and time.monotonic() > attempt.tenant.hangs_until:
            self._in_grace += 1
            seconds = _STALLS_OF_GRACE * LATENCY.stall_seconds
            attempt.grace = asyncio.get_running_loop().call_later(seconds, self._wait_or_hang_up, attempt)
            self._judge(attempt.flow, is_failing=True)
        else:
            self._wait_or_hang_up(attempt)

    def _wait_or_hang_up(self, attempt: _Attempt) -> None:
        tenant = attempt.tenant
        if attempt.grace:
            self._in_grace -= 1
            tenant.hangs_until = time.monotonic() + _NO_GRACE_SECONDS
        attempt.grace, attempt.is_stalled = None, True
        # No namespace gets more than half of what the others have left.
        if tenant.stalled >= self._max_stalled - self._stalled:
            attempt.patience.reschedule(0)
        tenant.stalled += 1
        self._stalled += 1
        self._end_turn(attempt.flow, has_failed=True)

    def _end_turn(self, flow: _Flow, *, has_failed: bool) -> None:
        flow.holding_slots -= 1
        self._judge(flow, is_failing=has_failed)

    def _judge(self, flow: _Flow, *, is_failing: bool) -> None:
        flow.failing_since = (flow.failing_since or time.monotonic()) if is_failing else None
        self._enlist(flow)

    def _failed(self, entry: _Entry, error: ApiError, *, is_replaced: bool, hangs: bool) -> None:
        tenant, cause = entry.tenant, cause_of(error)
        if not is_conflict(error):
            tenant.failed += entry.cause is None
            entry.cause = cause
        if self._vital or is_replaced or (may_pass(error) and time.monotonic() < entry.expires):
            entry.backoff = entry.backoff or Backoff()
            rest = entry.backoff.next_delay(error)
            entry.timer = asyncio.get_running_loop().call_later(rest, self._make_ready, entry)
        else:
            metrics.WRITES_DROPPED.labels(self._name).inc()
            self._remove(entry)
        # We hang up on most tries, so that is no news once the webhook's own error has been told.
        is_news = not is_conflict(error) and (entry.told is None or cause not in (entry.told, "NoAnswer"))
        if is_news and entry.on_failure and (hangs or is_lasting(error)):
            entry.told = cause
            with contained("write", f"to {self._name} in {tenant.namespace}"):
                entry.on_failure(error)
        # This comes last, since a write that is dropped or cancelled clears its namespace's failure.
        if not is_conflict(error):
            FAILURES.note(self._name, tenant.namespace, error)

    def _make_ready(self, entry: _Entry) -> None:
        entry.timer = None
        if time.monotonic() > entry.expires and entry.cause:
            metrics.WRITES_DROPPED.labels(self._name).inc()
            self._remove(entry)
        else:
            entry.flow.ready[entry] = None
            self._enlist(entry.flow)

    def _enlist(self, flow: _Flow) -> None:
        """Put the flow on the track where it belongs, if it has a write to send. It keeps its place there."""
        track, other = (self._side, self._main) if flow.is_failing else (self._main, self._side)
        other.flows.pop(flow, None)
        if flow.ready and not (flow.is_failing and flow.holding_slots):
            track.flows[flow] = None
            track.has_flows.set()
        else:
            track.flows.pop(flow, None)

    def _remove(self, entry: _Entry) -> None:
        tenant = entry.tenant
        del self._entries[entry.key], tenant.entries[entry]
        if entry.timer:
            entry.timer.cancel()
        if entry in entry.flow.ready:
            del entry.flow.ready[entry]
            self._enlist(entry.flow)
        tenant.failed -= entry.cause is not None
        if not (tenant.failed or tenant.stalled):
            FAILURES.clear(self._name, tenant.namespace)
            self._judge(tenant.retries, is_failing=False)
        if not tenant.entries:
            del self._tenants[tenant.namespace]

    def _make_room(self, namespace: str) -> bool:
        """Drop one write. Returns False if that is the new one, since its namespace has the most."""
        metrics.WRITES_DROPPED.labels(self._name).inc()
        largest = max(self._tenants.values(), key=lambda tenant: len(tenant.entries))
        oldest = next((entry for entry in largest.entries if not entry.is_being_sent), None)
        if oldest is None or largest.namespace == namespace:
            return False
        self._remove(oldest)
        return True
