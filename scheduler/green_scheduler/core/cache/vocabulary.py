"""Makes a large set of pod queries cheap to ask about pod after pod.

A pod can carry hundreds of affinity terms, and each may select the pods of every namespace. But queries can
tell pods apart only by the label keys, label values and namespaces that they name. A pod's *profile* is what
is left of it when all else is blanked out. Nearly all pods share a few profiles, so an answer is worked out
once for each profile, and then costs the same however large the queries are.
"""

from collections.abc import Hashable, Iterator, Mapping

from green_scheduler.core.cache.columns import adjust
from green_scheduler.core.model.terms import PodQuery

# Queries of up to this many words in all are quicker to check than a profile is to make.
SMALL_WORDS = 32

# A label's key; a key with a value; or, with None for the key, a namespace.
_Word = str | tuple[str | None, str]


def size_of(query: PodQuery) -> int:
    """How much work it is to check the query, in words."""
    return 1 + sum(1 for _ in _words(query))


class Vocabulary:
    def __init__(self) -> None:
        self._uses: dict[_Word, int] = {}

    def count(self, query: PodQuery, change: int) -> None:
        for word in _words(query):
            adjust(self._uses, word, change)

    def profile(self, labels: Mapping[str, str], namespace: str, its_labels: Mapping[str, str]) -> Hashable:
        """It is equal for pods that none of the queries' selectors and scopes can tell apart."""
        named = namespace if (None, namespace) in self._uses else None
        return self._known(labels), named, self._known(its_labels)

    def _known(self, labels: Mapping[str, str]) -> Hashable:
        uses = self._uses
        return frozenset(label if label in uses else label[0] for label in labels.items() if label[0] in uses)


def _words(query: PodQuery) -> Iterator[_Word]:
    for selector in (query.selector, *(scope.selector or () for scope in query.scopes)):
        for requirement in selector:
            yield requirement.key
            yield from ((requirement.key, value) for value in requirement.values)
    for scope in query.scopes:
        yield from ((None, name) for name in scope.names)
