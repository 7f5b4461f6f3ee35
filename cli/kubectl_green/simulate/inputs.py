"""Turns the flags, and the files that they name, into a scenario and its policies."""

import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from green_api.errors import SetupError
from green_api.resources.grid_zone import GridColumns
from green_api.times import format_time, parse_duration
from green_scheduler.core.model.series import Signal
from green_scheduler.grid.cells import Times
from green_sim.replay import example, policies
from green_sim.replay.dispatch import setup
from green_sim.replay.documents import Document, read_documents
from green_sim.replay.fleet import Fleet, endless, read_fleet
from green_sim.replay.inputs.job_format import OURS
from green_sim.replay.inputs.workloads import Workload, read_grid, read_prices, read_workload
from green_sim.replay.report.study import Origin
from green_sim.replay.scenario import FilePrices, Foresight, Scenario

P = TypeVar("P", policies.Policy, setup.DispatchPolicy)

_DAY = 86_400.0
_HISTORY_SECONDS = 28 * _DAY
_MAX_DELAY_DAYS = 365
# A heading may hold a comma, so only a comma before a name and an equals sign separates two pairs.
_BETWEEN_PAIRS = re.compile(r",(?=\s*[-\w./]+\s*=)")
_MAX_HEADING = 200


class Options(NamedTuple):
    """The flags that describe the scenario, as they were typed."""

    grids: list[Path]  # Each may begin with `ZONE=`.
    grid_columns: str | None
    workload: Path | None
    workload_columns: str | None
    time_unit: str | None
    start: str | None
    fleet: Path | None
    max_delay: str | None
    forecast: str
    seed: int
    prices: Sequence[Path] = ()  # Each may begin with `ZONE=`.


def policies_of(
    listed: str | None, resize_time: str, usual: Sequence[str] = policies.USUAL
) -> list[policies.Policy]:
    resize_seconds = duration_of("--resize-time", resize_time) or 0
    named = partial(policies.named, resize_seconds=resize_seconds)
    return _chosen(listed, usual, named, policies.BUILT_IN[policies.BASELINE])


def dispatch_policies_of(listed: str | None) -> list[setup.DispatchPolicy]:
    return _chosen(listed, setup.USUAL, setup.named, setup.BUILT_IN[policies.BASELINE])


def _chosen(listed: str | None, usual: Sequence[str], named: Callable[[str], P], baseline: P) -> list[P]:
    names = usual if listed is None else filter(None, map(str.strip, listed.split(",")))
    chosen: dict[str, P] = {}
    for name in names:
        policy = named(name)
        key = policy.name.lower()  # It becomes a file's name, and macOS ignores case.
        if key in chosen:
            raise SetupError(f"--compare has two policies named {policy.name}; drop one, or rename its file")
        if key == policies.BASELINE and policy is not baseline:
            raise SetupError(f"{name} would be named {key}, as the baseline is; rename the file")
        chosen[key] = policy
    if not chosen:
        raise SetupError(f"--compare names no policy; try {','.join(usual)}")
    return list(chosen.values())


def scenario_of(options: Options, workers: Fleet | None = None) -> tuple[Scenario, Origin]:
    """`workers` stands for the clusters of `--clusters`, in place of a fleet."""
    foresight, max_delay = Foresight.parse(options.forecast), duration_of("--max-delay", options.max_delay)
    if options.workload:
        scenario, origin = _from_files(options, options.workload, max_delay, workers)
    elif (
        workers
        or options.grids
        or options.prices
        or any((options.fleet, options.start, options.time_unit, options.workload_columns))
    ):
        raise SetupError("there is no workload; add --workload FILE, or --usage FILE")
    else:
        scenario, origin = example.scenario(max_delay), Origin("synthetic", is_synthetic=True)
    return replace(scenario, foresight=foresight, seed=options.seed), origin


def zone_and_file(grid: Path) -> tuple[str | None, Path]:
    """Splits `[ZONE=]FILE`. A path may hold an equals sign of its own."""
    zone, _, file = str(grid).partition("=")
    if zone and file and "/" not in zone and not os.path.exists(grid):
        return zone, Path(file)
    return None, grid


def _from_files(
    options: Options, path: Path, max_delay: float | None, workers: Fleet | None
) -> tuple[Scenario, Origin]:
    if not (options.grids or options.fleet or workers):
        raise SetupError("there is no grid data; add --grid FILE")
    start = start_of(options.start)
    files, fleet = files_and_fleet(options.grids, read_documents(options.fleet) if options.fleet else None)
    fleet = workers or fleet
    columns = _pairs("--workload-columns", options.workload_columns, (*OURS.columns, *OURS.optional))
    grids = read_grids(files, options.grid_columns)
    price_files, prices = prices_of(options.prices, fleet)
    workload = read_workload(path, time_unit=options.time_unit, start=0, columns=columns)
    if not workload.is_dated:
        workload = _dated(workload, start, grids, max_delay or 0)
    elif start is not None:
        raise SetupError(f"{path} has dates of its own; leave out --start")
    origin = Origin(
        workload.format,
        {zone: str(file) for zone, file in files.items()},
        str(options.fleet) if options.fleet else None,
        workload.skipped,
        workload.notes,
        price_files=price_files,
    )
    return Scenario(grids, workload.jobs, fleet, max_delay, source=str(path), prices=prices), origin


