"""The GridZone resource. `grid_source` has the sources of its data."""

from typing import Annotated, Literal

from pydantic import Field

from green_api.kube import kinds
from green_api.resources import common
from green_api.resources.grid_source import GramsPerKwh, Source

ForecastSource = Literal["Source", "Learned", "SourceAndLearned", "None"]


class GridZoneSpec(common.Model):
    """Which nodes draw from the zone, and how clean it is."""

    node_selector: common.LabelSelector | None = None
    """The zone's nodes. Absent: every node that no other zone claims."""
    priority: common.Priority = 0
    """Of several zones that select a node, the highest priority wins, then the first name."""
    pue: Annotated[float, Field(ge=1, le=10)] | None = None
    """Power usage effectiveness: the site's energy over its servers' energy. The default is the
    catalogue's for a node in a known cloud region, else 1."""
    average_grams_per_kwh: GramsPerKwh | None = None
    """The grid's yearly average. Footprints use it where the source is marginal or has no data. The default
    is the catalogue's for a node in a known cloud region."""
    market_grams_per_kwh: GramsPerKwh | None = None
    """The market-based factor of the site's contracts. It is reported beside the location-based footprint,
    and steers nothing."""
    source: Source


class ForecastStep(common.Model):
    """One step of the forecast, which holds until the next."""

    time: common.Timestamp
    """When it begins."""
    grams_per_kwh: float | None = None
    """Its intensity. Absent in a gap, and in the last step, which only marks the end."""


class GridZoneStatus(common.ConfigurationStatus):
    """The zone as the scheduler sees it."""

    grams_per_kwh: float | None = None
    """The intensity now. Absent when no data covers the present."""
    observed_at: common.Timestamp | None = None
    """When that intensity began to hold."""
    renewable_percent: float | None = None
    """The renewable share now, where the source gives one."""
    signal: Literal["Average", "Marginal"] | None = None
    """The kind of intensity."""
    forecast_source: ForecastSource | None = None
    """Whether the forecast is the source's own, learned from the zone's history, or one after the other."""
    forecast_until: common.Timestamp | None = None
    """Where the forecast ends."""
    forecast_error_percent: float | None = None
    """The mean absolute percentage error of past forecasts, up to a day ahead. Absent until known."""
    forecast: tuple[ForecastStep, ...] | None = None
    """What pods are planned on, from the present step to two days ahead. More than 100 steps are given as
    hourly means."""
    history_hours: int | None = None
    """How many hours of the past are known."""
    credit: str | None = None
    """Whose data this is, where its licence asks that it be said wherever the data is shown."""
    nodes: int | None = None
    """How many nodes draw from this zone."""


class GridZone(common.Resource):
    """The electricity that some nodes draw."""

    api = kinds.GRID_ZONES
    namespaced = False
    columns = (
        common.Column("g/kWh", "number", ".status.gramsPerKwh"),
        common.Column("Renewable%", "number", ".status.renewablePercent"),
        common.Column("Signal", "string", ".status.signal"),
        common.Column("Forecast", "string", ".status.forecastSource"),
        common.Column("Error%", "number", ".status.forecastErrorPercent"),
        common.Column("History(h)", "integer", ".status.historyHours", wide=True),
        common.Column("PUE", "number", ".spec.pue"),
        common.Column("Nodes", "integer", ".status.nodes"),
        *common.READY_COLUMNS,
    )

    spec: GridZoneSpec
    status: GridZoneStatus = GridZoneStatus()
