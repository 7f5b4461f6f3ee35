"""Knows all that says whether a new pod may wait. It follows no pods and no nodes, so a standby can too."""

import asyncio
import contextlib

from green_api.defects import keep_running
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import Client
from green_api.objects.pod import Pod
from green_scheduler.core.engine import Engine
from green_scheduler.operator.inputs.agent_directory import AgentDirectory
from green_scheduler.operator.inputs.leave import leave_to_wait
from green_scheduler.operator.inputs.owners import OwnerFetcher
from green_scheduler.operator.inputs.pause import PauseWatch
from green_scheduler.operator.inputs.policies import policy_watch
from green_scheduler.operator.inputs.watches import watches
from green_scheduler.operator.persistence.learned import RunTimeStore

_WORKLOAD_GROUPS = ("apps", "batch")
_OTHERS = (kinds.REPLICATION_CONTROLLERS, kinds.SERVICES, kinds.RESOURCE_QUOTAS, kinds.LEASES)
_RUN_TIMES_SECONDS = 60.0


class DeferralChecker:
    def __init__(self, client: Client, tasks: asyncio.TaskGroup, scheduler_name: str, namespace: str) -> None:
        self._engine = engine = Engine(scheduler_name, namespace, accounting=False)
        self._owners = OwnerFetcher(client, tasks, engine.apply)
        self._memory = RunTimeStore(client, engine, engine.apply, scheduler_name, namespace)
        every = watches(client, engine.apply, AgentDirectory(namespace, lambda *_: None))
        self._watches = [
            each for each in every if each.kind.group in _WORKLOAD_GROUPS or each.kind in _OTHERS
        ]
        self._pause = PauseWatch(client, scheduler_name, namespace, switched=lambda: None)
        self._watches += policy_watch(client, engine.apply), self._pause

    @property
    def is_synced(self) -> bool:
        return all(watch.synced.is_set() for watch in self._watches)

    async def run(self) -> None:
        await keep_running(self._recall_run_times, *(watch.run for watch in self._watches))

    async def may_wait(self, pod: Pod) -> bool:
        if not (self.is_synced and self._engine.is_main) or self._pause.is_paused:
            return False
        return (await leave_to_wait(self._engine, self._owners, pod)).latest is not None

    async def _recall_run_times(self) -> None:
        while True:
            with contextlib.suppress(SetupError):
                # The leader's run times are better than any that can be learned without seeing the pods.
                await self._memory.load(replace=True)
            await asyncio.sleep(_RUN_TIMES_SECONDS)