def files_and_fleet(
    flags: list[Path], documents: list[Document] | None, *usual_zone: str
) -> tuple[dict[str, Path], Fleet]:
    """Returns each zone's grid file, and the fleet. With no file and no GridZone, it is in the usual zone."""
    grids, files = list(map(zone_and_file, flags)), dict[str, Path]()
    for stated, file in grids:
        zone = stated or Path(file.name.removesuffix(".gz")).stem
        zone = re.sub(r"\s+", "-", zone)  # It may name a node, and spaces separate a schedule's nodes.
        if zone in files:
            raise SetupError(f"two grids are named {zone}; name each with --grid ZONE=FILE")
        files[zone] = file
    fleet = endless(files) if documents is None else read_fleet(documents, list(files or usual_zone))
    match grids, fleet.zones:
        case [(None, file)], [only]:  # A single grid with no name serves a single GridZone.
            files = {only.metadata.name: file}
    return files, fleet


def prices_of(flags: Sequence[Path], fleet: Fleet) -> tuple[dict[str, str], dict[str, FilePrices]]:
    """Returns each zone's file of prices, and what it holds. A file with no zone serves the only zone, or
    else the zone that it is named after.
    """
    zones, files = {zone.metadata.name: zone.spec.price for zone in fleet.zones}, dict[str, Path]()
    for stated, file in map(zone_and_file, flags):
        zone = stated or (next(iter(zones)) if len(zones) == 1 else Path(file.name.removesuffix(".gz")).stem)
        if zone not in zones:
            raise SetupError(
                f"no zone is named {zone} (there is: {', '.join(zones) or 'none'}); use --price ZONE=FILE"
            )
        if zone in files:
            raise SetupError(f"the zone {zone} has two files of prices; give it one")
        files[zone] = file
    currencies = {zone: price.currency_code for zone, price in zones.items() if price}
    prices = {zone: read_prices(file, currencies.get(zone)) for zone, file in files.items()}
    return {zone: str(file) for zone, file in files.items()}, prices


def _dated(workload: Workload, start: float | None, grids: Mapping[str, Signal], delay: float) -> Workload:
    """Lays a trace whose times are relative over the grid data."""
    reason = "as --start says"
    if start is None:
        last = max(job.submit + job.duration for job in workload.jobs) + delay
        start, reason = default_start(workload.jobs[0].submit, last, grids.values())
    jobs = [
        job._replace(
            submit=job.submit + start, deadline=None if job.deadline is None else job.deadline + start
        )
        for job in workload.jobs
    ]
    note = f"the trace's times are relative, and count from {format_time(start)}, {reason}"
    return workload._replace(jobs=jobs, notes=[*workload.notes, note])


def default_start(first: float, last: float, grids: Iterable[Signal]) -> tuple[float, str]:
    """Returns a zero for these relative times, with its reason. It tries to leave the forecast a history."""
    begin, end = 0.0, math.inf
    for series in (signal.intensity for signal in grids):
        known = np.flatnonzero(~np.isnan(series.values))
        begin, end = max(begin, series.edges.item(known[0])), min(end, series.edges.item(known[-1] + 1))
    room = end - begin - last
    if room >= _HISTORY_SECONDS:
        return begin + _HISTORY_SECONDS, "four weeks into the grid data (--start sets another)"
    # Whole days, so that the trace keeps its time of day.
    offset = max(room // _DAY * _DAY, -first)
    return begin + offset, "early enough to fit in the grid data (--start sets another)"


def duration_of(flag: str, text: str | None) -> float | None:
    try:
        delay = None if text is None else parse_duration(text)
    except ValueError as error:
        raise SetupError(f"{flag} {text!r}: {error}") from None
    if delay and delay > _MAX_DELAY_DAYS * _DAY:
        raise SetupError(f"{flag} {text!r} is over the limit of {_MAX_DELAY_DAYS}d")
    return delay


def start_of(text: str | None) -> float | None:
    try:
        return None if text is None else Times([text]).read(text)
    except ValueError as error:
        raise SetupError(f"--start {text!r} {error}") from None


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
    """Reads a flag that names the columns of a table, such as `time=Zeit,intensity=CO2 (g/kWh)`."""
    pairs: dict[str, str] = {}
    for pair in _BETWEEN_PAIRS.split(text) if text else ():
        name, _, heading = map(str.strip, pair.partition("="))
        if name not in known or not 0 < len(heading) <= _MAX_HEADING:
            raise SetupError(f"{flag}: {pair[:60]!r} is not NAME=HEADING, with one of {', '.join(known)}")
        if pairs.setdefault(name, heading) != heading:
            raise SetupError(f"{flag} names two columns for {name}")
    return pairs
