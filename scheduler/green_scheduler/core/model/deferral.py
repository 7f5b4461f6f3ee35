"""The request to wait for a cleaner hour, and the answer to it.

Deferral plans workloads, not pods. Whoever wants to know whether some work may wait, or until when, describes
it as a `DeferralRequest`. The request holds no pod, so the work need not exist yet: the webhook asks about a
pod that is being created, and `estimate` about the runs that a CronJob will make next year.
"""

from collections.abc import Hashable, Mapping
from typing import NamedTuple, Self, TypeVar

from green_api.gpus import gpus_in
from green_api.objects.meta import OwnerReference
from green_scheduler.core.model.decisions import FetchOwner
from green_scheduler.core.model.devices import DeviceClaimUse
from green_scheduler.core.model.node import Floats
from green_scheduler.core.model.owner import Chain
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import Reason
from green_scheduler.core.model.requests import Amounts
from green_scheduler.core.model.settings import Data, DeferralPolicy, Settings
from green_scheduler.core.model.shape import Shape
from green_scheduler.core.model.volumes import ClaimUse

Seconds = TypeVar("Seconds", float, Floats)

# `max-delay: auto` allows one of these delays: an hour for a bare pod, four for a Job, and for a CronJob the
# longest that still ends before its next run.
AUTO_DELAYS = (0.0, 3600.0, 4 * 3600.0, 8 * 3600.0, 24 * 3600.0)
JOB_AUTO_SECONDS = AUTO_DELAYS[2]

# A run may take this share longer than the longest run that is known.
_OVERRUN = 0.2
# Starting a pod may take this share of the time from its submission to its deadline. It is given at least the
# second that Kubernetes rounds off each end.
_START_UP = 0.05
_ROUNDING_SECONDS = 2.0


class PodSet(NamedTuple):
    """A number of pods that are made from one template."""

    namespace: str
    name: str
    uid: str  # the template's ephemeral volume claims must belong to this; empty if it has none yet
    labels: Mapping[str, str]
    shape: Shape
    claims: tuple[ClaimUse, ...]
    time_limit: float | None  # the template's activeDeadlineSeconds
    is_ours: bool  # whether this scheduler will also choose the nodes
    settings: Settings  # from the annotations of the template and its owners, and from the policies
    pods: int = 1
    device_claims: tuple[DeviceClaimUse, ...] = ()

    @classmethod
    def like(cls, pod: Pod, settings: Settings) -> Self:
        return cls(
            pod.namespace,
            pod.name,
            pod.uid,
            pod.labels,
            pod.shape,
            pod.claims,
            pod.time_limit,
            pod.ours,
            settings,
            device_claims=pod.device_claims,
        )

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def specimen(self) -> Pod:
        """A pod like these, for the filters to judge. It is in no cache."""
        return Pod(
            key=self.key,
            uid=self.uid,
            namespace=self.namespace,
            stem=self.name,
            ours=self.is_ours,
            created=0.0,
            belongs_to_node=False,
            claims=self.claims,
            device_claims=self.device_claims,
            shape=self.shape,
            labels=dict(self.labels),
        )

    def size(self) -> tuple[float, ...]:
        """A key by which to find the largest pods of a workload. GPUs count first."""
        shape = self.shape
        return gpus_in(shape.requests), len(shape.requests), shape.nominal_cpu, shape.nominal_memory


class Destination(NamedTuple):
    """Another cluster in which a request could run."""

    cluster: str
    zone: str  # its GridZone
    pue: float
    capacity: Amounts | None = None  # its room for our work; None if it is taken for granted
    transfer_kwh: float = 0.0  # the energy of bringing the run its input; a copy's is in `energy.copies`
    transfer_zones: tuple[str, ...] = ()  # which is drawn in equal parts in these zones, as the run starts


class Destinations(NamedTuple):
    watts: float  # what all the pods that run at once draw, without any building's overhead
    clusters: tuple[Destination, ...]  # those with a GridZone that could take the run
    data: Data


class DeferralRequest(NamedTuple):
    """One run of a workload, whose pods all start together."""

    pod_sets: tuple[PodSet, ...]
    owner: OwnerReference | None  # the direct owner of the pods
    owners: Chain  # that owner and those above it, as far as they could be read
    created: float  # 0 if it has yet to be created
    family: str  # the name under which the durations of its earlier runs are kept
    exemption: Reason | None = None  # what in its own metadata forbids a wait, such as a Helm hook
    awaits_kueue: bool = False  # whether Kueue has yet to admit it, so that it holds no quota
    has_started: bool = False  # whether some pod of this run has started already
    has_pods: bool = True  # False for what Kueue keeps suspended, whose pods use up no ResourceQuota


class Window(NamedTuple):
    """The time in which a request may start, from its submission to its latest start."""

    latest: float
    submitted: float
    seconds: float  # how long the whole run is expected to take
    width: int  # how many pods its Job runs at once, even if some do not exist yet
    due: float  # the latest start that its deadlines alone would allow; infinity if it has none
    set_by: Reason  # the `Limit` that sets the latest start
    policy: DeferralPolicy  # how to choose a start within the window

    @property
    def span(self) -> float:
        return self.latest - self.submitted


class DeferralEligibility(NamedTuple):
    """What the webhook and the rescue need to know of a pod. Neither of them plans."""

    latest: float | None  # its latest start, or None if it may not wait
    planned: float | None  # the start that a scheduler has written on it
    run: Hashable  # equal for the pods that start together
    is_final: bool  # False while one of its owners may still turn up
    fetch: FetchOwner | None  # that owner, if nobody has asked for it yet

    def is_overdue(self, now: float, lookahead: float) -> bool:
        """Whether it must start now, if nobody will look at it again within `lookahead` seconds."""
        is_planned = self.planned is not None and self.planned <= now
        return is_planned or self.latest is None or self.latest <= now + lookahead


class EligibleNodes(NamedTuple):
    names: frozenset[str]  # the nodes that could take one of the pods now
    why_none: Reason | None  # what rules out every node, unless that is only a lack of room


def with_overrun(seconds: Seconds) -> Seconds:
    return seconds * (1 + _OVERRUN)


def start_to_finish_by(finish: float, submitted: float, seconds: float) -> float:
    """The latest start of a run that takes `seconds` and must have ended by `finish`.

    A one-hour run that is submitted at midnight and due at 10:00 must start by 08:18. That leaves 72 minutes
    for the run, and 30 for starting it.
    """
    return finish - with_overrun(seconds) - max((finish - submitted) * _START_UP, _ROUNDING_SECONDS)
