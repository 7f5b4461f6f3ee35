"""Finds the placed pods whose affinity terms select a given pod.

A placed pod's anti-affinity also keeps newcomers away, so every new pod must be checked against the terms of
all placed pods. With this index, that costs only as much as the terms that could match.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from operator import add
from typing import Generic, NamedTuple, TypeVar

from green_scheduler.core.cache.columns import Tally
from green_scheduler.core.cache.pod_counts import PodCountIndex
from green_scheduler.core.cache.selector_index import SMALL_WORDS, SelectorIndex, Vocabulary, size_of
from green_scheduler.core.model.node import Ints
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.selectors import Term

T = TypeVar("T")

_MAX_ANSWERS = 64


class Match(NamedTuple):
    """The terms of one topology and number that select a pod."""

    topology: str
    number: int
    terms: list[Term]
    holders: Ints  # by row: how many of these terms the pods there have


class _Held:
    """One term under one number, with the nodes of its pods. Unlike a term, it is cheap to hash."""

    def __init__(self, term: Term, number: int, tally: Tally) -> None:
        self.term, self.number, self.tally = term, number, tally
        self.size = size_of(term.pods)


class _Bundle(Generic[T]):
    """The terms that the pods of one namespace have, with a cache of the answers that were costly to find.

    Pods with many terms get a bundle apart from their neighbours, since any pod that comes or leaves
    empties its bundle's cache.
    """

    def __init__(self, namespace: str) -> None:
        self.namespace = namespace
        self.held: dict[tuple[Term, int], _Held] = {}
        self.index = SelectorIndex[_Held]()
        self.vocabulary = Vocabulary()
        self.dropped = 0  # the terms that have gone since the bundle was last filed
        self.answers: dict[Hashable, T | None] = {}  # by the version of the nodes and the pod's profile


class AffinityTermIndex(Generic[T]):
    """Counts placed pods by their terms, each under a number of the caller's choice, such as its weight.

    `summarize` turns the matches of one bundle, and its namespace, into what the caller needs of them.
    """

    def __init__(self, pod_counts: PodCountIndex, summarize: Callable[[list[Match], str], T]) -> None:
        self._pod_counts = pod_counts
        self._cluster = pod_counts.cluster
        self._summarize = summarize
        self._bundles: dict[tuple[str, bool], _Bundle[T]] = {}
        self._index = SelectorIndex[_Bundle[T]]()

    def count(self, pod: Pod, terms: Sequence[tuple[Term, int]], change: int) -> None:
        key = pod.namespace, sum(size_of(term.pods) for term, _ in terms) > SMALL_WORDS
        bundle = self._bundles.get(key) or self._bundles.setdefault(key, _Bundle(pod.namespace))
        bundle.answers.clear()
        for numbered in terms:
            query = numbered[0].pods
            if (held := bundle.held.get(numbered)) is None:
                held = bundle.held[numbered] = _Held(*numbered, Tally(self._cluster.table))
                bundle.index.add(held, query.selector, query.reach)
                bundle.vocabulary.count(query, 1)
                self._index.add(bundle, query.selector, query.reach)
            held.tally.add(pod.row, change)
            if not held.tally:
                del bundle.held[numbered]
                bundle.index.discard(held)
                bundle.vocabulary.count(query, -1)
                bundle.dropped += 1
        # A bundle stays filed under the terms that have gone until they outnumber those that are left.
        if bundle.dropped > len(bundle.held):
            bundle.dropped = 0
            self._index.discard(bundle)
            for term, _ in bundle.held:
                self._index.add(bundle, term.pods.selector, term.pods.reach)
        if not bundle.held:
            del self._bundles[key]

    def selecting(self, pod: Pod) -> list[T]:
        """One summary for each bundle that has a term which selects the pod."""
        if not self._bundles:
            return []
        answers = (self._answer(bundle, pod) for bundle in self._index.candidates(pod.labels, pod.namespace))
        return [answer for answer in answers if answer is not None]

    def _answer(self, bundle: _Bundle[T], pod: Pod) -> T | None:
        if bundle.answers and (key := self._key(bundle, pod)) in bundle.answers:
            return bundle.answers[key]
        candidates = bundle.index.candidates(pod.labels, pod.namespace)
        matches = self._matches(candidates, pod)
        answer = self._summarize(matches, bundle.namespace) if matches else None
        if sum(held.size for held in candidates) > SMALL_WORDS:
            if len(bundle.answers) == _MAX_ANSWERS:
                del bundle.answers[next(iter(bundle.answers))]
            bundle.answers[self._key(bundle, pod)] = answer
        return answer

    def _key(self, bundle: _Bundle[T], pod: Pod) -> Hashable:
        profile = self._pod_counts.profile(pod, bundle.vocabulary)
        return self._cluster.nodes_version, self._cluster.table.size, profile

    def _matches(self, candidates: list[_Held], pod: Pod) -> list[Match]:
        """Groups the terms that select the pod. A term whose topology no node has is left out."""
        groups: dict[tuple[str, int], list[_Held]] = {}
        for held in candidates:
            if self._cluster.has_label(held.term.topology) and self._pod_counts.selects(held.term.pods, pod):
                groups.setdefault((held.term.topology, held.number), []).append(held)
        return [
            Match(*key, [held.term for held in group], reduce(add, (held.tally.counts() for held in group)))
            for key, group in groups.items()
        ]
