"""Picks one of the nodes that fit, and keeps the reasons."""

import math

import numpy as np

from green_api.resources.carbon_policy import PlacementStrategy
from green_scheduler.core.cache.allocation import Allocation
from green_scheduler.core.cache.pod_counts import PodCountIndex
from green_scheduler.core.cache.services import Services
from green_scheduler.core.energy.curves import PowerCurves
from green_scheduler.core.energy.draw import Draw
from green_scheduler.core.energy.readings import NodeReadings
from green_scheduler.core.energy.zones import Outlook, Zones
from green_scheduler.core.framework.scoring import BEST, Contenders, ScoreContext, Strategy
from green_scheduler.core.model.arrays import Floats, Mask
from green_scheduler.core.model.heat import temperature_weight
from green_scheduler.core.model.placement import Candidate, Ranking
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.requests import CPU, MEMORY
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.terms import PodQuery, Scope
from green_scheduler.core.plugins.architecture import guarded
from green_scheduler.core.plugins.image_locality import ImageLocality
from green_scheduler.core.plugins.node_affinity import PreferredNodes
from green_scheduler.core.plugins.pod_affinity import PreferredPods
from green_scheduler.core.plugins.strategies.baselines import Allocated, FirstFit
from green_scheduler.core.plugins.strategies.emissions import Emissions
from green_scheduler.core.plugins.strategies.topsis import Topsis
from green_scheduler.core.plugins.strategies.weighted import Weighted
from green_scheduler.core.plugins.taints import SoftTaints
from green_scheduler.core.plugins.topology_spread import SoftSpread, TopologySpread

_STRATEGY_WEIGHT = 2
# Where a preference and the strategy are exactly level, the preference wins.
_PREFERENCE_EDGE = 1.001
_CANDIDATES_KEPT = 3


