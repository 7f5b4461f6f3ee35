"""Counts, for each node, the pods that match a label selector. Affinity and spreading are built on this."""

from collections.abc import Collection, Hashable, Iterable

import numpy as np

from green_api.objects.others import Namespace
from green_scheduler.core.cache.cluster import Cluster, Index
from green_scheduler.core.cache.columns import Counters, Tally
from green_scheduler.core.cache.selector_index import SMALL_WORDS, SelectorIndex, Vocabulary, size_of
from green_scheduler.core.model.node import Floats, Ints
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.selectors import PodQuery, Requirement, Scope, Term, matches

_MAX_QUERIES = 2048
_MAX_LABEL_KEYS = 32
_MAX_PROFILES = 1024
_FEW_PODS = 200  # so many are quicker to check than to index by a new label key
_FEW_QUERIES = 8
_MIN_RECOUNT_COST = 64

# Queries with a weight each. A pod counts with the sum of the weights of those that select it.
WeightedQueries = tuple[tuple[PodQuery, int], ...]


class _Count:
    """A tally that is updated as pods come and go, until that has cost more than counting afresh would."""

    def __init__(self, queries: WeightedQueries, tally: Tally) -> None:
        self.queries = queries
        self.tally = tally
        self.recount_cost = _MIN_RECOUNT_COST  # in pods looked at
        self.updates = 0  # the pods that it has looked at since it was last asked for
        self.weights: dict[Hashable, int] = {}  # by profile
        self.vocabulary: Vocabulary | None = None  # only for large queries
        if sum(size_of(query) for query, _ in queries) > SMALL_WORDS:
            self.vocabulary = Vocabulary()
            for query, _ in queries:
                self.vocabulary.count(query, 1)


class PodCountIndex(Index):
    """A query is counted once, when first asked, and kept current until nobody asks for it any more."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.namespace_labels: dict[str, dict[str, str]] = {}
        self._counts: dict[WeightedQueries, _Count] = {}  # the least recently asked first
        self._index = SelectorIndex[_Count]()
        self._by_namespace = Counters[str, Pod]()
        self._by_label: dict[str, Counters[str, Pod]] = {}  # by key and value, for the keys in use

    def set_namespace(self, name: str, namespace: Namespace | None) -> bool:
        """Returns whether its labels have changed."""
        before = self.namespace_labels.pop(name, None)
        if namespace:
            self.namespace_labels[name] = namespace.metadata.labels
        if before == self.namespace_labels.get(name):
            return False
        for count in list(self._counts.values()) if name in self._by_namespace else ():
            if any(scope.selector for query, _ in count.queries for scope in query.scopes):
                self._drop(count)
        return True

    def count(self, pod: Pod, change: int) -> None:
        self._by_namespace.add(pod.namespace, pod, change)
        for key, by_value in self._by_label.items():
            if key in pod.labels:
                by_value.add(pod.labels[key], pod, change)
        for count in self._index.candidates(pod.labels, pod.namespace):
            count.updates += 1
            if count.updates > count.recount_cost:
                self._drop(count)
            elif weight := self._weight(count, pod):
                count.tally.add(pod.row, change * weight)
                count.recount_cost = max(count.recount_cost + change, _MIN_RECOUNT_COST)

    def profile(self, pod: Pod, vocabulary: Vocabulary) -> Hashable:
        return vocabulary.profile(pod.labels, pod.namespace, self.namespace_labels.get(pod.namespace, {}))

    def selects(self, query: PodQuery, pod: Pod) -> bool:
        if (query.living and pod.terminating) or (
            query.below_priority is not None and pod.shape.priority >= query.below_priority
        ):
            return False
        in_scope = all(self._contains(scope, pod.namespace) for scope in query.scopes)
        return in_scope and matches(query.selector, pod.labels)

    def _contains(self, scope: Scope, namespace: str) -> bool:
        return namespace in scope.names or (
            scope.selector is not None and matches(scope.selector, self.namespace_labels.get(namespace, {}))
        )

    def tally(self, query: PodQuery) -> Tally:
        return self.weighted_tally(((query, 1),))

    def weighted_tally(self, queries: WeightedQueries) -> Tally:
        count = self._counts.pop(queries, None) or self._count_afresh(queries)
        self._counts[queries], count.updates = count, 0
        return count.tally

    def by_topology(self, terms: Iterable[tuple[Term, int]]) -> dict[str, WeightedQueries]:
        """Groups a pod's terms, so that each topology needs one tally. A topology on no node is left out."""
        groups: dict[str, list[tuple[PodQuery, int]]] = {}
        for term, weight in terms:
            if self.cluster.has_label(term.topology):
                groups.setdefault(term.topology, []).append((term.pods, weight))
        return {topology: tuple(queries) for topology, queries in groups.items()}

    def pods(self, query: PodQuery) -> list[Pod]:
        return [pod for pods in self._candidates(query) for pod in pods if self.selects(query, pod)]

    def evictable(self, queries: WeightedQueries, pod: Pod) -> Ints:
        """Like `weighted_tally`, but counts only the pods that this pod could evict."""
        priority = pod.shape.priority
        lower = tuple((query._replace(below_priority=priority), weight) for query, weight in queries)
        return self.weighted_tally(lower).counts()

    def _count_afresh(self, queries: WeightedQueries) -> _Count:
        if len(self._counts) == _MAX_QUERIES:
            self._drop(next(iter(self._counts.values())))
        count = _Count(queries, Tally(self.cluster.table))
        searches = [query for query, _ in queries]
        for query in searches:
            self._index.add(count, query.selector, query.reach)
        if len(searches) > _FEW_QUERIES:  # one pass over their namespaces is then cheaper than a search each
            searches = [PodQuery((), scopes) for scopes in {query.scopes for query in searches}]
        groups = {id(pods): pods for query in searches for pods in self._candidates(query)}
        pods = set[Pod]().union(*groups.values())
        count.recount_cost += len(pods)
        for pod in pods:
            if weight := self._weight(count, pod):
                count.tally.add(pod.row, weight)
        return count

    def _weight(self, count: _Count, pod: Pod) -> int:
        if count.vocabulary is None:
            return sum(weight for query, weight in count.queries if self.selects(query, pod))
        key = self.profile(pod, count.vocabulary), pod.terminating, pod.shape.priority
        if key not in count.weights:
            if len(count.weights) == _MAX_PROFILES:
                count.weights.clear()
            count.weights[key] = sum(weight for query, weight in count.queries if self.selects(query, pod))
        return count.weights[key]

    def _drop(self, count: _Count) -> None:
        del self._counts[count.queries]
        self._index.discard(count)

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

    def _with_label(self, key: str) -> Counters[str, Pod]:
        if key in self._by_label:
            self._by_label[key] = self._by_label.pop(key)  # the least recently asked stays first
        else:
            if len(self._by_label) == _MAX_LABEL_KEYS:
                del self._by_label[next(iter(self._by_label))]
            by_value = self._by_label[key] = Counters()
            for pod in [pod for pods in self._by_namespace.values() for pod in pods if key in pod.labels]:
                by_value.add(pod.labels[key], pod, 1)
        return self._by_label[key]


def _size(groups: list[Collection[Pod]]) -> int:
    return sum(map(len, groups))


def in_own_domain(cluster: Cluster, topology: str, counts: Ints) -> Floats:
    """For each node, the sum over all nodes with the same value of the label. 0 for a node without it."""
    codes = cluster.label(topology).codes
    by_domain = np.bincount(codes, counts).astype(np.float64, copy=False)
    by_domain[0] = 0
    return by_domain[codes]
