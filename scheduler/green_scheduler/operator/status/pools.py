"""Writes each ConsolidationPolicy's status and metrics, and an event for each node that gets into trouble."""

import contextlib
import heapq
import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple, get_args

from green_api import names
from green_api.kube.client import Client
from green_api.stored.nodes import State
from green_api.times import format_time
from green_scheduler.core.model.consolidation import Kept, NodeVerdict, PoolReviewed, Trouble, Unmovable
from green_scheduler.core.model.reasons import Code, Common, Reason
from green_scheduler.operator.metrics import metrics
from green_scheduler.operator.status.resources import Report, StatusWriter, Written, rounded
from green_scheduler.operator.writers.events import Events, ObjectReference
from green_scheduler.operator.writers.write_queue import WriteQueue

log = logging.getLogger(__name__)

MAX_NODES_SHOWN = 100
# A change in nothing but the nodes' details is written at most this often.
_DETAILS_SECONDS = 5.0
_MAX_MESSAGE = 600
_YEAR_9000 = 221_845_392_000
_STATES = ("Needed", *get_args(State))
# The reason of each trouble's event. Those of the first kind need an administrator, so Ready is False.
_FAULTS: dict[Code, str] = {
    Trouble.POWER: "PowerFailed",
    Trouble.WRONG_MACHINE: "PowerFailed",
    Trouble.WRITE: "WriteFailed",
    Trouble.STAYED_ON: "StayedOn",
    Trouble.NOT_BACK: "NotBack",
}
_SETBACKS: dict[Code, str] = {Trouble.SWITCHED_ON: "SwitchedOn"}
_HANDS_OFF: dict[Code, tuple[str, str]] = {
    Common.PAUSED: ("Paused", "The scheduler is paused"),
    Common.OBSERVING: ("Observing", "It only observes"),
    Common.DELETING: ("Deleting", "It is being deleted"),
}


class Problems(NamedTuple):
    """What is wrong with a policy itself, which the engine cannot know."""

    unreadable: str | None = None
    power: str | None = None


class _Written(NamedTuple):
    review: PoolReviewed
    problems: Problems
    status: Written
    at: float


class PoolStatuses:
    def __init__(self, client: Client, queue: WriteQueue, events: Events) -> None:
        self._writer = StatusWriter(client, queue)
        self._events = events
        self._written: dict[str, _Written] = {}
        self._troubles: dict[str, set[tuple[str, str]]] = {}  # by policy: the node and the reason of each

    def keep_only(self, policies: Collection[str]) -> None:
        for name in self._written.keys() - policies:
            self._announce(name, ())
            del self._written[name], self._troubles[name]
            for state in _STATES:
                with contextlib.suppress(KeyError):
                    metrics.POOL_NODES.remove(name, state)
            for gauge in metrics.OF_A_POOL:
                with contextlib.suppress(KeyError):
                    gauge.remove(name)

    def note(self, review: PoolReviewed, problems: Problems, now: float) -> None:
        """Call this again and again with the latest review, since a change of details may be put off."""
        metadata, before = review.policy.metadata, self._written.get(review.policy.metadata.name)
        if before and before.review.policy.metadata.uid != metadata.uid:
            before = None
        if before and before.review is review and before.problems == problems:
            return
        report = pool_report(review, problems)
        self._export(review, report)
        self._announce(metadata.name, review.verdicts)
        if before and before.status.generation == metadata.generation:
            if before.status.report == report:
                self._written[metadata.name] = before._replace(review=review, problems=problems)
                return
            if _gist(before.status.report) == _gist(report) and 0 <= now - before.at < _DETAILS_SECONDS:
                return
        if not report.ready and (before is None or before.status.report.reason != report.reason):
            policy = ObjectReference(
                names.API_VERSION, "ConsolidationPolicy", "", metadata.name, metadata.uid
            )
            self._events.record(policy, "Warning", report.reason, "Consolidating", report.message)
        status = self._writer.write(review.policy, report, before.status if before else None, now)
        self._written[metadata.name] = _Written(review, problems, status, now)

    def _export(self, review: PoolReviewed, report: Report) -> None:
        name, states = review.policy.metadata.name, Counter(each.state for each in review.verdicts)
        for state in _STATES:
            metrics.POOL_NODES.labels(name, state).set(states[state])
        figures = (report.fields[key] for key in ("blocked", "troubled", "savedWatts", "unneededWatts"))
        for gauge, value in zip(metrics.OF_A_POOL, (report.ready, *figures), strict=True):
            gauge.labels(name).set(value)

    def _announce(self, pool: str, verdicts: Iterable[NodeVerdict]) -> None:
        """Gives each new trouble an event and a series, and ends the series of those that are over."""
        troubles = {(each.node, _trouble_reason(each.why)): each.why for each in verdicts if each.has_trouble}
        told, self._troubles[pool] = self._troubles.get(pool, set()), set(troubles)
        for node, reason in told - troubles.keys():
            metrics.NODE_PROBLEM.remove(pool, node, reason)
        for node, reason in troubles.keys() - told:
            log.warning("%s: %s", node, why := troubles[node, reason])
            metrics.NODE_PROBLEM.labels(pool, node, reason).set(1)
            self._events.on_node(node, "Warning", reason, _sentence(why))


