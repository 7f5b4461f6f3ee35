"""The placement strategies. A pod's policy names one of them, which gives each node its main score."""

from typing import NamedTuple

import numpy as np

from green_api.resources.carbon_policy import DEFAULT_WEIGHTS
from green_scheduler.core.cache.capacity import DISK, GPUS, Allocation, wants
from green_scheduler.core.energy.cost import Outlook
from green_scheduler.core.energy.draw import Draw
from green_scheduler.core.framework.plugin import BEST, ScoreContext, StrategyPlugin, StrategyScore
from green_scheduler.core.model.node import Floats, Ints, Mask
from green_scheduler.core.model.requests import CPU, MEMORY, PODS
from green_scheduler.core.model.shape import Shape
from green_scheduler.core.plugins.image_locality import ImageLocality


class _CachedScore(NamedTuple):
    draw: Draw
    outlook: Outlook
    key: object
    score: StrategyScore


class Emissions(StrategyPlugin):
    """The default: the node on which a pod adds the fewest grams. It follows PEAKS and HEATS.

    One thing raises a node's cost. Its GPUs and memory are *stranded* once the CPUs that they need are gone,
    and another machine must then run. So a pod pays a surcharge where it would use up the CPUs much faster.
    """

    strategy = "Emissions"

    def setup(self) -> None:
        self._last: _CachedScore | None = None  # a burst of pods mostly faces the same nodes and costs

    def score(self, context: ScoreContext) -> StrategyScore:
        draw, outlook, kept_alive = context.costs.draw, context.costs.outlook, context.costs.kept_alive
        surcharges = stranding(self.cache.allocation, context.shape)
        if context.costs.copying is not None:  # This is rare, and the key would have to hold it.
            return _score(context, surcharges)
        slowing = context.costs.slowing or ()
        masks = (kept_alive, *context.contenders, *(nodes for _, nodes in surcharges), *slowing)
        # Without idle power to charge, the pod's size scales all nodes alike.
        key = (
            context.costs.cpus if np.count_nonzero(kept_alive) else None,
            [mask.tobytes() for mask in masks],
        )
        last = self._last
        if not (last and last.draw is draw and last.outlook is outlook and last.key == key):
            last = self._last = _CachedScore(draw, outlook, key, _score(context, surcharges))
        return last.score


def _score(context: ScoreContext, surcharges: list[tuple[float, Mask]]) -> StrategyScore:
    cost = grams = context.costs.for_ranking()
    for surcharge, nodes in surcharges:
        if np.count_nonzero(nodes):
            cost = np.where(nodes, np.maximum(cost, grams * surcharge), cost)
    score = StrategyScore.by_cost(cost, context.contenders)
    if cost is grams:
        return score
    passed_over = context.contenders.best & (grams < grams[score.score == BEST].min())
    return score._replace(stranding=int(np.count_nonzero(passed_over)))


class Risk(NamedTuple):
    stranded: str
    used_up: str
    slack: float  # the share of a node by which `used_up` may run ahead of `stranded`
    surcharge: float  # on the pod's grams


# Costs within 5% tie, so the least surcharge is 10%.
_RISKS = (Risk(MEMORY, CPU, 0.5, 1.1), Risk(GPUS, CPU, 0, 1.5), Risk(GPUS, MEMORY, 0, 1.5))
_ROUNDING = 1e-9  # a smaller difference is an error of rounding, which scaling must not blow up


def stranding(allocation: Allocation, shape: Shape) -> list[tuple[float, Mask]]:
    """Each surcharge, with the nodes on which the pod would put one resource too far ahead of another."""
    remember, wanted = allocation.cluster.remember, wants(shape)

    def nodes(risk: Risk) -> Mask:
        def widest_gap() -> Floats:
            used_up, stranded = (
                wanted[name] * allocation.unit(name) for name in (risk.used_up, risk.stranded)
            )
            widening = used_up - stranded
            at_risk = allocation.offers(risk.stranded) & (widening > _ROUNDING)
            return np.where(at_risk, risk.slack + _ROUNDING - widening, np.inf)

        gap = allocation.share(risk.used_up) - allocation.share(risk.stranded)
        return gap > remember((risk, wanted[risk.used_up], wanted[risk.stranded]), widest_gap)

    risks = remember("risks", lambda: [risk for risk in _RISKS if allocation.offers(risk.stranded).any()])
    return [(risk.surcharge, nodes(risk)) for risk in risks]


