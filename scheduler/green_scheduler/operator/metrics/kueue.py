"""The metrics of Kueue's Workloads. The gauges are read from the leader's engine at each scrape."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import get_args

from prometheus_client import REGISTRY, Counter
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from green_scheduler.core.model.kueue import HeldBy, WorkloadHold

_PREFIX = "green_scheduler_kueue_"

WRITES = Counter(
    _PREFIX + "writes", "Changes to Kueue's Workloads: each Plan, Gate, Check and Dispatch.", ["write"]
)


class KueueMetrics(Collector):
    def __init__(self) -> None:
        # Gives the state of the watches, and the holds. None unless this replica leads.
        self.read: Callable[[], tuple[str, Sequence[WorkloadHold]]] | None = None

    def collect(self) -> Iterator[GaugeMetricFamily]:
        state = GaugeMetricFamily(
            _PREFIX + "state",
            "1 for whether Kueue is Absent, Followed, at an OtherVersion, Forbidden to us or Failing.",
            labels=["state"],
        )
        held = GaugeMetricFamily(
            _PREFIX + "held_workloads",
            "Workloads that wait at our Gate or Check, or that Dispatch has not offered to every cluster.",
            labels=["held_by"],
        )
        overdue = GaugeMetricFamily(
            _PREFIX + "overdue_workloads",
            "Those that should have moved on over a minute ago.",
            labels=["held_by"],
        )
        if self.read:
            (found, holds), now = self.read(), time.time()
            state.add_metric([found], 1)
            for by in get_args(HeldBy) if found != "Absent" else ():
                held.add_metric([by], sum(each.by == by for each in holds))
                overdue.add_metric([by], sum(each.by == by and each.is_overdue(now) for each in holds))
        yield from (state, held, overdue)


KUEUE = KueueMetrics()
REGISTRY.register(KUEUE)
