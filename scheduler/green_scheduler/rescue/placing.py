"""Starts chosen pods in the scheduler's place, with an engine that sees the whole cluster."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from functools import partial
from typing import Literal, assert_never

from green_api import names
from green_api.defects import DEFECTS
from green_api.kube.backoff import persistently
from green_api.kube.client import Client
from green_api.objects.node import Node
from green_api.objects.pod import Pod
from green_api.power_limits import is_bounded
from green_api.resources.carbon_policy import CarbonPolicy
from green_scheduler.core.engine import Engine
from green_scheduler.core.model import decisions
from green_scheduler.core.model.bounds import BoundDecision
from green_scheduler.core.model.consolidation import ConsolidationDecision
from green_scheduler.core.model.deferral import DeferralEligibility
from green_scheduler.core.model.events import Configured, Event, PodGone, PodReleased
from green_scheduler.core.model.kueue import KueueDecision
from green_scheduler.operator.inputs.agents import AgentDirectory
from green_scheduler.operator.inputs.owners import OwnerFetcher
from green_scheduler.operator.inputs.resource_watch import list_resources
from green_scheduler.operator.inputs.watches import follow_all, watches
from green_scheduler.operator.writers.binder import Binder
from green_scheduler.operator.writers.blocked import Placement
from green_scheduler.operator.writers.events import Events
from green_scheduler.operator.writers.pods import say_why_pending, undefer
from green_scheduler.operator.writers.receipt_status import of_binding
from green_scheduler.operator.writers.receipts import write_receipt
from green_scheduler.operator.writers.write_queue import Write
from green_scheduler.rescue.lease import PROGRAM
from green_scheduler.rescue.nodes import NodeRescue
from green_scheduler.rescue.pods import Outcome, has_our_gate, lift_gate, waits_for_us
from green_scheduler.rescue.requests import background, try_each

log = logging.getLogger(__name__)

# Placing ends once no pod has got further for this long, if writes are still under way.
_UNDER_WAY_SECONDS = 20.0
# If the other pods were all rejected it ends after this long, since the last pod may be what they needed.
_REJECTED_SECONDS = 1.0
_POLL_SECONDS = 0.02
_UNDER_WAY = "its volumes, its devices or its Binding are still under way"

# Who binds in the scheduler's place. The pod's annotation and its receipt say so.
Releaser = Literal["rescue", "release", "pause", "uninstall"]


class View:
    """An engine in the rescue mode, and the watches that feed it."""

    def __init__(self, client: Client, tasks: asyncio.TaskGroup, scheduler_name: str, namespace: str) -> None:
        self.client = client
        self.tasks = tasks
        self.scheduler_name = scheduler_name
        self.namespace = namespace
        self.policies: tuple[CarbonPolicy, ...] = ()
        self.engine = Engine(scheduler_name, namespace, accounting=False, rescue=True)
        self.nodes = NodeRescue(client, self.engine, self.apply, namespace)
        self.owners = OwnerFetcher(client, tasks, self.apply)
        self.pods: dict[str, Pod] = {}  # by key: ours, and those that have or had our gate
        self.followed: set[str] = set()  # the keys of further pods to keep there
        self.agents: dict[str, str | None] = {}  # the URL of each node's agent
        self.bounded_nodes: set[str] = set()  # those that have or had our annotation `node-limits`
        self._directory = AgentDirectory(namespace, self.agents.__setitem__)

    def apply(self, event: Event) -> None:
        if isinstance(event, PodGone):
            self.pods.pop(event.key, None)
        elif isinstance(event, Pod) and self._concerns_us(event):
            self.pods[event.metadata.key] = event
        elif isinstance(event, Node) and is_bounded(event, self.scheduler_name):
            self.bounded_nodes.add(event.metadata.name)
        self.engine.apply(event)
        self._directory.apply(event)

    def current(self, pod: Pod) -> Pod | None:
        """The pod as it is now, unless it is gone."""
        found = self.pods.get(pod.metadata.key)
        return found if found and found.metadata.uid == pod.metadata.uid else None

    def waiting(self) -> list[Pod]:
        return [pod for pod in self.pods.values() if waits_for_us(pod, self.scheduler_name)]

    async def eligibility(self, pods: Iterable[Pod]) -> list[DeferralEligibility]:
        return await asyncio.gather(
            *(self.owners.eligibility(partial(self.engine.eligibility, pod)) for pod in pods)
        )

    async def with_their_runs(self, pods: Sequence[Pod]) -> list[Pod]:
        """Adds the rest of each pod's gang or Job, which the scheduler would also release with it."""
        runs, waiting = {each.run for each in await self.eligibility(pods)}, self.waiting()
        answers = zip(waiting, await self.eligibility(waiting), strict=True)
        others = (pod for pod, answer in answers if answer.run in runs)
        return list({pod.metadata.uid: pod for pod in (*pods, *others)}.values())

    async def update_statuses(self, keys: Iterable[str], holds: Mapping[str, decisions.Hold]) -> None:
        """Has each pod say why it is pending, if `holds` has its UID, and else no longer that it waits."""

        async def write(key: str) -> None:
            if (pod := self.engine.pod(key)) is None:
                return
            if pod.uid in holds and not pod.bound:
                await say_why_pending(self.client, holds[pod.uid], pod.version)
            elif pod.shown_deferred:
                await undefer(self.client, pod)

        for key, error in await try_each(keys, write, _namespace_of):
            log.warning("the status of %s is out of date: %s", key, error)

    def _concerns_us(self, pod: Pod) -> bool:
        key = pod.metadata.key
        # A pod that is deferred with no gate and no node waits for the installation that it names.
        was_gated = pod.status.reason == names.DEFERRED and (pod.spec.node_name or pod.spec.scheduling_gates)
        is_marked = self.engine.is_main and bool(has_our_gate(pod) or was_gated)
        is_ours = pod.spec.scheduler_name == self.scheduler_name
        return is_marked or is_ours or key in self.pods or key in self.followed


