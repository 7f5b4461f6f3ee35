"""Clears our pins, and sees the agents lift them: a pin outlasts its agent."""

import asyncio
import contextlib
import logging
from collections import defaultdict

import aiohttp
import msgspec

from green_api import readings
from green_scheduler.operator.inputs.agent_http import agent_session, fetcher
from green_scheduler.operator.writers import pods
from green_scheduler.rescue.requests import try_each
from green_scheduler.rescue.view import View

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 30.0
_POLL_SECONDS = 0.5
_MAX_AT_ONCE = 64


async def unpin_all(view: View) -> None:
    pinned = list(view.engine.pinned_pods())
    for pod, error in await try_each(
        pinned, lambda pod: pods.unpin(view.client, pod), lambda pod: pod.namespace
    ):
        log.warning("could not unpin %s: %s", pod.key, error)
        pinned.remove(pod)
    left: dict[str, set[str]] = defaultdict(set)  # their UIDs, by node
    for pod in pinned:
        if node := view.engine.node_of(pod.key, pod.uid):
            left[node].add(pod.uid)
    slots = asyncio.Semaphore(_MAX_AT_ONCE)

    async def until_lifted(node: str, url: str) -> None:
        while True:
            async with slots:
                if await _has_lifted(session, url, left[node]):
                    del left[node]
                    return
            await asyncio.sleep(_POLL_SECONDS)

    with contextlib.suppress(TimeoutError):
        async with agent_session() as session, asyncio.timeout(_PATIENCE_SECONDS):
            await asyncio.gather(
                *(until_lifted(node, url) for node in left if (url := view.agents.get(node)))
            )
    log.info("cleared the pins of %d pods", len(pinned))
    for node, uids in left.items():
        log.warning("no agent says that it has unpinned the %d pods on %s; restart them", len(uids), node)


async def _has_lifted(session: aiohttp.ClientSession, url: str, uids: set[str]) -> bool:
    try:
        reading = readings.decode(await fetcher(session, url)())
    except (aiohttp.ClientError, OSError, ValueError, msgspec.DecodeError):
        return False
    return not any(pod.pin for pod in reading.pods if pod.uid in uids)
