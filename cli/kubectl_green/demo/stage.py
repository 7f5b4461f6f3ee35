"""Runs the demo: starts the sandbox, gives each scene a stage to play on, and cleans up however it ends."""

import asyncio
import logging
import shlex
import signal
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from rich.console import Console
from rich.text import Text

from green_api.errors import SetupError
from green_api.kube.client import ApiError
from green_sim.sandbox.bmc import stand_in_bmc
from green_sim.sandbox.cluster import Cluster, sandbox
from green_sim.sandbox.control_plane import executable, start_kube_scheduler
from green_sim.sandbox.processes import LOOPBACK
from kubectl_green import cluster as plugin
from kubectl_green.terminal import Cell, Page, progress

T = TypeVar("T")

_MAX_WIDTH = 100
_INDENT = 2
_HEAT_COLOURS = ((45, "cyan"), (60, "green"), (75, "yellow"))

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Screen:
    """Prints the demo: in colour on a terminal, and as plain text in a pipe."""

    def __init__(self) -> None:
        self._console = Console(highlight=False)
        self._console.width = (
            min(self._console.width, _MAX_WIDTH) if self._console.is_terminal else _MAX_WIDTH
        )

    def heading(self, title: str) -> None:
        self._console.print(f"\n{title}\n{'=' * len(title)}", style="bold green")

    def say(self, markup: str) -> None:
        page = Page(self._console.width)
        page.hanging("", Text.from_markup(markup))
        self._print([Text(), *page.lines])

    def verbatim(self, text: str, style: str = "") -> None:
        """Prints text without wrapping it, so that it can be copied."""
        self._print([Text(), *Text(text.rstrip(), style).split()], _INDENT)

    def command(self, line: str, output: str) -> None:
        self.verbatim(f"$ {line}", style="bold")
        self._print(Text(output.rstrip()).split(), _INDENT)

    def page(self, line: str, draw: Callable[[Page, T], None], answer: T) -> None:
        """Prints a command of the plugin, and the page that it shows."""
        self.verbatim(f"$ {line}", style="bold")
        page = Page(self._console.width - _INDENT)
        draw(page, answer)
        self._print(page.lines, _INDENT)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
        page = Page(self._console.width - _INDENT)
        page.table(header, rows)
        self._print([Text(), *page.lines], _INDENT)

    def _print(self, lines: Iterable[Text], indent: int = 0) -> None:
        for line in lines:
            self._console.print(Text(" " * indent if line else "") + line, soft_wrap=True)


def heat(celsius: float) -> Text:
    colour = next((colour for below, colour in _HEAT_COLOURS if celsius < below), "red")
    return Text(f"{celsius:.0f}", colour)


@dataclass(frozen=True)
class Stage:
    """What every scene is given."""

    cluster: Cluster
    screen: Screen

    @property
    def as_user(self) -> plugin.Cluster:
        """The cluster as the plugin's commands take it."""
        return plugin.Cluster(self.cluster.plane.client)

    async def kubectl(self, arguments: str) -> None:
        """Runs the real kubectl, and shows both the command and its output."""
        self.screen.command(f"kubectl {arguments}", await self.cluster.plane.kubectl(*arguments.split()))


def expect(holds: object, what: str) -> None:
    """Stops the demo if what it is about to say did not happen."""
    if not holds:
        raise SetupError(f"the demo expected {what}, and that did not happen; please report it as a bug")


Scene = Callable[[Stage], Awaitable[None]]


def run(scenes: Sequence[Scene], keep: bool) -> int:
    """Plays the scenes, and returns the exit status."""
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    logging.getLogger("green_sim").setLevel(logging.INFO)
    try:
        return asyncio.run(_until_signalled(scenes, keep))
    except ApiError as error:
        raise SetupError(f"the demo's API server failed a request: {error}") from None


async def _until_signalled(scenes: Sequence[Scene], keep: bool) -> int:
    tour = asyncio.create_task(_tour(scenes, Screen(), keep))
    received: list[int] = []

    def stop(number: int) -> None:
        received.append(number)
        tour.cancel()

    for number in _STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop, number)
    try:
        await tour
    except asyncio.CancelledError:
        return 128 + received[0]
    return 0


async def _tour(scenes: Sequence[Scene], screen: Screen, keep: bool) -> None:
    screen.heading("green-scheduler")
    screen.say(
        "Starting a real Kubernetes control plane on loopback, with the real scheduler and agents. "
        "[bold]The hardware is simulated[/]: temperatures and watts come from a model, the grid "
        "intensities are made up, and no container runs."
    )
    async with sandbox(partial(progress, after_seconds=0.5)) as cluster:
        stage = Stage(cluster, screen)
        for play in scenes:
            await play(stage)
        if keep:
            await _stay_up(stage)
    screen.heading("Done")
    screen.say("The cluster is gone." + ("" if keep else " To try pods of your own on it, add --keep."))


async def _stay_up(stage: Stage) -> None:
    # From here on a signal is the ordinary way to end.
    ended = asyncio.Event()
    for number in _STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, ended.set)

    plane, screen = stage.cluster.plane, stage.screen
    with progress("Starting kube-scheduler"):
        await start_kube_scheduler(plane)
    bmc = await stage.cluster.enter_async_context(stand_in_bmc(stage.cluster.hosts))
    screen.heading("Your turn")
    screen.say("The cluster and a stand-in BMC stay up until Ctrl-C. In another terminal:")
    screen.verbatim(
        f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}\n"
        f"alias kubectl={shlex.quote(str(plane.binaries['kubectl']))}\n"
        f'export PATH={shlex.quote(str(executable("kubectl-green").parent))}:"$PATH"\n'
        f"export BMC_URL={shlex.quote(bmc.url_template)} BMC_HOSTS={LOOPBACK}\n"
        f"export BMC_USER={bmc.username} BMC_PASSWORD={bmc.password}\n"
        "kubectl get green\n"
        "kubectl green top nodes\n"
        f"curl {stage.cluster.scheduler.url}/metrics\n"
        f"ls {shlex.quote(str(plane.folder))}/*.log"
    )
    await ended.wait()
