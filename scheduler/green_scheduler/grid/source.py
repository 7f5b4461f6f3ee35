"""What a source of carbon data is."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from green_scheduler.core.forecast.series import Series


class Fault(NamedTuple):
    """Why a source has no new data. It goes into the GridZone's Ready condition."""

    reason: str
    message: str


Publish = Callable[[Series | Fault], None]


class Source(Protocol):
    async def follow(self, publish: Publish) -> None:
        """Publish the series, and again whenever it changes, until cancelled or nothing can change."""
