"""Follows Kueue's objects from whenever its CRDs are installed.

These watches stand apart from all others, since Kueue is another team's program. Its conversion webhook can
fail every list, and an upgrade without Helm leaves us no right to make one. Neither may keep the scheduler
from starting, or make its leader count as stuck. Without Kueue this costs one request every few seconds.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, Literal

from green_api.defects import keep_running
from green_api.kube import kinds
from green_api.kube.client import HOW_TO_GRANT, ApiError, Client
from green_api.kube.kinds import Kind
from green_api.kube.watch import Watch
from green_api.objects import kueue
from green_api.objects.meta import HasMetadata
from green_scheduler.core.model.events import Event, ObjectSeen
from green_scheduler.operator.inputs.owners import served_versions

log = logging.getLogger(__name__)

# What a Workload refers to.
SETUP: dict[Kind, type[HasMetadata]] = {
    kinds.ADMISSION_CHECKS: kueue.AdmissionCheck,
    kinds.CLUSTER_QUEUES: kueue.ClusterQueue,
    kinds.LOCAL_QUEUES: kueue.LocalQueue,
    kinds.RESOURCE_FLAVORS: kueue.ResourceFlavor,
    kinds.MULTIKUEUE_CONFIGS: kueue.MultiKueueConfig,
    kinds.MULTIKUEUE_CLUSTERS: kueue.MultiKueueCluster,
}

KueueState = Literal["Unknown", "Absent", "Followed", "OtherVersion", "Forbidden", "Failing"]

_LOOK_SECONDS = 3.0
_FORBIDDEN_SECONDS = 30.0
_SETUP_SECONDS = 5.0  # how long the Workloads wait for the lists of what they refer to


class KueueWatches:
    def __init__(self, client: Client, apply: Callable[[Event], None], *, workloads: bool = True) -> None:
        """Without `workloads` it follows only the queues and the other kinds of `SETUP`."""
        # Set once Kueue's objects have been listed, or it is known why they cannot be.
        self.settled = asyncio.Event()
        self._client = client
        self._apply = apply
        self._setup = [self._watch(kind, model) for kind, model in SETUP.items()]
        self._workloads = self._watch(kinds.KUEUE_WORKLOADS, kueue.KueueWorkload) if workloads else None
        self._found: KueueState = "Unknown"
        self._following: asyncio.Task[None] | None = None
        self._other_version: tuple[str, asyncio.Task[None]] | None = None

    @property
    def state(self) -> KueueState:
        has_fault = any(each.fault and each.fault.status != HTTPStatus.GONE for each in self._watches)
        return "Failing" if self._found == "Followed" and has_fault else self._found

    @property
    def _watches(self) -> list[Watch[Any]]:
        return [*self._setup, self._workloads] if self._workloads else self._setup

    async def until_settled(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.settled.wait(), seconds)
        return self.settled.is_set()

    async def run(self) -> None:
        self._following = self._other_version = None
        async with asyncio.TaskGroup() as tasks:
            while True:
                if self._found != "Followed" or not (self._workloads or self._setup[0]).is_served:
                    await self._look(tasks)
                await asyncio.sleep(_FORBIDDEN_SECONDS if self._found == "Forbidden" else _LOOK_SECONDS)

    async def _look(self, tasks: asyncio.TaskGroup) -> None:
        """Finds out which version of Kueue's API is served, and starts the watches for it."""
        try:
            versions = await served_versions(self._client, kueue.GROUP)
            if kueue.API_VERSION in versions and self._following is None:
                # A missing right is found here, once, and not by seven watches that would try for ever.
                await self._client.request("GET", kinds.KUEUE_WORKLOADS.path(), params={"limit": "1"})
                self._following = tasks.create_task(self._follow())
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN:
                advice = f"leave the chart's kueue.enabled on, and {HOW_TO_GRANT}"
                self._note("Forbidden", f"Kueue's Workloads are left alone: {error}; to change that {advice}")
            elif error.is_not_found():
                self._note("Absent", "Kueue's CRD for Workloads is not installed")
            else:
                self._note("Failing", error.advice(kinds.KUEUE_WORKLOADS))
            return
        other = versions[0] if versions and kueue.API_VERSION not in versions else None
        self._follow_other_version(other, tasks)
        if other:
            message = f"Kueue serves {other}, and not {kueue.API_VERSION}, so its work cannot be planned"
            self._note("OtherVersion", f"{message}; use a release of each that share a version")
        elif versions:
            self._note("Followed", "following Kueue's Workloads")
        else:
            self._note("Absent", "Kueue is not installed")

    def _note(self, state: KueueState, message: str) -> None:
        if state != self._found and (self._found, state) != ("Unknown", "Absent") and self._workloads:
            log.log(logging.INFO if state in ("Absent", "Followed") else logging.WARNING, "%s", message)
        self._found = state
        if state not in ("Followed", "OtherVersion"):
            self.settled.set()

    async def _follow(self) -> None:
        """These watches never end. If the CRDs are removed, each reports its objects as gone, and waits."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(keep_running(*(each.run for each in self._setup)))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SETUP_SECONDS):
                    for each in self._setup:
                        await each.synced.wait()
            if self._workloads:
                await self._run_and_settle(self._workloads)
            self.settled.set()

    def _follow_other_version(self, version: str | None, tasks: asyncio.TaskGroup) -> None:
        """Metadata is the same in every version, and shows the Workloads that would wait for us in vain."""
        if self._other_version and self._other_version[0] != version:
            self._other_version[1].cancel()
            self._other_version = None
        if version and self._workloads is None:
            self.settled.set()
        elif version and self._other_version is None:
            watch = self._watch(Kind(version, kinds.KUEUE_WORKLOADS.plural), kueue.OtherVersionWorkload)
            self._other_version = version, tasks.create_task(self._run_and_settle(watch))

    async def _run_and_settle(self, watch: Watch[Any]) -> None:
        try:
            await watch.sync()
        except ApiError as error:
            log.warning("%s", error.advice(watch.kind))
            watch.fault = error
        self.settled.set()
        await keep_running(watch.run)

    def _watch(self, kind: Kind, model: type[HasMetadata]) -> Watch[Any]:
        return Watch(
            self._client,
            kind,
            model,
            lambda item: self._apply(ObjectSeen(model, item.metadata.key, item)),
            lambda key: self._apply(ObjectSeen(model, key, None)),
            optional=True,
        )
