"""Frees the Workloads that Kueue keeps waiting for us, while no scheduler runs."""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable, Iterable

from green_api import names
from green_api.defects import DEFECTS
from green_api.kube.client import NO_ANSWER, ApiError, Client
from green_api.objects import kueue
from green_api.resources.carbon_policy import CarbonPolicy
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.decisions import Fault
from green_scheduler.core.model.events import Configured
from green_scheduler.core.model.kueue import (
    ActivateCheck,
    AnswerCheck,
    LiftGate,
    Nominate,
    WorkloadEvent,
    WorkloadHold,
    WorkloadWrite,
)
from green_scheduler.operator.inputs.kueue import KueueWatches
from green_scheduler.operator.writers.events import Events
from green_scheduler.operator.writers.kueue import record_event
from green_scheduler.operator.writers.kueue_api import KueueApi
from green_scheduler.operator.writers.write_queue import Write
from green_scheduler.rescue.lease import PROGRAM
from green_scheduler.rescue.requests import background, try_each

log = logging.getLogger(__name__)

_LISTING_SECONDS = 20.0
# Once its gate is lifted, Kueue takes a second or two to give a Workload quota. Only then can its check be
# passed and its clusters be nominated. So a run goes on until nothing has needed a write for this long.
_QUIET_SECONDS = 3.0
_MAX_SECONDS = 30.0  # In a busy cluster new Workloads keep coming.
_POLL_SECONDS = 0.1


def kueue_engine(namespace: str, policies: Iterable[CarbonPolicy]) -> Engine:
    """An engine for Kueue's objects alone. It acts for the main installation, whatever that is called."""
    engine = Engine(names.SCHEDULER_NAME, namespace, accounting=False, rescue=True)
    engine.apply(Configured(tuple(policies)))
    return engine


class KueueRelease:
    """One run. Only the main installation may make one, since only it holds Kueue's Workloads."""

    def __init__(self, client: Client, namespace: str, policies: Iterable[CarbonPolicy], by: str) -> None:
        """`by` names the command in each Workload's event."""
        self.failures: dict[str, ApiError] = {}  # by the key of each Workload that could not be freed
        self.has_freed = False
        self._by = by
        self._engine = kueue_engine(namespace, policies)
        self._api = KueueApi(client)
        self._watches = KueueWatches(client, self._engine.apply)
        self._tried: set[Hashable] = set()
        self._event_writes: list[tuple[Write, str]] = []
        self._events = Events(client, lambda _, *write: self._event_writes.append(write), PROGRAM)

    async def run(
        self, is_wanted: Callable[[WorkloadHold], bool], *, is_last: bool = False, has_lifted: bool = False
    ) -> None:
        """Frees the Workloads that `is_wanted` picks. With `is_last`, no scheduler will ever follow.

        `has_lifted` says that the caller has just lifted their gates, so they may be about to get quota.
        """
        async with background() as tasks:
            tasks.create_task(self._watches.run())
            is_settled = await self._watches.until_settled(_LISTING_SECONDS)
            if not is_settled or self._watches.state == "Failing":
                self.failures["its Workloads"] = ApiError(NO_ANSWER, "they cannot all be listed")
                log.warning("Kueue's objects cannot all be listed, so some Workloads may be left waiting")
            ends = time.monotonic() + _MAX_SECONDS
            quiet_until = time.monotonic() + _QUIET_SECONDS if has_lifted else 0.0
            while True:
                if await self._round(is_wanted, is_last):
                    quiet_until = time.monotonic() + _QUIET_SECONDS
                if time.monotonic() > min(quiet_until, ends):
                    break
                await asyncio.sleep(_POLL_SECONDS)
            if is_last:
                await self._lift_from_other_jobs()
                await self._leave()
        await try_each(self._event_writes, lambda each: each[0](), lambda each: each[1])

    async def _round(self, is_wanted: Callable[[WorkloadHold], bool], is_last: bool) -> bool:
        """Makes each write that is needed now and was not tried before. Returns whether there was one."""
        holds = self._engine.kueue_holds(is_last=is_last)
        writes = [each.release for each in holds if each.release and is_wanted(each)]
        checks: list[kueue.AdmissionCheck] = []
        for decision in self._engine.step(time.time(), 0):
            match decision:
                case ActivateCheck(check):
                    checks.append(check)
                case LiftGate():
                    writes.append(decision)
                case WorkloadEvent():
                    record_event(self._events, decision)
                case Fault(where, key, error):
                    DEFECTS.report(where, key, error)
        for check, error in await try_each(checks, self._api.activate):
            log.warning("could not make the AdmissionCheck %s Active: %s", check.metadata.name, error)
        writes = [each for each in writes if _identity(each) not in self._tried]
        self._tried.update(map(_identity, writes))
        for write, error in await try_each(writes, self._write, lambda w: w.workload.metadata.namespace):
            self.failures[write.workload.metadata.key] = error
            log.warning("could not free the Workload %s: %s", write.workload.metadata.key, error)
        return bool(writes or checks)

    async def _write(self, write: WorkloadWrite) -> None:
        if await self._api.write(write):
            self.has_freed = True
            log.info("the Workload %s: %s", write.workload.metadata.key, done := _describe(write))
            note = f"No scheduler runs, so the {self._by} has {done}."
            record_event(self._events, WorkloadEvent(write.workload, "Released", note))

    async def _lift_from_other_jobs(self) -> None:
        """A Job has no Workload while Kueue is down or behind. The one that it gets later would be gated."""
        try:
            jobs = await self._api.gated_jobs() if self._watches.state in ("Followed", "Failing") else []
        except ApiError as error:
            self.failures["its Jobs"] = error
            return
        for job, failure in await try_each(jobs, self._api.lift_from_job, lambda job: job.namespace):
            self.failures[job.key] = failure
            log.warning("could not lift the admission gate of the Job %s: %s", job.key, failure)

    async def _leave(self) -> None:
        """A queue that still named our check would give quota to Workloads that then wait for ever."""
        queues = self._engine.checked_queues()
        for queue, error in await try_each(queues, lambda each: self._api.drop_checks(each, queues[each])):
            self.failures[queue] = error
            log.warning("could not take our check out of the ClusterQueue %s: %s", queue, error)
        for queue in (each for each in queues if each not in self.failures):
            log.info("took our admission check out of the ClusterQueue %s", queue)
        if self._engine.is_dispatcher:
            log.warning(
                "nobody dispatches new Workloads while Kueue's multiKueue.dispatcherName is %s; change it",
                kueue.DISPATCHER,
            )


def _identity(write: WorkloadWrite) -> Hashable:
    """A Workload that is evicted and gets quota again needs its answer and its clusters again."""
    details = tuple(write[1:]) if isinstance(write, AnswerCheck | Nominate) else ()
    reserved_at = write.workload.reserved_at if details else None
    return type(write).__name__, write.workload.metadata.uid, reserved_at, details


def _describe(write: WorkloadWrite) -> str:
    match write:
        case AnswerCheck(_, check):
            return f"passed the admission check {check}"
        case Nominate(_, clusters):
            return f"nominated {', '.join(clusters)}"
    return "lifted the admission gate"
