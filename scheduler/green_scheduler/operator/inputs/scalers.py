"""Connects the engine's scalers to the cluster: it follows them, and carries out their decisions.

Their possible targets are every Deployment, StatefulSet, Job, CronJob and autoscaler, so those are watched
only once there is a scaler, or a workload that a scaler has left its label on.
"""

import asyncio
import contextlib
import logging
import re
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import product

import msgspec

from green_api import names
from green_api.defects import keep_running
from green_api.kube import kinds
from green_api.kube.backoff import Backoff, retry
from green_api.kube.client import ApiError, Client, Page
from green_api.kube.kinds import Kind
from green_api.kube.watch import Watch
from green_api.objects.meta import Expression, LabelSelector
from green_api.objects.scalable import (
    Custom,
    Labelled,
    Scalable,
    ScalableSpec,
    ScalableStatus,
    Scale,
    Template,
)
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_scheduler.core.model import target as targets
from green_scheduler.core.model.decisions import Rescale, Reviewed
from green_scheduler.core.model.events import Event, RescaleRefused, ScalerSeen, ScalingSynced, TargetSeen
from green_scheduler.core.model.target import Ref, Target
from green_scheduler.operator.inputs.owners import scalable_kind
from green_scheduler.operator.inputs.resource_watch import ResourceWatch
from green_scheduler.operator.metrics import metrics
from green_scheduler.operator.status.scalers import ScalerStatuses
from green_scheduler.operator.writers.events import Events
from green_scheduler.operator.writers.rate_limiter import RateLimiter
from green_scheduler.operator.writers.write_queue import WriteQueue

log = logging.getLogger(__name__)

BUILT_IN = {
    targets.DEPLOYMENT: kinds.DEPLOYMENTS,
    targets.STATEFUL_SET: kinds.STATEFUL_SETS,
    targets.JOB: kinds.JOBS,
    targets.CRON_JOB: kinds.CRON_JOBS,
    targets.AUTOSCALER: kinds.AUTOSCALERS,
    targets.SCALED_OBJECT: kinds.SCALED_OBJECTS,
}
# Every workload that a scaler has resized, and may have to restore, has one of these labels.
LABELS = (names.SCALED, names.RESTORE)
_EQUALITY = re.compile(r"([-./\w]+)==?([-.\w]*)")
_REDISCOVERY_SECONDS = 5.0


class TargetWatches:
    def __init__(self, client: Client, tasks: asyncio.TaskGroup, apply: Callable[[Event], None]) -> None:
        self.kinds = dict(BUILT_IN)
        self._client = client
        self._tasks = tasks
        self._apply = apply
        self._allowed = set(BUILT_IN)
        self._reporting_readiness: set[str] = set()  # the custom kinds that have status.readyReplicas

    async def any_marked(self) -> bool:
        """Whether any workload has one of LABELS. The API server answers this from its cache."""
        for kind, label in product(BUILT_IN.values(), LABELS):
            params = {"labelSelector": label, "resourceVersion": "0"}
            with suppress(ApiError):  # the caller asks again, and KEDA need not be installed
                answer = await self._client.request("GET", kind.path(), params=params)
                if msgspec.json.decode(answer, type=Page).items:
                    return True
        return False

    async def sync(self) -> None:
        watches = []
        for name, kind in BUILT_IN.items():
            seen, gone = partial(self._seen, name), partial(self._gone, name)
            watch = Watch(self._client, kind, Scalable, seen, gone, optional=kind == kinds.SCALED_OBJECTS)
            watches.append(watch)
            self._tasks.create_task(watch.run())
        await asyncio.gather(*(watch.synced.wait() for watch in watches))

    def allow(self, custom_kinds: Iterable[str]) -> None:
        """Starts to watch these kinds. None is ever dropped, so that what we resized can be restored."""
        for name in set(custom_kinds) - self._allowed:
            self._allowed.add(name)
            self._tasks.create_task(self._follow_custom(name))

    def _seen(self, name: str, seen: Scalable) -> None:
        found = Target.of(name, seen)
        self._apply(TargetSeen(found.ref, found))

    def _gone(self, name: str, key: str) -> None:
        self._apply(TargetSeen(Ref(name, *key.split("/")), None))

    async def _follow_custom(self, name: str) -> None:
        """Only the scale subresource tells a custom kind's size, so it is read after each change."""
        while (kind := await scalable_kind(self._client, name)) is None:
            await asyncio.sleep(_REDISCOVERY_SECONDS)
        self.kinds[name] = kind
        changed: dict[str, Custom | None] = {}
        woken, backoff = asyncio.Event(), Backoff()

        def note(key: str, seen: Custom | None = None) -> None:
            changed[key] = seen
            woken.set()

        watch = Watch(
            self._client, kind, Custom, lambda seen: note(seen.metadata.key, seen), note, optional=True
        )
        self._tasks.create_task(watch.run())
        while await woken.wait():
            woken.clear()
            for key in list(changed):
                seen = changed.pop(key)
                try:
                    await self._read_scale(name, kind, seen) if seen else self._gone(name, key)
                except ApiError as error:
                    log.warning("cannot read the scale of %s %s: %s", kind, key, error)
                    if error.transient:
                        note(key, changed.get(key, seen))
                        await backoff.wait(error)

    async def _read_scale(self, name: str, kind: Kind, seen: Custom) -> None:
        answer = await self._client.request("GET", kind.path(seen.metadata.key, "scale"))
        scale = msgspec.json.decode(answer, type=Scale)
        if scale.metadata.resource_version == seen.metadata.resource_version:  # else a change follows
            # Many kinds, such as Argo's Rollout, have this field, and leave it out when it is 0.
            ready = seen.status.get("readyReplicas") if isinstance(seen.status, dict) else None
            if isinstance(ready, int):
                self._reporting_readiness.add(name)
            else:
                ready = 0 if name in self._reporting_readiness else scale.spec.replicas
            self._seen(name, as_scalable(seen, scale, ready))


