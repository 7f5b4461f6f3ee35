"""What each decision puts in the status of its pod's PodCarbon, the receipt.

A status is a JSON merge patch. A figure that is unknown is None, which removes its field, and never zero.
"""

import math
from functools import partial
from typing import assert_never

from green_api import names
from green_api.stored.savings import BASELINES, DISPATCH
from green_api.stored.slowdowns import SlowedPod
from green_api.stored.totals import LIST_PRICE, STAND_IN_PRICE
from green_api.times import format_time
from green_scheduler.core.model import decisions, explain
from green_scheduler.core.model.decisions import Basis, Bind, Bound, Candidate, Ranking, Statement, Timing
from green_scheduler.core.model.dispatch import ClusterGrams, Dispatched
from green_scheduler.core.model.pod import PodSnapshot
from green_scheduler.core.model.prices import Cost
from green_scheduler.operator.writers.receipt_queue import BLANK, PodCarbonQueue, Status, Write, reasons

# Who bound a pod in the scheduler's place, by the value of the annotation `bound-by`.
_BINDERS = {
    "rescue": "The rescue bound it, since no scheduler was running.",
    "release": "kubectl green release bound it, since no scheduler was running.",
    "pause": "kubectl green pause bound it, since no scheduler was running.",
    "uninstall": "The uninstall bound it, so that it would not be left without a scheduler.",
}
_MIN_MEASURED_SHARE = 0.95  # of the energy, for a receipt to say Measured
_NEGLIGIBLE_SECONDS = 2.0


def note(queue: PodCarbonQueue, decision: decisions.PodDecision, now: float) -> None:  # noqa: C901
    """Queues the change that the decision makes to its pod's receipt."""
    match decision:
        case (
            decisions.Bind()
            | decisions.PrepareVolumes()
            | decisions.PrepareDevices()
            | decisions.ReleaseDeviceClaim()
            | decisions.DeviceConflict()
            | decisions.Preempt()
            | decisions.Undefer()
            | decisions.Unpin()
            | decisions.Repin()
            | decisions.SetLimit()
            | decisions.Warn()
        ):
            pass  # These only ask for a write. A receipt tells what then comes of it.
        case decisions.Bound():
            _note_bound(queue, decision)
        case decisions.Hold(pod, reason, why):
            status = reasons(f"{reason}: {why}", where=explain.sentence(str(why)))
            queue.open(pod.key, pod.uid, {"phase": "Pending", **_owner(pod), **status})
        case decisions.Defer(pod, timing, _, is_known):
            status = reasons(explain.waiting(pod, timing), when=explain.waiting_until(timing)) | _timing(
                timing
            )
            queue.open(pod.key, pod.uid, {"phase": "Deferred", **_owner(pod), **status}, is_guess=is_known)
        case decisions.Ungate(pod, timing):
            if timing and not pod.ours:
                when, where = explain.started(timing), "Its own scheduler chooses its node."
                status = reasons(f"{when} {where}", when, where)
                queue.open(pod.key, pod.uid, {"phase": "Pending", **_owner(pod), **status, **_timing(timing)})
        case decisions.Observed(pod, timing, ranking, node):
            when, where = explain.started(timing), explain.would_place(ranking)
            status = reasons(f"{when} {where}", when, where) | _timing(timing)
            facts = {"phase": "Running" if node else "Pending", "node": node, **_owner(pod)}
            queue.open(pod.key, pod.uid, facts | status | _ranking(ranking))
        case decisions.Repinned(pod):
            cores = explain.explain_repinned(decision)
            queue.follow_up(pod.key, pod.uid, cores, {"cpus": pod.cpus, "cores": cores})
        case decisions.Limited(pod, account):
            queue.amend(pod.key, pod.uid, _slowed(account))
        case decisions.Rejected(key, uid, reason, message):
            when = f"The kubelet would not start it ({reason}): {message[:300]}"
            queue.follow_up(key, uid, when, {"when": when})
        case decisions.Ended(pod):
            if not pod.bound:
                status = reasons("It was deleted, or failed, before it had a node.")
                queue.finish(pod.key, pod.uid, now, status)
        case decisions.FoundEnded(key, uid, node):
            if queue.lacks(key):
                where = f"Found on {node}; it ended while no scheduler ran."
                queue.open(key, uid, {"phase": "Running", "node": node, **reasons(where, where=where)})
        case decisions.Settled(statement):
            if not queue.lacks(statement.key):  # Most pods of other schedulers have no receipt.
                queue.finish(statement.key, statement.uid, statement.ended, figures(statement))
        case decisions.Reassessed(key, uid, would_save):
            queue.amend(key, uid, _would_save(would_save))
        case Dispatched():
            _note_dispatched(queue, decision)
        case _:
            assert_never(decision)


