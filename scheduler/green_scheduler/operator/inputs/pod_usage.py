"""Asks the metrics API what the pods use, in the namespaces that have some on nodes without an agent."""

import asyncio
import contextlib
from collections.abc import Callable

import msgspec

from green_api.kube.client import ApiError, Client
from green_api.kube.kinds import Kind
from green_api.objects.meta import Metadata, Part
from green_api.quantities import NANO, nanos
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.events import Event, UsageKnown

POD_METRICS = Kind("metrics.k8s.io/v1beta1", "pods")

# metrics-server's own resolution.
_INTERVAL_SECONDS = 15.0
_PODS_PER_SECOND = 1000
_REQUESTS_PER_SECOND = 10
_MAX_CPUS = 10_000


class _Container(Part):
    usage: dict[str, str] = msgspec.field(default_factory=dict)


class _PodMetrics(Part):
    metadata: Metadata
    containers: tuple[_Container, ...] | None = None


async def poll_usage(client: Client, engine: Engine, apply: Callable[[Event], None]) -> None:
    """Where there is no metrics API, pods keep counting by their requests."""
    while True:
        with contextlib.suppress(ApiError):
            await client.request("GET", POD_METRICS.root)
            for namespace in engine.unmeasured_namespaces():
                with contextlib.suppress(ValueError):
                    await _read(client, namespace, apply)
        await asyncio.sleep(_INTERVAL_SECONDS)


async def _read(client: Client, namespace: str, apply: Callable[[Event], None]) -> None:
    async for page in client.pages(POD_METRICS.path(f"{namespace}/")):
        items = page.items or []
        for start in range(0, len(items), 200):
            pods = [msgspec.json.decode(raw, type=_PodMetrics) for raw in items[start : start + 200]]
            apply(UsageKnown({pod.metadata.key: _cpus(pod) for pod in pods if pod.containers}))
            await asyncio.sleep(len(pods) / _PODS_PER_SECOND)
    await asyncio.sleep(1 / _REQUESTS_PER_SECOND)


def _cpus(pod: _PodMetrics) -> float:
    used = sum(nanos(container.usage.get("cpu", "0")) for container in pod.containers or ())
    return min(max(used, 0), _MAX_CPUS * NANO) / NANO
