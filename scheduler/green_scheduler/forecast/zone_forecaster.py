"""Turns the answers of one zone's source into its signal."""

from typing import NamedTuple

from green_api.resources.grid_source import Source
from green_scheduler.core.model.series import Signal, are_equal, between, is_empty, known_seconds
from green_scheduler.forecast.history import Answer
from green_scheduler.forecast.memory import Memory
from green_scheduler.forecast.projection import Projection, Projector


class ZoneForecast(NamedTuple):
    """A zone as of one moment. It must be reviewed when it expires."""

    memory: Memory
    marginal: bool = False
    intensity: Projection = Projection()
    renewable: Projection = Projection()
    history_seconds: float = 0.0

    @property
    def signal(self) -> Signal | None:
        intensity, renewable = self.intensity.series, self.renewable.series
        if is_empty(intensity):
            return None
        return Signal(intensity, None if is_empty(renewable) else renewable, self.marginal)

    @property
    def expires(self) -> float:
        return min(self.intensity.expires, self.renewable.expires)

    def has_signal_of(self, other: "ZoneForecast") -> bool:
        return (
            self.marginal == other.marginal
            and are_equal(self.intensity.series, other.intensity.series)
            and are_equal(self.renewable.series, other.renewable.series)
        )


class ZoneForecaster:
    def __init__(self, source: Source, memory: Memory) -> None:
        self._source = source
        self._memory = memory
        may_lag = source.config_map is None
        self._intensity, self._renewable = Projector(may_lag), Projector(may_lag)

    def review(self, now: float, answer: Answer | None = None) -> ZoneForecast:
        meaning, history, accuracy = self._memory
        if answer:
            if self._source.fixed:  # it has no history, and needs no forecast
                return ZoneForecast(self._memory, intensity=Projection(answer.intensity.actual))
            history = history.merged(answer, now)
            accuracy = accuracy.judged(history.intensity.actual, now)
        intensity = self._intensity.project(history.intensity, now)
        renewable = self._renewable.project(history.renewable, now)
        if until := intensity.forecast_until(now):
            accuracy = accuracy.expecting(between(intensity.series, now, until), now)
        self._memory = Memory(meaning, history, accuracy)
        history_seconds = float(known_seconds(between(intensity.stated, end=now)).sum())
        return ZoneForecast(self._memory, self._source.is_marginal, intensity, renewable, history_seconds)
