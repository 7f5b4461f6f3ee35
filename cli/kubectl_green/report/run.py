"""From a query to the text that answers it."""

import time

from kubectl_green.cluster import Cluster
from kubectl_green.report.exports import as_csv, as_json, as_yaml
from kubectl_green.report.fetch import fetch_weeks
from kubectl_green.report.query import Output, Query
from kubectl_green.report.summary import summarize
from kubectl_green.report.table import as_table

_FORMATS = {Output.TABLE: as_table, Output.CSV: as_csv, Output.JSON: as_json, Output.YAML: as_yaml}


async def run(cluster: Cluster, query: Query, output: Output) -> str:
    weeks = await fetch_weeks(cluster.client, cluster.scheduler_namespace, cluster.scheduler_name, query)
    return _FORMATS[output](summarize(weeks, query, time.time()))
