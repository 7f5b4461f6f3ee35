"""What `explain` says of work that Kueue queues: whether it waits for us or for Kueue, and until when."""

from collections.abc import Sequence

from msgspec import Struct

from green_api import names
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.objects import kueue
from green_api.objects.kueue import KueueWorkload
from green_api.objects.meta import Metadata
from green_api.stored.kueue_plan import KueuePlan
from green_api.times import format_time, moment
from green_scheduler.core.model import explain
from green_scheduler.core.model.explain import timing_of
from green_scheduler.core.model.owner import is_batch
from kubectl_green import dispatching, formatting
from kubectl_green.cluster import Cluster, ForbiddenError, UnavailableError
from kubectl_green.formatting import sentence
from kubectl_green.terminal import Page

_JOB_UID = f"{kueue.GROUP}/job-uid"
_WAITS = frozenset((names.MAX_DELAY, names.DEADLINE))


class Queueing(Struct, rename="camel"):
    workload: str | None  # the name of Kueue's Workload; None if there is none, or it may not be read
    state: str
    planned_start: str | None = None  # Set only while it waits for us.
    when: str | None = None
    release: str | None = None  # a command that lifts our gate
    dispatch: dispatching.Receipt | None = None  # only for `explain workload/NAME`


async def gather(cluster: Cluster, namespace: str, name: str) -> Queueing:
    """`explain workload/NAME`, where the name is that of Kueue's Workload or of what it stands for."""
    listed, _ = await cluster.list(kinds.KUEUE_WORKLOADS, KueueWorkload, namespace)
    named = [each for each in listed if each.metadata.name == name]
    if not (found := named or [each for each in listed if each.owner and each.owner.name == name]):
        raise SetupError(f"Kueue has no Workload {name!r} in {namespace}, nor one for anything of that name")
    queued = _of_newest(found, await cluster.now())
    newest = next(each for each in found if each.metadata.name == queued.workload)
    queued.dispatch = await dispatching.find_receipt(cluster, newest.metadata)
    return queued


async def describe(cluster: Cluster, owner: Metadata, now: float) -> Queueing | None:
    """For a Job or a plain pod. None if Kueue has nothing to do with it."""
    has_gate = kueue.GATE in kueue.gates_in(owner.annotations)
    if kueue.QUEUE_NAME not in owner.labels and not has_gate:
        return None
    # The Workload of a group of pods has no such label.
    labels = "" if f"{kueue.GROUP}/pod-group-total-count" in owner.annotations else f"{_JOB_UID}={owner.uid}"
    why = "it has no Workload yet"
    try:
        listed, _ = await cluster.list(kinds.KUEUE_WORKLOADS, KueueWorkload, owner.namespace, labels=labels)
        if own := [
            each for each in listed if any(ref.uid == owner.uid for ref in each.metadata.owner_references)
        ]:
            return _of_newest(own, now, asks_to_wait=not _WAITS.isdisjoint(owner.annotations))
    except ForbiddenError as error:
        why = f"{error}; its events have the plan"
    except UnavailableError as error:
        why = str(error)
    state = (
        "It has our admission gate" if has_gate else f"It is for the queue {owner.labels[kueue.QUEUE_NAME]}"
    )
    return Queueing(None, f"{state}, but {why}.")


def _of_newest(workloads: Sequence[KueueWorkload], now: float, *, asks_to_wait: bool = False) -> Queueing:
    workload = max(workloads, key=lambda each: each.metadata.creation_timestamp or "")
    found = Queueing(workload.metadata.name, _state(workload, now))
    plan = None if workload.is_worker_copy else KueuePlan.of(workload.metadata.annotations)
    if workload.has_our_gate and not workload.is_finished:
        found.release = _release_command(workload)
        if plan and plan.start and plan.released is None:
            found.planned_start, found.when = format_time(plan.start), explain.waiting_until(timing_of(plan))
        else:
            found.when = (
                "The scheduler has not given it a time yet." if plan is None else "Its gate is being lifted."
            )
    elif plan and plan.released is None:
        found.when = "Its gate was lifted by a user or by the rescue."
    elif plan and plan.start and plan.start > now and not (plan.because or workload.is_admitted):
        found.planned_start = format_time(plan.start)
        found.when = f"{explain.waiting_until(timing_of(plan))} It has joined its queue ahead of that."
    elif plan:
        found.when = explain.started(timing_of(plan))
    elif workload.is_worker_copy:
        found.when = "A MultiKueue manager has sent it here, and has chosen its time."
    elif asks_to_wait:
        found.when = (
            "Not deferred, since it got no admission gate when it was created. That needs the label "
            f"{names.DEFER_GATE}=enabled on its namespace, a running scheduler, and no pause or Observe."
        )
    else:
        found.when = (
            "Not deferred. To wait, new work needs a delay or a deadline, and the label "
            f"{names.DEFER_GATE}=enabled on its namespace."
        )
    return found


def _release_command(workload: KueueWorkload) -> str:
    metadata, owner = workload.metadata, workload.owner
    target = f"job/{owner.name}" if owner and is_batch(owner, "Job") else f"workload/{metadata.name}"
    return f"kubectl green release {target} -n {metadata.namespace}"


def _state(workload: KueueWorkload, now: float) -> str:
    status, queue = workload.status, f"the queue {workload.spec.queue_name}"
    if workload.is_finished:
        return "Finished."
    if not workload.spec.active:
        return "Deactivated, so Kueue does not admit it."
    if admitted := status.true_since("Admitted"):
        where = f", on the cluster {status.cluster_name}" if status.cluster_name else ""
        return f"Admitted to {queue} {formatting.relative(format_time(admitted), now)}{where}."
    if workload.reserved_at:
        pending = (each for each in status.admission_checks if each.state != "Ready")
        checks = [
            f"{each.name} ({each.message.rstrip('.')})" if each.message else each.name for each in pending
        ]
        return (
            f"It holds quota of {queue}"
            + f", and waits for the check {', '.join(checks)}" * bool(checks)
            + "."
        )
    if gates := kueue.gates_in(workload.metadata.annotations):
        state = f"It holds no quota, behind the admission gate {', '.join(gates)}."
        if workload.has_our_gate and moment(joins := workload.metadata.annotations.get(names.PLANNED_START)):
            state += f" It joins {queue} from {formatting.moment(joins, now)}."
        return state
    reserved = status.condition("QuotaReserved")
    return sentence(
        f"it waits for quota in {queue}" + (f": {reserved.message}" if reserved and reserved.message else "")
    )


def draw(page: Page, found: Queueing, *, has_when: bool = True) -> None:
    page.field("Kueue", found.state + (f" Its Workload is {found.workload}." if found.workload else ""))
    if found.when and has_when:
        page.field("When", found.when)
    if found.release:
        page.field("Queue now", found.release, may_wrap=False)
    if found.dispatch:
        dispatching.draw(page, found.dispatch)
