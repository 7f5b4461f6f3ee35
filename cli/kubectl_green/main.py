"""`kubectl green`. Each command imports what it needs when it runs, which keeps `--help` quick."""

import sys

import typer

from green_api.errors import SetupError
from kubectl_green.demo.command import demo
from kubectl_green.estimate.command import estimate
from kubectl_green.report.command import report
from kubectl_green.simulate.command import simulate

COMMANDS = (
    report,
    estimate,
    simulate,
    demo,
)

app = typer.Typer(
    help="Run Kubernetes pods where they add the least carbon and heat.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in COMMANDS:
    app.command()(command)


def main() -> None:
    try:
        app(prog_name="kubectl green")
    except SetupError as error:
        sys.exit(f"kubectl green: {error}")
