"""Keeps every claim's plan current, a few claims at a time so that binding goes on meanwhile."""

import heapq
import math
from collections.abc import Callable, Hashable
from itertools import count, islice

from green_scheduler.core.cluster.occupancy import Occupancy
from green_scheduler.core.cluster.timeline import Pool
from green_scheduler.core.deferral.claim import Claim, Wish
from green_scheduler.core.deferral.planner import Choice, Planner
from green_scheduler.core.deferral.venues import Venues
from green_scheduler.core.power.zones import Zones

_CLAIMS_PER_TURN = 64
# The load is never still, so the plan is also revised this many times in its shortest window.
_REVISIONS_PER_WINDOW = 48
# Such revisions stay this far apart for each claim, about ten times what they take.
_REST_SECONDS_PER_CLAIM = 0.001
_LEAST_REST_SECONDS = 0.25


class Revisions:
    """A revision takes the claims with the earliest limit first. A new claim need not wait for one."""

    def __init__(
        self,
        zones: Zones,
        occupancy: Occupancy,
        venues: Venues,
        decided: Callable[[Claim, Choice, float], None],
    ) -> None:
        self.claims: dict[Hashable, Claim] = {}
        self.crowd = 0  # how many pods they hold
        self.completed = 0
        self.last_seconds = 0.0  # from its first turn to its last
        self._released = 0  # of them, which need no revision for their own sake
        self._zones = zones
        self._occupancy = occupancy
        self._venues = venues
        self._decided = decided
        self._planner: Planner | None = None
        self._changed: dict[Claim, None] = {}
        self._unrevised: list[Claim] = []  # the next one last
        self._starts: list[tuple[float, int, Claim]] = []
        self._tickets = count()
        self._is_outdated = True
        self._rested = self._routine = -math.inf

    def changed(self, claim: Claim) -> None:
        self._changed[claim] = None

    def adopt(self, claim: Claim, start: float) -> None:
        if start != claim.start:
            claim.start = start
            heapq.heappush(self._starts, (start, next(self._tickets), claim))

    def release(self, claim: Claim) -> None:
        self._released += not claim.is_released
        claim.is_released = True

    def drop(self, claim: Claim) -> None:
        self._released -= claim.is_released
        del self.claims[claim.key]
        self._changed.pop(claim, None)
        self._give_back(claim)

    def outdate(self) -> None:
        """The forecasts or the configuration have changed."""
        self._is_outdated = True

    def unsettle(self) -> None:
        """The nodes have changed, which they may do all the time."""
        self._routine = min(self._routine, self._rested)

    def next_wakeup(self) -> float:
        if len(self.claims) == self._released:
            self._unrevised.clear()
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
        if self._unrevised and not self._changed:
            batch = [self._unrevised.pop() for _ in range(min(_CLAIMS_PER_TURN, len(self._unrevised)))]
            if not self._unrevised:
                self.completed, self.last_seconds = self.completed + 1, now - planner.began
        self._plan(planner, [claim for claim in batch if claim.wishes], now)

    def suppose(self, wish: Wish, now: float) -> Choice:
        """What would be chosen for it. It takes no room."""
        planner = self._current(now, wish.window.latest)
        return planner.choose([wish.ask(self._venues, 1, None)], now, take_room=False)[0]

    def _revise_at(self) -> float:
        return min(self._routine, self._planner.options.data_ends if self._planner else -math.inf)

    def _current(self, now: float, latest: float) -> Planner:
        planner = self._planner
        is_due = now >= self._revise_at() and not self._unrevised
        if planner and not (self._is_outdated or is_due or latest > planner.horizon):
            return planner
        windows = {claim: claim.tightest.window for claim in self.claims.values()}
        for claim in windows:
            claim.slot = None
        self._unrevised = sorted(windows, key=lambda claim: (not claim.is_released, windows[claim].latest))[
            ::-1
        ]
        self._changed.clear()
        latest = max([latest, *(window.latest for window in windows.values())])
        spans = (each.latest - each.submitted for claim, each in windows.items() if not claim.is_released)
        self._is_outdated = False
        self._rested = now + max(_REST_SECONDS_PER_CLAIM * len(windows), _LEAST_REST_SECONDS)
        self._routine = max(self._rested, now + min(spans, default=latest - now) / _REVISIONS_PER_WINDOW)
        self._planner = Planner(self._zones, self._occupancy, now, latest, self.crowd, planner)
        return self._planner

    def _plan(self, planner: Planner, claims: list[Claim], now: float) -> None:
        released, waiting, asks = [], [], []
        for claim in claims:
            self._changed.pop(claim, None)
            self._give_back(claim)
            claim.ask = claim.tightest.ask(self._venues, len(claim.wishes), claim.start)
            if claim.is_released:
                released.append(claim.ask)
            else:
                waiting.append(claim)
                asks.append(claim.ask)
                span = claim.ask.window.latest - claim.ask.window.submitted
                self._routine = max(self._rested, min(self._routine, now + span / _REVISIONS_PER_WINDOW))
        planner.make_way(released, now)
        overfull: dict[Pool, float] = {}
        for claim, ask, choice in zip(waiting, asks, planner.choose(asks, now), strict=True):
            claim.slot = choice.slot
            if not choice.because:
                self.adopt(claim, choice.start)
            self._decided(claim, choice, now)
            for pool in choice.overfull:
                overfull[pool] = max(overfull.get(pool, now), ask.window.latest)
        if overfull:
            self._clear_ahead(overfull, now)

    def _clear_ahead(self, overfull: dict[Pool, float], now: float) -> None:
        """A unit that found no room takes what comes free, so those with earlier limits go with it."""
        for claim in self.claims.values():
            pool = claim.slot and not claim.is_released and claim.slot.option.pool
            if pool and claim.tightest.window.latest <= overfull.get(pool, -math.inf):
                self._decided(claim, Choice(now, "more work is waiting than its window has room for"), now)

    def _give_back(self, claim: Claim) -> None:
        if claim.slot and self._planner and not claim.is_released:
            self._planner.give_back(claim.slot)
        claim.slot = None


def _stands(entry: tuple[float, int, Claim]) -> bool:
    start, _, claim = entry
    return claim.start == start and bool(claim.wishes) and not claim.is_released
