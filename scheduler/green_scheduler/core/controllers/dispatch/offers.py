"""Which clusters a Workload is offered to next, and how long they have to admit it.

Kueue copies a Workload to every nominated cluster, and the first to admit it wins. The order of the list
means nothing to it. So the only way to prefer a cluster is to name it alone, and to add the others later.

The list only ever grows. Kueue refuses to record a cluster that is not on it, and yet starts the Job in any
cluster that has admitted its copy. If we took a name off just as that worker admitted, or while it was cut
off, the Job would run there and its Workload would stay pending on the manager.

For example, north is cleaner than west, and west than east. North is nominated at noon. If it has not
admitted the Workload by 12:05, west is added, and at 12:10 east. If north is known to be full, north and west
are nominated together at noon: west is expected to take it, and north still may.
"""

import math
from collections.abc import Set
from typing import NamedTuple

from green_scheduler.core.framework.kueue import KueueRun
from green_scheduler.core.model.dispatch import ClusterGrams, Nominated
from green_scheduler.core.model.reasons import Reason

# However near the latest start is, a cluster gets this long. An idle worker admits within a few seconds.
_MIN_PATIENCE_SECONDS = 10.0
# A plan chose its cluster for one start. If the Workload then queued for longer than this, we choose again.
_PLAN_SECONDS = 900.0
# Clusters whose grams are within this factor of each other are equally clean, and are nominated together.
_TIE = 1.001


class Addition(NamedTuple):
    # The expected one is last. That is how the planner, and a later leader, learn where it should end up.
    clusters: tuple[str, ...]
    because: Reason
    grams: tuple[ClusterGrams, ...] = ()  # what was compared; nothing if we did not choose
    expected: str = ""  # the cluster that should take it; empty if none has room


def planned(
    run: KueueRun, grams: tuple[ClusterGrams, ...], with_room: Set[str], now: float
) -> Addition | None:
    """The cluster that was chosen along with the start, if that choice still stands.

    It need not be the cleanest, whose room may be booked for other plans. If the Workload has waited for it,
    it need not have room yet either: plans follow each other closely, so the run before may be about to end.
    """
    if not (run.timing and run.cluster and any(each.cluster == run.cluster for each in grams)):
        return None
    is_recent = now <= (run.timing.start or run.submitted) + _PLAN_SECONDS
    if is_recent and (run.timing.because is None or run.cluster in with_room):
        return Addition((run.cluster,), Nominated.PLANNED(), grams, run.cluster)
    return None


def cleanest(grams: tuple[ClusterGrams, ...], left: tuple[str, ...], with_room: Set[str]) -> Addition:
    """The cleanest of the clusters that are left and have room, with every one that is no dirtier.

    A cluster with no figure comes last, along with all others. That may be for lack of a zone or of data, or
    because the Workload is larger than its stated capacity, which only the worker can tell for sure.
    """
    ranked = [each for each in grams if each.cluster in left]
    if (best := next((each for each in ranked if each.cluster in with_room), None)) is None:
        return Addition(left, Nominated.ALL_FULL(), grams)
    full = tuple(each.cluster for each in ranked if each.total * _TIE < best.total)
    beside = (each.cluster for each in ranked if each.total <= best.total * _TIE and each is not best)
    because = Nominated.FULL(full) if full else Nominated.CLEANEST()
    return Addition((*beside, best.cluster), because, grams, best.cluster)


def start_by(run: KueueRun) -> float:
    """When the run should have started. Infinity if it has no delay and no deadline."""
    settings = [each.settings for each in run.request.pod_sets]
    has_limit = any(each.deferral or each.latency_sensitive for each in settings)
    return min(run.due, run.latest if has_limit else math.inf)


def patience(usual: float, seconds_left: float, clusters_left: int) -> float:
    """How long the nominated clusters have, so that each of the others still gets an equal turn in time.

    With six minutes to the latest start and two more clusters to try, each of the three gets two minutes.
    """
    return min(usual, max(seconds_left / (clusters_left + 1), _MIN_PATIENCE_SECONDS))
