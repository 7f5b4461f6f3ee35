"""Connects one engine to a cluster: what the inputs see becomes events, and decisions become writes.

Everything runs on one event loop. The engine is stepped in turns of a few milliseconds, between which the
watches and the writers get theirs. A Scheduler is started in this order: `restore`, `configure`, `load`,
`run`. Nothing is written before `run`, so a standby can do the first three before it has won the lease.
"""

import asyncio
import contextlib
import gc
import logging
import math
import time
from functools import partial

import aiohttp

from green_api.defects import DEFECTS, contained, keep_running
from green_api.idle_gpus import IdleGpus
from green_api.kube.client import Client
from green_api.resources.carbon_policy import CarbonPolicySpec
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.bounds import BoundDecision
from green_scheduler.core.model.consolidation import ConsolidationDecision
from green_scheduler.core.model.decisions import Decision, Fault, FetchOwner, ReadSoon, Rescale, Reviewed
from green_scheduler.core.model.events import Configured, Event
from green_scheduler.core.model.kueue import KueueDecision
from green_scheduler.operator.consolidation import Consolidation
from green_scheduler.operator.inputs.agents import AgentDirectory, Agents
from green_scheduler.operator.inputs.kueue import KueueWatches
from green_scheduler.operator.inputs.opencost import OpenCostFeed
from green_scheduler.operator.inputs.owners import OwnerFetcher
from green_scheduler.operator.inputs.pod_usage import poll_usage
from green_scheduler.operator.inputs.price_feeds import PriceFeeds
from green_scheduler.operator.inputs.scalers import Scaling
from green_scheduler.operator.inputs.watches import ClusterCache
from green_scheduler.operator.inputs.zone_feeds import ZoneFeeds
from green_scheduler.operator.metrics import metrics
from green_scheduler.operator.persistence.checkpoints import Checkpointer
from green_scheduler.operator.persistence.learned import CurveStore, RunTimeStore
from green_scheduler.operator.persistence.usage import UsageStore
from green_scheduler.operator.status.resources import Statuses
from green_scheduler.operator.tenants.forecast import ForecastPublisher
from green_scheduler.operator.tenants.totals import TotalsPublisher
from green_scheduler.operator.writers.binder import Binder
from green_scheduler.operator.writers.bounds import BoundsWriter
from green_scheduler.operator.writers.kueue import KueueWriter
from green_scheduler.operator.writers.rate_limiter import wait_for_flag
from green_scheduler.operator.writers.writers import Writers

log = logging.getLogger(__name__)

# How long the engine may keep the event loop to itself.
_TURN_SECONDS = 0.004
# How long the first pods wait for the zones' sources to answer, and for Kueue's objects to be listed.
_FIRST_GRID_DATA_SECONDS = 1.0
# The default from Python 3.13. At the earlier 700, collections take a seventh of the time of a large replan.
_ALLOCATIONS_PER_COLLECTION = 2000
# The loop takes a turn at least this often, so that one that has stopped can be told from one that is idle.
_IDLE_SECONDS = 5.0
_DEAD_LOOP_SECONDS = 30
_PAUSE_AFTER_DEFECT_SECONDS = 0.1


