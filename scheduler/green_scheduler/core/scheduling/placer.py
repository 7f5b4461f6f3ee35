"""Works out where a unit's pods would go, and leaves the cluster as it found it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from green_api.objects.meta import OwnerReference
from green_scheduler.core.cache.cluster import Cluster, Trial
from green_scheduler.core.cache.disruption_budgets import Budgets
from green_scheduler.core.framework.filtering import FilterResult, Rejection
from green_scheduler.core.framework.framework import Filters
from green_scheduler.core.framework.reservations import Nominations
from green_scheduler.core.model.arrays import Mask
from green_scheduler.core.model.decisions import Bind
from green_scheduler.core.model.placement import Ranking, Timing
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.requests import CPU, MEMORY
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.plugins.architecture import guarded
from green_scheduler.core.plugins.cpu_pinning import Pins
from green_scheduler.core.scheduling import racks
from green_scheduler.core.scheduling.gangs import Quorum
from green_scheduler.core.scheduling.preemption import Eviction, Preemption
from green_scheduler.core.scheduling.ranking import Ranker


class Member(NamedTuple):
    pod: Pod
    settings: Settings
    unread_owner: OwnerReference | None
    timing: Timing | None


@dataclass
class Plan:
    binds: list[Bind] = field(default_factory=list)
    evictions: dict[Pod, Eviction] = field(default_factory=dict)
    rejections: dict[Pod, Rejection] = field(default_factory=dict)
    awaits_victims: bool = False  # of an earlier plan

    @property
    def placed(self) -> int:
        return len(self.binds) + len(self.evictions)


@dataclass
class Placer:
    cluster: Cluster
    filters: Filters
    ranker: Ranker
    pins: Pins
    quorum: Quorum
    nominations: Nominations
    budgets: Budgets

    def plan(self, members: Sequence[Member], needed: int, now: float) -> Plan:
        """The plan is of use only if it places at least `needed` of them."""
        pods = [member.pod for member in members]
        priority = max(pod.shape.priority for pod in pods)
        with Trial(self.cluster) as trial:
            for stand_in in self.nominations.stand_ins(priority, of=pods):
                trial.lift(stand_in)
            awaits_victims = any(self._awaits_victims(member, now) for member in members)
            if len(members) == 1:
                plan = self._try(members, needed, now, evict=not awaits_victims)
            else:
                members = self._hardest_first(members)
                plan = self._pack(members, needed, now)
                if (
                    plan.placed < needed
                    and not awaits_victims
                    and self.filters.resources.priorities_below(priority)
                ):
                    plan = self._try(members, needed, now, evict=True)
        plan.awaits_victims = awaits_victims
        return plan

    def suppose(self, pod: Pod, settings: Settings, instead_of: Pod, start: float) -> Ranking | None:
        """Where the pod would go at that time, in place of its twin that another scheduler has."""
        with Trial(self.cluster) as trial:
            trial.lift(instead_of)
            feasible = self.filters.check(pod, settings).feasible
            return self.ranker.rank(pod, settings, feasible, start) if feasible.any() else None

    def _awaits_victims(self, member: Member, now: float) -> bool:
        """Not on a node that has since become unfit: its victims may never leave."""
        row = self._nominated_row(member.pod)
        if row is None or not self.nominations.awaits_victims(member.pod, row, now):
            return False
        return bool(self._check(member).relievable()[row])

    def _nominated_row(self, pod: Pod) -> int | None:
        return self.cluster.row_of.get(self.nominations.node_of(pod))

    def _pack(self, members: Sequence[Member], needed: int, now: float) -> Plan:
        """Pods of mixed sizes may fit, or stay on the right architecture, only if packed tightly."""
        safe = {
            member.pod: guarded(self.cluster, member.pod.shape, member.settings, self.cluster.present)
            for member in members
        }

        def shortfall(plan: Plan) -> tuple[bool, int]:
            return plan.placed < needed, sum(not safe[bind.pod][bind.ranking.row] for bind in plan.binds)

        plan = self._try(members, needed, now)
        if any(shortfall(plan)) and len({member.pod.shape for member in members}) > 1:
            return min(plan, self._try(members, needed, now, tightly=True), key=shortfall)
        return plan

    def _hardest_first(self, members: Sequence[Member]) -> list[Member]:
        one_of_each = {member.pod.shape: member for member in members}
        choices = {shape: int(self._check(member).feasible.sum()) for shape, member in one_of_each.items()}

        def ease(member: Member) -> tuple[int, int, int]:
            shape = member.pod.shape
            return choices[shape], -shape.requests.get(CPU, 0), -shape.requests.get(MEMORY, 0)

        return sorted(members, key=ease)

    def _try(
        self,
        members: Sequence[Member],
        needed: int,
        now: float,
        *,
        evict: bool = False,
        tightly: bool = False,
    ) -> Plan:
        plan, preemption = Plan(), Preemption(self.cluster, self.filters, self.budgets)
        with Trial(self.cluster) as trial:
            for position, member in enumerate(members):
                pod, left = member.pod, len(members) - position
                if plan.placed + left < needed:
                    break
                verdict = self._check(member)
                if verdict.feasible.any():
                    bind = self._choose(member, verdict.feasible, left, tightly, now)
                    plan.binds.append(bind)
                    pod.cpus, pod.claim_plans, row = bind.cpus, bind.claim_plans, bind.ranking.row
                else:
                    plan.rejections[pod] = verdict.rejection()
                    wanted = evict and plan.placed < needed
                    if not (eviction := wanted and preemption.find(pod, member.settings, verdict)):
                        continue
                    plan.evictions[pod], row = eviction, eviction.row
                    for victim in eviction.victims:
                        trial.lift(victim)
                if left > 1:
                    trial.place(pod, row)
        for bind in plan.binds:
            bind.pod.cpus, bind.pod.claim_plans = "", ()
        return plan

    def _check(self, member: Member) -> FilterResult:
        pod, settings, filters = member.pod, member.settings, self.filters
        alone = []
        if self.nominations and (rules := filters.eased_by_company(pod)):
            # A nominee may never come, so it must not be what lets this pod in.
            with Trial(self.cluster) as trial:
                for stand_in in self.nominations.stand_ins():
                    trial.lift(stand_in)
                alone = filters.check(pod, settings, only=rules).vetoes
        verdict = filters.check(pod, settings)
        return FilterResult(self.cluster.present, verdict.vetoes + alone) if alone else verdict

    def _narrow(self, member: Member, feasible: Mask, left: int, tightly: bool) -> Mask:
        """Its nominated node comes first. A gang keeps together, or `tightly` fills the smallest gaps."""
        pod = member.pod
        nominated = self._nominated_row(pod)
        if nominated is not None and feasible[nominated]:
            only = self.cluster.table.mask()
            only[nominated] = True
            return only
        if member.settings.fastest_first:
            feasible = self._fastest(member, feasible, left)
        if not pod.gang:
            return feasible
        feasible = guarded(self.cluster, pod.shape, member.settings, feasible)
        seats = self.filters.resources.seats(pod.shape.requests)
        if tightly:
            return feasible & (seats <= int(seats[feasible].min()))
        if pod.shape.host_ports or pod.shape.anti_affinity:
            seats = seats.clip(max=1)
        return racks.closest(self.cluster, feasible, seats, self.quorum.rows(pod.gang), left)

    def _fastest(self, member: Member, feasible: Mask, left: int) -> Mask:
        """Down to the speed at which all that are left find room, since a gang goes at its slowest."""
        shape, speeds = member.pod.shape, self.ranker.curves.performances(member.settings.workload_type)
        safe = guarded(self.cluster, shape, member.settings, feasible)
        seats = self.filters.resources.seats(shape.requests)
        for speed in np.unique(speeds[safe])[::-1]:
            nodes: Mask = safe & (speeds >= speed)
            if seats @ nodes >= left:
                return nodes
        return safe

    def _in_planned_zone(self, member: Member, nodes: Mask) -> Mask | None:
        """Headroom must not send a pod that has waited to a dirty zone. Its own preferences may."""
        shape, zone = member.pod.shape, member.timing and member.timing.zone
        if not zone or member.pod.gang or shape.preferred_nodes or shape.preferred_pods or shape.soft_spreads:
            return None
        safe = guarded(self.cluster, shape, member.settings, nodes)
        planned = safe & self.ranker.zones.nodes().get(zone, safe)
        return planned if planned.any() else None

    def _choose(self, member: Member, feasible: Mask, left: int, tightly: bool, now: float) -> Bind:
        pod, settings = member.pod, member.settings
        nodes = self._narrow(member, feasible, left, tightly)
        ranking = self.ranker.rank(pod, settings, feasible, now, None if nodes is feasible else nodes)
        planned = self._in_planned_zone(member, nodes)
        if planned is not None and not planned[ranking.row]:
            ranking = self.ranker.rank(pod, settings, feasible, now, planned)
        return Bind(
            pod=pod,
            node=self.cluster.names[ranking.row],
            pin=self.pins.decide(pod, settings, ranking.row, self.ranker.load.processors.get(ranking.row)),
            ranking=ranking,
            claim_plans=self.filters.volumes.plan(pod, ranking.row) if pod.claims else (),
            nominated=self.nominations.node_of(pod) == self.cluster.names[ranking.row],
            unread_owner=member.unread_owner,
            timing=member.timing,
            is_fastest=settings.fastest_first,
        )
