"""A bounded queue of API writes, in which no namespace can hold up another.

Each kind of write (events, statuses, evictions…) has a queue of its own, which the metrics call a lane. A
tenant's admission webhook or policy can refuse any of our writes, or make it hang for 30 s. So the queue
shares out fairly everything that a write needs:

Turns. Each namespace has two flows: its first tries, and its retries. The flows take turns. A namespace that
fails in one queue is likely to hang in the next, so every other turn goes to one that fails nowhere.

Rate. Flows start on the main track. One whose last write failed or stalled moves to the side track, which has
few slots and a low rate. There it sends one write at a time, and its first prompt success brings it back.

A healthy namespace also meets a lost request now and then, and a round of the side track takes 12 s when 50
namespaces hang. So one failure is not held against it: its first retry stays on the main track, and if that
succeeds, both its flows are back. On the side track, every other turn goes to the flow that arrived last, for
its first few seconds.

Slots. A write needs a slot to be sent. It loses the slot when it stalls, that is, takes much longer than the
API server's latency explains. A write that waits for its retry holds none.

Connections. A stalled write still occupies a connection and a seat in the API server, so their number is
bounded too. It first gets a grace of about 2 s, during which its flow pauses. If it succeeds in that time,
its webhook is merely slow, and nothing has failed. If not, its namespace counts as hanging, and gets no grace
for a while. A few hanging writes may wait for their response, because that names the webhook, and because a
webhook that fails open lets them through in the end. We hang up on the others and try them again later, so
every write must be safe to repeat.

Room. A full queue drops the oldest write of the namespace that has the most.
"""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from http import HTTPStatus

from green_api.defects import DEFECTS, contained
from green_api.kube.backoff import Backoff
from green_api.kube.client import NO_ANSWER, ApiError, Cause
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
_STALLS_OF_GRACE = 4  # the grace, in multiples of the time after which a write has stalled
_NO_GRACE_SECONDS = 15.0
_NEWLY_FAILING_SECONDS = 5.0


def stalled() -> ApiError:
    return ApiError(NO_ANSWER, "the API server does not answer in time; an admission webhook may be hanging")


@dataclass(eq=False, slots=True)
class _Flow:
    """The first tries, or the retries, of one namespace that are ready to be sent."""

    namespace: str
    ready: OrderedDict["_Entry", None] = field(default_factory=OrderedDict)
    failing_since: float | None = None
    holding_slots: int = 0

    @property
    def is_failing(self) -> bool:
        return self.failing_since is not None


@dataclass(eq=False, slots=True)
class _Tenant:
    """All the writes of one namespace."""

    namespace: str
    first_tries: _Flow
    retries: _Flow
    entries: dict["_Entry", None] = field(default_factory=dict)  # the oldest first
    failed: int = 0  # how many of the entries have failed
    stalled: int = 0  # how many have stalled, and have no grace left
    hangs_until: float = 0.0


@dataclass(eq=False, slots=True)
class _Entry:
    """One write. It is ready in its flow, or being sent, or waiting for its timer to retry it."""

    key: Hashable
    tenant: _Tenant
    write: Write | None = None  # None if it was cancelled while being sent
    on_failure: OnFailure | None = None
    expires: float = math.inf
    is_being_sent: bool = False
    cause: Cause | None = None  # of its last failure
    reported: Cause | None = None  # what `on_failure` last heard of
    backoff: Backoff | None = None
    timer: asyncio.TimerHandle | None = None

    @property
    def flow(self) -> _Flow:
        return self.tenant.retries if self.cause else self.tenant.first_tries


@dataclass(slots=True)
class _Attempt:
    """One try of a write, while it is being sent."""

    tenant: _Tenant
    flow: _Flow
    timeout: asyncio.Timeout  # we hang up by letting it expire
    grace: asyncio.TimerHandle | None = None
    is_stalled: bool = False  # whether it has stalled, and has no grace left

    @property
    def hangs(self) -> bool:
        """Whether the write really hung. If we hung up for lack of a grace, it may have been merely slow."""
        if self.timeout.expired():
            return time.monotonic() < self.tenant.hangs_until
        return self.is_stalled or self.grace is not None


def _first_healthy(flows: Iterable[_Flow]) -> _Flow | None:
    return next((flow for flow in flows if not FAILURES.has_any_in(flow.namespace)), None)


def _newly_failing(flows: Iterable[_Flow]) -> _Flow | None:
    newest = max(flows, key=lambda flow: flow.failing_since or 0)
    return newest if time.monotonic() < (newest.failing_since or 0) + _NEWLY_FAILING_SECONDS else None


