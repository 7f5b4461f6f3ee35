"""What is asked for. This is light enough for `--help`."""

from dataclasses import dataclass
from datetime import date
from enum import StrEnum

from green_api.errors import SetupError


class By(StrEnum):
    NAMESPACE = "namespace"
    WORKLOAD = "workload"
    TEAM = "team"
    DAY = "day"


class Output(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"
    YAML = "yaml"


@dataclass(frozen=True)
class Query:
    """Both days are included, and are in UTC."""

    by: By
    first: date | None = None
    last: date | None = None
    namespace: str | None = None

    def __post_init__(self) -> None:
        if self.first and self.last and self.first > self.last:
            raise SetupError(f"--from {self.first} is after --to {self.last}; swap them")

    def overlaps(self, first: date, last: date) -> bool:
        return first <= (self.last or date.max) and (self.first or date.min) <= last


def parse_day(flag: str, text: str | None) -> date | None:
    try:
        return None if text is None else date.fromisoformat(text)
    except ValueError:
        raise SetupError(f"{flag} {text!r} is not a date; write it as 2026-01-31") from None
