"""What Kueue's gate and MultiKueue's dispatcher know of each other, so that neither need import the other.

The dispatcher says where a KueueWorkload could run. The gate plans its hour and its cluster together, and the
dispatcher then reads that plan.
"""

from typing import NamedTuple

from green_api.objects.kueue import KueueWorkload
from green_api.objects.meta import OwnerReference
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model.decisions import Timing
from green_scheduler.core.model.deferral import DeferralRequest, Destinations


class KueueRun(NamedTuple):
    """A KueueWorkload as the planner sees it."""

    request: DeferralRequest  # a pod set for each of its own, with the settings of its owners and policies
    seconds: float  # how long the whole run is expected to take
    submitted: float  # when its owner was created
    due: float  # the latest start that its deadlines allow; infinity if it has none
    latest: float  # the latest start that all its limits allow; `submitted` if it may not wait
    timing: Timing | None = None  # None unless it waits behind our gate, or did
    cluster: str | None = None  # the worker cluster that was planned along with the start
    waited: float = 0.0  # for how many seconds we held it back, once the gate is lifted


class KueueWait(NamedTuple):
    """What a pod inherits from the KueueWorkload of its run."""

    timing: Timing
    seconds: float  # by which we made the run start later


class KueueRuns(Plugin):
    def run_of(self, workload: KueueWorkload, now: float) -> KueueRun | None:
        """None for the moment that it takes to read its owners. `owner_changed` tells when they come."""
        raise NotImplementedError

    def wait_of(
        self, namespace: str, uid: str, owner: OwnerReference | None, workload: str
    ) -> KueueWait | None:
        """None unless we have planned this pod's run. `workload` is the name that Kueue has noted on it."""
        raise NotImplementedError


class DestinationSource(Plugin):
    def destinations(self, workload: KueueWorkload, request: DeferralRequest) -> Destinations | None:
        """The worker clusters among which a plan may choose. None if it runs on this cluster's nodes.

        This is asked before the KueueWorkload has quota, so it may have no admission checks yet.
        """
        raise NotImplementedError
