"""The future as one revision of the planner sees it: the forecasts, the room, and the work still to come."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from green_scheduler.core.cache.pools import Pools
from green_scheduler.core.cache.timeline import Booking, Occupancy, Pool, Timeline
from green_scheduler.core.controllers.deferral.idle import ClosableRoom
from green_scheduler.core.controllers.deferral.options import Batch, Choice, Place, Plan
from green_scheduler.core.controllers.deferral.route import ClusterSite
from green_scheduler.core.controllers.deferral.sites import EligibleSites, Forecast, Site, SiteFinder, merged
from green_scheduler.core.energy.copies import Copy
from green_scheduler.core.energy.zones import Zones
from green_scheduler.core.model.node import Floats
from green_scheduler.core.model.reasons import NotDeferred

# The timeline has about this many even steps, and at most this many more at the edges of the forecasts.
_EVEN_STEPS = 128
_MAX_EDGES = 256
# An even step is this times a power of two, so that the steps meet the quarters of an hour and stay put.
_BASE_STEP_SECONDS = 225.0
# The timeline reaches beyond the latest limit, for the requests that come before the next revision.
_SPARE_HORIZON = 1.25

# Arrivals are counted in slices of a sixteenth of their window. A rate takes between 3 and 48 slices.
_SLICE_SHARE = 1 / 16
_MIN_SLICES = 3
_MAX_SLICES = 48


class Snapshot:
    """It holds for the forecasts and the cluster as they were when it was taken. Only its bookings change."""

    def __init__(
        self,
        zones: Zones,
        occupancy: Occupancy,
        pools: Pools,
        sites: SiteFinder,
        arrivals: "ArrivalRate",
        bookings: Iterable[Booking],
        now: float,
        latest: float,
        crowd: int,
    ) -> None:
        self.taken = now
        self._horizon = now + (latest - now) * _SPARE_HORIZON
        times, finer_at = _steps(zones, now, self._horizon)
        self.timeline = Timeline(occupancy, times, bookings)
        self._closable = ClosableRoom(pools, self.timeline, now)
        # Time alone changes a snapshot in three ways: the steps get finer, a pod becomes overdue, or the
        # rate of arrivals falls. This is when the first of those may happen.
        self.steady_until = min(finer_at, occupancy.first_end(), arrivals.next_change(now))
        self._zones = zones
        self._sites = sites
        self._arrivals = arrivals
        self._crowd = crowd
        self._forecasts: dict[tuple[tuple[str, float], ...], Forecast] = {}  # by their zones' weights
        self._forecasts_at: dict[tuple[Site, ...], dict[int, Forecast]] = {}
        self._paths: dict[Hashable, tuple[Site, ...]] = {}
        self.forecasts_end = math.inf  # when the first of the forecasts that are in use ends

    def covers(self, now: float, latest: float) -> bool:
        return self.taken <= now and latest <= self._horizon

    def choose(self, plans: Sequence[Plan], now: float) -> list[Choice]:
        """Chooses for each plan as if all the others kept their bookings. It books nothing."""
        batches: dict[Hashable, dict[Plan, EligibleSites]] = defaultdict(dict)
        choices: dict[Plan, Choice] = {}
        for plan in plans:
            eligible = plan.route.clusters or self._sites.of(plan.pod_set)
            if copy := Copy.of(plan.pod_set.settings.data, self._zones):
                if complaint := copy.complaint(self._zones):
                    choices[plan] = Choice(now, NotDeferred.INVALID_ANNOTATION(complaint))
                    continue
                eligible = self._along_path(eligible, copy, plan)
            key = eligible.sites, plan.route.quotas, eligible.resources, plan.window.policy.batch_key
            batches[key][plan] = eligible
        for batch in batches.values():
            choices.update(zip(batch, self._choose(list(batch), list(batch.values()), now), strict=True))
        return [choices[plan] for plan in plans]

    def rebook(self, old: Booking | None, choice: Choice, *, may_refuse: bool) -> bool:
        """Replaces a booking, unless bookings that were made since the choice have changed the matter."""
        new, timeline = choice.booking, self.timeline
        if may_refuse and old and choice.is_displaced and not timeline.is_overbooked(old):
            return False  # Another plan has moved away, so this one need not.
        if old:
            timeline.book(old, -1)
        if new:
            timeline.book(new)
            if may_refuse and not choice.is_for(NotDeferred.NO_ROOM) and timeline.is_overbooked(new):
                timeline.book(new, -1)
                if old:
                    timeline.book(old)
                return False
        return True

    def full_pools(self, booking: Booking) -> list[Pool]:
        """Where a run that found no room lacks it. A full quota is no concern of others on the same nodes."""
        if not booking.also:
            return [booking.pool]
        return [part.pool for part in booking.parts if self.timeline.lacks_room(part)]

    def _along_path(self, eligible: EligibleSites, copy: Copy, plan: Plan) -> EligibleSites:
        """The sites as a Job that only copies data sees them. Like Jobs get the same, and so one batch."""
        cpu_hours = max(eligible.cpus, 0.001) * plan.pods * plan.window.seconds / 3600
        if (sites := self._paths.get(key := (eligible.sites, copy, cpu_hours))) is None:
            sites = self._paths[key] = tuple(_with_path(site, copy, cpu_hours) for site in eligible.sites)
        return eligible._replace(sites=sites)

    def _choose(self, plans: list[Plan], eligible: list[EligibleSites], now: float) -> list[Choice]:
        sites, resources = eligible[0].sites, eligible[0].resources
        places = [
            Place(
                position, site, forecast, self._arriving_share(site, resources), self._network(site, forecast)
            )
            for position, forecast in self._forecasts_of(sites).items()
            if (site := sites[position]) and forecast.until > now
        ]
        if places:
            choices = Batch(plans, eligible, self._closable, now).choose(places, self.timeline, self._crowd)
        else:
            choices = [Choice(now, NotDeferred.NO_GRID_DATA() if sites else NotDeferred.NO_ZONE())] * len(
                plans
            )
        if all(self._zones.has_answered(name) for site in sites for name, _ in site.path or site.zones):
            return choices
        # The scheduler or a zone has only just started. Until its source answers, every start stands.
        return [
            Choice(min(plan.start, plan.window.latest), booking=plan.booking) if plan.start else choice
            for plan, choice in zip(plans, choices, strict=True)
        ]

    def _forecasts_of(self, sites: tuple[Site, ...]) -> dict[int, Forecast]:
        """By each site's position. A site is left out if it has no data to compare with the others'."""
        if (forecasts := self._forecasts_at.get(sites)) is None:
            forecasts = self._forecasts_at[sites] = {}
            series = self._zones.comparable(
                (name for site in sites for name, _ in site.path or site.zones), self.taken
            )
            for position, site in enumerate(sites):
                known = tuple((name, weight) for name, weight in site.path or site.zones if name in series)
                # The clean hour of one end of a copy may be the other's dirtiest, so it needs data for all.
                if known and len(known) >= len(site.path):
                    if known not in self._forecasts:
                        total = sum(weight for _, weight in known)
                        zones = [(series[name], weight / total) for name, weight in known]
                        self._forecasts[known] = Forecast(zones, self.taken)
                    forecasts[position] = self._forecasts[known]
                    self.forecasts_end = min(self.forecasts_end, forecasts[position].until)
        return forecasts

    def _network(self, site: Site, own: Forecast) -> Forecast | None:
        """The intensity of moving data to the site. Where neither end has data, the site's own stands in."""
        if not (isinstance(site, ClusterSite) and site.transfer_zones) or site.path:
            return None
        series = self._zones.comparable(site.transfer_zones, self.taken)
        known = tuple((name, 1.0) for name in series)
        if known and known not in self._forecasts:
            self._forecasts[known] = Forecast(
                [(each, 1 / len(known)) for each in series.values()], self.taken
            )
        return self._forecasts.get(known, own)

    def _arriving_share(self, site: Site, resources: frozenset[str]) -> float:
        """How much of the room for batch work new requests will take, in the scarcest of the resources."""
        if (pool := site.pool) is None:
            return 0.0
        used = pool.positions(resources)
        rates = self._arrivals.rates(site, [pool.resources[each] for each in used], self.taken)
        if not any(rates):  # Where nodes are added on demand, this spares us working out the pool's room.
            return 0.0
        room = self.timeline.lasting(pool).tolist()
        return float(max(rate / max(room[each], 1) for rate, each in zip(rates, used, strict=True)))


