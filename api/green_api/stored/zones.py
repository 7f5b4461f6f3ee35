"""The stored form of a grid zone's history and of its forecasts' accuracy.

The scheduler keeps one `StoredZone` for each zone in a ConfigMap, as compressed MessagePack. Every later
version must be able to read it, so a field may be added with a default, but not renamed or removed.
"""

import msgspec

KIND = "history"  # as in the ConfigMap's name, `green-history-ZONE`
VERSION = 1
GAP = -1  # the value of a step that has no data


class StoredSeries(msgspec.Struct):
    """Steps in time, as whole numbers and with lengths in place of times, because those compress well."""

    start: int  # milliseconds since 1970
    lengths: list[int]  # milliseconds
    values: list[int]  # thousandths of a g/kWh or of a percent, or GAP

    def __post_init__(self) -> None:
        if len(self.lengths) != len(self.values):
            raise ValueError("a series is damaged")


class StoredZone(msgspec.Struct):
    meaning: str  # the `Source.meaning` of the source that gave this data
    intensity: tuple[StoredSeries, StoredSeries]  # the actual values, and the source's forecast
    renewable: tuple[StoredSeries, StoredSeries]
    on_record: StoredSeries  # the forecast that is yet to be compared with actual values
    error_seconds: float  # the sum of relative errors, each multiplied by how long it held
    seconds: float  # the time that this sum covers
    unused_since: float | None = None  # when the zone was deleted, or given another source
