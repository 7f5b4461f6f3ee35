"""One process of the scheduler: it leads while it holds the lease, and otherwise stands by."""

import asyncio
import gc
import hashlib
import logging
import os
import socket
import uuid
from pathlib import Path

from green_api.defects import DEFECTS, ContainedTaskGroup, keep_running
from green_api.kube.client import Client
from green_api.leader_report import LeaderReport
from green_api.program import Address
from green_scheduler.operator.inputs.agent_http import agent_session
from green_scheduler.operator.leader.client import LeaderClient
from green_scheduler.operator.leader.lease import Lease
from green_scheduler.operator.loop import Scheduler
from green_scheduler.operator.metrics import metrics
from green_scheduler.operator.metrics.health import Health
from green_scheduler.operator.writers.failures import BINDINGS, FAILURES

log = logging.getLogger(__name__)

# So many failing kinds of write are named on the Lease, which is written every two seconds.
_MAX_REPORTED = 30


class LeaderElector:
    """A standby keeps no view of the cluster, so a new leader never acts on a stale one."""

    def __init__(self, client: Client, name: str, namespace: str, listen: Address) -> None:
        self._client = client
        self._name = name
        self._namespace = namespace
        self._lease = Lease(client, namespace, f"{name}-scheduler", _identity(listen), self._report)
        self._scheduler: Scheduler | None = None
        self._health: Health | None = None
        metrics.STUCK.set_function(lambda: self._why_stuck() is not None)
        metrics.LEADING.set_function(lambda: self._lease.is_held)

    @property
    def leader(self) -> str | None:
        return self._lease.holder

    def why_unhealthy(self) -> str | None:
        if not (self._scheduler and self._health):
            return None
        if not self._scheduler.is_synced:
            return self._health.sync_fault()
        return self._scheduler.fault or (
            self._health.binding_fault() if self._health.restart_may_help else None
        )

    def why_not_ready(self) -> str | None:
        if self._scheduler:
            return None if self._scheduler.is_synced else "still reading the cluster"
        return None if self._lease.is_anothers else "still asking for the lease"

    async def run(self) -> None:
        try:
            while True:
                await self._lease.acquire()
                await self._lead()
                log.warning("another replica took the lease")
        finally:
            await self._lease.release()

    def _why_stuck(self) -> str | None:
        """Why this leader can bind, or lift gates, for nobody. The rescue then takes over."""
        if self._health is None:
            return None
        return self.why_unhealthy() or self._health.binding_fault() or self._health.gate_fault()

    def _report(self) -> LeaderReport:
        failing = sorted(
            FAILURES.current(), key=lambda each: (each.lane != BINDINGS, each.namespace, each.lane)
        )
        return LeaderReport(
            fault=self._why_stuck(),
            defect=DEFECTS.recent(),
            failing=tuple(failing[:_MAX_REPORTED]),
            more_failing=len(failing[_MAX_REPORTED:]),
        )

    async def _lead(self) -> None:
        async with LeaderClient(self._client.credentials, "green-scheduler", self._lease) as client:
            term = asyncio.create_task(self._schedule(client))
            keeping = asyncio.create_task(self._lease.keep())
            try:
                done, _ = await asyncio.wait((term, keeping), return_when=asyncio.FIRST_COMPLETED)
                done.pop().result()
            finally:
                keeping.cancel()
                # A Binding that lands after a successor's list could overcommit a node.
                if self._lease.is_held and not await client.finish():
                    self._lease.distrust()  # so it is left to run out
                term.cancel()
                await asyncio.wait((term, keeping))
                self._scheduler = self._health = None
                metrics.forget_the_cluster()
                gc.unfreeze()

    async def _schedule(self, client: LeaderClient) -> None:
        async with agent_session() as agents, ContainedTaskGroup() as tasks:
            self._health = Health(client, self._namespace)
            tasks.create_task(keep_running(self._health.check_bindings, self._health.check_gates))
            self._scheduler = Scheduler(client, agents, tasks, self._name, self._namespace)
            await self._scheduler.run()


def _identity(listen: Address) -> str:
    """The same after a restart in the same place, which then need not wait for its own lease to run out.

    That is safe because two living processes cannot listen on one address of one network namespace.
    """
    try:
        place = (
            Path("/proc/sys/kernel/random/boot_id").read_text(),
            os.readlink("/proc/self/ns/net"),
            listen,
        )
    except OSError:
        place = None
    unique = (
        hashlib.sha256(repr(place).encode()).hexdigest()[:32] if place and listen.port else uuid.uuid4().hex
    )
    return f"{socket.gethostname()}_{unique}"
