"""The GridZone resource, and the sources that its data can come from."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, WithJsonSchema

from green_api.kube import kinds
from green_api.money import DEFAULT_CURRENCY
from green_api.resources import common
from green_api.resources.common import Model, Name, checked_by
from green_api.resources.windows import KNOWN_ZONES, Window

# Well above the dirtiest grid, and well below a figure given in the wrong unit by a factor of a thousand.
MAX_GRAMS_PER_KWH = 5000
# A kWh costs some thousands in the currencies whose unit is smallest.
MAX_PRICE_PER_KWH = 1_000_000

PerKwh = Annotated[float, Field(ge=-MAX_PRICE_PER_KWH, le=MAX_PRICE_PER_KWH)]
GramsPerKwh = Annotated[float, Field(ge=0, le=MAX_GRAMS_PER_KWH)]
Key = Annotated[str, Field(max_length=253, pattern=r"^[-._a-zA-Z0-9]+$")]
Url = Annotated[str, Field(max_length=2048, pattern=r"^https?://[^/?# ]+(/[^?# ]*)?$")]
Heading = Annotated[str, Field(min_length=1, max_length=200)]
Place = Annotated[str, Field(max_length=64, pattern=r"^[A-Za-z0-9][-A-Za-z0-9_. ]*$")]


class FixedSource(Model):
    """One intensity for all time, such as the grid's yearly mean."""

    grams_per_kwh: GramsPerKwh
    """Grams of CO2 equivalent per kWh."""


class GridColumns(Model):
    """The headings of a CSV's columns, where they are not those of a known format."""

    time: Heading | None = None
    """The column of times. A time with no offset is in UTC."""
    intensity: Heading | None = None
    """The column of intensities, in g/kWh."""
    renewable: Heading | None = None
    """The column of renewable shares, in percent. Absent: none is read."""


class ConfigMapSource(Model):
    """A CSV with the columns time, intensity (g/kWh) and optionally renewable (percent), whose rows in the
    future are the forecast. Or the ConfigMap of Azure's carbon intensity exporter."""

    namespace: Name | None = None
    """The ConfigMap's namespace. The default is the scheduler's."""
    name: Name
    """The ConfigMap's name."""
    key: Key | None = None
    """The key that holds the CSV. Needed only where there are several."""
    columns: GridColumns | None = None
    marginal: bool = False
    """Whether the intensities are marginal ones, such as WattTime's. The default is average."""


class TokenRef(Model):
    """The Secret, in the scheduler's namespace, that holds the API key."""

    name: Name
    """The Secret's name."""
    key: Key = "token"
    """The key within the Secret. The default is token."""


class LoginRef(Model):
    """The Secret, in the scheduler's namespace, with the keys username and password."""

    name: Name
    """The Secret's name."""


class ElectricityMapsSource(Model):
    """Electricity Maps: the average life-cycle intensity. A free key will do."""

    zone: Place
    """Their name for the zone, such as DE or US-CAL-CISO."""
    secret_ref: TokenRef
    url: Url = "https://api.electricitymaps.com"
    """The base URL, which may end in /v3 or /v4. The default is https://api.electricitymaps.com/v3. The
    Secret must list any other host in its annotation green-scheduler.io/allowed-hosts."""


class WattTimeSource(Model):
    """WattTime: the marginal intensity, unless signalType says otherwise."""

    region: Place
    """Their name for the region, such as CAISO_NORTH."""
    signal_type: Literal["co2_moer", "co2_aoer"] = "co2_moer"
    """co2_moer, the default, is marginal. co2_aoer is average."""
    secret_ref: LoginRef
    url: Url = "https://api.watttime.org"
    """The base URL. The default is https://api.watttime.org. The Secret must list any other host in its
    annotation green-scheduler.io/allowed-hosts."""


class NesoSource(Model):
    """NESO: the average intensity of generation in Great Britain, or in one region of it. Needs no key."""

    model_config = checked_by(
        ("!(has(self.regionId) && has(self.postcode))", "give regionId or postcode, not both")
    )

    region_id: Annotated[int, Field(ge=1, le=18)] | None = None
    """The region's number, such as 13 for London."""
    postcode: Annotated[str, Field(max_length=4, pattern=r"^[A-Za-z]{1,2}[0-9][A-Za-z0-9]?$")] | None = None
    """The first half of a postcode, such as RG10."""
    url: Url = "https://api.carbonintensity.org.uk"
    """The base URL. The default is https://api.carbonintensity.org.uk."""


class EnergyChartsSource(Model):
    """Energy-Charts: the average intensity of a European country. Needs no key."""

    country: Annotated[str, Field(max_length=8, pattern=r"^[A-Za-z]{2,8}$")]
    """The country's code, such as de."""
    url: Url = "https://api.energy-charts.info"
    """The base URL. The default is https://api.energy-charts.info."""


