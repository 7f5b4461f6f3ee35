"""Events on pods, as kube-scheduler writes them, and on our own resources."""

import socket
import time
from collections.abc import Mapping
from typing import Protocol

from green_api import names
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.kube.refusals import is_conflict
from green_api.times import format_time
from green_scheduler.core.model.pod import PodSnapshot
from green_scheduler.operator.writers.write_queue import Write

_MAX_NOTE = 1024
_MAX_NAME = 253 - len(".0123456789abcdef")


class WriteQueue(Protocol):
    def put(self, key: tuple[str, str], write: Write, namespace: str) -> None: ...


class Events:
    def __init__(self, client: Client, queue: WriteQueue, scheduler_name: str) -> None:
        self._client = client
        self._queue = queue
        self._reporter = {
            "reportingController": scheduler_name,
            "reportingInstance": f"{scheduler_name}-{socket.gethostname()}"[:128],
        }

    def scheduled(self, pod: PodSnapshot, node: str) -> None:
        self.record(
            _reference(pod), "Normal", "Scheduled", "Binding", f"Successfully assigned {pod.key} to {node}"
        )

    def deferred(self, pod: PodSnapshot, note: str) -> None:
        self.record(_reference(pod), "Normal", names.DEFERRED, "Deferring", note)

    def repinned(self, pod: PodSnapshot, note: str) -> None:
        self.record(_reference(pod), "Normal", "Repinned", "Repinning", note)

    def preempted(self, victim: PodSnapshot, preemptor: PodSnapshot, node: str) -> None:
        note = f"Preempted by pod {preemptor.uid} on node {node}"
        self.record(_reference(victim), "Normal", "Preempted", "Preempting", note)

    def warn(self, pod: PodSnapshot, reason: str, note: str) -> None:
        self.record(_reference(pod), "Warning", reason, "Scheduling", note)

    def record(
        self, regarding: Mapping[str, str], severity: str, reason: str, action: str, note: str
    ) -> None:
        """`regarding` has the object's apiVersion, kind, namespace, name and uid."""
        nanoseconds = time.time_ns()

        async def write() -> None:
            event = self._reporter | {
                "metadata": {"name": f"{regarding['name'][:_MAX_NAME].rstrip('.-')}.{nanoseconds:x}"},
                "eventTime": format_time(nanoseconds / 1e9, "microseconds"),
                "regarding": regarding,
                "type": severity,
                "reason": reason,
                "action": action,
                "note": note.encode(errors="replace")[:_MAX_NOTE].decode(errors="ignore"),
            }
            try:
                await self._client.create(kinds.EVENTS, regarding["namespace"], event)
            except ApiError as error:
                if not is_conflict(error):  # else an earlier try got through
                    raise

        self._queue.put((regarding["uid"], reason), write, regarding["namespace"])


def _reference(pod: PodSnapshot) -> dict[str, str]:
    return {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
