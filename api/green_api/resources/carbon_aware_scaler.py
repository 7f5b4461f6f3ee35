"""The CarbonAwareScaler resource, with the four ways in which it scales."""

from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import Field

from green_api.kube import kinds
from green_api.resources import common
from green_api.resources.carbon_policy import Duration
from green_api.resources.grid_zone import GramsPerKwh

_MODES = ("tiers", "deadline", "budget", "pool")
_API_VERSION = r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9]+$"

Replicas = Annotated[int, Field(ge=0, le=100_000)]
Positive = Annotated[float, Field(gt=0, le=1e15)]
Period = Annotated[
    Duration, Field(json_schema_extra=common.rules(("self.matches('[1-9]')", "must be above 0")))
]
Day = Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
TimeOfDay = Annotated[str, Field(max_length=8, pattern="^(([01]?[0-9]|2[0-3])(:[0-5][0-9]){1,2}|24:00)$")]


class Tier(common.Model):
    """A ceiling, for intensities above the tier before and up to this one's."""

    up_to_grams_per_kwh: GramsPerKwh
    """The highest intensity of the tier."""
    max_replicas: Replicas
    """The most replicas in it."""


class OffHours(common.Model):
    """A part of each week."""

    days: Annotated[tuple[Day, ...], Field(max_length=7)] = ()
    """The days on which it starts. Absent: every day."""
    start: TimeOfDay = "00:00"
    """Such as 09:00. The default is midnight."""
    end: TimeOfDay = "24:00"
    """If it is not after the start, it is on the next day. The default is midnight."""
    time_zone: Annotated[str, Field(max_length=64, pattern="^[A-Za-z][-+_/A-Za-z0-9]*$")] = "UTC"
    """Such as Europe/Berlin. The default is UTC."""


class ProfilePoint(common.Model):
    """How the workload runs at one size."""

    replicas: Annotated[Replicas, Field(ge=1, le=1024)]
    """The size."""
    throughput: Positive
    """The work that all of the replicas do together, in any unit. Only ratios count."""
    watts: Positive | None = None
    """What they draw together. Absent: every replica draws the same."""


class Deadline(common.Model):
    """Finish some work in time with the fewest grams: more replicas in clean hours, none in dirty ones."""

    model_config = common.checked_by(
        (
            "!has(self.profile) || self.profile.map(point, point.replicas).isSorted()"
            " && self.profile.all(a, self.profile.exists_one(b, a.replicas == b.replicas))",
            "the profile must be in order of rising replicas",
        ),
        (
            "!has(self.profile) || self.profile.all(point, has(point.watts))"
            " || self.profile.all(point, !has(point.watts))",
            "give watts for every point of the profile, or for none",
        ),
    )

    finish_by: common.Timestamp
    """When the work must be done, in RFC 3339."""
    runtime: Period | None = None
    """How long all of the work takes, such as 6h: at the first size of the profile, or with no profile at
    the size that its owner set. Absent: learned from progress."""
    profile: Annotated[tuple[ProfilePoint, ...], Field(max_length=64)] = ()
    """Throughput and power at some sizes. Absent: learned from progress."""
    resize_time: Duration | None = None
    """For how long a resized or resumed workload does no work. The default is 1m, or 0.5% of the time until
    the deadline if that is less."""


class Budget(common.Model):
    """Run the most replicas whose power stays within so many grams an hour."""

    grams_per_hour: Positive
    """For all of the replicas together."""


class Pool(common.Model):
    """Share GPUs among the namespace's training Jobs, running the hungriest in the cleanest hours."""

    job_selector: common.LabelSelector = common.LabelSelector()
    """The Jobs, by their own labels. Absent or empty: all that ask for GPUs."""
    gpus: Annotated[int, Field(ge=1, le=100_000)]
    """How many GPUs they may hold together."""
    quantum: Period = "30m"
    """How often the order of the Jobs is taken again. The default is 30m."""


class TargetRef(common.Model):
    """The workload to scale, in the scaler's own namespace."""

    api_version: Annotated[str, Field(max_length=317, pattern=_API_VERSION)] | None = None
    """Needed only for a kind other than Deployment, StatefulSet and Job."""
    kind: Annotated[str, Field(max_length=63, pattern="^[A-Za-z][A-Za-z0-9]*$")] = "Deployment"
    """Deployment, the default, StatefulSet or Job; or a kind with a scale subresource that the cluster's
    CarbonPolicy lists in limits.scalableKinds."""
    name: common.Name
    """Its name."""


