"""`kubectl green report`."""

from typing import Annotated

import typer

from green_api import names
from green_api.errors import SetupError
from kubectl_green import options
from kubectl_green.options import Target, namespace_option, option
from kubectl_green.report.query import By, Output, Query, parse_day


def report(
    by: Annotated[By, option("--by", "What a row stands for.")] = By.NAMESPACE,
    first: Annotated[str | None, option("--from", "The first day; else the oldest stored.", "DATE")] = None,
    last: Annotated[str | None, option("--to", "The last day, included; else today.", "DATE")] = None,
    namespace: Annotated[str | None, namespace_option("report", "Only this one; else all.")] = None,
    output: Annotated[Output, option("--output -o", "The format.")] = Output.TABLE,
    all_namespaces: options.AllNamespaces = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    scheduler_namespace: options.SchedulerNamespace = names.NAMESPACE,
    scheduler_name: options.SchedulerName = names.SCHEDULER_NAME,
) -> None:
    """Sum the cluster's energy and carbon over a period.

    It covers the pods of every scheduler, and reads the stored totals, so ours need not be running. Days are
    in UTC, and are written as 2026-01-31. For a period with no data the figures are unknown, and the exit
    status is 1.
    """
    query = Query(
        by, parse_day("--from", first), parse_day("--to", last), None if all_namespaces else namespace or None
    )

    from kubectl_green.report.run import run

    target = Target(kubeconfig, context, scheduler_namespace, scheduler_name)
    text, complaint = target.run(lambda cluster: run(cluster, query, output))
    typer.echo(text)
    if complaint:
        raise SetupError(complaint)
