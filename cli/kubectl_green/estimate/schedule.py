"""When a CronJob runs in a year, without stepping through half a million minutes."""

from collections.abc import Iterator
from datetime import datetime, time, timedelta
from functools import lru_cache

import numpy as np

from green_scheduler.core.model.arrays import Floats
from green_scheduler.core.model.cron import Cron
from green_scheduler.core.model.series import DAY

YEAR = 365 * DAY
# The controller looks no more often than this.
_SHORTEST_SECONDS = 10.0


@lru_cache(maxsize=4096)
def year_of_runs(cron: Cron | None, start: float) -> Floats:
    """Empty if the schedule cannot be read."""
    if cron is None or (first := cron.next_run(start)) is None:
        return np.zeros(0)
    if "@every" in cron.schedule:
        return np.arange(start, start + YEAR, max(first - start, _SHORTEST_SECONDS))
    runs = np.concatenate([np.zeros(0), *_days(cron, start)])
    return runs[(start <= runs) & (runs < start + YEAR)]


def _days(cron: Cron, start: float) -> Iterator[Floats]:
    """All days on which it runs are alike, but for the two on which the clocks change."""
    times_by_length: dict[float, Floats] = {}
    after = start
    while (run := cron.next_run(after - 1)) and run < start + YEAR:
        day = datetime.combine(datetime.fromtimestamp(run, cron.zone), time(), cron.zone)
        midnight, after = day.timestamp(), (day + timedelta(days=1)).timestamp()
        if after - midnight not in times_by_length:
            times_by_length[after - midnight] = np.fromiter(_between(cron, midnight, after), float) - midnight
        yield midnight + times_by_length[after - midnight]


def _between(cron: Cron, start: float, end: float) -> Iterator[float]:
    last = start - 1
    while (run := cron.next_run(last)) and last < run < end:
        yield (last := run)
