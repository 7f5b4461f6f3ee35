"""Carries out consolidation's decisions: the nodes' records, evictions, and through PowerControl their power.

The engine repeats a decision for as long as it is wanted. So one that has waited too long is dropped, and a
refusal goes back to the engine instead of being tried again.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus

import msgspec

from green_api.defects import keep_running
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.objects.node import Node
from green_api.stored.nodes import ASLEEP, NodeRecord, patch_for, record_of
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.consolidation import (
    DECISION_SECONDS,
    Evict,
    EvictionRefused,
    NodeWriteFailed,
    ReadPower,
    SetNodeRecord,
    SetPower,
)
from green_scheduler.core.model.events import Event
from green_scheduler.operator.inputs.pools import PoolPolicies
from green_scheduler.operator.metrics import metrics
from green_scheduler.operator.power.control import PowerControl
from green_scheduler.operator.power.driver import PowerError
from green_scheduler.operator.writers.events import Events
from green_scheduler.operator.writers.rate_limiter import RateLimiter
from green_scheduler.operator.writers.write_queue import WriteQueue

log = logging.getLogger(__name__)

_CLOSINGS_PER_SECOND = 20
_OPENINGS_PER_SECOND = 100
_DRAINS_PER_SECOND = 50
_MAX_MESSAGE = 400
_OPEN = "Open"
# For each state, the reason of its event and the start of its note.
_EVENTS = {
    "Unneeded": ("Unneeded", "Marked as unneeded"),
    "Draining": ("Draining", "Closed to new pods, and being drained"),
    "Empty": ("Emptied", "Stays closed"),
    "PoweringOff": ("PoweringOff", "Being switched off"),
    "Off": ("PoweredOff", "Switched off"),
    "Waking": ("Waking", "Being switched on"),
    _OPEN: ("Opened", "Open to pods again"),
}


class NodeWriter:
    def __init__(
        self,
        client: Client,
        engine: Engine,
        policies: PoolPolicies,
        power: PowerControl,
        events: Events,
        apply: Callable[[Event], None],
        is_busy: Callable[[], bool] = lambda: False,
    ) -> None:
        self._client, self._engine, self._apply = client, engine, apply
        self._policies, self._power, self._events = policies, power, events
        # Pods wait for the nodes that come back, so those have a queue that yields to nothing.
        queue = partial(WriteQueue, lifetime=DECISION_SECONDS)
        self._closings = queue("closings", RateLimiter(_CLOSINGS_PER_SECOND, is_busy))
        self._openings = queue("openings", RateLimiter(_OPENINGS_PER_SECOND))
        self._drains = queue("drains", RateLimiter(_DRAINS_PER_SECOND))

    async def run(self) -> None:
        await keep_running(
            *(part.run for part in (self._closings, self._openings, self._drains, self._power))
        )

    def carry_out(self, decision: SetNodeRecord | Evict | ReadPower | SetPower) -> None:
        expires = time.monotonic() + DECISION_SECONDS
        match decision:
            case SetNodeRecord(node, _, record):
                is_opening = record is None or record.state in ("Off", "Waking")
                self._cancel(node)
                write, failed = partial(self._write, decision, expires), partial(self._write_failed, node)
                (self._openings if is_opening else self._closings).put(node, write, "", failed)
            case Evict(pod, node):
                evict = partial(self._evict, decision, self._engine.node_records().get(node), expires)
                self._drains.put(pod.uid, evict, pod.namespace)
            case _:
                self._power.ask(decision)

    async def set_record(self, decision: SetNodeRecord) -> None:
        """Does nothing unless the node's record is still `before`. Raises ApiError, such as a conflict."""
        name, before, record, why = decision
        try:
            await self._prepare(decision)
        except PowerError as error:
            raise ApiError(HTTPStatus.PRECONDITION_FAILED, str(error)) from None
        node = msgspec.json.decode(await self._client.get(kinds.NODES, name), type=Node)
        if record_of(node) != before:
            return
        patch = patch_for(node, record)
        patch["metadata"]["resourceVersion"] = node.metadata.resource_version
        node = msgspec.json.decode(await self._client.patch(kinds.NODES, name, patch), type=Node)
        if record_of(node) != record:
            raise ApiError(HTTPStatus.FORBIDDEN, "an admission rule undid the change")
        state = record.state if record else _OPEN
        reason, words = _EVENTS[state]
        log.info("%s: %s, since %s", name, words.lower(), why)
        metrics.NODE_TRANSITIONS.labels(state).inc()
        self._events.on_node(name, "Normal", reason, f"{words}, since {why}")

    async def _prepare(self, decision: SetNodeRecord) -> None:
        """Whatever is needed to give the node back is recorded before the node is taken."""
        name, before, record, _ = decision
        if before and before.state in ASLEEP:
            if record is None:
                await self._power.prepare_opening(name)
        elif record:
            await self._policies.hold(record.policy)
            if record.state == "PoweringOff":
                await self._power.prepare_shutdown(name, record.policy)

    async def _write(self, decision: SetNodeRecord, expires: float) -> None:
        """The limit also covers any wait for the lease. The queue tries again after a conflict."""
        if (seconds := expires - time.monotonic()) > 0:
            async with asyncio.timeout(seconds):
                await self.set_record(decision)

    def _write_failed(self, node: str, error: ApiError) -> None:
        self._cancel(node)
        self._apply(NodeWriteFailed(node, str(error)[:_MAX_MESSAGE]))

    def _cancel(self, node: str) -> None:
        self._closings.cancel(node)
        self._openings.cancel(node)

    async def _evict(self, decision: Evict, record: NodeRecord | None, expires: float) -> None:
        """It is tried again only if the API server was too busy to look at it.

        Any other try may have spent the pod's disruption budget, even one whose UID did not match.
        """
        pod, node, why = decision
        is_wanted = self._engine.node_of(pod.key, pod.uid) and self._engine.node_records().get(node) == record
        if (seconds := expires - time.monotonic()) <= 0 or not is_wanted:
            return
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        try:
            async with asyncio.timeout(seconds):
                await self._client.request("POST", kinds.PODS.path(pod.key, "eviction"), body)
        except ApiError as error:
            # A budget's refusal has the same status as throttling, and only its cause tells them apart.
            budget = error.causes.get("DisruptionBudget")
            if error.cause() == "Throttled" and budget is None:
                raise
            if not error.is_moot():
                self._refused(decision, budget or str(error))
        except (TimeoutError, asyncio.CancelledError):  # The queue may hang up, too.
            self._refused(decision, "there was no answer")
            raise
        else:
            log.info("evicted %s from %s, since %s", pod.key, node, why)
            metrics.EVICTIONS.labels("Evicted").inc()
            self._events.tell(pod, "Evicted", "Consolidating", f"Evicted from {node}, since {why}")

    def _refused(self, decision: Evict, message: str) -> None:
        (pod, node, _), message = decision, message[:_MAX_MESSAGE].rstrip(".")
        self._drains.cancel(pod.uid)
        log.info("could not evict %s from %s: %s", pod.key, node, message)
        metrics.EVICTIONS.labels("Refused").inc()
        self._events.warn(pod, "FailedEviction", f"it could not be evicted from {node}: {message}")
        self._apply(EvictionRefused(pod.uid, message))
