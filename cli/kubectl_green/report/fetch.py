"""Reads the totals from the cluster. No scheduler need be running."""

from datetime import date, timedelta
from http import HTTPStatus

from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_scheduler.core.controllers.accounting.totals import Week
from green_scheduler.operator.persistence.totals import weeks_store
from kubectl_green.report.query import Query


async def fetch_weeks(client: Client, namespace: str, scheduler_name: str, query: Query) -> list[Week]:
    """A report with a week left out would pass for a whole one, so one that cannot be read is an error."""
    store = weeks_store(client, namespace, scheduler_name)
    try:
        weeks = await store.load()
    except ApiError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            raise SetupError(f"you may not list configmaps in {namespace}; ask for a Role that can") from None
        raise SetupError(error.advice(kinds.CONFIG_MAPS)) from None
    for name, fault in sorted(store.unreadable.items()):
        if _may_matter(name, query):
            raise SetupError(
                f"cannot read the totals of the week of {name}: {fault}. "
                "Or leave that week out with --from and --to"
            )
    if not any(week.days for week in weeks.values()):
        raise SetupError(
            f"the scheduler {scheduler_name} has stored no totals in {namespace} yet; "
            "give it a minute with a node, or check --scheduler-name and --scheduler-namespace"
        )
    return list(weeks.values())


def _may_matter(week: str, query: Query) -> bool:
    try:
        monday = date.fromisoformat(week)
    except ValueError:
        return True
    return query.overlaps(monday, monday + timedelta(days=6))
