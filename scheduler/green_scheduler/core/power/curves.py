"""What a node draws for a pod's work, from the PowerProfiles."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from green_api.resources.power_profile import PowerProfile, WorkloadType
from green_scheduler.core.cluster.cluster import Cluster, Index
from green_scheduler.core.cluster.columns import Floats, Ints, Mask
from green_scheduler.core.cluster.node import Node
from green_scheduler.core.cluster.selectors import label_selector
from green_scheduler.core.policy.precedence import by_precedence
from green_scheduler.core.power.claims import claims, typical
from green_scheduler.core.power.model import NodeModel

# Where no node's curve is known: Cloud Carbon Footprint's means for one AWS vCPU, 0.74 W idle and 3.5 W busy.
_IDLE_WATTS_PER_CPU = 0.74
_ADDED_WATTS_PER_CPU = 3.5 - _IDLE_WATTS_PER_CPU
# A flat curve would make every other node infinitely worse.
_LEAST_WATTS_PER_CPU = 0.01


class Draw(NamedTuple):
    """By row, in watts for typical work: a faster node draws its power for less time."""

    per_cpu: Floats
    idle: Floats
    known: Mask


class Curves(Index):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._profiles: list[PowerProfile] = []
        self._cpus = cluster.table.column(np.float64, 1)
        self._lowest = cluster.table.column(np.float64, np.inf)

    def node_changed(self, row: int, node: Node | None) -> None:
        self._cpus.values[row] = (node and node.cpus) or 1

    def replace(self, profiles: Iterable[PowerProfile]) -> None:
        self._profiles = by_precedence(profiles)
        self.cluster.forget()

    def node_counts(self) -> dict[str, int]:
        counts = np.bincount(self._claims(), minlength=len(self._profiles))
        return {each.metadata.name: int(count) for each, count in zip(self._profiles, counts, strict=False)}

    def model(self, row: int) -> NodeModel:
        position, cpus = self._claims().item(row), self._cpus.values.item(row)
        if position < len(self._profiles):
            spec, name = self._profiles[position].spec, self._profiles[position].metadata.name
            if spec.idle_watts is not None and spec.peak_watts is not None:
                return NodeModel(spec.idle_watts, spec.peak_watts, f"PowerProfile {name}")
        return NodeModel(_IDLE_WATTS_PER_CPU * cpus, 3.5 * cpus, "typical")

    def observe(self, row: int, utilization: float, watts: float, seconds: float, meter: str) -> None:
        self._lowest.values[row] = min(self._lowest.values[row], watts)

    def metered_idle(self, row: int) -> float:
        return min(self.model(row).idle_watts, float(self._lowest.values[row]))

    def draw(self, work: WorkloadType) -> Draw:
        return self.cluster.remember(("draw", work), lambda: self._draw(work))

    def _draw(self, work: WorkloadType) -> Draw:
        specs = [profile.spec for profile in self._profiles]
        ratings = [getattr(spec.performance, work) or spec.performance.cpu or 1.0 for spec in specs]
        figures = [
            (spec.idle_watts, spec.peak_watts, rating) for spec, rating in zip(specs, ratings, strict=True)
        ]
        idle, peak, rating = np.array([*figures, (None, None, 1.0)], np.float64)[self._claims()].T
        cpus, known = self._cpus.values, ~np.isnan(peak)
        per_cpu = np.maximum((peak - idle) / cpus, _LEAST_WATTS_PER_CPU) / rating
        idle_per_cpu = idle / cpus / rating
        return Draw(
            per_cpu=np.where(known, per_cpu, typical(per_cpu, _ADDED_WATTS_PER_CPU) / rating),
            idle=np.where(known, idle_per_cpu, typical(idle_per_cpu, _IDLE_WATTS_PER_CPU) / rating) * cpus,
            known=known,
        )

    def _claims(self) -> Ints:
        def compute() -> Ints:
            return claims(self.cluster, [label_selector(each.spec.node_selector) for each in self._profiles])

        return self.cluster.remember("profiles", compute)
