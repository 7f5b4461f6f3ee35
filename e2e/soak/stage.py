"""The soak's cluster: two replicas, kube-scheduler, five simulated nodes and two changing grids."""

import asyncio
import contextlib
import math
import time

from green_api import names
from green_api.kube import kinds
from green_api.kube.client import ApiError
from green_sim.hardware.makes import AMD, CLOUD_VM, INTEL
from green_sim.sandbox import manifests
from green_sim.sandbox.cluster import Cluster
from green_sim.sandbox.control_plane import control_plane, start_kube_scheduler, start_scheduler

POOL = "example.com/pool"
# The tight pool is full much of the time. kube-scheduler has its own, as two schedulers race for room.
ROOMY, TIGHT, THEIRS = "roomy", "tight", "theirs"
NODES = {
    "intel": (INTEL, ROOMY, "east"),
    "amd": (AMD, ROOMY, "west"),
    "vm-1": (CLOUD_VM, TIGHT, "east"),
    "vm-2": (CLOUD_VM, TIGHT, "west"),
    "vm-3": (CLOUD_VM, THEIRS, "east"),
}
_DAY_SECONDS = {"east": 90, "west": 140}
_STEP_SECONDS, _FORECAST_SECONDS, _REVISE_SECONDS = 5, 240, 20


@contextlib.asynccontextmanager
async def stage(dice):
    """The cluster and its replicas."""
    async with control_plane(
        api_flags={"storage-media-type": "application/json"},  # for the witness to read
        controller_flags={"terminated-pod-gc-threshold": 50},
    ) as plane:
        await plane.install()
        replicas = [await start_scheduler(plane)]
        await replicas[0].until_ready()
        replicas.append(await start_scheduler(plane))
        await start_kube_scheduler(plane)
        async with Cluster(plane, replicas[0]) as cluster:
            for name, (make, pool, zone) in NODES.items():
                await cluster.add_node(name, make, {POOL: pool, manifests.REGION: zone})
            for zone in _DAY_SECONDS:
                await cluster.create(_forecast(zone, dice))
                source = {"configMap": {"namespace": names.NAMESPACE, "name": zone}}
                await cluster.configure(manifests.grid_zone(zone, source))
            await cluster.until_agents_heard()
            await replicas[1].until_ready()
            yield cluster, replicas


async def revise_forecasts(cluster, dice):
    while True:
        await asyncio.sleep(_REVISE_SECONDS)
        for zone in _DAY_SECONDS:
            series = _forecast(zone, dice)
            with contextlib.suppress(ApiError):  # the last one outlasts an outage
                await cluster.plane.client.patch(kinds.CONFIG_MAPS, f"{names.NAMESPACE}/{zone}", series)


def _forecast(zone, dice):
    """A wave, with errors that change at each revision."""
    now = int(time.time()) // _STEP_SECONDS * _STEP_SECONDS
    rows = {
        moment: round(300 + 200 * math.sin(moment / _DAY_SECONDS[zone] * math.tau) + dice.uniform(-50, 50))
        for moment in range(now, now + _FORECAST_SECONDS, _STEP_SECONDS)
    }
    return manifests.grid_series(zone, rows)
