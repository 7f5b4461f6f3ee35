"""From a query to the text that answers it."""

import time

from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.objects.others import Namespace
from green_scheduler.core.controllers.accounting.totals import Week
from kubectl_green.cluster import Cluster, ForbiddenError
from kubectl_green.report.exports import as_csv, as_json, as_yaml
from kubectl_green.report.fetch import fetch_weeks
from kubectl_green.report.query import Output, Query
from kubectl_green.report.summary import Report, summarize
from kubectl_green.report.table import as_table

_FORMATS = {Output.TABLE: as_table, Output.CSV: as_csv, Output.JSON: as_json, Output.YAML: as_yaml}


async def run(cluster: Cluster, query: Query, output: Output) -> tuple[str, str | None]:
    """Returns the text, and a complaint if it holds no figure, so that a script cannot take that for zero."""
    weeks = await fetch_weeks(cluster.client, cluster.scheduler_namespace, cluster.scheduler_name, query)
    report = summarize(weeks, query, time.time())
    is_unknown = report.total.energy_joules is None
    if query.namespace and not (report.lines or is_unknown):
        await _check_namespace(cluster, query.namespace, weeks)
    return _FORMATS[output](report), _complaint(report, weeks) if is_unknown else None


async def _check_namespace(cluster: Cluster, name: str, weeks: list[Week]) -> None:
    """A namespace with no totals has used nothing, but a mistyped name must not pass for one."""
    if any(group.namespace == name for week in weeks for day in week.days for group in day.rows):
        return
    try:
        exists = await cluster.get(kinds.NAMESPACES, Namespace, name) is not None
    except ForbiddenError as error:
        raise SetupError(f"{name} has no totals, and its name cannot be checked: {error}") from None
    if not exists:
        raise SetupError(f"there is no namespace {name}, nor are there totals for it; check -n")


def _complaint(report: Report, weeks: list[Week]) -> str:
    whose = f" for {report.query.namespace}" if report.query.namespace else ""
    days = sorted(day.date for week in weeks for day in week.days if day.rows)
    advice = f"those stored run from {days[0]} to {days[-1]}" if days else "give it a minute with a node"
    return f"there are no totals{whose} from {report.period.first} to {report.period.last}; {advice}"
