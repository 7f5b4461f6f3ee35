"""A placement in one sentence."""

from green_scheduler.core.cores.pins import Pin, Unpinned
from green_scheduler.core.decisions import Bind
from green_scheduler.core.scores.ranking import Ranking


def explain(bind: Bind) -> str:
    ranking = bind.ranking
    clauses = [f"Placed on {bind.node}, {_standing(ranking)} ({', '.join(_figures(ranking))})"]
    if ranking.strained:
        clauses.append(f"passed over {_nodes(ranking.strained, 'greener ')} for heat or headroom")
    if ranking.foreign:
        clauses.append(f"passed over {_nodes(ranking.foreign)} of an architecture that the pod does not name")
    if owner := bind.unread_owner:
        clauses.append(f"could not read the annotations of its owner, {owner.kind} {owner.name}")
    return "; ".join([*clauses, _pin(bind.pin)]) + "."


def _standing(ranking: Ranking) -> str:
    rivals = ranking.fitting - ranking.foreign - ranking.strained
    if ranking.fitting == 1:
        return "the only node that fits"
    if ranking.tied > 1:
        merit = "coolest and least busy" if ranking.has_sensors else "least allocated"
        return f"the {merit} of {ranking.tied} nodes that tie on emissions"
    return f"where it adds the fewest grams of {rivals} nodes" if rivals > 1 else "the best node that is left"


def _figures(ranking: Ranking) -> list[str]:
    supply, grams = ranking.supply, ranking.candidates[0].grams_per_hour
    if supply is None:
        figures = ["no GridZone covers it"]
    elif supply.grams_per_kwh is None:
        figures = [f"no data for zone {supply.zone}"]
    else:
        figures = [f"zone {supply.zone} at {supply.grams_per_kwh:.0f} g/kWh"]
    if grams is not None:
        figures.append(f"an estimated {grams:.0f} g/h" if grams >= 10 else f"an estimated {grams:.2g} g/h")
    if not ranking.has_curve:
        figures.append("no PowerProfile gives its watts")
    if not ranking.has_agent:
        figures.append("no agent readings")
    return figures


def _pin(pin: Pin | Unpinned) -> str:
    if isinstance(pin, Unpinned):
        return f"not pinned, since {pin.because}"
    warmth = "" if pin.celsius is None else f" at {pin.celsius:.0f} °C"
    return f"pinned to {'CPU' if pin.cpus.isdecimal() else 'CPUs'} {pin.cpus}{warmth}"


def _nodes(count: int, adjective: str = "") -> str:
    return f"{count} {adjective}node{'' if count == 1 else 's'}"
