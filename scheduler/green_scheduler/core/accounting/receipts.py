"""What each decision puts on its pod's PodCarbon."""

from green_scheduler.core.accounting.ledger import Ledger, Status
from green_scheduler.core.decisions import Bound, Decision, Ended, Hold, Rejected, Repinned
from green_scheduler.core.explain import explain
from green_scheduler.core.scores.ranking import Candidate


def note(ledger: Ledger, decision: Decision, now: float) -> None:
    match decision:
        case Hold(pod, reason, message):
            ledger.open(pod.key, pod.uid, {"phase": "Pending", "message": f"{reason}: {message}"})
        case Bound(pod, _, bind):
            if not ledger.open(pod.key, pod.uid, _running(decision), is_guess=bind is None):
                ledger.skipped += 1
        case Repinned(pod, unpin):
            why = (
                f"No longer pinned: {unpin.message}"
                if unpin
                else "Its cpus annotation was changed after binding"
            )
            ledger.amend(pod.key, pod.uid, {"cpus": pod.cpus, "message": why.rstrip(".") + "."})
        case Rejected(key, uid, reason, message):
            ledger.amend(key, uid, {"message": f"The kubelet would not start it ({reason}): {message[:300]}"})
        case Ended(pod):
            ledger.finish(pod.key, pod.uid, now)


def _running(bound: Bound) -> Status:
    status: Status = {"phase": "Running", "node": bound.node, "cpus": bound.pod.cpus}
    if bound.bind is None:
        return status | {"message": f"Found on {bound.node}; this scheduler process did not choose the node."}
    candidates = list(map(_candidate, bound.bind.ranking.candidates))
    return status | {"message": explain(bound.bind), "candidates": candidates}


def _candidate(candidate: Candidate) -> Status:
    grams = candidate.grams_per_hour
    estimate = {} if grams is None else {"estimatedGramsPerHour": float(f"{grams:.3g}")}
    return {"node": candidate.node, "score": round(candidate.score, 1), **estimate}
