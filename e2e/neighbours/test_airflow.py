"""Airflow's real KubernetesPodOperator, which deletes a pod that has no node after its own timeout."""

import json
import subprocess
import venv
from pathlib import Path

import pytest

from e2e.deferral_steps import (
    FOR_JOBS,
    HOUR,
    PATIENT,
    add_zone,
    bound_at,
    bring_window_near,
    clean_in,
    planned_start,
    until_planned,
    window_in,
)
from e2e.steps import name_of, until_bound
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.binaries import cache_folder
from green_sim.sandbox.manifests import RUN_FOR
from green_sim.sandbox.processes import until
from tests.manifests import carbon_policy

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

VERSION, PROVIDER = "3.4.1", "12.1.0"


@pytest.fixture(scope="module")
def program():
    """The Python of an environment of its own, as Airflow's requirements are not ours."""
    folder = cache_folder() / f"airflow-{VERSION}-kubernetes-{PROVIDER}"
    if not (complete := folder / ".complete").exists():
        venv.create(folder, clear=True, with_pip=True)
        packages = f"apache-airflow-core=={VERSION}", f"apache-airflow-providers-cncf-kubernetes=={PROVIDER}"
        subprocess.run([folder / "bin/pip", "install", "--quiet", "--no-compile", *packages], check=True)
        complete.touch()
    return folder / "bin/python"


@pytest.fixture
async def far(cluster):
    await add_zone(cluster, clean_in(window := window_in(HOUR)))
    return window


@pytest.fixture
def start_task(program, cluster, tmp_path):
    """Starts one try of the task. Gives its process, and the name of its pod."""

    async def start(annotations=(), attempt=1, **arguments):
        arguments |= {
            "namespace": cluster.namespace,
            "image": "simulated",
            "schedulername": names.SCHEDULER_NAME,
            "annotations": {RUN_FOR: "1s", **dict(annotations)},
            "config_file": str(cluster.plane.kubeconfig),
            "kubernetes_conn_id": None,
            "in_cluster": False,
            "get_logs": False,  # There is no container to have written any.
            "on_finish_action": "keep_pod",
        }
        command = [program, Path(__file__).with_name("airflow_task.py"), attempt, json.dumps(arguments)]
        task = cluster.plane.spawn("airflow", command, {"AIRFLOW_HOME": str(tmp_path)})

        async def its_pod():
            pods = await cluster.all(kinds.PODS, labelSelector=f"try_number={attempt}")
            return pods or task.check()

        [pod] = await cluster.until("Airflow to make its pod", its_pod, seconds=120)
        return task, name_of(pod)

    return start


async def status_of(task):
    await until("the task to end", lambda: not task.pid)
    print(task.log())  # shown beside a failure
    return await task.stop()


async def test_a_policy_delays_no_task(cluster, far, start_task):
    await cluster.configure(carbon_policy("batch", deferral=FOR_JOBS))

    task, name = await start_task()

    assert not planned_start(await until_bound(cluster, name))
    assert await status_of(task) == 0


async def test_an_annotated_task_runs_in_the_clean_hour(cluster, far, start_task):
    task, name = await start_task(PATIENT, schedule_timeout_seconds=5 * HOUR)
    await until_planned(cluster, name, far.start)

    near = await bring_window_near(cluster)

    assert bound_at(await until_bound(cluster, name)) in near
    assert await status_of(task) == 0


async def test_a_task_whose_timeout_is_too_short_succeeds_at_its_retry(cluster, far, start_task):
    task, _ = await start_task(PATIENT, schedule_timeout_seconds=5)
    assert await status_of(task) != 0
    assert "took too long to be scheduled" in task.log()

    retry, name = await start_task(PATIENT, attempt=2, schedule_timeout_seconds=5)

    assert await status_of(retry) == 0
    assert "Airflow" in (await cluster.until_recorded(name, "Finished"))["message"]
