"""`kubectl green wake`: annotates a namespace's sleep scalers with the time until which they stay awake.

The annotation is in nobody's Git, so a sync leaves it. It holds a time, so nothing has to remove it.
"""

import asyncio
import math
import time

from msgspec import Struct

from green_api import names, times
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import MERGE_PATCH
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler, Sleep
from green_api.resources.windows import unknown_time_zone
from green_scheduler.core.model import hours
from kubectl_green import installation
from kubectl_green.cluster import Cluster, explained
from kubectl_green.formatting import counted, moment
from kubectl_green.terminal import Page

_DEFAULT_SECONDS = 7200.0
_MAX_DAYS = 31
# How long to wait for the scheduler. The wait starts again whenever it wakes something.
_TIMEOUT_SECONDS = 20.0
_POLL_SECONDS = 0.25
# Flux undoes the changes of every field manager whose name begins with `kubectl`, as ours does by default.
_FIELD_MANAGER = "green-wake"


class WokenScaler(Struct, rename="camel"):
    name: str
    is_awake: bool
    until: str | None  # When it sleeps again. None if it is asleep, or never sleeps.
    woken: int  # How many workloads were asleep, and are no longer.
    has_late_runs: bool
    problem: str | None
    is_inactive: bool = False  # Under a pause or Observe nothing sleeps, whatever the hours say.


class Woken(Struct):
    time: str
    namespace: str
    scalers: list[WokenScaler]


def parse_seconds(duration: str) -> float:
    try:
        seconds = times.parse_duration(duration)
    except ValueError as error:
        raise SetupError(f"--for {duration!r}: {error}") from None
    if seconds > _MAX_DAYS * 86400:
        raise SetupError(f"--for may be at most {_MAX_DAYS}d; for longer, change the scaler's hours")
    return seconds


async def run(cluster: Cluster, namespace: str, seconds: float | None) -> Woken:
    listed = await cluster.list(kinds.SCALERS, CarbonAwareScaler, namespace)
    sleeping = [(each, each.spec.sleep) for each in listed.items if each.spec.sleep]
    if not sleeping:
        raise SetupError(f"no CarbonAwareScaler puts {namespace} to sleep; check -n")
    now = await cluster.now()
    ends = [await _annotate(cluster, scaler, now, seconds) for scaler, _ in sleeping]
    answers = (_outcome(cluster, *each, end, now) for each, end in zip(sleeping, ends, strict=True))
    return Woken(times.format_time(now), namespace, await asyncio.gather(*answers))


async def _annotate(cluster: Cluster, scaler: CarbonAwareScaler, now: float, seconds: float | None) -> float:
    """Returns the end of the wake."""
    status = scaler.status.sleep
    if seconds is None:  # A colleague may have asked for longer.
        stated = scaler.metadata.woken_until or (status.woken_until if status else None)
        seconds = max((times.moment(stated) or now) - now, _DEFAULT_SECONDS)
    end = math.ceil(now + seconds)
    patch = {"metadata": {"annotations": {names.WOKEN_UNTIL: times.format_time(end)}}}
    path, params = kinds.SCALERS.path(scaler.metadata.key), {"fieldManager": _FIELD_MANAGER}
    with explained("patch", kinds.SCALERS, scaler.metadata.namespace):
        await cluster.client.request("PATCH", path, patch, params=params, content_type=MERGE_PATCH)
    return end


async def _outcome(
    cluster: Cluster, scaler: CarbonAwareScaler, spec: Sleep, end: float, now: float
) -> WokenScaler:
    name, before = scaler.metadata.name, scaler.status.sleep
    if zone := unknown_time_zone(spec.awake):
        return WokenScaler(name, True, None, 0, False, f"There is no time zone {zone}.")
    sleeps_at = hours.open_until(spec.awake, end)
    is_awake, was_asleep = sleeps_at > now, before.asleep if before else 0
    until = times.format_time(sleeps_at) if now < sleeps_at < math.inf else None
    problem = await _until_carried_out(cluster, scaler, end)
    woken = was_asleep if is_awake and not problem else 0
    has_late_runs = bool(woken and before and before.cron_jobs)
    is_inactive = installation.readiness(scaler).reason in ("Observing", "SchedulerPaused")
    return WokenScaler(name, is_awake or is_inactive, until, woken, has_late_runs, problem, is_inactive)


async def _until_carried_out(cluster: Cluster, scaler: CarbonAwareScaler, end: float) -> str | None:
    """Waits for the scaler's status to show the wake. Returns what went wrong, if it does not."""
    fewest, deadline = math.inf, time.monotonic() + _TIMEOUT_SECONDS
    problem = f"The scheduler has not carried it out. Run: kubectl green doctor{cluster.flags}"
    name, namespace = scaler.metadata.name, scaler.metadata.namespace
    # If the scaler is deleted meanwhile, everything wakes.
    while seen := await cluster.get(kinds.SCALERS, CarbonAwareScaler, name, namespace):
        said, status = installation.readiness(seen), seen.status.sleep
        if said.ready is False and not status:
            return said.message
        # Someone else may have changed the end since.
        stated = times.moment(seen.metadata.woken_until) or end
        if status and times.moment(status.woken_until) == stated:
            if status.state == "Asleep" or not status.asleep:
                break
            if said.reason == "Refused":
                return said.message
            if status.asleep < fewest:
                fewest, deadline = status.asleep, time.monotonic() + _TIMEOUT_SECONDS
        if time.monotonic() > deadline:
            return problem
        await asyncio.sleep(_POLL_SECONDS)
    return None


def draw(page: Page, answer: Woken) -> None:
    now = times.parse_time(answer.time)
    for scaler in answer.scalers:
        key = f"{answer.namespace}/{scaler.name}"
        until = f"until {moment(scaler.until, now)}" if scaler.until else "all week"
        if scaler.problem:
            page.line(f"The wake is recorded on {key}, but is not in force. {scaler.problem}")
        elif scaler.is_inactive:
            then = f"stays awake {until}" if scaler.until else "follows its hours"
            page.line(f"{key} is awake, as nothing sleeps in a pause or under Observe. Otherwise it {then}.")
        elif not scaler.is_awake:
            page.line(f"{key} is back on its hours, and sleeps now.")
        else:
            woken = f" Woke {counted(scaler.woken, 'workload')}." * bool(scaler.woken)
            page.line(f"{key} is awake {until}.{woken}")
    if any(scaler.has_late_runs for scaler in answer.scalers):
        page.line("A CronJob that has missed a run may start it now.")
