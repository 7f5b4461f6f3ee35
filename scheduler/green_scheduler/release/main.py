"""The `green-release` command."""

import argparse
import asyncio
import logging
import os
from http import HTTPStatus
from typing import Any

from green_api import names, program
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.kube.credentials import Credentials
from green_api.times import parse_duration
from green_scheduler.release.turn import PROGRAM, Turn

log = logging.getLogger(__name__)


class _Flags(program.Flags):
    """It serves nothing, and has one of two errands."""

    def __init__(self) -> None:
        super().__init__(PROGRAM, "Starts the pods that would be stranded without the scheduler.", port=0)
        self._switch("--rescue", "unless a replica holds the lease, start the pods that are overdue")
        self._switch("--uninstall", "start all our pods, and undo our gates, pins and scaling")
        self.add("--namespace", "NAME", "holds the lease and the cluster's policy", default=names.NAMESPACE)
        meaning = "a pod is overdue this long before its latest start"
        self.add("--lookahead", "DURATION", meaning, default="2m", parse=parse_duration)
        self.add("--timeout", "DURATION", "when to give up", default="4m", parse=parse_duration)

    def add(self, flag: str, *arguments: Any, **options: Any) -> None:
        if flag != "--listen":
            super().add(flag, *arguments, **options)

    def parse(self) -> argparse.Namespace:
        if (options := super().parse()).rescue == options.uninstall:
            self._parser.error("give either --rescue or --uninstall")
        return options

    def _switch(self, flag: str, meaning: str) -> None:
        variable = "GREEN_" + flag.removeprefix("--").upper()
        is_on = os.environ.get(variable, "").lower() in ("1", "true")
        self._parser.add_argument(flag, action="store_true", default=is_on, help=f"{meaning} (${variable})")


def main() -> None:
    options = _Flags().parse()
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
        from green_scheduler.release import errands
        from green_scheduler.release.view import viewing

        async with viewing(client, options.scheduler_name, options.namespace) as view:
            if options.uninstall:
                await errands.uninstall(view)
            else:
                await errands.rescue(view, options.namespace, options.lookahead)