@contextlib.asynccontextmanager
async def viewing(
    client: Client, scheduler_name: str, namespace: str, followed: Iterable[Pod] = ()
) -> AsyncIterator[View]:
    """Yields a view once it has seen the whole cluster, and keeps it current while the block runs."""
    async with background() as tasks:
        view = View(client, tasks, scheduler_name, namespace)
        view.followed = {pod.metadata.key for pod in followed}
        # A run is short, so the policies are read once. After an uninstall their CRD may be gone.
        policies = await persistently(
            CarbonPolicy.api, lambda: list_resources(client, CarbonPolicy, optional=True)
        )
        view.policies = tuple(policies.values())
        view.apply(Configured(view.policies))
        await follow_all(watches(client, view.apply), tasks)
        yield view


# The rescue places pods and wakes nodes. Its engine neither preempts nor defers.
_POD_WRITES = decisions.Preempt | decisions.Defer | decisions.Ungate | decisions.Undefer | decisions.Unpin
_LEFT_TO_THE_SCHEDULER = (
    _POD_WRITES
    | decisions.Repin
    | decisions.SetLimit
    | BoundDecision
    | KueueDecision
    | decisions.ReadSoon
    | decisions.Rescale
    | decisions.Reviewed
)


class Placing:
    def __init__(self, view: View, by: Releaser = "rescue", *, dry_run: bool = False) -> None:
        self.holds: dict[str, decisions.Hold] = {}  # why each pod found no node, by UID
        self._view = view
        self._dry_run = dry_run
        marks = {names.BOUND_BY: by}
        self._binder = Binder(view.client, view.tasks, view.apply, lambda: None, view.engine, marks)
        view.tasks.create_task(self._binder.run())
        self._gate_errors: dict[str, str] = {}  # by UID
        self._bound: list[decisions.Bound] = []
        self._releasing: set[str] = set()  # the namespaces in which devices were to be freed
        self._last_progress = self._last_rejection = 0.0

    async def place(self, pods: Sequence[Pod], *, awaits_nodes: bool = False) -> list[Outcome]:
        """Lifts the pods' gates, and runs the engine until each pod has a node or a reason.

        With `awaits_nodes` it also goes on while nodes are coming back, on which the pods may then fit.
        """
        view = self._view
        # Pods are placed meanwhile, so that none waits for the gate of another tenant whose webhook hangs.
        lifting = view.tasks.create_task(self._lift_gates([] if self._dry_run else pods))
        for pod in pods:
            view.apply(PodReleased(pod.metadata.key, pod.metadata.uid, despite_our_gate=self._dry_run))
        self._last_progress = time.monotonic()
        pending = list(pods)
        while (
            (awaits_nodes and self._are_nodes_coming(pending))
            or not lifting.done()
            or (pending and not self._has_stalled(pending))
        ):
            await asyncio.sleep(_POLL_SECONDS)
            self._step()
            pending = [pod for pod in pending if self._outcome(pod).result == "Pending"]
        outcomes = list(map(self._outcome, pods))
        if not self._dry_run:
            await self._finish_releases()
            await view.update_statuses((pod.metadata.key for pod in pods), self.holds)
            await self._report_bindings()
        return outcomes

    async def _lift_gates(self, pods: Sequence[Pod]) -> None:
        async def lift(pod: Pod) -> None:
            await lift_gate(self._view.client, pod)
            self._last_progress = time.monotonic()

        if gated := list(filter(has_our_gate, pods)):
            for pod, error in await try_each(gated, lift, lambda pod: pod.metadata.namespace):
                self._gate_errors[pod.metadata.uid] = f"its gate could not be lifted: {error}"

    def _step(self) -> None:  # noqa: C901 - one case for each decision
        for decision in self._view.engine.step(time.time(), self._binder.room):
            match decision:
                case decisions.FetchOwner():
                    self._view.owners.fetch(decision)
                case decisions.Fault(where, key, error):
                    DEFECTS.report(where, key, error)
                case decisions.Hold(pod):
                    if pod.uid not in self.holds:
                        self._last_rejection = time.monotonic()
                    self.holds[pod.uid] = decision
                case decisions.Bind(pod) | decisions.PrepareVolumes(pod) | decisions.PrepareDevices(pod):
                    self.holds.pop(pod.uid, None)
                    self._send(decision)
                case decisions.ReleaseDeviceClaim():
                    self._release(decision)
                case decisions.DeviceConflict():  # The pod is about to try other devices.
                    self._last_progress = time.monotonic()
                case decisions.Bound(_, _, decisions.Bind()):
                    self._bound.append(decision)
                    self._last_progress = time.monotonic()
                case _ if isinstance(decision, ConsolidationDecision):
                    self._view.nodes.carry_out(decision)
                case _ if isinstance(decision, decisions.Report | _LEFT_TO_THE_SCHEDULER):
                    pass
                case _:
                    assert_never(decision)

    def _send(self, decision: Placement) -> None:
        if self._dry_run:
            self._last_progress = time.monotonic()
        else:
            self._binder.send(decision)

    def _release(self, release: decisions.ReleaseDeviceClaim) -> None:
        if not self._dry_run:
            self._releasing.add(_namespace_of(release.claim.key))
            self._binder.release(release)

    async def _finish_releases(self) -> None:
        """Once this run has ended, nobody may be left to free the devices of a pod that was not bound."""
        deadline = time.monotonic() + _UNDER_WAY_SECONDS
        while any(map(self._binder.is_releasing_in, self._releasing)) and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)

    def _are_nodes_coming(self, pending: Sequence[Pod]) -> bool:
        """A pod needs a node from when its gate is lifted or it is rejected, which may be late in the run."""
        changed_at = max(self._last_progress, self._last_rejection)
        return self._view.nodes.is_busy(changed_at, has_pending_pods=bool(pending))

    def _has_stalled(self, pending: Sequence[Pod]) -> bool:
        quiet = time.monotonic() - self._last_progress
        if any(self._outcome(pod).why == _UNDER_WAY for pod in pending):
            return quiet > _UNDER_WAY_SECONDS and not self._view.engine.has_ready_pods
        return quiet > _REJECTED_SECONDS

    def _outcome(self, pod: Pod) -> Outcome:
        view, key, uid = self._view, pod.metadata.key, pod.metadata.uid
        if (current := view.current(pod)) is None:
            return Outcome.gone(pod)
        if self._dry_run and (node := view.engine.chosen_node(key)):
            return Outcome(key, "Bound", node)
        is_held = uid in self.holds and not view.engine.chosen_node(key)
        why = self.holds[uid].message if is_held else self._gate_errors.get(uid, _UNDER_WAY)
        return Outcome.of(current, view.scheduler_name, why, despite_our_gate=self._dry_run)

    async def _report_bindings(self) -> None:
        """Writes each bound pod's event and receipt. The next scheduler can make up for a missing receipt."""
        view, bound, self._bound = self._view, self._bound, []
        writes: list[tuple[Write, str]] = []  # A write queue would not tell us when they are done.
        events = Events(view.client, lambda _, write, namespace: writes.append((write, namespace)), PROGRAM)
        for each in bound:
            events.scheduled(each.pod, each.node)
        await try_each(writes, lambda each: each[0](), lambda each: each[1])
        for receipt, error in await try_each(
            map(of_binding, bound),
            lambda each: write_receipt(view.client, each, view.scheduler_name),
            lambda each: _namespace_of(each.key),
        ):
            log.info("the receipt of %s is left to the next scheduler: %s", receipt.key, error)


def _namespace_of(key: str) -> str:
    return key.partition("/")[0]
