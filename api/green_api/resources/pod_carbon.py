"""PodCarbon."""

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


class PodCarbonStatus(Model):
    """What was decided for the pod."""

    pod_uid: str = Field(alias="podUID")
    """The pod that this describes. A later pod of the same name takes the record over."""
    phase: Phase
    """Deferred while it waits for a cleaner hour, Pending while it waits for anything else, Running once it
    has a node, and Finished once it has ended or is gone."""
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
    """Why it runs when and where it does, or why it does not run."""
    candidates: tuple[Candidate, ...] | None = None
    """The chosen node, and then the runners-up."""
    finished_at: Timestamp | None = None
    """When the scheduler saw it end. The record is deleted a day later."""


class PodCarbon(Resource):
    """The scheduler's receipt for the pod of the same name. It outlives the pod by a day."""

    api = kinds.POD_CARBONS
    namespaced = True
    columns = (
        Column("Phase", "string", ".status.phase"),
        Column("Node", "string", ".status.node"),
        Column("CPUs", "string", ".status.cpus"),
        Column("Planned start", "string", ".status.plannedStart"),
        AGE,
        Column("Message", "string", ".status.message", wide=True),
    )

    status: PodCarbonStatus | None = None
