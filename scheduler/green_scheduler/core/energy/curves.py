"""What each node draws: by its PowerProfile, else as learned, else from the catalogue, else typical."""

from collections.abc import Iterable, Mapping

import numpy as np

from green_api.resources.power_profile import PowerProfile, WorkloadType
from green_scheduler.core.cache.cluster import Cluster, Index
from green_scheduler.core.cache.policies import by_precedence
from green_scheduler.core.energy.draw import CurveColumns, Draw, Unmetered, rating_of
from green_scheduler.core.energy.learning import CurveLearner, SavedCurve, size_of
from green_scheduler.core.energy.matching import first_match
from green_scheduler.core.model.arrays import Floats, Ints
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.power import NodeModel, typical_model
from green_scheduler.core.model.selectors import label_selector

# A meter this far below a profile's idle watts does not see the whole node.
_CLEARLY_BELOW = 0.9


class PowerCurves(Index):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.unsaved = Unsaved()
        self._profiles: list[PowerProfile] = []
        self._histories: dict[int, CurveLearner] = {}
        self._models: dict[int, NodeModel] = {}
        self._columns = CurveColumns(cluster.table)

    def node_changed(self, row: int, node: Node | None) -> None:
        history = self._histories.get(row)
        if node and history and history.size == size_of(node):
            history.relabel(node)
        else:
            self._histories.pop(row, None)
            self.unsaved.forget(self.cluster.names[row])
            if node:
                self._histories[row] = CurveLearner(node)
        self._refresh(row)

    def replace(self, profiles: Iterable[PowerProfile]) -> None:
        self._profiles = by_precedence(profiles)
        self._models.clear()
        self.cluster.forget()

    def node_counts(self) -> dict[str, int]:
        counts = np.bincount(self._claims(), minlength=len(self._profiles))
        return {each.metadata.name: int(count) for each, count in zip(self._profiles, counts, strict=False)}

    def draw(self, work: WorkloadType) -> Draw:
        draws = self._draws()
        if work not in draws:
            draws[work] = self._columns.draw(work, [each.spec for each in self._profiles], self._claims())
        return draws[work]

    def model(self, row: int) -> NodeModel:
        if row not in self._models:
            model = history.model if (history := self._histories.get(row)) else typical_model(1)
            if (position := self._claims().item(row)) < len(self._profiles):
                model = model.overridden_by(self._profiles[position])
            self._models[row] = model
        return self._models[row]

    def performance(self, row: int, work: WorkloadType) -> float:
        position, model = self._claims().item(row), self.model(row)
        stated = rating_of(self._profiles[position].spec, work) if position < len(self._profiles) else None
        return stated or (model.performance if model.known else 1.0)

    def performances(self, work: WorkloadType) -> Floats:
        def compute() -> Floats:
            values = np.ones(self.cluster.table.size)
            for row in self.cluster.present.nonzero()[0].tolist():
                values[row] = self.performance(row, work)
            return values

        return self.cluster.remember(("performances", work), compute)

    def observe(
        self, row: int, load: float, watts: float, seconds: float, meter: str, rapl_watts: float | None = None
    ) -> None:
        """One measured interval, without the GPUs."""
        if (history := self._histories.get(row)) and history.observe(load, watts, seconds, meter, rapl_watts):
            self._refresh(row)
            if history.has_fit:
                self.unsaved.fitted(self.cluster.names[row], history)

    def metered_idle(self, row: int) -> float:
        """The idle power as the node's meter sees it."""
        idle = self.model(row).idle_watts
        if history := self._histories.get(row):
            if history.least_seen < _CLEARLY_BELOW * idle:
                idle = min(idle, history.model.idle_watts)
            return min(idle, history.least_seen)
        return idle

    def unmetered(self, row: int) -> Unmetered:
        """What RAPL misses of a node that is present."""
        cpus, by_size = self._histories[row].size[0], self._unmetered_by_size()
        if cpus not in by_size:
            by_size[cpus] = self._columns.unmetered(cpus)
        position = self._claims().item(row)
        if position < len(self._profiles) and self._profiles[position].spec.peak_watts is not None:
            model = self.model(row)
            return by_size[cpus]._replace(whole=model.curve, origin=model.origin)
        return by_size[cpus]

    def saved(self, names: Iterable[str]) -> dict[str, SavedCurve]:
        histories = ((name, self._history_of(name)) for name in names)
        return {name: history.saved() for name, history in histories if history and history.has_fit}

    def restore(self, saved: Mapping[str, SavedCurve]) -> None:
        """Once the nodes are known. What was learned of a node that has gone, or changed size, is dropped."""
        for name, each in saved.items():
            if (history := self._history_of(name)) and history.size == each.size:
                history.restore(each)
                self._refresh(self.cluster.row_of[name])
                self.unsaved.restored(name, history)
            else:
                self.unsaved.names.add(name)

    def _history_of(self, name: str) -> CurveLearner | None:
        return self._histories.get(self.cluster.row_of.get(name, -1))

    def _refresh(self, row: int) -> None:
        self._models.pop(row, None)
        if history := self._histories.get(row):
            changed = self._columns.set(
                row, history.size[0], history.ranked, history.at_wall, history.by_rapl
            )
        else:
            changed = self._columns.set(row, 1, typical_model(1), None, None)
        if changed:
            self._draws().clear()
            self._unmetered_by_size().clear()

    def _unmetered_by_size(self) -> dict[float, Unmetered]:
        return self.cluster.remember("unmetered", dict[float, Unmetered])

    def _draws(self) -> dict[WorkloadType, Draw]:
        return self.cluster.remember("draws", dict[WorkloadType, Draw])

    def _claims(self) -> Ints:
        def compute() -> Ints:
            return first_match(
                self.cluster, [label_selector(each.spec.node_selector) for each in self._profiles]
            )

        return self.cluster.remember("profiles", compute)


_NOTABLE_SHARE = 0.03
_NOTABLE_GROWTH = 1.25  # of the readings behind a curve, or its first few would be all that a restart finds


class Unsaved:
    def __init__(self) -> None:
        self.names: set[str] = set()  # whoever stores a node's curve takes its name out
        self._stored: dict[str, tuple[NodeModel, float]] = {}

    def stored_names(self) -> list[str]:
        return list(self._stored)

    def restored(self, name: str, history: CurveLearner) -> None:
        self._stored[name] = history.model, history.fitted_seconds

    def fitted(self, name: str, history: CurveLearner) -> None:
        model, seconds = self._stored.get(name, (None, 0.0))
        if not model or history.fitted_seconds > _NOTABLE_GROWTH * seconds or _differ(model, history.model):
            self._stored[name] = history.model, history.fitted_seconds
            self.names.add(name)

    def forget(self, name: str) -> None:
        if self._stored.pop(name, None):
            self.names.add(name)


def _differ(old: NodeModel, new: NodeModel) -> bool:
    points = zip(old.curve.points, new.curve.points, strict=True)
    has_moved = any(abs(before - now) > _NOTABLE_SHARE * before for before, now in points)
    return has_moved or old.origin != new.origin
