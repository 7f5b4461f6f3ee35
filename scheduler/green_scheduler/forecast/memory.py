"""All that we remember of one zone, and the form in which it is stored."""

from typing import NamedTuple, Self

import msgspec
import numpy as np

from green_scheduler.core.model.series import Series
from green_scheduler.forecast.accuracy import Accuracy
from green_scheduler.forecast.history import MAX_FORECAST_STEPS, MAX_RECENT_STEPS, History, Track

_GAP = -1


class _Steps(msgspec.Struct):
    """In thousandths, and with lengths in place of times, because those compress well."""

    start: int
    lengths: list[int]
    values: list[int]

    def __post_init__(self) -> None:
        if len(self.lengths) != len(self.values):
            raise ValueError("a series is damaged")

    @classmethod
    def of(cls, series: Series, most: int | None = None) -> Self:
        edges = np.rint(series.edges * 1000).astype(np.int64)
        values = np.nan_to_num(np.rint(series.values * 1000), nan=_GAP).astype(np.int64)
        return cls(int(edges[0]), np.diff(edges)[:most].tolist(), values[:most].tolist())

    def series(self) -> Series:
        values = np.array(self.values, np.float64)
        edges = np.cumsum([self.start, *self.lengths]) / 1000
        return Series(edges, np.where(values == _GAP, np.nan, values / 1000))


class Packed(msgspec.Struct):
    meaning: str
    intensity: tuple[_Steps, _Steps]
    renewable: tuple[_Steps, _Steps]
    on_record: _Steps
    error_seconds: float
    seconds: float
    unused_since: float | None = None  # when its zone was deleted, or given another source


class Memory(NamedTuple):
    meaning: str  # which grid, and which kind of intensity
    history: History = History()
    accuracy: Accuracy = Accuracy()

    def packed(self, unused_since: float | None = None) -> Packed:
        intensity, renewable = (
            (_Steps.of(track.actual), _Steps.of(track.forecast, MAX_FORECAST_STEPS)) for track in self.history
        )
        on_record, error_seconds, seconds = self.accuracy
        return Packed(
            self.meaning,
            intensity,
            renewable,
            _Steps.of(on_record, MAX_RECENT_STEPS),
            error_seconds,
            seconds,
            unused_since,
        )

    @classmethod
    def unpacked(cls, packed: Packed) -> Self:
        tracks = (packed.intensity, packed.renewable)
        return cls(
            packed.meaning,
            History(*(Track(actual.series(), forecast.series()) for actual, forecast in tracks)),
            Accuracy(packed.on_record.series(), packed.error_seconds, packed.seconds),
        )
