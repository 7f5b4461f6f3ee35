"""Turns the answers of one zone's source into its signal."""

from green_api.resources.grid_source import Source
from green_scheduler.core.forecast.history import Answer
from green_scheduler.core.forecast.memory import Memory
from green_scheduler.core.forecast.projection import Projection, Projector
from green_scheduler.core.forecast.signal import Signal
from green_scheduler.core.forecast.splice import are_equal, between, is_empty, known_seconds


class Chronicle:
    """Call `review` after each `hear`, and again at `expires`."""

    def __init__(self, source: Source, memory: Memory) -> None:
        self.memory = memory
        self.intensity = self.renewable = Projection()
        self.history_seconds = 0.0
        self._source = source
        may_lag = source.config_map is None
        self._projectors = Projector(may_lag), Projector(may_lag)

    @property
    def signal(self) -> Signal | None:
        intensity, renewable = self.intensity.series, self.renewable.series
        if is_empty(intensity):
            return None
        return Signal(intensity, None if is_empty(renewable) else renewable, self._source.is_marginal)

    @property
    def expires(self) -> float:
        return min(self.intensity.expires, self.renewable.expires)

    def hear(self, answer: Answer, now: float) -> None:
        if self._source.fixed:  # it has no history, and needs no forecast
            self.intensity = Projection(answer.intensity.actual)
            return
        history = self.memory.history.merged(answer, now)
        accuracy = self.memory.accuracy.judged(history.intensity.actual, now)
        self.memory = self.memory._replace(history=history, accuracy=accuracy)

    def review(self, now: float) -> None:
        if self._source.fixed:
            return
        self.intensity, self.renewable = (
            projector.project(track, now)
            for projector, track in zip(self._projectors, self.memory.history, strict=True)
        )
        self.history_seconds = float(known_seconds(between(self.intensity.stated, end=now)).sum())
        if until := self.intensity.forecast_until(now):
            accuracy = self.memory.accuracy.expecting(between(self.intensity.series, end=until), now)
            self.memory = self.memory._replace(accuracy=accuracy)


def is_same_signal(one: Signal | None, other: Signal | None) -> bool:
    if one is None or other is None:
        return one is other
    if one.renewable and other.renewable:
        is_same_share = are_equal(one.renewable, other.renewable)
    else:
        is_same_share = one.renewable is other.renewable
    return is_same_share and one.marginal == other.marginal and are_equal(one.intensity, other.intensity)
