"""What each decision puts on its pod's PodCarbon."""

from green_api import names
from green_api.times import format_time
from green_scheduler.core.controllers.accounting.ledger import BLANK, PodCarbonQueue, Status, Write
from green_scheduler.core.controllers.accounting.statement import statement
from green_scheduler.core.model import decisions
from green_scheduler.core.model.explain import explain, explain_observed, explain_repinned, started, waiting
from green_scheduler.core.model.placement import Candidate, Ranking, Timing

# By the value of the annotation `bound-by`.
_BINDERS = {
    "rescue": "The rescue bound it, since no scheduler was running.",
    "release": "kubectl green release bound it, since no scheduler was running.",
    "pause": "kubectl green pause bound it, since no scheduler was running.",
    "uninstall": "The uninstall bound it, so that it would not be left without a scheduler.",
}


def note(ledger: PodCarbonQueue, decision: decisions.Decision, now: float) -> None:  # noqa: C901
    match decision:
        case decisions.Hold(pod, reason, why):
            ledger.open(pod.key, pod.uid, {"phase": "Pending", "message": f"{reason}: {why}"})
        case decisions.Defer(pod, timing, _, is_known):
            status = {"phase": "Deferred", "message": waiting(pod, timing), **_timing(timing)}
            ledger.open(pod.key, pod.uid, status, is_guess=is_known)
        case decisions.Ungate(pod, Timing() as timing) if not pod.ours:
            message = f"{started(timing)} Its own scheduler chooses its node."
            ledger.open(pod.key, pod.uid, {"phase": "Pending", "message": message, **_timing(timing)})
        case decisions.Observed(pod, timing, ranking, node):
            status = {"phase": "Running" if node else "Pending", "node": node, **_timing(timing)}
            ledger.open(
                pod.key, pod.uid, status | _ranking(ranking) | {"message": explain_observed(decision)}
            )
        case decisions.Bound(pod, node) if not pod.ours:
            ledger.amend(pod.key, pod.uid, {"phase": "Running", "node": node})
        case decisions.Bound(pod, _, bind):
            if not ledger.open(pod.key, pod.uid, _running(decision), is_guess=bind is None):
                ledger.skipped += 1
        case decisions.Repinned(pod):
            ledger.follow_up(pod.key, pod.uid, explain_repinned(decision), {"cpus": pod.cpus})
        case decisions.Rejected(key, uid, reason, message):
            ledger.follow_up(key, uid, f"The kubelet would not start it ({reason}): {message[:300]}")
        case decisions.Ended(pod) if not pod.bound:
            ledger.finish(
                pod.key, pod.uid, now, {"message": "It was deleted, or failed, before it had a node."}
            )
        case decisions.FoundEnded(key, uid, node) if ledger.lacks(key):
            message = f"Found on {node}; it ended while no scheduler ran."
            ledger.open(key, uid, {"phase": "Running", "node": node, "message": message})
        case decisions.Settled(account):
            ledger.finish(account.key, account.uid, account.ended, statement(decision))


def of_binding(bound: decisions.Bound) -> Write:
    """The whole receipt of a pod that has just been bound, for a program that keeps no ledger."""
    return Write(bound.pod.key, BLANK | {"podUID": bound.pod.uid} | _running(bound), exists=True)


def _running(bound: decisions.Bound) -> Status:
    status: Status = {"phase": "Running", "node": bound.node, "cpus": bound.pod.cpus}
    binder = _BINDERS.get(bound.pod.annotations.get(names.BOUND_BY, ""))
    if bound.bind is None:
        unknown = f"Found on {bound.node}; this scheduler process did not choose the node."
        return status | {"message": f"{binder} It chose {bound.node}." if binder else unknown}
    message = f"{binder} {explain(bound.bind)}" if binder else explain(bound.bind)
    timing = _timing(bound.bind.timing) if bound.bind.timing else {}
    return status | timing | _ranking(bound.bind.ranking) | {"message": message}


def _timing(timing: Timing) -> Status:
    saving = timing.saving
    return {
        "observed": timing.observed or None,
        "plannedStart": timing.start and format_time(timing.start),
        "latestStart": timing.latest and format_time(timing.latest),
        "expectedSavingPercent": saving and round(saving.percent, 1),
        "expectedSavingGrams": saving and _rounded(saving.grams),
    }


def _ranking(ranking: Ranking | None) -> Status:
    return {"candidates": ranking and list(map(_candidate, ranking.candidates))}


def _rounded(figure: float) -> float:
    return float(f"{figure:.3g}")


def _candidate(candidate: Candidate) -> Status:
    grams = candidate.grams_per_hour
    estimate = {} if grams is None else {"estimatedGramsPerHour": _rounded(grams)}
    return {"node": candidate.node, "score": round(candidate.score, 1), **estimate}
