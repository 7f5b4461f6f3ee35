"""Connects the engine's consolidation to the cluster: policies, nodes, statuses and stores."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from green_api.defects import contained, keep_running
from green_api.kube import kinds
from green_api.kube.backoff import persistently
from green_api.kube.client import Client
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.consolidation import ConsolidationDecision, PoolReviewed, PoolsConfigured
from green_scheduler.core.model.events import Event
from green_scheduler.operator.inputs.pools import PoolPolicies
from green_scheduler.operator.persistence.pools import DemandStore
from green_scheduler.operator.power.control import PowerControl
from green_scheduler.operator.status.pools import PoolStatuses, Problems
from green_scheduler.operator.writers.nodes import NodeWriter
from green_scheduler.operator.writers.rate_limiter import wait_for_flag
from green_scheduler.operator.writers.writers import Writers

_GATHER_SECONDS = 0.02  # Changes that come within this time, as from one `kubectl apply`, count as one.
_STATUS_SECONDS = 1.0
_CHECK_SECONDS = 5.0


class Consolidation:
    """Run it only once the engine has seen the whole cluster and its configuration."""

    def __init__(
        self, client: Client, engine: Engine, writers: Writers, apply: Callable[[Event], None], namespace: str
    ) -> None:
        self._engine, self._apply, self._queue = engine, apply, writers.statuses
        self._edited, self._to_check = asyncio.Event(), asyncio.Event()
        self._policies = PoolPolicies(client, engine, self._edited.set)
        self._power = PowerControl(client, engine, apply, namespace, self._edited.set)
        self._nodes = NodeWriter(
            client, engine, self._policies, self._power, writers.events, apply, writers.is_busy
        )
        self._statuses = PoolStatuses(client, writers.statuses, writers.events)
        self._demand = DemandStore(client, engine, apply, namespace)
        self._reviews: dict[str, PoolReviewed] = {}  # the latest, by policy
        self._power_problems: dict[str, str | None] = {}

    def carry_out(self, decision: ConsolidationDecision) -> None:
        if isinstance(decision, PoolReviewed):
            self._reviews[decision.policy.metadata.name] = decision
        else:
            self._nodes.carry_out(decision)

    async def run(self) -> None:
        await asyncio.gather(self._demand.load(), persistently(kinds.CONFIG_MAPS, self._power.addresses.load))
        parts = self._policies.watch, self._nodes, self._power.addresses
        own = self._publish, self._report, self._check_power, self._save_demand
        await keep_running(*own, *(part.run for part in parts))

    async def _save_demand(self) -> None:
        await self._policies.watch.synced.wait()
        await self._demand.run(self._policies.by_name)

    async def _publish(self) -> None:
        """The engine touches no node until the policies have really been listed."""
        await self._policies.watch.synced.wait()
        while True:
            self._edited.clear()
            policies = tuple(self._policies.by_name.values())
            self._power.set_policies(policies)
            self._apply(PoolsConfigured(policies))
            self._to_check.set()
            await self._edited.wait()
            await asyncio.sleep(_GATHER_SECONDS)

    async def _check_power(self) -> None:
        """Finds a missing Secret before any node is unneeded, and under Observe too."""
        while True:
            await wait_for_flag(self._to_check, _CHECK_SECONDS)
            policies = dict(self._policies.by_name) if self._engine.is_main else {}
            self._power_problems = {name: await self._power.problem(each) for name, each in policies.items()}

    async def _report(self) -> None:
        while True:
            await asyncio.sleep(_STATUS_SECONDS)
            policies = self._policies.by_name if self._engine.is_main else {}
            self._reviews = {name: each for name, each in self._reviews.items() if name in policies}
            self._statuses.keep_only(policies)
            for name, review in self._reviews.items():
                if review.policy is policies[name]:
                    problems = Problems(self._policies.unreadable.get(name), self._power_problems.get(name))
                    with contained("status", name):
                        self._statuses.note(review, problems, time.time())
            for name, is_wanted in self._policies.wrong_finalizers().items() if policies else ():
                write = partial(self._policies.set_finalizer, name, is_wanted=is_wanted)
                self._queue.put(("finalizer", name), write, "")
