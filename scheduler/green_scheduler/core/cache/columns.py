"""Arrays with one entry for each node's row, which grow as nodes are added."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from green_scheduler.core.model.node import Ints, Mask

S = TypeVar("S", bound=np.generic)
V = TypeVar("V", bound=Hashable)

_GROWTH = 64


class Table:
    """Keeps all its columns the same length."""

    def __init__(self) -> None:
        self.size = _GROWTH
        self._columns: WeakSet[Column[Any]] = WeakSet()

    def column(self, dtype: type[S], fill: float = 0) -> "Column[S]":
        column = Column(np.full(self.size, fill, dtype), fill)
        self._columns.add(column)
        return column

    def grow(self) -> None:
        self.size += _GROWTH
        for column in self._columns:
            column.values = np.append(column.values, np.full(_GROWTH, column.fill, column.values.dtype))

    def mask(self, fill: bool = False) -> Mask:
        return np.ones(self.size, np.bool_) if fill else np.zeros(self.size, np.bool_)


class Column(Generic[S]):
    def __init__(self, values: NDArray[S], fill: float) -> None:
        self.values = values
        self.fill = fill


class Categories(Generic[V]):
    """A column of repeating values, kept as small codes. Code 0 is a row with no value."""

    def __init__(self, table: Table) -> None:
        self._column = table.column(np.intp)
        self._uses = [0]
        self._unused: list[int] = []
        self._values: list[V | None] = [None]
        self.code_of: dict[V, int] = {}

    @property
    def codes(self) -> NDArray[np.intp]:
        return self._column.values

    @property
    def code_count(self) -> int:
        return len(self._values)

    def set(self, row: int, value: V | None) -> None:
        old = int(self.codes[row])
        if (previous := self._values[old]) == value:
            return
        if previous is not None:
            self._uses[old] -= 1
            if not self._uses[old]:
                del self.code_of[previous]
                self._unused.append(old)
        self.codes[row] = 0 if value is None else self._use(value)

    def _use(self, value: V) -> int:
        if value not in self.code_of:
            if not self._unused:
                self._unused.append(len(self._values))
                self._values.append(None)
                self._uses.append(0)
            code = self.code_of[value] = self._unused.pop()
            self._values[code] = value
        self._uses[self.code_of[value]] += 1
        return self.code_of[value]

    def among(self, values: Iterable[V]) -> Mask:
        wanted = np.zeros(self.code_count, np.bool_)
        wanted[[self.code_of[value] for value in values if value in self.code_of]] = True
        return wanted[self.codes]

    def where(self, holds: Callable[[V], bool]) -> Mask:
        """The rows whose value passes the test. The test runs once for each distinct value."""
        return self.among(filter(holds, self.code_of))


K = TypeVar("K", bound=Hashable)

# There can be a tally for every workload, so only one that spans this many nodes keeps a whole column.
_DENSE_FROM = 64


def adjust(counts: dict[K, int], key: K, change: int) -> int:
    """Adds to a count and returns it. A count that reaches zero is removed."""
    if count := counts.get(key, 0) + change:
        counts[key] = count
    else:
        del counts[key]
    return count


class Counters(dict[K, dict[V, int]]):
    """A count of each item under each key, in order of arrival. A key goes with its last item."""

    def add(self, key: K, item: V, change: int) -> None:
        if key not in self:
            self[key] = {}
        if not adjust(self[key], item, change) and not self[key]:
            del self[key]


class Tally:
    """How many of something each node holds, such as the pods that match one selector."""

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
        """The count for each row. Callers must not change the result."""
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
