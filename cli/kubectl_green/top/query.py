"""What is asked for. This is light enough for `--help`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeVar

from green_api.errors import SetupError

T = TypeVar("T")

MAX_ROWS = 5000


class SortBy(StrEnum):
    NAME = "name"
    CPU = "cpu"
    POWER = "power"
    TEMPERATURE = "temperature"


@dataclass(frozen=True)
class Query:
    name: str | None = None
    labels: str = ""
    sort_by: SortBy = SortBy.NAME
    limit: int = 100

    def __post_init__(self) -> None:
        if not 1 <= self.limit <= MAX_ROWS:
            raise SetupError(f"--limit {self.limit} is not from 1 to {MAX_ROWS}")
        if self.name is not None and self.labels:
            raise SetupError("give a name or --selector, not both")

    def ordered(self, rows: Iterable[T], figures: Callable[[T], dict[SortBy, float | None]]) -> list[T]:
        """The highest first and the unknown last. The rows come in order of name."""

        def rank(row: T) -> tuple[bool, float]:
            figure = figures(row).get(self.sort_by)
            return figure is None, -(figure or 0)

        return sorted(rows, key=rank)

    def cut_note(self, plural: str) -> str:
        return f"Only the first {self.limit:,} {plural} by name were read. Choose with -l, or raise --limit."