def of_binding(bound: Bound) -> Write:
    """The whole receipt of a pod that has just been bound, for a program that keeps no queue."""
    pod, node, bind = bound
    why = _placed(bind, _binder(bound)) if bind else _found(bound)
    facts = {"podUID": pod.uid, "phase": "Running", "node": node, "cpus": pod.cpus, **_owner(pod)}
    return Write(pod.key, BLANK | facts | why, exists=True)


def _note_bound(queue: PodCarbonQueue, bound: Bound) -> None:
    pod, node, bind = bound
    if not pod.ours:
        queue.amend(pod.key, pod.uid, {"phase": "Running", "node": node})
        return
    facts = {"phase": "Running", "node": node, "cpus": pod.cpus, **_owner(pod)}
    if bind:
        # Pods are bound far faster than receipts are written, so the words wait until they are needed.
        has_room = queue.open(pod.key, pod.uid, facts, details=partial(_placed, bind, _binder(bound)))
    else:
        has_room = queue.open(pod.key, pod.uid, facts | _found(bound), is_guess=True)
    queue.skipped += not has_room


def _note_dispatched(queue: PodCarbonQueue, receipt: Dispatched) -> None:
    """It has no energy and no carbonGrams. Those are on its pods' receipts, and must not be added twice."""
    metadata, owner, saving = receipt.workload.metadata, receipt.workload.owner, receipt.saving
    message = f"{receipt.when} {receipt.where}".strip()
    status = reasons(message, receipt.when or None, receipt.where) | {
        "phase": receipt.phase,
        "isWorkload": True,
        "owner": owner and f"{owner.kind}/{owner.name}",
        "ownerUID": owner and owner.uid,
        "plannedStart": receipt.planned and format_time(receipt.planned),
        "startedAt": receipt.started and format_time(receipt.started),
        "finishedAt": None,
        "nominatedClusters": list(receipt.nominated) or None,
        "cluster": receipt.cluster or None,
        "clusters": list(map(_cluster, receipt.grams)) or None,
        "baseline": saving and BASELINES[DISPATCH],
        "baselineGrams": saving and _rounded(saving.baseline, 5),
        "savedByPlaceGrams": saving and _rounded(saving.by_place, 5),
        "savedByTimeGrams": saving and _rounded(saving.by_time, 5),
        "savedGrams": saving and _rounded(saving.total, 5),
        "observed": receipt.would_save is not None or None,
        "wouldSaveByPlaceGrams": _rounded(receipt.would_save, 5),
        "wouldSaveGrams": _rounded(receipt.would_save, 5),
        "source": "Estimated" if receipt.grams else None,
        "basis": receipt.basis or None,
    }
    queue.reopen(metadata.key)
    has_room = queue.open(metadata.key, metadata.uid, status)
    queue.skipped += receipt.is_news and not has_room
    if receipt.ended:
        queue.finish(metadata.key, metadata.uid, receipt.ended)


def _cluster(grams: ClusterGrams) -> Status:
    moving = {"transferGrams": _rounded(grams.moving, 5)} if grams.moving else {}
    return {
        "cluster": grams.cluster,
        "zone": grams.zone,
        "estimatedGrams": _rounded(grams.total, 5),
        **moving,
    }


