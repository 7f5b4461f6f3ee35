"""How many pods that match a query each node holds."""

from collections.abc import Collection, Iterable

import numpy as np

from green_api.objects.others import Namespace
from green_scheduler.core.cluster.cluster import Cluster, Index
from green_scheduler.core.cluster.columns import Floats, Ints
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.selector_index import SelectorIndex
from green_scheduler.core.cluster.selectors import Requirement, matches
from green_scheduler.core.cluster.tally import Tally
from green_scheduler.core.cluster.terms import PodQuery, Scope
from green_scheduler.core.queue.queue import Change

NAMESPACE_CHANGED = Change("namespace")

_MOST_QUERIES = 2048
_MOST_LABEL_KEYS = 32
_FEW_PODS = 200

_PodsByValue = dict[str, set[Pod]]


class Census(Index):
    """A query is counted once, when first asked, and kept current from then on."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._namespaces: dict[str, dict[str, str]] = {}
        self._tallies: dict[PodQuery, Tally] = {}  # the least recently asked first
        self._queries = SelectorIndex[PodQuery]()
        self._by_namespace: _PodsByValue = {}
        self._by_label: dict[str, _PodsByValue] = {}  # only the keys that were asked about

    def set_namespace(self, name: str, namespace: Namespace | None) -> Iterable[Change]:
        before = self._namespaces.pop(name, None)
        if namespace:
            self._namespaces[name] = namespace.metadata.labels
        if before == self._namespaces.get(name):
            return ()
        for query in list(self._tallies) if name in self._by_namespace else ():
            if any(scope.selector for scope in query.scopes):
                self._drop(query)
        return (NAMESPACE_CHANGED,)

    def count(self, pod: Pod, change: int) -> None:
        _post(self._by_namespace, pod.namespace, pod, change)
        for key, by_value in self._by_label.items():
            if key in pod.labels:
                _post(by_value, pod.labels[key], pod, change)
        for query in self._queries.candidates(pod.labels):
            if self.selects(query, pod):
                self._tallies[query].add(pod.row, change)

    def selects(self, query: PodQuery, pod: Pod) -> bool:
        if (query.living and pod.terminating) or (
            query.below_priority is not None and pod.shape.priority >= query.below_priority
        ):
            return False
        in_scope = all(self._contains(scope, pod.namespace) for scope in query.scopes)
        return in_scope and matches(query.selector, pod.labels)

    def _contains(self, scope: Scope, namespace: str) -> bool:
        return namespace in scope.names or (
            scope.selector is not None and matches(scope.selector, self._namespaces.get(namespace, {}))
        )

    def tally(self, query: PodQuery) -> Tally:
        tally = self._tallies.pop(query, None)
        if tally is None:
            if len(self._tallies) == _MOST_QUERIES:
                self._drop(next(iter(self._tallies)))
            tally = Tally(self.cluster.table)
            self._queries.add(query, query.selector)
            for pod in self.pods(query):
                tally.add(pod.row, 1)
        self._tallies[query] = tally
        return tally

    def pods(self, query: PodQuery) -> list[Pod]:
        return [pod for pods in self._candidates(query) for pod in pods if self.selects(query, pod)]

    def evictable(self, query: PodQuery, pod: Pod) -> Ints:
        """On each node, the pods that the query selects and that this pod could evict."""
        return self.tally(query._replace(below_priority=pod.shape.priority)).counts()

    def _drop(self, query: PodQuery) -> None:
        del self._tallies[query]
        self._queries.discard(query)

    def _candidates(self, query: PodQuery) -> list[Collection[Pod]]:
        """The smallest groups of pods that hold all of the matching ones."""
        in_scope = (
            self._by_namespace.keys() if query.scopes[0].selector is not None else set(query.scopes[0].names)
        )
        choices: list[list[Collection[Pod]]] = [[self._by_namespace.get(name, ()) for name in in_scope]]
        named = [each for each in query.selector if each.operator == "In"]
        choices += (self._groups(each) for each in named if each.key in self._by_label)
        # A new key costs a pass over every pod, so it must be worth one.
        unindexed = next((each for each in named if each.key not in self._by_label), None)
        if unindexed and min(map(_size, choices)) > _FEW_PODS:
            choices.append(self._groups(unindexed))
        return min(choices, key=_size)

    def _groups(self, requirement: Requirement) -> list[Collection[Pod]]:
        by_value = self._with_label(requirement.key)
        return [by_value.get(value, ()) for value in set(requirement.values)]

    def _with_label(self, key: str) -> _PodsByValue:
        if key in self._by_label:
            self._by_label[key] = self._by_label.pop(key)  # the least recently asked stays first
        else:
            if len(self._by_label) == _MOST_LABEL_KEYS:
                del self._by_label[next(iter(self._by_label))]
            by_value = self._by_label[key] = {}
            for pod in [pod for pods in self._by_namespace.values() for pod in pods if key in pod.labels]:
                by_value.setdefault(pod.labels[key], set()).add(pod)
        return self._by_label[key]


def _size(groups: list[Collection[Pod]]) -> int:
    return sum(map(len, groups))


def _post(by_value: _PodsByValue, value: str, pod: Pod, change: int) -> None:
    if change > 0:
        by_value.setdefault(value, set()).add(pod)
    else:
        by_value[value].remove(pod)
        if not by_value[value]:
            del by_value[value]


def in_own_domain(cluster: Cluster, topology: str, counts: Ints) -> Floats:
    """For each node, the sum over all nodes with the same value of the label. 0 for a node without it."""
    codes = cluster.label(topology).codes
    by_domain = np.bincount(codes, counts).astype(np.float64, copy=False)
    by_domain[0] = 0
    return by_domain[codes]
