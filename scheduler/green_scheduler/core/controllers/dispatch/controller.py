"""Nominates worker clusters for each Workload that holds quota on MultiKueue's manager.

Kueue has one dispatcher for the whole manager, and sends nothing anywhere until it has spoken. So every
Workload is dispatched here, whether or not it has asked for anything, and whenever we cannot choose we
nominate every cluster, as Kueue's default does.

All that a successor needs is on the Workload: the clusters that are nominated, and since when it has been
ready for one. An eviction clears both, and the Workload is then dispatched like a new one.

Kueue may still name us after `dispatch` has left the policy, and its API does not show whom it names. So
without `dispatch` we still nominate every cluster for a Workload that nobody else has attended to for
minutes. Another dispatcher may be keeping it from a cluster on purpose, so we do that only if a GridZone
lists one of its clusters, which shows that this manager was set up for us.
"""

import heapq
import math
from dataclasses import dataclass

from green_api import names
from green_api.objects.kueue import MAX_NOMINATED, KueueWorkload, with_nominated
from green_api.times import moment
from green_scheduler.core.cache.faults import cause_of
from green_scheduler.core.controllers.dispatch import offers
from green_scheduler.core.controllers.dispatch.offers import Addition
from green_scheduler.core.controllers.dispatch.receipts import DispatchReceipts, is_running_elsewhere
from green_scheduler.core.controllers.dispatch.workers import Workers, data_of, expected_seconds
from green_scheduler.core.energy.copies import Copy
from green_scheduler.core.framework.kueue import KueueRun, KueueRuns
from green_scheduler.core.framework.kueue_index import KueueIndex
from green_scheduler.core.framework.plugin import Controller
from green_scheduler.core.model import events
from green_scheduler.core.model.dispatch import Nominated
from green_scheduler.core.model.kueue import AnnotateWorkload, Nominate, WorkloadEvent
from green_scheduler.core.model.reasons import Reason, hands_off

_WORKLOADS_PER_STEP = 4  # With 20 clusters to compare, each takes about a millisecond.
# A nomination cannot be taken back. So just after a start we wait this long for a zone's first answer, or for
# a Workload's owners, before we go on without them.
_UNINFORMED_SECONDS = 10.0
_POLL_SECONDS = 1.0
# The slower of Kueue's own dispatchers nominates at once, and adds at least one cluster this often.
_KUEUES_ROUND_SECONDS = 300.0
_SPARE_TIMERS = 64
_STRANDED = "The manager is connected to none of its worker clusters. See: kubectl get multikueueclusters"


@dataclass(slots=True)
class _Offer:
    """One Workload's search for a cluster, which lasts for as long as it keeps its quota."""

    reservation: tuple[str, float | None]  # the Workload's UID, and when it got that quota
    first_seen: float
    nominated: tuple[str, ...] = ()  # with those that we have asked for and not seen yet
    added_at: float = 0.0
    is_written: bool = True  # whether the Workload shows them all
    next_at: float = math.inf  # when more are added
    is_stranded: bool = False  # whether it has been told that no cluster is connected


