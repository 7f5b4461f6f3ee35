"""The source `fixed`: one intensity for all time."""

from green_api.resources.grid_source import FixedSource
from green_scheduler.core.model.series import Series
from green_scheduler.forecast.history import Answer, Track
from green_scheduler.grid.source import Publish, Source, SourceContext


def create(spec: FixedSource, context: SourceContext) -> Source:
    return Fixed(spec)


class Fixed:
    def __init__(self, spec: FixedSource) -> None:
        self._spec = spec

    async def follow(self, publish: Publish) -> None:
        publish(Answer(Track(Series.constant(self._spec.grams_per_kwh))))
