"""Turns each decision about a pod into API writes, metrics and a change to its PodCarbon.

Bindings are sent at once. Every other kind of write has a queue with a rate of its own. The statuses, events
and PodCarbons slow to a trickle while pods wait to be placed, so that they never delay a Binding.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import assert_never

from green_api import names
from green_api.defects import keep_running
from green_api.kube.client import ApiError, Client
from green_scheduler.core.engine import Engine
from green_scheduler.core.model import decisions
from green_scheduler.core.model.decisions import EVICTION_SECONDS
from green_scheduler.core.model.dispatch import Dispatched
from green_scheduler.core.model.events import Event, EvictionFailed
from green_scheduler.core.model.explain import explain_repinned, waiting
from green_scheduler.core.model.pod import PodSnapshot
from green_scheduler.operator.metrics import metrics
from green_scheduler.operator.writers import pods
from green_scheduler.operator.writers.binder import Binder
from green_scheduler.operator.writers.events import Events
from green_scheduler.operator.writers.failures import GATES
from green_scheduler.operator.writers.job_events import JobEvents
from green_scheduler.operator.writers.rate_limiter import LATENCY, RateLimiter
from green_scheduler.operator.writers.receipt_status import note
from green_scheduler.operator.writers.receipts import Receipts
from green_scheduler.operator.writers.write_queue import Write, WriteQueue

log = logging.getLogger(__name__)

_EVICTIONS_PER_SECOND = 200
_STALLS_PER_EVICTION = 4
# An eviction that we hang up on may still land, as well as the one that replaces it. So this limit is high
# enough that a brief hiccup makes us hang up on none.
_MAX_STALLED_EVICTIONS = 64
_GATES_PER_SECOND = 400
_STATUSES_PER_SECOND = 200
_EVENTS_PER_SECOND = 200
_RECEIPTS_PER_SECOND = 50
# The API server itself keeps an event for an hour.
_EVENT_LIFETIME_SECONDS = 3600


_PodWrite = Callable[[Client, PodSnapshot], Awaitable[None]]


class Writers:
    def __init__(
        self,
        client: Client,
        binder: Binder,
        engine: Engine,
        scheduler_name: str,
        apply: Callable[[Event], None],
    ) -> None:
        def is_busy() -> bool:
            return binder.is_busy() or engine.has_ready_pods or engine.is_replanning

        self.is_busy = is_busy
        self._client = client
        self._binder = binder
        self._engine = engine
        self._apply = apply
        self._scheduler_name = scheduler_name
        # An eviction must not happen long after it was wanted. The engine asks again if it still is.
        self._evictions = WriteQueue(
            "evictions",
            RateLimiter(_EVICTIONS_PER_SECOND),
            lifetime=EVICTION_SECONDS,
            max_stalled=_MAX_STALLED_EVICTIONS,
        )
        self._gates = WriteQueue(GATES, RateLimiter(_GATES_PER_SECOND), vital=True)
        self.statuses = WriteQueue("statuses", RateLimiter(_STATUSES_PER_SECOND, is_busy))
        self._event_queue = WriteQueue(
            "events", RateLimiter(_EVENTS_PER_SECOND, is_busy), lifetime=_EVENT_LIFETIME_SECONDS
        )
        self.events = Events(client, self._event_queue.put, scheduler_name)
        self._job_events = JobEvents(self.events, engine)
        self.receipts = Receipts(
            client, RateLimiter(_RECEIPTS_PER_SECOND, is_busy), engine, apply, self._receipt_failed
        )

    async def run(self) -> None:
        queues = self._evictions, self._gates, self.statuses, self._event_queue
        await keep_running(self._job_events.run, self.receipts.run, *(queue.run for queue in queues))

    def carry_out(self, decision: decisions.PodDecision) -> None:  # noqa: C901
        match decision:
            case decisions.Bind(pod):
                self.statuses.cancel(pod)
                self._binder.send(decision)
            case decisions.PrepareVolumes() | decisions.PrepareDevices():
                self._binder.send(decision)
            case decisions.ReleaseDeviceClaim():
                self._binder.release(decision)
            case decisions.DeviceConflict():
                self._device_conflict(decision)
            case decisions.Bound():
                self._bound(decision)
            case decisions.Preempt(victim, preemptor, node):
                log.info("evicting %s from %s for %s", victim.key, node, preemptor.key)
                metrics.PREEMPTED.inc()
                failed = partial(self._eviction_failed, decision)
                self._evictions.put(victim, partial(self._evict, decision), victim.namespace, failed)
            case decisions.Hold(pod, reason):
                metrics.DECISIONS.labels(reason).inc()
                self._update(pod, lambda client, pod: pods.say_why_pending(client, decision, pod.version))
                self.events.warn(pod, "FailedScheduling", decision.message)
            case decisions.Defer():
                self._defer(decision)
            case decisions.Ungate(pod):
                self.statuses.cancel(pod)
                if pod.has_our_gate:
                    failed = partial(self._ungate_failed, pod)
                    self._gates.put(pod, self._write(pod, pods.ungate), pod.namespace, failed)
            case decisions.Undefer(pod):
                self._update(pod, pods.undefer, key=(pod, "undefer"))
            case decisions.Unpin(pod, reason):
                metrics.PINS.labels(reason).inc()
                self._update(pod, pods.unpin)
                self.events.warn(pod, reason, decision.message)
            case decisions.Repin(pod):
                self._update(pod, lambda client, _: pods.repin(client, decision))
            case decisions.Repinned(pod, cause):
                self.statuses.cancel(pod)
                if isinstance(cause, decisions.Repin):
                    metrics.PINS.labels("Repinned").inc()
                    self.events.tell(pod, "Repinned", "Repinning", explain_repinned(decision))
            case decisions.SetLimit(pod, annotation):
                self._update(pod, lambda client, _: pods.set_limit(client, decision), key=(pod, annotation))
            case decisions.Limited():
                self._limited(decision)
            case decisions.Warn(pod, reason, message):
                self.events.warn(pod, reason, message)
            case decisions.Rejected(key, _, reason, message):
                log.warning("the kubelet would not start %s (%s): %s", key, reason, message)
                metrics.KUBELET_REJECTIONS.labels(reason).inc()
            case decisions.Observed():
                metrics.DECISIONS.labels("Observed").inc()
            case decisions.Ended(pod):
                self._binder.forget(pod)
                for queue in (self.statuses, self._evictions, self._gates):
                    queue.cancel(pod)
                for other_write in ("undefer", *names.POD_LIMITS):
                    self.statuses.cancel((pod, other_write))
            case Dispatched():
                if decision.is_news:
                    metrics.DISPATCHED.labels(decision.cluster).inc()
            case decisions.FoundEnded() | decisions.Settled() | decisions.Reassessed():
                pass  # These show only on the receipt.
            case _:
                assert_never(decision)
        note(self.receipts.queue, decision, time.time())

    def _bound(self, bound: decisions.Bound) -> None:
        pod, node, bind = bound
        self._binder.forget(pod)
        self.statuses.cancel(pod)
        if bind:
            log.debug("%s is on %s", pod.key, node)
            metrics.DECISIONS.labels("Scheduled").inc()
            if bind.cpus:
                metrics.PINS.labels("Pinned").inc()
            self.events.scheduled(pod, node)

    def _device_conflict(self, conflict: decisions.DeviceConflict) -> None:
        pod, outcome, why = conflict
        metrics.DEVICE_CONFLICTS.labels(outcome).inc()
        if outcome != "Avoided":
            log.warning("%s: %s", pod.key, why)
            self.events.warn(pod, "DeviceConflict", str(why))

    def _limited(self, limited: decisions.Limited) -> None:
        pod, account, event = limited
        if event:
            metrics.POWER_LIMITS.labels(event).inc()
            if event == "PowerLimitRefused":
                self.events.warn(pod, event, account.state)
            else:
                self.events.tell(pod, event, "Limiting", account.state)

    def _defer(self, defer: decisions.Defer) -> None:
        pod, timing, is_first, is_known = defer
        if not is_known:
            self._update(pod, lambda client, pod: pods.say_deferred(client, pod, timing))
        if is_first:
            metrics.DECISIONS.labels(names.DEFERRED).inc()
            self.events.tell(pod, names.DEFERRED, "Deferring", waiting(pod, timing))
        self._job_events.deferred(defer, time.time())

    def _write(self, pod: PodSnapshot, write: _PodWrite) -> Write:
        """A write may wait its turn and be tried again, so each try is made for the pod as it then is."""
        return lambda: write(self._client, self._engine.latest(pod))

    def _update(self, pod: PodSnapshot, write: _PodWrite, key: Hashable = None) -> None:
        def failed(error: ApiError) -> None:
            self.events.warn(
                pod, "FailedUpdate", f"its status, its pin or its limit could not be written: {error}"
            )

        self.statuses.put(key or pod, self._write(pod, write), pod.namespace, failed)

    def _ungate_failed(self, pod: PodSnapshot, error: ApiError) -> None:
        message = f"it is due, but its scheduling gate could not be lifted: {error}"
        self.events.warn(pod, "FailedUngate", message)
        say = self._write(pod, lambda client, pod: pods.say_why_gated(client, pod, message))
        self.statuses.put(pod, say, pod.namespace)

    def _eviction_failed(self, preempt: decisions.Preempt, error: ApiError) -> None:
        """The error may reveal the victim's namespace, so the preemptor's event leaves it out."""
        victim, preemptor, node = preempt
        self.events.warn(victim, "FailedPreemption", f"it could not be evicted: {error}")
        self.events.warn(preemptor, "FailedPreemption", f"a pod on {node} could not be evicted for it")
        self._evictions.cancel(victim)
        self._apply(EvictionFailed(victim.key, victim.uid))

    def _receipt_failed(self, key: str, error: ApiError) -> None:
        if pod := self._engine.pod(key):
            self.events.warn(pod, "FailedPodCarbon", f"its PodCarbon could not be written: {error}")

    async def _evict(self, preempt: decisions.Preempt) -> None:
        """A first try gives up early, so that the victim's webhook cannot delay another tenant's preemptor.

        The engine then prefers other victims. If it chooses this one again, we wait for the webhook.
        """
        victim, preemptor, node = preempt
        has_failed = self._engine.latest(victim).eviction_failed
        seconds = None if has_failed else _STALLS_PER_EVICTION * LATENCY.stall_seconds
        async with asyncio.timeout(seconds):
            await pods.evict(self._client, victim, self._scheduler_name)
        self.events.tell(
            victim, "Preempted", "Preempting", f"Preempted by pod {preemptor.uid} on node {node}"
        )
