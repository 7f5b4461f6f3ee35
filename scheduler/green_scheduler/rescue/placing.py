"""Lifts the gates of the chosen pods, and runs the engine until each has a node or a reason."""

import asyncio
import time
from collections.abc import Sequence
from typing import Literal, assert_never

from green_api import names
from green_api.defects import DEFECTS
from green_api.kube import kinds
from green_api.kube.client import STRATEGIC_PATCH, Client
from green_api.objects.pod import Pod
from green_scheduler.core.model import decisions
from green_scheduler.operator.writers.binder import Binder
from green_scheduler.rescue import statuses
from green_scheduler.rescue.outcome import Outcome, has_our_gate
from green_scheduler.rescue.requests import try_each
from green_scheduler.rescue.view import View, with_gates

# How long to wait, since the last pod got its node, for volumes and Bindings that are under way.
_PATIENCE_SECONDS = 20.0
# And for pods that were rejected, since the one that came may be what they needed.
_RETRY_SECONDS = 1.0
_POLL_SECONDS = 0.02
_UNDER_WAY = "its volumes or its Binding are still under way"

# Who binds in the scheduler's place. The pod's annotation and its receipt say so.
Releaser = Literal["rescue", "release", "pause", "uninstall"]


async def with_companions(view: View, pods: Sequence[Pod]) -> list[Pod]:
    """With each goes the rest of its gang or its Job, as it would with the scheduler."""
    runs, waiting = {leave.run for leave in await view.leaves(pods)}, view.waiting()
    companions = (
        pod for pod, leave in zip(waiting, await view.leaves(waiting), strict=True) if leave.run in runs
    )
    return list({pod.metadata.uid: pod for pod in (*pods, *companions)}.values())


async def lift_gate(client: Client, pod: Pod, annotations: dict[str, str] | None = None) -> None:
    patch = {
        "metadata": {"uid": pod.metadata.uid, "annotations": annotations or {}},
        "spec": {"schedulingGates": [{"name": names.DEFER_GATE, "$patch": "delete"}]},
    }
    if not has_our_gate(pod):
        del patch["spec"]
    await client.patch(kinds.PODS, pod.metadata.key, patch, style=STRATEGIC_PATCH)


class Placing:
    def __init__(self, view: View, by: Releaser = "rescue", *, dry_run: bool = False) -> None:
        self.holds: dict[str, decisions.Hold] = {}  # by UID
        self._view = view
        self._dry_run = dry_run
        self._binder = Binder(
            view.client,
            view.tasks,
            view.apply,
            wake=lambda: None,
            engine=view.engine,
            annotations={names.BOUND_BY: by},
        )
        self._refusals: dict[str, str] = {}  # to lift a gate, by UID
        self._bound: list[decisions.Bound] = []
        self._last_bound = 0.0

    async def place(self, pods: Sequence[Pod]) -> list[Outcome]:
        view, gated = self._view, [pod for pod in pods if has_our_gate(pod)]
        # Pods are placed meanwhile, so none waits for a gate of another tenant whose webhook hangs.
        lifting = view.tasks.create_task(self._lift_gates(gated))
        view.let_go(pods)
        self._last_bound = time.monotonic()
        left = list(pods)
        while not lifting.done() or (left and not self._is_over(left)):
            await asyncio.sleep(_POLL_SECONDS)
            self._step()
            left = [pod for pod in left if self._outcome(pod).result == "Pending"]
        outcomes = list(map(self._outcome, pods))
        if not self._dry_run:
            await statuses.tell(view, (pod.metadata.key for pod in pods), self.holds)
            await statuses.announce(view, self._bound)
            await statuses.record(view, self._bound)
            self._bound.clear()
        return outcomes

    async def _lift_gates(self, gated: Sequence[Pod]) -> None:
        async def lift(pod: Pod) -> None:
            await lift_gate(view.client, pod)
            self._last_bound = time.monotonic()

        view = self._view
        if self._dry_run:
            for pod in filter(None, map(view.current, gated)):
                view.apply(with_gates(pod))
        else:
            for pod, error in await try_each(gated, lift, lambda pod: pod.metadata.namespace):
                self._refusals[pod.metadata.uid] = f"its gate could not be lifted: {error}"

    def _step(self) -> None:
        for decision in self._view.engine.step(time.time(), self._binder.room):
            match decision:
                case decisions.FetchOwner():
                    self._view.owners.fetch(decision)
                case decisions.Fault(where, key, error):
                    DEFECTS.report(where, key, error)
                case decisions.Hold(pod):
                    self.holds[pod.uid] = decision
                case decisions.Bind(pod) | decisions.PrepareVolumes(pod):
                    self.holds.pop(pod.uid, None)
                    self._send(decision)
                case decisions.Bound(_, _, decisions.Bind()):
                    self._bound.append(decision)
                    self._last_bound = time.monotonic()
                case (
                    decisions.Bound()
                    | decisions.Ended()
                    | decisions.Warn()
                    | decisions.Rejected()
                    | decisions.Observed()
                    | decisions.Defer()
                    | decisions.Ungate()
                    | decisions.Undefer()
                    | decisions.Unpin()
                    | decisions.Repin()
                    | decisions.Repinned()
                    | decisions.Preempt()
                    | decisions.FoundEnded()
                    | decisions.Settled()
                    | decisions.ReadSoon()
                    | decisions.Rescale()
                    | decisions.Reviewed()
                ):
                    pass  # The rescue only places pods. All else is left to the next scheduler.
                case _:
                    assert_never(decision)

    def _send(self, decision: decisions.Bind | decisions.PrepareVolumes) -> None:
        if self._dry_run:
            self._last_bound = time.monotonic()
        else:
            self._binder.send(decision)

    def _is_over(self, pending: Sequence[Pod]) -> bool:
        quiet = time.monotonic() - self._last_bound
        if any(self._outcome(pod).why == _UNDER_WAY for pod in pending):
            return quiet > _PATIENCE_SECONDS and not self._view.engine.has_ready_pods
        return quiet > _RETRY_SECONDS

    def _outcome(self, pod: Pod) -> Outcome:
        view, key, uid = self._view, pod.metadata.key, pod.metadata.uid
        if (current := view.current(pod)) is None:
            return Outcome.gone(pod)
        if self._dry_run and (node := view.engine.chosen_node(key)):
            return Outcome(key, "Bound", node)
        why = self.holds[uid].message if uid in self.holds else self._refusals.get(uid, _UNDER_WAY)
        return Outcome.of(with_gates(current) if self._dry_run else current, view.scheduler_name, why)
