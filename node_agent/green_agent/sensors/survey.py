"""Finding a sensor's files costs far more than reading them, so what was found is kept for a while."""

import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_SHORTEST_SECONDS = 0.5
_MAX_SECONDS = 120.0


class Survey(Generic[T]):
    """Searches again when a cheap sign changes, and then ever more rarely, since devices appear in stages."""

    def __init__(self, search: Callable[[], T]) -> None:
        self._search = search
        self._sign: object = None
        self._pause = _SHORTEST_SECONDS
        self._expires = 0.0

    def current(self, sign: object) -> T:
        """`sign` is anything that changes along with what a search would find, such as a folder's listing."""
        now = time.monotonic()
        if sign != self._sign:
            self._sign, self._pause, self._expires = sign, _SHORTEST_SECONDS, 0.0
        if now >= self._expires:
            self._found = self._search()
            self._expires = now + self._pause
            self._pause = min(self._pause * 2, _MAX_SECONDS)
        return self._found
