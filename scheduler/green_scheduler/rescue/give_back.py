"""What a rescue, a pause and an uninstall give back, once the lease is theirs."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import NamedTuple

import msgspec
from pydantic import ValidationError

from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client, ignoring
from green_api.kube.kinds import Kind
from green_api.objects.others import ConfigMap
from green_api.objects.pod import Pod
from green_api.objects.scalable import Custom, Scalable, Scale
from green_api.pause import Pause, config_map_name
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_scheduler.core.model.decisions import Hold
from green_scheduler.core.model.kueue import WorkloadHold
from green_scheduler.core.model.reasons import Pending
from green_scheduler.core.model.selectors import matches
from green_scheduler.core.model.target import JOB, Ref, Target, jobs_to_start, workloads_of
from green_scheduler.operator.inputs.owners import scalable_kind
from green_scheduler.operator.inputs.scalers import BUILT_IN, LABELS, as_scalable, rescale
from green_scheduler.operator.persistence.learned import RunTimeStore
from green_scheduler.rescue.hardware import lift_pins_and_limits, lift_pod_limits
from green_scheduler.rescue.kueue import KueueRelease
from green_scheduler.rescue.placing import Placing, Releaser, View
from green_scheduler.rescue.pods import Outcome
from green_scheduler.rescue.requests import background, try_each

log = logging.getLogger(__name__)

# A controller is given this long to make the pods of a workload that was given back.
_CONTROLLER_SECONDS = 2.0


class Left(NamedTuple):
    """What could not be given back, and why."""

    pods: dict[str, Hold]  # those that found no node, by UID
    nodes: dict[str, str]
    kueue: dict[str, ApiError]  # by a Workload's key, or a ClusterQueue's name


async def rescue(view: View, namespace: str, lookahead: float) -> None:
    """Starts the pods that are overdue, or would be within `lookahead`, and restores shrunken workloads.

    It wakes the nodes that those pods need, and that the pending pods of other schedulers need. It lifts
    Kueue's gates that are due, and frees every Workload that holds quota.
    """
    if await _is_paused(view, namespace):
        log.info("the scheduler is paused, so everything is given back")
        await give_back_all(view)
        return
    # Nobody watches a slowed pod's deadline now. A node's bounds stand until its agent misses the scheduler.
    await lift_pod_limits(view)
    # A latest start follows from the learned run times.
    await RunTimeStore(view.client, view.engine, view.apply, view.scheduler_name, namespace).load()

    def is_due(hold: WorkloadHold) -> bool:
        return hold.by != "Gate" or hold.due <= time.time() + lookahead

    async with background() as tasks:
        freeing = tasks.create_task(_free_kueue(view, "rescue", is_due))
        # A workload that runs above its owner's size is hurrying to a deadline, so it is left as it is.
        given = await _restore_scaled(view, lambda target: target.size < target.owner_replicas)
        await view.nodes.start(view.tasks, gives_all=False)
        placing = Placing(view)
        outcomes = await _place_overdue(view, placing, lookahead, given)
        if (await freeing).has_freed:  # Those Jobs have made their pods meanwhile.
            outcomes |= await _place_overdue(view, placing, lookahead, given)
    await view.nodes.finish()
    _log(outcomes.values())
    log.info("no replica holds the lease; %d pods were overdue", len(outcomes))


async def _place_overdue(
    view: View, placing: Placing, lookahead: float, given: list[Target]
) -> dict[str, Outcome]:
    lookahead += view.nodes.boot_seconds  # A pod may have to wait for its node.
    waiting = view.waiting()
    answers = zip(waiting, await view.eligibility(waiting), strict=True)
    overdue = [
        pod for pod, answer in answers if answer.is_overdue(time.time(), lookahead) or _belongs_to(given, pod)
    ]
    outcomes = await placing.place(await view.with_their_runs(overdue), awaits_nodes=True)
    return {each.key: each for each in outcomes}


async def give_back_all(view: View, by: Releaser = "rescue") -> Left:
    """Gives back every scaled workload, Workload of Kueue, waiting pod, pin, power limit and node."""
    async with background() as tasks:
        freeing = tasks.create_task(_free_kueue(view, by, lambda _: True))
        await _restore_scaled(view, lambda _: True)
        await view.nodes.start(view.tasks, gives_all=True, is_last=by == "uninstall")
        placing = Placing(view, by)
        outcomes = {each.key: each for each in await placing.place(view.waiting())}
        await lift_pins_and_limits(view)
        kueue = await freeing
    # More pods may have come meanwhile.
    outcomes |= {each.key: each for each in await placing.place(view.waiting(), awaits_nodes=True)}
    _log(outcomes.values())
    return Left(placing.holds, await view.nodes.finish(), kueue.failures)


async def uninstall(view: View) -> None:
    """Raises SetupError if a node or a Workload is left, as nothing would free it later.

    Helm then deletes nothing.
    """
    left = await give_back_all(view, "uninstall")
    if left.nodes:
        node, why = min(left.nodes.items())
        raise SetupError(
            f"{len(left.nodes)} node(s) are not back, such as {node}: {why}; "
            "mend that, switch them on by hand or delete their Nodes, and run it again"
        )
    if left.kueue:
        key = min(left.kueue)
        raise SetupError(
            f"{len(left.kueue)} of Kueue's objects still wait for us, such as {key}: {left.kueue[key]}; "
            "mend that, and run it again"
        )
    # A pod that says Unschedulable would make an autoscaler buy a node, though nobody will bind it.
    holds = {
        uid: Hold(hold.pod, "SchedulerError", Pending.UNINSTALLED(view.scheduler_name, hold.why))
        for uid, hold in left.pods.items()
    }
    await view.update_statuses(list(view.pods), holds)


async def _free_kueue(view: View, by: Releaser, is_wanted: Callable[[WorkloadHold], bool]) -> KueueRelease:
    """This runs beside the rest, so that no pod waits for a webhook of Kueue that hangs."""
    release = KueueRelease(view.client, view.namespace, view.policies, by)
    if view.engine.is_main:
        await release.run(is_wanted, is_last=by == "uninstall")
    return release


async def _is_paused(view: View, namespace: str) -> bool:
    """This lists, because the scheduler's account may list ConfigMaps but not get them."""
    only = f"metadata.name={config_map_name(view.scheduler_name)}"
    found = view.client.items(kinds.CONFIG_MAPS.path(f"{namespace}/"), ConfigMap, fieldSelector=only)
    return any([Pause.of(each).holds_at(time.time()) async for each in found])


