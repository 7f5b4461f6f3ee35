"""A forecast learned from a zone's own history."""

import numpy as np

from green_scheduler.core.forecast.series import Series

_HOUR = 3600.0
_DAY = 24 * _HOUR
_REACH = 72 * _HOUR


class Forecaster:
    """One for each zone and quantity."""

    def extend(self, known: Series, now: float) -> Series:
        """`known`, followed by hourly steps to about 72 hours past `now`."""
        end = float(known.edges[-1])
        if known.at(now) is None or end >= now + _REACH:
            return known
        starts = np.arange(end, now + _REACH, _HOUR)
        last_day = [known.mean(end - _DAY + hour * _HOUR, _HOUR) for hour in range(24)]
        if None in last_day:
            return known
        values = np.resize(np.array(last_day, np.float64), len(starts))
        return Series(np.append(known.edges, starts + _HOUR), np.append(known.values, values))