class Weighted(StrategyPlugin):
    """After CASK (Movva): a weighted sum of hardware efficiency, carbon, resource fit and renewable share."""

    strategy = "Weighted"

    def score(self, context: ScoreContext) -> StrategyScore:
        rows = context.contenders.eligible.nonzero()[0]
        cpu, memory = (self.cache.allocation.share_with(context.shape, name)[rows] for name in (CPU, MEMORY))
        terms = {
            "efficiency": 1 / context.costs.per_cpu()[rows],
            "carbon": -context.costs.outlook.costs[rows],
            "fit": (cpu + memory) / 2,
            "renewable": self._renewable(context, rows),
        }
        weights = context.settings.weights or DEFAULT_WEIGHTS["Weighted"]
        total, weighed = np.zeros(len(rows)), np.zeros(len(rows))
        for name, term in terms.items():
            least, most = np.fmin.reduce(term), np.fmax.reduce(term)
            # A term that is missing, or the same everywhere, leaves its weight to the others.
            if most - least > _ROUNDING * abs(most):
                weight = weights.get(name, 0) * ~np.isnan(term)
                total += weight * np.fmax(term - least, 0) / (most - least)
                weighed += weight
        return StrategyScore.by_merit(rows, total / np.where(weighed, weighed, 1), context.contenders)

    def _renewable(self, context: ScoreContext, rows: Ints) -> Floats:
        signals = (self.energy.zones.signal(supply.zone) for supply in context.costs.outlook.supplies)
        shares = [
            signal.renewable.at(context.now) if signal and signal.renewable else None for signal in signals
        ]
        return np.array([*shares, None], np.float64)[context.costs.outlook.zone_of[rows]]


class Topsis(StrategyPlugin):
    """After KCSS and GreenPod: the node closest to the ideal, and furthest from the worst."""

    strategy = "TOPSIS"

    def score(self, context: ScoreContext) -> StrategyScore:
        rows = context.contenders.eligible.nonzero()[0]
        criteria = {
            "cpu": self.cache.allocation.share_with(context.shape, CPU)[rows],
            "memory": self.cache.allocation.share_with(context.shape, MEMORY)[rows],
            "disk": self.cache.allocation.share_with(context.shape, DISK)[rows],
            "power": -context.costs.watts()[rows],
            "pods": -(self.cache.allocation.used(PODS)[rows] + 1),
            "image": -self.framework.get(ImageLocality).bytes_to_pull(context.shape)[rows],
        }
        weights = context.settings.weights or DEFAULT_WEIGHTS["TOPSIS"]
        merit = _closeness([(weights.get(name, 0), values) for name, values in criteria.items()], len(rows))
        return StrategyScore.by_merit(rows, merit, context.contenders)


def _closeness(criteria: list[tuple[float, Floats]], nodes: int) -> Floats:
    """From 0 to 1. On each criterion more is better."""
    to_best, to_worst = np.zeros(nodes), np.zeros(nodes)
    for weight, values in criteria:
        least, most = values.min(), values.max()
        if most - least > _ROUNDING * abs(most):
            scale = weight**2 / np.square(values).sum()
            to_best += scale * np.square(most - values)
            to_worst += scale * np.square(values - least)
    span = np.sqrt(to_best) + np.sqrt(to_worst)
    return np.sqrt(to_worst) / np.where(span, span, 1)


class LeastAllocated(StrategyPlugin):
    """kube-scheduler's default: the most free CPU and memory, and the best balance of the two."""

    strategy = "LeastAllocated"

    def score(self, context: ScoreContext) -> StrategyScore:
        cpu, memory = (self.cache.allocation.share_with(context.shape, name) for name in (CPU, MEMORY))
        return _scaled(-(cpu + memory) - np.abs(cpu - memory), context.contenders.best)


class MostAllocated(StrategyPlugin):
    strategy = "MostAllocated"

    def score(self, context: ScoreContext) -> StrategyScore:
        cpu, memory = (self.cache.allocation.share_with(context.shape, name) for name in (CPU, MEMORY))
        return _scaled(cpu + memory, context.contenders.best)


class FirstFit(StrategyPlugin):
    """The first node by name that fits, whatever its carbon, heat or headroom."""

    strategy = "FirstFit"

    def score(self, context: ScoreContext) -> StrategyScore:
        eligible = context.contenders.eligible
        score = eligible.astype(np.float64)
        score[np.where(eligible, self.cluster.name_order(), len(eligible)).argmin()] = BEST
        return StrategyScore(score)


def _scaled(merit: Floats, contenders: Mask) -> StrategyScore:
    """Scores the contenders from 1 to 100, so that even the worst ranks above a node that is strained."""
    best, worst = merit[contenders].max(), merit[contenders].min()
    return StrategyScore(np.where(contenders, BEST - (BEST - 1) * (best - merit) / (best - worst or 1), 0))
