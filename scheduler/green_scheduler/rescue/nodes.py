"""Wakes and opens nodes in the scheduler's place.

The engine decides as it does for the scheduler, and the scheduler's own writers carry that out. What differs
is the time. A boot takes minutes, and no replica can lead while we hold the lease. So a run waits only a
little for a node that it has switched on. A rescue leaves the rest to its next run. A pause or an uninstall
may have no successor, so it opens such a node at once, and Kubernetes keeps pods off it until it is Ready.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable

from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.backoff import persistently
from green_api.kube.client import Client
from green_api.resources.consolidation_policy import ConsolidationPolicy
from green_api.times import parse_duration
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.consolidation import (
    ConsolidationDecision,
    Kept,
    NodeWriteFailed,
    PoolReviewed,
    PoolsConfigured,
    PowerKnown,
    SetNodeRecord,
)
from green_scheduler.core.model.events import Event
from green_scheduler.operator.inputs.pools import PoolPolicies, selecting
from green_scheduler.operator.power.control import PowerControl
from green_scheduler.operator.writers.events import Events
from green_scheduler.operator.writers.nodes import NodeWriter
from green_scheduler.operator.writers.write_queue import Write
from green_scheduler.rescue.lease import PROGRAM
from green_scheduler.rescue.requests import try_each

log = logging.getLogger(__name__)

# A node is waited for this long after it was switched on, and all nodes together for the second time.
_BOOT_SECONDS, _RUN_SECONDS = 30.0, 60.0
# The engine looks for nodes to wake a second after each change. After this long it has found them.
_QUIET_SECONDS = 2.0
_WATCH_SECONDS, _POLL_SECONDS = 5.0, 0.02


class NodeRescue:
    """Call `start`, step the engine for as long as `is_busy`, and then call `finish`."""

    def __init__(
        self, client: Client, engine: Engine, apply: Callable[[Event], None], namespace: str
    ) -> None:
        self.boot_seconds = 0.0  # the longest of any pool with a node that is closed
        self._client, self._engine, self._apply = client, engine, apply
        self._policies = PoolPolicies(client, engine)
        self._power = PowerControl(client, engine, self._hear, namespace)
        self._events: list[Write] = []
        events = Events(client, lambda _, write, __: self._events.append(write), PROGRAM)
        self._writer = NodeWriter(client, engine, self._policies, self._power, events, self._hear)
        self._answers: dict[str, PowerKnown] = {}  # by node, the last in its present state
        self._refusals: dict[str, str] = {}  # by node, why its record could not be changed
        self._why_not_started = ""
        self._is_started = self._had_records = self._gives_all = self._is_last = False
        self._began, self._busy_at = math.inf, -math.inf

    async def start(self, tasks: asyncio.TaskGroup, *, gives_all: bool, is_last: bool = False) -> None:
        """With `gives_all` every node comes back, and else those that pods need. An uninstall `is_last`.

        Where no node has a record this reads nothing, unless it is the last chance to remove a finalizer.
        """
        records = self._engine.node_records()
        if not (self._engine.is_main and (records or is_last)):
            return
        try:
            await persistently(kinds.CONSOLIDATION_POLICIES, self._policies.watch.sync)
            await persistently(kinds.CONFIG_MAPS, self._power.addresses.load)
        except SetupError as error:  # The pods and workloads are given back all the same.
            log.warning("no node can be woken: %s", error)
            self._why_not_started = str(error)
            return
        policies, holding = self._policies.by_name, {record.policy for record in records.values()}
        powers = (policies[name].spec.power for name in holding & policies.keys())
        self.boot_seconds = max((parse_duration(each.boot_time) for each in powers if each), default=0)
        self._power.set_policies(policies.values())
        self._apply(
            PoolsConfigured(tuple(map(_emptied, policies.values()) if gives_all else policies.values()))
        )
        tasks.create_task(self._writer.run())
        self._is_started, self._had_records = True, bool(records)
        self._gives_all, self._is_last = gives_all, is_last

    def carry_out(self, decision: ConsolidationDecision) -> None:
        if isinstance(decision, SetNodeRecord) and decision.record:
            self._answers.pop(decision.node, None)
        if not isinstance(decision, PoolReviewed):
            self._writer.carry_out(decision)

    def is_busy(self, pods_changed_at: float, *, has_pending_pods: bool) -> bool:
        """Whether a node may yet open within this run. The time is by the monotonic clock.

        After an uninstall nobody will bind our pods. So if any is pending, it waits for whole boots.
        """
        if not (self._is_started and self._had_records):
            return False
        now = time.monotonic()
        self._began = min(self._began, now)
        boot = max(2 * self.boot_seconds if self._is_last and has_pending_pods else 0, _BOOT_SECONDS)
        if any(self._is_awaited(node, boot) for node in self._engine.unfinished_nodes()):
            self._busy_at = now
        is_quiet = now > max(self._began, self._busy_at, pods_changed_at) + _QUIET_SECONDS
        return not is_quiet and (self._is_last or now < self._began + _RUN_SECONDS)

    async def finish(self) -> dict[str, str]:
        """Returns the nodes that should be back and are not, each with the reason."""
        if not self._is_started:
            return dict.fromkeys(self._engine.node_records(), why) if (why := self._why_not_started) else {}
        if self._gives_all:
            await self._open_booting()
        wanted = self._engine.node_records() if self._gives_all else self._engine.unfinished_nodes()
        left = {node: self._why_not_back(node) for node in sorted(wanted)}
        for node, why in left.items():
            log.warning("%s is not back yet: %s", node, why)
        freed = [name for name, is_wanted in self._policies.wrong_finalizers().items() if not is_wanted]
        for name, error in await try_each(
            freed, lambda name: self._policies.set_finalizer(name, is_wanted=False)
        ):
            log.warning("the ConsolidationPolicy %s keeps our finalizer: %s", name, error)
        await asyncio.gather(self._power.addresses.tidy(), try_each(self._events, lambda write: write()))
        return left

    def _hear(self, event: Event) -> None:
        if isinstance(event, PowerKnown):
            self._answers[event.node] = event
        elif isinstance(event, NodeWriteFailed):
            self._refusals[event.node] = event.message
        self._apply(event)

    def _is_awaited(self, node: str, boot_seconds: float) -> bool:
        record, answer = self._engine.node_records()[node], self._answers.get(node)
        if node in self._refusals or (answer and answer.error and record.state != "Off"):
            return False
        return record.state != "Waking" or answer is None or time.time() < record.since + boot_seconds

    async def _open_booting(self) -> None:
        """Opens the nodes that have power again, and returns once the engine has seen that."""
        records = self._engine.node_records()
        booting = {
            node: SetNodeRecord(node, records[node], None, Kept.RELEASED())
            for node, answer in self._answers.items()
            if node in records and records[node].state == "Waking" and answer.power in ("On", "Changing")
        }
        for decision, error in await try_each(booting.values(), self._writer.set_record):
            self._refusals[decision.node] = str(error)
            del booting[decision.node]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WATCH_SECONDS):
                while booting.keys() & self._engine.node_records().keys():
                    await asyncio.sleep(_POLL_SECONDS)

    def _why_not_back(self, node: str) -> str:
        answer = self._answers.get(node)
        if refusal := self._refusals.get(node):
            return f"it could not be changed: {refusal}"
        if answer and answer.error:
            return f"its power could not be controlled: {answer.error}"
        if self._engine.node_records()[node].state == "PoweringOff":
            return "it is still shutting down"
        return "it is booting" if answer and answer.power != "Off" else "it has no power yet"


def _emptied(policy: ConsolidationPolicy) -> ConsolidationPolicy:
    """The policy with no node in its pool. The engine brings them all back, and still knows `bootTime`."""
    return policy.model_copy(update={"spec": policy.spec.model_copy(update={"node_selector": selecting(())})})
