"""The planner gives each request a start, and keeps that start the best one as the world changes.

Theory of operation
===================

It is easy to choose a start for one job: slide its run along the forecast, and take the cheapest position.
But if every job does that, all of them choose the same hour, the cluster cannot hold them, and most start
late, in whatever hour comes next. So the planner also keeps account of room.

Requests and plans
------------------

The planner knows no pods. It is given a *request* (some pod sets that start together) and the request's
*window*, which runs from its submission to its latest start. It returns a `Plan`, which it goes on changing.
`Planner.step` yields each plan that has news, and `Plan.timing` is what to tell the pods. A plan ends in one
of two ways: its start comes, or the planner finds a reason to wait no longer. Either way it is *released*,
and it never waits again. Its owner removes it once its pods have nodes.

Sites
-----

The planner does not choose nodes, since hours from now it would choose wrongly. It chooses among *sites*
(`sites.py`). A site is all the nodes of one grid zone that would suit the request if they were empty. It has
a forecast, a mean power for each CPU, and a *pool*, which is the sum of its nodes' capacity. If an autoscaler
manages the nodes, room is taken for granted there, and only the forecast counts.

The timeline and its bookings
-----------------------------

The *timeline* (`cache/timeline.py`) cuts the future into one or two hundred steps, and holds how much of each
resource each pool is expected to have free in each step. It begins with what is free now, and adds the room
of each running batch pod at the time when that pod should end. Each plan then subtracts its *booking*: the
room for its whole run. A booking is only a note among plans. It keeps no pod from any node.

Options and margins
-------------------

For each site, `options.py` lists a plan's *options*: to start now, at the start that would be cheapest if
there were always room, at the start that the plan has already, and, if room is short anywhere, at each step
of the timeline. An option's cost is `energy.cost` of the site's watts and the mean intensity over the run.
An option is dropped if the run does not fit on the timeline.

A released pod may still have to queue for a node, so the end of the window is kept free as a *margin*. The
margin grows with the load, with the rate at which new requests arrive, and with the number of pods to bind.
In an idle cluster it is zero. An option within the margin is taken only if no earlier one has room.

The policy's strategy then chooses among the options, and may object that waiting saves too little.

Nodes that are switched off
---------------------------

A site's pool includes the nodes that consolidation has closed, as long as they can be woken. `idle.py` says
what counting on them takes: their idle power is added to an option's cost, no new start relies on them before
they could have booted, and the margin leaves time for a boot that fails. The planner wakes nothing itself.
Consolidation reads each pod's plan, and has the nodes open by then.

Queues
------

Kueue's work passes through a queue on its way, so its plan has a *route* (`route.py`). The run must then fit
the queue's quota as well as its site, and is booked in both. Under MultiKueue the route also names the sites,
which are the worker clusters, and an option's cost includes moving the run's data there.

Replanning
----------

A new or changed request is planned in the next step. All the plans are chosen again, in a *revision*, when a
forecast or the configuration changes, and as a routine 48 times within the shortest window. A revision takes
a fresh snapshot (`snapshot.py`) of the forecasts and the timeline, with every booking on it. It then visits
the plans, 128 in each step so that binding goes on meanwhile. Three rules keep it steady:

1. A plan moves only to room that is free, and only for a real gain. So no plan pushes another out, and a
   plan that stands costs no write.
2. The plans with the latest limits are visited first. If room has gone, they are the ones that move, since
   they can best afford to.
3. The plans of one step choose at the same time, and may choose the same room. Bookings are made one by one,
   and a plan that finds its room taken chooses again in the next step.

A routine revision is left out if it would find what the last one did: no plan, pod or node has changed since
that one began, and its snapshot has not aged (`Snapshot.steady_until`).

If a plan finds no room in its whole window it is released at once, to queue for a node. It would then take
the room of plans that are more urgent than itself, so those are released with it.

An example
----------

One node has 4 CPUs, which draw 10 W each. The grid is forecast at 400 g/kWh, except for 100 from 03:00 and
200 from 04:00 to 05:00. At midnight come the requests A and B. Each needs all 4 CPUs for an hour, and may
wait for 8 hours.

    hour            00    01    02    03    04    05    06    07
    g/kWh          400   400   400   100   200   400   400   400
    free CPUs        4     4     4     4     4     4     4     4     the timeline at first
                     4     4     4     0     4     4     4     4     with A's booking
                     4     4     4     0     0     4     4     4     with B's too

Both have one site, and both choose 03:00, where the run costs 4 g in place of 16 g. A books that hour. B's
booking would overfill it, so B chooses again in the next step. Room is short now, so every step is an option,
and the cheapest that fits is 04:00, for 8 g. The node is booked for an eighth of the window, and so light a
load needs no margin. At 01:00 A is deleted, and its booking with it. The next routine revision comes within
ten minutes, and moves B to 03:00. At 03:00 B's timer fires, and it is released.
"""

