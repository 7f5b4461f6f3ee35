"""`kubectl green release`: starts waiting pods now, with the scheduler or without it.

First each pod gets `max-delay: 0` and loses the gate. That lasts, so whoever schedules next starts it. Then,
if a replica of the scheduler is alive, this only watches it bind the pods. If none is, this takes the Lease
and binds them itself, with the code of the rescue. `release_kueue.py` does the same for Kueue's Workloads.
"""

import asyncio
import contextlib
import sys
import time
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Literal, Self

from msgspec import Struct
from rich.text import Text

from green_api import names
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.objects import kueue
from green_api.objects.pod import Pod
from green_api.objects.scalable import Custom
from green_scheduler.rescue.lease import RescueLease
from green_scheduler.rescue.placing import Placing, viewing
from green_scheduler.rescue.pods import Outcome, Result, lift_gate
from green_scheduler.rescue.requests import try_each
from kubectl_green import installation
from kubectl_green.cluster import Cluster, UnavailableError, explained
from kubectl_green.formatting import first_few
from kubectl_green.options import parse_name, parse_resource
from kubectl_green.release_kueue import WorkloadRow, release_workloads
from kubectl_green.terminal import Page, say

SchedulerState = Literal["running", "down", "unknown"]

_TIMEOUT_SECONDS = 10.0  # It starts again whenever a pod gets further.
_POLL_SECONDS = 0.5
_NOT_PLACED = "it is released, but not placed yet; if the scheduler is down, the next rescue binds it"
# After a release, these reasons only mean that the scheduler has not looked at the pod again yet.
_STALE_REASONS = (names.DEFERRED, "SchedulingGated")


@dataclass(frozen=True)
class Query:
    """Which pods to release. With no names, it is all that wait in the namespace, or in all namespaces."""

    names: tuple[str, ...]
    selector: str | None
    namespace: str | None  # None means the context's namespace.
    all_namespaces: bool
    dry_run: bool
    jobs: tuple[str, ...] = ()
    workloads: tuple[str, ...] = ()  # Kueue's

    @classmethod
    def of(
        cls,
        words: Iterable[str],
        selector: str | None,
        namespace: str | None,
        everywhere: bool,
        dry_run: bool,
    ) -> Self:
        """Each word is `NAME`, `pod/NAME`, `job/NAME` or `workload/NAME`."""
        named: dict[str, dict[str, None]] = {"pods": {}, "jobs": {}, "workloads": {}}
        for word in words:
            kind = parse_resource([word], *named)[0] if "/" in word else "pods"
            named[kind][parse_name([word], kind)] = None
        pods, jobs, workloads = map(tuple, named.values())
        return cls(pods, selector, namespace, everywhere, dry_run, jobs, workloads)

    @property
    def has_names(self) -> bool:
        return bool(self.names or self.jobs or self.workloads)

    def __post_init__(self) -> None:
        if self.has_names and (self.selector or self.all_namespaces):
            raise SetupError("name pods, or select them with -l or -A, but not both")
        if self.selector is not None and not self.selector.strip():  # An unset shell variable gives this.
            raise SetupError("-l is empty; leave it out to release every pod")


class Row(Struct):
    namespace: str
    name: str
    result: Result
    node: str | None
    message: str | None

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        namespace, _, name = outcome.key.partition("/")
        return cls(namespace, name, outcome.result, outcome.node or None, outcome.why or None)


class Answer(Struct, rename="camel"):
    namespace: str | None  # None means all namespaces.
    scheduler: SchedulerState
    dry_run: bool
    pods: list[Row]
    elsewhere: list[installation.Held] | None  # What else is still held. None if the user may not see that.
    workloads: Sequence[WorkloadRow] = ()  # Kueue's

    @property
    def has_failed(self) -> bool:
        return "Pending" in (*(each.result for each in self.pods), *(each.result for each in self.workloads))


