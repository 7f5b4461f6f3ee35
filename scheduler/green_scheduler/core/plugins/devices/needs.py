"""Which of a pod's device claims are allocated and what the others ask for, or why it can go nowhere."""

from dataclasses import dataclass, field

from green_api.objects import devices as api
from green_scheduler.core.cache.devices import Devices
from green_scheduler.core.framework.cycle_state import ClusterEvent
from green_scheduler.core.model.devices import MAX_CONSUMERS, DeviceClaim, DeviceClaimSpec, DeviceClaimUse
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import NotAllocated, Reason
from green_scheduler.core.plugins.devices.inventory import DEVICES_CHANGED
from green_scheduler.core.plugins.devices.survey import Question

# The search goes one level deeper for each request. kube-scheduler has no such limit.
_MAX_REQUESTS = 256


def device_claim_changed(key: str) -> ClusterEvent:
    return ClusterEvent(("device claim", key))


@dataclass(slots=True)
class Needs:
    waits: tuple[ClusterEvent, ...]  # the events after which the answer may differ
    # An allocation that is planned for another pod counts too.
    allocated: list[tuple[DeviceClaim, api.Allocation]] = field(default_factory=list)
    unallocated: list[DeviceClaim] = field(default_factory=list)
    question: Question | None = None  # what those ask for; None if there are none
    problem: Reason | None = None  # why the pod can go nowhere for now
    missing: DeviceClaimUse | None = None  # the claim that does not exist, if that is the problem
    unsupported: Reason | None = None


def needs_of(pod: Pod, devices: Devices, *, from_templates: bool = False, is_lasting: bool = False) -> Needs:
    """With `from_templates`, a claim that has yet to be made counts as its template says.

    So does that of a bound pod, as the pod that replaced it would get a new one. With `is_lasting`, the
    question is asked as if all devices were free.
    """
    needs = Needs((DEVICES_CHANGED, *(device_claim_changed(use.key) for use in pod.device_claims)))
    specs: list[tuple[str, DeviceClaimSpec]] = []
    # A claim that a pod names twice counts once.
    for use in {use.key or number: use for number, use in enumerate(pod.device_claims)}.values():
        claim, template = devices.claims.get(use.key), devices.templates.get(use.template)
        if not (use.key or use.template):
            needs.unsupported = NotAllocated.UNKNOWN_FIELDS("pod", ("a new kind of resourceClaims entry",))
        elif template and from_templates and (claim is None or pod.bound):
            specs.append((use.template.partition("/")[2], template))
        elif claim is None:
            needs.missing, needs.problem = use, _why_missing(use, is_known=template is not None)
        elif problem := _why_unusable(pod, use, claim, devices):
            needs.problem = problem
        elif allocation := devices.allocation_of(claim.key):
            needs.allocated.append((claim, allocation))
            if any(each.binding_conditions for each in allocation.devices.results):
                needs.unsupported = NotAllocated.UNKNOWN_FIELDS(f"claim {claim.name}", ("bindingConditions",))
        else:
            needs.unallocated.append(claim)
            specs.append((claim.name, claim.spec))
    if specs and not needs.problem:
        _ask(needs, specs, devices, is_lasting)
    return needs


def _why_missing(use: DeviceClaimUse, *, is_known: bool) -> Reason:
    if use.key:
        return NotAllocated.NO_CLAIM(use.key.partition("/")[2])
    why = NotAllocated.NOT_CREATED if is_known else NotAllocated.NO_TEMPLATE
    return why(use.template.partition("/")[2])


def _why_unusable(pod: Pod, use: DeviceClaimUse, claim: DeviceClaim, devices: Devices) -> Reason | None:
    if claim.deleting:
        return NotAllocated.DELETING(claim.name)
    if use.template and claim.owner_uid != pod.uid:
        return NotAllocated.NOT_OWNER(claim.key, pod.key)
    planners = devices.planners_of(claim.key)
    if len(claim.reserved_for) + len(planners) >= MAX_CONSUMERS:
        consumers = {each.uid for each in claim.reserved_for}.union(each.uid for each in planners)
        if len(consumers) >= MAX_CONSUMERS and pod.uid not in consumers:
            return NotAllocated.FULL(claim.name, MAX_CONSUMERS)
    return None


def _ask(needs: Needs, specs: list[tuple[str, DeviceClaimSpec]], devices: Devices, is_lasting: bool) -> None:
    classes: dict[str, tuple[str, ...]] = {}
    for name, spec in specs:
        if spec.unknown:
            needs.unsupported = NotAllocated.UNKNOWN_FIELDS(f"claim {name}", spec.unknown)
            return
        for request in (each for ways in spec.requests for each in ways):
            if (found := devices.classes.get(request.device_class)) is None:
                needs.problem = NotAllocated.NO_CLASS(request.name, request.device_class)
                return
            if found.unknown:
                needs.unsupported = NotAllocated.UNKNOWN_FIELDS(f"device class {found.name}", found.unknown)
                return
            classes[found.name] = found.selectors
    if sum(len(spec.requests) for _, spec in specs) > _MAX_REQUESTS:
        needs.unsupported = NotAllocated.TOO_MANY_REQUESTS(_MAX_REQUESTS)
    else:
        needs.question = Question(tuple(spec for _, spec in specs), tuple(classes.items()), is_lasting)