import heapq
import math
from collections.abc import Iterator
from itertools import count, islice

from green_scheduler.core.cache.faults import cause_of
from green_scheduler.core.cache.timeline import Occupancy, Pool
from green_scheduler.core.controllers.deferral.options import Choice, Plan
from green_scheduler.core.controllers.deferral.route import DIRECT, Route
from green_scheduler.core.controllers.deferral.sites import SiteFinder
from green_scheduler.core.controllers.deferral.snapshot import ArrivalRate, Snapshot
from green_scheduler.core.energy.cost import cost
from green_scheduler.core.framework.framework import Framework
from green_scheduler.core.model.decisions import ExpectedSaving, Timing
from green_scheduler.core.model.deferral import DeferralRequest, Window
from green_scheduler.core.model.reasons import NotDeferred, Reason

_PLANS_PER_STEP = 128
_REVISIONS_PER_WINDOW = 48
# A plan that books no room, or whose room does not change, is revised only to look closer at a long forecast.
_MIN_REVISIONS_PER_WINDOW = 4
# Routine revisions stay this far apart for each plan, which is about ten times what they take.
_REST_SECONDS_PER_PLAN = 0.001
_MIN_REST_SECONDS = 0.25
# A plan outlasts its GridZone by this long, since the zone may only be being replaced.
_ZONELESS_SECONDS = 3.0
_SPARE_TIMERS = 64