async def run(cluster: Cluster, query: Query) -> Answer:
    namespace = None if query.all_namespaces else cluster.namespace(query.namespace)
    jobs = await _select_jobs(cluster, namespace, query)
    pods = await _select(cluster, namespace, query, jobs if query.jobs else ())
    named = await _uids_of(cluster, kinds.KUEUE_WORKLOADS, "Workload", query.workloads, namespace)
    uids = {*jobs, *named, *(pod.metadata.uid for pod in pods)} if query.has_names or query.selector else None
    workloads = await release_workloads(cluster, namespace, uids, dry_run=query.dry_run)
    # Kueue holds a plain pod by a gate of its own, so such a pod is shown as its Workload.
    in_kueue = {(each.namespace, each.owner) for each in workloads}
    waiting = {pod.metadata.key: pod for pod in await installation.select_waiting(cluster, pods)}
    outcomes = {
        pod.metadata.key: _skipped(pod)
        for pod in pods
        if pod.metadata.name in query.names
        and pod.metadata.key not in waiting
        and (namespace, f"Pod/{pod.metadata.name}") not in in_kueue
    }
    scheduler: SchedulerState = "unknown"
    if waiting:
        is_gone = await installation.has_no_lease(cluster)
        if not query.dry_run:
            outcomes |= await _end_delays(cluster.client, list(waiting.values()))
        released_pods = [pod for key, pod in waiting.items() if key not in outcomes]
        with explained("take", kinds.LEASES, cluster.scheduler_namespace):
            scheduler, released = await _release(cluster, released_pods, query.dry_run, is_gone)
        outcomes |= {each.key: each for each in released}
    rows = [Row.of(outcome) for outcome in sorted(outcomes.values())]
    elsewhere = await _held_elsewhere(cluster, {*outcomes, *(f"{w.namespace}/{w.name}" for w in workloads)})
    return Answer(namespace, scheduler, query.dry_run, rows, elsewhere, workloads)


async def _held_elsewhere(cluster: Cluster, released: Container[str]) -> list[installation.Held] | None:
    """Lists what is still held, so that nobody mistakes releasing one namespace for releasing all."""
    try:
        waiting = [*await installation.find_waiting(cluster), *await installation.find_unadmitted(cluster)]
        scaled = await installation.find_scaled(cluster)
    except UnavailableError:
        return None
    return sorted([*(pod for pod in waiting if f"{pod.namespace}/{pod.name}" not in released), *scaled])


async def _select_jobs(cluster: Cluster, namespace: str | None, query: Query) -> set[str]:
    """The UIDs of the Jobs that are named, or else of those in Kueue's queues that have the labels."""
    if query.selector:
        labels = f"{query.selector},{kueue.QUEUE_NAME}"
        with contextlib.suppress(UnavailableError):
            listed = await cluster.list(kinds.JOBS, Custom, namespace, labels=labels, most=sys.maxsize)
            return {job.metadata.uid for job in listed.items}
    return await _uids_of(cluster, kinds.JOBS, "Job", query.jobs, namespace)


async def _uids_of(
    cluster: Cluster, kind: kinds.Kind, word: str, named: Iterable[str], namespace: str | None
) -> set[str]:
    found = {name: await cluster.get(kind, Custom, name, namespace) for name in named}
    if missing := [name for name, each in found.items() if each is None]:
        raise SetupError(
            f"the namespace {namespace} has no {word} {', '.join(missing)}; nothing was released"
        )
    return {each.metadata.uid for each in found.values() if each}


async def _select(cluster: Cluster, namespace: str | None, query: Query, jobs: Collection[str]) -> list[Pod]:
    """`jobs` are the UIDs of the Jobs that are named."""
    unbound: list[Pod] = []
    if jobs or not query.has_names:
        unbound, _ = await cluster.list(
            kinds.PODS, Pod, namespace, labels=query.selector or "", fields="spec.nodeName=", most=sys.maxsize
        )
    if not query.has_names:
        return unbound
    found = {name: await cluster.get(kinds.PODS, Pod, name, namespace) for name in query.names}
    if missing := [name for name, pod in found.items() if pod is None]:
        raise SetupError(f"the namespace {namespace} has no pod {', '.join(missing)}; nothing was released")
    of_jobs = (pod for pod in unbound if (owner := pod.metadata.controller) and owner.uid in jobs)
    return list({pod.metadata.uid: pod for pod in (*filter(None, found.values()), *of_jobs)}.values())


async def _release(
    cluster: Cluster, pods: Sequence[Pod], dry_run: bool, is_gone: bool
) -> tuple[SchedulerState, list[Outcome]]:
    scheduler: SchedulerState = "running"
    try:
        outcomes = await _bind_if_down(cluster, pods, dry_run=dry_run, is_gone=is_gone)
        if outcomes is not None:
            return "down", outcomes
    except ApiError as error:
        if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
            raise
        scheduler = "unknown"  # A tenant may not read the Lease.
    if dry_run:
        return scheduler, [Outcome(pod.metadata.key, "Asked") for pod in pods]
    return scheduler, await _watch_scheduler(cluster, pods)


def _skipped(pod: Pod) -> Outcome:
    why = "it has a node already" if pod.spec.node_name else "it does not wait for this scheduler"
    return Outcome(pod.metadata.key, "Skipped", pod.spec.node_name, why)


async def _end_delays(client: Client, pods: Sequence[Pod]) -> dict[str, Outcome]:
    """Sets `max-delay: 0` on the pods and lifts their gates. Returns the failures, by pod key."""
    failures = await try_each(
        pods, lambda pod: lift_gate(client, pod, {names.MAX_DELAY: "0"}), lambda pod: pod.metadata.namespace
    )
    if len(failures) == len(pods) and failures[0][1].status == HTTPStatus.FORBIDDEN:
        raise SetupError(str(failures[0][1]))
    return {
        pod.metadata.key: Outcome(pod.metadata.key, "Pending", why=f"it could not be released: {error}")
        for pod, error in failures
    }


