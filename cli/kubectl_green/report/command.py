"""`kubectl green report`: its flags, and the query that they make."""

from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from green_api import names
from green_api.errors import SetupError
from kubectl_green import options
from kubectl_green.options import Target, namespace_option, option

if TYPE_CHECKING:
    from kubectl_green.cluster import Cluster


class By(StrEnum):
    NAMESPACE = "namespace"
    WORKLOAD = "workload"
    TEAM = "team"
    DAY = "day"


class Output(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"
    YAML = "yaml"


@dataclass(frozen=True)
class Query:
    """What is asked for. The first and last days are included, and are in UTC."""

    by: By
    first: date | None = None
    last: date | None = None
    namespace: str | None = None

    def __post_init__(self) -> None:
        if self.first and self.last and self.first > self.last:
            raise SetupError(f"--from {self.first} is after --to {self.last}; swap them")

    def overlaps(self, first: date, last: date) -> bool:
        return first <= (self.last or date.max) and (self.first or date.min) <= last


def _parse_day(flag: str, text: str | None) -> date | None:
    try:
        return None if text is None else date.fromisoformat(text)
    except ValueError:
        raise SetupError(f"{flag} {text!r} is not a date; write it as 2026-01-31") from None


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
        by,
        _parse_day("--from", first),
        _parse_day("--to", last),
        None if all_namespaces else namespace or None,
    )

    from kubectl_green.report.draw import FORMATS
    from kubectl_green.report.gather import gather

    async def answer(cluster: "Cluster") -> tuple[str, str | None]:
        found = await gather(cluster, query)
        return FORMATS[output](found), found.complaint

    text, complaint = Target(kubeconfig, context, scheduler_namespace, scheduler_name).run(answer)
    typer.echo(text)
    if complaint:
        raise SetupError(complaint)
