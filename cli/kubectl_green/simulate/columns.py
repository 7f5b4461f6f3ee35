"""The flags with which a user names the columns of a table: `time=Zeit,intensity=CO2 (g/kWh)`."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from green_api.errors import SetupError
from green_api.resources.grid_source import GridColumns
from green_scheduler.core.model.series import Signal
from green_sim.replay.inputs.files import read_grid
from green_sim.replay.inputs.jobs_csv import OURS

# A heading may hold a comma, so only one that comes before a name and an equals sign parts two pairs.
_BETWEEN_PAIRS = re.compile(r",(?=\s*[-\w./]+\s*=)")
_MAX_HEADING = 200


def workload_columns(text: str | None) -> dict[str, str]:
    return _pairs("--workload-columns", text, (*OURS.columns, *OURS.optional))


def read_grids(files: Mapping[str, Path], columns: str | None) -> dict[str, Signal]:
    """Reads each zone's file. `ZONE/intensity=HEADING` names a column of that zone's file alone."""
    fields = list(GridColumns.model_fields)
    of_zones = [f"{zone}/{field}" for zone in files if zone for field in fields]
    named = _pairs("--grid-columns", columns, [*fields, *of_zones])
    return {
        zone: read_grid(
            file, GridColumns(**{field: named.get(f"{zone}/{field}", named.get(field)) for field in fields})
        )
        for zone, file in files.items()
    }


def _pairs(flag: str, text: str | None, known: Collection[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for pair in _BETWEEN_PAIRS.split(text) if text else ():
        name, _, heading = map(str.strip, pair.partition("="))
        if name not in known or not 0 < len(heading) <= _MAX_HEADING:
            raise SetupError(f"{flag}: {pair[:60]!r} is not NAME=HEADING, with one of {', '.join(known)}")
        if pairs.setdefault(name, heading) != heading:
            raise SetupError(f"{flag} names two columns for {name}")
    return pairs
