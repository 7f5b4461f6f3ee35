"""Lists the starts that are open to some plans, prices them, and chooses one for each.

`planner` explains the terms. This module changes nothing: it reads the timeline and returns choices. Plans
are priced in batches, as arrays with a row for each plan, since 10,000 of them must take under a second.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from green_api.resources.carbon_policy import Strategy
from green_scheduler.core.cache.timeline import Booking, Pool, Timeline
from green_scheduler.core.controllers.deferral.idle import ClosableRoom, idle_watts, nodes_taken
from green_scheduler.core.controllers.deferral.route import DIRECT, ClusterSite, Route
from green_scheduler.core.controllers.deferral.sites import TIE, EligibleSites, Forecast, Site
from green_scheduler.core.energy.cost import cost
from green_scheduler.core.model.decisions import Timing
from green_scheduler.core.model.deferral import DeferralRequest, PodSet, Window, with_overrun
from green_scheduler.core.model.node import Floats, Ints, Mask
from green_scheduler.core.model.reasons import NotDeferred, Reason
from green_scheduler.core.model.requests import CPU

S = TypeVar("S", bound=np.generic)

# An autoscaler gets this share of the window to add a node, up to the usual time that a node takes to boot.
_BOOT_SHARE = 0.1
_USUAL_BOOT_SECONDS = 600.0
# A node that is woken for a start and does not come back is given up one boot after that start. The next one
# then needs a boot of its own.
_BOOTS_KEPT = 2
_BINDINGS_PER_SECOND = 128
# The margin for a busy cluster moves in sixteenths of the window, so that plans do not move with every pod.
_BUSY_STEPS = 16
_MAX_BUSY_SHARE = 0.9
# A worker cluster is sought after if the work that keeps arriving there takes more than this share of it.
_SOUGHT_AFTER_SHARE = 0.5
# A plan stands unless another start is 0.1% cheaper, or as cheap and a fifth sooner.
_STEADY_COST = 1.001
_STEADY_WAIT = 1.25
# The strategy Drop waits only for an intensity this share below the present one.
_DROP = 0.2


@dataclass(eq=False, slots=True)
class Plan:
    """One request's entry in the planner: what it asks for, and what it has been given so far."""

    window: Window
    route: Route = DIRECT
    pod_set: PodSet = field(init=False)  # the request's largest
    pods: int = field(init=False)
    timing: Timing | None = None  # what its pods are told; None until it is first planned or released
    is_released: bool = False
    start: float | None = None
    site: Site | None = None
    booking: Booking | None = None
    baseline: float = 0.0  # the cost of starting at once, as it was when the request was first planned
    planned_pods: int = 0  # how many pods its start was chosen for; 0 until this process has planned it
    is_adopted: bool = False  # whether an earlier process chose its first start
    zoneless_since: float | None = None

    @classmethod
    def of(cls, request: DeferralRequest, window: Window, route: Route = DIRECT) -> "Plan":
        plan = cls(window, route)
        plan.set_pods(request)
        return plan

    @property
    def zone(self) -> str | None:
        """The zone that was chosen along with the start, unless the site spans several."""
        return self.site.zones[0][0] if self.site and len(self.site.zones) == 1 else None

    @property
    def cluster(self) -> str | None:
        """The other cluster that was chosen along with the start."""
        return self.site.cluster if isinstance(self.site, ClusterSite) else None

    def set_pods(self, request: DeferralRequest) -> None:
        """Every pod counts as the largest, so that a small launcher cannot hide its workers' GPUs."""
        self.pod_set = max(request.pod_sets, key=PodSet.size)
        self.pods = max(sum(each.pods for each in request.pod_sets), self.window.width)


class Choice(NamedTuple):
    """What is best for one plan. Costs are in grams for each hour of one CPU."""

    start: float
    because: Reason | None = None  # why it is to be released now
    booking: Booking | None = None
    is_displaced: bool = False  # whether its standing start has no room
    site: Site | None = None
    cost: float = 0.0
    baseline: float = 0.0  # the cost of releasing it now
    extra_cost: float = 0.0  # the part of `cost` that is for keeping nodes on, or for moving data

    def is_for(self, code: NotDeferred) -> bool:
        return self.because is not None and self.because.code is code


