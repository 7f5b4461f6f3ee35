"""Follows each pod from waiting, through assumed, to bound and gone."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass

from green_api.objects import pod as api
from green_api.readings import PodReading
from green_scheduler.core.cluster.cluster import Cluster
from green_scheduler.core.cluster.pod import NOWHERE, Pod
from green_scheduler.core.cluster.shape import Shape, Shapes
from green_scheduler.core.cores.pins import Pin
from green_scheduler.core.decisions import Bind, Bound, Decision, Ended, Hold, Repinned, Unpin, Warn
from green_scheduler.core.events import BindFailed
from green_scheduler.core.filters.filters import Filters
from green_scheduler.core.queue.queue import Queue, Unit

_LONGEST_QUOTED = 300


@dataclass(slots=True)
class _Waiting:
    """What is kept only until one of our pods is seen bound."""

    unit: Unit
    held_for: tuple[str, str] | None  # the reason and message that it was last given
    gated: bool = False
    complaints: tuple[str, ...] = ()
    bind: Bind | None = None


class Roster:
    def __init__(
        self, scheduler_name: str, cluster: Cluster, filters: Filters, queue: Queue, decisions: list[Decision]
    ) -> None:
        self.pods: dict[str, Pod] = {}
        self._scheduler_name = scheduler_name
        self._cluster = cluster
        self._filters = filters
        self._queue = queue
        self._decisions = decisions
        self._shapes = Shapes()
        self._waiting: dict[Pod, _Waiting] = {}
        self._unpinning: dict[Pod, Unpin] = {}

    @property
    def waiting_count(self) -> int:
        return len(self._waiting)

    def seen(self, seen: api.Pod) -> None:
        key, ours = seen.metadata.key, seen.spec.scheduler_name == self._scheduler_name
        pod = self.pods.get(key)
        ended = seen.status.phase in ("Succeeded", "Failed")
        if pod and (ended or pod.uid != seen.metadata.uid):
            self.gone(key)
            pod = None
        if ended or not (ours or seen.spec.node_name):
            return
        shape = self._shapes.of(seen)
        if pod is None:
            pod = self.pods[key] = Pod.of(seen, shape, ours)
            self._arrive(pod, seen)
        elif pod.differs_from(seen, shape):
            self._update(pod, seen, shape)
        elif pod in self._waiting and self._waiting[pod].gated and not seen.spec.scheduling_gates:
            self._enqueue(pod, seen)
        if not pod.bound:
            pod.version = seen.metadata.resource_version

    def gone(self, key: str) -> None:
        if pod := self.pods.pop(key, None):
            self._stop_waiting(pod)
            self._unpinning.pop(pod, None)
            self._vacate(pod)
            if pod.ours:
                self._decisions.append(Ended(pod))

    def _arrive(self, pod: Pod, seen: api.Pod) -> None:
        if pod.bound:
            self._cluster.place(pod, self._cluster.row(seen.spec.node_name))
            if pod.ours:
                self._decisions.append(Bound(pod, seen.spec.node_name, None))
        else:
            self._waiting[pod] = _Waiting(Unit(pod.key, [pod]), held_for=None)
            self._enqueue(pod, seen)

    def _update(self, pod: Pod, seen: api.Pod, shape: Shape) -> None:
        node = seen.spec.node_name or (self._cluster.names[pod.row] if pod.row != NOWHERE else "")
        before = copy(pod)
        if pod.row != NOWHERE:
            self._cluster.remove(pod)
        pod.update(seen, shape)
        if not node:
            self._enqueue(pod, seen)
            return
        self._cluster.place(pod, self._cluster.row(node))
        if before.row != NOWHERE and (before.row != pod.row or before.shape.requests != shape.requests):
            self._queue.announce(self._filters.freed(before, before.row))
        if pod.bound and (waiting := self._stop_waiting(pod)):
            bind = waiting.bind if waiting.bind and waiting.bind.node == node else None
            self._decisions.append(Bound(pod, node, bind))
        elif pod.cpus != before.cpus:
            self._decisions.append(Repinned(pod, self._unpinning.pop(pod, None)))

    def _enqueue(self, pod: Pod, seen: api.Pod) -> None:
        waiting = self._waiting[pod]
        waiting.gated = bool(seen.spec.scheduling_gates)
        if waiting.gated or pod.terminating:
            self._queue.remove(waiting.unit)
        else:
            self._queue.push(waiting.unit)

    def _stop_waiting(self, pod: Pod) -> _Waiting | None:
        if waiting := self._waiting.pop(pod, None):
            self._queue.remove(waiting.unit)
        return waiting

    def _vacate(self, pod: Pod) -> None:
        if (row := pod.row) != NOWHERE:
            self._cluster.remove(pod)
            if self._queue.has_waiters:
                self._queue.announce(self._filters.freed(pod, row))

    def assume(self, bind: Bind) -> None:
        """Charge the pod to its node before the Binding is sent. Only an event undoes this."""
        pod = bind.pod
        pod.cpus = bind.pin.cpus if isinstance(bind.pin, Pin) else ""
        self._cluster.place(pod, bind.ranking.row)
        self._waiting[pod].bind = bind
        self._waiting[pod].held_for = None
        self._decisions.append(bind)

    def bind_failed(self, failure: BindFailed) -> None:
        pod = self.pods.get(failure.key)
        if pod is None or pod.uid != failure.uid or pod.bound:
            return
        waiting = self._waiting[pod]
        waiting.bind = None
        self._vacate(pod)
        if pod.terminating:
            return
        if failure.message:
            self.hold(Hold(pod, "SchedulerError", f"the Binding failed: {failure.message}"))
        self._queue.back_off(waiting.unit)

    def hold(self, hold: Hold) -> None:
        """Say why the pod waits, unless that is no news."""
        waiting = self._waiting[hold.pod]
        if waiting.held_for != (hold.reason, hold.message):
            waiting.held_for = (hold.reason, hold.message)
            self._decisions.append(hold)

    def complain(self, pod: Pod, complaints: tuple[str, ...]) -> None:
        waiting = self._waiting[pod]
        if complaints != waiting.complaints:
            waiting.complaints = complaints
            message = "; ".join(complaints) + "; the pod runs now, unpinned"
            if complaints:
                self._decisions.append(Warn(pod, "InvalidAnnotation", message))

    def check_pins(self, row: int, reports: Iterable[PodReading]) -> None:
        """Give up the pins that the node's agent lifted or could not make."""
        for report in reports:
            if report.pin is None or report.pin.state not in ("lifted", "failed"):
                continue
            pod = self._cluster.pods[row].get(report.uid)
            if pod and pod.bound and pod.cpus and pod.cpus == report.pin.cpus and pod not in self._unpinning:
                message = (report.pin.message or f"the agent reports it {report.pin.state}")[:_LONGEST_QUOTED]
                self._unpinning[pod] = Unpin(
                    pod, "PinLifted" if report.pin.state == "lifted" else "PinFailed", message
                )
                self._decisions.append(self._unpinning[pod])
