"""Runs one try of a KubernetesPodOperator, in Airflow's own environment.

Usage: airflow_task.py TRY ARGUMENTS, where ARGUMENTS is the operator's keywords as JSON. Airflow's scheduler
and database have no part in the pod, so a stand-in for the task instance gives the operator its context.
"""

import json
import sys
from types import SimpleNamespace

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator

task = KubernetesPodOperator(task_id="extract", **json.loads(sys.argv[2]))
instance = SimpleNamespace(
    dag_id="nightly",
    task_id=task.task_id,
    map_index=-1,
    try_number=int(sys.argv[1]),
    xcom_push=lambda **_: None,
)
task.execute({"ti": instance, "run_id": "scheduled", "dag": None, "task": task})
