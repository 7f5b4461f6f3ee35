"""What Azure's carbon intensity exporter writes: the Carbon Aware SDK's points, as a JSON list."""

import re

import msgspec

from green_scheduler.core.model.series import Series, is_empty
from green_scheduler.grid.carbon_aware_sdk import Point, series_of
from green_scheduler.grid.source import SourceError

KEY = "data"
_JSON_LIST = re.compile(rb"\s*(\[\s*[]{\[]|null\s*$)")


class _Point(Point):
    value: float | None = 0  # Go leaves out a zero


def wrote(data: bytes) -> bool:
    return _JSON_LIST.match(data) is not None


def series(data: bytes) -> Series:
    try:
        found = series_of(msgspec.json.decode(data, type=list[_Point] | None) or [])
    except (ValueError, RecursionError) as error:
        raise SourceError("Unreadable", f"it is not the exporter's list of points: {error}") from None
    if is_empty(found):
        raise SourceError("NoData", "it has no points")
    return found
