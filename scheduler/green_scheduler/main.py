"""The `green-scheduler` command."""

import argparse

from aiohttp import web

from green_api import names, program
from green_api.kube.client import Client
from green_api.kube.credentials import Credentials
from green_scheduler.operator import metrics, preflight
from green_scheduler.operator.replica import Replica

_PROGRAM = "green-scheduler"


def main() -> None:
    flags = program.Flags(
        _PROGRAM, "Places pods where they add the least carbon and heat.", names.SCHEDULER_PORT
    )
    flags.add(
        "--namespace", "NAME", "holds the lease, the cluster's policy and the agents", default=names.NAMESPACE
    )
    options = flags.parse()
    program.run(_PROGRAM, options.log_level, lambda: _serve(options))


async def _serve(options: argparse.Namespace) -> None:
    async with Client(Credentials(options.kubeconfig), _PROGRAM) as client:
        replica = Replica(client, options.scheduler_name, options.namespace, options.listen)
        routes = [
            web.get("/metrics", metrics.scrape),
            program.probe("/healthz", replica.why_unhealthy),
            program.probe("/readyz", replica.why_not_ready),
        ]
        async with program.serving(options.listen, routes):
            await preflight.check(client)
            await replica.run()
