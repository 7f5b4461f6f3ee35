"""One pod's running figures, from its Binding until its end is settled."""

import math

from msgspec import Struct, field

from green_api.readings import PodReading
from green_scheduler.core.controllers.accounting.figures import Figures
from green_scheduler.core.controllers.accounting.totals import Group

# A pod that its agent has not listed after this long is estimated, and not taken to use nothing.
_UNLISTED_SECONDS = 10.0
_NEARLY_ZERO_GRAMS_PER_KWH = 10.0


class Account(Struct, array_like=True, gc=False):
    """This is stored."""

    uid: str
    key: str
    group: Group
    requested_cpus: float
    gpus: float  # the cards that it holds; a slice or a turn is a fraction
    busy_cpus: float  # as last known: from its agent, the metrics API or its requests
    usage_origin: str = "requests"
    unaccounted_seconds: float = 0.0  # of its run, which its figures lack
    since: float = math.inf
    ended: float = math.inf
    delay: float = 0.0  # how long it waited for a cleaner hour
    has_baseline: bool = True  # whether the intensity was known for the time at which it would have run
    mean_over_own: float | None = None  # the grams of its work on the mean node that fitted, over its own
    cpu_counter: float | None = 0.0  # at the last reading; None if time has been estimated since
    gpu_counter: float | None = 0.0
    figures: Figures = field(default_factory=Figures)
    placed_cost: float = math.inf  # its node's PUE times intensity, in g/kWh, when `mean_over_own` was taken

    def saving_by_place(self, grams_per_joule: float) -> float:
        """In grams for each active joule, while its own node emits `grams_per_joule`.

        The other nodes are taken to rise and fall with its own. A grid near zero is no guide to them, as 1 g
        that becomes 50 would multiply the saving by 50. There the saving stays as it was at the Binding.
        """
        if self.placed_cost < _NEARLY_ZERO_GRAMS_PER_KWH:
            grams_per_joule = self.placed_cost / 3.6e6
        return grams_per_joule * (self.mean_over_own - 1) if self.mean_over_own else 0.0

    def read(
        self, report: PodReading | None, start: float, now: float, scale: float, cpus: float, same_epoch: bool
    ) -> "Usage":
        """`scale` turns our seconds into the agent's."""
        start, end = self._span(start, now)
        seconds = (end - start) * scale
        if report is None or (counter := report.cpu_seconds) is None:
            if self.cpu_counter == 0 and now < self.since + _UNLISTED_SECONDS and now < self.ended:
                return Usage(self, start, end, 0, is_measured=True, gpu_joules=0)  # a later reading has it
            self.cpu_counter = self.gpu_counter = None
            return Usage(self, start, end, self.busy_cpus * seconds, is_measured=False, gpu_joules=None)
        before, self.cpu_counter = self.cpu_counter, counter
        drawn_before, self.gpu_counter, drawn = self.gpu_counter, report.gpu_energy_joules, None
        if same_epoch and drawn_before is not None and self.gpu_counter is not None:
            drawn = max(self.gpu_counter - drawn_before, 0)
        if before is None or not 0 <= counter - before <= cpus * (seconds + 2 * _UNLISTED_SECONDS):
            if before is None and self.usage_origin == "requests" and now > self.since + 1:
                self.busy_cpus = min(counter / (now - self.since), cpus)
            return Usage(self, start, end, self.busy_cpus * seconds, is_measured=False, gpu_joules=drawn)
        if seconds >= 0.5:
            self.busy_cpus = min((counter - before) / seconds, cpus)
        self.usage_origin = "the agent"
        return Usage(self, start, end, counter - before, is_measured=True, gpu_joules=drawn)

    def guess(self, start: float, now: float) -> "Usage":
        start, end = self._span(start, now)
        self.cpu_counter = self.gpu_counter = None
        return Usage(self, start, end, self.busy_cpus * (end - start), is_measured=False, gpu_joules=None)

    def miss(self, start: float, now: float) -> None:
        start, end = self._span(start, now)
        self.cpu_counter = self.gpu_counter = None
        self.unaccounted_seconds += end - start

    def _span(self, start: float, end: float) -> tuple[float, float]:
        if self.since <= start <= end <= self.ended:  # as for nearly every pod at every reading
            return start, end
        first = min(max(start, self.since), end)
        return first, max(min(end, self.ended), first)


class Usage(Struct, gc=False):
    """What a pod used in the part of an interval in which it had its node."""

    account: Account
    start: float
    end: float
    cpu_seconds: float
    is_measured: bool
    gpu_joules: float | None  # None if not measured