def _owner(pod: PodSnapshot) -> Status:
    return {"owner": f"{pod.owner.kind}/{pod.owner.name}", "ownerUID": pod.owner.uid} if pod.owner else {}


def _binder(bound: Bound) -> str | None:
    return _BINDERS.get(bound.pod.annotations.get(names.BOUND_BY, ""))


def _found(bound: Bound) -> Status:
    unknown = f"Found on {bound.node}; this scheduler process did not choose the node."
    where = f"{binder} It chose {bound.node}." if (binder := _binder(bound)) else unknown
    return reasons(where, where=where)


def _placed(bind: Bind, binder: str | None) -> Status:
    message = " ".join(filter(None, (binder, explain.explain(bind))))
    when = " ".join(filter(None, (binder, bind.timing and explain.started(bind.timing))))
    where, cores = explain.sentence(explain.placed(bind)), explain.sentence(explain.pinned(bind.pin))
    status = reasons(message, when or "Not deferred, since nothing asked it to wait.", where, cores)
    return status | (_timing(bind.timing) if bind.timing else {}) | _ranking(bind.ranking)


def _timing(timing: Timing) -> Status:
    saving = timing.saving
    return {
        "observed": timing.observed or None,
        "plannedStart": timing.start and format_time(timing.start),
        "latestStart": timing.latest and format_time(timing.latest),
        "expectedSavingPercent": saving and round(saving.percent, 1),
        "expectedSavingGrams": saving and _rounded(saving.grams, 3),
    }


def _ranking(ranking: Ranking | None) -> Status:
    return {"candidates": ranking and list(map(_candidate, ranking.candidates))}


def _candidate(candidate: Candidate) -> Status:
    grams = candidate.grams_per_hour
    estimate = {} if grams is None else {"estimatedGramsPerHour": _rounded(grams, 3)}
    return {"node": candidate.node, "score": round(candidate.score, 1), **estimate}


def _rounded(number: float | None, digits: int) -> float | None:
    return None if number is None else float(f"{number:.{digits}g}")


def _would_save(saving: decisions.WouldSave) -> Status:
    known = [each for each in (saving.by_time, saving.by_place, saving.by_limits) if each is not None]
    judged_by = "Forecast" if saving.is_by_forecast else "Actual"
    return {
        "wouldSaveByTimeGrams": _rounded(saving.by_time, 5),
        "wouldSaveByPlaceGrams": _rounded(saving.by_place, 5),
        "wouldSaveByPowerLimitsGrams": _rounded(saving.by_limits, 5),
        "wouldSaveGrams": _rounded(sum(known), 5) if known else None,
        "wouldSaveIntensity": None if saving.by_time is None else judged_by,
    }


def _slowed(account: SlowedPod, has_ended: bool = False) -> Status:
    """A pod that was never limited has only the sentence that says why."""
    if not (account.gpu_watts or account.clock_mhz):
        return {"power": account.state}
    saving = account.saving
    return {
        "power": explain.slowed(account, has_ended),
        "gpuPowerLimitWatts": account.gpu_watts,
        "cpuClockLimitMhz": account.clock_mhz,
        "slowdownPercent": round(100 * account.slowdown, 2),
        "slowdownSource": "Measured" if account.is_measured else "Estimated",
        "savedByPowerLimitsJoules": _rounded(saving.joules, 5) if saving.seconds else None,
        "savedByPowerLimitsGrams": _rounded(saving.grams, 5) if saving.has_grams else None,
    }