class Place(NamedTuple):
    """A site, with what a revision knows of it."""

    position: int  # among the batch's sites
    site: Site
    forecast: Forecast
    arrivals: float  # the share of its room that newly arriving work is expected to take
    network: Forecast | None = None  # for the energy of moving data there


class _Runs(NamedTuple):
    """What each plan would take at one site."""

    pod_sizes: Floats
    sizes: Floats  # of all the pods that run at once
    seconds: Floats  # of all their waves


class _Options(NamedTuple):
    """Arrays with a row for each plan, and a column for each start at each site."""

    starts: Floats
    costs: Floats
    extra_costs: Floats  # the part of the costs that is for keeping nodes on, or for moving data
    intensities: Floats  # what Drop and Threshold compare. For Drop, a later start has the window's lowest
    has_room: Mask  # the start is within the window, and the whole run fits on the timeline
    is_safe: Mask  # the start leaves the margin for queueing
    is_standing: Mask  # it is the start that the plan has now
    sites: Ints  # the position of each column's site


class Batch:
    """Plans that share their sites, quotas, names of resources, and their policy's strategy and bounds."""

    def __init__(
        self, plans: Sequence[Plan], sites: Sequence[EligibleSites], room: ClosableRoom, now: float
    ) -> None:
        self.now, self._room = now, room
        self.policy = plans[0].window.policy
        self._plans, self._sites = plans, sites
        self._resources = sites[0].resources
        self._quotas = {
            quota: np.array([plan.route.size_in(quota) for plan in plans]) for quota in plans[0].route.quotas
        }
        table = np.array(
            [
                (*plan.window[:3], plan.window.due, plan.pods, plan.start or math.nan, plan.planned_pods)
                for plan in plans
            ]
        )
        self._latest, submitted, self._seconds, self._due, self._pods, self._standing, planned = table.T
        self._spans = self._latest - submitted
        self._joint_shares: Floats | None = None
        self._are_single_pods = all(plan.pods == 1 for plan in plans)
        self._has_deadlines = any(plan.window.due < math.inf for plan in plans)
        self.is_new: Mask = np.isnan(self._standing)
        self.is_inherited: Mask = planned == 0  # any start that it has is an earlier process's

    def choose(self, places: Sequence[Place], timeline: Timeline, crowd: int) -> list[Choice]:
        """Chooses for each plan as if all the others kept their bookings."""
        runs = [self._runs(place, timeline) for place in places]
        work = self._waiting_work(places, runs, timeline)
        self._joint_shares = self._margin_of_all_clusters(places, runs, timeline)
        parts = [self._options(*each, timeline, crowd, work) for each in zip(places, runs, strict=True)]
        options = parts[0]
        if len(parts) > 1:
            parts = _without_idling(places, parts)
            options = _Options(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))
        columns, baselines, reasons = self._pick(options)
        starts, positions = _at(options.starts, columns).tolist(), options.sites[columns].tolist()
        bookings: list[Booking | None] = [None] * len(starts)
        for place, (_, sizes, seconds) in zip(places, runs, strict=True):
            if pool := self._limited_pool(place.site):
                # A run that can never fit will never be in the way, so it books nothing.
                can_fit = ((sizes - timeline.lasting(pool)).max(axis=1) <= 0.01).tolist()
                for row, run in enumerate(zip(starts, seconds.tolist(), sizes.tolist(), strict=True)):
                    if positions[row] == place.position and can_fit[row]:
                        bookings[row] = Booking(pool, *run)
        if self._quotas:
            run_seconds = {place.position: run.seconds for place, run in zip(places, runs, strict=True)}
            for row, position in enumerate(positions):
                bookings[row] = self._with_quotas(bookings[row], row, starts[row], run_seconds[position])
        is_displaced = (~(options.is_standing & options.has_room).max(axis=1)).tolist()
        sites = [self._sites[0].sites[position] for position in positions]
        costs = (_at(options.costs, columns), baselines, _at(options.extra_costs, columns))
        return list(
            map(Choice, starts, reasons, bookings, is_displaced, sites, *(each.tolist() for each in costs))
        )

    def _with_quotas(self, booking: Booking | None, row: int, start: float, seconds: Floats) -> Booking:
        """Adds the run's part of each quota to its booking at the site, if it has one."""
        parts = [booking] if booking else []
        for quota, sizes in self._quotas.items():
            parts.append(Booking(quota, start, seconds.item(row), sizes[row].tolist()))
        return parts[0]._replace(also=tuple(parts[1:]))

    # The options.

    def _limited_pool(self, site: Site) -> Pool | None:
        """The site's pool, or None if room is taken for granted there, since an autoscaler adds nodes."""
        return None if site.can_grow or self.policy.boot_time is not None else site.pool

    def _runs(self, place: Place, timeline: Timeline) -> _Runs:
        """What each plan would take at this site. More pods than fit at once run in waves."""
        pod_sizes, pods = np.array([each.sizes[place.position] for each in self._sites]), self._pods
        if (pool := self._limited_pool(place.site)) is None or self._are_single_pods:
            return _Runs(pod_sizes, pod_sizes * pods[:, None], self._seconds)
        seats = (timeline.lasting(pool) + 0.01) / np.maximum(pod_sizes, 1e-9)
        pods = np.minimum(pods, np.maximum(np.floor(seats.min(axis=1)), 1))
        return _Runs(pod_sizes, pod_sizes * pods[:, None], self._seconds * np.ceil(self._pods / pods))

    def _waiting_work(self, places: Sequence[Place], runs: Sequence[_Runs], timeline: Timeline) -> float:
        """The work that could share a woken node with these plans, in seconds of a whole node.

        It is what is booked at any of their sites, what is expected to arrive, and the new plans themselves.
        """
        work = new_work = 0.0
        if not any(place.site.closable for place in places):
            return work
        is_unbooked = np.array([plan.booking is None for plan in self._plans])
        for place, (_, sizes, seconds) in zip(places, runs, strict=True):
            if pool := self._limited_pool(place.site):
                arriving = place.arrivals * timeline.lasting(pool) * self._spans.min()
                work += float(nodes_taken(pool, timeline.booked_seconds(pool) + arriving))
                new_work = float(nodes_taken(pool, (seconds * is_unbooked) @ sizes))
        return work + new_work

    def _margin_of_all_clusters(
        self, places: Sequence[Place], runs: Sequence[_Runs], timeline: Timeline
    ) -> Floats | None:
        """The share of each window to keep free, if the sites are several clusters whose room is known.

        A run that one cluster does not admit goes on to the next. So what may make it late is the load of all
        together, each counting by how many such runs it holds. The cleanest is nearly always full, and a
        margin by its own load would keep runs from waiting for it.
        """
        seats, loads, arrivals = [], [], []
        for place, run in zip(places, runs, strict=True):
            if isinstance(place.site, ClusterSite) and (pool := self._limited_pool(place.site)):
                seats.append((pool.capacity / np.maximum(run.sizes, 1e-9)).min(axis=1))
                loads.append(timeline.load(pool, self._resources, self._latest, self._spans))
                arrivals.append(np.full(len(self._spans), place.arrivals))
        if len(seats) < 2:
            return None
        load, arriving = (np.average(each, axis=0, weights=seats) for each in (loads, arrivals))
        shares: Floats = np.maximum(_busy_share(load), np.minimum(arriving**2, _MAX_BUSY_SHARE))
        return shares

    def _margins(self, place: Place, runs: _Runs, timeline: Timeline, crowd: int) -> tuple[Floats, Floats]:
        """Returns each plan's last possible start, and the seconds before it that are kept for queueing."""
        spans = self._spans
        # A crowd takes time to bind: a second or two for every 128 pods.
        margins = np.minimum(2 ** (crowd // _BINDINGS_PER_SECOND).bit_length() - 1, spans / 2)
        if closable := place.site.closable:
            margins = np.maximum(margins, np.minimum(_BOOTS_KEPT * closable.lead_seconds, spans / 2))
        for quota in self._quotas:
            shares = _busy_share(timeline.load(quota, quota.resources, self._latest, spans))
            margins = np.maximum(margins, _in_steps(spans, shares))
        if (pool := self._limited_pool(place.site)) is None:
            if (boot_time := self.policy.boot_time) is not None:
                return self._latest - boot_time, margins
            return self._latest - np.minimum(spans * _BOOT_SHARE, _USUAL_BOOT_SECONDS), margins
        last = self._latest - with_overrun(runs.seconds - self._seconds)  # the time for its further waves
        if self._joint_shares is not None:
            return last, np.maximum(margins, _in_steps(spans, self._joint_shares))
        shares = _busy_share(timeline.load(pool, self._resources, last, spans))
        if place.arrivals:
            # Work that keeps arriving will want the same clean hours: keep the square of its share. A pod
            # that takes much of a node waits longest for a gap, so for a whole node the power falls to 0.4.
            powers = 2 - 1.6 * np.array([each.node_share for each in self._sites])
            shares = np.maximum(shares, np.minimum(place.arrivals**powers, _MAX_BUSY_SHARE))
        margins = np.maximum(margins, _in_steps(spans, shares))
        # The room may suffice in sum and yet be on no one node, until some run ends. That matters only for a
        # deadline. One very long run must not end all waiting, so this takes half the window at most.
        if self._has_deadlines:
            delays = timeline.packing_delays(pool, runs.pod_sizes) - (self._due - self._latest)
            margins = np.maximum(margins, np.minimum(delays, spans / 2))
        return last, margins

    def _options(self, place: Place, runs: _Runs, timeline: Timeline, crowd: int, work: float) -> _Options:
        """The first three columns are now, the best start if there were always room, and the standing one.

        Where nodes are closed, the next is the end of a boot that began now. There, or if room is short
        anywhere, each step of the timeline follows as a further column.
        """
        now, forecast, strategy = self.now, place.forecast, self.policy.strategy
        last, margins = self._margins(place, runs, timeline, crowd)
        safe = np.maximum(last - margins, now)
        if strategy == "Threshold":
            best = np.minimum(forecast.first_below(now, self.policy.threshold), safe)
        else:
            safe = np.minimum(safe, forecast.until)
            best = forecast.cheapest(now, safe, runs.seconds)
        starts, seconds = np.fmax(np.array([0 * best, best, self._standing]).T, now), runs.seconds[:, None]
        pool, own = self._limited_pool(place.site), [plan.booking for plan in self._plans]
        shortages = timeline.shortages(pool, runs.sizes, own) if pool else None
        for quota, sizes in self._quotas.items():
            if (more := timeline.shortages(quota, sizes, own)) is not None:
                shortages = more if shortages is None else np.minimum(shortages, more)
        if closable := pool and place.site.closable:
            starts = np.column_stack((starts, np.full(len(own), now + closable.lead_seconds)))
            shortages = np.full((len(own), len(timeline.times)), np.inf) if shortages is None else shortages
        if shortages is None:
            has_room = starts <= np.maximum(last, now)[:, None]
        else:
            times = timeline.times
            steps = slice(*times.searchsorted((now, last.max()), "right"))
            exact = shortages[np.arange(len(own))[:, None], times.searchsorted(starts, "right") - 1]
            starts = np.concatenate((starts, times[None, steps].repeat(len(own), axis=0)), axis=1)
            has_room = starts <= np.maximum(last, now)[:, None]
            has_room &= starts + seconds <= np.concatenate((exact, shortages[:, steps]), axis=1)
        is_standing = np.zeros(has_room.shape, bool)
        is_standing[:, 2] = self._standing > now
        costs = cost(np.array(place.site.watts_per_cpu), forecast.mean(starts, seconds))
        extra_costs = np.zeros(costs.shape)
        if pool and closable:
            # A start that stands has had its nodes woken in time. No other may count on them before a boot.
            is_here = np.array([not plan.site or plan.site.name == place.site.name for plan in self._plans])
            is_in_time = (starts >= now + closable.lead_seconds) | (is_standing & is_here[:, None])
            has_room &= is_in_time | self._room.fits_open_nodes(pool, closable, runs.sizes, own, now)[:, None]
            shares = self._room.charged_shares(pool, closable, runs.sizes, own, place.arrivals)
            watts = idle_watts(closable, nodes_taken(pool, runs.sizes), runs.seconds, work)
            pods_at_once = self._pods * self._seconds / runs.seconds
            cpus = np.array([max(each.cpus, 0.001) for each in self._sites]) * pods_at_once
            grams_per_kwh = forecast.mean_by_shares(starts, seconds, timeline.times, shares)
            extra_costs = cost((watts / cpus)[:, None], grams_per_kwh)
        elif place.network:
            kwh = np.array([plan.route.transfer_kwh[place.position] for plan in self._plans])
            cpu_hours = np.array([each.cpus for each in self._sites]) * self._pods * self._seconds / 3600
            extra_costs = (kwh / cpu_hours)[:, None] * place.network.mean(starts, np.ones(1))
        costs = costs + extra_costs
        intensities = costs if strategy == "Plan" else forecast.at(starts)
        if strategy == "Drop":
            intensities = np.where(starts > now, forecast.lowest(now, safe)[:, None], intensities)
        sites = np.full(starts.shape[1], place.position)
        return _Options(
            starts, costs, extra_costs, intensities, has_room, starts <= safe[:, None], is_standing, sites
        )

    # The choice among them.

    def _pick(self, options: _Options) -> tuple[Ints, Floats, list[Reason | None]]:
        """Returns each plan's column, its cost if it were released now, and why it is to be released now.

        The strategy proposes a start, and may object to waiting for it. A plan with an objection gets the
        soonest start that has room. A new request is then released, even if that start is later, since work
        waits here for carbon and not for room. One that waits already is not released into a queue.
        """
        now, policy, starts, costs = self.now, self.policy, options.starts, options.costs
        soonest = _least(starts, costs, options.has_room, tie=1)
        allowed = options.has_room & options.is_safe
        allowed[np.arange(len(soonest)), soonest] = True  # The margin for queueing gives way if it must.
        baselines = np.maximum(_at_present(options, costs, now), _at(costs, soonest))
        proposed, own_objections = _STRATEGIES[policy.strategy](self, options, allowed, baselines)
        objections = [
            (self._latest - (policy.boot_time or 0) <= now, NotDeferred.BOOT_TIME, ()),
            *own_objections,
            (_at(starts, proposed) <= now, NotDeferred.BEST_START_IS_NOW, ()),
        ]
        if grams := policy.min_saving_grams:
            saved = self._saved_grams(_at(starts, proposed), _at(costs, proposed), baselines)
            objections.append((saved < grams, NotDeferred.FEW_GRAMS, (grams,)))
        holds = np.array([rows for rows, _, _ in objections])
        columns = np.where(any_holds := holds.any(axis=0), soonest, proposed)
        reasons: list[Reason | None] = [None] * len(columns)
        for row in (any_holds & (self.is_new | (_at(starts, columns) <= now))).nonzero()[0].tolist():
            reasons[row] = Reason(*objections[holds[:, row].argmax()][1:])
        for row in (~options.has_room.max(axis=1)).nonzero()[0].tolist():
            reasons[row] = NotDeferred.NO_ROOM()
        return columns, baselines, reasons

    def _saved_grams(self, starts: Floats, costs: Floats, baselines: Floats) -> Floats:
        """What each plan's whole wait saves if it ends at that start.

        What is left to save shrinks as a planned start comes near, which is no reason to give the plan up. So
        the saving counts from when the request was first planned, unless it is to wait longer than was
        planned, by more than the second that a stored start is rounded to. An adopted plan was judged by an
        earlier process, against a baseline that we no longer know, so it passes.
        """
        firsts = np.array([math.inf if plan.is_adopted else plan.baseline for plan in self._plans])
        baselines = np.where(starts < self._standing + 1, np.maximum(baselines, firsts), baselines)
        cpus = np.array([each.cpus for each in self._sites])
        if CPU not in self._resources:  # Nothing says that such a pod is small.
            cpus = np.maximum(cpus, 1)
        grams: Floats = (baselines - costs) * cpus * self._pods * self._seconds / 3600
        return grams


def _without_idling(places: Sequence[Place], parts: Sequence[_Options]) -> list[_Options]:
    """Lets no run wait for a better hour in a sought-after cluster that has room for it sooner.

    Room that stays empty is lost, and the hour that the run takes instead would have gone to later work. That
    work then ends up in a dirtier cluster. So while the cluster's first start is cleaner than the best start
    in some other cluster, it is the only safe one there.
    """
    bests = [np.where(each.has_room & each.is_safe, each.costs, np.inf).min(axis=1) for each in parts]
    elsewhere = np.nan_to_num(bests, posinf=0).max(axis=0)
    kept = list(parts)
    for position, (place, options) in enumerate(zip(places, parts, strict=True)):
        if isinstance(place.site, ClusterSite) and place.arrivals > _SOUGHT_AFTER_SHARE:
            first = _least(options.starts, options.costs, options.has_room, tie=1)
            is_later = options.starts > _at(options.starts, first)[:, None]
            is_wasteful = is_later & (_at(options.costs, first) < elsewhere)[:, None]
            kept[position] = options._replace(is_safe=options.is_safe & ~is_wasteful)
    return kept


def _busy_share(load: Floats) -> Floats:
    """Queues grow steeply with the load: keep load^4 / 2 of the window, which is 31% at a load of 90%."""
    shares: Floats = np.minimum(load, 1) ** 4 / 2
    return shares


def _in_steps(spans: Floats, shares: Floats) -> Floats:
    return spans * (np.floor(shares * _BUSY_STEPS) / _BUSY_STEPS)


# A strategy returns the column that it proposes for each plan, and its objections to waiting. Each objection
# has the plans for which it holds, and a reason's code and parameters. A plan is told the first that holds.
_Proposal = tuple[Ints, list[tuple[Mask, NotDeferred, tuple[float, ...]]]]


def _plan(batch: Batch, options: _Options, allowed: Mask, baselines: Floats) -> _Proposal:
    """Waits for the start with the fewest grams over the whole run, if that saves `minSavingPercent`."""
    columns, least = _cheapest(batch, options, allowed)
    percent = batch.policy.min_saving_percent
    return columns, [
        (least * TIE >= baselines, NotDeferred.NO_CLEANER_START, ()),
        (batch.is_new & (least > baselines * (1 - percent / 100) * TIE), NotDeferred.FEW_PERCENT, (percent,)),
    ]


def _drop(batch: Batch, options: _Options, allowed: Mask, baselines: Floats) -> _Proposal:
    """Waits for the cheapest start if, at submission, the window's low is over 20% below the present."""
    columns, least = _cheapest(batch, options, allowed)
    wanted = _at_present(options, options.intensities, batch.now) * (1 - _DROP)
    return columns, [
        (least * TIE >= baselines, NotDeferred.NO_CLEANER_START, ()),
        (
            batch.is_new & (_at(options.intensities, columns) * TIE >= wanted),
            NotDeferred.SMALL_DROP,
            (_DROP,),
        ),
    ]


def _threshold(batch: Batch, options: _Options, allowed: Mask, baselines: Floats) -> _Proposal:
    """Waits while the intensity is above a fixed number, or else for as long as is allowed."""
    level, starts = batch.policy.threshold, options.starts
    is_low = allowed & (options.intensities <= level)
    first_low = _least(starts, options.costs, is_low, tie=1)
    last = _least(-starts, options.costs, allowed, tie=1)
    is_low_now = _at_present(options, options.intensities, batch.now) <= level
    columns = np.where(is_low.any(axis=1), first_low, last)
    return columns, [(is_low_now, NotDeferred.BELOW_THRESHOLD, (level,))]


_STRATEGIES: dict[Strategy, Callable[[Batch, _Options, Mask, Floats], _Proposal]] = {
    "Plan": _plan,
    "Drop": _drop,
    "Threshold": _threshold,
}


def _cheapest(batch: Batch, options: _Options, allowed: Mask) -> tuple[Ints, Floats]:
    """Returns the cheapest column, or the standing one if that is nearly as good, and the least cost.

    Each move costs a write to every pod. So after a restart, an inherited start stands if it has room.
    """
    waits, costs = options.starts - batch.now, options.costs
    best = _least(costs, waits, allowed)
    least = _at(costs, best)
    is_as_good = (costs <= least[:, None] * _STEADY_COST) & (
        waits <= _at(waits, best)[:, None] * _STEADY_WAIT
    )
    steady = allowed & options.is_standing & (is_as_good | batch.is_inherited[:, None])
    return np.where(steady.any(axis=1), _least(costs, waits, steady), best), least


def _least(values: Floats, tie_breaks: Floats, among: Mask, tie: float = TIE) -> Ints:
    """Each row's column with the least value among some, or column 0 if there are none."""
    values = np.where(among, values, np.inf)
    is_least = among & (values <= values.min(axis=1, keepdims=True) * tie)
    columns: Ints = np.where(is_least, tie_breaks, np.inf).argmin(axis=1)
    return columns


def _at(values: NDArray[S], columns: Ints) -> NDArray[S]:
    return values[np.arange(len(columns)), columns]


def _at_present(options: _Options, values: Floats, now: float) -> Floats:
    """Each row's value for a start now, at the best site."""
    least: Floats = np.where(options.starts <= now, values, np.inf).min(axis=1)
    return least
