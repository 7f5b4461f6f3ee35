"""Finds the pods that wait for longer than they should."""

from collections import defaultdict
from collections.abc import AsyncIterator

from green_api import names
from green_api.times import parse_time
from kubectl_green.doctor.finding import Finding, Level, Patient
from kubectl_green.formatting import counted, first_few
from kubectl_green.installation import GATED, UNSEEN, PendingPod, find_pending

_PATIENCE_SECONDS = 60
_OVERDUE, _IGNORED = "Past the planned start", "Not taken up by the scheduler"
_LEVELS: dict[str, Level] = {_OVERDUE: "fault", _IGNORED: "fault"}


async def pods(patient: Patient) -> AsyncIterator[Finding]:
    pending = await find_pending(patient.cluster, patient.namespace)
    stuck = defaultdict[str, list[PendingPod]](list)
    for pod in pending.items:
        if trouble := trouble_of(pod, patient.now):
            stuck[trouble].append(pod)
    for trouble, same in stuck.items():
        advice = f"See why with: kubectl green explain {same[0].name} -n {same[0].namespace}"
        if trouble in _LEVELS:
            advice = f"kubectl green release -A starts all that wait. See: {patient.logs('green-scheduler')}"
        level, message = (
            _LEVELS.get(trouble, "warning"),
            f"{trouble}: {first_few([pod.key for pod in same])}.",
        )
        if trouble == "SchedulerError":
            level, message = "fault", f"{message} The first says: {same[0].message}"
        yield Finding(level, message, advice)
    if not stuck:
        within = f" in {patient.namespace}" * bool(patient.namespace)
        yield Finding("ok", f"None is stuck{within}; {counted(len(pending.items), 'pod')} waiting.")
    if pending.is_cut:
        yield Finding("unchecked", "There are more pending pods than were read.", "Narrow with -n.")


def trouble_of(pod: PendingPod, now: float) -> str | None:
    def is_long_past(stamp: str | None) -> bool:
        return stamp is not None and now - parse_time(stamp) > _PATIENCE_SECONDS

    if pod.reason == names.DEFERRED:
        return _OVERDUE if is_long_past(pod.planned_start) else None
    if set(pod.gates) - {names.DEFER_GATE}:
        return None  # someone else holds it
    if pod.reason in (GATED, UNSEEN):
        return _IGNORED if is_long_past(pod.created) else None
    return None if pod.reason == "Queued" else pod.reason
