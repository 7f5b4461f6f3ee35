"""Watches and resizes the workloads that scalers act on: the built-in kinds, and the custom ones allowed."""

import asyncio
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import product

import msgspec

from green_api import names
from green_api.kube import kinds
from green_api.kube.backoff import Backoff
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
from green_scheduler.core.model import target as targets
from green_scheduler.core.model.events import Event, TargetSeen
from green_scheduler.core.model.target import Ref, Target
from green_scheduler.operator.inputs.owners import scalable_kind

log = logging.getLogger(__name__)

BUILT_IN = {
    targets.DEPLOYMENT: kinds.DEPLOYMENTS,
    targets.STATEFUL_SET: kinds.STATEFUL_SETS,
    targets.JOB: kinds.JOBS,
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
    if target.ref.kind in targets.SIZE_FIELDS:
        answer = msgspec.json.decode(await client.patch(kind, key, target.patch_for(size)), type=Scalable)
        return Target.of(target.ref.kind, answer).replicas == replicas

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
