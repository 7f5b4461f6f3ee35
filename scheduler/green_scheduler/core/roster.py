"""Keeps the cluster's rows in step with the pods that the API server reports."""

from collections.abc import Iterable
from copy import copy
from sys import intern

from green_api.objects import pod as api
from green_api.readings import LONGEST_PIN_QUOTE, PodReading
from green_scheduler.core.cluster.cluster import Cluster
from green_scheduler.core.cluster.pod import NOWHERE, Pod
from green_scheduler.core.cluster.shape import Shape, Shapes
from green_scheduler.core.cores.pins import has_outgrown_pin
from green_scheduler.core.decisions import Bound, Decision, Ended, Repinned, Unpin
from green_scheduler.core.events import BindFailed
from green_scheduler.core.filters.filters import Filters
from green_scheduler.core.preemption.nominations import Nominations
from green_scheduler.core.queue.queue import Change, Queue
from green_scheduler.core.waiting import Waiting

_LONGEST_QUOTED = 300


class Roster:
    def __init__(
        self,
        scheduler_name: str,
        cluster: Cluster,
        filters: Filters,
        queue: Queue,
        waiting: Waiting,
        nominations: Nominations,
        decisions: list[Decision],
    ) -> None:
        self.pods: dict[str, Pod] = {}
        self._scheduler_name = scheduler_name
        self._cluster = cluster
        self._filters = filters
        self._queue = queue
        self._waiting = waiting
        self._nominations = nominations
        self._decisions = decisions
        self._shapes = Shapes()
        self._unpinning: dict[Pod, Unpin] = {}

    def is_living(self, key: str, uid: str) -> bool:
        return key in self.pods and self.pods[key].uid == uid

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
        changed = pod is None or pod.differs_from(seen, shape)
        if pod is None:
            pod = self.pods[key] = Pod.of(seen, shape, ours)
            self._arrive(pod, seen)
        elif changed:
            self._update(pod, seen, shape)
        if pod.bound:
            pod.started = seen.status.start_time and intern(seen.status.start_time)
        else:
            pod.version = seen.metadata.resource_version
            self._waiting.seen(pod, gated=bool(seen.spec.scheduling_gates), changed=changed)

    def gone(self, key: str) -> None:
        if (pod := self.pods.pop(key, None)) is None:
            return
        self._waiting.end(pod)
        self._unpinning.pop(pod, None)
        if (row := pod.row) != NOWHERE:
            self._cluster.remove(pod)
            self._queue.announce(self._filters.freed(pod, row))
        if pod.ours:
            self._decisions.append(Ended(pod))

    def bind_failed(self, failure: BindFailed) -> None:
        pod = self.pods.get(failure.key)
        if pod and pod.uid == failure.uid and not pod.bound:
            self._waiting.bind_failed(pod, failure.message)

    def _arrive(self, pod: Pod, seen: api.Pod) -> None:
        if node := seen.spec.node_name:
            self._cluster.place(pod, self._cluster.row(node))
            self._announce_arrival(pod)
            if pod.ours:
                self._decisions.append(Bound(pod, node, None))
        elif seen.status.nominated_node_name:
            self._nominations.nominate(pod, seen.status.nominated_node_name)

    def _update(self, pod: Pod, seen: api.Pod, shape: Shape) -> None:
        before, after = copy(pod), copy(pod)
        after.update(seen, shape)
        was_on = self._cluster.names[pod.row] if pod.row != NOWHERE else ""
        node = seen.spec.node_name or was_on
        # Most often this is just our own Binding coming back, which no index need hear of.
        moves = node and (was_on != node or _footprint(before) != _footprint(after))
        if moves and was_on:
            self._cluster.remove(pod)
        pod.update(seen, shape)
        if moves:
            self._cluster.place(pod, self._cluster.row(node))
            self._queue.announce(self._filters.freed(before, before.row) if was_on else ())
            self._announce_arrival(pod)
        if pod.bound and not before.bound:
            bind = self._waiting.end(pod)
            self._decisions.append(Bound(pod, node, bind if bind and bind.node == node else None))
        elif pod.cpus != before.cpus:
            self._decisions.append(Repinned(pod, self._unpinning.pop(pod, None)))
        elif pod.bound and has_outgrown_pin(pod, before):
            self._unpin(Unpin(pod, "PinLifted", "it was resized to more CPUs than it was pinned to"))

    def _announce_arrival(self, pod: Pod) -> None:
        self._queue.announce(self._filters.joined(pod))
        if pod.gang:
            self._queue.announce([Change(pod.gang)])

    def check_pins(self, row: int, reports: Iterable[PodReading]) -> None:
        """Give up the pins that the node's agent lifted or could not make."""
        for report in reports:
            if report.pin is None or report.pin.state not in ("lifted", "failed"):
                continue
            pod = self._cluster.pods[row].get(report.uid)
            if pod and pod.bound and pod.cpus and pod.cpus[:LONGEST_PIN_QUOTE] == report.pin.cpus:
                message = (report.pin.message or f"the agent reports it {report.pin.state}")[:_LONGEST_QUOTED]
                self._unpin(Unpin(pod, "PinLifted" if report.pin.state == "lifted" else "PinFailed", message))

    def _unpin(self, unpin: Unpin) -> None:
        if self._unpinning.setdefault(unpin.pod, unpin) is unpin:
            self._decisions.append(unpin)


def _footprint(pod: Pod) -> object:
    """All that can change in a placed pod and that an index reads."""
    shape = pod.shape
    sizes = shape.requests, shape.nominal_cpu, shape.nominal_memory
    return sizes, pod.labels, pod.terminating, pod.gang, pod.cpus, pod.claim_plans
