"""Connects the engine's scalers to the cluster: it follows them, and carries out their decisions.

Their possible targets are every Deployment, StatefulSet, Job and autoscaler, so those are watched only once
there is a scaler, or a workload that a scaler has left its label on.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from functools import partial

from green_api.defects import keep_running
from green_api.kube import kinds
from green_api.kube.backoff import retry
from green_api.kube.client import ApiError, Client, is_lasting, is_outdated
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_scheduler.core.model.decisions import Rescale, Reviewed
from green_scheduler.core.model.events import Event, RescaleRefused, ScalerSeen, ScalingSynced
from green_scheduler.core.model.target import Ref
from green_scheduler.operator.inputs.resource_watch import ResourceWatch
from green_scheduler.operator.inputs.targets import TargetWatches, rescale
from green_scheduler.operator.metrics import metrics
from green_scheduler.operator.status.scalers import ScalerStatuses
from green_scheduler.operator.writers.events import Events
from green_scheduler.operator.writers.rate_limiter import RateLimiter
from green_scheduler.operator.writers.write_queue import WriteQueue

log = logging.getLogger(__name__)

_RESCALES_PER_SECOND = 50
# How often to look for labelled workloads. A restore from a backup can bring one back without its scaler.
_SEARCH_SECONDS = 60.0


class Scaling:
    def __init__(
        self,
        client: Client,
        tasks: asyncio.TaskGroup,
        statuses: WriteQueue,
        events: Events,
        apply: Callable[[Event], None],
    ) -> None:
        self._client = client
        self._statuses = ScalerStatuses(client, statuses, events)
        self._apply = apply
        self._targets = TargetWatches(client, tasks, apply)
        self._rescales = WriteQueue("rescales", RateLimiter(_RESCALES_PER_SECOND))
        self._watch = ResourceWatch(client, [CarbonAwareScaler], self._changed, optional=True)
        self._listed = asyncio.Event()
        self._is_needed = asyncio.Event()

    async def run(self) -> None:
        await keep_running(self._follow, self._rescales.run, self._begin)

    def allow(self, custom_kinds: tuple[str, ...]) -> None:
        if custom_kinds:
            self._targets.allow(custom_kinds)
            self._is_needed.set()

    def carry_out(self, decision: Rescale | Reviewed) -> None:
        if isinstance(decision, Reviewed):
            if decision.scaler.metadata.key in self._watch.resources[CarbonAwareScaler]:
                self._statuses.note(decision, time.time())
        elif decision.target.is_at(decision.size):
            self._rescales.cancel(decision.target.ref)
        else:
            ref, write = decision.target.ref, partial(self._rescale, decision)
            self._rescales.put(ref, write, ref.namespace, partial(self._refused, ref))

    async def _follow(self) -> None:
        """Only the leader follows scalers, so that it begins with the memory in their latest status."""
        await retry(
            partial(self._watch.sync, CarbonAwareScaler),
            when=lambda _: True,
            on_failure=lambda error: log.warning("%s", error.advice(kinds.SCALERS)),
            longest=30,
        )
        self._listed.set()
        await self._watch.run()

    async def _begin(self) -> None:
        await self._listed.wait()
        while not (self._is_needed.is_set() or await self._targets.any_marked()):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._is_needed.wait(), _SEARCH_SECONDS)
        await self._targets.sync()
        self._apply(ScalingSynced())

    def _changed(self, key: str, scaler: CarbonAwareScaler | None) -> None:
        self._statuses.forget(key)
        if scaler:
            self._is_needed.set()
        self._apply(ScalerSeen(key, scaler))

    async def _rescale(self, decision: Rescale) -> None:
        target, size = decision
        try:
            if not await rescale(self._client, self._targets.kinds[target.ref.kind], target, size):
                self._apply(RescaleRefused(target.ref, "an admission rule undid the change"))
            elif (size := target.owner_replicas if size is None else size) != target.size:
                log.info("scaled %s in %s to %d", target.ref, target.ref.namespace, size)
                metrics.RESCALES.labels("up" if size > target.size else "down").inc()
        except ApiError as error:
            if is_outdated(error):
                return  # the watch will report the change, and the engine will decide again
            if is_lasting(error):
                self._refused(target.ref, error)
            raise  # the write queue reports it, and repeats what a webhook or a policy refused

    def _refused(self, ref: Ref, error: ApiError) -> None:
        self._apply(RescaleRefused(ref, str(error)[:512]))
