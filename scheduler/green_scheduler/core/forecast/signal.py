"""All that is known of one grid."""

from typing import NamedTuple

from green_scheduler.core.forecast.series import Series


class Signal(NamedTuple):
    """Each series runs from the past, through the present, to the end of its forecast."""

    intensity: Series
    renewable: Series | None = None  # in percent
    marginal: bool = False  # it may steer decisions, but is no footprint, and no match for an average
