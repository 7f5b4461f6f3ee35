"""The Services, by the pods that they select."""

from collections.abc import Mapping

from green_api.objects.others import Service
from green_scheduler.core.cache.selector_index import SelectorIndex
from green_scheduler.core.model.selectors import Selector, equal_to, matches

# These give each run a Service for its own use, such as Spark's web UI.
_BATCH_KINDS = ("RayCluster", "RayJob", "SparkApplication")


class Services:
    def __init__(self) -> None:
        self._selectors: dict[str, Selector] = {}
        self._index = SelectorIndex[str]()
        self._internal = set[str]()  # those by which the pods of a batch run may find each other

    def set(self, key: str, service: Service | None) -> None:
        self._selectors.pop(key, None)
        self._index.discard(key)
        self._internal.discard(key)
        if service and service.spec.selector:
            self._selectors[key] = equal_to(service.spec.selector)
            self._index.add(key, self._selectors[key], (service.metadata.namespace,))
            owner = service.metadata.controller
            if service.spec.cluster_ip == "None" or (owner and owner.kind in _BATCH_KINDS):
                self._internal.add(key)

    def served_by(self, namespace: str, labels: Mapping[str, str], *, is_batch: bool) -> str | None:
        """The name of a Service whose clients would wait for such a pod.

        A headless Service fronts a server such as a database, but only gives a batch pod a name in DNS.
        """
        keys = (key for key in self.selecting(namespace, labels) if not (is_batch and key in self._internal))
        return min((key.partition("/")[2] for key in keys), default=None)

    def selecting(self, namespace: str, labels: Mapping[str, str]) -> dict[str, Selector]:
        """The selectors of the Services that select such a pod, by each Service's key."""
        return {
            key: self._selectors[key]
            for key in self._index.candidates(labels, namespace)
            if key.startswith(f"{namespace}/") and matches(self._selectors[key], labels)
        }
