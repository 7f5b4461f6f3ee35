"""`kubectl green`. Each command imports what it needs when it runs, which keeps `--help` quick."""

import sys
from typing import Annotated

import typer

from green_api.errors import SetupError

app = typer.Typer(
    no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)


@app.callback()
def green() -> None:
    """Run Kubernetes pods where they add the least carbon and heat."""


@app.command()
def demo(
    keep: Annotated[
        bool, typer.Option("--keep", envvar="GREEN_KEEP", help="Leave the cluster up until Ctrl-C.")
    ] = False,
) -> None:
    """See the scheduler at work on a local cluster.

    The control plane, the scheduler and the agents are real; the hardware is simulated. It needs neither
    root nor Docker, and does not touch your own clusters. The first run downloads Kubernetes.
    """
    from kubectl_green.demo.run import run

    raise typer.Exit(run(keep))


def main() -> None:
    try:
        app(prog_name="kubectl green")
    except SetupError as error:
        sys.exit(f"kubectl green: {error}")
