"""The flags of `kubectl green pause` and `kubectl green resume`."""

from typing import Annotated

import typer

from green_api import names
from green_api.errors import SetupError
from green_api.times import parse_duration
from kubectl_green import options
from kubectl_green.options import Target, option

MAX_REASON_CHARACTERS = 1000
MAX_DAYS = 366


def pause(
    duration: Annotated[
        str | None, option("--for", "Resume by itself after this long, such as 2h.", "DURATION")
    ] = None,
    reason: Annotated[str | None, option("--reason", "Why, for whoever runs status.", "TEXT")] = None,
    output: options.Output = options.Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    scheduler_namespace: options.SchedulerNamespace = names.NAMESPACE,
    scheduler_name: options.SchedulerName = names.SCHEDULER_NAME,
) -> None:
    """Give back everything in every namespace, and hold nothing until resumed.

    Waiting pods start, pins are lifted, and scaled workloads return to their owners' sizes. New pods still
    get nodes. It works while the scheduler is down, and fails if anything is still held afterwards.
    """
    seconds = None if duration is None else _seconds(duration)
    if reason and len(reason) > MAX_REASON_CHARACTERS:
        raise SetupError(f"--reason may have at most {MAX_REASON_CHARACTERS:,} characters")

    from kubectl_green.pause import switch
    from kubectl_green.terminal import show

    target = Target(kubeconfig, context, scheduler_namespace, scheduler_name)
    answer = target.run(lambda cluster: switch.pause(cluster, seconds, reason), "Pausing")
    show(answer, output, switch.draw_paused)
    raise typer.Exit(int(bool(answer.still_held)))


def resume(
    output: options.Output = options.Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    scheduler_namespace: options.SchedulerNamespace = names.NAMESPACE,
    scheduler_name: options.SchedulerName = names.SCHEDULER_NAME,
) -> None:
    """End a pause. New pods may wait and be pinned again, and the scalers go back to work."""
    from kubectl_green.pause import switch
    from kubectl_green.terminal import show

    target = Target(kubeconfig, context, scheduler_namespace, scheduler_name)
    show(target.run(switch.resume, "Resuming"), output, switch.draw_resumed)


def _seconds(duration: str) -> float:
    try:
        seconds = parse_duration(duration)
    except ValueError as error:
        raise SetupError(f"--for {duration!r}: {error}") from None
    if not 1 <= seconds <= MAX_DAYS * 86400:
        raise SetupError(f"--for must be from 1s to {MAX_DAYS}d; leave it out to pause until you resume")
    return seconds
