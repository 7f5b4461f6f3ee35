"""What the dispatcher reports of a Workload that MultiKueue runs in a worker cluster."""

from enum import unique
from typing import Literal, NamedTuple

from green_api.objects.kueue import KueueWorkload
from green_scheduler.core.model.reasons import Code


@unique
class Nominated(Code):
    """Why these clusters are nominated now."""

    # The first ones.
    CLEANEST = "its run emits least there"
    PLANNED = "it was planned there"
    FULL = "there is no room for it in {}, where it would emit less"
    # Further ones.
    SLOW = "{} did not admit it within {:.0f} s"
    LOST = "the manager has lost {}"
    LATE = "its latest start has come"
    # All of them at once.
    ALL_FULL = "every cluster with grid data is full"
    TOO_LARGE = "it exceeds the capacity of every cluster with grid data"
    NO_ZONE = "no GridZone lists any of its clusters"
    NO_GRID_DATA = "no grid data covers the present"
    OWNER_UNREADABLE = "its owners could not be read"
    UNATTENDED = (
        "no dispatcher has done so for minutes. If Kueue's multiKueue.dispatcherName names green-scheduler, "
        "remove that, or add `dispatch` to the cluster's CarbonPolicy"
    )
    DEFECT = "choosing among them failed ({})"


class ClusterGrams(NamedTuple):
    """An estimate of what one run emits in one worker cluster."""

    cluster: str
    zone: str
    running: float
    moving: float  # for bringing its data there

    @property
    def total(self) -> float:
        return self.running + self.moving


class DispatchSaving(NamedTuple):
    """Signed estimates in grams. Their sum is the baseline less what the run emits."""

    by_place: float | None  # None if there was no other cluster to compare with
    by_time: float | None  # None if it did not wait, or the grids' past is unknown
    baseline: float

    @property
    def total(self) -> float:
        return (self.by_place or 0.0) + (self.by_time or 0.0)


class Dispatched(NamedTuple):
    """The manager's receipt for a Workload. Each one replaces the last."""

    workload: KueueWorkload
    phase: Literal["Pending", "Running", "Finished"]
    where: str  # a sentence
    when: str = ""  # a sentence, if it waited
    nominated: tuple[str, ...] = ()  # while it is pending
    cluster: str = ""  # the one that admitted it
    grams: tuple[ClusterGrams, ...] = ()  # in each cluster that has grid data, the least first
    saving: DispatchSaving | None = None
    would_save: float | None = None  # under Observe: against the cluster in which it really runs
    basis: str = ""
    planned: float | None = None
    started: float | None = None
    ended: float | None = None
    is_news: bool = False  # whether it has just been admitted
