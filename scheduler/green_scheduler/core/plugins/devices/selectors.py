"""Which of a pool's devices pass a CEL selector. It runs once for all the devices that look alike to it."""

from collections.abc import Hashable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from green_scheduler.core.model.devices import Device
from green_scheduler.core.plugins.devices.inventory import DevicePool, Inventory
from green_scheduler.core.plugins.devices.search import positions

if TYPE_CHECKING:
    from green_scheduler.core.plugins.devices.cel import Program

_MAX_RESULTS = 1024  # that a selector keeps by its input


class OutOfWorkError(Exception):
    """The allowance is spent. What has been worked out is kept, so the next turn goes on from there."""


class Allowance:
    """How much work may be done in one turn. The engine has no clock, so a unit stands for about 10 µs."""

    def __init__(self, units: float, *, is_strict: bool = False) -> None:
        self.units = units
        self.spent = 0
        self._is_strict = is_strict

    def spend(self, units: int) -> None:
        """Unless strict, it allows any amount while something is left, so that a turn gets somewhere."""
        if self.spent + (units if self._is_strict else 1) > self.units:
            raise OutOfWorkError
        self.spent += units


class _Results(NamedTuple):
    asked: int = 0
    passing: int = 0
    erring: int = 0


_shared_results = lru_cache(maxsize=1024)(_Results)  # Most pools have equal ones, which then take no memory.


class Selector:
    _program: "Program"

    def __init__(self, expression: str, inventory: Inventory) -> None:
        self._expression, self._inventory = expression, inventory
        self._by_input: dict[Hashable, bool | str] = {}
        self._by_pool: dict[int, _Results] = {}
        self._unsupported: str | None = None

    def compile(self, allowance: Allowance) -> str:
        """Must come first. Returns why we cannot evaluate the selector, or nothing if we can."""
        if self._unsupported is None:
            from green_scheduler.core.plugins.devices import cel

            allowance.spend(10 + len(self._expression) // 5)
            try:
                self._program, self._unsupported = cel.Program(self._expression), ""
            except cel.UnsupportedSelectorError as error:
                self._unsupported = str(error)
        return self._unsupported

    def select(self, pool: DevicePool, among: int, allowance: Allowance) -> tuple[int, int]:
        """Returns those of the devices that pass, and those on which it fails with an error."""
        asked, passing, erring = self._by_pool.get(pool.serial, _Results())
        if new := among & ~asked:
            if len(self._by_pool) > 2 * self._inventory.pool_count:  # Most are of pools that are gone.
                self._by_pool.clear()
            allowance.spent += new.bit_count() // 4
            try:
                for position in positions(new):
                    result = self.result(pool.devices[position], allowance)
                    asked |= 1 << position
                    passing |= (result is True) << position
                    erring |= isinstance(result, str) << position
            finally:
                self._by_pool[pool.serial] = _shared_results(asked, passing, erring)
        return passing & among, erring & among

    def result(self, device: Device, allowance: Allowance) -> bool | str:
        """Whether the device passes, or else the text of an error."""
        if (result := self._by_input.get(key := self._program.input_of(device))) is None:
            allowance.spend(self._program.work)
            if len(self._by_input) == _MAX_RESULTS:
                self._by_input.clear()
            result = self._by_input[key] = self._program.run(device)
        return result
