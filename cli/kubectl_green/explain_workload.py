"""`kubectl green explain job/NAME`, and the like for other workloads: a sum over its pods, and one of them.

It reads only what the built-in `view` role allows in the workload's namespace. The workload, its pods and
their receipts may each be missing, and whichever are there give the answer.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from msgspec import Struct, field
from msgspec.structs import asdict
from rich.text import Text

from green_api import names
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.kinds import Kind
from green_api.money import Money
from green_api.objects.kueue import QUEUE_NAME
from green_api.objects.meta import Condition, LabelSelector, Metadata, Part
from green_api.objects.pod import Pod
from green_api.objects.scalable import Custom
from green_api.resources.pod_carbon import PodCarbon, PodCarbonStatus
from green_api.stored.checkpoint import MAX_RECEIPTS
from green_api.times import format_time
from green_scheduler.core.model.cron import Cron
from kubectl_green import dispatching, explain, queueing
from kubectl_green.cluster import Cluster, Unseen
from kubectl_green.explain import Explanation, Reasons
from kubectl_green.formatting import counted, energy, first_few, grams, moment, savings, sentence
from kubectl_green.pools import describe_sleep
from kubectl_green.queueing import Queueing
from kubectl_green.terminal import Page


class _Kind(NamedTuple):
    name: str
    api: Kind
    through: Kind | None = None  # the kind that stands between it and its pods


_KINDS = {
    each.api.plural: each
    for each in (
        _Kind("CronJob", kinds.CRON_JOBS, kinds.JOBS),
        _Kind("DaemonSet", kinds.DAEMON_SETS),
        _Kind("Deployment", kinds.DEPLOYMENTS, kinds.REPLICA_SETS),
        _Kind("Job", kinds.JOBS),
        _Kind("ReplicaSet", kinds.REPLICA_SETS),
        _Kind("StatefulSet", kinds.STATEFUL_SETS),
    )
}


class _Spec(Part):
    selector: LabelSelector = field(default_factory=LabelSelector)
    replicas: int | None = None
    parallelism: int | None = None
    suspend: bool = False
    schedule: str = ""
    time_zone: str | None = None


class _Status(Part):
    conditions: tuple[Condition, ...] = ()


class _Workload(Part):
    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


class Total(Struct, rename="camel"):
    """The sum of the receipts. A figure that none of them has is None."""

    receipts: int  # how many have figures
    pods_without_figures: int  # These have or had a node, and are in no sum.
    is_final: bool
    source: str | None
    energy_joules: float | None
    carbon_grams: float | None
    lacks_some_carbon: bool
    cost: float | None
    currency: str | None
    cost_by_currency: dict[str, float]
    lacks_some_cost: bool
    price_kind: str | None  # the least certain among the receipts'
    has_stand_in: bool  # for some watts or prices
    saved_by_time_grams: float | None
    saved_by_place_grams: float | None
    saved_by_power_limits_grams: float | None
    would_save_grams: float | None

    @classmethod
    def of(cls, receipts: Sequence[PodCarbonStatus], placed_pods: int) -> Self:
        known = [each for each in receipts if each.energy_joules is not None]
        costs = [explain.cost_of(each) for each in known]
        cost = Money.total(costs)
        price_kinds = {each.price_kind for each in known}
        is_measured = all(each.source == "Measured" for each in known)
        return cls(
            receipts=len(known),
            pods_without_figures=max(placed_pods - len(known), 0),
            is_final=all(each.phase == "Finished" for each in receipts),
            source=("Measured" if is_measured else "Estimated") if known else None,
            energy_joules=_sum(each.energy_joules for each in known),
            carbon_grams=_sum(each.carbon_grams for each in known),
            lacks_some_carbon=any(each.carbon_grams is None or each.is_carbon_partial for each in known),
            cost=cost.amount,
            currency=cost.currency,
            cost_by_currency=dict(cost),
            lacks_some_cost=not all(costs) or any(each.is_cost_partial for each in known),
            price_kind=next((kind for kind in ("StandIn", "List", "Stated") if kind in price_kinds), None),
            has_stand_in=any("stand-in" in (each.basis or "") for each in known),
            saved_by_time_grams=_sum(each.saved_by_time_grams for each in known),
            saved_by_place_grams=_sum(each.saved_by_place_grams for each in known),
            saved_by_power_limits_grams=_sum(each.saved_by_power_limits_grams for each in known),
            would_save_grams=_sum(each.would_save_grams for each in known),
        )


def _sum(figures: Iterable[float | None]) -> float | None:
    known = [each for each in figures if each is not None]
    return float(f"{sum(known):.9g}") if known else None


class Summary(Struct, rename="camel"):
    kind: str
    name: str
    state: str | None  # what the workload itself says, such as that it is suspended
    pods: dict[str, int]  # how many are in each state
    nodes: list[str]  # where they run or ran
    total: Total
    warnings: list[str]
    notes: list[str]
    kueue: Queueing | None = None  # of a Job, or of a CronJob's newest Job
    dispatch: dispatching.Receipt | None = None  # of the newest run that went to a worker cluster


class WorkloadExplanation(Explanation, rename="camel"):
    """The fields that it inherits are of one pod: the newest that waits, or else the newest of all."""

    workload: Summary


@dataclass(frozen=True)
class _Family:
    """Tells which pods and receipts belong to a workload."""

    kind: _Kind
    name: str
    uid: str | None  # None if the workload is gone, or may not be read
    children: frozenset[str]  # the UIDs of its Jobs or ReplicaSets

    def owns(self, metadata: Metadata) -> bool:
        if (owner := metadata.controller) is None:
            return False
        is_direct = (owner.kind, owner.name) == (self.kind.name, self.name) and self.uid in (None, owner.uid)
        return is_direct or owner.uid in self.children

    def has_receipt(self, receipt: PodCarbonStatus) -> bool:
        """A Job that is created again is a new run, so its namesake's receipts are left out."""
        title = f"{self.kind.name}/{self.name}"
        if self.kind.through is None and receipt.owner:
            return receipt.owner == title and self.uid in (None, receipt.owner_uid)
        return receipt.workload == title or receipt.owner_uid in self.children


