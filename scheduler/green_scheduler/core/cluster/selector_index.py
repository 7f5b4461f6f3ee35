"""Finds the few selectors that may match some labels, without trying them all."""

from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar

from green_scheduler.core.cluster.selectors import Selector

T = TypeVar("T", bound=Hashable)

# A label that a pod must have for a selector to match, or None, which every pod has.
Anchor = tuple[str, str] | None


def anchor_choices(selector: Selector) -> list[list[Anchor]]:
    """Whatever the selector matches has one anchor from each of these lists."""
    choices: list[list[Anchor]] = [
        [(each.key, value) for value in dict.fromkeys(each.values)]
        for each in selector
        if each.operator == "In"
    ]
    return choices or [[None]]


def anchors_of(labels: Mapping[str, str]) -> list[Anchor]:
    return [None, *labels.items()]


class SelectorIndex(Generic[T]):
    def __init__(self) -> None:
        self._by_anchor: dict[Anchor, dict[T, None]] = {}
        self._anchors: dict[T, list[Anchor]] = {}

    def add(self, item: T, selector: Selector) -> None:
        def crowding(anchors: list[Anchor]) -> int:
            return sum(len(self._by_anchor.get(anchor, ())) for anchor in anchors)

        self._anchors[item] = min(anchor_choices(selector), key=crowding)
        for anchor in self._anchors[item]:
            self._by_anchor.setdefault(anchor, {})[item] = None

    def discard(self, item: T) -> None:
        for anchor in self._anchors.pop(item, ()):
            del self._by_anchor[anchor][item]
            if not self._by_anchor[anchor]:
                del self._by_anchor[anchor]

    def candidates(self, labels: Mapping[str, str]) -> list[T]:
        if not self._by_anchor:
            return []
        return [item for anchor in anchors_of(labels) for item in self._by_anchor.get(anchor, ())]
