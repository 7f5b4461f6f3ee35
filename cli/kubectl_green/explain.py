"""`kubectl green explain`: all that is known of one pod, from the pod itself, its PodCarbon and its events.

The reasons are the scheduler's own sentences, shown as it wrote them.
"""

import asyncio
from typing import Any

from msgspec import Struct
from rich.text import Text

from green_api import names
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.kinds import Kind
from green_api.money import Money
from green_api.objects.meta import Metadata, Part
from green_api.objects.pod import Pod
from green_api.resources.pod_carbon import PodCarbon, PodCarbonStatus
from green_api.times import format_time, parse_time
from green_scheduler.core.model.devices import device_claims_of
from green_scheduler.core.model.owner import KUEUE_GATE, exemption, our_annotations
from green_scheduler.core.model.settings import read_annotations
from kubectl_green import bounds, queueing
from kubectl_green.cluster import Cluster, UnavailableError, Unseen
from kubectl_green.device_claims import describe_devices
from kubectl_green.formatting import energy, figure, grams, moment, relative, savings, sentence
from kubectl_green.installation import GATED, UNSEEN, PendingPod, find_leader
from kubectl_green.pools import describe_sleep, describe_waking
from kubectl_green.terminal import Page

_EVENTS = Kind("v1", "events")  # The built-in `view` role may read these.
_MAX_WARNINGS = 5
_NO_ROOM = ("Unschedulable", "Queued")


class _Event(Part):
    metadata: Metadata
    reason: str = ""
    message: str = ""


class Reasons(Struct):
    when: str | None = None
    where: str | None = None
    cores: str | None = None
    why: str | None = None  # A reason that is about none of those three.
    release: str | None = None  # a command that starts the pod now
    waking: str | None = None  # whether a node that is off is booting for it
    sleep: str | None = None  # that its namespace is asleep, if the pod is gone
    power: str | None = None  # what is limited, if it allows a slowdown
    bounds: str | None = None  # what the bounds of its node do to it, while it runs
    devices: str | None = None  # what each of its ResourceClaims has


class Explanation(Struct, rename="camel"):
    time: str
    namespace: str
    name: str | None  # None only for a workload that has no pod
    state: str  # the pod's phase, why it waits, or Gone
    node: str | None
    planned_start: str | None  # Set only while the pod waits.
    reasons: Reasons
    warnings: list[str]
    pod_carbon: dict[str, Any] | None  # The status of the pod's PodCarbon.


async def gather(cluster: Cluster, namespace: str, name: str) -> Explanation:
    now, unseen = await cluster.now(), Unseen()
    pod = await cluster.get(kinds.PODS, Pod, name, namespace)
    stored = await unseen.read("record", cluster.get(kinds.POD_CARBONS, PodCarbon, name, namespace))
    record = stored.status if stored else None
    if record and (record.is_workload or (pod and record.pod_uid != pod.metadata.uid)):
        record = None  # It belongs to a Workload of Kueue, or to an earlier pod of the same name.
    asleep = None if pod else await describe_sleep(cluster, namespace, now)
    if not (uid := pod.metadata.uid if pod else record and record.pod_uid):
        rest = f"and {unseen['record']}" if unseen else "nor a record of one, which is kept for a day"
        raise SetupError(f"there is no pod {name!r} in {namespace}, {rest}" + f"; {asleep}" * bool(asleep))

    pending = PendingPod.of(pod) if pod and is_pending(pod) else None
    if pod and pending:
        reasons = await _while_queued(cluster, pod, now) or _while_waiting(
            pod, pending, record, cluster.scheduler_name
        )
    else:
        reasons = _once_placed(pod, record, cluster.scheduler_name)
    if unseen and pod and not pending and pod.spec.scheduler_name == cluster.scheduler_name:
        reasons.why = sentence(f"the reasons are in its PodCarbon, but {unseen['record']}")
    reasons.sleep = asleep
    reasons.devices = await describe_devices(cluster, pod) if pod else None
    if pod and pod.status.phase == "Running":
        reasons.bounds = await bounds.describe_for_pod(cluster, pod.spec.node_name, uid)
    if pending and pending.reason in _NO_ROOM:
        reasons.waking = await describe_waking(cluster, pending.key, pending.message, now)
    warnings, leader = await asyncio.gather(find_warnings(cluster, namespace, uid), find_leader(cluster, now))
    if pending and leader.is_missing:
        warnings.append(f"The scheduler is not running: {leader.message}. Run kubectl green doctor.")
        if reasons.release and KUEUE_GATE not in pending.gates:  # An annotation would only ask the scheduler.
            reasons.release = f"kubectl green release {name} -n {namespace}"
    elif leader.is_missing and pod and pod.status.phase == "Running" and (reasons.power or reasons.bounds):
        warnings.append(
            f"The scheduler is not running: {leader.message}. Without it the agents lift every power limit, "
            "so those above may have ended."
        )
    return Explanation(
        format_time(now),
        namespace,
        name,
        state_of(pod) if pod else "Gone",
        (pod.spec.node_name if pod else record and record.node) or None,
        pending.planned_start if pending else None,
        reasons,
        warnings,
        record.model_dump(by_alias=True, exclude_none=True) if record else None,
    )


