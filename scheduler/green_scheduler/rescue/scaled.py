"""Gives back to their owners the workloads that scalers hold, and starts the Jobs that wait for one."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from http import HTTPStatus

import msgspec
from pydantic import ValidationError

from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.kube.kinds import Kind
from green_api.objects.scalable import Custom, Scalable, Scale
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_scheduler.core.model.decisions import Rescale
from green_scheduler.core.model.target import JOB, Ref, Target, jobs_to_start, workloads_of
from green_scheduler.operator.inputs.discovery import scalable_kind
from green_scheduler.operator.inputs.targets import BUILT_IN, LABELS, as_scalable
from green_scheduler.operator.writers.rescale import rescale
from green_scheduler.rescue.requests import try_each
from green_scheduler.rescue.view import View

log = logging.getLogger(__name__)

# For a controller to make the pods of a workload that was given back.
_CONTROLLER_SECONDS = 2.0


async def give_back(view: View, is_wanted: Callable[[Target], bool]) -> list[Target]:
    """Returns what was given back. A kind or a target that fails is logged, and stops no other."""
    if not view.engine.is_main:
        return []  # the main installation runs the scalers
    client, found, given = view.client, dict[Ref, Target](), list[Target]()
    scalable = await _kinds(client, view.engine.scalable_kinds)

    async def find(name: str) -> None:
        found.update(await _ours(client, name, scalable[name]))

    async def give_back_one(listed: Target) -> None:
        ref, kind = listed.ref, scalable[listed.ref.kind]
        # Read for each try, since the write holds for one version.
        target = await _read(client, ref.kind, kind, await client.get(kind, ref.key))
        if listed.work.is_queued and not listed.is_paused and target.work.is_queued:
            target = target.started()
        if is_wanted(target) and not target.is_at(None):
            if not await rescale(client, kind, Rescale(target, None)):
                raise ApiError(HTTPStatus.FORBIDDEN, "an admission rule undid the change")
            log.info("gave %s in %s back to its owner", ref, ref.namespace)
            given.append(target)

    for name, error in await try_each(scalable, find):
        log.warning("cannot tell whether a scaler holds any %s: %s", scalable[name], error)
    wanted = list(filter(is_wanted, found.values()))
    for target, error in await try_each(wanted, give_back_one, lambda target: target.ref.namespace):
        log.warning("could not give back %s in %s: %s", target.ref, target.ref.namespace, error)
    _warn_of_restores(wanted)
    await asyncio.sleep(_CONTROLLER_SECONDS if given else 0)
    return given


def _warn_of_restores(targets: Iterable[Target]) -> None:
    """After an uninstall nobody is left to notice that a tool restores a size of ours."""
    message = "someone has shrunk %s in %s; should they restore %d replicas, scale it to its owner's %d"
    for target in targets:
        for size, owners in target.marks_at(None).restores:
            log.warning(message, target.ref, target.ref.namespace, size, owners)


async def find_held(client: Client, scalable_kinds: Iterable[str]) -> list[Target]:
    """Returns every target in the cluster that a scaler keeps from its owner's size. It changes nothing."""
    found: dict[Ref, Target] = {}
    for name, kind in (await _kinds(client, scalable_kinds)).items():
        found |= await _ours(client, name, kind)
    return [
        each
        for each in found.values()
        if each.replicas != each.owner_replicas or each.is_suspended != each.is_paused
    ]


async def _kinds(client: Client, scalable_kinds: Iterable[str]) -> dict[str, Kind]:
    custom = {name: await scalable_kind(client, name) for name in scalable_kinds}
    return {name: kind for name, kind in custom.items() if kind} | BUILT_IN


async def _ours(client: Client, name: str, kind: Kind) -> dict[Ref, Target]:
    """The targets of one kind that bear a label of ours, or that wait for a scaler to start them."""
    listed = [raw for label in LABELS for raw in await _list(client, kind.path(), label)]
    targets = [await _read(client, name, kind, raw) for raw in listed]
    return {each.ref: each for each in (*targets, *(await _queued_jobs(client) if name == JOB else ()))}


async def _queued_jobs(client: Client) -> list[Target]:
    """Those that were created while no scheduler ran bear no label, so only their scaler leads to them."""
    scalers: dict[str, list[CarbonAwareScaler]] = defaultdict(list)
    for raw in await _list(client, kinds.SCALERS.path()):
        with suppress(ValidationError):  # the scheduler ignores such a scaler too
            scaler = CarbonAwareScaler.model_validate_json(raw)
            if scaler.spec.deadline or scaler.spec.pool:
                scalers[scaler.metadata.namespace].append(scaler)
    queued: list[Target] = []
    for namespace, own in scalers.items():
        listed = await _list(client, kinds.JOBS.path(f"{namespace}/"))
        jobs = {job.ref: job for job in [await _read(client, JOB, kinds.JOBS, raw) for raw in listed]}
        queued += (job.started() for each in own for job in jobs_to_start(each, workloads_of(each, jobs)))
    return queued


async def _list(client: Client, path: str, label: str = "") -> list[bytes]:
    """A kind that is not installed, as KEDA's often is not, has no objects."""
    try:
        pages = client.pages(path, {"labelSelector": label})
        return [bytes(raw) async for page in pages for raw in page.items or ()]
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return []


async def _read(client: Client, name: str, kind: Kind, raw: bytes) -> Target:
    if name in BUILT_IN:
        return Target.of(name, msgspec.json.decode(raw, type=Scalable))
    seen = msgspec.json.decode(raw, type=Custom)
    scale = await client.request("GET", kind.path(seen.metadata.key, "scale"))
    return Target.of(name, as_scalable(seen, msgspec.json.decode(scale, type=Scale)))