@dataclass(slots=True)
class _Track:
    """Flows that take turns within one rate and one number of slots."""

    limiter: RateLimiter
    slots: Slots
    preferred: Callable[[Iterable[_Flow]], _Flow | None]  # picks who gets every other turn
    flows: OrderedDict[_Flow, None] = field(default_factory=OrderedDict)  # in the order of their turns
    has_flows: asyncio.Event = field(default_factory=asyncio.Event)
    is_preferred_turn: bool = False

    def take_flow(self) -> _Flow:
        self.is_preferred_turn = not self.is_preferred_turn
        preferred = self.preferred(self.flows) if self.is_preferred_turn else None
        flow = preferred or next(iter(self.flows))
        del self.flows[flow]
        return flow


@dataclass(eq=False)
class WriteQueue:
    """A later write replaces a waiting one with the same key, and two with one key are never sent at once.

    A write that may yet succeed is retried until it is `lifetime` seconds old. A `vital` queue drops nothing
    and retries after any refusal, so its writes must be cancelled once they no longer matter.
    """

    name: str
    limiter: RateLimiter
    _: KW_ONLY
    vital: bool = False
    lifetime: float = math.inf
    capacity: int = _CAPACITY
    max_stalled: int = _MAX_STALLED

    def __post_init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self._tenants: dict[str, _Tenant] = {}
        self._main = _Track(self.limiter, Slots(_MAIN_SLOTS), _first_healthy)
        self._side = _Track(RateLimiter(_SIDE_WRITES_PER_SECOND), Slots(_SIDE_SLOTS), _newly_failing)
        self._stalled = self._in_grace = 0

    @property
    def is_idle(self) -> bool:
        """Whether only the writes of failing flows are left to send."""
        return not self._main.flows

    def has_writes_in(self, namespace: str) -> bool:
        return namespace in self._tenants

    def put(self, key: Hashable, write: Write, namespace: str, on_failure: OnFailure | None = None) -> None:
        """Queues a write. `on_failure` is called when the write is refused or hangs, once for each cause."""
        if (entry := self._entries.get(key)) is None:
            if len(self._entries) >= self.capacity and not (self.vital or self._drop_one(namespace)):
                return
            if (tenant := self._tenants.get(namespace)) is None:
                tenant = self._tenants[namespace] = _Tenant(namespace, _Flow(namespace), _Flow(namespace))
            entry = self._entries[key] = _Entry(key, tenant)
            tenant.entries[entry] = None
            self._make_ready(entry)
        entry.write, entry.on_failure, entry.expires = write, on_failure, time.monotonic() + self.lifetime

    def cancel(self, key: Hashable) -> None:
        if entry := self._entries.get(key):
            entry.write = None
            if not entry.is_being_sent:
                self._remove(entry)

    async def run(self) -> None:
        metrics.BACKLOG.labels(self.name).set_function(self._entries.__len__)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._dispatch(self._main, tasks))
                tasks.create_task(self._dispatch(self._side, tasks))
        finally:
            for entry in self._entries.values():
                if entry.timer:
                    entry.timer.cancel()

    async def _dispatch(self, track: _Track, tasks: asyncio.TaskGroup) -> None:
        """Starts the track's next write whenever there is one, a free slot, and room within the rate."""
        while True:
            await track.slots.acquire()
            while not track.flows:
                track.has_flows.clear()
                await track.has_flows.wait()
            await track.limiter.wait()
            if not track.flows:
                track.slots.release()
                continue
            flow = track.take_flow()
            # In a failing flow, the newest first try is the likeliest to pass.
            is_newest_first = flow.is_failing and next(iter(flow.ready)).cause is None
            entry, _ = flow.ready.popitem(last=is_newest_first)
            entry.is_being_sent = True
            flow.holding_slots += 1
            self._place_on_track(flow)
            tasks.create_task(self._send(entry, flow, track.slots))

    async def _send(self, entry: _Entry, flow: _Flow, slots: Slots) -> None:
        tenant, write, error = entry.tenant, entry.write, None
        attempt = _Attempt(tenant, flow, asyncio.timeout(None))
        try:
            async with attempt.timeout:
                with slots.held(partial(self._stall, attempt)):
                    if write:
                        await write()
        except TimeoutError:
            error = stalled()
        except ApiError as failure:
            error = None if failure.is_moot() else failure
        except Exception as defect:
            DEFECTS.report("write", f"to {self.name} in {tenant.namespace}", defect)
            error = ApiError(HTTPStatus.BAD_REQUEST, f"the scheduler failed on it: {defect!r}")
        finally:
            if attempt.grace:
                attempt.grace.cancel()
                self._in_grace -= 1
        if attempt.is_stalled:
            tenant.stalled -= 1
            self._stalled -= 1
        else:
            self._end_turn(flow, has_failed=error is not None and not error.is_conflict())
            if error is None:
                self._set_failing(tenant.first_tries, is_failing=False)
        entry.is_being_sent = False
        if entry.write is None or (error is None and entry.write is write):
            self._remove(entry)
        elif error is None:
            self._make_ready(entry)
        else:
            self._failed(entry, error, is_replaced=entry.write is not write, hangs=attempt.hangs)

    def _stall(self, attempt: _Attempt) -> None:
        """The write has just lost its slot. It gets a grace, unless many have one or its namespace hangs."""
        FAILURES.note(self.name, attempt.tenant.namespace, stalled())
        if self._in_grace < _MAX_IN_GRACE and time.monotonic() > attempt.tenant.hangs_until:
            self._in_grace += 1
            seconds = _STALLS_OF_GRACE * LATENCY.stall_seconds
            attempt.grace = asyncio.get_running_loop().call_later(seconds, self._wait_or_hang_up, attempt)
            self._set_failing(attempt.flow, is_failing=True)
        else:
            self._wait_or_hang_up(attempt)

    def _wait_or_hang_up(self, attempt: _Attempt) -> None:
        """The write has no grace left. It may wait for its response only if few others do."""
        tenant = attempt.tenant
        if attempt.grace:
            self._in_grace -= 1
            tenant.hangs_until = time.monotonic() + _NO_GRACE_SECONDS
        attempt.grace, attempt.is_stalled = None, True
        # No namespace gets more than half of what the others have left.
        if tenant.stalled >= self.max_stalled - self._stalled:
            attempt.timeout.reschedule(0)
        tenant.stalled += 1
        self._stalled += 1
        self._end_turn(attempt.flow, has_failed=True)

    def _end_turn(self, flow: _Flow, *, has_failed: bool) -> None:
        flow.holding_slots -= 1
        self._set_failing(flow, is_failing=has_failed)

    def _set_failing(self, flow: _Flow, *, is_failing: bool) -> None:
        flow.failing_since = (flow.failing_since or time.monotonic()) if is_failing else None
        self._place_on_track(flow)

    def _failed(self, entry: _Entry, error: ApiError, *, is_replaced: bool, hangs: bool) -> None:
        """Schedules a retry or drops the write, and reports the failure. A conflict is nobody's fault."""
        tenant, cause = entry.tenant, error.cause()
        if not error.is_conflict():
            tenant.failed += entry.cause is None
            entry.cause = cause
        if self.vital or is_replaced or (error.may_pass() and time.monotonic() < entry.expires):
            entry.backoff = entry.backoff or Backoff()
            delay = entry.backoff.next_delay(error)
            entry.timer = asyncio.get_running_loop().call_later(delay, self._make_ready, entry)
        else:
            metrics.WRITES_DROPPED.labels(self.name).inc()
            self._remove(entry)
        # We hang up on most tries. That is not worth reporting once the webhook's own error has been.
        should_report = not error.is_conflict() and (
            entry.reported is None or cause not in (entry.reported, "NoAnswer")
        )
        if should_report and entry.on_failure and (hangs or error.is_lasting()):
            entry.reported = cause
            with contained("write", f"to {self.name} in {tenant.namespace}"):
                entry.on_failure(error)
        # This comes last, since a write that is dropped or cancelled clears its namespace's failure.
        if not error.is_conflict():
            FAILURES.note(self.name, tenant.namespace, error)

    def _make_ready(self, entry: _Entry) -> None:
        entry.timer = None
        if time.monotonic() > entry.expires and entry.cause:
            metrics.WRITES_DROPPED.labels(self.name).inc()
            self._remove(entry)
        else:
            entry.flow.ready[entry] = None
            self._place_on_track(entry.flow)

    def _place_on_track(self, flow: _Flow) -> None:
        """Puts the flow on its track if it has a write to send, or takes it off. It keeps its place."""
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
            self._place_on_track(entry.flow)
        tenant.failed -= entry.cause is not None
        if not (tenant.failed or tenant.stalled):
            FAILURES.clear(self.name, tenant.namespace)
            self._set_failing(tenant.retries, is_failing=False)
        if not tenant.entries:
            del self._tenants[tenant.namespace]

    def _drop_one(self, namespace: str) -> bool:
        """Makes room for a new write. Returns False if its own namespace has the most, so that it must go."""
        metrics.WRITES_DROPPED.labels(self.name).inc()
        largest = max(self._tenants.values(), key=lambda tenant: len(tenant.entries))
        oldest = next((entry for entry in largest.entries if not entry.is_being_sent), None)
        if oldest is None or largest.namespace == namespace:
            return False
        self._remove(oldest)
        return True