def _trouble_reason(why: Reason) -> str:
    return _FAULTS.get(why.code) or _SETBACKS.get(why.code, "DrainFailed")


def pool_report(review: PoolReviewed, problems: Problems) -> Report:
    shown = heapq.nsmallest(MAX_NODES_SHOWN, review.verdicts, key=_rank)
    fields = _counts(review.verdicts) | {"nodeStates": list(map(_node_state, shown))}
    return Report(*_condition(review, problems, fields, shown), fields)


def _counts(verdicts: Collection[NodeVerdict]) -> dict[str, Any]:
    states = Counter(each.state for each in verdicts)
    saved = sum(each.saved_watts for each in verdicts if each.state == "Off")
    return {
        "nodes": len(verdicts),
        "running": states["Needed"] + states["Unneeded"],
        "unneeded": states["Unneeded"],
        "draining": states["Draining"],
        "empty": states["Empty"],
        "poweredOff": states["PoweringOff"] + states["Off"],
        "waking": states["Waking"],
        "blocked": sum(each.why.code is Kept.POD for each in verdicts),
        "troubled": sum(each.has_trouble for each in verdicts),
        "savedWatts": rounded(saved, 0),
        "unneededWatts": rounded(sum(each.saved_watts for each in verdicts if each.can_go) - saved, 0),
    }


def _condition(
    review: PoolReviewed, problems: Problems, counts: Mapping[str, Any], shown: list[NodeVerdict]
) -> tuple[bool, str, str]:
    """Whether the policy is Ready, with the reason and the message."""
    taken = f"{review.taken} node(s) that it selects belong to a policy with an earlier name."
    if problems.unreadable:
        message = f"It cannot be read ({problems.unreadable}), so it closes no more nodes."
        return False, "Invalid", f"{message} Are the CRDs from the scheduler's version?"
    if problems.power:
        return False, "PowerUnavailable", f"No node can be switched: {problems.power}."
    if faulty := [each for each in review.verdicts if each.why.code in _FAULTS]:
        more = f" {len(faulty) - 1} more node(s) have a problem." if len(faulty) > 1 else ""
        return False, _FAULTS[faulty[0].why.code], _about(faulty[0]) + more
    if not review.verdicts:
        return False, "NoNodes", f"All the {taken}" if review.taken else "It selects no node."
    # One example of each kind of thing that a person could mend.
    examples = {(_rank(each), _budget_problem(each)): each for each in reversed(shown) if _rank(each) <= 1}
    notes = [*map(_about, reversed(examples.values())), *([taken] if review.taken else [])]
    if review.hands_off:
        reason, words = _HANDS_OFF[review.hands_off.code]
        held = sum(each.record is not None for each in review.verdicts)
        state = f"{held} node(s) are on their way back" if held else "it holds no node"
        summary = f"{words}, and {state}. {counts['unneeded']} of {counts['nodes']} node(s) could go."
        return True, reason, " ".join([summary, *notes])
    summary = f"{counts['running']} of {counts['nodes']} node(s) are open to pods."
    return True, "PartlyInForce" if notes else "InForce", " ".join([summary, *notes])


def _rank(verdict: NodeVerdict) -> int:
    """Trouble comes first, then what a budget or any other pod keeps, then the nodes that are on the move."""
    if verdict.has_trouble:
        return 0
    if verdict.why.code is Kept.POD:
        return 1 if _budget_problem(verdict) else 2
    return {"Off": 4, "Empty": 4, "Needed": 5}.get(verdict.state, 3)


def _budget_problem(verdict: NodeVerdict) -> Code | None:
    obstacle = verdict.why.parameters[1] if verdict.why.code is Kept.POD else None
    is_budget = isinstance(obstacle, Reason) and obstacle.code in (Unmovable.BUDGET, Unmovable.TWO_BUDGETS)
    return obstacle.code if isinstance(obstacle, Reason) and is_budget else None


def _node_state(verdict: NodeVerdict) -> dict[str, str]:
    state = {"name": verdict.node, "state": verdict.state, "message": _sentence(verdict.why)}
    # A kubelet can write any time into its Node's record.
    if verdict.record and 0 < verdict.record.since < _YEAR_9000:
        state["since"] = format_time(verdict.record.since)
    return state


def _about(verdict: NodeVerdict) -> str:
    return f"{verdict.node}: {str(verdict.why)[:_MAX_MESSAGE].rstrip('.')}."


def _sentence(why: Reason) -> str:
    words = str(why)[:_MAX_MESSAGE].rstrip(".")
    return f"{words[:1].upper()}{words[1:]}."


def _gist(report: Report) -> object:
    return report.ready, report.reason, [each for each in report.fields.values() if isinstance(each, int)]
