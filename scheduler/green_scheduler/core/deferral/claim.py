"""Waiting pods that start as one: a pod alone, a Job's parallel pods, or a gang."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.timeline import Booking
from green_scheduler.core.deferral.options import Ask
from green_scheduler.core.deferral.timing import Timing
from green_scheduler.core.deferral.venues import Site, Venues
from green_scheduler.core.deferral.windows import Window
from green_scheduler.core.policy.settings import Patience, Settings


class Wish(NamedTuple):
    """One pod's part in a claim."""

    pod: Pod
    window: Window
    patience: Patience
    settings: Settings

    def ask(self, venues: Venues, claim: "Claim | None" = None) -> Ask:
        pod, window, patience, settings = self
        venue, cpus = venues.of(pod, settings), pod.shape.nominal_cpu / 1000
        if claim is None:
            return Ask(window, patience, venue, window.width, cpus, None, None, False)
        pods, is_inherited = max(len(claim.wishes), window.width), claim.ask is None
        return Ask(window, patience, venue, pods, cpus, claim.start, claim.booking, is_inherited)


@dataclass(eq=False, slots=True)
class Claim:
    key: Hashable
    start: float | None  # None until it is first planned
    wishes: dict[Pod, Wish] = field(default_factory=dict)
    ask: Ask | None = None  # what it was last planned for
    booking: Booking | None = None
    site: Site | None = None
    baseline: float | None = None  # the cost of starting at once, when it was first planned
    timing: Timing | None = None
    zoneless_since: float | None = None
    is_released: bool = False
    _tightest: Wish | None = None

    @property
    def tightest(self) -> Wish:
        if self._tightest is None:
            self._tightest = min(self.wishes.values(), key=lambda wish: wish.window.latest)
        return self._tightest

    def join(self, wish: Wish) -> bool:
        """Returns whether the plan may no longer suit."""
        before = self.wishes.get(wish.pod)
        if before == wish:
            return False
        self.wishes[wish.pod], self._tightest = wish, None
        ask = self.ask
        return (
            before is not None
            or ask is None
            or len(self.wishes) > ask.pods
            or wish.window.latest < ask.window.latest
        )

    def leave(self, pod: Pod) -> None:
        del self.wishes[pod]
        if self._tightest and self._tightest.pod is pod:
            self._tightest = None
