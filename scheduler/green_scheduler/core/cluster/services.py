"""The Services, by the pods that they select."""

from collections.abc import Mapping

from green_api.objects.others import Service
from green_scheduler.core.cluster.selector_index import SelectorIndex
from green_scheduler.core.cluster.selectors import Selector, equal_to, matches


class Services:
    def __init__(self) -> None:
        self._selectors: dict[str, Selector] = {}
        self._index = SelectorIndex[str]()

    def set(self, key: str, service: Service | None) -> None:
        self._selectors.pop(key, None)
        self._index.discard(key)
        if service and service.spec.selector:
            self._selectors[key] = equal_to(service.spec.selector)
            self._index.add(key, self._selectors[key])

    def selecting(self, namespace: str, labels: Mapping[str, str]) -> dict[str, Selector]:
        """Their selectors, by their keys."""
        return {
            key: self._selectors[key]
            for key in self._index.candidates(labels)
            if key.startswith(f"{namespace}/") and matches(self._selectors[key], labels)
        }
