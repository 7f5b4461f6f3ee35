"""The PodCarbon resource: a receipt that says what was decided for one pod, and what the pod cost."""

from typing import Literal

from pydantic import Field

from green_api.kube import kinds
from green_api.resources.common import AGE, Column, Model, Resource, Timestamp

Phase = Literal["Pending", "Deferred", "Running", "Finished"]


class Candidate(Model):
    """A node that the pod fitted."""

    node: str
    """The node's name."""
    score: float
    """Its score for this pod. The highest wins."""
    estimated_grams_per_hour: float | None = None
    """What the pod would add there. Absent without the node's power curve or grid intensity."""


class ClusterEstimate(Model):
    """A worker cluster that could take the Workload, and whose grid has data."""

    cluster: str
    """The name of its MultiKueueCluster."""
    zone: str
    """Its GridZone."""
    estimated_grams: float
    """What the whole run would add there, with the moving of its data."""
    transfer_grams: float | None = None
    """The part of that which is for moving its data."""


class PodCarbonStatus(Model):
    """What was decided for the pod, and what it cost and saved."""

    pod_uid: str = Field(alias="podUID")
    """The pod or Workload that this describes. A later one of the same name takes the record over."""
    phase: Phase
    """Deferred while it waits for a cleaner hour, Pending while it waits for anything else, Running once it
    has a node or a worker cluster, and Finished once it has ended or is gone."""
    observed: bool | None = None
    """True under a policy in Observe mode: the plan and the candidates are what would have been chosen."""
    planned_start: Timestamp | None = None
    """When it was planned to start. Absent if it was not to wait."""
    latest_start: Timestamp | None = None
    """The latest start that its delay and deadlines allowed."""
    expected_saving_percent: float | None = None
    """How much less carbon the forecast gave for the planned start than for starting when it was planned."""
    expected_saving_grams: float | None = None
    """The same in grams, estimated from its CPU request and expected run time."""
    node: str | None = None
    """The node that it was bound to."""
    cpus: str | None = None
    """The CPUs that it is pinned to, as a cpuset list. Empty when it is not pinned."""
    message: str | None = None
    """Why it runs when and where it does, or why it does not run. The latest change to its pin follows."""
    when: str | None = None
    """The sentence that says when it starts, and why."""
    where: str | None = None
    """The sentence that says why it has its node, or has none."""
    cores: str | None = None
    """The sentence that says which CPUs it is pinned to, or why it is not, as of the latest change."""
    power: str | None = None
    """The sentences that say what is limited, or why nothing is, and what the limits have cost and saved.
    Absent if the pod allows no slowdown."""
    gpu_power_limit_watts: int | None = None
    """The latest limit that was in force on each of its GPUs. It stays when the limit is lifted."""
    cpu_clock_limit_mhz: int | None = None
    """The same for the clock of its cores."""
    slowdown_percent: float | None = None
    """How much longer its work has taken than with no limit."""
    slowdown_source: Literal["Measured", "Estimated"] | None = None
    """Measured if the slowdown comes from its reported progress, and Estimated if from a curve."""
    candidates: tuple[Candidate, ...] | None = None
    """The chosen node, and then the runners-up."""
    is_workload: bool | None = None
    """True if this describes no pod, but a Workload on MultiKueue's manager."""
    nominated_clusters: tuple[str, ...] | None = None
    """The worker clusters that may admit it, until one has."""
    cluster: str | None = None
    """The worker cluster that admitted it. Its footprint is on the receipts of its pods there."""
    clusters: tuple[ClusterEstimate, ...] | None = None
    """What its run emits in each worker cluster, the least first."""
    baseline: str | None = None
    """What its saving is compared with."""
    baseline_grams: float | None = None
    """What that would have emitted. An estimate."""
    owner: str | None = None
    """Its controller, as in Job/nightly-29000000. Absent if it has none."""
    owner_uid: str | None = Field(None, alias="ownerUID")
    """That controller's UID, which tells it from a later one of the same name."""
    workload: str | None = None
    """Its top owner, as in CronJob/nightly, under which the totals count it."""
    team: str | None = None
    """The team under which the totals count it."""
    requested_cpus: float | None = None
    """Its CPU request, by which it shares in the node's idle energy."""
    held_gpus: float | None = None
    """How many of the node's GPUs it holds. A slice, or a turn on a shared GPU, is a fraction."""
    energy_joules: float | None = None
    """Its energy at the node: active energy by CPU time, idle energy by CPU request, and its GPUs'.
    While the pod runs, the figures are written every five minutes."""
    cpu_seconds: float | None = None
    """The CPU time that it used."""
    carbon_grams: float | None = None
    """That energy times PUE and the grid's average intensity at the time. Absent where none is known."""
    is_carbon_partial: bool | None = None
    """True if the carbon leaves out energy for which no intensity was known."""
    market_grams: float | None = None
    """The same by the zone's market-based factor, if it states one."""
    embodied_grams: float | None = None
    """Its share of the carbon of making the node, by CPU request and time. Always an estimate."""
    cost: float | None = None
    """Its share of its node's price, by what it requests, and its electricity. Absent if neither has a price,
    or if they are in different currencies."""
    currency: str | None = None
    """The currency of cost."""
    cost_by_currency: dict[str, float] | None = None
    """Stands in place of cost where there are several currencies, which are never added."""
    price_kind: Literal["Stated", "List", "StandIn"] | None = None
    """Stated if the prices are yours or OpenCost's, List for a cloud's list price, and StandIn for an
    estimate of one."""
    is_cost_partial: bool | None = None
    """True if the cost leaves out time in which the node or its electricity had no price."""
    saved_by_time_grams: float | None = None
    """An estimate, against the same energy from its submission on. Negative if waiting emitted more."""
    saved_by_place_grams: float | None = None
    """An estimate, against the same work on the mean node or worker cluster that fitted. Negative if its
    own is worse."""
    saved_by_power_limits_joules: float | None = None
    """An estimate, against the same work with no limit. It is net of what the rest of the machine drew in the
    time that was lost, and negative if the limits cost energy."""
    saved_by_power_limits_grams: float | None = None
    """The same in carbon. It also counts that the work would have been done earlier."""
    saved_grams: float | None = None
    """The sum of the savings by time, place and power limits. It is never taken off carbonGrams."""
    transfer_grams: float | None = None
    """For a pod that only copied data: an estimate of what the network, or the far end, emitted for its part.
    It is outside the cluster, and so neither in carbonGrams nor in the totals."""
    saved_in_transfer_grams: float | None = None
    """What its wait saved of that, against the same copy from its submission on. It is not in savedGrams."""
    would_save_by_time_grams: float | None = None
    """Under Observe, what the energy that it really used would have saved at plannedStart. An estimate."""
    would_save_by_place_grams: float | None = None
    """Under Observe, what the node that we would have chosen would have saved against its own."""
    would_save_by_power_limits_grams: float | None = None
    """Under Observe, what the limit that its card's curve suggests would have saved."""
    would_save_grams: float | None = None
    """The sum of those three. Nothing was saved, so it is not in savedGrams."""
    would_save_intensity: Literal["Forecast", "Actual"] | None = None
    """What the saving by time goes by. It turns Actual an hour after the pod would have ended."""
    source: Literal["Measured", "Estimated"] | None = None
    """Measured if at least 95% of the energy was, and no gap in the grid's data had to be filled."""
    measured_percent: float | None = None
    """How much of the energy was measured."""
    basis: str | None = None
    """Where the watts, the CPU use, the intensity and the prices came from, and what is left out."""
    started_at: Timestamp | None = None
    """When it got its node, from which moment its figures count."""
    finished_at: Timestamp | None = None
    """When the scheduler saw it end. The record is deleted a day later."""


class PodCarbon(Resource):
    """The scheduler's receipt for the pod of the same name. It outlives the pod by a day. On
    MultiKueue's manager, a Workload that was dispatched has one too."""

    api = kinds.POD_CARBONS
    namespaced = True
    columns = (
        Column("Phase", "string", ".status.phase"),
        Column("Node", "string", ".status.node"),
        Column("CPUs", "string", ".status.cpus"),
        Column("Planned", "string", ".status.plannedStart"),
        Column("Joules", "number", ".status.energyJoules"),
        Column("Grams", "number", ".status.carbonGrams"),
        Column("Saved", "number", ".status.savedGrams"),
        Column("Source", "string", ".status.source"),
        Column("Cost", "number", ".status.cost"),
        Column("Currency", "string", ".status.currency"),
        Column("Price", "string", ".status.priceKind"),
        AGE,
        Column("Cluster", "string", ".status.cluster", wide=True),
        Column("Expected%", "number", ".status.expectedSavingPercent", wide=True),
        Column("Would save", "number", ".status.wouldSaveGrams", wide=True),
        Column("Message", "string", ".status.message", wide=True),
    )

    status: PodCarbonStatus | None = None
