"""The `green-scheduler` command."""

import argparse
import asyncio

from aiohttp import web

from green_api import names, program
from green_api.kube.client import Client
from green_api.kube.credentials import Credentials
from green_scheduler.operator import metrics, preflight
from green_scheduler.operator.inputs.agents import agent_session
from green_scheduler.operator.scheduler import Scheduler

_PROGRAM = "green-scheduler"


def main() -> None:
    flags = program.Flags(
        _PROGRAM, "Places pods where they add the least carbon and heat.", names.SCHEDULER_PORT
    )
    flags.add("--namespace", "NAME", "holds the cluster's policy and the agents", default=names.NAMESPACE)
    options = flags.parse()
    program.run(_PROGRAM, options.log_level, lambda: _serve(options))


async def _serve(options: argparse.Namespace) -> None:
    async with (
        Client(Credentials(options.kubeconfig), _PROGRAM) as client,
        agent_session() as agents,
        asyncio.TaskGroup() as tasks,
    ):
        scheduler = Scheduler(client, agents, tasks, options.scheduler_name, options.namespace)
        routes = [
            web.get("/metrics", metrics.scrape),
            program.probe("/healthz", lambda: scheduler.fault),
            program.probe("/readyz", lambda: None if scheduler.is_synced else "still reading the cluster"),
        ]
        async with program.serving(options.listen, routes):
            await preflight.check(client)
            await scheduler.run()