def _once_placed(pod: Pod | None, record: PodCarbonStatus | None, scheduler_name: str) -> Reasons:
    if record and record.phase == "Deferred":  # This happens after a release during an outage.
        return Reasons(why="It no longer waits, and the scheduler has yet to bring its PodCarbon up to date.")
    if record and record.where:
        return Reasons(record.when, record.where, record.cores, power=record.power)
    if record and record.message:  # The pod never had a node, or an earlier release wrote the record.
        return Reasons(why=record.message)
    if pod and pod.spec.scheduler_name != scheduler_name:
        return Reasons(why=f"{_not_ours(pod, scheduler_name)} Its energy is still in kubectl green report.")
    cpus = pod and pod.metadata.annotations.get(names.CPUS)
    return Reasons(
        cores=f"Pinned to CPUs {cpus}." if cpus else None,
        why="No PodCarbon holds the reasons. A record is written just after the binding, is dropped a day "
        "after the pod ends, and is skipped while there are too many.",
    )


async def _while_queued(cluster: Cluster, pod: Pod, now: float) -> Reasons | None:
    """Explains a plain pod that Kueue has yet to admit, unless it waits behind our scheduling gate."""
    gates = [gate.name for gate in pod.spec.scheduling_gates]
    if KUEUE_GATE not in gates or names.DEFER_GATE in gates:
        return None
    if (queued := await queueing.describe(cluster, pod.metadata, now)) is None:
        return None
    return Reasons(queued.when, why=f"It waits for Kueue. {queued.state}", release=queued.release)


def _while_waiting(
    pod: Pod, pending: PendingPod, record: PodCarbonStatus | None, scheduler_name: str
) -> Reasons:
    """Explains a pod with no node. Where its condition and its PodCarbon differ, the condition is newer."""
    is_ours = pod.spec.scheduler_name == scheduler_name
    if pending.reason == names.DEFERRED:
        when = record.when if record and record.message == pending.message else None
        where = None if is_ours else f"Its own scheduler, {pod.spec.scheduler_name}, will choose its node."
        annotate = f"kubectl annotate pod {pending.name} -n {pending.namespace}"
        return Reasons(when or pending.message, where, release=f"{annotate} --overwrite {names.MAX_DELAY}=0")
    when = None
    if record and record.phase == "Pending":
        # An earlier release wrote only the message. For our own pods, that repeats the condition.
        when = record.when if record.where or is_ours else record.message
    if others := [gate for gate in pending.gates if gate != names.DEFER_GATE]:
        return Reasons(when, why=f"No scheduler places it until its gates are lifted: {', '.join(others)}.")
    if pending.gates and pending.reason == "SchedulerError":
        return Reasons(why=sentence(pending.message))
    if pending.gates:
        gate = names.DEFER_GATE
        return Reasons(why=f"It has the gate {gate}, and the scheduler has not given it a time yet.")
    where = None if pending.reason in (GATED, UNSEEN) else pending.message
    if is_ours and not where and any(not each.key for each in device_claims_of(pod)):
        return Reasons(when, why="It waits for Kubernetes to make its ResourceClaims.")
    if is_ours:
        return Reasons(when, where, why=None if where else "The scheduler has not looked at it yet.")
    return Reasons(when, where, why=None if when else _not_ours(pod, scheduler_name))


def _not_ours(pod: Pod, ours: str) -> str:
    """Explains another scheduler's pod that has no record, perhaps because ours was not running."""
    scheduler = f"Its scheduler is {pod.spec.scheduler_name}."
    _, complaints = read_annotations([("the pod", our_annotations(pod.metadata.annotations))])
    if complaints:
        return f"{scheduler} It cannot wait, since an annotation is invalid: {complaints[0]}."
    advice = f"{scheduler} To have {ours} choose, give its template schedulerName: {ours}."
    if exemption(pod.metadata):  # No gate would make it wait, as when Kueue has admitted it.
        return advice
    return (
        f"{advice} For the time alone, it needs a delay or a deadline, and either the scheduling gate "
        f"{names.DEFER_GATE} or the label {names.DEFER_GATE}=enabled on its namespace."
    )


def is_pending(pod: Pod) -> bool:
    return pod.status.phase == "Pending" and not pod.spec.node_name


def state_of(pod: Pod) -> str:
    """Returns why the pod waits for a node, or else its phase."""
    reason = PendingPod.of(pod).reason if is_pending(pod) else UNSEEN
    return pod.status.phase if reason == UNSEEN else reason


