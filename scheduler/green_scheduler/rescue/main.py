"""The `green-release` command, which the chart runs as a CronJob and as the hook of an uninstall."""

import argparse
import asyncio
import logging
from http import HTTPStatus

from green_api import names, program
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.kube.credentials import Credentials
from green_api.times import parse_duration
from green_scheduler.rescue.lease import PROGRAM, RescueLease

log = logging.getLogger(__name__)


def main() -> None:
    flags = program.Flags(PROGRAM, "Starts the pods that would be stranded without the scheduler.")
    flags.add_switch("--rescue", "unless a replica leads and works, start overdue pods and wake their nodes")
    flags.add_switch(
        "--uninstall", "start every waiting pod, wake every node, and undo gates, pins and scaling"
    )
    flags.add("--namespace", "NAME", "holds the lease and the cluster's policy", default=names.NAMESPACE)
    meaning = "a pod is overdue this long before its latest start"
    flags.add("--lookahead", "DURATION", meaning, default="2m", parse=parse_duration)
    flags.add("--timeout", "DURATION", "when to give up", default="4m", parse=parse_duration)
    if (options := flags.parse()).rescue == options.uninstall:
        flags.refuse("give either --rescue or --uninstall")
    program.run(PROGRAM, options.log_level, lambda: _within_time(options))


async def _within_time(options: argparse.Namespace) -> None:
    try:
        async with (
            Client(Credentials(options.kubeconfig), PROGRAM) as client,
            asyncio.timeout(options.timeout),
        ):
            await _run(RescueLease(client, options.namespace, options.scheduler_name), options)
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            raise SetupError(f"{error}; name the scheduler's with --namespace") from None
        raise SetupError(error.advice(kinds.LEASES)) from None
    except TimeoutError:
        raise SetupError(
            f"not done after {options.timeout:.0f} s; run it again, or raise --timeout"
        ) from None


async def _run(lease: RescueLease, options: argparse.Namespace) -> None:
    if options.uninstall:
        await lease.seize()
    elif await lease.is_alive() or not await lease.take():
        log.info("%s holds the lease, so there is nothing to do", lease.holder)
        return
    async with lease.held() as client:
        # The engine is imported only now, since nearly every rescue finds a leader and ends above.
        from green_scheduler.rescue import give_back
        from green_scheduler.rescue.placing import viewing

        async with viewing(client, options.scheduler_name, options.namespace) as view:
            if options.uninstall:
                await give_back.uninstall(view)
            else:
                await give_back.rescue(view, options.namespace, options.lookahead)
