"""`kubectl green pause` and `resume`: write and delete the ConfigMap that pauses the scheduler."""

import asyncio
import math
import time
from http import HTTPStatus

from msgspec import Struct
from msgspec.structs import asdict

from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import ApiError
from green_api.pause import Pause, config_map_name
from green_api.resources.consolidation_policy import ConsolidationPolicy
from green_api.times import format_time, parse_duration, parse_time
from green_scheduler.rescue.give_back import give_back_all
from green_scheduler.rescue.lease import RescueLease
from green_scheduler.rescue.placing import viewing
from kubectl_green import installation
from kubectl_green.cluster import Cluster, UnavailableError, explained, unless_missing
from kubectl_green.installation import Held, describe_pause, find_pause
from kubectl_green.kueue import read_kueue
from kubectl_green.terminal import Page, say

MAX_REASON_CHARACTERS = 1000
MAX_DAYS = 366
# How long to wait for the scheduler. The wait starts again whenever it gives something back.
_TIMEOUT_SECONDS = 20.0
_POLL_SECONDS = 0.5
_LISTING_SECONDS = 1.0


class Paused(Struct, rename="camel"):
    time: str
    pause: Pause
    given_back: list[Held]
    still_held: list[Held]


class Resumed(Struct, rename="camel"):
    was_paused: bool


def parse_seconds(duration: str) -> float:
    try:
        seconds = parse_duration(duration)
    except ValueError as error:
        raise SetupError(f"--for {duration!r}: {error}") from None
    if not 1 <= seconds <= MAX_DAYS * 86400:
        raise SetupError(f"--for must be from 1s to {MAX_DAYS}d; leave it out to pause until you resume")
    return seconds


async def start_pause(cluster: Cluster, seconds: float | None, reason: str | None) -> Paused:
    await _check_installed(cluster)
    now = await cluster.now()
    new_pause = Pause(
        format_time(now), None if seconds is None else format_time(now + seconds), reason or None
    )
    listing = asyncio.create_task(installation.find_all_held(cluster))
    # This list only tells the user what was given back. A large cluster is slow to list, and that must not
    # delay the pause.
    await asyncio.wait([listing], timeout=_LISTING_SECONDS)
    await _write(cluster, new_pause)
    say("Paused. Waiting for everything to be given back.")
    before = set(await listing)
    try:
        await read_kueue(cluster, None)
    except UnavailableError as error:
        say(f"This cannot tell whether Kueue's Workloads are given back: {error}.")
    with explained("take", kinds.LEASES, cluster.scheduler_namespace):
        was_down = await _give_back_if_down(cluster)
    left = await _until_given_back(cluster, new_pause, before, awaits_boots=not was_down)
    return Paused(format_time(await cluster.now()), new_pause, sorted(before - set(left)), left)


async def end_pause(cluster: Cluster) -> Resumed:
    await _check_installed(cluster)
    held = await find_pause(cluster, await cluster.now())
    with explained("delete", kinds.CONFIG_MAPS, cluster.scheduler_namespace), unless_missing():
        await cluster.client.delete(kinds.CONFIG_MAPS, _key(cluster))
    return Resumed(was_paused=held is not None)


def draw_paused(page: Page, answer: Paused) -> None:
    page.line(describe_pause(answer.pause, parse_time(answer.time)))
    if answer.given_back:
        page.line(f"Gave back {installation.tally(answer.given_back)}.")
    if not answer.still_held:
        page.line("Nothing is held.")
        return
    if answer.pause.holds_at(parse_time(answer.time)):
        page.line(
            f"Still held: {installation.tally(answer.still_held)}. Run kubectl green doctor to see why."
        )
    else:
        page.line(f"The pause has ended, and these are held: {installation.tally(answer.still_held)}.")
    page.gap()
    rows = ((each.namespace, each.kind, each.name, each.how) for each in answer.still_held)
    page.table(("NAMESPACE", "KIND", "NAME", "HELD"), rows)


def draw_resumed(page: Page, answer: Resumed) -> None:
    page.line("Resumed." if answer.was_paused else "The scheduler was not paused.")


async def _check_installed(cluster: Cluster) -> None:
    """Refuses an unknown scheduler name, under which a pause would seem to work and stop nothing."""
    if await installation.has_no_lease(cluster):
        raise SetupError(
            f"no scheduler named {cluster.scheduler_name} has run in this cluster; check --scheduler-name"
        )


def _key(cluster: Cluster) -> str:
    return f"{cluster.scheduler_namespace}/{config_map_name(cluster.scheduler_name)}"


async def _write(cluster: Cluster, new_pause: Pause) -> None:
    """Creates the pause's ConfigMap, or replaces that of an earlier pause."""
    body = {
        "metadata": {"name": config_map_name(cluster.scheduler_name)},
        "data": {key: value for key, value in asdict(new_pause).items() if value},
    }
    with explained("write", kinds.CONFIG_MAPS, cluster.scheduler_namespace):
        try:
            await cluster.client.create(kinds.CONFIG_MAPS, cluster.scheduler_namespace, body)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            await cluster.client.request("PUT", kinds.CONFIG_MAPS.path(_key(cluster)), body)


async def _give_back_if_down(cluster: Cluster) -> bool:
    """If no replica is alive, takes the Lease and gives everything back in its place. Says if it did."""
    lease = RescueLease(cluster.client, cluster.scheduler_namespace, cluster.scheduler_name)
    if await lease.is_alive():
        return False
    say("The scheduler is not running, so this gives back in its place. After a crash that takes 15 s.")
    if not await lease.take():
        return False
    async with (
        lease.held() as client,
        viewing(client, cluster.scheduler_name, cluster.scheduler_namespace) as view,
    ):
        await give_back_all(view, "pause")
    return True


async def _until_given_back(
    cluster: Cluster, new_pause: Pause, before: set[Held], *, awaits_boots: bool
) -> list[Held]:
    """Returns what is still held once nothing more is coming back, or the pause has ended."""
    fewest, progress_at, has_told = math.inf, math.inf, False
    while True:
        began = time.monotonic()
        left = await installation.find_all_held(cluster, released=before)
        now = time.monotonic()
        if len(left) < fewest:
            fewest, progress_at = len(left), now
        if not left or not new_pause.holds_at(await cluster.now()):
            return left
        if now > progress_at + _TIMEOUT_SECONDS:
            if not awaits_boots or now > progress_at + _TIMEOUT_SECONDS + await _boot_seconds(cluster, left):
                return left
            if not has_told:
                say("Nodes are booting. The pause is in force, so you need not wait for them.")
                has_told = True
        await asyncio.sleep(max(_POLL_SECONDS, now - began))  # A large cluster is listed less often.


async def _boot_seconds(cluster: Cluster, left: list[Held]) -> float:
    """How long the nodes that are left may need. It is 0 if each of them is known to have a problem."""
    if not (nodes := sum(each.how == "closed" for each in left)):
        return 0
    try:
        policies = (await cluster.list(kinds.CONSOLIDATION_POLICIES, ConsolidationPolicy)).items
    except UnavailableError:
        return 0
    if nodes <= sum(each.status.troubled or 0 for each in policies):
        return 0
    return max((parse_duration(each.spec.power.boot_time) for each in policies if each.spec.power), default=0)
