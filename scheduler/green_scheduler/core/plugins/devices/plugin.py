"""Allocates devices to a pod's ResourceClaims, as kube-scheduler 1.34's plugin of the same name does.

    Admit       Refuses what we would get wrong. Waits for the pod's claims to be made, and for its survey.
    Filter      Rules out the nodes that cannot serve the claims, by the survey (`survey.py`, `search.py`).
    PostFilter  Gives up an allocation that nobody uses, if it keeps the pod from a node.
    Reserve     Chooses the devices (`allocation.py`), which count as taken from then on.
    PreBind     Waits until the watch shows that the claims are written. `arbitration.py` asks for that.

No pod is preempted for a device, as in kube-scheduler.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from green_api.objects import devices as api
from green_scheduler.core.cache.cluster import Cluster
from green_scheduler.core.framework.cycle_state import (
    NO_CYCLE,
    NODE_CHANGED,
    ROOM_FREED,
    ClusterEvent,
    CycleState,
    Member,
    QueuedPodGroup,
)
from green_scheduler.core.framework.plugin import (
    Admit,
    Filter,
    PostFilter,
    PreBind,
    PreBindError,
    PreBindWait,
    Reserve,
    Veto,
    Wait,
)
from green_scheduler.core.model.decisions import ReleaseDeviceClaim
from green_scheduler.core.model.devices import DeviceClaim, DeviceClaimUse, ReserveDeviceClaim
from green_scheduler.core.model.node import Mask
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import NotAllocated, Pending, Reason
from green_scheduler.core.model.selectors import node_terms
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.plugins.devices.allocation import NodeAllocator
from green_scheduler.core.plugins.devices.inventory import DEVICES_CHANGED, Inventory
from green_scheduler.core.plugins.devices.needs import Needs, device_claim_changed, needs_of
from green_scheduler.core.plugins.devices.survey import (
    MAX_SURVEYS_OF_GANG,
    Question,
    Survey,
    Surveys,
    Verdict,
)

CANNOT_ALLOCATE = "cannot allocate all claims"
NOT_AVAILABLE = "resourceclaim not available on the node"
_TOO_SMALL = "node(s) had no room for all the pods of the gang that share its resourceclaim"
_TIMED_OUT = "timed out trying to allocate devices"

# A new pod waits this long for its claims to appear, before its status says that they are missing.
_CLAIM_SECONDS = 2.0
_GENERATED_CLAIM_SECONDS = 30.0
_WRITE_SECONDS = 90
# From Kubernetes 1.36, a pod can ask for a device of any class by a plain resource with this prefix.
_CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"


def _out_of_reach(cluster: Cluster, allocation: api.Allocation) -> Mask:
    return ~cluster.matching_any(node_terms(allocation.node_selector))


def _nowhere(cluster: Cluster, needs: Needs, survey: Survey | None) -> Veto | None:
    problem = needs.problem or needs.unsupported or (survey.unsupported if survey else None)
    return Veto(cluster.present, str(problem), needs.waits, about_pod=True) if problem else None


def _wait_for_claims(pod: Pod, needs: Needs, now: float) -> Wait | None:
    if needs.missing:
        until = pod.created + (_GENERATED_CLAIM_SECONDS if needs.missing.template else _CLAIM_SECONDS)
        # A time of creation that lies ahead comes from a clock that is wrong, and is not waited for.
        return Wait(needs.waits, until) if pod.created - _CLAIM_SECONDS <= now < until else None
    return Wait(needs.waits, hold=("Unsupported", needs.unsupported)) if needs.unsupported else None


class DynamicResources(Admit, Filter, PostFilter, Reserve, PreBind):
    is_about_room = True

    def setup(self) -> None:
        self._devices = self.cache.devices
        self._inventory, self._surveys = self.framework.get(Inventory), self.framework.get(Surveys)
        self._class_by_resource: dict[str, str] = {}
        self._allocations: dict[str, api.Allocation] = {}  # by claim, as the watch last showed them
        self.framework.watch(api.DeviceClass, self._class_changed)
        self.framework.watch(api.ResourceClaim, self._claim_changed)

    def _class_changed(self, name: str, seen: api.DeviceClass | None) -> Iterable[ClusterEvent]:
        classes = self._devices.classes.values()
        self._class_by_resource = {_CLASS_RESOURCE + each.name: each.name for each in classes}
        self._class_by_resource |= {
            each.extended_resource: each.name for each in classes if each.extended_resource
        }
        return (DEVICES_CHANGED,)

    def _claim_changed(self, key: str, seen: api.ResourceClaim | None) -> Iterable[ClusterEvent]:
        before, after = self._allocations.pop(key, None), seen.status.allocation if seen else None
        if after:
            self._allocations[key] = after
        if before == after:
            return (device_claim_changed(key),)
        self._inventory.use_changed(after)
        return device_claim_changed(key), *self._freed(before)

    def _freed(self, *allocations: api.Allocation | None) -> list[ClusterEvent]:
        return [ClusterEvent(DEVICES_CHANGED.topic, row) for row in self._inventory.use_changed(*allocations)]

    def admit(self, state: CycleState) -> Wait | None:
        questions: dict[Question, Needs] = {}
        for pod in state.group.pods:
            if self._class_by_resource and (why := self._needs_extended_resource(pod)):
                return Wait((NODE_CHANGED, DEVICES_CHANGED), hold=("Unsupported", why))
            if pod.device_claims:
                if wait := _wait_for_claims(pod, needs := needs_of(pod, self._devices), state.now):
                    return wait
                if needs.question:
                    questions[needs.question] = needs
        return self._wait_for_surveys(questions, state.group) if questions else None

    def _needs_extended_resource(self, pod: Pod) -> Reason | None:
        """Where a device plugin offers the resource too, the pod can go to those nodes like any other."""
        for name in pod.shape.requests:
            if name in self._class_by_resource and name not in self.cache.capacity.offered:
                return NotAllocated.EXTENDED_RESOURCE(name, self._class_by_resource[name])
        return None

    def _wait_for_surveys(self, questions: dict[Question, Needs], group: QueuedPodGroup) -> Wait | None:
        if len(questions) > MAX_SURVEYS_OF_GANG:
            return Wait(hold=("Unsupported", NotAllocated.GANG_TOO_VARIED(MAX_SURVEYS_OF_GANG)))
        for question, needs in questions.items():
            survey = self._surveys.of(question)
            if done := self._surveys.prepare(question, survey, group.first.namespace):
                return Wait([done])
            if survey.unsupported:
                return Wait(needs.waits, hold=("Unsupported", survey.unsupported))
        return None

    def vetoes(self, state: CycleState, pod: Pod, settings: Settings) -> Iterable[Veto]:
        if not pod.device_claims:
            return ()
        needs = needs_of(pod, self._devices, from_templates=state is NO_CYCLE)
        survey = self._surveys.finished(needs.question) if needs.question else None
        if veto := _nowhere(self.cluster, needs, survey):
            return (veto,)
        vetoes = list(self._unallocatable(state, pod, needs, survey)) if survey else []
        for claim, allocation in needs.allocated:
            elsewhere = _out_of_reach(self.cluster, allocation)
            vetoes.append(Veto(elsewhere, NOT_AVAILABLE, needs.waits, has_remedy=self._is_unused(claim, pod)))
        return vetoes

    def _unallocatable(self, state: CycleState, pod: Pod, needs: Needs, survey: Survey) -> Iterator[Veto]:
        others = ~survey.nodes(Verdict.FITS)
        if (others & ~survey.nodes(Verdict.DOES_NOT_FIT)).any():
            yield from self._unusual(needs, survey)
        yield Veto(others, CANNOT_ALLOCATE, needs.waits)
        if len(state.members) == state.needed > 1 and survey.needs_local_devices:
            yield from self._too_small_for_sharers(state, pod, needs)

    def _unusual(self, needs: Needs, survey: Survey) -> Iterator[Veto]:
        """The vetoes for the nodes that lack more than free devices."""

        def explain(row: int) -> Reason:
            return NodeAllocator(survey, row, needs.unallocated).why_error()

        yield Veto(survey.nodes(Verdict.ERROR), CANNOT_ALLOCATE, needs.waits, error=explain)
        timed_out = survey.nodes(Verdict.UNKNOWN) | survey.nodes(Verdict.TOO_LONG)
        yield Veto(timed_out, _TIMED_OUT, (*needs.waits, ClusterEvent(needs.question)))
        if (nodes := survey.nodes(Verdict.PASSED_OVER)).any():
            pool, offer = next(each for each in survey.offers_on(int(nodes.argmax())) if each[1].passed_over)
            fields = pool.passed_over[offer.passed_over.bit_length() - 1]
            yield Veto(nodes, f"{CANNOT_ALLOCATE}: {NotAllocated.PASSED_OVER(fields)}", needs.waits)

    def _too_small_for_sharers(self, state: CycleState, pod: Pod, needs: Needs) -> Iterator[Veto]:
        """The first of a gang's pods to get a shared claim ties the others to its node."""
        capacity = self.cache.capacity
        for claim in needs.unallocated:
            if not claim.spec.requests or (use := DeviceClaimUse(claim.key)) not in pod.device_claims:
                continue
            sharers = [each.pod for each in state.members if use in each.pod.device_claims]
            if len(sharers) > 1:
                total = sum((Counter(each.shape.plain_requests) for each in sharers), Counter[str]())
                relief = partial(capacity.has_room, total, state.priority)
                yield Veto(capacity.seats(total) < 1, _TOO_SMALL, (ROOM_FREED,), relief)

    def _is_unused(self, claim: DeviceClaim, pod: Pod) -> bool:
        """Whether the claim is allocated, but no other pod has it or is about to."""
        if self._devices.planners_of(claim.key):
            return False
        is_shared = any(each.uid != pod.uid for each in claim.reserved_for)
        return claim.allocation is not None and not is_shared and not pod.bound

    def rejected(self, state: CycleState, is_queued: bool) -> float:
        """Clears one allocation. When the watch shows that, the pod is tried again."""
        for pod, _, settings in state.members:
            allocated = needs_of(pod, self._devices).allocated if pod.device_claims else ()
            if unused := [each for each in allocated if self._is_unused(each[0], pod)]:
                nodes = self.framework.filter(pod, settings, state=state).remediable()
                for claim, allocation in unused:
                    if (nodes & _out_of_reach(self.cluster, allocation)).any():
                        consumers = tuple(each.uid for each in claim.reserved_for)
                        self.framework.decide(ReleaseDeviceClaim(claim, consumers))
                        break
        return math.inf

    def reserve(self, state: CycleState, member: Member, row: int) -> None:
        if not (pod := member.pod).device_claims:
            return
        needs = needs_of(pod, self._devices)
        plan = [ReserveDeviceClaim(*each) for each in needs.allocated]
        if needs.question:
            allocator = NodeAllocator(self._surveys.of(needs.question), row, needs.unallocated)
            allocations = allocator.allocate(self._devices.classes, self.energy.readings.gpu_order(row))
            plan += map(ReserveDeviceClaim, needs.unallocated, allocations)
        self._devices.set_plan(pod, plan)

    def unreserve(self, pod: Pod) -> None:
        if plan := self._devices.plans.get(pod):
            self._devices.set_plan(pod, ())
            if pod.bound:  # If someone else has bound it, the planned devices may be free again.
                unwritten = (
                    each for each in plan if self._allocations.get(each.claim.key) != each.allocation
                )
                self.framework.announce(self._freed(*(each.allocation for each in unwritten)))

    def pod_left(self, pod: Pod, row: int) -> Iterable[ClusterEvent]:
        """An assumed pod gives back its planned devices. A bound one's stay taken until its claims change."""
        if pod.bound or not pod.device_claims:
            return ()
        return DEVICES_CHANGED, *(device_claim_changed(use.key) for use in pod.device_claims)

    def pre_bind(self, pods: Sequence[Pod]) -> Iterable[PreBindWait]:
        for pod in pods if self._devices.plans else ():
            if plan := self._devices.plans.get(pod):
                node = self.cluster.names[pod.row]
                events = [device_claim_changed(each.claim.key) for each in plan]
                timed_out = NotAllocated.TIMED_OUT(_WRITE_SECONDS)
                yield PreBindWait(
                    partial(self._is_written, pod, plan, node), events, _WRITE_SECONDS, timed_out
                )

    def _is_written(self, pod: Pod, plan: Sequence[ReserveDeviceClaim], node: str) -> bool:
        if self.cluster.present_row(node) is None:
            raise PreBindError(Pending.NODE_DELETED(node))
        is_written = True
        for planned, allocation in plan:
            claim = self._devices.claims.get(planned.key)
            if claim is None or claim.uid != planned.uid or claim.deleting:
                raise PreBindError(NotAllocated.DELETED(planned.name))
            if claim.allocation != allocation and (claim.allocation or planned.allocation):
                raise PreBindError(NotAllocated.REALLOCATED(planned.name))
            is_written &= claim.is_reserved_for(pod.uid)
        return is_written


class DeviceSuitability(Filter):
    """The nodes that could serve a pod's claims if their devices were free, for those who plan ahead.

    A scheduling cycle has no need of it, since `DynamicResources` rules out those nodes too.
    """

    is_lasting = True

    def setup(self) -> None:
        self._surveys = self.framework.get(Surveys)

    def vetoes(self, state: CycleState, pod: Pod, settings: Settings) -> Iterable[Veto]:
        if not pod.device_claims or state is not NO_CYCLE:
            return ()
        needs, cluster = needs_of(pod, self.cache.devices, from_templates=True, is_lasting=True), self.cluster
        survey = self._surveys.finished(needs.question) if needs.question else None
        if veto := _nowhere(cluster, needs, survey):
            return (veto,)
        vetoes = [
            Veto(_out_of_reach(cluster, allocation), NOT_AVAILABLE, needs.waits)
            for _, allocation in needs.allocated
        ]
        if survey:
            vetoes.append(Veto(~survey.nodes(Verdict.FITS), CANNOT_ALLOCATE, needs.waits))
        return vetoes
