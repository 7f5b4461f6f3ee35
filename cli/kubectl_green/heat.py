"""Groups a reading's CPUs into physical cores, and draws their heat and load as rows of bars."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
from msgspec import Struct
from rich.text import Text

from green_api.readings import Cpu, TemperatureScope
from green_scheduler.core.model.heat import COOL_CELSIUS, DEFAULT_CRITICAL_CELSIUS, heat

_BARS = "▁▂▃▄▅▆▇█"
_COLOURS = ("cyan", "cyan", "green", "green", "yellow", "yellow", "red", "red")
_UNKNOWN = Text("·", "dim")
_GROUP = 8

LEGEND = f"A bar is a core, from ▁ at {COOL_CELSIUS:.0f} °C to █ at its limit; · is unknown."


class Core(Struct, rename="camel"):
    package: int | None
    cpus: list[int]
    utilization: float | None
    temperature_celsius: float | None
    critical_celsius: float | None
    temperature_scope: TemperatureScope | None


def cores_of(cpus: Iterable[Cpu]) -> list[Core]:
    """Joins the threads of each core. They share its thermometer, and its load is their mean."""
    threads = defaultdict[int, list[Cpu]](list)
    for cpu in cpus:
        threads[min(cpu.siblings, default=cpu.id)].append(cpu)
    return [
        Core(
            same[0].package,
            [cpu.id for cpu in same],
            mean_of(cpu.utilization for cpu in same),
            same[0].temperature_celsius,
            same[0].critical_celsius,
            same[0].temperature_scope,
        )
        for _, same in sorted(threads.items())
    ]


def mean_of(values: Iterable[float | None]) -> float | None:
    """Returns the mean of the values that are known, if any is."""
    known = [value for value in values if value is not None]
    return round(fmean(known), 4) if known else None


def hottest(cores: Iterable[Core]) -> float | None:
    return max(
        (core.temperature_celsius for core in cores if core.temperature_celsius is not None), default=None
    )


def heat_map(cores: Sequence[Core]) -> Text:
    return _grouped([bar(_heat(core)) for core in cores])


def load_map(cores: Sequence[Core]) -> Text:
    return _grouped([bar(core.utilization, "blue") for core in cores])


def bar(share: float | None, colour: str | None = None) -> Text:
    """Draws a share from 0 to 1. The height says as much as the colour, so a pipe loses nothing."""
    if share is None:
        return _UNKNOWN
    level = min(max(int(share * len(_BARS)), 0), len(_BARS) - 1)
    return Text(_BARS[level], colour or _COLOURS[level])


def _heat(core: Core) -> float | None:
    if core.temperature_celsius is None:
        return None
    critical = core.critical_celsius or DEFAULT_CRITICAL_CELSIUS
    return float(heat(np.array(core.temperature_celsius), np.array(critical)))


def _grouped(bars: Sequence[Text]) -> Text:
    """Puts a space after every eight bars, so that a long row can wrap there."""
    return Text(" ").join(Text().join(bars[at : at + _GROUP]) for at in range(0, len(bars), _GROUP))
