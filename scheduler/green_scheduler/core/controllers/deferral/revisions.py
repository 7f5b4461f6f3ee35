"""Keeps every claim's plan current, a few claims at a time so that binding goes on meanwhile."""

import heapq
import math
from collections.abc import Callable, Hashable
from itertools import count, islice

from green_scheduler.core.cache.faults import Faults, cause_of
from green_scheduler.core.cache.occupancy import Occupancy
from green_scheduler.core.cache.timeline import Pool
from green_scheduler.core.controllers.deferral.claim import DeferralRequest, DeferredGroup
from green_scheduler.core.controllers.deferral.inflow import ArrivalRate
from green_scheduler.core.controllers.deferral.options import Ask
from green_scheduler.core.controllers.deferral.planner import Choice, Planner
from green_scheduler.core.controllers.deferral.venues import SiteFinder
from green_scheduler.core.controllers.deferral.windows import Window
from green_scheduler.core.energy.zones import Zones
from green_scheduler.core.model.placement import ExpectedSaving
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import NotDeferred

_CLAIMS_PER_TURN = 128
# The load is never still, so the plan is also revised this many times in its shortest window.
_REVISIONS_PER_WINDOW = 48
# Such revisions stay this far apart for each claim, about ten times what they take.
_REST_SECONDS_PER_CLAIM = 0.001
_MIN_REST_SECONDS = 0.25
_ZONE_SECONDS = 3.0
_SPARE_TIMERS = 64


