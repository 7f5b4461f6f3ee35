"""The reverse of the census: which placed pods have a term that selects a given pod."""

from collections.abc import Iterator

from green_scheduler.core.cluster.census import Census
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.selector_index import SelectorIndex
from green_scheduler.core.cluster.tally import Tallies, Tally
from green_scheduler.core.cluster.terms import Term


class HeldTerms:
    """Each term is counted under a number of the caller's choice, such as its weight."""

    def __init__(self, census: Census) -> None:
        self._census = census
        self._tallies = Tallies[tuple[Term, int]](census.cluster.table)
        self._terms = SelectorIndex[tuple[Term, int]]()

    def add(self, term: Term, number: int, row: int, change: int) -> None:
        key = (term, number)
        if key not in self._tallies:
            self._terms.add(key, term.pods.selector)
        self._tallies.add(key, row, change)
        if key not in self._tallies:
            self._terms.discard(key)

    def selecting(self, pod: Pod) -> Iterator[tuple[Term, int, Tally]]:
        for term, number in self._terms.candidates(pod.labels):
            if self._census.selects(term.pods, pod):
                yield term, number, self._tallies[term, number]
