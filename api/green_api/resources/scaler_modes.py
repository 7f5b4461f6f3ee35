"""The four ways in which a CarbonAwareScaler scales."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from green_api.resources.carbon_policy import Duration
from green_api.resources.common import LabelSelector, Model, Timestamp, rules
from green_api.resources.grid_source import GramsPerKwh

Replicas = Annotated[int, Field(ge=0, le=100_000)]
Positive = Annotated[float, Field(gt=0, le=1e15)]
Period = Annotated[Duration, Field(json_schema_extra=rules(("self.matches('[1-9]')", "must be above 0")))]
Day = Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
TimeOfDay = Annotated[str, Field(max_length=8, pattern="^(([01]?[0-9]|2[0-3])(:[0-5][0-9]){1,2}|24:00)$")]


class Tier(Model):
    """A ceiling, for intensities above the tier before and up to this one's."""

    up_to_grams_per_kwh: GramsPerKwh
    """The highest intensity of the tier."""
    max_replicas: Replicas
    """The most replicas in it."""


class OffHours(Model):
    """A part of each week."""

    days: Annotated[tuple[Day, ...], Field(max_length=7)] = ()
    """The days on which it starts. Absent: every day."""
    start: TimeOfDay = "00:00"
    """Such as 09:00. The default is midnight."""
    end: TimeOfDay = "24:00"
    """If it is not after the start, it is on the next day. The default is midnight."""
    time_zone: Annotated[str, Field(max_length=64, pattern="^[A-Za-z][-+_/A-Za-z0-9]*$")] = "UTC"
    """Such as Europe/Berlin. The default is UTC."""


class ProfilePoint(Model):
    """How the workload runs at one size."""

    replicas: Annotated[Replicas, Field(ge=1, le=1024)]
    """The size."""
    throughput: Positive
    """The work that all of the replicas do together, in any unit. Only ratios count."""
    watts: Positive | None = None
    """What they draw together. Absent: every replica draws the same."""


class Deadline(Model):
    """Finish some work in time with the fewest grams: more replicas in clean hours, none in dirty ones."""

    model_config = ConfigDict(
        json_schema_extra=rules(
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
    )

    finish_by: Timestamp
    """When the work must be done, in RFC 3339."""
    runtime: Period | None = None
    """How long all of the work takes, such as 6h: at the first size of the profile, or with no profile at
    the size that its owner set. Absent: learned from progress."""
    profile: Annotated[tuple[ProfilePoint, ...], Field(max_length=64)] = ()
    """Throughput and power at some sizes. Absent: learned from progress."""
    resize_time: Duration | None = None
    """For how long a resized or resumed workload does no work. The default is 1m, or 0.5% of the time until
    the deadline if that is less."""


class Budget(Model):
    """Run the most replicas whose power stays within so many grams an hour."""

    grams_per_hour: Positive
    """For all of the replicas together."""


class Pool(Model):
    """Share GPUs among the namespace's training Jobs, running the hungriest in the cleanest hours."""

    job_selector: LabelSelector = LabelSelector()
    """The Jobs, by their own labels. Absent or empty: all that ask for GPUs."""
    gpus: Annotated[int, Field(ge=1, le=100_000)]
    """How many GPUs they may hold together."""
    quantum: Period = "30m"
    """How often the order of the Jobs is taken again. The default is 30m."""
