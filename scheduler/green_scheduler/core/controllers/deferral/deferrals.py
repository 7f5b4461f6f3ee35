"""Holds the pods that wait for a cleaner hour, and lets them go."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from green_scheduler.core.cache.faults import Faults
from green_scheduler.core.cache.occupancy import Occupancy
from green_scheduler.core.controllers.deferral.agenda import RecheckQueue
from green_scheduler.core.controllers.deferral.claim import DeferralRequest, DeferredGroup
from green_scheduler.core.controllers.deferral.planner import Choice
from green_scheduler.core.controllers.deferral.revisions import Replanner
from green_scheduler.core.controllers.deferral.venues import SiteFinder
from green_scheduler.core.controllers.deferral.windows import (
    Window,
    Windows,
    run_of,
    why_unclear,
)
from green_scheduler.core.energy.zones import Zones
from green_scheduler.core.framework.cluster_events import ClusterEvent
from green_scheduler.core.framework.cycle_state import Member
from green_scheduler.core.model.decisions import Decision, Defer, Ungate
from green_scheduler.core.model.owner import Chain
from green_scheduler.core.model.placement import Timing
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import NotDeferred, Reason, hands_off


class Held(NamedTuple):
    until: ClusterEvent
    latest: float


class Deferrals:
    """A claim lasts until its pods have nodes, so that once released it never waits again."""

    def __init__(
        self,
        windows: Windows,
        zones: Zones,
        occupancy: Occupancy,
        venues: SiteFinder,
        faults: Faults,
        agenda: RecheckQueue,
        has_begun: Callable[[Pod, Chain], bool],
        begin: Callable[[Pod], None],
        announce: Callable[[Iterable[ClusterEvent]], None],
        decide: Callable[[Decision], None],
    ) -> None:
        self.revisions = Replanner(zones, occupancy, venues, faults, self._decided)
        self._windows = windows
        self._agenda = agenda
        self._has_begun = has_begun
        self._begin = begin
        self._announce = announce
        self._decide = decide
        self._claim_of: dict[Pod, DeferredGroup] = {}
        self._waiting: dict[str, dict[Pod, Hashable]] = {}  # by namespace, with what each was last told

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    def count_overdue(self, now: float) -> int:
        return sum(self.latest_start(pod) < now for pod in self._claim_of)

    def reconsider(self, namespace: str | None = None) -> None:
        for pods in self._waiting.values() if namespace is None else [self._waiting.get(namespace, {})]:
            self._agenda.add(pods)

    def admit(self, applicants: Sequence[Member], now: float) -> Held | Timing | None:
        """For pods that start together. None if nobody asked them to wait."""
        pod, chain, settings = applicants[0]
        key = run_of(pod, chain)
        claim = self._claim_of.get(pod) or self.revisions.claims.get(key)
        if claim is None and not any(each.settings.deferral for each in applicants):
            return Timing(because) if (because := why_unclear(pod, chain, settings)) else None
        if claim and claim.is_released:
            return claim.timing
        wishes = [self.wish(applicant, now) for applicant in applicants]
        if because := next((wish for wish in wishes if isinstance(wish, Reason)), None):
            return self._release(claim, because, now) if claim else Timing(because)
        if claim is None:
            claim = self.revisions.open(key)
        valid = [wish for wish in wishes if isinstance(wish, DeferralRequest)]
        for applicant, wish in zip(applicants, valid, strict=True):
            self._join(claim, wish, applicant.chain)
        if claim.timing is None and (planned := pod.planned_start) and pod.created <= planned:
            self._adopt(claim, planned, now)
        return (
            claim.timing
            if claim.is_released
            else Held(_release_of(claim), min(wish.window.latest for wish in valid))
        )

    def window_of(self, pod: Pod) -> Window | None:
        return claim.tightest.window if (claim := self._claim_of.get(pod)) else None

    def latest_start(self, pod: Pod) -> float:
        """Minus infinity if it may not wait."""
        return window.latest if (window := self.window_of(pod)) else -math.inf

    def ungated(self, pod: Pod, now: float) -> None:
        """If we did not lift its gate, then someone wants it to start."""
        if (claim := self._claim_of.get(pod)) and not claim.is_released:
            self._decide(Ungate(pod.snapshot(), self._release(claim, NotDeferred.GATE_LIFTED(), now)))

    def give_up(self, pod: Pod, because: Reason, now: float) -> None:
        """Let a pod go that could not be judged, along with those that start with it."""
        self._agenda.discard(pod)
        if (claim := self._claim_of.get(pod)) and not claim.is_released:
            self._release(claim, because, now)
        elif pod.has_our_gate:
            self._decide(Ungate(pod.snapshot(), Timing(because)))

    def leave(self, pod: Pod) -> Timing | None:
        """It has a node, or is gone."""
        self._agenda.discard(pod)
        if (claim := self._claim_of.pop(pod, None)) is None:
            return None
        self._stop_waiting(pod)
        self.revisions.leave(claim, pod)
        return claim.timing

    def wish(self, applicant: Member, now: float) -> DeferralRequest | Reason:
        """Or why it may not wait."""
        pod, chain, settings = applicant
        if settings.observe:
            return hands_off(settings.paused)
        window = self._windows.of(pod, chain, settings, now)
        if not (settings.deferral and isinstance(window, Window)):
            return window if isinstance(window, Reason) else NotDeferred.NOT_ASKED()
        if self._has_begun(pod, chain):
            return NotDeferred.WORKLOAD_STARTED()
        return DeferralRequest(pod, window, settings.deferral, settings)

    def _join(self, claim: DeferredGroup, wish: DeferralRequest, chain: Chain) -> None:
        pod = wish.pod
        if self._claim_of.get(pod, claim) is not claim:
            self.leave(pod)
        if pod not in self._claim_of:
            self._claim_of[pod] = claim
            self._waiting.setdefault(pod.namespace, {})[pod] = None
        self._agenda.follow(pod, chain)
        if not self.revisions.join(claim, wish) and claim.timing:
            self._tell(pod, claim.timing)

    def _adopt(self, claim: DeferredGroup, planned: float, now: float) -> None:
        """The plan of an earlier process."""
        if planned > now:
            claim.is_adopted = True
            self.revisions.adopt(claim, planned)
        else:
            claim.timing = Timing(None, planned)
            self._release(claim, None, now)

    def _decided(self, claim: DeferredGroup, choice: Choice, now: float) -> None:
        if choice.because or choice.start <= now:
            self._release(claim, choice.because, now)
            return
        claim.baseline = claim.baseline or choice.baseline
        window = claim.tightest.window
        saving = claim.ask and choice._replace(baseline=claim.baseline).saving(claim.ask)
        claim.timing = timing = Timing(None, choice.start, window.latest, window.set_by, saving or None)
        for pod in claim.wishes:
            self._tell(pod, timing)

    def _tell(self, pod: Pod, timing: Timing) -> None:
        """Only news: a plan that stands costs no write."""
        told, news = self._waiting[pod.namespace], (int(timing.start or 0), int(timing.latest or 0))
        if (before := told[pod]) != news:
            told[pod] = news
            is_known = before is None and pod.shown_deferred and pod.planned_start == news[0]
            self._decide(Defer(pod.snapshot(), timing, before is None and not pod.shown_deferred, is_known))

    def _release(self, claim: DeferredGroup, because: Reason | None, now: float) -> Timing:
        timing = claim.timing or Timing(because, claim.start)
        if because and (timing.start is None or timing.start > now):
            timing = Timing(because, timing.start and now)
        elif claim.site and len(claim.site.zones) == 1:
            timing = timing._replace(zone=claim.site.zones[0][0])
        claim.timing = timing
        self.revisions.release(claim)
        self._announce([_release_of(claim)])
        for pod in claim.wishes:
            self._stop_waiting(pod)
            self._agenda.discard(pod)
            self._begin(pod)
            if pod.has_our_gate:
                self._decide(Ungate(pod.snapshot(), timing))
        return timing

    def _stop_waiting(self, pod: Pod) -> None:
        if waiting := self._waiting.get(pod.namespace):
            waiting.pop(pod, None)
            if not waiting:
                del self._waiting[pod.namespace]


def _release_of(claim: DeferredGroup) -> ClusterEvent:
    return ClusterEvent(claim)
