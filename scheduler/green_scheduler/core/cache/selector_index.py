"""Makes label selectors cheap to match, however many and however large they are."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Generic, TypeVar

from green_scheduler.core.cache.columns import adjust
from green_scheduler.core.model.selectors import PodQuery, Selector

T = TypeVar("T", bound=Hashable)

# A label that a pod must have for a selector to match, or None, which every pod has.
Anchor = tuple[str, str] | None
# The namespaces in which a selector can match, or None for any.
Reach = Collection[str] | None

# A selector is filed under each of its namespaces and anchors. Past this many pairs it is filed once, under
# any namespace, and the caller's own check tells the namespaces apart.
_MAX_PAIRS = 1000


def anchor_choices(selector: Selector) -> list[list[Anchor]]:
    """The ways to file a selector. A pod that it matches has one anchor from each of these lists."""
    choices: list[list[Anchor]] = [
        [(each.key, value) for value in dict.fromkeys(each.values)]
        for each in selector
        if each.operator == "In"
    ]
    return choices or [[None]]


def anchors_of(labels: Mapping[str, str]) -> list[Anchor]:
    return [None, *labels.items()]


class SelectorIndex(Generic[T]):
    """Files each item under a label that its selector requires, its *anchor*, and under its namespaces.

    A pod then looks only under its own labels and namespace, so one tenant's selectors cost another nothing.
    """

    def __init__(self) -> None:
        self._items: dict[str | None, dict[Anchor, dict[T, None]]] = {}  # by namespace and anchor
        self._places: dict[T, dict[tuple[str | None, Anchor], None]] = {}

    def add(self, item: T, selector: Selector, reach: Reach = None) -> None:
        """An item can be added with several selectors. It is then a candidate for what any of them is."""
        namespaces: Collection[str | None] = (None,) if reach is None else reach

        def crowding(anchors: list[Anchor]) -> int:
            filed = self._items.get(next(iter(namespaces), None), {})
            return sum(len(filed.get(anchor, ())) for anchor in anchors)

        anchors = min(anchor_choices(selector), key=crowding)
        places = self._places.setdefault(item, {})
        for namespace in namespaces if len(namespaces) * len(anchors) <= _MAX_PAIRS else (None,):
            for anchor in anchors:
                places[namespace, anchor] = None
                self._items.setdefault(namespace, {}).setdefault(anchor, {})[item] = None

    def discard(self, item: T) -> None:
        for namespace, anchor in self._places.pop(item, ()):
            filed = self._items[namespace]
            del filed[anchor][item]
            if not filed[anchor]:
                del filed[anchor]
            if not filed:
                del self._items[namespace]

    def candidates(self, labels: Mapping[str, str], namespace: str | None = None) -> list[T]:
        if not self._items:
            return []
        found: dict[T, None] = {}
        for filed in (self._items.get(namespace), self._items.get(None)):
            if filed:
                for items in filter(None, map(filed.get, anchors_of(labels))):
                    found |= items
        return list(found)


# Queries of up to this many words in all are quicker to check than a profile is to make.
SMALL_WORDS = 32

# A label's key; a key with a value; or, with None for the key, a namespace.
_Word = str | tuple[str | None, str]


def size_of(query: PodQuery) -> int:
    """How much work it is to check the query, in words."""
    return 1 + sum(1 for _ in _words(query))


class Vocabulary:
    """Makes a large set of pod queries cheap to ask about pod after pod.

    A pod can carry hundreds of affinity terms, and each may select the pods of every namespace. But queries
    can tell pods apart only by the label keys, label values and namespaces that they name. A pod's *profile*
    is what is left of it when all else is blanked out. Nearly all pods share a few profiles, so an answer is
    worked out once for each profile, and then costs the same however large the queries are.
    """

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
