"""Finds the past of each zone's carbon intensity: in a file, at a source, or in a GridZone's history."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import ValidationError

from green_api import names
from green_api.errors import SetupError
from green_api.resources.grid_zone import EnergyChartsSource, GridZone, NesoSource, Source
from green_scheduler.core.model.node import REGION, Floats
from green_scheduler.core.model.series import DAY, EMPTY, Series, Signal, is_empty, overlay
from green_scheduler.grid.source import SourceError
from green_scheduler.grid.sources.energy_charts import EnergyCharts
from green_scheduler.grid.sources.neso import Neso
from green_sim.replay.compare import MAX_GAP_SECONDS
from kubectl_green.estimate.batch.query import Query
from kubectl_green.estimate.batch.rhythm import WEEK, YEAR
from kubectl_green.simulate.inputs import read_grids, zone_and_file
from kubectl_green.snapshot import Snapshot

_UNNAMED = ""
_FEWEST_DAYS = 3
# The days that one answer can hold, and the requests that the rate limit allows without a pause.
_REACH = {Neso: (13, 29), EnergyCharts: (49, 4)}


class Grids(NamedTuple):
    signals: Mapping[str, Signal]  # by zone
    zones: Sequence[GridZone]  # the cluster's own, and those that the flags call for
    origins: Sequence[str]  # where the data came from, for the notes
    period: "Period"


class Period(NamedTuple):
    """The time in which runs are replayed. The data before it is for the forecast to learn from."""

    known_from: float
    start: float
    end: float

    @classmethod
    def of(cls, grids: Iterable[Series]) -> Self:
        starts, ends = zip(*map(_longest_stretch, grids), strict=True)
        first, end = max(starts), min(ends)
        if (days := max(end - first, 0) / DAY) < _FEWEST_DAYS:
            raise SetupError(
                f"the grid data covers {days:.1f} days in every zone, and an estimate needs {_FEWEST_DAYS}; "
                "pass --grid or --source with more"
            )
        learning = min(max(days // 4 * DAY, DAY), WEEK)
        return cls(first, max(first + learning, end - YEAR), end)

    def moved_into(self, submits: Floats) -> Floats:
        """Moves times into the period by whole weeks, or by whole days if it is shorter than a week."""
        step = WEEK if self.end - self.start >= WEEK else DAY
        moved = self.start + (submits - self.start) % ((self.end - self.start) // step * step)
        return np.where((self.start <= submits) & (submits < self.end), submits, moved)


def _longest_stretch(series: Series) -> tuple[float, float]:
    """The start and end of the longest stretch of data that has no gap too wide to replay."""
    known = np.flatnonzero(~np.isnan(series.values))
    begins, ends = series.edges[known], series.edges[known + 1]
    gaps = np.flatnonzero(begins[1:] - ends[:-1] > MAX_GAP_SECONDS)
    begins, ends = begins[np.append(0, gaps + 1)], ends[np.append(gaps, -1)]
    longest = (ends - begins).argmax()
    return float(begins[longest]), float(ends[longest])


def show_to_engines(grids: Grids, snapshot: Snapshot) -> None:
    """Makes the snapshot's engines go by this data, so that the whole estimate rests on one intensity."""
    snapshot.zones = tuple(grids.zones)
    for name, signal in grids.signals.items():
        end = float(signal.intensity.edges[-1])
        mean, known = signal.intensity.known_mean(max(end - YEAR, signal.intensity.edges[0]), end)
        if known:
            snapshot.signals[name] = Signal(Series.constant(mean), marginal=signal.marginal)


def _read_files(query: Query) -> dict[str, Signal]:
    flags = query.grids
    files = {zone or _UNNAMED: file for zone, file in map(zone_and_file, flags)}
    if len(flags) > 1 and (len(files) < len(flags) or _UNNAMED in files):
        raise SetupError("give each of several grids its own zone, as in --grid ZONE=FILE")
    return read_grids(files, query.grid_columns)


