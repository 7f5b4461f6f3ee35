"""Which of a pool's devices pass a CEL selector. It runs once for all the devices that look alike to it."""

from collections.abc import Hashable
from typing import NamedTuple

from green_scheduler.core.model.devices import Device
from green_scheduler.core.plugins.devices.inventory import DevicePool, Inventory
from green_scheduler.core.plugins.devices.search import positions

_MAX_RESULTS = 1024  # that a selector keeps by its input


class OutOfWorkError(Exception):
    """The allowance is spent. What has been worked out is kept, so the next turn goes on from there."""


class Allowance:
    """How much work may be done in one turn. The engine has no clock, so a unit stands for about 10 µs."""

    def __init__(self, units: float) -> None:
        self.units = units
        self.spent = 0

    def spend(self, units: int) -> None:
        """Allows any amount while something is left, so that each turn gets somewhere."""
        if self.spent >= self.units:
            raise OutOfWorkError
        self.spent += units


class _Results(NamedTuple):
    asked: int = 0
    passing: int = 0
    erring: int = 0


class Selector:
    def __init__(self, expression: str, inventory: Inventory) -> None:
        from green_scheduler.core.plugins.devices import cel

        self._inventory = inventory
        self._by_input: dict[Hashable, bool | str] = {}
        self._by_pool: dict[int, _Results] = {}
        self.unsupported = ""  # why we cannot evaluate it
        try:
            self._program = cel.Program(expression)
        except cel.UnsupportedSelectorError as error:
            self.unsupported = str(error)

    def select(self, pool: DevicePool, among: int, allowance: Allowance) -> tuple[int, int]:
        """Returns those of the devices that pass, and those on which it fails with an error."""
        asked, passing, erring = self._by_pool.get(pool.serial, _Results())
        if new := among & ~asked:
            if len(self._by_pool) > 2 * self._inventory.pool_count:  # Most are of pools that are gone.
                self._by_pool.clear()
            try:
                for position in positions(new):
                    result = self.result(pool.devices[position], allowance)
                    asked |= 1 << position
                    passing |= (result is True) << position
                    erring |= isinstance(result, str) << position
            finally:
                self._by_pool[pool.serial] = _Results(asked, passing, erring)
        return passing & among, erring & among

    def result(self, device: Device, allowance: Allowance) -> bool | str:
        """Whether the device passes, or else the text of an error."""
        if (result := self._by_input.get(key := self._program.input_of(device))) is None:
            allowance.spend(self._program.work)
            if len(self._by_input) == _MAX_RESULTS:
                self._by_input.clear()
            result = self._by_input[key] = self._program.run(device)
        return result
