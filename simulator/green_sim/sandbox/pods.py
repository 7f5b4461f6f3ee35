"""What a simulated kubelet reads from a pod, and the status that it reports."""

import logging
import time
from typing import Any

from green_api import quantities, times
from green_api.objects.meta import Metadata, Part

log = logging.getLogger(__name__)

# Stands for what the containers would do: the pod succeeds once it has run for this long.
RUN_FOR = "sandbox.green-scheduler.io/run-for"


class Container(Part):
    name: str
    image: str
    resources: dict[str, Any]

    @property
    def cpus(self) -> float:
        given = self.resources.get("requests", {}) | self.resources.get("limits", {})
        return quantities.nanos(given.get("cpu", "0")) / quantities.NANO


class Spec(Part):
    containers: tuple[Container, ...]


class Status(Part):
    phase: str
    qos_class: str


class Pod(Part):
    metadata: Metadata
    spec: Spec
    status: Status

    @property
    def busy_cpus(self) -> float:
        """Each container uses all of its limit, or else of its request."""
        return sum(container.cpus for container in self.spec.containers)

    @property
    def run_seconds(self) -> float | None:
        """None if it runs until it is deleted."""
        if (text := self.metadata.annotations.get(RUN_FOR)) is None:
            return None
        try:
            return times.parse_duration(text)
        except ValueError as error:
            log.warning("ignoring %s on %s: %s", RUN_FOR, self.metadata.key, error)
            return None


def running(pod: Pod, since: float) -> dict[str, object]:
    return _status(pod, "Running", since, {"running": {"startedAt": times.format_time(since)}})


def succeeded(pod: Pod, since: float) -> dict[str, object]:
    span = {"startedAt": times.format_time(since), "finishedAt": times.format_time(time.time())}
    return _status(pod, "Succeeded", since, {"terminated": {"exitCode": 0, "reason": "Completed", **span}})


def _status(pod: Pod, phase: str, since: float, state: object) -> dict[str, object]:
    ready = phase == "Running"
    container = {"imageID": "", "ready": ready, "restartCount": 0, "state": state}
    return {
        "phase": phase,
        "startTime": times.format_time(since),
        # A Binding leaves behind what a scheduler wrote in these two.
        "reason": None,
        "message": None,
        "conditions": [{"type": kind, "status": str(ready)} for kind in ("Ready", "ContainersReady")],
        "containerStatuses": [{"name": c.name, "image": c.image, **container} for c in pod.spec.containers],
    }
