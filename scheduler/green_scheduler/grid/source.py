"""What a source of carbon data is."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from green_scheduler.forecast.history import Answer


class Fault(NamedTuple):
    """Why a source has no new data. It goes into the GridZone's Ready condition."""

    reason: str
    message: str


class SourceError(Exception):
    """A fault on its way to be published. Its words hold no secret."""

    def __init__(self, reason: str, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.fault = Fault(reason, message)
        self.status = status


Publish = Callable[[Answer | Fault], None]


class Source(Protocol):
    async def follow(self, publish: Publish) -> None:
        """Publish each answer or fault, until cancelled or nothing can change."""
