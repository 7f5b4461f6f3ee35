"""Waiting pods that start as one: a pod alone, a Job's parallel pods, or a gang."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from green_api.gpus import gpus_in
from green_scheduler.core.cache.timeline import Booking
from green_scheduler.core.controllers.deferral.options import Ask
from green_scheduler.core.controllers.deferral.venues import Site, SiteFinder
from green_scheduler.core.controllers.deferral.windows import Window
from green_scheduler.core.model.placement import Timing
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.settings import DeferralPolicy, Settings


class DeferralRequest(NamedTuple):
    """One pod's part in a claim."""

    pod: Pod
    window: Window
    patience: DeferralPolicy
    settings: Settings

    def ask(self, venues: SiteFinder) -> Ask:
        """For a pod that is planned alone, and has no plan yet."""
        venue = venues.of(self.pod, self.settings)
        return Ask(self.window, self.patience, venue, self.window.width, None, None, False)


@dataclass(eq=False, slots=True)
class DeferredGroup:
    key: Hashable
    start: float | None  # None until it is first planned
    wishes: dict[Pod, DeferralRequest] = field(default_factory=dict)
    ask: Ask | None = None  # what it was last planned for
    booking: Booking | None = None
    site: Site | None = None
    baseline: float | None = None  # the cost of starting at once, when it was first planned
    timing: Timing | None = None
    zoneless_since: float | None = None
    is_adopted: bool = False  # whether an earlier process first planned it
    is_released: bool = False
    _tightest: DeferralRequest | None = None
    _largest: DeferralRequest | None = None

    @property
    def tightest(self) -> DeferralRequest:
        if self._tightest is None:
            self._tightest = min(self.wishes.values(), key=lambda wish: wish.window.latest)
        return self._tightest

    def next_ask(self, venues: SiteFinder) -> Ask:
        """Every pod counts as the largest of them, so that a launcher cannot hide its workers' GPUs."""
        if self._largest is None:
            self._largest = max(self.wishes.values(), key=_largeness)
        _, window, patience, _ = self.tightest
        venue = venues.of(self._largest.pod, self._largest.settings)
        pods = max(len(self.wishes), window.width)
        # An earlier process has judged the plan that it left, by a baseline that we no longer know.
        baseline = math.inf if self.is_adopted else self.baseline
        return Ask(window, patience, venue, pods, self.start, self.booking, self.ask is None, baseline)

    def join(self, wish: DeferralRequest) -> bool:
        """Returns whether the plan may no longer suit."""
        before = self.wishes.get(wish.pod)
        if before == wish:
            return False
        self.wishes[wish.pod], self._tightest = wish, None
        is_larger = self._largest is not None and _largeness(wish) > _largeness(self._largest)
        if before or is_larger:
            self._largest = None
        ask = self.ask
        return (
            before is not None
            or is_larger
            or ask is None
            or len(self.wishes) > ask.pods
            or wish.window.latest < ask.window.latest
        )

    def leave(self, pod: Pod) -> None:
        del self.wishes[pod]
        if self._tightest and self._tightest.pod is pod:
            self._tightest = None
        if self._largest and self._largest.pod is pod:
            self._largest = None


def _largeness(wish: DeferralRequest) -> tuple[float, ...]:
    shape = wish.pod.shape
    return gpus_in(shape.requests), len(shape.requests), shape.nominal_cpu, shape.nominal_memory