class Replanner:
    """A claim moves only to better room that is free. Where room has gone, the latest limits move first.

    A new claim need not wait for a revision.
    """

    def __init__(
        self,
        zones: Zones,
        occupancy: Occupancy,
        venues: SiteFinder,
        faults: Faults,
        decided: Callable[[DeferredGroup, Choice, float], None],
    ) -> None:
        self.claims: dict[Hashable, DeferredGroup] = {}
        self._crowd = 0  # how many pods they hold
        self.completed = 0
        self.last_seconds = 0.0  # from its first turn to its last
        self._released = 0  # of them, which need no revision for their own sake
        self._zones = zones
        self._occupancy = occupancy
        self._venues = venues
        self._faults = faults
        self._inflow = ArrivalRate()
        self._decided = decided
        self._planner: Planner | None = None
        self._changed: dict[DeferredGroup, None] = {}
        self._unrevised: dict[DeferredGroup, None] = {}
        self._starts: list[tuple[float, int, DeferredGroup]] = []
        self._tickets = count()
        self._is_outdated = True
        self._rested = self._routine = -math.inf

    @property
    def is_under_way(self) -> bool:
        return bool(self._unrevised)

    def open(self, key: Hashable) -> DeferredGroup:
        claim = self.claims[key] = DeferredGroup(key, None)
        return claim

    def join(self, claim: DeferredGroup, wish: DeferralRequest) -> bool:
        """Returns whether the claim will be planned again for it."""
        self._crowd += wish.pod not in claim.wishes
        if changes := claim.join(wish):
            self._changed[claim] = None
        return changes

    def adopt(self, claim: DeferredGroup, start: float) -> None:
        if start != claim.start:
            claim.start = start
            heapq.heappush(self._starts, (start, next(self._tickets), claim))
            # A plan that moves or ends leaves its timer behind, and such timers must not pile up.
            if len(self._starts) > 2 * len(self.claims) + _SPARE_TIMERS:
                self._starts = sorted({entry[2]: entry for entry in self._starts if _stands(entry)}.values())

    def release(self, claim: DeferredGroup) -> None:
        self._released += not claim.is_released
        claim.is_released = True
        self._dismiss(claim)

    def leave(self, claim: DeferredGroup, pod: Pod) -> None:
        claim.leave(pod)
        self._crowd -= 1
        if claim.wishes:
            return
        self._released -= claim.is_released
        del self.claims[claim.key]
        self._dismiss(claim)
        if claim.booking and self._planner and not claim.is_released:
            self._planner.timeline.book(claim.booking, -1)

    def outdate(self) -> None:
        """The forecasts or the configuration have changed."""
        self._is_outdated = True

    def unsettle(self) -> None:
        """The nodes have changed, which they may do all the time."""
        self._routine = min(self._routine, self._rested)

    def next_wakeup(self) -> float:
        if len(self.claims) == self._released:
            self._starts.clear()
            return math.inf
        if self._changed or self._unrevised or self._is_outdated:
            return -math.inf
        while self._starts and not _stands(self._starts[0]):
            heapq.heappop(self._starts)
        return min(self._starts[0][0] if self._starts else math.inf, self._revise_at())

    def step(self, now: float) -> None:
        for _ in range(_CLAIMS_PER_TURN):
            if not (self._starts and self._starts[0][0] <= now):
                break
            if _stands(entry := heapq.heappop(self._starts)):
                self._decided(entry[2], Choice(entry[0]), now)
        if len(self.claims) == self._released:
            return
        batch = list(islice(self._changed, _CLAIMS_PER_TURN))
        planner = self._current(now, max((claim.tightest.window.latest for claim in batch), default=now))
        if self._unrevised and len(batch) < _CLAIMS_PER_TURN:
            batch += islice(self._unrevised, _CLAIMS_PER_TURN - len(batch))
        if batch:
            self._plan(planner, list(dict.fromkeys(batch)), now)

    def suppose(self, wish: DeferralRequest, now: float) -> tuple[Choice, ExpectedSaving | None]:
        """What would be chosen for it. It takes no room."""
        [choice] = self._current(now, wish.window.latest).choose([ask := wish.ask(self._venues)], now)
        return choice, choice.saving(ask)

    def _revise_at(self) -> float:
        return min(self._routine, self._planner.curves.until if self._planner else -math.inf)

    def _current(self, now: float, latest: float) -> Planner:
        planner = self._planner
        is_due = now >= self._revise_at() and not self._unrevised
        if planner and not (self._is_outdated or is_due or now < planner.began or latest > planner.horizon):
            return planner
        windows = {claim: claim.tightest.window for claim in self.claims.values() if not claim.is_released}
        # One that was cut short goes on from where it was.
        self._unrevised |= dict.fromkeys(sorted(windows, key=lambda claim: -windows[claim].latest))
        latest = max([latest, *(window.latest for window in windows.values())])
        period = min(
            (_period(*each) for each in windows.items()), default=(latest - now) / _REVISIONS_PER_WINDOW
        )
        self._is_outdated = False
        self._rested = now + max(_REST_SECONDS_PER_CLAIM * len(windows), _MIN_REST_SECONDS)
        self._routine = max(self._rested, now + period)
        bookings = (claim.booking for claim in self.claims.values() if claim.booking)
        self._planner = Planner(
            self._zones, self._occupancy, bookings, now, latest, self._crowd, self._inflow
        )
        return self._planner

    def _plan(self, planner: Planner, claims: list[DeferredGroup], now: float) -> None:
        """A claim whose choice the others have overtaken is left for the next turn."""
        was_revising, has_booked = bool(self._unrevised), False
        overfull: dict[Pool, float] = {}
        for claim, ask, choice in self._choose(planner, claims, now):
            if (choice.because or claim.zoneless_since) and self._awaits_zone(claim, choice, now):
                self._dismiss(claim)
                continue
            if choice.booking != ask.booking:
                if not planner.rebook(ask, choice, may_refuse=has_booked):
                    continue
                claim.booking, has_booked = choice.booking, True
            claim.site = choice.site
            self._unrevised.pop(claim, None)
            if self._changed.pop(claim, True) is None or choice.because or choice.start != claim.start:
                self._settle(claim, ask, choice, now)
            if choice.is_for(NotDeferred.NO_ROOM) and (booking := choice.booking):
                overfull[booking.pool] = max(overfull.get(booking.pool, now), ask.window.latest)
        if overfull:
            self._clear_ahead(overfull, now)
        if was_revising and not self._unrevised:
            self.completed, self.last_seconds = self.completed + 1, now - planner.began

    def _choose(
        self, planner: Planner, claims: list[DeferredGroup], now: float
    ) -> list[tuple[DeferredGroup, Ask, Choice]]:
        """A claim on which the planner raises is released, and costs the others nothing but a second try."""
        try:
            asks = [claim.next_ask(self._venues) for claim in claims]
            return list(zip(claims, asks, planner.choose(asks, now), strict=True))
        except Exception as error:
            if len(claims) == 1:
                self._faults.report("deferral", claims[0].tightest.pod.key, error)
                self._decided(claims[0], Choice(now, NotDeferred.DEFECT(cause_of(error))), now)
                return []
        return [chosen for claim in claims for chosen in self._choose(planner, [claim], now)]

    def _awaits_zone(self, claim: DeferredGroup, choice: Choice, now: float) -> bool:
        """A GridZone that is being replaced must not cost a pod its plan."""
        if not choice.is_for(NotDeferred.NO_ZONE) or claim.start is None:
            claim.zoneless_since = None
            return False
        claim.zoneless_since = claim.zoneless_since or now
        self._routine = min(self._routine, claim.zoneless_since + _ZONE_SECONDS)
        return now < claim.zoneless_since + _ZONE_SECONDS

    def _settle(self, claim: DeferredGroup, ask: Ask, choice: Choice, now: float) -> None:
        if claim.ask is None and choice.site and choice.booking:
            self._inflow.add(choice.site.name, choice.booking, ask.window.latest - ask.window.submitted, now)
        claim.ask = ask
        if not choice.because:
            self.adopt(claim, choice.start)
            period = 0 if ask.standing and ask.is_inherited else _period(claim, ask.window)
            self._routine = max(self._rested, min(self._routine, now + period))
        self._decided(claim, choice, now)

    def _clear_ahead(self, overfull: dict[Pool, float], now: float) -> None:
        """A unit that found no room takes what comes free, so those with earlier limits go with it."""
        for claim in self.claims.values():
            pool = claim.booking and not claim.is_released and claim.booking.pool
            if pool and claim.tightest.window.latest <= overfull.get(pool, -math.inf):
                self._decided(claim, Choice(now, NotDeferred.OVERBOOKED()), now)

    def _dismiss(self, claim: DeferredGroup) -> None:
        self._changed.pop(claim, None)
        self._unrevised.pop(claim, None)


def _period(claim: DeferredGroup, window: Window) -> float:
    """One that books no room is revised only to look closer at a long forecast."""
    return (window.latest - window.submitted) / (_REVISIONS_PER_WINDOW if claim.booking else 4)


def _stands(entry: tuple[float, int, DeferredGroup]) -> bool:
    start, _, claim = entry
    return claim.start == start and bool(claim.wishes) and not claim.is_released
