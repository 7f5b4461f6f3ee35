"""The `green-scheduler` command."""

import argparse

from aiohttp import web

from green_api import names, program
from green_api.defects import ContainedTaskGroup
from green_api.kube.client import Client
from green_api.kube.credentials import Credentials
from green_scheduler.operator.leader import preflight
from green_scheduler.operator.leader.elector import LeaderElector
from green_scheduler.operator.metrics import metrics
from green_scheduler.operator.webhook.server import Webhook
from green_scheduler.rescue.turn import is_release

_PROGRAM = "green-scheduler"


def main() -> None:
    flags = program.Flags(
        _PROGRAM, "Places pods where they add the least carbon and heat.", names.SCHEDULER_PORT
    )
    flags.add(
        "--namespace", "NAME", "holds the lease, the cluster's policy and the agents", default=names.NAMESPACE
    )
    flags.add(
        "--webhook-listen", "HOST:PORT", "where to serve the webhook, if at all", parse=program.Address.parse
    )
    options = flags.parse()
    program.run(_PROGRAM, options.log_level, lambda: _serve(options))


async def _serve(options: argparse.Namespace) -> None:
    name, namespace = options.scheduler_name, options.namespace
    async with Client(Credentials(options.kubeconfig), _PROGRAM) as client, ContainedTaskGroup() as tasks:
        replica = LeaderElector(client, name, namespace, options.listen)
        webhook = None
        if options.webhook_listen:
            webhook = Webhook(client, tasks, name, namespace, lambda: not is_release(replica.leader))

        def why_not_ready() -> str | None:
            return replica.why_not_ready() or (webhook.why_not_ready() if webhook else None)

        routes = [
            web.get("/metrics", metrics.scrape),
            program.probe("/healthz", replica.why_unhealthy),
            program.probe("/readyz", why_not_ready),
        ]
        async with program.serving(options.listen, routes):
            await preflight.check(client)
            if webhook:
                tasks.create_task(webhook.run(options.webhook_listen))
            await replica.run()