async def _watch_scheduler(cluster: Cluster, pods: Sequence[Pod]) -> list[Outcome]:
    """Waits until the scheduler has placed each pod, or has said why it cannot."""
    outcomes = {pod.metadata.uid: Outcome(pod.metadata.key, "Pending", why=_NOT_PLACED) for pod in pods}
    deadline = time.monotonic() + _TIMEOUT_SECONDS

    async def refresh(pod: Pod) -> None:
        nonlocal deadline
        outcome = await _outcome(cluster, pod)
        if outcome != outcomes[pod.metadata.uid]:
            outcomes[pod.metadata.uid], deadline = outcome, time.monotonic() + _TIMEOUT_SECONDS

    while time.monotonic() < deadline and any(each.why == _NOT_PLACED for each in outcomes.values()):
        await asyncio.sleep(_POLL_SECONDS)
        await try_each([pod for pod in pods if outcomes[pod.metadata.uid].result == "Pending"], refresh)
    return list(outcomes.values())


async def _outcome(cluster: Cluster, before: Pod) -> Outcome:
    pod = await cluster.get(kinds.PODS, Pod, before.metadata.name, before.metadata.namespace)
    if pod is None or pod.metadata.uid != before.metadata.uid:
        return Outcome.gone(before)
    scheduled = pod.status.condition("PodScheduled")
    why = scheduled.message if scheduled and scheduled.reason not in _STALE_REASONS else _NOT_PLACED
    return Outcome.of(pod, cluster.scheduler_name, why)


async def _bind_if_down(
    cluster: Cluster, pods: Sequence[Pod], *, dry_run: bool, is_gone: bool
) -> list[Outcome] | None:
    """Binds the pods in the scheduler's place, or returns None if a replica is alive.

    It raises ApiError if the Lease cannot be taken.
    """
    lease = RescueLease(cluster.client, cluster.scheduler_namespace, cluster.scheduler_name)
    if await lease.is_alive():
        return None
    if dry_run:
        return await _place(cluster, cluster.client, pods, dry_run=True)
    say("The scheduler is not running, so this binds in its place. After a crash that takes 15 s.")
    try:
        if not await lease.take():
            return None
    except ApiError as error:
        if is_gone and error.status == HTTPStatus.NOT_FOUND:  # The scheduler's namespace is gone too.
            return await _place(cluster, cluster.client, pods, dry_run=False)
        raise
    async with lease.held() as client:
        return await _place(cluster, client, pods, dry_run=False)


async def _place(cluster: Cluster, client: Client, pods: Sequence[Pod], *, dry_run: bool) -> list[Outcome]:
    async with viewing(client, cluster.scheduler_name, cluster.scheduler_namespace, pods) as view:
        return await Placing(view, "release", dry_run=dry_run).place(await view.with_their_runs(pods))


def draw(flags: str, page: Page, answer: Answer) -> None:
    if answer.pods:
        _draw_table(page, answer)
    if answer.workloads:
        _draw_workloads(page, answer)
    if not (answer.pods or answer.workloads):
        page.note(f"Found no pod that waits for the scheduler in {answer.namespace or 'any namespace'}.")
    if answer.elsewhere is None:
        page.note("You may not see what waits in other namespaces.")
    elif answer.elsewhere:
        namespaces = sorted({each.namespace for each in answer.elsewhere})
        page.note(f"Still held in {first_few(namespaces)}: {installation.tally(answer.elsewhere)}.")
        # The commands are not wrapped, so that they can be copied.
        if any(each.how in ("waiting", "unadmitted") for each in answer.elsewhere):
            page.notes.append(Text(f"To start all waiting pods, run: kubectl green release -A{flags}", "dim"))
        page.notes.append(Text(f"To give back everything, run: kubectl green pause{flags}", "dim"))


def _draw_workloads(page: Page, answer: Answer) -> None:
    first, mark = bool(answer.namespace), " (dry run)" if answer.dry_run else ""
    cells = ((each.namespace, each.owner, each.result + mark, each.message) for each in answer.workloads)
    page.gap()
    page.table(("NAMESPACE", "IN KUEUE", "RESULT", "MESSAGE")[first:], (each[first:] for each in cells))


def _draw_table(page: Page, answer: Answer) -> None:
    first, mark = bool(answer.namespace), " (dry run)" if answer.dry_run else ""
    cells = ((p.namespace, p.name, p.result + mark, p.node or "<none>", p.message or "") for p in answer.pods)
    page.table(("NAMESPACE", "NAME", "RESULT", "NODE", "MESSAGE")[first:], (each[first:] for each in cells))