class CarbonAwareScalerSpec(common.Model):
    """What to scale, and by exactly one of tiers, deadline, budget and pool."""

    model_config = common.checked_by(
        (
            f"[{', '.join(f'has(self.{mode})' for mode in _MODES)}].exists_one(given, given)",
            "set exactly one of tiers, deadline, budget and pool",
        ),
        (
            "has(self.pool) != has(self.scaleTargetRef)",
            "tiers, deadline and budget need a scaleTargetRef; a pool takes none",
        ),
        (
            "!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas",
            "minReplicas must not be above maxReplicas",
        ),
        (
            "!has(self.tiers) || self.tiers.map(tier, tier.upToGramsPerKwh).isSorted()"
            " && self.tiers.all(a, self.tiers.exists_one(b, a.upToGramsPerKwh == b.upToGramsPerKwh))",
            "tiers must be in order of rising upToGramsPerKwh",
        ),
        (
            "!has(self.offHours) || has(self.tiers) || has(self.budget)",
            "offHours go only with tiers or budget",
        ),
    )

    scale_target_ref: TargetRef | None = None
    grid_zone: common.Name | None = None
    """The GridZone to follow. Needed only where the target's nodes do not settle it."""
    min_replicas: Replicas | None = None
    """No ceiling or plan goes lower. The default is 0, at which a Job is suspended. In a pool, the fewest
    pods of a running Job that has checkpoints."""
    max_replicas: Annotated[Replicas, Field(ge=1)] | None = None
    """No ceiling or plan goes higher. In a pool, the most pods that a Job grows to."""
    tiers: Annotated[tuple[Tier, ...], Field(min_length=1, max_length=32)] | None = None
    """Ceilings by the grid's intensity, the cleanest first. Above the last tier, the last applies."""
    hysteresis_percent: Annotated[float, Field(ge=0, le=50)] = 5
    """How far the intensity must pass a tier's threshold before the tier changes, and how much room a budget
    must have to spare before a replica is added. The default is 5."""
    off_hours: Annotated[tuple[OffHours, ...], Field(max_length=32)] = ()
    """Hours in which tiers and budget set no ceiling."""
    deadline: Deadline | None = None
    budget: Budget | None = None
    pool: Pool | None = None

    def unknown_time_zone(self) -> str | None:
        """Returns a time zone of the off hours that does not exist. The API server cannot check that."""
        for rule in self.off_hours:
            try:
                ZoneInfo(rule.time_zone)
            except (ValueError, LookupError, OSError):
                return rule.time_zone
        return None


class CarbonAwareScalerStatus(common.ConfigurationStatus):
    """What the scaler does, and expects to do."""

    grid_zone: str | None = None
    """The zone that it follows."""
    grams_per_kwh: float | None = None
    """The intensity there now."""
    replicas: int | None = None
    """The target's replicas, or its autoscaler's maximum; 0 for a suspended Job. For a pool, its pods."""
    next_change: common.Timestamp | None = None
    """When the replicas are next expected to change."""
    next_replicas: int | None = None
    """What they change to."""
    expected_finish: common.Timestamp | None = None
    """Under deadline, when the work is expected to be done."""
    progress_percent: float | None = None
    """Under deadline, how much of the work is reported done."""
    saved_grams: float | None = None
    """An estimate, against the replicas that the owner set. For Jobs it is against the same energy spread
    evenly over the time, and under deadline it is for the whole run, against running at once."""
    saving_percent: float | None = None
    """The same, as a share of what the workload would have emitted."""
    source: Literal["Measured", "Estimated"] | None = None
    """Whether the workload's power was measured."""
    memory: str | None = None
    """What the scheduler needs in order to carry on after a restart. Its format is not an interface."""


class CarbonAwareScaler(common.Resource):
    """Scales a workload, or shares GPUs among Jobs, by the carbon intensity of the grid."""

    api = kinds.SCALERS
    namespaced = True
    columns = (
        common.Column("Target", "string", ".spec.scaleTargetRef.name"),
        common.Column("Zone", "string", ".status.gridZone", wide=True),
        common.Column("g/kWh", "number", ".status.gramsPerKwh"),
        common.Column("Replicas", "integer", ".status.replicas"),
        common.Column("Next change", "string", ".status.nextChange"),
        common.Column("To", "integer", ".status.nextReplicas", wide=True),
        common.Column("Expected finish", "string", ".status.expectedFinish"),
        common.Column("Saving%", "number", ".status.savingPercent"),
        common.Column("Saved(g)", "number", ".status.savedGrams", wide=True),
        *common.READY_COLUMNS,
    )

    spec: CarbonAwareScalerSpec
    status: CarbonAwareScalerStatus = CarbonAwareScalerStatus()
