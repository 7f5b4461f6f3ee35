"""Connects one engine to a cluster: inputs to events, and decisions to writes."""

import asyncio
import contextlib
import gc
import logging
import time

import aiohttp

from green_api.defects import DEFECTS, contained, keep_running
from green_api.kube.client import Client
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.decisions import Decision, Fault, FetchOwner, ReadSoon, Rescale, Reviewed
from green_scheduler.core.model.events import Configured, Event
from green_scheduler.operator.inputs.agent_directory import AgentDirectory
from green_scheduler.operator.inputs.agents import Agents
from green_scheduler.operator.inputs.configuration import Configuration
from green_scheduler.operator.inputs.owners import OwnerFetcher
from green_scheduler.operator.inputs.pod_usage import PodUsage
from green_scheduler.operator.inputs.scalers import Scaling
from green_scheduler.operator.inputs.watches import follow_all, watches
from green_scheduler.operator.inputs.zone_feeds import ZoneFeeds
from green_scheduler.operator.metrics import metrics
from green_scheduler.operator.persistence.checkpoints import Checkpointer
from green_scheduler.operator.persistence.learned import CurveStore, RunTimeStore
from green_scheduler.operator.status.resources import Statuses
from green_scheduler.operator.writers.binder import Binder
from green_scheduler.operator.writers.rate_limiter import LATENCY, wait_for_flag
from green_scheduler.operator.writers.writers import Writers

log = logging.getLogger(__name__)

# How long the engine may keep the event loop to itself.
_TURN_SECONDS = 0.004
_FIRST_GRID_DATA_SECONDS = 1.0
# As from Python 3.13. At the earlier 700, collections take a seventh of a large revision.
_ALLOCATIONS_PER_COLLECTION = 2000
# A watch is renewed every 20 s. This allows for one that falls silent, and a quiet one after it.
_DEAD_WATCH_SECONDS = 50
# The loop takes a turn at least this often, so that one that has stopped can be told from one that is idle.
_IDLE_SECONDS = 5.0
_DEAD_LOOP_SECONDS = 30
_REST_AFTER_DEFECT_SECONDS = 0.1


class Scheduler:
    def __init__(
        self,
        client: Client,
        agents: aiohttp.ClientSession,
        tasks: asyncio.TaskGroup,
        name: str,
        namespace: str,
    ) -> None:
        self.is_synced = False
        self._tasks = tasks
        self._last_turn = 0.0
        self._woken = asyncio.Event()
        self._engine = Engine(name, namespace)
        self._binder = Binder(client, tasks, self._apply, self._woken.set, self._engine)
        self._writers = Writers(client, self._binder, self._engine, name, self._apply)
        self._owners = OwnerFetcher(client, tasks, self._apply)
        self._feeds = ZoneFeeds(client, tasks, self._apply, namespace, name)
        self._statuses = Statuses(client, self._writers.statuses, self._engine, self._feeds)
        self._scaling = Scaling(client, tasks, self._writers.statuses, self._writers.events, self._apply)
        self._configuration = Configuration(client, self._configure, name, namespace)
        self._run_times = RunTimeStore(client, self._engine, self._apply, name, namespace)
        self._curves = CurveStore(client, self._engine, self._apply, name, namespace)
        self._checkpointer = Checkpointer(
            client, self._engine, self._writers.receipts.queue, self._apply, name, namespace
        )
        self._usage = PodUsage(client, self._engine, self._apply)
        self._agents = Agents(agents, tasks, self._apply, self._checkpointer.now)
        directory = AgentDirectory(namespace, self._agents.follow)
        self._watches = watches(client, self._apply, directory)
        metrics.report_on(self._engine)

    @property
    def fault(self) -> str | None:
        if not self.is_synced:
            return None
        if (seconds := time.monotonic() - self._last_turn) > _DEAD_LOOP_SECONDS:
            return f"the scheduling loop has not completed a turn for {seconds:.0f} s"
        patience = _DEAD_WATCH_SECONDS + 6 * LATENCY.seconds  # kopf makes several requests before it watches
        for watch in (*self._watches, self._configuration.pause):
            if (seconds := time.monotonic() - watch.last_contact) > patience:
                return (
                    f"the watch of {watch.kind} has been dead for {seconds:.0f} s: {watch.fault or 'silence'}"
                )
        for kind, last_contact in self._configuration.kopf.last_contact.items():
            if (seconds := time.monotonic() - last_contact) > patience:
                return f"kopf's watch of {kind} has been dead for {seconds:.0f} s"
        return None

    async def run(self) -> None:
        await self._sync()
        with contained("loop"):
            self._step()  # The bound pods must be known before their PodCarbons are read.
        stores = self._run_times, self._curves, self._checkpointer
        controllers = self._configuration, self._statuses, self._scaling
        parts = self._writers, self._usage, *controllers, *stores
        await keep_running(self._loop, *(part.run for part in parts))

    async def _loop(self) -> None:
        while True:
            with contained("loop"):
                await self._turn()
                self._last_turn = time.monotonic()
                continue
            await asyncio.sleep(_REST_AFTER_DEFECT_SECONDS)

    async def _turn(self) -> None:
        if self._can_go_on():
            await asyncio.sleep(0)
        else:
            wakeup = self._engine.next_wakeup() if self._binder.room else None
            seconds = _IDLE_SECONDS if wakeup is None else min(wakeup - time.time(), _IDLE_SECONDS)
            await wait_for_flag(self._woken, seconds)
        turn_ends = time.monotonic() + _TURN_SECONDS
        self._step()
        while self._can_go_on() and time.monotonic() < turn_ends:
            self._step()

    def _can_go_on(self) -> bool:
        wakeup = self._engine.next_wakeup()
        return bool(self._binder.room) and wakeup is not None and wakeup <= time.time()

    async def _sync(self) -> None:
        await asyncio.gather(self._run_times.load(), self._checkpointer.load())
        await self._configuration.load()
        await follow_all(self._watches, self._tasks)
        await self._curves.load()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_GRID_DATA_SECONDS):
                while not self._feeds.all_answered:
                    await wait_for_flag(self._feeds.changed, None)
        # A full collection over every pod would stall binding for a quarter of a second.
        gc.freeze()
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        self.is_synced, self._last_turn = True, time.monotonic()
        log.info(
            "scheduling, with %d nodes and %d pods",
            len(self._engine.node_names()),
            self._engine.pod_count,
        )

    def _apply(self, event: Event) -> None:
        self._engine.apply(event)
        self._woken.set()

    def _configure(self, configured: Configured) -> None:
        self._apply(configured)
        self._statuses.configured = configured
        self._feeds.follow(configured.zones)
        self._scaling.allow(self._engine.scalable_kinds)

    def _step(self) -> None:
        began = time.thread_time()
        decisions = self._engine.step(self._checkpointer.now(), budget=min(self._binder.room, 1))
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
            case Fault(where, key, error):
                DEFECTS.report(where, key, error)
            case _:
                self._writers.carry_out(decision)
