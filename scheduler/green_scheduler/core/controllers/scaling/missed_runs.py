"""What becomes of the runs of a CronJob that are due while it sleeps.

When a CronJob is resumed, Kubernetes starts the last run that it missed, and drops the earlier ones. It drops
that one too if it is more than `startingDeadlineSeconds` old. So a job of 02:00 runs at 08:00 or never,
by a field that its owner may not have thought about. We leave the choice to that field, and say what it is.
"""

import math
from functools import lru_cache

from green_api.resources.carbon_aware_scaler import WorkloadNote
from green_api.resources.windows import Window
from green_api.times import format_time
from green_scheduler.core.model import hours
from green_scheduler.core.model.cron import Cron
from green_scheduler.core.model.series import DAY
from green_scheduler.core.model.target import Ref, Schedule

# A CronJob counts as never running if it loses the runs of so many nights, with no run between them.
_NIGHTS = 16
_HORIZON_SECONDS = 2 * 366 * DAY


def missed_runs(
    ref: Ref, schedule: Schedule, awake: tuple[Window, ...], night: hours.Span, now: float
) -> WorkloadNote | None:
    """Returns what its owner should know, if anything. `night` is the present sleep, or else the next."""
    cron, deadline, last_run = schedule
    if night.end == math.inf:
        return None
    if deadline < math.inf and _never_runs(cron, deadline, awake, now // DAY * DAY):
        message = (
            f"{ref} never runs: it is due only while it sleeps, and its startingDeadlineSeconds are over"
            " by the time that it wakes."
        )
        return WorkloadNote(workload=str(ref), reason="NeverRuns", message=message)
    missed = cron.next_run(max(night.start - 1, last_run, night.end - deadline))
    if missed is None or missed >= night.end or cron.next_run(night.end - 1) == night.end:
        return None
    message = f"{ref} is due while it sleeps, so it runs once when it wakes at {format_time(night.end)}."
    return WorkloadNote(workload=str(ref), reason="RunsLate", message=message)


@lru_cache(maxsize=16_384)
def _never_runs(cron: Cron, deadline: float, awake: tuple[Window, ...], since: float) -> bool:
    after = since
    for _ in range(_NIGHTS):
        if (run := cron.next_run(after)) is None or run > since + _HORIZON_SECONDS:
            return after > since
        # A run starts if it is due in the waking hours, or so shortly before them that it is not too late.
        if run >= (earliest := hours.next_span(awake, run).start - deadline):
            return False
        after = max(run, min(earliest - 1, run + 7 * DAY))
    return True
