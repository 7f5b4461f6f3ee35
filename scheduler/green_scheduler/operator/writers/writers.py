"""Carries out each decision. Bindings go first, and all else follows within a budget."""

import asyncio
import logging
import time
from functools import partial

from green_api.kube.client import Client
from green_scheduler.core import decisions
from green_scheduler.core.accounting import receipts
from green_scheduler.core.accounting.ledger import Ledger
from green_scheduler.core.cores.pins import Pin
from green_scheduler.operator import metrics
from green_scheduler.operator.pace import Pace
from green_scheduler.operator.writers import pods
from green_scheduler.operator.writers.binder import Binder
from green_scheduler.operator.writers.events import Events
from green_scheduler.operator.writers.lane import Lane
from green_scheduler.operator.writers.receipts import Receipts

log = logging.getLogger(__name__)

_STATUSES_PER_SECOND = 200
_EVENTS_PER_SECOND = 200
_RECEIPTS_PER_SECOND = 50


class Writers:
    def __init__(self, client: Client, binder: Binder, scheduler_name: str) -> None:
        self._client = client
        self._binder = binder
        self._ledger = Ledger()
        self.statuses = Lane("statuses", Pace(_STATUSES_PER_SECOND, binder.is_busy))
        self._event_lane = Lane("events", Pace(_EVENTS_PER_SECOND, binder.is_busy))
        self._events = Events(client, self._event_lane, scheduler_name)
        self._receipts = Receipts(client, self._ledger, Pace(_RECEIPTS_PER_SECOND, binder.is_busy))

    async def run(self) -> None:
        await asyncio.gather(self.statuses.run(), self._event_lane.run(), self._receipts.run())

    def carry_out(self, decision: decisions.Decision) -> None:
        match decision:
            case decisions.Bind(pod):
                self.statuses.cancel(pod)
                self._binder.send(decision)
            case decisions.Bound(pod, node, bind):
                self.statuses.cancel(pod)
                if bind:
                    log.debug("%s is on %s", pod.key, node)
                    self._events.scheduled(pod, node)
                    metrics.DECISIONS.labels("Scheduled").inc()
                    if isinstance(bind.pin, Pin):
                        metrics.PINS.labels("Pinned").inc()
            case decisions.Hold(pod, reason, message):
                self.statuses.put(pod, partial(pods.say_why_pending, self._client, decision))
                self._events.warn(pod, "FailedScheduling", message)
                metrics.DECISIONS.labels(reason).inc()
            case decisions.Unpin(pod, reason, message):
                self.statuses.put(pod, partial(pods.unpin, self._client, pod))
                self._events.warn(pod, reason, message)
                metrics.PINS.labels(reason).inc()
            case decisions.Warn(pod, reason, message):
                self._events.warn(pod, reason, message)
            case decisions.Ended(pod) | decisions.Repinned(pod):
                self.statuses.cancel(pod)
        receipts.note(self._ledger, decision, time.time())
        self._receipts.changed.set()
