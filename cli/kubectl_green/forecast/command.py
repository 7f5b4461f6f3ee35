"""The flags of `kubectl green forecast`."""

from typing import Annotated

import typer

from green_api import names
from green_api.errors import SetupError
from kubectl_green import options
from kubectl_green.options import Format, Target, namespace_option, option


def forecast(
    zone: Annotated[list[str] | None, typer.Argument(help="A GridZone; else each.", metavar="[ZONE]")] = None,
    hours: Annotated[int, option("--hours", "How far ahead, up to 48.", "N")] = 24,
    output: options.Output = Format.TABLE,
    namespace: Annotated[str | None, namespace_option("forecast", "Ignored, as zones have none.")] = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    scheduler_namespace: options.SchedulerNamespace = names.NAMESPACE,
    scheduler_name: options.SchedulerName = names.SCHEDULER_NAME,
) -> None:
    """Plot the carbon intensity on which pods are planned."""
    name = options.parse_name(zone, "gridzones") if zone else None
    if not 1 <= hours <= 48:
        raise SetupError(f"--hours {hours} is not from 1 to 48")

    # Imported here, so that `--help` and the other commands do not wait for numpy.
    from kubectl_green.forecast.draw import draw
    from kubectl_green.forecast.gather import gather
    from kubectl_green.terminal import show

    target = Target(kubeconfig, context, scheduler_namespace, scheduler_name)
    show(target.run(lambda cluster: gather(cluster, name, hours)), output, draw)