class Planner:
    def __init__(self, framework: Framework, occupancy: Occupancy, sites: SiteFinder) -> None:
        self.crowd = 0  # how many pods wait, or have been released and have no node yet
        self.revisions = 0  # how many have been completed
        self.revision_seconds = 0.0  # how long the last one took, from its first step to its last
        self._zones, self._faults = framework.energy.zones, framework.faults
        self._occupancy, self._pools = occupancy, framework.cache.pools
        self._sites = sites
        self._arrivals = ArrivalRate()
        self._plans: dict[Plan, None] = {}  # A released plan stays until it is removed, for its booking.
        self._waiting: dict[Plan, None] = {}  # those that are not released
        self._changed: dict[Plan, None] = {}  # those whose request is new or has changed
        self._unrevised: dict[Plan, None] = {}  # those that the revision under way has yet to visit
        self._timers: list[tuple[float, int, Plan]] = []  # a heap of the starts
        self._tickets = count()
        self._snapshot: Snapshot | None = None  # of the latest revision; None if it is out of date
        self._preview: Snapshot | None = None
        self._next_routine = self._rested_at = -math.inf
        self._calm_until = -math.inf  # Before this time, a routine revision would find nothing new.

    # What the planner is told.

    def add(self, request: DeferralRequest, window: Window, route: Route = DIRECT) -> Plan:
        plan = Plan.of(request, window, route)
        self._plans[plan] = self._waiting[plan] = self._changed[plan] = None
        return plan

    def update(self, plan: Plan, request: DeferralRequest, window: Window) -> bool:
        """Returns whether the plan will be chosen again. It is not if it has merely lost some pods."""
        before = plan.window, plan.pod_set.shape, plan.pod_set.settings
        plan.window = window
        plan.set_pods(request)
        if before != (window, plan.pod_set.shape, plan.pod_set.settings) or plan.pods > plan.planned_pods:
            self._changed[plan] = None
        return plan in self._changed

    def reroute(self, plan: Plan, route: Route) -> None:
        plan.route = route
        self._changed[plan] = None

    def adopt(self, plan: Plan, start: float) -> None:
        """Takes over the start that an earlier process gave a new plan's pods."""
        plan.is_adopted = True
        self._set_start(plan, start)

    def release(self, plan: Plan, because: Reason | None, now: float) -> Timing:
        """Ends the wait, as planned or else for that reason."""
        timing = plan.timing or Timing(because, plan.start)
        if because and (timing.start is None or timing.start > now):
            timing = Timing(because, timing.start and now)
        else:
            timing = timing._replace(zone=plan.zone)
        plan.timing, plan.is_released = timing, True
        self.room_changed()
        self._waiting.pop(plan, None)
        self._dequeue(plan)
        return timing

    def remove(self, plan: Plan) -> None:
        """A released plan's room is its pods' now, so only a waiting plan gives its booking back at once."""
        if plan.booking and self._snapshot and not plan.is_released:
            self._snapshot.timeline.book(plan.booking, -1)
        del self._plans[plan]
        self.room_changed()
        self._waiting.pop(plan, None)
        self._dequeue(plan)

    def forecasts_changed(self) -> None:
        self._snapshot = self._preview = None

    def nodes_changed(self) -> None:
        """Nodes may change all the time, so this only brings the next routine revision forward."""
        self._next_routine = min(self._next_routine, self._rested_at)
        self.room_changed()

    def room_changed(self) -> None:
        """A pod, a node or a plan has changed, so the next routine revision must not be left out."""
        self._calm_until = -math.inf

    # What it answers.

    @property
    def is_revising(self) -> bool:
        return bool(self._unrevised)

    def is_changing(self, plan: Plan) -> bool:
        """Whether the plan's request has changed since its start was chosen."""
        return plan in self._changed

    def preview(self, request: DeferralRequest, window: Window, now: float) -> Timing:
        """What a new request would be given. This books nothing, and changes no plan."""
        snapshot = self._preview
        if not (
            snapshot and snapshot.covers(now, window.latest) and now < snapshot.taken + _MIN_REST_SECONDS
        ):
            snapshot = self._preview = self._take_snapshot(now, window.latest)
        plan = Plan.of(request, window)
        [choice] = snapshot.choose([plan], now)
        return Timing(choice.because) if choice.because else self._timing(plan, choice)

    def next_wakeup(self) -> float:
        if not self._waiting:
            self._timers.clear()
            return math.inf
        if self._changed or self._unrevised:
            return -math.inf
        while self._timers and not self._stands(self._timers[0]):
            heapq.heappop(self._timers)
        return min(self._timers[0][0] if self._timers else math.inf, self._revise_at())

    def step(self, now: float) -> Iterator[Plan]:
        """Yields each plan that has a new timing, or has been released."""
        for _ in range(_PLANS_PER_STEP):
            if not (self._timers and self._timers[0][0] <= now):
                break
            if self._stands(timer := heapq.heappop(self._timers)):
                self.release(timer[2], None, now)
                yield timer[2]
        if not self._waiting:
            return
        plans = list(islice(self._changed, _PLANS_PER_STEP))
        snapshot, latest = self._snapshot, max((plan.window.latest for plan in plans), default=now)
        if self._next_routine <= now < self._calm_until and not plans:
            self._schedule_routine(now)
        is_due = now >= self._revise_at() and not self._unrevised
        if is_due or not (snapshot and snapshot.covers(now, latest)):
            snapshot = self._begin_revision(now)
        plans += islice(self._unrevised, _PLANS_PER_STEP - len(plans))
        if plans:
            yield from self._replan(snapshot, list(dict.fromkeys(plans)), now)

    # Revisions.

    def _revise_at(self) -> float:
        return min(self._next_routine, self._snapshot.forecasts_end) if self._snapshot else -math.inf

    def _begin_revision(self, now: float) -> Snapshot:
        """If the last revision was cut short, the plans that it had yet to visit come first."""
        plans = sorted(self._waiting, key=lambda plan: -plan.window.latest)
        self._unrevised |= dict.fromkeys(plans)
        self._schedule_routine(now)
        self._snapshot = self._take_snapshot(now, max(plans[0].window.latest, now))
        longest_calm = min(plan.window.span for plan in plans) / _MIN_REVISIONS_PER_WINDOW
        self._calm_until = min(now + longest_calm, self._snapshot.steady_until)
        if len(plans) < len(self._plans):  # The booking of a released plan moves along with the clock.
            self.room_changed()
        return self._snapshot

    def _schedule_routine(self, now: float) -> None:
        self._rested_at = now + max(_REST_SECONDS_PER_PLAN * len(self._waiting), _MIN_REST_SECONDS)
        self._next_routine = max(self._rested_at, now + min(map(_revision_period, self._waiting)))

    def _take_snapshot(self, now: float, latest: float) -> Snapshot:
        bookings = [plan.booking for plan in self._plans if plan.booking]
        known = self._zones, self._occupancy, self._pools, self._sites, self._arrivals
        return Snapshot(*known, bookings, now, latest, self.crowd)

    def _replan(self, snapshot: Snapshot, plans: list[Plan], now: float) -> Iterator[Plan]:
        was_revising, has_booked = bool(self._unrevised), False
        overfull: dict[Pool, float] = {}  # the latest limit of a plan that found no room there
        for plan, choice in zip(plans, self._choose(snapshot, plans, now), strict=True):
            if (choice.because or plan.zoneless_since) and self._awaits_zone(plan, choice, now):
                self._dequeue(plan)
                continue
            if choice.booking != plan.booking:
                self.room_changed()
                if not snapshot.rebook(plan.booking, choice, may_refuse=has_booked):
                    continue  # It stays queued, and chooses again in the next step.
                plan.booking, has_booked = choice.booking, True
            zone, cluster, plan.site = plan.zone, plan.cluster, choice.site
            needs_other_nodes = (zone != plan.zone and self._pools.by_name) or cluster != plan.cluster
            has_news = (
                plan in self._changed or choice.because or choice.start != plan.start or needs_other_nodes
            )
            self._dequeue(plan)
            if has_news:
                self._settle(plan, choice, now)
                yield plan
                if choice.is_for(NotDeferred.NO_ROOM) and (booking := choice.booking):
                    full = snapshot.full_pools(booking)
                    overfull |= {pool: max(overfull.get(pool, now), plan.window.latest) for pool in full}
        for plan in list(self._waiting) if overfull else ():
            parts = plan.booking.parts if plan.booking else ()
            if any(plan.window.latest <= overfull.get(part.pool, -math.inf) for part in parts):
                self.release(plan, NotDeferred.OVERBOOKED(), now)
                yield plan
        if was_revising and not self._unrevised:
            self.revisions, self.revision_seconds = self.revisions + 1, now - snapshot.taken

    def _choose(self, snapshot: Snapshot, plans: list[Plan], now: float) -> list[Choice]:
        """A plan on which the choice raises is released, and costs the others nothing but a second try."""
        try:
            return snapshot.choose(plans, now)
        except Exception as error:
            if len(plans) == 1:
                self._faults.report("deferral", plans[0].pod_set.key, error)
                return [Choice(now, NotDeferred.DEFECT(cause_of(error)), plans[0].booking)]
        return [choice for plan in plans for choice in self._choose(snapshot, [plan], now)]

    def _awaits_zone(self, plan: Plan, choice: Choice, now: float) -> bool:
        """Whether a plan that has lost its GridZone should stand for a moment longer."""
        if not choice.is_for(NotDeferred.NO_ZONE) or plan.start is None:
            plan.zoneless_since = None
            return False
        plan.zoneless_since = plan.zoneless_since or now
        self.room_changed()
        self._next_routine = min(self._next_routine, plan.zoneless_since + _ZONELESS_SECONDS)
        return now < plan.zoneless_since + _ZONELESS_SECONDS

    def _settle(self, plan: Plan, choice: Choice, now: float) -> None:
        """Makes the choice the plan's own."""
        is_first, plan.planned_pods = not plan.planned_pods, plan.pods
        self.room_changed()
        if is_first and choice.site and choice.booking:
            self._arrivals.add(choice.site, choice.booking, plan.window.span, now)
        if not choice.because:
            # An inherited start stood whatever it cost, so the next revision comes as soon as it may.
            period = 0 if is_first and plan.start else _revision_period(plan)
            self._next_routine = max(self._rested_at, min(self._next_routine, now + period))
            self._set_start(plan, choice.start)
        if choice.because or choice.start <= now:
            self.release(plan, choice.because, now)
        else:
            plan.baseline = plan.baseline or choice.baseline
            plan.timing = self._timing(plan, choice)

    def _timing(self, plan: Plan, choice: Choice) -> Timing:
        window, baseline, saving = plan.window, plan.baseline or choice.baseline, None
        if site := choice.site:
            cpus = (plan.route.clusters or self._sites.of(plan.pod_set)).cpus
            saving = ExpectedSaving(
                zones=site.grids,
                grams_per_kwh=(choice.cost - choice.extra_cost) / cost(site.watts_per_cpu, 1.0),
                percent=100 * (1 - choice.cost / baseline) if baseline else 0.0,
                grams=(baseline - choice.cost) * cpus * window.seconds / 3600,
            )
        return Timing(None, choice.start, window.latest, window.set_by, saving)

    def _dequeue(self, plan: Plan) -> None:
        self._changed.pop(plan, None)
        self._unrevised.pop(plan, None)

    def _set_start(self, plan: Plan, start: float) -> None:
        if start != plan.start:
            plan.start = start
            heapq.heappush(self._timers, (start, next(self._tickets), plan))
            # A plan that moves or ends leaves its old timer in the heap, and those must not pile up.
            if len(self._timers) > 2 * len(self._plans) + _SPARE_TIMERS:
                self._timers = sorted({each[2]: each for each in self._timers if self._stands(each)}.values())

    def _stands(self, timer: tuple[float, int, Plan]) -> bool:
        start, _, plan = timer
        return plan.start == start and plan in self._waiting


def _revision_period(plan: Plan) -> float:
    return plan.window.span / (_REVISIONS_PER_WINDOW if plan.booking else _MIN_REVISIONS_PER_WINDOW)
