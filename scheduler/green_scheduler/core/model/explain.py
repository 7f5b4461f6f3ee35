"""Puts a decision into words: when a pod starts, where it runs, on which cores, and how fast.

Events, pod conditions and PodCarbons all take their sentences from here. Nothing parses them.
"""

from typing import NamedTuple

from green_api import names
from green_api.stored.kueue_plan import KueuePlan
from green_api.stored.savings import BASELINES, POWER_LIMITS
from green_api.stored.slowdowns import SlowedPod
from green_api.times import format_time
from green_scheduler.core.model.decisions import (
    Bind,
    ExpectedSaving,
    Pin,
    Ranking,
    Repin,
    Repinned,
    Timing,
    Unpin,
    Unpinned,
)
from green_scheduler.core.model.pod import PodSnapshot
from green_scheduler.core.model.reasons import Common


class _Words(NamedTuple):
    """How to speak of one placement strategy."""

    measure: str  # what it compares
    best: str  # the node that wins
    better: str  # an adjective for a node that beats another


_WORDS = {
    "Emissions": _Words("emissions", "where it adds the fewest grams", "greener "),
    "Weighted": _Words("the Weighted score", "which has the best Weighted score", "higher-scoring "),
    "TOPSIS": _Words("the TOPSIS score", "which has the best TOPSIS score", "higher-scoring "),
    "FirstFit": _Words("the order of names", "the first", "earlier "),
    "LeastAllocated": _Words("free room", "the least allocated", "emptier "),
    "MostAllocated": _Words("free room", "the most allocated", "fuller "),
}


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:].rstrip('.')}."


def explain(bind: Bind) -> str:
    """Answers all three questions in one message."""
    placement = f"{placed(bind)}; {pinned(bind.pin)}."
    return f"{started(bind.timing)} {placement}" if bind.timing else placement


# When.


def timing_of(record: KueuePlan) -> Timing:
    """What was decided for a KueueWorkload, from the record that is kept on it."""
    saving = ExpectedSaving(record.site, record.grams_per_kwh, record.saving_percent, record.saving_grams)
    return Timing(
        because=Common.QUOTED(record.because) if record.because else None,
        start=record.start,
        latest=record.latest,
        set_by=Common.QUOTED(record.set_by) if record.set_by else None,
        saving=saving if record.site else None,
    )


def waiting(pod: PodSnapshot, timing: Timing) -> str:
    release = f"kubectl annotate pod {pod.name} -n {pod.namespace} --overwrite {names.MAX_DELAY}=0"
    return f"{waiting_until(timing)} To start it now: {release}"


def waiting_until(timing: Timing) -> str:
    limit = f"; {timing.set_by} allows until {format_time(timing.latest)}" if timing.latest else ""
    return f"Waiting {_until(timing)}{limit}."


def started(timing: Timing) -> str:
    if timing.observed:
        would = f"started at once, since {timing.because}" if timing.because else f"waited {_until(timing)}"
        return f"Only observed: it would have {would}."
    if not timing.because:
        return f"Waited {_until(timing)}."
    return f"{'Not deferred' if timing.start is None else 'Released early'}, since {timing.because}."


def _until(timing: Timing) -> str:
    text = f"until {format_time(timing.start or 0)}"
    if saving := timing.saving:
        change = f"{abs(saving.percent):.0f}% {'less' if saving.percent >= 0 else 'more'}"
        text += f", when {saving.zones} is forecast at {saving.grams_per_kwh:.0f} g/kWh"
        text += f", for an expected {change} carbon than at once"
    return text


# Where.


def placed(bind: Bind) -> str:
    ranking = bind.ranking
    clauses = [f"Placed on {bind.node}, {_standing(bind)} ({', '.join(_figures(ranking))})"]
    for count, why in (
        (ranking.strained, "for heat or headroom"),
        (ranking.stacked, "to keep its replicas apart"),
        (ranking.stranding, "so as not to strand GPUs or memory"),
    ):
        if count:
            clauses.append(f"passed over {_nodes(count, _WORDS[ranking.strategy].better)} {why}")
    if ranking.foreign:
        clauses.append(f"passed over {_nodes(ranking.foreign)} of an architecture that the pod does not name")
    if owner := bind.unread_owner:
        clauses.append(f"could not read the annotations of its owner, {owner.kind} {owner.name}")
    return "; ".join(clauses)


def would_place(ranking: Ranking | None) -> str:
    if ranking is None:
        return "It fits no node as they are now."
    return f"We would have chosen {ranking.candidates[0].node} ({', '.join(_figures(ranking))})."