async def gather(cluster: Cluster, namespace: str, plural: str, name: str) -> WorkloadExplanation:
    kind, now, unseen = _KINDS[plural], await cluster.now(), Unseen()
    workload = await unseen.read("workload", cluster.get(kind.api, _Workload, name, namespace))
    family = _Family(kind, name, workload.metadata.uid if workload else None, frozenset())
    run = workload.metadata if workload and kind.name == "Job" else None
    if kind.through and (
        between := await unseen.read("between", cluster.list(kind.through, Custom, namespace))
    ):
        children = [each.metadata for each in between.items if family.owns(each.metadata)]
        family = _Family(kind, name, family.uid, frozenset(each.uid for each in children))
        if kind.name == "CronJob":
            run = max(children, key=lambda each: each.creation_timestamp or "", default=None)

    selector = workload.spec.selector.match_labels if workload else {}
    labels = ",".join(map("=".join, selector.items()))
    listed, is_cut = await cluster.list(kinds.PODS, Pod, namespace, labels=labels, most=MAX_RECEIPTS)
    pods = {pod.metadata.uid: pod for pod in listed if family.owns(pod.metadata)}
    stored = await unseen.read(
        "receipts", cluster.list(kinds.POD_CARBONS, PodCarbon, namespace, most=MAX_RECEIPTS)
    )
    receipts = {
        each.metadata.name: each.status
        for each in sorted(stored.items if stored else (), key=lambda each: each.metadata.creation_timestamp)
        if each.status and (each.status.pod_uid in pods or family.has_receipt(each.status))
    }
    if not (workload or pods or receipts):
        why = next(iter(unseen.values()), "a receipt is kept for a day after its pod ends")
        raise SetupError(f"found no {kind.name} {name!r} in {namespace}, nor a pod or receipt of it; {why}")

    dispatched = [each for each in receipts.values() if each.is_workload]
    receipts = {name: each for name, each in receipts.items() if not each.is_workload}
    gone = [each for each in receipts.values() if each.pod_uid not in pods]
    nodes = [*(pod.spec.node_name for pod in pods.values()), *(each.node or "" for each in gone)]
    notes = [sentence(f"this may lack some pods or figures, since {why}") for why in unseen.values()]
    notes += [f"Only the first {MAX_RECEIPTS:,} pods of {namespace} were read."] * is_cut
    summary = Summary(
        kind.name,
        name,
        _state(workload, bool(pods or dispatched), now) if "workload" not in unseen else None,
        dict(Counter([*map(explain.state_of, pods.values()), *["Gone"] * len(gone)]).most_common()),
        sorted(set(filter(None, nodes))),
        Total.of(list(receipts.values()), placed_pods=sum(map(bool, nodes))),
        await explain.find_warnings(cluster, namespace, family.uid) if family.uid else [],
        notes,
        await queueing.describe(cluster, run, now) if run else None,
        dispatching.as_receipt(dispatched[-1]) if dispatched else None,
    )
    if shown := _pod_to_show(pods.values(), receipts):
        return WorkloadExplanation(
            **asdict(await explain.gather(cluster, namespace, shown)), workload=summary
        )
    reasons = Reasons(sleep=await describe_sleep(cluster, namespace, now))
    planned = summary.kueue.planned_start if summary.kueue else None
    state = names.DEFERRED if planned else "NoPod"
    return WorkloadExplanation(
        format_time(now), namespace, None, state, None, planned, reasons, [], None, summary
    )


