"""The source `fixed`: one intensity for all time."""

from green_api.resources.grid_zone import FixedSource
from green_scheduler.core.model.series import Series
from green_scheduler.forecast.history import Answer, Track
from green_scheduler.grid.source import Constant, Source, SourceContext


def create(spec: FixedSource, context: SourceContext) -> Source:
    return Constant(Answer(Track(Series.constant(spec.grams_per_kwh))))