async def find_grids(snapshot: Snapshot, query: Query) -> Grids | None:
    """Takes each zone's data from a file or from `--source`, or else from the GridZone's stored history.

    Returns None if there is no data at all.
    """
    given, zones = _read_files(query), snapshot.zones
    origins = [flag.name for flag in query.grids]
    if query.source:
        given[_UNNAMED] = Signal(await fetch_past(query.source, query.source_url, snapshot.notes))
        origins.append(query.source)
    if len({signal.marginal for signal in given.values()}) > 1:
        raise SetupError("some of the grids are marginal and some average, and those cannot be compared")
    if list(given) == [_UNNAMED] or _is_only_a_name(list(given), snapshot):
        [(name, signal)] = given.items()
        local = [zone for zone in zones if not zone.spec.is_remote]
        if len(local) != 1 and all(zone.spec.node_selector for zone in local):
            taken = {zone.metadata.name for zone in zones}
            name = next(each for each in (name or "grid", f"{names.PREFIX}grid") if each not in taken)
            zones = (*zones, _zone(name, None))
        signals = {zone.metadata.name: signal for zone in zones}
        return Grids(signals, zones, origins, Period.of([signal.intensity]))
    period = Period.of(signal.intensity for signal in given.values()) if given else None
    zones = (*zones, *_regions(list(given), snapshot))
    # A history that is too short, or of another time, is passed over. The user did not ask for it.
    fixed = {zone.metadata.name for zone in zones if zone.spec.source.fixed}
    for name, signal in sorted(snapshot.histories.items(), key=lambda each: -np.ptp(each[1].intensity.edges)):
        if (
            name not in fixed
            and name not in given
            and all(s.marginal == signal.marginal for s in given.values())
        ):
            try:
                period = Period.of(each.intensity for each in (*given.values(), signal))
            except SetupError:
                snapshot.notes.append(
                    f"The GridZone {name} has under {_FEWEST_DAYS} days of history to replay."
                )
            else:
                given[name] = signal
                origins.append(f"the history of the GridZone {name}")
    return period and Grids(given, zones, origins, period)


def _node_regions(snapshot: Snapshot) -> set[str]:
    return {region for node in snapshot.nodes() if (region := node.metadata.labels.get(REGION))}


def _is_only_a_name(named: Sequence[str], snapshot: Snapshot) -> bool:
    """Whether the one zone of `--grid` need not be matched, since the cluster has only one place."""
    return len(named) == 1 and not snapshot.zones and len(_node_regions(snapshot)) <= 1


def _regions(named: Sequence[str], snapshot: Snapshot) -> Iterator[GridZone]:
    """A zone for each `--grid` name that is no GridZone, but a region of the nodes."""
    zones = {zone.metadata.name for zone in snapshot.zones}
    others = [name for name in named if name not in zones]
    regions = _node_regions(snapshot) if others else set()
    for name in others:
        if name not in regions and any(snapshot.nodes()):
            known = ", ".join(sorted(zones | regions)) or "none"
            raise SetupError(f"{name!r} is neither a GridZone nor a region of the nodes (there are: {known})")
        yield _zone(name, {"matchLabels": {REGION: name}})


def _zone(name: str, selector: object) -> GridZone:
    spec = {"nodeSelector": selector, "source": {"configMap": {"name": "file"}}}
    return GridZone.model_validate({"metadata": {"name": name}, "spec": spec})


async def fetch_past(name: str, url: str | None, notes: list[str]) -> Series:
    """Reads a grid's past from a source that needs no key, from today backwards until it has no more."""
    spec, past, end = _spec(name, url), EMPTY, time.time() // DAY * DAY
    source = EnergyCharts(spec.energy_charts) if spec.energy_charts else Neso(spec.neso or NesoSource())
    days, requests = _REACH[type(source)]
    for _ in range(requests):
        try:
            part = await source.past(end - days * DAY, end)
        except SourceError as error:
            if is_empty(past):
                raise SetupError(f"cannot read {name}: {error}") from None
            notes.append(f"Older data of {name} could not be read: {error}.")
            break
        if is_empty(part):
            break
        past, end = overlay(past, part), end - days * DAY
    if is_empty(past):
        raise SetupError(f"{name} has no data for the last {days} days")
    notes += filter(None, [spec.credit])
    return past


def _spec(name: str, url: str | None) -> Source:
    kind, _, area = name.lower().partition(":")
    fields = {"url": url} if url else {}
    try:
        if kind == "neso":
            region = {"regionId" if area.isdecimal() else "postcode": area} if area else {}
            return Source(neso=NesoSource.model_validate(fields | region))
        if kind == "energy-charts":
            return Source(energy_charts=EnergyChartsSource.model_validate(fields | {"country": area}))
    except ValidationError as error:
        if error.errors()[0]["loc"] == ("url",):
            raise SetupError("--source-url is not a base URL such as https://mirror.example") from None
    raise SetupError(f"--source {name!r} is not like neso, neso:13, neso:RG10 or energy-charts:de")
