"""Required pod affinity and anti-affinity: the pod's own, and that of the pods already placed."""

from collections.abc import Iterable
from functools import partial

from green_scheduler.core.cluster.census import NAMESPACE_CHANGED, Census, in_own_domain
from green_scheduler.core.cluster.columns import Mask
from green_scheduler.core.cluster.held_terms import HeldTerms
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.tally import Tally
from green_scheduler.core.cluster.terms import PodQuery, Term
from green_scheduler.core.filters.movements import announcing, awaiting
from green_scheduler.core.filters.rule import Filter, Veto
from green_scheduler.core.policy.settings import Settings
from green_scheduler.core.queue.queue import Change


class PodAffinity(Filter):
    def __init__(self, census: Census) -> None:
        super().__init__(census.cluster)
        self._census = census
        self._repelling = HeldTerms(census)  # numbered by their pod's priority

    def count(self, pod: Pod, change: int) -> None:
        for term in pod.shape.anti_affinity:
            self._repelling.add(term, pod.shape.priority, pod.row, change)

    def vetoes(self, pod: Pod, settings: Settings) -> Iterable[Veto]:
        if pod.shape.affinity:
            yield self._affinity(pod)
        for term in pod.shape.anti_affinity:
            if tally := self._census.tally(term.pods):
                relief = partial(self._holding_all, term, tally, pod)
                reason = "node(s) didn't match pod anti-affinity rules"
                yield Veto(self._near(term, tally), reason, awaiting("left", term.pods), relief)
        for term, priority, tally in self._repelling.selecting(pod):
            reason = "node(s) didn't satisfy existing pods anti-affinity rules"
            evictable = (
                partial(self._holding_all, term, tally, None) if priority < pod.shape.priority else None
            )
            yield Veto(self._near(term, tally), reason, (Change(term), NAMESPACE_CHANGED), evictable)

    def _affinity(self, pod: Pod) -> Veto:
        """Each term's domain needs a pod that matches all the terms."""
        terms = pod.shape.affinity
        company = PodQuery(
            tuple(requirement for term in terms for requirement in term.pods.selector),
            tuple(scope for term in terms for scope in term.pods.scopes),
        )
        tally = self._census.tally(company)
        near = [self._near(term, tally) for term in terms]
        # Someone has to be first, or pods that attract each other could never start.
        is_first = not any(each.any() for each in near) and self._census.selects(company, pod)
        apart = self.cluster.table.mask()
        for term, accompanied in zip(terms, near, strict=True):
            apart |= (self.cluster.label(term.topology).codes == 0) if is_first else ~accompanied
        waits = awaiting("come", company) + awaiting("left", company)
        return Veto(apart, "node(s) didn't match pod affinity rules", waits, fragile=True)

    def _near(self, term: Term, tally: Tally) -> Mask:
        return in_own_domain(self.cluster, term.topology, tally.counts()) > 0

    def _holding_all(self, term: Term, tally: Tally, evictable_by: Pod | None) -> Mask:
        """Victims come from one node, so it must hold all of its domain's pods that are in the way."""
        own = self._census.evictable(term.pods, evictable_by) if evictable_by else tally.counts()
        return own >= in_own_domain(self.cluster, term.topology, tally.counts())

    def freed(self, pod: Pod, row: int) -> Iterable[Change]:
        return [*announcing("left", pod), *map(Change, pod.shape.anti_affinity)]

    def joined(self, pod: Pod) -> Iterable[Change]:
        return announcing("come", pod)