class DispatchController(Controller):
    name = "dispatch"

    def setup(self) -> None:
        self._index, self._workers = self.framework.get(KueueIndex), self.framework.get(Workers)
        self._receipts, self._runs = self.framework.get(DispatchReceipts), self.framework.all(KueueRuns)
        self._offers: dict[str, _Offer] = {}  # by the Workload's key
        self._uninformed: set[str] = set()  # the Workloads that wait for a zone's first answer
        self._due: dict[str, float] = {}  # when to look at each Workload again
        self._timers: list[tuple[float, int, float, str]] = []  # the same as a heap, with Kueue's own order
        self._role = self._current_role()  # as it was at the last step
        self._index.on_workload(self._workload_changed)
        self._index.on_setup(self._look_at_all)
        self.framework.on(events.Configured, lambda _: self._look_at_all())
        self.framework.on(events.IntensityKnown, self._zone_answered)

    # When to look.

    def _workload_changed(self, key: str, before: KueueWorkload | None, after: KueueWorkload | None) -> None:
        """Room is counted at once, so that it is known before any other Workload is dispatched."""
        is_offered = after is not None and self._is_ready(after)
        was_cleared = before and after and _nominated(before) and not _nominated(after)
        if not is_offered or was_cleared:
            self._offers.pop(key, None)
            self._due.pop(key, None)
            self._uninformed.discard(key)
            self._workers.unseat(key)
        if after and is_running_elsewhere(after):
            self._workers.seat(after, after.status.cluster_name)
        elif after and is_offered and _nominated(after) and key not in self._offers:
            self._workers.seat(after, _nominated(after)[-1])
        if is_offered:
            self._look_at(key)

    def owner_changed(self, uid: str) -> None:
        if self._offers and (workload := self._index.of_owner(uid)) and workload.metadata.key in self._offers:
            self._look_at(workload.metadata.key)

    def _zone_answered(self, _: events.IntensityKnown) -> None:
        for key in self._uninformed:
            self._look_at(key)

    def _look_at_all(self) -> None:
        for key, workload in self._index.workloads.items() if self._index.is_ours else ():
            if workload.awaits_checks:
                self._look_at(key)

    def _look_at(self, key: str, at: float = -math.inf) -> None:
        if (workload := self._index.workloads.get(key)) and at < self._due.get(key, math.inf):
            self._due[key] = at
            heapq.heappush(self._timers, (at, -workload.spec.priority, workload.reserved_at or 0.0, key))
            # A Workload that is looked at sooner, or has gone, leaves its old timer in the heap.
            if len(self._timers) > 2 * len(self._due) + _SPARE_TIMERS:
                self._timers = sorted({each for each in self._timers if self._due.get(each[-1]) == each[0]})

    def _current_role(self) -> tuple[bool, bool]:
        """Whether we may write to Kueue's objects, and whether we choose. A lease can change both."""
        return self._index.is_ours, self._workers.is_dispatching

    def next_wakeup(self) -> float:
        if self._current_role() != self._role:
            return -math.inf
        return min(self._timers[0][0] if self._timers else math.inf, self._workers.learned.next_lapse())

    def step(self, now: float) -> None:
        if (role := self._current_role()) != self._role:
            self._role = role
            self._offers.clear()
            self._look_at_all()
        self._workers.learned.forget_lapsed(now)
        for _ in range(_WORKLOADS_PER_STEP):
            if not (self._timers and self._timers[0][0] <= now):
                break
            at, _, _, key = heapq.heappop(self._timers)
            if self._due.get(key) == at:
                del self._due[key]
                self._uninformed.discard(key)
                workload = self._index.workloads.get(key)
                if self._index.is_ours and workload and self._is_ready(workload):
                    attend = self._dispatch if self._workers.is_dispatching else self._stand_in
                    attend(key, workload, now)

    def _is_ready(self, workload: KueueWorkload) -> bool:
        """Kueue sends a Workload nowhere until its other checks have passed, so we choose only then."""
        waiting = sum(each.state != "Ready" for each in workload.status.admission_checks)
        return waiting == 1 and self._index.awaits_dispatch(workload)

    # What to nominate.

    def _dispatch(self, key: str, workload: KueueWorkload, now: float) -> None:
        offer, connected = self._offer(key, workload, now), self._index.worker_clusters(workload)
        if not (connected or offer.is_stranded):
            self.framework.decide(WorkloadEvent(workload, "NoWorkerCluster", _STRANDED, is_warning=True))
        offer.is_stranded = not connected
        left = tuple(each for each in connected if each not in offer.nominated)
        try:
            if left and len(offer.nominated) < MAX_NOMINATED:
                self._widen(workload, offer, left, now)
        except Exception as error:
            self.framework.faults.report(self.name, key, error)
            self._add(workload, None, offer, Addition(left, Nominated.DEFECT(cause_of(error))), now)
        if now < offer.next_at:
            self._look_at(key, offer.next_at)
        else:  # No cluster has taken it in time. It may never fit anywhere, and must not make one look full.
            self._workers.unseat(key)

    def _stand_in(self, key: str, workload: KueueWorkload, now: float) -> None:
        """Nominates every cluster, once any dispatcher of Kueue's own would be a whole round late."""
        connected = self._index.worker_clusters(workload)
        standing = self._offer(key, workload, now).nominated if key in self._offers else _nominated(workload)
        left = with_nominated(standing, connected)[len(standing) :]
        if not left or self.energy.zones.workers.keys().isdisjoint(connected):
            return
        if now < (due := _ready_since(workload) + _KUEUES_ROUND_SECONDS * (len(standing) + 1)):
            self._look_at(key, due)
        else:
            offer = self._offer(key, workload, now)
            self._add(workload, None, offer, Addition(left, Nominated.UNATTENDED()), now)

    def _offer(self, key: str, workload: KueueWorkload, now: float) -> _Offer:
        """The Workload's offer, brought up to date with what the Workload shows."""
        offer, reservation = self._offers.get(key), (workload.metadata.uid, workload.reserved_at)
        if offer is None or offer.reservation != reservation:
            offer = self._offers[key] = _Offer(reservation, now)
        if others := tuple(each for each in _nominated(workload) if each not in offer.nominated):
            # An earlier process nominated these, presumably one after another at the usual pace.
            offer.nominated += others
            earlier_turns = self._usual_patience * (len(offer.nominated) - 1)
            self._begin_turn(offer, min(_ready_since(workload) + earlier_turns, now))
        elif not offer.is_written and offer.nominated[-1] in _nominated(workload):
            # Our writes may queue for a while, and no cluster can admit a Workload that it has not been sent.
            offer.is_written = True
            self._begin_turn(offer, now)
        return offer

    def _widen(self, workload: KueueWorkload, offer: _Offer, left: tuple[str, ...], now: float) -> None:
        """Adds some of the clusters that are left, if the time has come."""
        run, is_paused = self._runs[0].run_of(workload, now), self.cache.policies.is_paused
        if is_paused or (run and any(each.settings.observe for each in run.request.pod_sets)):
            self._add(workload, run, offer, Addition(left, hands_off(is_paused)), now)
        elif now < offer.first_seen + _UNINFORMED_SECONDS and not self._workers.is_informed(run, left):
            self._look_at(workload.metadata.key, now + _POLL_SECONDS)
            self._uninformed.add(workload.metadata.key)
        elif run is None:
            self._add(workload, run, offer, Addition(left, Nominated.OWNER_UNREADABLE()), now)
        elif addition := self._choose(workload, run, offer, left, now):
            self._add(workload, run, offer, addition, now)
            offer.next_at = self._end_of_turn(offer, run, len(left) - len(addition.clusters))

    def _choose(
        self, workload: KueueWorkload, run: KueueRun, offer: _Offer, left: tuple[str, ...], now: float
    ) -> Addition | None:
        """None while the clusters that are nominated still have their turn."""
        why_more = self._why_more(workload, run, offer, len(left), now) if offer.nominated else None
        if offer.nominated and why_more is None:
            return None
        if why_more and why_more.code is Nominated.SLOW:
            self._workers.refused(workload, offer.nominated[-1], now)
        places = self._workers.destinations(workload, run.request)
        grams = self._workers.grams(places, now, expected_seconds(run)) if places else ()
        with_room = self._workers.with_room(workload, left)
        if why_more and why_more.code is Nominated.LATE:
            return Addition(left, why_more, grams)
        if why_more:
            return offers.cleanest(grams, left, with_room)._replace(because=why_more)
        self._complain(workload, run)
        if not grams:
            return Addition(left, self._why_no_figures(run, left, now))
        return offers.planned(run, grams, with_room, now) or offers.cleanest(grams, left, with_room)

    def _why_more(
        self, workload: KueueWorkload, run: KueueRun, offer: _Offer, clusters_left: int, now: float
    ) -> Reason | None:
        """Why the clusters that are nominated no longer suffice. Their turn changes with the run's limits."""
        offer.next_at = self._end_of_turn(offer, run, clusters_left)
        if (expected := offer.nominated[-1]) not in self._index.worker_clusters(workload):
            return Nominated.LOST(expected)
        if now < offer.next_at:
            return None
        if now >= offers.start_by(run):
            return Nominated.LATE()
        return Nominated.SLOW(offer.nominated, now - offer.added_at)

    def _why_no_figures(self, run: KueueRun, clusters: tuple[str, ...], now: float) -> Reason:
        if not (places := self._workers.describe(clusters, run.request)).clusters:
            return Nominated.NO_ZONE()
        has_data = self._workers.grams(places, now, expected_seconds(run))
        return Nominated.TOO_LARGE() if has_data else Nominated.NO_GRID_DATA()

    @property
    def _usual_patience(self) -> float:
        return self.cache.policies.next_cluster_after or 0.0

    def _begin_turn(self, offer: _Offer, at: float) -> None:
        offer.added_at, offer.next_at = at, at + self._usual_patience

    def _end_of_turn(self, offer: _Offer, run: KueueRun, clusters_left: int) -> float:
        seconds_left = offers.start_by(run) - offer.added_at
        return offer.added_at + offers.patience(self._usual_patience, seconds_left, clusters_left)

    # What is written.

    def _add(
        self, workload: KueueWorkload, run: KueueRun | None, offer: _Offer, addition: Addition, now: float
    ) -> None:
        decide, is_first = self.framework.decide, not offer.nominated
        # The saving is reckoned against the clusters among which we chose at first. If we did not choose, any
        # that are on record are from before an eviction.
        compared = ",".join(sorted(each.cluster for each in addition.grams)) or None
        if is_first and workload.metadata.annotations.get(names.COMPARED_CLUSTERS) != compared:
            decide(AnnotateWorkload(workload, {names.COMPARED_CLUSTERS: compared}))
        offer.nominated, offer.is_written = with_nominated(offer.nominated, addition.clusters), False
        decide(Nominate(workload, offer.nominated))
        self._begin_turn(offer, now)
        self._workers.unseat(workload.metadata.key)
        if addition.expected:
            self._workers.seat(workload, addition.expected)
        verb = "Nominated" if is_first else "Added"
        note = f"{verb} {', '.join(addition.clusters)}, since {addition.because}."
        is_warning = addition.because.code is Nominated.UNATTENDED
        decide(WorkloadEvent(workload, "ClustersNominated", note, is_warning))
        self._receipts.nominated(workload, run, offer.nominated, note, addition.grams)

    def _complain(self, workload: KueueWorkload, run: KueueRun) -> None:
        """The Workload has no pod on the manager that would be told of a wrong annotation."""
        data, zones = data_of(run.request), self.energy.zones
        invalid = (complaint for each in run.request.pod_sets for complaint in each.settings.complaints)
        notes = [f"{each}, so its cluster is chosen without that." for each in invalid]
        if (copy := Copy.of(data, zones)) and (complaint := copy.complaint(zones)):
            notes.append(f"{complaint}, so the clusters cannot be compared.")
        elif data.zone and data.zone not in zones.by_name:
            unknown = f"{names.DATA_ZONE}: no GridZone is named {data.zone}"
            notes.append(f"{unknown}, so every cluster counts as far from it.")
        if notes:
            self.framework.decide(WorkloadEvent(workload, "InvalidAnnotation", notes[0], is_warning=True))


def _nominated(workload: KueueWorkload) -> tuple[str, ...]:
    return workload.status.nominated_cluster_names


def _ready_since(workload: KueueWorkload) -> float:
    """When it got its quota, or when the last of its other checks passed."""
    passed = (moment(each.last_transition_time) for each in workload.status.admission_checks)
    return max(filter(None, (workload.reserved_at, *passed)), default=0.0)
