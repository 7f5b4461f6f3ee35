"""Starts the sandbox, plays the scenes in order, and cleans up however it ends."""

import asyncio
import logging
import shlex
import signal

from green_api.errors import SetupError
from green_api.kube.client import ApiError
from green_sim.sandbox.cluster import sandbox
from green_sim.sandbox.kube_scheduler import start_kube_scheduler
from green_sim.sandbox.programs import executable
from kubectl_green.demo.scenes import cores, deferral, fleet, headroom, placement, receipts, replay, rules
from kubectl_green.demo.screen import Screen
from kubectl_green.demo.stage import Stage

SCENES = (
    fleet.play,
    placement.play,
    cores.play,
    headroom.play,
    deferral.play,
    receipts.play,
    rules.play,
    replay.play,
)

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run(keep: bool) -> int:
    """The exit status."""
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    logging.getLogger("green_sim").setLevel(logging.INFO)
    try:
        return asyncio.run(_until_signalled(keep))
    except ApiError as error:
        raise SetupError(f"the demo's API server failed a request: {error}") from None


async def _until_signalled(keep: bool) -> int:
    tour = asyncio.create_task(_tour(Screen(), keep))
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


async def _tour(screen: Screen, keep: bool) -> None:
    screen.heading("green-scheduler")
    screen.say(
        "Starting a real Kubernetes control plane on loopback, with the real scheduler and agents. "
        "[bold]The hardware is simulated[/]: temperatures and watts come from a model, the grid "
        "intensities are made up, and no container runs."
    )
    async with sandbox() as cluster:
        stage = Stage(cluster, screen)
        for play in SCENES:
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
    await start_kube_scheduler(plane)
    screen.heading("Your turn")
    screen.say("The cluster stays up until Ctrl-C. In another terminal:")
    screen.verbatim(
        f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}\n"
        f"alias kubectl={shlex.quote(str(plane.binaries['kubectl']))}\n"
        f'export PATH={shlex.quote(str(executable("kubectl-green").parent))}:"$PATH"\n'
        "kubectl get green\n"
        "kubectl green top nodes\n"
        f"curl {stage.cluster.scheduler.url}/metrics\n"
        f"ls {shlex.quote(str(plane.folder))}/*.log"
    )
    await ended.wait()