def _standing(bind: Bind) -> str:
    """Says why this node won, by the first of these grounds that applies."""
    ranking, words = bind.ranking, _WORDS[bind.ranking.strategy]
    rivals = ranking.fitting - ranking.foreign - ranking.strained - ranking.stacked - ranking.stranding
    if bind.pod.gang:
        return "the best node that keeps its gang on the fewest racks"
    if bind.nominated:
        return "where room was made for it by preemption"
    if bind.is_fastest:
        return "as no faster node fits and the queue's order is MinMin"
    if ranking.outside:
        return "the best node in the zone that it waited for"
    if ranking.fitting == 1:
        return "the only node that fits"
    if ranking.by_preference:
        return f"where its affinities, spreading, tolerations or images outweigh {words.measure}"
    has_grid = ranking.supply is not None and ranking.supply.grams_per_kwh is not None
    is_guess = not ranking.has_curve or not (has_grid or ranking.strategy == "TOPSIS")
    is_guess &= ranking.strategy in ("Emissions", "Weighted", "TOPSIS")
    assuming = " if what is unknown is typical" if is_guess else ""
    if ranking.tied > 1:
        merit = "coolest and least busy" if ranking.has_sensors else "least allocated"
        return f"the {merit} of {ranking.tied} nodes that tie on {words.measure}{assuming}"
    return f"{words.best} of {rivals} nodes{assuming}" if rivals > 1 else "the best node that is left"


def _figures(ranking: Ranking) -> list[str]:
    """Lists what was known of the winning node, and what was not."""
    supply, grams = ranking.supply, ranking.candidates[0].grams_per_hour
    if supply is None:
        figures = ["no GridZone covers it"]
    elif supply.grams_per_kwh is None:
        figures = [f"no data for zone {supply.zone}"]
    elif supply.is_yearly:
        figures = [f"region {supply.zone} at its yearly mean of {supply.grams_per_kwh:.0f} g/kWh"]
    else:
        figures = [f"zone {supply.zone} at {supply.grams_per_kwh:.0f} g/kWh"]
    if grams is not None:
        figures.append(f"an estimated {grams:.0f} g/h" if grams >= 10 else f"an estimated {grams:.2g} g/h")
    if not ranking.has_curve:
        figures.append("no PowerProfile gives its watts")
    if not ranking.has_agent:
        figures.append("no agent readings")
    return figures


def _nodes(count: int, adjective: str = "") -> str:
    return f"{count} {adjective}node{'' if count == 1 else 's'}"


# Cores.


def pinned(pin: Pin | Unpinned) -> str:
    if isinstance(pin, Unpinned):
        return f"not pinned, since {pin.because}"
    warmth = "" if pin.celsius is None else f" at {pin.celsius:.0f} °C"
    return f"pinned to {_cpus(pin.cpus)}{warmth}"


def explain_repinned(repinned: Repinned) -> str:
    match repinned.cause:
        case Repin(_, old_cpus, cpus, old_celsius, celsius):
            return (
                f"Moved from {_cpus(old_cpus)} to {_cpus(cpus)} without a restart: "
                f"it stayed at {old_celsius:.0f} °C while cores at {celsius:.0f} °C were free."
            )
        case Unpin(_, _, why):
            return f"No longer pinned: {str(why).rstrip('.')}."
    return "Its cpus annotation was changed after binding."


def _cpus(cpuset: str) -> str:
    return f"CPU {cpuset}" if cpuset.isdecimal() else f"CPUs {cpuset}"


def slowed(account: SlowedPod, has_ended: bool) -> str:
    """What is limited now, or was last, and what the limits have done so far."""
    state = account.state
    if has_ended and account.gpu_watts:
        state = f"Its GPUs were last limited to {account.gpu_watts} W each."
    elif has_ended and account.clock_mhz:
        state = f"Its cores were last limited to {account.clock_mhz} MHz, which cuts heat more than energy."
    if not account.saving.seconds:
        return state
    source = "measured from its progress" if account.is_measured else "estimated from a curve"
    hours = account.saving.joules / 3600
    energy = f"{abs(hours) / 1000:,.1f} kWh" if abs(hours) >= 999.5 else f"{abs(hours):.3g} Wh"
    return (
        f"{state} Against {BASELINES[POWER_LIMITS]}, it has taken {abs(account.slowdown):.1%} "
        f"{'less time' if account.slowdown < 0 else 'longer'} ({source}), and an estimated {energy} "
        f"{'more' if hours < 0 else 'less'}."
    )
