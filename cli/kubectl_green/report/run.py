"""From a query to the text that answers it."""

import time

from green_api.kube.client import Client
from green_api.kube.credentials import Credentials
from kubectl_green.report.exports import as_csv, as_json
from kubectl_green.report.fetch import fetch_weeks
from kubectl_green.report.query import Output, Query
from kubectl_green.report.summary import summarize
from kubectl_green.report.table import as_table

_FORMATS = {Output.TABLE: as_table, Output.CSV: as_csv, Output.JSON: as_json}


async def run(
    credentials: Credentials, scheduler_namespace: str, scheduler_name: str, query: Query, output: Output
) -> str:
    async with Client(credentials, "kubectl-green") as client:
        weeks = await fetch_weeks(client, scheduler_namespace, scheduler_name, query)
    return _FORMATS[output](summarize(weeks, query, time.time()))