class Ranker:
    def __init__(self, pod_counts: PodCountIndex, spread_counter: TopologySpread, services: Services) -> None:
        self._pod_counts = pod_counts
        self._cluster = cluster = pod_counts.cluster
        self.load = NodeReadings(cluster)
        self.zones = Zones(cluster)
        self.curves = PowerCurves(cluster)
        self.images = ImageLocality(cluster)
        self._allocation = allocation = Allocation(cluster)
        self._strategies: dict[PlacementStrategy, Strategy] = {
            "Emissions": Emissions(allocation),
            "Weighted": Weighted(allocation, self.zones),
            "TOPSIS": Topsis(allocation, self.images),
            "FirstFit": FirstFit(cluster),
            "LeastAllocated": Allocated(allocation, most=False),
            "MostAllocated": Allocated(allocation, most=True),
        }
        self._preferences = (
            SoftTaints(cluster),
            PreferredNodes(cluster),
            PreferredPods(pod_counts),
            SoftSpread(spread_counter, services),
            self.images,
        )

    def rank(
        self, pod: Pod, settings: Settings, feasible: Mask, now: float, among: Mask | None = None
    ) -> Ranking:
        """Picks from `among`, if given. The counts and the saving's baseline are of all feasible nodes."""
        safe = guarded(self._cluster, pod.shape, settings, feasible)
        eligible = safe if among is None else guarded(self._cluster, pod.shape, settings, among)
        field = self._field(pod, settings, eligible)
        draw, outlook = self.curves.draw(settings.workload_type), self.zones.outlook(now, settings.runtime)
        kept_alive = self.load.kept_alive()
        contest = ScoreContext(pod.shape, settings, now, field, draw, outlook, kept_alive)
        standing = self._strategies[settings.strategy].standing(contest)
        total = _STRATEGY_WEIGHT * standing.score
        for preference in self._preferences:
            if (score := preference.score(pod, settings, eligible)) is not None:
                total += preference.weight * _PREFERENCE_EDGE * score * eligible
        rows, tied = self._best_first(total, contest)

        def candidate(row: int) -> Candidate:
            supply, estimate = outlook.supply(row), None
            if supply and supply.grams_per_kwh is not None and draw.known[row]:
                watts = draw.per_cpu.item(row) * contest.cpus + draw.idle.item(row) * kept_alive.item(row)
                estimate = watts / 1000 * supply.pue * supply.grams_per_kwh
            return Candidate(self._cluster.names[row], total.item(row), estimate)

        winner, fitting = rows[0], _count(feasible)
        native = _count(safe if among is None else safe | eligible)
        return Ranking(
            row=winner,
            strategy=settings.strategy,
            candidates=tuple(map(candidate, rows)),
            fitting=fitting,
            outside=0 if among is None else native - _count(eligible),
            tied=tied,
            foreign=fitting - native,
            strained=standing.strained,
            stacked=standing.stacked,
            stranding=standing.stranding,
            by_preference=standing.score.item(winner) < BEST,
            mean_over_own=_mean_over_own(winner, feasible, draw, outlook),
            cost=outlook.costs.item(winner),
            supply=outlook.supply(winner),
            has_curve=draw.known.item(winner),
            has_agent=winner in self.load.processors,
            has_sensors=not math.isnan(self.load.heat(settings.workload_type == "gpu").item(winner)),
        )

    def _field(self, pod: Pod, settings: Settings, eligible: Mask) -> Contenders:
        most_percent = 100 - settings.headroom_percent
        strained = self._allocation.past(most_percent, pod.shape)
        if self.load.processors:
            strained |= self.load.strained(most_percent)
        rested = _without(eligible, strained)
        return Contenders(eligible, rested, _without(rested, stacked(self._pod_counts, pod, settings)))

    def _best_first(self, total: Floats, contest: ScoreContext) -> tuple[list[int], int]:
        """The best few rows, and how many tie for the highest total.

        Ties go to the best core score, then to the least allocated, then to the first name. The keys are
        packed into one whole number, since sorting thousands of tied nodes is slow: each is rounded, and the
        keys before it are multiplied by more than its range.
        """
        rows = (total == total.max()).nonzero()[0]
        if (tied := len(rows)) < _CANDIDATES_KEPT:
            cutoff = np.partition(total, -_CANDIDATES_KEPT)[-_CANDIDATES_KEPT]
            rows = (contest.field.eligible & (total >= cutoff)).nonzero()[0]
        key = np.rint(total[rows] * 10)
        cpu, memory = self._allocation.share(CPU)[rows], self._allocation.share(MEMORY)[rows]
        if self.load.processors:
            weight = temperature_weight(contest.shape, contest.settings)
            score = self.load.core_score(rows, cpu, weight, contest.settings.workload_type == "gpu")
            key = key if score is None else key * 2048 + np.rint(score * 1000)
        key = key * 8192 - np.rint((cpu + memory) * 4000)
        key = key * self._cluster.table.size - self._cluster.name_order()[rows]
        best = []
        for _ in range(min(_CANDIDATES_KEPT, len(rows))):
            best.append(rows.item(position := key.argmax()))
            key[position] = -np.inf
        return best, tied


def _mean_over_own(own: int, fitting: Mask, draw: Draw, outlook: Outlook) -> float | None:
    """The baseline of the saving by place, or None if there is nothing known to compare with.

    Ranking gives unknown figures a typical value, but a saving must not rest on a guess. So a node whose
    intensity is unknown is left out, and where either curve is unknown both take the same energy.
    """
    compared = fitting & outlook.known
    count = _count(compared)
    if not compared[own] or count == 1 < _count(fitting):
        return None
    grams = outlook.costs
    if draw.known[own]:
        grams = np.where(draw.known, grams * draw.per_cpu / draw.per_cpu.item(own), grams)
    return float(grams @ compared) / count / outlook.costs.item(own)


def _without(nodes: Mask, unwanted: Mask | None) -> Mask:
    """Unless that leaves none."""
    return rest if unwanted is not None and _count(rest := nodes & ~unwanted) else nodes


def _count(mask: Mask) -> int:
    return int(np.count_nonzero(mask))


def stacked(pod_counts: PodCountIndex, pod: Pod, settings: Settings) -> Mask | None:
    """The nodes that, with this pod, would hold several of its replicas and more than half."""
    if not settings.replicas:
        return None
    replicas = pod_counts.tally(PodQuery(settings.replicas, (Scope((pod.namespace,)),), living=True)).counts()
    return replicas >= max((int(replicas.sum()) + 1) // 2, 1)
