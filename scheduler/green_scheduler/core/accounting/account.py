"""One pod's running figures, from its Binding until its end is settled."""

import math

from msgspec import Struct, field

from green_api.readings import PodReading
from green_scheduler.core.accounting.figures import Figures
from green_scheduler.core.accounting.shares import Use
from green_scheduler.core.accounting.totals import Group

# A pod that its agent has not listed after this long is estimated, and not taken to use nothing.
_UNLISTED_SECONDS = 10.0


class Account(Struct, array_like=True, gc=False):
    """This is stored."""

    uid: str
    key: str
    group: Group
    requested_cpus: float
    gpus: int
    busy_cpus: float  # as last known: from its agent, the metrics API or its requests
    usage_origin: str = "requests"
    has_receipt: bool = False
    since: float = math.inf
    ended: float = math.inf
    delay: float = 0.0  # how long it waited for a cleaner hour
    has_baseline: bool = True  # whether the intensity was known for the time at which it would have run
    mean_over_own: float | None = None  # the grams of its work on the mean node that fitted, over its own
    cpu_counter: float | None = 0.0  # at the last reading; None if time has been estimated since
    gpu_counter: float | None = 0.0
    figures: Figures = field(default_factory=Figures)

    def span(self, start: float, end: float) -> tuple[float, float]:
        """The part of an interval in which it had its node."""
        first = min(max(start, self.since), end)
        return first, max(min(end, self.ended), first)

    def read(
        self, report: PodReading | None, seconds: float, now: float, same_epoch: bool
    ) -> tuple[Use, bool]:
        """What it used in so many seconds of its own, and whether the CPU time is measured."""
        requested = self.requested_cpus * seconds
        if report is None or (counter := report.cpu_seconds) is None:
            if self.cpu_counter == 0 and now < self.since + _UNLISTED_SECONDS and now < self.ended:
                return Use(0, requested, 0), True  # its counter will hold this time too
            self.cpu_counter = None
            return Use(self.busy_cpus * seconds, requested, 0), False
        before, self.cpu_counter = self.cpu_counter, counter
        drawn_before, self.gpu_counter = self.gpu_counter, report.gpu_energy_joules or 0.0
        drawn = max(self.gpu_counter - drawn_before, 0) if same_epoch and drawn_before is not None else 0
        if before is None or counter < before:
            if before is None and self.usage_origin == "requests" and now > self.since + 1:
                self.busy_cpus = counter / (now - self.since)
            return Use(self.busy_cpus * seconds, requested, drawn), False
        if seconds >= 0.5:
            self.busy_cpus = (counter - before) / seconds
        self.usage_origin = "the agent"
        return Use(counter - before, requested, drawn), True

    def guess(self, seconds: float) -> Use:
        self.cpu_counter = self.gpu_counter = None
        return Use(self.busy_cpus * seconds, self.requested_cpus * seconds, 0)