def _belongs_to(targets: Iterable[Target], pod: Pod) -> bool:
    """A scaler's pods are never deferred, and losing their scaler must not change that."""
    own = (each.pods for each in targets if each.pods and each.ref.namespace == pod.metadata.namespace)
    return any(matches(selector, pod.metadata.labels) for selector in own)


def _log(outcomes: Iterable[Outcome]) -> None:
    for outcome in outcomes:
        log.log(logging.WARNING if outcome.result == "Pending" else logging.INFO, "%s", outcome)


async def _restore_scaled(view: View, is_wanted: Callable[[Target], bool]) -> list[Target]:
    """Gives workloads their owners' sizes again, and starts the Jobs that wait for a scaler. Returns those.

    A kind or a target that fails is logged, and stops no other.
    """
    if not view.engine.is_main:
        return []  # Only the main installation runs the scalers.
    client, found, given = view.client, dict[Ref, Target](), list[Target]()
    scalable = await _scalable_kinds(client, view.engine.scalable_kinds)

    async def find(name: str) -> None:
        found.update(await _held_of_kind(client, name, scalable[name]))

    async def give_back_one(listed: Target) -> None:
        ref, kind = listed.ref, scalable[listed.ref.kind]
        # The write holds only for one resourceVersion, so each try reads the object again.
        target = await _read(client, ref.kind, kind, await client.get(kind, ref.key))
        if listed.work.is_queued and not listed.is_paused and target.work.is_queued:
            target = target.started()
        if is_wanted(target) and not target.is_at(None):
            if not await rescale(client, kind, target, None):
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
    for name, kind in (await _scalable_kinds(client, scalable_kinds)).items():
        found |= await _held_of_kind(client, name, kind)
    return [
        each
        for each in found.values()
        if each.replicas != each.owner_replicas or each.is_suspended != each.is_paused
    ]


async def _scalable_kinds(client: Client, scalable_kinds: Iterable[str]) -> dict[str, Kind]:
    custom = {name: await scalable_kind(client, name) for name in scalable_kinds}
    return {name: kind for name, kind in custom.items() if kind} | BUILT_IN


async def _held_of_kind(client: Client, name: str, kind: Kind) -> dict[Ref, Target]:
    """The targets of one kind that bear a label of ours, or that wait for a scaler to start them."""
    listed = [raw for label in LABELS for raw in await _list(client, kind.path(), label)]
    targets = [await _read(client, name, kind, raw) for raw in listed]
    return {each.ref: each for each in (*targets, *(await _queued_jobs(client) if name == JOB else ()))}


async def _queued_jobs(client: Client) -> list[Target]:
    """A Job that was created while no scheduler ran has no label, so only its scaler leads to it."""
    scalers: dict[str, list[CarbonAwareScaler]] = defaultdict(list)
    for raw in await _list(client, kinds.SCALERS.path()):
        with contextlib.suppress(ValidationError):  # The scheduler ignores such a scaler too.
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
    with ignoring(ApiError.is_not_found):
        return [bytes(raw) async for raw in client.items(path, msgspec.Raw, labelSelector=label)]
    return []


async def _read(client: Client, name: str, kind: Kind, raw: bytes) -> Target:
    if name in BUILT_IN:
        return Target.of(name, msgspec.json.decode(raw, type=Scalable))
    seen = msgspec.json.decode(raw, type=Custom)
    scale = await client.request("GET", kind.path(seen.metadata.key, "scale"))
    return Target.of(name, as_scalable(seen, msgspec.json.decode(scale, type=Scale)))