def _with_path(site: Site, copy: Copy, cpu_hours: float) -> Site:
    """Spreads the energy that the copy takes elsewhere over its CPUs' hours, and adds that to their own."""
    own_kwh, kwh = site.watts_per_cpu * cpu_hours / 1000, defaultdict[str, float](float)
    for zone, share in site.zones:
        kwh[zone] += share * own_kwh
        for end, more in copy.kwh_by_zone(zone, own_kwh).items():
            kwh[end] += share * more
    if len(kwh) == 1:
        return site
    total = sum(kwh.values())
    path = tuple((zone, each / total) for zone, each in kwh.items())
    return replace(site, path=path, watts_per_cpu=1000 * total / cpu_hours)


def _steps(zones: Zones, now: float, horizon: float) -> tuple[Floats, float]:
    """When each step of the timeline begins: at the edges of the forecasts, and evenly between them.

    The even steps are halved as the horizon comes closer, so this also returns when that may next happen.
    """
    edges = [signal.intensity.edges for name in zones.nodes() if (signal := zones.signal(name))]
    span = max(min(horizon, max((each.item(-1) for each in edges), default=now)) - now, 1)
    ahead = [each[each.searchsorted(now, "right") : each.searchsorted(now + span)] for each in edges]
    marks = ahead[0] if len(ahead) == 1 else merged([np.empty(0), *ahead])
    step = _BASE_STEP_SECONDS * 2 ** math.ceil(math.log2(span / _EVEN_STEPS / _BASE_STEP_SECONDS))
    even = np.arange(math.floor(now / step) + 1, (now + span) / step + 1) * step
    finer_at = now + (span - _EVEN_STEPS * step / 2) / _SPARE_HORIZON
    return merged([np.array([now]), marks[:: len(marks) // _MAX_EDGES + 1], even]), finer_at


class ArrivalRate:
    """How fast requests keep coming to each site. More are expected at that rate, and will need room too.

    Windows of very different lengths are counted apart, each on its own scale of time. A site is known by its
    name, since it is a new object whenever a node changes.
    """

    def __init__(self) -> None:
        self._arrivals: dict[str, dict[int, _Arrivals]] = {}  # by site, and then by scale

    def add(self, site: Site, booking: Booking, window_seconds: float, now: float) -> None:
        by_scale, scale = self._arrivals.setdefault(site.name, {}), round(math.log(window_seconds, 4))
        arrivals = by_scale.get(scale)
        if arrivals is None or arrivals.slice_at(now) > max(arrivals.work) + _MAX_SLICES:
            arrivals = by_scale[scale] = _Arrivals(now, window_seconds * _SLICE_SHARE)
        arrivals.add(booking, now)

    def rates(self, site: Site, resources: Sequence[str], now: float) -> list[float]:
        """How much of each resource the arriving work would keep busy."""
        scales = [each.rates(resources, now) for each in self._arrivals.get(site.name, {}).values()]
        return [sum(rates) for rates in zip(*filter(None, scales), strict=True)]

    def next_change(self, now: float) -> float:
        """When a rate may next change although no request comes, which is as a new slice begins."""
        scales = (each for site in self._arrivals.values() for each in site.values())
        return min((each.next_slice(now) for each in scales if each.counted(now)), default=math.inf)


@dataclass
class _Arrivals:
    began: float
    slice_seconds: float
    work: dict[int, dict[str, float]] = field(default_factory=dict)  # amount * seconds, by slice and resource

    def slice_at(self, now: float) -> int:
        return int((now - self.began) // self.slice_seconds)

    def next_slice(self, now: float) -> float:
        return self.began + (self.slice_at(now) + 1) * self.slice_seconds

    def counted(self, now: float) -> list[dict[str, float]]:
        """The work of each recent slice that has any. Empty if there are too few for a rate."""
        too_old = self.slice_at(now) - _MAX_SLICES
        slices = [work for each, work in self.work.items() if each > too_old]
        return slices if len(slices) >= _MIN_SLICES else []

    def add(self, booking: Booking, now: float) -> None:
        if (at := self.slice_at(now)) not in self.work:
            self.work = {each: kept for each, kept in self.work.items() if each > at - _MAX_SLICES}
        work = self.work.setdefault(at, {})
        for name, amount in zip(booking.pool.resources, booking.size, strict=True):
            work[name] = work.get(name, 0) + amount * booking.seconds

    def rates(self, resources: Sequence[str], now: float) -> list[float]:
        """Empty if there are too few slices. The fullest is left out, since one burst promises no more."""
        if not (slices := self.counted(now)):
            return []
        seconds = min(max(self.slice_at(now), _MIN_SLICES), _MAX_SLICES - 1) * self.slice_seconds
        by_resource = ([work.get(name, 0) for work in slices] for name in resources)
        return [(sum(amounts) - max(amounts)) / seconds for amounts in by_resource]
