"""An engine that sees the whole cluster, but may place only the pods that are let go."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable

from msgspec.structs import replace

from green_api import names
from green_api.kube.client import Client
from green_api.objects.pod import Gate, Pod
from green_scheduler.core.controllers.deferral.leave import DeferralEligibility
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.events import Configured, Event, PodGone
from green_scheduler.operator.inputs.agent_directory import AgentDirectory
from green_scheduler.operator.inputs.leave import leave_to_wait
from green_scheduler.operator.inputs.owners import OwnerFetcher
from green_scheduler.operator.inputs.policies import policy_watch
from green_scheduler.operator.inputs.watches import follow_all, watches
from green_scheduler.rescue.background import background
from green_scheduler.rescue.outcome import has_our_gate, waits_for_us

# To the engine this is someone else's gate, so it neither plans the pod nor places it.
_HELD = Gate(f"{names.PREFIX}not-released")
_AT_ONCE = {names.MAX_DELAY: "0", names.PINNING: "never"}


class View:
    def __init__(self, client: Client, tasks: asyncio.TaskGroup, scheduler_name: str, namespace: str) -> None:
        self.client = client
        self.tasks = tasks
        self.scheduler_name = scheduler_name
        self.engine = Engine(scheduler_name, namespace, accounting=False)
        self.owners = OwnerFetcher(client, tasks, self.apply)
        self.pods: dict[str, Pod] = {}  # by key: ours, and those that bear or bore a mark of ours
        self.agents: dict[str, str | None] = {}  # their URLs, by node
        self.followed: set[str] = set()  # the keys of further pods to keep there
        self._let_go: set[str] = set()  # by UID
        directory = AgentDirectory(namespace, self.agents.__setitem__)
        self._watches = [policy_watch(client, self._configure), *watches(client, self.apply, directory)]

    async def sync(self) -> None:
        await follow_all(self._watches, self.tasks)

    def apply(self, event: Event) -> None:
        if isinstance(event, PodGone):
            self.pods.pop(event.key, None)
        elif isinstance(event, Pod) and self._concerns_us(event):
            self.pods[event.metadata.key] = event
            event = self._as_shown(event)
        self.engine.apply(event)

    def waiting(self) -> list[Pod]:
        return [pod for pod in self.pods.values() if waits_for_us(pod, self.scheduler_name)]

    async def leaves(self, pods: Iterable[Pod]) -> list[DeferralEligibility]:
        return await asyncio.gather(*(leave_to_wait(self.engine, self.owners, pod) for pod in pods))

    def let_go(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self._let_go.add(pod.metadata.uid)
            if current := self.current(pod):
                self.apply(current)

    def current(self, pod: Pod) -> Pod | None:
        found = self.pods.get(pod.metadata.key)
        return found if found and found.metadata.uid == pod.metadata.uid else None

    def _concerns_us(self, pod: Pod) -> bool:
        key = pod.metadata.key
        # A pod that is deferred with no gate and no node waits for the installation that it names.
        was_gated = pod.status.reason == names.DEFERRED and (pod.spec.node_name or pod.spec.scheduling_gates)
        is_marked = self.engine.is_main and bool(has_our_gate(pod) or was_gated)
        return (
            is_marked
            or pod.spec.scheduler_name == self.scheduler_name
            or key in self.pods
            or key in self.followed
        )

    def _as_shown(self, pod: Pod) -> Pod:
        """One that is let go has no patience, gets no pin, and evicts nobody."""
        if not waits_for_us(pod, self.scheduler_name):
            return pod
        if pod.metadata.uid not in self._let_go or has_our_gate(pod):
            return with_gates(pod, _HELD)
        metadata = replace(pod.metadata, annotations=pod.metadata.annotations | _AT_ONCE)
        return Pod(metadata, replace(pod.spec, preemption_policy="Never"), pod.status)

    def _configure(self, configured: Configured) -> None:
        """Without the queue's order, under which a pod that has no room would block the others."""
        unordered = (
            policy.model_copy(update={"spec": policy.spec.model_copy(update={"queue": None})})
            for policy in configured.policies
        )
        self.apply(Configured(tuple(unordered)))


def with_gates(pod: Pod, *instead_of_ours: Gate) -> Pod:
    others = (gate for gate in pod.spec.scheduling_gates if gate.name != names.DEFER_GATE)
    return replace(pod, spec=replace(pod.spec, scheduling_gates=(*others, *instead_of_ours)))


@contextlib.asynccontextmanager
async def viewing(
    client: Client, scheduler_name: str, namespace: str, followed: Iterable[Pod] = ()
) -> AsyncIterator[View]:
    async with background() as tasks:
        view = View(client, tasks, scheduler_name, namespace)
        view.followed = {pod.metadata.key for pod in followed}
        await view.sync()
        yield view
