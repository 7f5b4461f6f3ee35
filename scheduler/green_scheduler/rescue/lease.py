"""Takes the scheduler's lease for a release.

Only the holder of the lease binds pods. So a release that holds it races no replica, and no other release.
"""

import asyncio
import contextlib
import logging
import math
import random
import time
import uuid
from collections.abc import AsyncIterator

from green_api import names
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.backoff import retry
from green_api.kube.client import ApiError, Client, ignoring
from green_api.leader_report import read_report
from green_api.objects.pod import Pod
from green_api.times import moment
from green_scheduler.operator.leader.health import why_cannot_bind
from green_scheduler.operator.leader.lease import LeaderClient, Lease
from green_scheduler.operator.writers.rate_limiter import LATENCY
from green_scheduler.rescue.pods import waits_for_us
from green_scheduler.rescue.requests import background

log = logging.getLogger(__name__)

PROGRAM = "green-release"

_POLL_SECONDS = 0.25
# A standby takes a free lease within the first of these times, and a leader renews its own within the second,
# apart from the time that their requests take.
_HANDOVER_SECONDS = 1.0
_RENEWAL_SECONDS = 4.0
# After taking the lease from a living replica, we wait for this share of its duration before we write. The
# replica trusts its lease for two thirds of that, and its last write may still be on its way.
_OUSTING_SHARE = 0.8
# An uninstall keeps the lease this long, so that replicas which have yet to be deleted stand by.
_UNINSTALL_SECONDS = 60
# A leader that reports nothing counts as stuck once it has left a pod waiting this long.
_NEGLECT_SECONDS = 20.0


def is_release(holder: str | None) -> bool:
    return (holder or "").startswith(f"{PROGRAM}/")


class RescueLease(Lease):
    """The lease as a release takes and holds it. Its methods raise ApiError."""

    def __init__(self, client: Client, namespace: str, scheduler_name: str) -> None:
        super().__init__(client, namespace, f"{scheduler_name}-scheduler", f"{PROGRAM}/{uuid.uuid4().hex}")
        self._scheduler_name = scheduler_name
        self._ousting_seconds = 0.0

    async def is_alive(self) -> bool:
        """Whether a replica is seen to write the lease, and also to do its work."""
        return await self._is_renewed() and not await self._why_stuck()

    async def take(self) -> bool:
        """Call this after `is_alive`. It returns False if a replica turns out to work after all.

        The lease of a replica that has crashed takes 15 s to run out, and this waits for that.
        """
        if await self._take_once_free():
            return True
        if why := await self._why_stuck():
            log.warning("taking the lease from %s, which is stuck: %s", self.holder, why)
            await self._oust()
        return bool(why)

    async def seize(self) -> None:
        """Takes the lease even from a replica that works, which then stands by."""
        if await self._is_renewed() or not await self._take_once_free():
            self._least_duration = _UNINSTALL_SECONDS
            await self._oust()

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[Client]:
        """Gives a client that writes only while the lease is ours.

        After a fault the lease is left to run out, since a Binding may be on its way.
        """
        async with LeaderClient(self._client.credentials, PROGRAM, self) as client, background() as tasks:
            tasks.create_task(self._keep_or_fail())
            await asyncio.sleep(self._ousting_seconds)
            yield client
        if not client.has_abandoned_a_binding and self._least_duration != _UNINSTALL_SECONDS:
            await self.release()

    async def _is_renewed(self) -> bool:
        await self._read_again()
        before = self._changed_at
        seconds = _RENEWAL_SECONDS if self._is_held_by_replica else _HANDOVER_SECONDS
        until = time.monotonic() + seconds + 2 * LATENCY.seconds
        while time.monotonic() < until:
            await asyncio.sleep(_POLL_SECONDS)
            await self._read_again()
            if self._is_held_by_replica and self._changed_at != before:
                return True
        return False

    async def _take_once_free(self) -> bool:
        """Waits until the lease is free, and takes it. Returns False as soon as a replica writes it."""
        while True:
            before = self._changed_at
            with ignoring(ApiError.is_conflict):
                if await self._take():
                    return True
            if self._is_held_by_replica and self._changed_at != before:
                return False
            await asyncio.sleep(_POLL_SECONDS)

    async def _oust(self) -> None:
        """Writes our name into the lease, whoever holds it."""
        while True:
            await self._read_again()
            duration = self._spec.get("leaseDurationSeconds", _UNINSTALL_SECONDS)
            self._ousting_seconds = max(self._ousting_seconds, duration * _OUSTING_SHARE)
            with ignoring(ApiError.is_conflict):
                return await self._claim()
            # The pause is random so that, with a slow API server, we do not lose to every renewal in turn.
            await asyncio.sleep(random.uniform(0, LATENCY.seconds))

    async def _read_again(self) -> None:
        """A first timeout shows only that the API server is slow, and the next try waits longer."""
        await retry(self._read, attempts=3)

    async def _why_stuck(self) -> str | None:
        """Why the replica that renews the lease should make way, unless we could not bind pods either.

        A leader says at each renewal whether it can schedule, and one tenant's failing writes do not count
        against it. A holder that says nothing is judged by its pods.
        """
        annotations = self._record.get("metadata", {}).get("annotations", {})
        report = read_report(annotations, self._spec.get("renewTime"))
        why = report.fault if report else await self._neglect()
        return why if why and not await why_cannot_bind(self._client, self._namespace) else None

    async def _neglect(self) -> str | None:
        unbound = "spec.nodeName=,status.phase=Pending"
        async for pod in self._client.items(kinds.PODS.path(), Pod, fieldSelector=unbound):
            if waits_for_us(pod, self._scheduler_name) and _due_at(pod) + _NEGLECT_SECONDS < time.time():
                return f"it reports nothing, and leaves {pod.metadata.key} waiting"
        return None

    async def _keep_or_fail(self) -> None:
        await self.keep()
        raise SetupError(f"{self.holder or 'someone'} has taken the lease meanwhile; run it again")

    @property
    def _is_held_by_replica(self) -> bool:
        return bool(self.holder) and not is_release(self.holder)


def _due_at(pod: Pod) -> float:
    """When a working leader would have dealt with the pod, or infinity if the pod has a reason to wait."""
    if any(gate.name != names.DEFER_GATE for gate in pod.spec.scheduling_gates):
        return math.inf
    scheduled = pod.status.condition("PodScheduled")
    if scheduled and scheduled.reason == names.DEFERRED:
        return moment(pod.metadata.annotations.get(names.PLANNED_START)) or math.inf
    if scheduled and scheduled.reason not in ("SchedulingGated", "SchedulerError"):
        return math.inf
    return moment(pod.metadata.creation_timestamp) or math.inf
