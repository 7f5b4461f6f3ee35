"""Picks one of the nodes that fit, and keeps the reasons."""

from typing import NamedTuple

import numpy as np

from green_scheduler.core.cluster.census import Census
from green_scheduler.core.cluster.columns import Floats, Mask
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.filters.spread import TopologySpread
from green_scheduler.core.policy.settings import Settings
from green_scheduler.core.power.curves import Curves
from green_scheduler.core.power.zones import Supply, Zones
from green_scheduler.core.scores import emissions
from green_scheduler.core.scores.architecture_guard import guarded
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
    strained: int  # greener than the winner, but hot or past their headroom
    stacked: int  # greener than the winner, but holding enough of its replicas
    by_preference: bool  # whether the pod's own preferences overruled the strategy
    supply: Supply | None
    has_curve: bool
    has_agent: bool
    has_sensors: bool


class Ranker:
    def __init__(self, census: Census, spread_counter: TopologySpread) -> None:
        self._census = census
        self._cluster = cluster = census.cluster
        self.load = Load(cluster)
        self.zones = Zones(cluster)
        self.curves = Curves(cluster)
        self.spread = SoftSpread(spread_counter)
        self.images = ImageLocality(cluster)
        self._preferences = (
            SoftTaints(cluster),
            PreferredNodes(cluster),
            PreferredPods(census),
            self.spread,
            self.images,
        )

    def rank(self, pod: Pod, settings: Settings, feasible: Mask, now: float) -> Ranking:
        eligible = guarded(self._cluster, pod.shape, settings, feasible)
        rested = _without(eligible, self.load.strained(pod, settings.headroom_percent))
        contenders = _without(rested, stacked(self._census, pod, settings))
        draw = self.curves.draw(settings.workload_type)
        outlook = self.zones.outlook(now, settings.runtime)
        watts = emissions.added_watts(pod, draw, self.load.kept_alive())
        grams = watts * outlook.costs
        total = strategy = _STRATEGY_WEIGHT * emissions.score(grams, contenders)
        for preference in self._preferences:
            if (score := preference.score(pod, settings, eligible)) is not None:
                total = total + preference.weight * _PREFERENCE_EDGE * score
        rows = self._best_first(total, eligible, settings)

        def candidate(row: int) -> Candidate:
            supply, estimate = self.zones.supply(row, outlook), None
            if supply and supply.grams_per_kwh is not None and draw.known[row]:
                estimate = float(watts[row]) / 1000 * supply.pue * supply.grams_per_kwh
            return Candidate(self._cluster.names[row], float(total[row]), estimate)

        winner, processor = rows[0], self.load.processors.get(rows[0])
        greener = eligible & (grams * emissions.TIE < grams[winner])
        return Ranking(
            row=winner,
            candidates=tuple(map(candidate, rows)),
            fitting=_count(feasible),
            tied=_count(eligible & (total == total[winner])),
            foreign=_count(feasible & ~eligible),
            strained=_count(greener & ~rested),
            stacked=_count(greener & rested & ~contenders),
            by_preference=bool(strategy[winner] < _STRATEGY_WEIGHT * emissions.BEST),
            supply=self.zones.supply(winner, outlook),
            has_curve=bool(draw.known[winner]),
            has_agent=processor is not None,
            has_sensors=self.load.has_sensors(winner),
        )

    def _best_first(self, total: Floats, eligible: Mask, settings: Settings) -> list[int]:
        """Ties go to the best core score, then to the least allocated, then to the first name.

        The keys are packed into one whole number, since sorting thousands of tied nodes is slow.
        """
        key = np.rint(total * 10)
        core_score = self.load.core_score(settings.temperature_weight)
        if core_score is not None:
            key = key * 1024 + np.rint(core_score * 1000)
        key = key * 8192 - np.rint(self.load.allocated() * 8000)
        key = np.where(eligible, key * self._cluster.table.size - self._cluster.name_order(), -np.inf)
        rows = []
        for _ in range(min(_CANDIDATES_KEPT, _count(eligible))):
            rows.append(int(key.argmax()))
            key[rows[-1]] = -np.inf
        return rows


def _without(nodes: Mask, unwanted: Mask | None) -> Mask:
    """Unless that leaves none."""
    rest = nodes if unwanted is None else nodes & ~unwanted
    return rest if rest.any() else nodes


def _count(mask: Mask) -> int:
    return int(np.count_nonzero(mask))
