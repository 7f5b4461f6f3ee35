"""Connects the engine's scalers to the cluster. Until there is one, it only watches for it."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from functools import partial

import msgspec
from pydantic import ValidationError

from green_api.defects import keep_running
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.kube.refusals import is_conflict, is_lasting, is_moot
from green_api.kube.watch import Watch
from green_api.objects.scalable import Unparsed
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_scheduler.core.model.decisions import Rescale, Reviewed
from green_scheduler.core.model.events import Event, RescaleRefused, ScalerSeen, ScalingSynced
from green_scheduler.core.model.target import Ref
from green_scheduler.operator.inputs.targets import TargetWatches
from green_scheduler.operator.metrics import metrics
from green_scheduler.operator.status.scalers import ScalerStatuses
from green_scheduler.operator.writers.events import Events
from green_scheduler.operator.writers.rate_limiter import RateLimiter
from green_scheduler.operator.writers.rescale import rescale
from green_scheduler.operator.writers.write_queue import WriteQueue

log = logging.getLogger(__name__)

_RESCALES_PER_SECOND = 50
# A restore from a backup can bring back a workload that a scaler held, and not the scaler.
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
        self._watch = Watch(client, kinds.SCALERS, Unparsed, self._seen, self._gone, optional=True)
        self._is_needed = asyncio.Event()
        self._versions: dict[str, tuple[str, int]] = {}  # by key: the UID and the generation

    async def run(self) -> None:
        await keep_running(self._watch.run, self._rescales.run, self._begin)

    def allow(self, custom_kinds: tuple[str, ...]) -> None:
        if custom_kinds:
            self._targets.allow(custom_kinds)
            self._is_needed.set()

    def carry_out(self, decision: Rescale | Reviewed) -> None:
        if isinstance(decision, Reviewed):
            if decision.scaler.metadata.key in self._versions:
                self._statuses.note(decision, time.time())
        elif decision.target.stands_at(decision.size):
            self._rescales.cancel(decision.target.ref)
        else:
            ref, write = decision.target.ref, partial(self._rescale, decision)
            self._rescales.put(ref, write, ref.namespace, partial(self._refused, ref))

    async def _begin(self) -> None:
        await self._watch.synced.wait()
        while not (self._is_needed.is_set() or await self._targets.any_marked()):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._is_needed.wait(), _SEARCH_SECONDS)
        await self._targets.sync()
        self._apply(ScalingSynced())

    def _seen(self, seen: Unparsed) -> None:
        key, version = seen.metadata.key, (seen.metadata.uid, seen.metadata.generation)
        if self._versions.get(key) == version:
            return
        try:
            scaler = CarbonAwareScaler.model_validate(msgspec.to_builtins(seen))
        except ValidationError as error:
            log.error(
                "ignoring the scaler %s (%s); is the CRD from this version?", key, error.errors()[0]["msg"]
            )
            self._gone(key)
            return
        self._versions[key] = version
        self._statuses.forget(key)
        self._is_needed.set()
        self._apply(ScalerSeen(key, scaler))

    def _gone(self, key: str) -> None:
        self._versions.pop(key, None)
        self._statuses.forget(key)
        self._apply(ScalerSeen(key, None))

    async def _rescale(self, decision: Rescale) -> None:
        target, size = decision
        try:
            if not await rescale(self._client, self._targets.kinds[target.ref.kind], decision):
                self._apply(RescaleRefused(target.ref, "an admission rule undid the change"))
            elif (size := target.owners if size is None else size) != target.size:
                log.info("scaled %s in %s to %d", target.ref, target.ref.namespace, size)
                metrics.RESCALES.labels("up" if size > target.size else "down").inc()
        except ApiError as error:
            if is_conflict(error) or is_moot(error):
                return  # a watch brings the news
            if is_lasting(error):
                self._refused(target.ref, error)
            raise  # the lane shows it, and repeats what a webhook or a policy refused

    def _refused(self, ref: Ref, error: ApiError) -> None:
        self._apply(RescaleRefused(ref, str(error)[:512]))