class CarbonAwareSdkSource(Model):
    """Your own instance of the Carbon Aware SDK's web API."""

    url: Url
    """The base URL."""
    location: Place
    """One of the names that its /locations lists, such as eastus."""
    marginal: bool = False
    """Whether it serves marginal intensities, as it does from WattTime. The default is average."""


class Source(Model):
    """Where the intensity comes from. Give exactly one."""

    model_config = ConfigDict(json_schema_extra={"minProperties": 1, "maxProperties": 1})

    fixed: FixedSource | None = None
    config_map: ConfigMapSource | None = None
    electricity_maps: ElectricityMapsSource | None = None
    watt_time: WattTimeSource | None = None
    neso: NesoSource | None = None
    energy_charts: EnergyChartsSource | None = None
    carbon_aware_sdk: CarbonAwareSdkSource | None = None

    @property
    def kind(self) -> str:
        """The field that is given, such as `energyCharts`."""
        fields = type(self).model_fields
        return next(field.alias or name for name, field in fields.items() if getattr(self, name) is not None)

    @property
    def is_marginal(self) -> bool:
        if self.watt_time:
            return self.watt_time.signal_type == "co2_moer"
        return any(source.marginal for source in (self.config_map, self.carbon_aware_sdk) if source)

    @property
    def credit(self) -> str | None:
        """What the licence of the source's data asks to have shown with it."""
        if self.energy_charts:
            return "Data from Energy-Charts.info (Fraunhofer ISE), under CC BY 4.0."
        if self.neso:
            return "Data from NESO's Carbon Intensity API, under CC BY 4.0."
        return None

    @property
    def meaning(self) -> str:
        """Equal for two sources that give the same data, by whatever address and key."""
        access = {kind: {"url", "secret_ref"} for kind in type(self).model_fields}
        return self.model_dump_json(exclude=access, exclude_defaults=True)


class FixedPrice(Model):
    """One price for all time."""

    per_kwh: PerKwh
    """The price of a kWh, such as 0.25."""


class PriceWindow(Window):
    """A part of each week that has its own price."""

    per_kwh: PerKwh
    """The price of a kWh in this window."""


class TimeOfUsePrice(Model):
    """A price that goes by the day of the week and the time of day."""

    per_kwh: PerKwh
    """The price of a kWh outside every window."""
    windows: Annotated[
        tuple[PriceWindow, ...], Field(min_length=1, max_length=32, json_schema_extra=KNOWN_ZONES)
    ]
    """The hours that have another price. Where windows overlap, the first counts."""


class PriceColumns(Model):
    """The headings of a CSV's columns, where they are not time and price."""

    time: Heading | None = None
    """The column of times. A time with no offset is in UTC."""
    price: Heading | None = None
    """The column of prices."""


class ConfigMapPrice(Model):
    """A CSV with the columns time and price. Prices are per kWh, unless their heading says MWh."""

    namespace: Name | None = None
    """The ConfigMap's namespace. The default is the scheduler's."""
    name: Name
    """The ConfigMap's name."""
    key: Key | None = None
    """The key that holds the CSV. Needed only where there are several."""
    columns: PriceColumns | None = None


class EnergyChartsPrice(Model):
    """Energy-Charts: the day-ahead market's price in a European bidding zone, in euros. Needs no key."""

    bidding_zone: Annotated[str, Field(max_length=32, pattern=r"^[A-Za-z]{2}[-A-Za-z0-9()]*$")]
    """Their name for the bidding zone, such as DE-LU, FR or DK1."""
    url: Url = "https://api.energy-charts.info"
    """The base URL. The default is https://api.energy-charts.info."""

    @property
    def api_name(self) -> str:
        """The bidding zone as Energy-Charts spells it, in whatever case it was typed: `DE-LU`, `IT-North`."""
        parts = self.bidding_zone.upper().split("-")
        is_word = (len(part) > 2 and parts[0] == "IT" and not part.startswith("SACO") for part in parts)
        return "-".join(part.title() if word else part for part, word in zip(parts, is_word, strict=True))


# Energy-Charts gives the prices of these bidding zones under CC BY 4.0, and the others for internal use only.
_OPEN_BIDDING_ZONES = "AT BE CH CZ DE-AT-LU DE-LU DK1 DK2 FR HU IT-North NL NO2 PL SE4 SI"