def figures(statement: Statement | None) -> Status:
    """The fields that say what the pod has emitted, cost and saved, and how the totals group it."""
    if statement is None:
        return {}
    own, basis, started = statement.figures, statement.basis, statement.started
    status: Status = {
        "workload": statement.group.workload,
        "team": statement.group.team or None,
        "requestedCpus": statement.requested_cpus,
        "heldGpus": round(statement.gpus, 4) or None,
        "startedAt": format_time(started, "milliseconds") if math.isfinite(started) else None,
        **(_slowed(slowed, math.isfinite(statement.ended)) if (slowed := statement.slowed) else {}),
    }
    if basis is None:
        return status
    by_time = own.saved_by_time if statement.knows_saving_by_time else None
    by_place = own.saved_by_place if statement.knows_saving_by_place else None
    by_limits = slowed.saving.grams if slowed and slowed.saving.has_grams else None
    savings = [each for each in (by_time, by_place, by_limits) if each is not None]
    numbers = {
        "energyJoules": own.joules,
        "cpuSeconds": own.cpu_seconds,
        "carbonGrams": own.grams if own.has_grams else None,
        "marketGrams": own.market_grams if basis.has_market_factor else None,
        "embodiedGrams": own.embodied_grams or None,
        "savedByTimeGrams": by_time,
        "savedByPlaceGrams": by_place,
        "savedGrams": sum(savings) if savings else None,
    }
    if transfer := statement.transfer:
        numbers |= {"transferGrams": transfer.grams, "savedInTransferGrams": transfer.saved_grams}
    has_gap = (own.has_grams and own.missing_seconds) or statement.unaccounted_seconds > _NEGLIGIBLE_SECONDS
    return {
        **status,
        **{name: _rounded(number, 5) for name, number in numbers.items()},
        **(_would_save(statement.would_save) if statement.would_save else {}),
        **_cost(statement.cost, basis.price_marks),
        "isCarbonPartial": bool(own.has_grams and own.joules_without_intensity) or None,
        "measuredPercent": round(100 * own.measured_share, 1),
        "source": "Measured" if own.measured_share >= _MIN_MEASURED_SHARE and not has_gap else "Estimated",
        "basis": _basis(statement, basis),
    }


def _cost(cost: Cost, marks: int) -> Status:
    """The map is written only if needed, since a merge patch would leave an earlier pod's keys in it."""
    total, guess = cost.total, "StandIn" if marks & STAND_IN_PRICE else "List" if marks & LIST_PRICE else None
    return {
        "priceKind": guess or ("Stated" if total else None),
        "isCostPartial": bool(total and cost.is_partial) or None,
        "cost": _rounded(total.amount, 5),
        "currency": total.currency,
        "costByCurrency": {code: _rounded(each, 5) for code, each in total.items()}
        if len(total) > 1
        else None,
    }


def _cost_basis(cost: Cost, basis: Basis) -> str:
    if not cost.total:
        return "unknown, as neither the node nor its electricity has a price"
    text = f"by {' and '.join(basis.price_origins) or 'earlier prices'}"
    if basis.price_marks & STAND_IN_PRICE:
        text += ", with a stand-in for a list price"
    elif basis.price_marks & LIST_PRICE:
        text += ", without your discounts"
    if cost.lacks_node_price:
        text += "; it leaves out time in which the node had no price"
    if cost.lacks_electricity_price:
        text += "; it leaves out electricity that had no price"
    return text


def _basis(statement: Statement, basis: Basis) -> str:
    own, share = statement.figures, statement.figures.measured_share
    energy = [f"{share:.0%} measured by the node's {basis.meter or 'GPU'} meter"] if share else []
    if round(share, 2) < 1:
        curve = f"its power curve ({basis.curve})"
        energy.append(f"{1 - share:.0%} estimated from {curve} and CPU use by {basis.usage}")
    if not own.has_grams:
        carbon = "unknown, as no average intensity is known for the node; add a GridZone"
    else:
        carbon = f"by {basis.intensity}, at PUE {basis.pue:g}" if basis.intensity else "by an earlier zone"
        if own.missing_seconds:
            what = "left out" if own.joules_without_intensity else "estimated"
            carbon += f", with {own.missing_seconds:.0f} s of missing grid data {what}"
    text = f"Energy: {' and '.join(energy)}. Carbon: {carbon}. Cost: {_cost_basis(statement.cost, basis)}."
    if (seconds := statement.unaccounted_seconds) > _NEGLIGIBLE_SECONDS:
        text += f" The figures lack {seconds:.0f} s of its run, in which its energy was not recorded."
    return text
