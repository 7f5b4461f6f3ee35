"""Picks one of the nodes that fit, and keeps the reasons."""

from typing import NamedTuple

import numpy as np

from green_scheduler.core.cluster.census import Census
from green_scheduler.core.cluster.columns import Floats, Mask
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.services import Services
from green_scheduler.core.filters.spread import TopologySpread
from green_scheduler.core.policy.settings import Settings
from green_scheduler.core.power.curves import Curves
from green_scheduler.core.power.zones import Supply, Zones
from green_scheduler.core.scores.architecture_guard import guarded
from green_scheduler.core.scores.emissions import BEST, Emissions, Field
from green_scheduler.core.scores.images import ImageLocality
from green_scheduler.core.scores.load import Load
from green_scheduler.core.scores.preferred_nodes import PreferredNodes
from green_scheduler.core.scores.preferred_pods import PreferredPods
from green_scheduler.core.scores.soft_spread import SoftSpread
from green_scheduler.core.scores.soft_taints import SoftTaints
from green_scheduler.core.scores.stacking import stacked

_STRATEGY_WEIGHT = 2
# Where a preference and the strategy are exactly level, the preference wins.
_PREFERENCE_EDGE = 1.001
_CANDIDATES_KEPT = 3


class Candidate(NamedTuple):
    node: str
    score: float
    grams_per_hour: float | None  # an estimate, made only where both the curve and the grid are known


class Ranking(NamedTuple):
    row: int
    candidates: tuple[Candidate, ...]  # the winner, and then the runners-up
    fitting: int
    tied: int
    foreign: int  # passed over for their architecture
    strained: int  # greener, but hot or past their headroom
    stacked: int  # greener, but holding enough of its replicas
    by_preference: bool  # whether the pod's own preferences overruled the strategy
    mean_over_own: float  # the grams of the same work on the mean node that fits, over those on this one
    supply: Supply | None
    has_curve: bool
    has_agent: bool
    has_sensors: bool


class Ranker:
    def __init__(self, census: Census, spread_counter: TopologySpread, services: Services) -> None:
        self._census = census
        self._cluster = cluster = census.cluster
        self.load = Load(cluster)
        self.zones = Zones(cluster)
        self.curves = Curves(cluster)
        self.images = ImageLocality(cluster)
        self._emissions = Emissions()
        self._preferences = (
            SoftTaints(cluster),
            PreferredNodes(cluster),
            PreferredPods(census),
            SoftSpread(spread_counter, services),
            self.images,
        )

    def rank(self, pod: Pod, settings: Settings, feasible: Mask, now: float) -> Ranking:
        eligible = guarded(self._cluster, pod.shape, settings, feasible)
        rested = _without(eligible, self.load.strained(pod, settings.headroom_percent))
        field = Field(eligible, rested, _without(rested, stacked(self._census, pod, settings)))
        draw, outlook = self.curves.draw(settings.workload_type), self.zones.outlook(now, settings.runtime)
        cpus, kept_alive = max(pod.shape.nominal_cpu, 1) / 1000, self.load.kept_alive()
        standing = self._emissions.standing(cpus, draw, outlook, kept_alive, field)
        total = _STRATEGY_WEIGHT * standing.score
        for preference in self._preferences:
            if (score := preference.score(pod, settings, eligible)) is not None:
                total += preference.weight * _PREFERENCE_EDGE * score * eligible
        rows, tied = self._best_first(total, eligible, settings)

        def candidate(row: int) -> Candidate:
            supply, estimate = outlook.supply(row), None
            if supply and supply.grams_per_kwh is not None and draw.known[row]:
                watts = draw.per_cpu.item(row) * cpus + draw.idle.item(row) * kept_alive.item(row)
                estimate = watts / 1000 * supply.pue * supply.grams_per_kwh
            return Candidate(self._cluster.names[row], total.item(row), estimate)

        winner, fitting = rows[0], _count(feasible)
        grams = draw.per_cpu * outlook.costs
        return Ranking(
            row=winner,
            candidates=tuple(map(candidate, rows)),
            fitting=fitting,
            tied=tied,
            foreign=fitting - _count(eligible),
            strained=standing.strained,
            stacked=standing.stacked,
            by_preference=standing.score.item(winner) < BEST,
            mean_over_own=float(grams @ feasible) / fitting / grams.item(winner),
            supply=outlook.supply(winner),
            has_curve=draw.known.item(winner),
            has_agent=winner in self.load.processors,
            has_sensors=self.load.has_sensors(winner),
        )

    def _best_first(self, total: Floats, eligible: Mask, settings: Settings) -> tuple[list[int], int]:
        """The best few rows, and how many tie for the highest total.

        Ties go to the best core score, then to the least allocated, then to the first name. The keys are
        packed into one whole number, since sorting thousands of tied nodes is slow.
        """
        rows = (total == total.max()).nonzero()[0]
        if (tied := len(rows)) < _CANDIDATES_KEPT:
            cutoff = np.partition(total, -_CANDIDATES_KEPT)[-_CANDIDATES_KEPT]
            rows = (eligible & (total >= cutoff)).nonzero()[0]
        key = np.rint(total[rows] * 10)
        if (core_score := self.load.core_score(rows, settings.temperature_weight)) is not None:
            key = key * 2048 + np.rint(core_score * 1000)
        key = key * 8192 - np.rint(self.load.allocated(rows) * 8000)
        key = key * self._cluster.table.size - self._cluster.name_order()[rows]
        best = []
        for _ in range(min(_CANDIDATES_KEPT, len(rows))):
            best.append(rows.item(position := key.argmax()))
            key[position] = -np.inf
        return best, tied


def _without(nodes: Mask, unwanted: Mask | None) -> Mask:
    """Unless that leaves none."""
    return rest if unwanted is not None and _count(rest := nodes & ~unwanted) else nodes


def _count(mask: Mask) -> int:
    return int(np.count_nonzero(mask))
