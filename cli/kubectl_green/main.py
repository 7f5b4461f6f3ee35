"""`kubectl green`. Each command imports what it needs when it runs, which keeps `--help` quick."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from green_api import names
from green_api.errors import SetupError
from kubectl_green.estimate.query import Format, Question
from kubectl_green.report.query import By, Output, Query, parse_day
from kubectl_green.simulate.options import Options

app = typer.Typer(
    no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)


def _option(flags: str, meaning: str, metavar: str | None = None, variable: str = "") -> Any:
    """Each has a variable, which is named for its first flag unless another is given."""
    variable = variable or "GREEN_" + flags.split()[0].removeprefix("--").replace("-", "_").upper()
    return typer.Option(*flags.split(), envvar=variable, help=meaning, metavar=metavar)


@app.callback()
def green() -> None:
    """Run Kubernetes pods where they add the least carbon and heat."""


@app.command()
def demo(
    keep: Annotated[bool, _option("--keep", "Leave the cluster up until Ctrl-C.")] = False,
) -> None:
    """See the scheduler at work on a local cluster.

    The control plane, the scheduler and the agents are real; the hardware is simulated. It needs neither
    root nor Docker, and does not touch your own clusters. The first run downloads Kubernetes.
    """
    from kubectl_green.demo.run import run

    raise typer.Exit(run(keep))


@app.command()
def report(
    by: Annotated[By, _option("--by", "What a row stands for.")] = By.NAMESPACE,
    first: Annotated[str | None, _option("--from", "The first day; else the oldest stored.", "DATE")] = None,
    last: Annotated[str | None, _option("--to", "The last day, included; else today.", "DATE")] = None,
    # To the scheduler, GREEN_NAMESPACE is its own.
    namespace: Annotated[
        str | None, _option("--namespace -n", "Only this one; else all.", "NAME", "GREEN_REPORT_NAMESPACE")
    ] = None,
    output: Annotated[Output, _option("--output -o", "The format.")] = Output.TABLE,
    kubeconfig: Annotated[str | None, _option("--kubeconfig", "Else as kubectl finds it.", "FILE")] = None,
    context: Annotated[str | None, _option("--context", "Else the current one.", "NAME")] = None,
    scheduler_namespace: Annotated[
        str, _option("--scheduler-namespace", "Where the totals are stored.", "NAME", "GREEN_NAMESPACE")
    ] = names.NAMESPACE,
    scheduler_name: Annotated[
        str, _option("--scheduler-name", "Whose totals to read.", "NAME")
    ] = names.SCHEDULER_NAME,
) -> None:
    """Sum the cluster's energy and carbon over a period.

    It covers the pods of every scheduler, and reads the stored totals, so ours need not be running. Days are
    in UTC, and are written as 2026-01-31.
    """
    query = Query(by, parse_day("--from", first), parse_day("--to", last), namespace or None)

    import asyncio
    import logging

    from green_api.kube.credentials import Credentials
    from kubectl_green.report.run import run

    logging.disable()  # what matters of it is raised as one line
    credentials = Credentials(kubeconfig, context)
    typer.echo(asyncio.run(run(credentials, scheduler_namespace, scheduler_name, query, output)))


@app.command()
def simulate(
    grid: Annotated[
        list[Path] | None, _option("--grid", "A zone's carbon intensity; repeat for more.", "[ZONE=]FILE")
    ] = None,
    workload: Annotated[Path | None, _option("--workload", "The jobs to replay.", "FILE")] = None,
    fleet: Annotated[Path | None, _option("--fleet", "The nodes; else unlimited room.", "FILE")] = None,
    max_delay: Annotated[
        str | None, _option("--max-delay", "For jobs that state none, such as 24h.", "DURATION")
    ] = None,
    forecast: Annotated[str, _option("--forecast", "learned, perfect or noisy:5%.", "KIND")] = "learned",
    seed: Annotated[int, _option("--seed", "For a noisy forecast.", "N")] = 0,
    compare: Annotated[
        str | None,
        _option(
            "--compare",
            "Names, and CarbonPolicy or CarbonAwareScaler files; else default,threshold,cask,green,oracle. "
            "There is also binpack, "
            "firstfit and each queue order: fcfs, backfill, sjf, ljf, minmin, drf.",
            "POLICY,...",
        ),
    ] = None,
    time_unit: Annotated[str | None, _option("--time-unit", "For a trace that states none.", "s|m|h")] = None,
    start: Annotated[
        str | None, _option("--start", "A relative trace's zero; else four weeks into the grid data.", "TIME")
    ] = None,
    resize_time: Annotated[
        str,
        _option(
            "--resize-time", "The work that a job loses when a scaler resizes or resumes it.", "DURATION"
        ),
    ] = "60s",
    as_json: Annotated[bool, _option("--json", "Print JSON in place of the table.")] = False,
    schedule_out: Annotated[Path | None, _option("--schedule-out", "Write POLICY.csv here.", "DIR")] = None,
    report: Annotated[Path | None, _option("--report", "Write a page with charts.", "FILE.html")] = None,
) -> None:
    """See what a workload would save, on past grid data.

    It replays the jobs through the scheduler's own engine under several policies, and needs no cluster. With
    no files it runs a small synthetic example.
    """
    from kubectl_green.simulate.run import run

    inputs = grid or [], workload, fleet, max_delay, forecast, seed, compare, time_unit, start, resize_time
    typer.echo(run(Options(*inputs, as_json, schedule_out, report)))


@app.command()
def estimate(
    grid: Annotated[
        list[Path] | None, _option("--grid", "Carbon intensity; else the GridZones' history.", "[ZONE=]FILE")
    ] = None,
    source: Annotated[
        str | None, _option("--source", "Or fetch it: neso, neso:REGION or energy-charts:COUNTRY.", "NAME")
    ] = None,
    source_url: Annotated[str | None, _option("--source-url", "A mirror of that source.", "URL")] = None,
    max_delay: Annotated[str, _option("--max-delay", "For work that states none.", "auto|DURATION")] = "auto",
    namespace: Annotated[
        str | None, _option("--namespace -n", "Only this one; else all.", "NAME", "GREEN_ESTIMATE_NAMESPACE")
    ] = None,
    output: Annotated[Format, _option("--output -o", "The format.")] = Format.TABLE,
    workload_out: Annotated[
        Path | None, _option("--workload-out", "Write the replayed runs.", "FILE")
    ] = None,
    fleet_out: Annotated[Path | None, _option("--fleet-out", "Write the nodes as a fleet.", "FILE")] = None,
    kubeconfig: Annotated[str | None, _option("--kubeconfig", "Else as kubectl finds it.", "FILE")] = None,
    context: Annotated[str | None, _option("--context", "Else the current one.", "NAME")] = None,
    scheduler_namespace: Annotated[
        str, _option("--scheduler-namespace", "Where history is stored.", "NAME", "GREEN_NAMESPACE")
    ] = names.NAMESPACE,
    scheduler_name: Annotated[
        str, _option("--scheduler-name", "Whose history to read.", "NAME")
    ] = names.SCHEDULER_NAME,
) -> None:
    """See what your cluster's batch work would save in a year.

    It replays the CronJobs, Jobs and finished pods on past grid data. It only reads the cluster, and needs
    nothing of ours installed.
    """
    grids, outs = (grid or (), source, source_url), (workload_out, fleet_out)
    question = Question(namespace or None, max_delay, *grids, *outs, scheduler_namespace, scheduler_name)

    import logging

    from green_api.kube.credentials import Credentials
    from kubectl_green.estimate.run import run

    logging.disable()  # what matters of it is raised as one line
    typer.echo(run(Credentials(kubeconfig, context), question, output))


def main() -> None:
    try:
        app(prog_name="kubectl green")
    except SetupError as error:
        sys.exit(f"kubectl green: {error}")