def _pod_to_show(pods: Iterable[Pod], receipts: dict[str, PodCarbonStatus]) -> str | None:
    def rank(pod: Pod) -> tuple[bool, str, str]:
        return explain.is_pending(pod), pod.metadata.creation_timestamp or "", pod.metadata.name

    newest = max(pods, key=rank, default=None)
    return newest.metadata.name if newest else next(reversed(receipts), None)


def _state(workload: _Workload | None, has_pods: bool, now: float) -> str | None:
    """Says what the pods cannot tell, above all why there are none."""
    if workload is None:
        return "Deleted."
    spec = workload.spec
    for each in workload.status.conditions:
        if each.status == "True" and each.type in ("Complete", "Failed", "ReplicaFailure"):
            return sentence(f"{each.type}: {each.message}" if each.type != "Complete" else each.type)
    if workload.metadata.annotations.get(names.SCALED_TO) == "0" and (spec.suspend or spec.parallelism == 0):
        asking = f"kubectl describe carbonawarescalers -n {workload.metadata.namespace}"
        return f"A CarbonAwareScaler holds it back. For the reason, run: {asking}"
    if spec.suspend and QUEUE_NAME in workload.metadata.labels and not spec.schedule:
        return "Suspended until Kueue admits it."
    if spec.suspend:
        return "Suspended, so it starts no pod."
    if spec.schedule:
        next_run = Cron(spec.schedule, spec.time_zone, overlaps=True).next_run(now)
        return f"Its next run is due {moment(format_time(next_run), now)}." if next_run else None
    if 0 in (spec.replicas, spec.parallelism):
        return "Scaled to zero."
    return None if has_pods else "Its controller has created no pod yet."


def draw(page: Page, found: WorkloadExplanation) -> None:
    summary = found.workload
    page.field("Workload", f"{summary.kind} {found.namespace}/{summary.name}")
    if summary.state:
        page.field("State", summary.state)
    if summary.kueue:
        # Once there is a pod, its own lines say when the run started.
        queueing.draw(
            page, summary.kueue, has_when=not found.reasons.when or bool(summary.kueue.planned_start)
        )
    pods = ", ".join(f"{count:,} {state}" for state, count in summary.pods.items())
    page.field("Pods", pods or ("None on the manager" if summary.dispatch else "None"))
    if summary.nodes:
        page.field("Nodes", first_few(summary.nodes))
        _draw_total(page, summary.total)
        report = f"kubectl green report --by workload -n {found.namespace}"
        page.note(f"A receipt goes a day after its pod ends. For longer, and for pods without one: {report}")
    for warning in summary.warnings:
        page.field("Warning", Text(warning, "yellow"))
    if summary.dispatch:
        dispatching.draw(page, summary.dispatch)
    if found.name:
        page.gap()
        explain.draw(page, found)
    elif found.reasons.sleep:
        page.field("Asleep", found.reasons.sleep)
    if found.name and sum(summary.pods.values()) > 1:
        is_waiting = found.node is None and found.state != "Gone"
        page.note(f"The pod that is shown is the newest{' that waits' * is_waiting}.")
    for note in summary.notes:
        page.note(note)


def _draw_total(page: Page, total: Total) -> None:
    if not total.receipts:
        page.field(
            "Emitted", "Unknown: no receipt has figures. They are written every five minutes, and at the end."
        )
        return
    lacks_pods = bool(total.pods_without_figures)
    carbon = "Unknown carbon"
    if total.carbon_grams is not None:
        carbon = f"{'>' * (total.lacks_some_carbon or lacks_pods)}{grams(total.carbon_grams)} CO2e"
    text = (
        f"{carbon} from {energy(total.energy_joules)}{' so far' * (not total.is_final)}, "
        f"{(total.source or '').lower()}, on {counted(total.receipts, 'receipt')}."
    )
    if lacks_pods:
        text += f" That lacks {counted(total.pods_without_figures, 'pod')} with no figures."
    page.field("Emitted", text + " Some of its figures rest on a stand-in." * total.has_stand_in)
    page.field(
        "Cost",
        explain.describe_cost(
            Money(total.cost_by_currency), total.lacks_some_cost or lacks_pods, total.price_kind
        ),
    )
    by_limits = total.saved_by_power_limits_grams
    if saved := savings(total.saved_by_time_grams, total.saved_by_place_grams, by_limits):
        page.field("Saved", saved)
    if total.would_save_grams is not None:
        page.field("Observed", explain.describe_trial(total.would_save_grams))
