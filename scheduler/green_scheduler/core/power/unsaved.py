"""Which nodes' learned curves differ enough from what is stored to be worth a write."""

from green_scheduler.core.power.model import NodeModel

_NOTABLE_SHARE = 0.03


class Unsaved:
    def __init__(self) -> None:
        self.names: set[str] = set()  # whoever stores a node's curve takes its name out
        self._stored: dict[str, NodeModel] = {}

    def restored(self, name: str, model: NodeModel) -> None:
        self._stored[name] = model

    def fitted(self, name: str, model: NodeModel) -> None:
        if name not in self._stored or _differ(self._stored[name], model):
            self._stored[name] = model
            self.names.add(name)

    def forget(self, name: str) -> None:
        if self._stored.pop(name, None):
            self.names.add(name)


def _differ(old: NodeModel, new: NodeModel) -> bool:
    points = zip(old.curve.points, new.curve.points, strict=True)
    has_moved = any(abs(before - now) > _NOTABLE_SHARE * before for before, now in points)
    return has_moved or old.origin != new.origin