async def find_warnings(cluster: Cluster, namespace: str, uid: str) -> list[str]:
    """Returns the latest warning events, but not FailedScheduling, which repeats the pod's condition."""
    fields = f"involvedObject.uid={uid},type=Warning,reason!=FailedScheduling"
    try:
        events, _ = await cluster.list(_EVENTS, _Event, namespace, fields=fields)
    except UnavailableError:
        return []
    events.sort(key=lambda event: event.metadata.creation_timestamp or "")
    return list(dict.fromkeys(f"{event.reason}: {event.message}" for event in events))[-_MAX_WARNINGS:]


_GOOD = ("Running", "Succeeded", names.DEFERRED)
_INDENT = 11


def draw(page: Page, found: Explanation) -> None:
    now, reasons = parse_time(found.time), found.reasons
    record = PodCarbonStatus.model_validate(found.pod_carbon) if found.pod_carbon else None
    page.field("Pod", f"{found.namespace}/{found.name}")
    page.field("State", _describe_state(found, record, now))
    answers = {"When": reasons.when, "Where": reasons.where, "Cores": reasons.cores, "Power": reasons.power}
    answers |= {
        "Devices": reasons.devices,
        "Bounds": reasons.bounds,
        "Why": reasons.why,
        "Waking": reasons.waking,
        "Asleep": reasons.sleep,
    }
    for label, text in answers.items():
        if text:
            page.field(label, text)
    if record and found.planned_start and record.expected_saving_grams is not None:
        page.field("Expected", f"An estimated {grams(record.expected_saving_grams, '+')} saved by waiting.")
    if reasons.release:
        page.field("Start now", reasons.release, may_wrap=False)
    if record and found.node:
        _draw_figures(page, record)
    for warning in found.warnings:
        page.field("Warning", Text(warning, "yellow"))
    if record and record.candidates:
        _candidates(page, record)


def _describe_state(found: Explanation, record: PodCarbonStatus | None, now: float) -> Text:
    state = Text.assemble((found.state, "green" if found.state in _GOOD else "yellow"))
    if found.planned_start:
        state += f" until {moment(found.planned_start, now)}"
    if found.node:
        state += f"{'; it ran' * (found.state == 'Gone')} on {found.node}"
    if record and record.finished_at:
        state += f", and ended {relative(record.finished_at, now)}"
    return state


def _draw_figures(page: Page, record: PodCarbonStatus) -> None:
    if record.energy_joules is None:
        is_over = record.phase == "Finished"
        page.field(
            "Cost",
            "Unknown." if is_over else "Not yet known: it is written every five minutes, and at the end.",
        )
        return
    carbon = "Unknown carbon"
    if record.carbon_grams is not None:
        carbon = f"{'>' * bool(record.is_carbon_partial)}{grams(record.carbon_grams)} CO2e"
    so_far = "" if record.phase == "Finished" else " so far"
    page.field(
        "Emitted",
        f"{carbon} from {energy(record.energy_joules)}{so_far}, {(record.source or 'Estimated').lower()}.",
    )
    page.field("Cost", describe_cost(cost_of(record), bool(record.is_cost_partial), record.price_kind))
    if record.basis:
        page.field("", Text(record.basis, "dim"))
    by_limits = record.saved_by_power_limits_grams
    if saved := savings(record.saved_by_time_grams, record.saved_by_place_grams, by_limits):
        page.field("Saved", saved)
    if record.would_save_grams is not None:
        page.field("Observed", describe_trial(record.would_save_grams))


def cost_of(record: PodCarbonStatus) -> Money:
    return Money(record.cost_by_currency) or Money.of(record.cost, record.currency)


def describe_cost(cost: Money, is_partial: bool, price_kind: str | None) -> str:
    by = {"List": ", by list prices", "StandIn": ", by a stand-in for a list price"}.get(price_kind or "", "")
    return f"{'>' * is_partial}{cost.text()}{by}." if cost else "Unknown, for want of a price."


def describe_trial(would_save_grams: float) -> str:
    return f"Enforce would have saved an estimated {grams(would_save_grams, '+')}."


def _candidates(page: Page, record: PodCarbonStatus) -> None:
    # The scheduler binds its own pods even under Observe, and only their records have `cpus`.
    first = "would be chosen" if record.observed and record.cpus is None else "chosen"
    rows = [
        (
            each.node,
            figure(each.score, decimals=1),
            grams(each.estimated_grams_per_hour),
            "runner-up" if rank else first,
        )
        for rank, each in enumerate(record.candidates or ())
    ]
    page.gap()
    page.table(("NODE", "SCORE", "EST. CO2e AN HOUR", "RESULT"), rows, _INDENT)
    if len(rows) > 1:
        page.note(
            "The highest score wins. Besides carbon it counts heat, headroom and the pod's preferences."
        )