class Price(Model):
    """What the zone's electricity costs. Give exactly one of fixed, timeOfUse, configMap and energyCharts."""

    model_config = checked_by(
        (
            "[has(self.fixed), has(self.timeOfUse), has(self.configMap), has(self.energyCharts)]"
            ".exists_one(given, given)",
            "give exactly one of fixed, timeOfUse, configMap and energyCharts",
        ),
        (
            "!has(self.energyCharts) || !has(self.currency) || self.currency == 'EUR'",
            "the prices of energyCharts are in EUR, and are never converted; leave currency out",
        ),
    )

    currency: common.Currency | None = None
    """The ISO 4217 code of the prices' currency. The default is USD, or EUR for energyCharts."""
    surcharge_per_kwh: PerKwh = 0
    """What is added to every price, such as the network fees and taxes on top of a market's price."""
    fixed: FixedPrice | None = None
    time_of_use: TimeOfUsePrice | None = None
    config_map: ConfigMapPrice | None = None
    energy_charts: EnergyChartsPrice | None = None

    @property
    def currency_code(self) -> str:
        return self.currency or ("EUR" if self.energy_charts else DEFAULT_CURRENCY)

    @property
    def is_fetched(self) -> bool:
        """Whether the prices come from a source. The others follow from this spec alone."""
        return bool(self.config_map or self.energy_charts)

    @property
    def credit(self) -> str | None:
        """What the licence of the prices asks to have shown with them."""
        if not self.energy_charts:
            return None
        whose = f"Prices for {(name := self.energy_charts.api_name)} from Energy-Charts.info (Fraunhofer ISE)"
        if name in _OPEN_BIDDING_ZONES.split():
            return f"{whose} and Bundesnetzagentur | SMARD.de, under CC BY 4.0."
        return f"{whose}, for private and internal use only: no external or commercial use, even if derived."

    @property
    def kind(self) -> str:
        return "fixed" if self.fixed else "time-of-use" if self.time_of_use else "market"

    @property
    def meaning(self) -> str:
        """Equal for two specs whose sources give the same data, by whatever address."""
        left_out: Any = {"currency": True, "surcharge_per_kwh": True, "energy_charts": {"url"}}
        return f"{self.currency_code} {self.model_dump_json(exclude=left_out, exclude_defaults=True)}"


_QUANTITY = r"^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$"
Quantity = Annotated[
    str,
    Field(pattern=_QUANTITY),
    BeforeValidator(str),
    WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": _QUANTITY, "maxLength": 32, "minimum": 0}),
]


class WorkerCluster(Model):
    """One of MultiKueue's worker clusters."""

    name: Name
    """The name of its MultiKueueCluster."""
    capacity: Annotated[dict[str, Quantity], Field(max_length=16)] | None = None
    """The quota that it has for dispatched work, by resource, such as cpu: 64 and nvidia.com/gpu: 8. Plans
    then keep within it, and work goes straight to another cluster when it is full. A resource that is left
    out has no bound. Absent: room is taken for granted until the cluster fails to admit in time."""


_BY_NAME: dict[str, Any] = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}

ForecastSource = Literal["Source", "Learned", "SourceAndLearned", "None"]


class GridZoneSpec(common.Model):
    """Which nodes draw from the zone, how clean it is, and what it costs."""

    model_config = checked_by(
        (
            "!(has(self.remote) && self.remote && has(self.nodeSelector))",
            "a remote zone has no nodes here, so leave out its nodeSelector",
        )
    )

    node_selector: common.LabelSelector | None = None
    """The zone's nodes. Absent: every node that no other zone claims, or none if the zone is remote or lists
    clusters."""
    remote: bool = False
    """The zone supplies no node of this cluster, now or later. Set it for a zone that is only where a Job's
    data comes from, or is copied to."""
    clusters: Annotated[tuple[WorkerCluster, ...], Field(max_length=64, json_schema_extra=_BY_NAME)] = ()
    """On MultiKueue's manager: the worker clusters that draw from this zone."""
    priority: common.Priority = 0
    """Of several zones that select a node or list a cluster, the highest priority wins, then the first
    name."""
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
    price: Price | None = None

    @property
    def is_remote(self) -> bool:
        """Whether it supplies only other clusters or far data, and so no node of this one."""
        return (self.remote or bool(self.clusters)) and self.node_selector is None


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
    price_per_kwh: float | None = None
    """The price of electricity now, with its surcharge. Absent when no price covers the present."""
    currency: str | None = None
    """The currency of that price."""
    price_until: common.Timestamp | None = None
    """Where the known prices end. Absent for a fixed or time-of-use price."""
    price_credit: str | None = None
    """Whose prices these are, and under which licence."""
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
        common.Column("Price/kWh", "number", ".status.pricePerKwh"),
        common.Column("Currency", "string", ".status.currency"),
        *common.READY_COLUMNS,
    )

    spec: GridZoneSpec
    status: GridZoneStatus = GridZoneStatus()