class Scheduler:
    def __init__(
        self,
        client: Client,
        agents: aiohttp.ClientSession,
        tasks: asyncio.TaskGroup,
        name: str,
        namespace: str,
        *,
        reporting_only: bool = False,
    ) -> None:
        self._tasks = tasks
        self._last_turn = math.inf
        self._woken = asyncio.Event()
        self._engine = Engine(name, namespace, reporting_only=reporting_only)
        self._binder = Binder(client, tasks, self._apply, self._woken.set, self._engine)
        self._writers = Writers(client, self._binder, self._engine, name, self._apply)
        self._owners = OwnerFetcher(client, tasks, self._apply)
        self._feeds = ZoneFeeds(client, tasks, self._apply, namespace, name)
        self._prices = PriceFeeds(client, tasks, self._apply, namespace, name)
        self._opencost = OpenCostFeed(client, tasks, self._apply, namespace)
        self._bounds = BoundsWriter(client, self._writers, self._apply)
        self._kueue_watches = KueueWatches(client, self._apply)
        self._kueue = KueueWriter(client, self._writers.events, self._engine, self._kueue_watches)
        self._statuses = Statuses(
            client,
            self._writers.statuses,
            self._engine,
            self._feeds,
            self._prices,
            self._opencost,
            self._bounds.statuses,
        )
        self._scaling = Scaling(client, tasks, self._writers.statuses, self._writers.events, self._apply)
        self._consolidation = Consolidation(client, self._engine, self._writers, self._apply, namespace)
        self._run_times = RunTimeStore(client, self._engine, self._apply, name, namespace)
        self._curves = CurveStore(client, self._engine, self._apply, name, namespace)
        self._usage = UsageStore(client, self._engine, self._apply, name, namespace)
        self._checkpointer = Checkpointer(
            client, self._engine, self._writers.receipts.queue, self._apply, name, namespace
        )
        self._publishers = (
            ForecastPublisher(client, self._statuses, name, namespace),
            TotalsPublisher(client, self._engine, self._writers.is_busy, namespace),
        )
        self._poll_usage = partial(poll_usage, client, self._engine, self._apply)
        self._agents = Agents(agents, tasks, self._apply, self._checkpointer.now, self._allows_limits)
        self._directory = AgentDirectory(namespace, self._agents.follow)

    def idle_gpus(self) -> list[IdleGpus]:
        return self._engine.idle_gpus()

    @property
    def fault(self) -> str | None:
        if (seconds := time.monotonic() - self._last_turn) > _DEAD_LOOP_SECONDS:
            return f"the scheduling loop has not completed a turn for {seconds:.0f} s"
        return None

    async def restore(self) -> None:
        """Reads the stored state that the engine must have before it sees any node or pod."""
        await asyncio.gather(self._run_times.load(), self._checkpointer.load())

    def configure(self, configured: Configured) -> None:
        self._apply(configured)
        self._statuses.configured = configured
        self._feeds.follow(configured.zones)
        self._prices.follow(configured.zones)
        policies = {policy.metadata.key: policy.spec for policy in configured.policies}
        self._opencost.follow(policies.get(self._engine.cluster_policy_key, CarbonPolicySpec()))
        self._scaling.allow(self._engine.scalable_kinds)

    async def load(self, cache: ClusterCache) -> None:
        """Shows the engine the whole cluster, and takes its first step, in which no pod is placed."""
        gc.disable()  # What is built here stays, so collecting would only cost time.
        try:
            if not cache.is_filled:  # Replaying a cache takes all the CPU, so polls would delay a takeover.
                self._agents.may_poll.set()
            await cache.feed(self._observe)
            self._agents.may_poll.set()
            # Kueue's Workloads come after the Jobs that they stand for.
            self._tasks.create_task(keep_running(self._kueue_watches.run))
            await self._curves.load()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_FIRST_GRID_DATA_SECONDS):
                    while not self._feeds.all_answered:
                        await wait_for_flag(self._feeds.changed, None)
                    await self._kueue_watches.settled.wait()
            with contained("loop"):
                self._step(budget=0)  # The bound pods must be known before their PodCarbons are read.
            gc.freeze()  # A full collection over every pod would stall binding for a quarter of a second.
            gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        finally:
            gc.enable()

    async def run(self) -> None:
        self._last_turn = time.monotonic()
        metrics.report_on(self._engine)  # Not before now, since a standby that prepares must report nothing.
        self._agents.export_metrics()
        nodes = len(self._engine.node_names())
        log.info("scheduling, with %d nodes and %d pods", nodes, self._engine.pod_count)
        stores = self._run_times, self._curves, self._usage, self._checkpointer, *self._publishers
        parts = self._binder, self._writers, self._statuses, self._scaling, self._consolidation, *stores
        others = self._loop, self._poll_usage, self._bounds.run, self._kueue.run
        await keep_running(*others, *(part.run for part in parts))

    async def _loop(self) -> None:
        while True:
            with contained("loop"):
                await self._turn()
                self._last_turn = time.monotonic()
                continue
            await asyncio.sleep(_PAUSE_AFTER_DEFECT_SECONDS)

    async def _turn(self) -> None:
        """Waits until the engine has work, and then steps it until it has none or the turn is over."""
        if (seconds := self._seconds_until_work()) <= 0:
            await asyncio.sleep(0)
        else:
            await wait_for_flag(self._woken, seconds)
        turn_ends = time.monotonic() + _TURN_SECONDS
        self._step(budget=min(self._binder.room, 1))
        while self._seconds_until_work() <= 0 and time.monotonic() < turn_ends:
            self._step(budget=1)

    def _seconds_until_work(self) -> float:
        """While the binder is full, only an event or a freed slot is a reason to step."""
        wakeup = self._engine.next_wakeup() if self._binder.room else None
        return _IDLE_SECONDS if wakeup is None else min(wakeup - time.time(), _IDLE_SECONDS)

    def _allows_limits(self) -> bool:
        """Only a leader that decides vouches for power limits. A standby polls too, while it prepares."""
        is_deciding = self._last_turn < math.inf and not self.fault
        return is_deciding and not (self._engine.is_paused or self._engine.reports_only)

    def _apply(self, event: Event) -> None:
        self._engine.apply(event)
        self._woken.set()

    def _observe(self, event: Event) -> None:
        self._apply(event)
        self._directory.apply(event)

    def _step(self, budget: int) -> None:
        began = time.thread_time()
        decisions = self._engine.step(self._checkpointer.now(), budget)
        metrics.DECIDING_SECONDS.inc(time.thread_time() - began)
        for decision in decisions:
            with contained("decision", type(decision).__name__):
                self._carry_out(decision)

    def _carry_out(self, decision: Decision) -> None:
        match decision:
            case FetchOwner():
                self._owners.fetch(decision)
            case ReadSoon(node):
                self._agents.hurry(node)
            case Rescale() | Reviewed():
                self._scaling.carry_out(decision)
            case _ if isinstance(decision, ConsolidationDecision):
                self._consolidation.carry_out(decision)
            case _ if isinstance(decision, BoundDecision):
                self._bounds.carry_out(decision)
            case _ if isinstance(decision, KueueDecision):
                self._kueue.carry_out(decision)
            case Fault(where, key, error):
                DEFECTS.report(where, key, error)
            case _:
                self._writers.carry_out(decision)
