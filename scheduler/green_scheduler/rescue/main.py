"""The `green-release` command."""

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
from green_scheduler.rescue.turn import PROGRAM, Turn

log = logging.getLogger(__name__)


def main() -> None:
    flags = program.Flags(PROGRAM, "Starts the pods that would be stranded without the scheduler.")
    flags.add_switch("--rescue", "unless a replica leads and works, start the pods that are overdue")
    flags.add_switch("--uninstall", "start all our pods, and undo our gates, pins and scaling")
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
            await _run(Turn(client, options.namespace, options.scheduler_name), options)
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            raise SetupError(f"{error}; name the scheduler's with --namespace") from None
        raise SetupError(error.advice(kinds.LEASES)) from None
    except TimeoutError:
        raise SetupError(
            f"not done after {options.timeout:.0f} s; run it again, or raise --timeout"
        ) from None


async def _run(turn: Turn, options: argparse.Namespace) -> None:
    if options.uninstall:
        await turn.seize()
    elif await turn.is_alive() or not await turn.take():
        log.info("%s holds the lease, so there is nothing to do", turn.holder)
        return
    async with turn.held() as client:
        # Not sooner, since nearly every rescue ends above.
        from green_scheduler.rescue import errands
        from green_scheduler.rescue.view import viewing

        async with viewing(client, options.scheduler_name, options.namespace) as view:
            if options.uninstall:
                await errands.uninstall(view)
            else:
                await errands.rescue(view, options.namespace, options.lookahead)
