"""The flags of `kubectl green demo`."""

from typing import Annotated

import typer

from kubectl_green.options import option


def demo(
    keep: Annotated[bool, option("--keep", "Leave the cluster up until Ctrl-C.")] = False,
) -> None:
    """See the scheduler at work on a local cluster.

    The control plane, the scheduler and the agents are real; the hardware is simulated. It needs neither
    root nor Docker, and does not touch your own clusters. The first run downloads Kubernetes.
    """
    from kubectl_green.demo.scenes import SCENES
    from kubectl_green.demo.stage import run

    raise typer.Exit(run(SCENES, keep))
