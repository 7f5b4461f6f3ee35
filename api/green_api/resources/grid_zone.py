"""GridZone."""

from typing import Annotated

from pydantic import ConfigDict, Field

from green_api.kube import kinds
from green_api.resources.common import (
    AGE,
    READY,
    READY_MESSAGE,
    Column,
    ConfigurationStatus,
    LabelSelector,
    Model,
    Priority,
    Resource,
    Timestamp,
)

# Well above the dirtiest grid, and well below a figure given in the wrong unit by a factor of a thousand.
MAX_GRAMS_PER_KWH = 5000

Name = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]


class FixedSource(Model):
    """One intensity for all time, such as the grid's yearly mean."""

    grams_per_kwh: Annotated[float, Field(ge=0, le=MAX_GRAMS_PER_KWH)]
    """Grams of CO2 equivalent per kWh."""


class ConfigMapSource(Model):
    """A CSV with the columns time and intensity (g/kWh). Rows in the future are the forecast."""

    namespace: Name | None = None
    """The ConfigMap's namespace. The default is the scheduler's."""
    name: Name
    """The ConfigMap's name."""
    key: Annotated[str, Field(max_length=253, pattern=r"^[-._a-zA-Z0-9]+$")] | None = None
    """The key that holds the CSV. Needed only where there are several."""


class Source(Model):
    """Where the intensity comes from. Give exactly one."""

    model_config = ConfigDict(json_schema_extra={"minProperties": 1, "maxProperties": 1})

    fixed: FixedSource | None = None
    config_map: ConfigMapSource | None = None


class GridZoneSpec(Model):
    """Which nodes draw from the zone, and how clean it is."""

    node_selector: LabelSelector | None = None
    """The zone's nodes. Absent: every node that no other zone claims."""
    priority: Priority = 0
    """Of several zones that select a node, the highest priority wins, then the first name."""
    pue: Annotated[float, Field(ge=1, le=10)] | None = None
    """Power usage effectiveness: the site's energy over its servers' energy. The default is 1."""
    source: Source


class GridZoneStatus(ConfigurationStatus):
    """The zone as the scheduler sees it."""

    grams_per_kwh: float | None = None
    """The intensity now. Absent when no data covers the present."""
    observed_at: Timestamp | None = None
    """When that intensity began to hold."""
    nodes: int | None = None
    """How many nodes draw from this zone."""


class GridZone(Resource):
    """The electricity that some nodes draw."""

    api = kinds.GRID_ZONES
    namespaced = False
    columns = (
        Column("g/kWh", "number", ".status.gramsPerKwh"),
        Column("PUE", "number", ".spec.pue"),
        Column("Nodes", "integer", ".status.nodes"),
        READY,
        AGE,
        READY_MESSAGE,
    )

    spec: GridZoneSpec
    status: GridZoneStatus = GridZoneStatus()
