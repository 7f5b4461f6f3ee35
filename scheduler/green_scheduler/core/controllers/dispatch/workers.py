"""The worker clusters: the zone and the room of each, and what a run would emit there."""

from collections import Counter
from collections.abc import Iterable, Mapping

from green_api.gpus import gpus_in
from green_api.objects.kueue import KueueWorkload
from green_scheduler.core.controllers.dispatch.learned_capacity import LearnedCapacity
from green_scheduler.core.energy.copies import Copy
from green_scheduler.core.energy.cost import cost
from green_scheduler.core.framework.kueue import DestinationSource, KueueRun
from green_scheduler.core.framework.kueue_index import KueueIndex
from green_scheduler.core.model import power
from green_scheduler.core.model.deferral import DeferralRequest, Destination, Destinations
from green_scheduler.core.model.dispatch import ClusterGrams
from green_scheduler.core.model.kueue import demand_of
from green_scheduler.core.model.requests import Amounts, amounts
from green_scheduler.core.model.series import DAY
from green_scheduler.core.model.settings import Data

# The manager sees none of a worker's nodes. So a run adds what it would add to a typical one, everywhere.
WATTS_PER_CPU = power.TYPICAL_PEAK_WATTS_PER_CPU - power.TYPICAL_IDLE_WATTS_PER_CPU
WATTS_PER_GPU = power.TYPICAL_GPU_PEAK_WATTS - power.TYPICAL_GPU_IDLE_WATTS


def watts_of(request: DeferralRequest) -> float:
    return sum(
        each.pods
        * (
            max(each.shape.nominal_cpu, 1) / 1000 * WATTS_PER_CPU
            + gpus_in(each.shape.requests) * WATTS_PER_GPU
        )
        for each in request.pod_sets
    )


def expected_seconds(run: KueueRun) -> float:
    """A server stays where it is put. So unless its run time is known, a whole day of each grid counts."""
    is_server = any(
        not each.shape.runs_to_completion and each.settings.longest_runtime is None
        for each in run.request.pod_sets
    )
    return DAY if is_server else run.seconds


def data_of(request: DeferralRequest) -> Data:
    """The annotations describe the whole run, so the pod sets' data is not added up."""
    return max((each.settings.data for each in request.pod_sets), key=lambda d: d.gigabytes, default=Data())


