"""How many of something each row holds."""

from collections.abc import Hashable
from typing import TypeVar

import numpy as np

from green_scheduler.core.cluster.columns import Column, Ints, Table

K = TypeVar("K", bound=Hashable)

# There can be a tally for every workload, so only the widespread ones get a whole column.
_DENSE_FROM = 64


def adjust(counts: dict[K, int], key: K, change: int) -> int:
    """Add to a count, and keep none that is zero."""
    if count := counts.get(key, 0) + change:
        counts[key] = count
    else:
        del counts[key]
    return count


class Tally:
    __slots__ = ("_dense", "_table", "by_row")

    def __init__(self, table: Table) -> None:
        self._table = table
        self._dense: Column[np.int32] | None = None
        self.by_row: dict[int, int] = {}

    def __bool__(self) -> bool:
        return bool(self.by_row)

    def add(self, row: int, change: int) -> None:
        count = adjust(self.by_row, row, change)
        if self._dense:
            self._dense.values[row] = count

    def counts(self) -> Ints:
        """Callers must not change the result."""
        if self._dense:
            return self._dense.values
        if len(self.by_row) >= _DENSE_FROM:
            self._dense = self._table.column(np.int32)
        counts = self._dense.values if self._dense else np.zeros(self._table.size, np.int32)
        counts[list(self.by_row)] = list(self.by_row.values())
        return counts


class Tallies(dict[K, Tally]):
    """A tally for each key that some row holds."""

    def __init__(self, table: Table) -> None:
        super().__init__()
        self._table = table

    def add(self, key: K, row: int, change: int) -> None:
        if key not in self:
            self[key] = Tally(self._table)
        self[key].add(row, change)
        if not self[key]:
            del self[key]
