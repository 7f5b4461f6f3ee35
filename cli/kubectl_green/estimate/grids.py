"""The grid data, and which nodes each grid supplies."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from green_api.errors import SetupError
from green_api.kube.client import ApiError, Client
from green_api.resources.grid_zone import GridZone
from green_scheduler.core.model.series import Signal, is_empty
from green_scheduler.operator.persistence.zones import read_memories
from kubectl_green.estimate.keyless import fetch_past
from kubectl_green.estimate.query import Question
from kubectl_green.estimate.snapshot import Snapshot
from kubectl_green.simulate.columns import read_grids
from kubectl_green.simulate.inputs import zone_and_file

_REGION = "topology.kubernetes.io/region"
_UNNAMED = ""
_NO_GRID = (
    "there is no grid data; pass --source energy-charts:COUNTRY in Europe, --source neso in Great Britain, "
    "or --grid FILE with an hourly CSV such as those of electricitymaps.com"
)


class Grids(NamedTuple):
    signals: Mapping[str, Signal]  # by zone
    zones: Sequence[GridZone]  # with none, the one signal is for every node
    origins: Sequence[str]


def read_files(question: Question) -> dict[str, Signal]:
    flags = question.grids
    files = {zone or _UNNAMED: file for zone, file in map(zone_and_file, flags)}
    if len(flags) > 1 and (len(files) < len(flags) or _UNNAMED in files):
        raise SetupError("give each of several grids its own zone, as in --grid ZONE=FILE")
    return read_grids(files, question.grid_columns)


async def find_grids(
    client: Client, question: Question, files: Mapping[str, Signal], snapshot: Snapshot
) -> Grids:
    given, zones = dict(files), snapshot.zones
    origins = [flag.name for flag in question.grids]
    if question.source:
        given[_UNNAMED] = Signal(await fetch_past(question.source, question.source_url, snapshot.notes))
        origins.append(question.source)
    if _UNNAMED in given:
        if len(zones) == 1:
            return Grids({zones[0].metadata.name: given[_UNNAMED]}, zones, origins)
        return Grids({"grid": given[_UNNAMED]}, (), origins)
    stored = await _stored(
        client, question, [each for each in zones if each.metadata.name not in given], snapshot
    )
    if not (given or stored):
        raise SetupError(f"no GridZone's history could be read, so {_NO_GRID}" if zones else _NO_GRID)
    origins += [f"the history of the GridZone {name}" for name in stored]
    credits_ = (each.spec.source.credit for each in zones if each.metadata.name in stored)
    snapshot.notes += dict.fromkeys(filter(None, credits_))
    return Grids(stored | given, _zones_for(list(given), snapshot), origins)


async def _stored(
    client: Client, question: Question, zones: Sequence[GridZone], snapshot: Snapshot
) -> dict[str, Signal]:
    if not zones:
        return {}
    try:
        memories = await read_memories(client, question.scheduler_namespace, question.scheduler_name, zones)
    except ApiError as error:
        snapshot.notes.append(f"The GridZones' history could not be read: {error}.")
        return {}
    return {
        zone.metadata.name: Signal(memory.history.intensity.actual, marginal=zone.spec.source.is_marginal)
        for zone in zones
        if (memory := memories.get(zone.metadata.name)) and not is_empty(memory.history.intensity.actual)
    }


def _zones_for(named: Sequence[str], snapshot: Snapshot) -> list[GridZone]:
    """A name is a GridZone's, or else a region of the nodes."""
    zones = {zone.metadata.name: zone for zone in snapshot.zones}
    regions = {region for node in snapshot.nodes if (region := node.metadata.labels.get(_REGION))}
    for name in (name for name in named if name not in zones):
        if name not in regions and snapshot.nodes:
            if len(named) == 1 and not zones and len(regions) <= 1:
                return []
            known = ", ".join(sorted({*zones, *regions})) or "none"
            raise SetupError(f"{name!r} is neither a GridZone nor a region of the nodes (there are: {known})")
        spec = {"nodeSelector": {"matchLabels": {_REGION: name}}, "source": {"configMap": {"name": "file"}}}
        zones[name] = GridZone.model_validate({"metadata": {"name": name}, "spec": spec})
    return list(zones.values())
