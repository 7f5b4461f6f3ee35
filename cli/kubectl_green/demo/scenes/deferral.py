"""A Job that waits for the wind, beside a pod that must not."""

import math
import time

from green_api import names
from green_api.kube import kinds
from green_api.times import format_time, parse_time
from green_sim.sandbox.cluster import Cluster, condition
from green_sim.sandbox.manifests import REGION, Manifest, grid_series, job, pod
from kubectl_green.demo.stage import Stage, expect
from kubectl_green.explain import gather as explain
from kubectl_green.explain.draw import draw as draw_explanation
from kubectl_green.status import gather as status
from kubectl_green.status.draw import draw as draw_status

_HOUR = 3600
_ZONE = "frankfurt"
_CALM, _WINDY = 380, 130  # g/kWh
_PODS = 2
_SOON_SECONDS = 5
_PATIENT = {names.MAX_DELAY: "8h", names.RUNTIME: "1h"}


async def play(stage: Stage) -> None:
    stage.screen.heading("When?")
    await _forecast_wind(stage.cluster)
    waiting = await _submit(stage)
    await _bring_the_wind_forward(stage, waiting)


def _wind_from(start: float) -> Manifest:
    now = time.time()
    return grid_series(
        _ZONE, {now - _HOUR: _CALM, start: _WINDY, start + 2 * _HOUR: _CALM, now + 24 * _HOUR: _CALM}
    )


async def _forecast_wind(cluster: Cluster) -> None:
    [zone] = await cluster.all(kinds.GRID_ZONES, fieldSelector=f"metadata.name={_ZONE}")
    await cluster.create(_wind_from((time.time() // _HOUR + 4) * _HOUR))
    source = {"fixed": None, "configMap": {"name": _ZONE}}
    await cluster.plane.client.patch(kinds.GRID_ZONES, _ZONE, {"spec": {"source": source}})
    await cluster.until_ready(zone)


async def _submit(stage: Stage) -> list[str]:
    """Returns the names of the pods that wait."""
    cluster, screen = stage.cluster, stage.screen
    screen.say(
        f"Frankfurt is at {_CALM} g/kWh, and wind is forecast to bring it to {_WINDY} within four hours. "
        "A Job and a pod must run there, and both say [bold]max-delay: 8h[/]. "
        "The pod is also latency-sensitive."
    )
    labels, there = {"team": "media"}, {REGION: _ZONE}
    await cluster.create(
        job(pod("render", 2, labels=labels, nodeSelector=there), _PODS, _PATIENT),
        pod("preview", 1, _PATIENT | {names.LATENCY_SENSITIVE: "true"}, labels, nodeSelector=there),
    )

    async def deferred() -> list[str] | None:
        pods = await cluster.all(kinds.PODS, labelSelector="job-name=render")
        found = [each["metadata"]["name"] for each in pods if each["status"].get("reason") == names.DEFERRED]
        return found if len(found) == _PODS else None

    waiting = await cluster.until("the Job's pods to be deferred", deferred)
    for name in waiting:
        await cluster.until_recorded(name, "Deferred")
    await _until_running(cluster, "preview")
    await stage.kubectl("get pods -l team=media")
    await stage.kubectl(f"get podcarbon {' '.join(waiting)}")
    story = await explain.gather(stage.as_user, cluster.namespace, waiting[0])
    screen.page(f"kubectl green explain {waiting[0]}", draw_explanation, story)
    screen.page("kubectl green status", draw_status, await status.gather(stage.as_user))
    return waiting


async def _bring_the_wind_forward(stage: Stage, waiting: list[str]) -> None:
    cluster, screen = stage.cluster, stage.screen
    start = math.ceil(time.time()) + _SOON_SECONDS
    await cluster.plane.client.patch(kinds.CONFIG_MAPS, f"{names.NAMESPACE}/{_ZONE}", _wind_from(start))
    screen.say(
        f"A new forecast has the wind in {_SOON_SECONDS} seconds, at {format_time(start)}. The plan follows."
    )

    bound = {}
    for name in waiting:
        bound[name] = condition(await _until_running(cluster, name), "PodScheduled")["lastTransitionTime"]
        expect(parse_time(bound[name]) >= start, f"{name} to wait for the wind")
        await cluster.until_recorded(name)
    screen.table(("POD", "BOUND AT"), bound.items())
    await stage.kubectl(f"get podcarbon preview {' '.join(waiting)}")


async def _until_running(cluster: Cluster, name: str) -> Manifest:
    return await cluster.until_object(
        kinds.PODS, name, "to run", lambda found: found["status"]["phase"] == "Running"
    )