def as_scalable(seen: Custom, scale: Scale, ready: int = 0) -> Scalable:
    """A custom workload in the form of a built-in one. Its pods' labels are taken from its selector."""
    selector = _selector(scale.status.selector)
    labels = {term.key: term.values[0] for term in selector.match_expressions} if selector else {}
    spec = ScalableSpec(scale.spec.replicas, selector, Template(Labelled(labels)))
    return Scalable(seen.metadata, spec, ScalableStatus(ready_replicas=ready))


def _selector(text: str) -> LabelSelector | None:
    """Parses a selector such as `app=web,tier=front`. None if it has anything but equalities."""
    pairs = [_EQUALITY.fullmatch(part.strip()) for part in text.split(",")]
    terms = tuple(Expression(pair[1], "In", (pair[2],)) for pair in pairs if pair)
    return LabelSelector(match_expressions=terms) if all(pairs) else None


async def rescale(client: Client, kind: Kind, target: Target, size: int | None) -> bool:
    """Sets a target's size, together with the marks that record its owner's size.

    Returns False if an admission rule undid the write. A target that has changed since is a conflict.
    """
    key, version, replicas = target.ref.key, target.version, target.replicas_at(size)
    if target.ref.kind in BUILT_IN:
        answer = msgspec.json.decode(await client.patch(kind, key, target.patch_for(size)), type=Scalable)
        written = Target.of(target.ref.kind, answer)
        return (written.replicas, written.is_suspended) == (replicas, target.is_suspended_at(size))

    async def write(metadata: Mapping[str, object], subresource: str = "", **rest: object) -> None:
        nonlocal version
        patch = {"metadata": {"resourceVersion": version, **metadata}, **rest}
        written = msgspec.json.decode(await client.patch(kind, key, patch, subresource), type=Custom)
        version = written.metadata.resource_version

    # A custom kind's marks and size take a write each, so between them the marks name both sizes as ours.
    if replicas != target.replicas:
        await write(target.marks_at(replicas)._replace(sizes=(target.replicas, replicas)).as_patch())
        await write({}, "scale", spec={"replicas": replicas})
    await write(target.marks_at(size).as_patch())
    return True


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
            if error.is_outdated():
                return  # the watch will report the change, and the engine will decide again
            if error.is_lasting():
                self._refused(target.ref, error)
            raise  # the write queue reports it, and repeats what a webhook or a policy refused

    def _refused(self, ref: Ref, error: ApiError) -> None:
        self._apply(RescaleRefused(ref, str(error)[:512]))
