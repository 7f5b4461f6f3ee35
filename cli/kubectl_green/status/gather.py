"""All that `status` shows. A part that cannot be seen is None, with the reason beside it."""

import asyncio
from collections.abc import Awaitable
from typing import Self, TypeVar

from msgspec import Struct

from green_api.kube import kinds
from green_api.pause import Pause
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_api.resources.grid_zone import GridZone
from green_api.times import format_time
from kubectl_green.cluster import Cluster, UnavailableError
from kubectl_green.forecast.gather import Forecast
from kubectl_green.installation import (
    Leader,
    Mode,
    PendingPod,
    find_leader,
    find_mode,
    find_pause,
    find_pending,
    readiness,
)
from kubectl_green.status.savings import Savings, find_savings

T = TypeVar("T")

_HOURS_AHEAD = 24


class Scaler(Struct, rename="camel"):
    namespace: str
    name: str
    replicas: int | None
    next_change: str | None
    next_replicas: int | None
    saving_percent: float | None
    ready: bool | None
    message: str

    @classmethod
    def of(cls, scaler: CarbonAwareScaler) -> Self:
        metadata, status, said = scaler.metadata, scaler.status, readiness(scaler)
        plan = status.replicas, status.next_change, status.next_replicas, status.saving_percent
        return cls(metadata.namespace, metadata.name, *plan, said.ready, said.message)


class Status(Struct, rename="camel"):
    time: str
    namespace: str | None
    scheduler: Leader
    mode: Mode | None
    pause: Pause | None  # also None while no pause holds
    zones: list[Forecast] | None
    waiting: list[PendingPod] | None
    has_more_waiting: bool
    scalers: list[Scaler] | None
    savings: Savings | None
    unseen: dict[str, str]  # why, by the part's name


async def gather(cluster: Cluster, namespace: str | None = None) -> Status:
    unseen: dict[str, str] = {}

    async def seen(part: str, reading: Awaitable[T]) -> T | None:
        try:
            return await reading
        except UnavailableError as error:
            unseen[part] = str(error)
            return None

    now = await cluster.now()
    leader, pending, zones, scalers, savings = await asyncio.gather(
        find_leader(cluster, now),
        seen("waiting", find_pending(cluster, namespace)),
        seen("zones", cluster.list(kinds.GRID_ZONES, GridZone)),
        seen("scalers", cluster.list(kinds.SCALERS, CarbonAwareScaler, namespace)),
        seen("savings", find_savings(cluster, namespace, now)),
    )
    mode, pause = await asyncio.gather(
        seen("mode", find_mode(cluster)), seen("pause", find_pause(cluster, now))
    )
    if leader.state == "Unknown" and not (pending or zones or scalers or savings):
        raise UnavailableError(f"{unseen['waiting']}; give -n a namespace of yours")
    return Status(
        format_time(now),
        namespace,
        leader,
        mode,
        pause,
        [Forecast.of(zone, now, _HOURS_AHEAD) for zone in zones.items] if zones else None,
        pending.items if pending else None,
        bool(pending and pending.is_cut),
        list(map(Scaler.of, scalers.items)) if scalers else None,
        savings,
        dict(sorted(unseen.items())),
    )
