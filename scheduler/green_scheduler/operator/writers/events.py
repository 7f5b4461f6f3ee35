"""Events on pods, as kube-scheduler writes them."""

import socket
import time
from http import HTTPStatus

from green_api import names
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.times import spell_time
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.operator.writers.lane import Lane

_LONGEST_NOTE = 1024
_LONGEST_NAME = 253 - len(".0123456789abcdef")


class Events:
    def __init__(self, client: Client, lane: Lane, scheduler_name: str) -> None:
        self._client = client
        self._lane = lane
        self._reporter = {
            "reportingController": scheduler_name,
            "reportingInstance": f"{scheduler_name}-{socket.gethostname()}"[:128],
        }

    def scheduled(self, pod: Pod, node: str) -> None:
        self._record(pod, "Normal", "Scheduled", "Binding", f"Successfully assigned {pod.key} to {node}")

    def deferred(self, pod: Pod, note: str) -> None:
        self._record(pod, "Normal", names.DEFERRED, "Deferring", note)

    def repinned(self, pod: Pod, note: str) -> None:
        self._record(pod, "Normal", "Repinned", "Repinning", note)

    def preempted(self, victim: Pod, preemptor: Pod, node: str) -> None:
        self._record(
            victim, "Normal", "Preempted", "Preempting", f"Preempted by pod {preemptor.uid} on node {node}"
        )

    def warn(self, pod: Pod, reason: str, note: str) -> None:
        self._record(pod, "Warning", reason, "Scheduling", note)

    def _record(self, pod: Pod, severity: str, reason: str, action: str, note: str) -> None:
        nanoseconds = time.time_ns()

        async def write() -> None:
            name, namespace = pod.name, pod.namespace
            event = self._reporter | {
                "metadata": {"name": f"{name[:_LONGEST_NAME].rstrip('.-')}.{nanoseconds:x}"},
                "eventTime": spell_time(nanoseconds / 1e9, "microseconds"),
                "regarding": {
                    "apiVersion": "v1",
                    "kind": "Pod",
                    "namespace": namespace,
                    "name": name,
                    "uid": pod.uid,
                },
                "type": severity,
                "reason": reason,
                "action": action,
                "note": note.encode()[:_LONGEST_NOTE].decode(errors="ignore"),
            }
            try:
                await self._client.create(kinds.EVENTS, namespace, event)
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:  # an earlier try got through
                    raise

        self._lane.put((pod.uid, reason), write)
