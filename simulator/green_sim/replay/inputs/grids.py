"""Reads what a grid did, from our format, a publisher's, or any table whose columns the user names."""

from pathlib import Path

import numpy as np

from green_api.resources.grid_source import GridColumns
from green_scheduler.core.model.series import Signal
from green_scheduler.grid import csv_formats, intensity_csv
from green_scheduler.grid.tables import TableError, UnknownColumnsError
from green_sim.replay.inputs.files import read_file


def read_grid(path: Path, columns: GridColumns | None = None) -> Signal:
    return read_file(path, lambda data: _signal(data, columns))


def _signal(data: bytes, columns: GridColumns | None) -> Signal:
    try:
        form = csv_formats.recognise(data, columns)
    except UnknownColumnsError as error:
        raise TableError(f"{error}; name them with --grid-columns time=HEADING,intensity=HEADING") from None
    intensity, renewable = intensity_csv.series(intensity_csv.rows(data, form), form)
    return Signal(intensity, None if np.isnan(renewable.values).all() else renewable, form.is_marginal)
