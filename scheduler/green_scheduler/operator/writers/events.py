"""Writes Kubernetes Events: on pods, in kube-scheduler's words where it has them, on nodes and on our own."""

import socket
import time
from collections.abc import Awaitable, Callable, Hashable

from msgspec import Struct

from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.times import format_time
from green_scheduler.core.model.pod import PodSnapshot
from green_scheduler.operator.writers.write_queue import Write

_MAX_NOTE = 1024
_MAX_NAME = 253 - len(".0123456789abcdef")


class ObjectReference(Struct, rename="camel", gc=False):
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str


class Events:
    def __init__(self, client: Client, put: Callable[[Hashable, Write, str], None], reporter: str) -> None:
        """`put` queues a write, as `WriteQueue.put` does."""
        self._client = client
        self._put = put
        self._reporter = {
            "reportingController": reporter,
            "reportingInstance": f"{reporter}-{socket.gethostname()}"[:128],
        }

    def scheduled(self, pod: PodSnapshot, node: str) -> None:
        self.tell(pod, "Scheduled", "Binding", f"Successfully assigned {pod.key} to {node}")

    def tell(self, pod: PodSnapshot, reason: str, action: str, note: str) -> None:
        self.record(_reference(pod), "Normal", reason, action, note)

    def warn(self, pod: PodSnapshot, reason: str, note: str) -> None:
        self.record(_reference(pod), "Warning", reason, "Scheduling", note)

    def on_node(self, name: str, severity: str, reason: str, note: str) -> None:
        """The name stands for the UID too, as in the kubelet's events, where `kubectl describe` looks."""
        self.record(ObjectReference("v1", "Node", "", name, name), severity, reason, "Consolidating", note)

    def record(self, regarding: ObjectReference, severity: str, reason: str, action: str, note: str) -> None:
        """Queues an event. It replaces one that still waits with the same object and reason."""
        event = _Event(self, regarding, severity, reason, action, note, time.time_ns())
        self._put((regarding.uid, reason), event, regarding.namespace)

    async def send(self, event: "_Event") -> None:
        name = event.regarding.name[:_MAX_NAME].rstrip(".-")
        body = self._reporter | {
            "metadata": {"name": f"{name}.{event.nanoseconds:x}"},
            "eventTime": format_time(event.nanoseconds / 1e9, "microseconds"),
            "regarding": event.regarding,
            "type": event.severity,
            "reason": event.reason,
            "action": event.action,
            "note": event.note.encode(errors="replace")[:_MAX_NOTE].decode(errors="ignore"),
        }
        try:
            await self._client.create(kinds.EVENTS, event.regarding.namespace or "default", body)
        except ApiError as error:
            if not error.is_conflict():  # A conflict means that an earlier try got through.
                raise


class _Event(Struct):
    """A waiting write. After a burst there is one for each pod, so it is a struct and not a closure."""

    events: Events
    regarding: ObjectReference
    severity: str
    reason: str
    action: str
    note: str
    nanoseconds: int

    def __call__(self) -> Awaitable[None]:
        return self.events.send(self)


def _reference(pod: PodSnapshot) -> ObjectReference:
    return ObjectReference("v1", "Pod", pod.namespace, pod.name, pod.uid)