class Workers(DestinationSource):
    """The manager cannot see a worker's quota. It knows the capacity that a GridZone states, and what it has
    sent there itself. So a cluster that looks full is full, but one that seems to have room may have none.

    Where none is stated, a learned capacity stands in. It never rules a cluster out as too small.
    """

    def setup(self) -> None:
        self._index = self.framework.get(KueueIndex)
        self._zones = self.energy.zones
        self.learned = LearnedCapacity(self._index.setup_changed)
        # By Workload: its cluster, its quota there, and whether that cluster has admitted it.
        self._seats: dict[str, tuple[str, Amounts, bool]] = {}
        self._used: dict[str, Counter[str]] = {}  # by cluster

    @property
    def is_dispatching(self) -> bool:
        """Whether we choose the clusters. The rescue chooses nothing, and nominates them all."""
        policies = self.cache.policies
        return policies.next_cluster_after is not None and self._index.is_ours and not policies.is_rescue

    # Where a run could go.

    def destinations(self, workload: KueueWorkload, request: DeferralRequest) -> Destinations | None:
        """If Kueue's own dispatcher chooses, there are none, as we cannot tell on which grid it will run."""
        if self._index.multikueue_check(workload) is None:
            return None
        clusters = self._index.worker_clusters(workload) if self.is_dispatching else ()
        wanted, known = demand_of(workload), self.describe(clusters, request)
        large_enough = (each for each in known.clusters if _fits(wanted, each.capacity))
        with_room = (each._replace(capacity=self._capacity(each.cluster, workload)) for each in large_enough)
        return known._replace(clusters=tuple(with_room))

    def describe(self, clusters: Iterable[str], request: DeferralRequest) -> Destinations:
        """Those of the clusters that a GridZone lists."""
        data, places = data_of(request), self._places()
        known = [places[each] for each in clusters if each in places]
        if data.kwh and not data.copy_to_zone:
            source = data.zone or self._zones.home()
            known = [self._with_input(each, source, data.kwh) for each in known]
        return Destinations(watts_of(request), tuple(known), data)

    def _with_input(self, place: Destination, source: str | None, kwh: float) -> Destination:
        if source == place.zone:
            return place
        ends = tuple(end for end in (source, place.zone) if end and end in self._zones.by_name)
        return place._replace(transfer_kwh=kwh, transfer_zones=ends)

    def complaint_about(self, zone: str) -> str | None:
        """What is wrong with the clusters that this GridZone lists."""
        found, existing = self._zones.by_name.get(zone), self._index.clusters
        for name in (each.name for each in found.spec.clusters) if found else ():
            if (winner := self._zones.workers[name][0]) != zone:
                return f"the GridZone {winner} lists the cluster {name} too, and takes precedence"
            if existing and name not in existing:  # With none at all, Kueue may only be late.
                return f"no MultiKueueCluster is named {name}"
        return None

    def is_informed(self, run: KueueRun | None, clusters: Iterable[str]) -> bool:
        """Whether the run is known, and each zone of the clusters and of its data has had an answer.

        A failure of the zone's source counts as one.
        """
        if run is None:
            return False
        zones, data = self._zones, data_of(run.request)
        needed = [zones.workers[each][0] for each in clusters if each in zones.workers]
        if data.kwh or data.copy_to_zone:
            ends = data.zone or zones.home(), data.copy_to_zone
            needed += (end for end in ends if end and end in zones.by_name)
        return all(map(zones.has_answered, needed))

    def grams(self, places: Destinations, start: float, seconds: float) -> tuple[ClusterGrams, ...]:
        """What the run emits in each cluster whose grid has data for that start, the least first.

        A copy moves its data for as long as it runs, and needs data for both of its ends too.
        """
        series = self._zones.comparable((each.zone for each in places.clusters), start)
        copy, hours, estimates = Copy.of(places.data, self._zones), seconds / 3600, []
        for place in places.clusters:
            if place.zone in series and (mean := series[place.zone].mean(start, max(seconds, 1))) is not None:
                running = cost(places.watts, mean, place.pue) * hours
                own_kwh = places.watts / 1000 * place.pue * hours
                moving = (
                    copy.grams(self._zones, place.zone, own_kwh, start, seconds)
                    if copy
                    else self._input_grams(place, start)
                )
                if moving is not None:
                    estimates.append(ClusterGrams(place.cluster, place.zone, running, moving))
        return tuple(sorted(estimates, key=lambda each: each.total))

    def _input_grams(self, place: Destination, start: float) -> float:
        """The network's energy at the mean intensity of its ends. An end with no data is left out."""
        if not place.transfer_kwh:
            return 0.0
        own = self._zones.signal(place.zone)
        signals = (self._zones.signal(name) for name in place.transfer_zones)
        at_ends = (
            each.intensity.at(start) for each in signals if each and own and each.marginal == own.marginal
        )
        known = [each for each in at_ends if each is not None]
        return place.transfer_kwh * sum(known) / max(len(known), 1)

    # Room.

    def with_room(self, workload: KueueWorkload, clusters: Iterable[str]) -> set[str]:
        """Those of the clusters in which it fits beside the Workloads that run there, or are about to."""
        wanted = demand_of(workload)

        def has_room(cluster: str) -> bool:
            capacity, used = self._capacity(cluster, workload), self._used.get(cluster) or Counter()
            return _fits({name: used[name] + amount for name, amount in wanted.items()}, capacity)

        return set(filter(has_room, clusters))

    def seat(self, workload: KueueWorkload, cluster: str) -> None:
        """Counts the Workload against that cluster's capacity, and against no other's."""
        self.unseat(key := workload.metadata.key)
        quota, is_running = demand_of(workload), bool(workload.status.cluster_name)
        self._seats[key] = cluster, quota, is_running
        self._used.setdefault(cluster, Counter()).update(quota)
        if is_running:
            self.learned.started(cluster, quota)

    def unseat(self, key: str) -> None:
        if seat := self._seats.pop(key, None):
            cluster, quota, is_running = seat
            if is_running:
                self.learned.ended(cluster, quota)
            if left := self._used.pop(cluster, Counter()) - Counter(quota):
                self._used[cluster] = left

    def refused(self, workload: KueueWorkload, cluster: str, now: float) -> None:
        """The cluster has let its turn pass."""
        if (place := self._places().get(cluster)) and place.capacity is None:
            self.learned.refused(cluster, workload.metadata.namespace, demand_of(workload), now)

    def _capacity(self, cluster: str, workload: KueueWorkload) -> Amounts | None:
        place = self._places().get(cluster)
        return place.capacity or self.learned.of(cluster, workload.metadata.namespace) if place else None

    def _places(self) -> dict[str, Destination]:
        """Each cluster that a GridZone lists, for a run that has no data."""

        def compute() -> dict[str, Destination]:
            return {
                cluster: Destination(cluster, zone, self._zones.pue(zone), _stated(worker.capacity))
                for cluster, (zone, worker) in self._zones.workers.items()
            }

        return self.cluster.remember("worker clusters", compute)


def _stated(capacity: Mapping[str, str] | None) -> Amounts | None:
    """`amounts` leaves out a zero, which here says that the cluster has none of that resource."""
    return {**dict.fromkeys(capacity, 0), **amounts(capacity)} if capacity else None


def _fits(wanted: Amounts, capacity: Amounts | None) -> bool:
    return all(wanted.get(name, 0) <= most for name, most in (capacity or {}).items())
