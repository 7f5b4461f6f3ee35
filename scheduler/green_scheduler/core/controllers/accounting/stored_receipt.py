"""What a new scheduler process reads from the PodCarbons that earlier ones wrote."""

from typing import NamedTuple

import msgspec

from green_api.objects.meta import Metadata, Part
from green_api.times import moment
from green_scheduler.core.controllers.accounting.figures import Figures

# If these fields of a stored record agree with what the new process sees, the record is still up to date.
FACTS = ("phase", "node", "cpus")


class Run(Part):
    """The fields of a PodCarbon's status that tell of the pod's run."""

    pod_uid: str = msgspec.field(default="", name="podUID")
    phase: str | None = None
    node: str | None = None
    cpus: str | None = None
    message: str | None = None
    workload: str | None = None
    team: str | None = None
    requested_cpus: float | None = None
    held_gpus: float | None = None
    started_at: str | None = None
    finished_at: str | None = None
    cpu_seconds: float | None = None
    saved_by_time_grams: float | None = None
    saved_by_place_grams: float | None = None
    energy_joules: float | None = None
    measured_percent: float | None = None
    carbon_grams: float | None = None
    market_grams: float | None = None
    embodied_grams: float | None = None

    def savings(self) -> Figures:
        return Figures(
            saved_by_time=self.saved_by_time_grams or 0, saved_by_place=self.saved_by_place_grams or 0
        )

    def cost(self) -> Figures:
        joules, grams = self.energy_joules or 0, self.carbon_grams or 0
        return Figures(
            joules=joules,
            measured_joules=joules * (self.measured_percent or 0) / 100,
            unpriced_joules=joules if self.carbon_grams is None else 0,
            grams=grams,
            market_grams=grams if self.market_grams is None else self.market_grams,
            embodied_grams=self.embodied_grams or 0,
            cpu_seconds=self.cpu_seconds or 0,
        )


class _PodCarbon(Part):
    metadata: Metadata
    status: Run = msgspec.field(default_factory=Run)


class Stored(NamedTuple):
    """A record as it was found in the cluster."""

    key: str
    uid: str
    facts: tuple[str | None, ...]  # the fields of FACTS
    finished: float | None
    run: Run = Run()


def read_stored(podcarbon: msgspec.Raw | bytes) -> Stored:
    record = msgspec.json.decode(podcarbon, type=_PodCarbon)
    run = record.status
    facts = tuple(getattr(run, name) for name in FACTS)
    return Stored(record.metadata.key, run.pod_uid, facts, moment(run.finished_at), run)
