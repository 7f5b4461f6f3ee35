"""Sorts the scheduler's own sentences by the question that each answers. It adds no judgement."""

import re

from msgspec import Struct

from green_api import names
from green_api.objects.pod import Pod
from green_api.resources.pod_carbon import PodCarbonStatus
from green_scheduler.core.model import annotations
from green_scheduler.core.model.owner import our_annotations
from kubectl_green.formatting import sentence
from kubectl_green.installation import GATED, UNSEEN, PendingPod

# As green_scheduler.core.model.explain and core.controllers.deferral.timing join them.
_FORMS = [
    re.compile(form, re.DOTALL)
    for form in (
        r"(?P<when>Waiting .*) To start it now: (?P<release>.*)",
        r"(?:(?P<when>.*) )?(?P<where>Placed on .*); (?P<cores>(?:pinned to|not pinned).*)",
        r"(?P<when>.*) (?P<where>(?:We would have chosen|It fits no node|Its own scheduler chooses).*)",
        r"(?P<cores>(?:Moved from|No longer pinned|Its cpus annotation).*)",
    )
]
_HOLD = re.compile(r"[A-Za-z]+: ")


class Reasons(Struct):
    when: str | None = None
    where: str | None = None
    cores: str | None = None
    why: str | None = None  # what answers none of those
    release: str | None = None  # a command that starts it now


def reasons_for(pod: Pod | None, record: PodCarbonStatus | None, scheduler_name: str) -> Reasons:
    if pod and not pod.spec.node_name and pod.status.phase == "Pending":
        return _while_waiting(pod, record, scheduler_name)
    if record and record.phase == "Deferred":  # as after a release in an outage
        return Reasons(why="It no longer waits, and the scheduler has yet to bring its PodCarbon up to date.")
    if record and record.message:
        return sort(record.message)
    if pod and pod.spec.scheduler_name != scheduler_name:
        return Reasons(why=f"{_anothers(pod, scheduler_name)} Its energy is still in kubectl green report.")
    cpus = pod and pod.metadata.annotations.get(names.CPUS)
    return Reasons(
        cores=f"Pinned to CPUs {cpus}." if cpus else None,
        why="No PodCarbon holds the reasons. A record is written just after the binding, is dropped a day "
        "after the pod ends, and is skipped while there are too many.",
    )


def sort(message: str) -> Reasons:
    for form in _FORMS:
        if match := form.fullmatch(message):
            parts = {name: text for name, text in match.groupdict().items() if text}
            release = parts.pop("release", None)
            return Reasons(**{name: sentence(text) for name, text in parts.items()}, release=release)
    return Reasons(why=message)


def _while_waiting(pod: Pod, record: PodCarbonStatus | None, scheduler_name: str) -> Reasons:
    """The pod's own condition is written before its record, so it is the fresher."""
    waiter = PendingPod.of(pod)
    if waiter.reason == names.DEFERRED:
        reasons = sort(waiter.message)
        if pod.spec.scheduler_name != scheduler_name:
            reasons.where = f"Its own scheduler, {pod.spec.scheduler_name}, will choose its node."
        return reasons
    when = (
        sort(record.message).when if record and record.message and not _HOLD.match(record.message) else None
    )
    if others := [gate for gate in waiter.gates if gate != names.DEFER_GATE]:
        return Reasons(when, why=f"No scheduler places it until its gates are lifted: {', '.join(others)}.")
    if waiter.gates and waiter.reason == "SchedulerError":
        return Reasons(why=sentence(waiter.message))
    if waiter.gates:
        return Reasons(
            why=f"It has the gate {names.DEFER_GATE}, and the scheduler has not given it a time yet."
        )
    said = None if waiter.reason in (GATED, UNSEEN) else waiter.message
    if pod.spec.scheduler_name != scheduler_name:
        return Reasons(when, said, why=None if when else _anothers(pod, scheduler_name))
    return Reasons(when, said, why=None if said else "The scheduler has not looked at it yet.")


def _anothers(pod: Pod, ours: str) -> str:
    """For a pod of another scheduler that has no record, perhaps because ours was not running."""
    scheduler = f"Its scheduler is {pod.spec.scheduler_name}."
    _, complaints = annotations.read([("the pod", our_annotations(pod.metadata.annotations))])
    if complaints:
        return f"{scheduler} It cannot wait, since an annotation is invalid: {complaints[0]}."
    return (
        f"{scheduler} To have {ours} choose, give its template schedulerName: {ours}. For the time "
        f"alone, it needs a delay or a deadline, and either the scheduling gate {names.DEFER_GATE} or the "
        f"label {names.DEFER_GATE}=enabled on its namespace."
    )
