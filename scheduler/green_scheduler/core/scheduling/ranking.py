"""The Score phase: picks one of the nodes that fit, and keeps the grounds for the pod's receipt."""

import math

import numpy as np

from green_scheduler.core.energy.copies import Copy, share_of_one_pod
from green_scheduler.core.energy.cost import RunCosts
from green_scheduler.core.framework.cycle_state import CycleState
from green_scheduler.core.framework.plugin import (
    BEST,
    TIE,
    Contenders,
    Plugin,
    ScoreContext,
    ScorePlugin,
    StrategyPlugin,
)
from green_scheduler.core.model.decisions import Candidate, Ranking
from green_scheduler.core.model.deferral import with_overrun
from green_scheduler.core.model.heat import temperature_weight
from green_scheduler.core.model.node import Floats, Mask
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.requests import CPU, MEMORY
from green_scheduler.core.model.selectors import PodQuery, Scope
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.plugins.architecture import on_default_architectures

_STRATEGY_WEIGHT = 2
# Where a pod's own preference and the strategy are exactly level, the preference wins.
_PREFERENCE_EDGE = 1.001
_CANDIDATES_KEPT = 3


class Ranker(Plugin):
    def rank(
        self, state: CycleState, pod: Pod, settings: Settings, feasible: Mask, among: Mask | None = None
    ) -> Ranking:
        """Picks from `among`, if given. The counts and the saving's baseline are of all feasible nodes."""
        safe = on_default_architectures(self.cluster, pod.shape, settings, feasible)
        eligible = (
            safe if among is None else on_default_architectures(self.cluster, pod.shape, settings, among)
        )
        costs, readings = self.energy.run_costs(pod.shape, settings, state.now), self.energy.readings
        if settings.data.copy_to_zone:
            costs = self._with_copy(costs, pod, settings, state.now)
        fast = eligible
        if costs.slowing:
            fast = _fast_enough(eligible, costs.slowing.speeds, self._needed_speed(pod, settings, state.now))
        contenders = self._contenders(pod, settings, eligible, fast)
        context = ScoreContext(pod.shape, settings, state.now, contenders, costs)
        strategy = next(
            each for each in self.framework.all(StrategyPlugin) if each.strategy == settings.strategy
        )
        by_strategy = strategy.score(context)
        total = _STRATEGY_WEIGHT * by_strategy.score
        for plugin in self.framework.all(ScorePlugin):
            if (score := plugin.score(state, pod, settings, eligible)) is not None:
                total += plugin.weight * _PREFERENCE_EDGE * score * eligible
        rows, tied = self._best_first(total, context)
        names, winner, fitting = self.cluster.names, rows[0], _count(feasible)
        native = _count(safe if among is None else safe | eligible)
        return Ranking(
            row=winner,
            strategy=settings.strategy,
            candidates=tuple(
                Candidate(names[row], total.item(row), costs.grams_per_hour(row)) for row in rows
            ),
            fitting=fitting,
            outside=0 if among is None else native - _count(eligible),
            tied=tied,
            foreign=fitting - native,
            strained=by_strategy.strained,
            stacked=by_strategy.stacked,
            stranding=by_strategy.stranding,
            by_preference=by_strategy.score.item(winner) < BEST,
            mean_over_own=costs.mean_over_own(winner, feasible),
            cost=costs.outlook.costs.item(winner),
            supply=costs.outlook.supply(winner),
            has_curve=costs.draw.known.item(winner),
            has_agent=winner in readings.processors,
            has_sensors=not math.isnan(readings.heat(settings.workload_type == "gpu").item(winner)),
        )

    def _with_copy(self, costs: RunCosts, pod: Pod, settings: Settings, now: float) -> RunCosts:
        zones, chain = self.energy.zones, self.cache.owners.chain(pod, now, fetch_missing=False)
        copy = Copy.of(settings.data, zones, share_of_one_pod(chain))
        return costs._replace(copying=copy and copy.hourly_grams_by_node(zones, costs, now, settings.runtime))

    def _needed_speed(self, pod: Pod, settings: Settings, now: float) -> float:
        """The least that a bounded node must keep of its speed. A run of unknown length needs it all."""
        if settings.latency_sensitive:
            return 1.0
        chain = self.cache.owners.chain(pod, now, fetch_missing=False)
        ends = [owner.killed_at for _, owner in chain.owners]
        ends += settings.deferral and settings.deferral.deadline, pod.time_limit and now + pod.time_limit
        if not (end := min(filter(None, ends), default=None)):
            return 0.0
        seconds = (settings.longest_runtime or math.inf) * (chain.job.waves if chain.job else 1)
        return with_overrun(seconds) / max(end - now, 1)

    def _contenders(self, pod: Pod, settings: Settings, eligible: Mask, fast: Mask) -> Contenders:
        max_percent, readings = 100 - settings.headroom_percent, self.energy.readings
        strained = self.cache.allocation.past(max_percent, pod.shape)
        if readings.processors:
            strained |= readings.strained(max_percent)
        if pod.shape.runs_to_completion and (pools := self.cache.pools).by_name:
            # A pool keeps its own headroom. Keeping more on each node would hold further nodes open.
            strained = np.where(pools.consolidated(), readings.strained(math.inf), strained)
        unstrained = _without(fast, strained)
        return Contenders(eligible, unstrained, _without(unstrained, self._stacked(pod, settings)))

    def _stacked(self, pod: Pod, settings: Settings) -> Mask | None:
        """The nodes that, with this pod, would hold several of its replicas and more than half of them.

        Carbon must not gather a workload on one node. The default spreading is too gentle to prevent that: a
        node ten times cleaner would take the first dozen replicas.
        """
        if not settings.replicas:
            return None
        query = PodQuery(settings.replicas, (Scope((pod.namespace,)),), living=True)
        replicas = self.cache.pod_counts.tally(query).counts()
        return replicas >= max((int(replicas.sum()) + 1) // 2, 1)

    def _best_first(self, total: Floats, context: ScoreContext) -> tuple[list[int], int]:
        """The best few rows, and how many tie for the highest total.

        Ties go to the best core score, then to the least allocated, then to the first name. Sorting thousands
        of tied nodes is slow, so these keys are packed into one whole number: each is rounded, and the keys
        before it are multiplied by more than its range.
        """
        allocation, readings = self.cache.allocation, self.energy.readings
        rows = (total == total.max()).nonzero()[0]
        if (tied := len(rows)) < _CANDIDATES_KEPT:
            cutoff = np.partition(total, -_CANDIDATES_KEPT)[-_CANDIDATES_KEPT]
            rows = (context.contenders.eligible & (total >= cutoff)).nonzero()[0]
        key = np.rint(total[rows] * 10)
        cpu, memory = allocation.share(CPU)[rows], allocation.share(MEMORY)[rows]
        if readings.processors:
            weight = temperature_weight(context.shape, context.settings)
            score = readings.core_score(rows, cpu, weight, context.settings.workload_type == "gpu")
            key = key if score is None else key * 2048 + np.rint(score * 1000)
        key = key * 8192 - np.rint((cpu + memory) * 4000)
        key = key * self.cluster.table.size - self.cluster.name_order()[rows]
        best = []
        for _ in range(min(_CANDIDATES_KEPT, len(rows))):
            best.append(rows.item(position := key.argmax()))
            key[position] = -np.inf
        return best, tied


def _fast_enough(nodes: Mask, speeds: Floats, needed: float) -> Mask:
    """The nodes that keep the needed speed. If none does, those that tie with the fastest."""
    needed, fastest = min(needed, 1), speeds.max(where=nodes, initial=0)
    return nodes & (speeds >= (needed if needed <= fastest else fastest / TIE))


def _without(nodes: Mask, unwanted: Mask | None) -> Mask:
    """The nodes less the unwanted ones, unless that leaves none."""
    return rest if unwanted is not None and _count(rest := nodes & ~unwanted) else nodes


def _count(mask: Mask) -> int:
    return int(np.count_nonzero(mask))
