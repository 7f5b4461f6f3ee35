"""The real `spark-submit`, and the real driver that makes executor pods. No executor runs."""

import pytest

from e2e.deferral_steps import (
    HOUR,
    PATIENT,
    add_zone,
    bound_at,
    bring_window_near,
    clean_in,
    forecast,
    starts_at_once,
    until_planned,
    window_in,
)
from e2e.steps import name_of, until_bound
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.binaries import install
from green_sim.sandbox.processes import LOOPBACK, until

pytestmark = pytest.mark.slow

VERSION = "4.1.2"


@pytest.fixture(scope="module")
async def program():
    return await install(f"spark-{VERSION}", [f"pyspark=={VERSION}", "openjdk=17"])


def spark_submit(program, cluster, mode, settings, *application):
    settings = settings | {
        "spark.kubernetes.namespace": cluster.namespace,
        "spark.kubernetes.container.image": "simulated",
        "spark.kubernetes.scheduler.name": names.SCHEDULER_NAME,
        "spark.local.dir": cluster.plane.folder,
    }
    command = [
        program / "bin/spark-submit",
        f"--master=k8s://{cluster.plane.url}",
        f"--deploy-mode={mode}",
        *(word for name, value in settings.items() for word in ("--conf", f"{name}={value}")),
        *application,
    ]
    environment = {
        "KUBECONFIG": str(cluster.plane.kubeconfig),
        "JAVA_HOME": str(program / "lib/jvm"),
        "PYSPARK_PYTHON": str(program / "bin/python"),
        "PYSPARK_DRIVER_PYTHON": str(program / "bin/python"),
        "SPARK_LOCAL_IP": LOOPBACK,
        "SPARK_LOCAL_HOSTNAME": "localhost",
    }
    return cluster.plane.spawn(f"spark-{mode}", command, environment)


async def test_the_driver_waits_for_the_clean_hour_and_its_executors_do_not(program, cluster, tmp_path):
    async def pods(role, count, process):
        async def exist():
            process.check()
            found = await cluster.all(kinds.PODS, labelSelector=f"spark-role={role}")
            return list(map(name_of, found)) if len(found) == count else None

        return await cluster.until(f"{count} {role} pods", exist, seconds=120)

    await add_zone(cluster, clean_in(far := window_in(HOUR)))
    # The executors are annotated too, as they would be by a pod template that both share.
    settings = {
        f"spark.kubernetes.{role}.annotation.{name}": value
        for role in ("driver", "executor")
        for name, value in PATIENT.items()
    }
    submit = spark_submit(program, cluster, "cluster", settings, "--name=report", "local:///report.py")
    [driver] = await pods("driver", 1, submit)
    await cluster.until("the driver's Service", lambda: cluster.all(kinds.SERVICES))
    await until_planned(cluster, driver, far.start)

    near = await bring_window_near(cluster)

    assert bound_at(await until_bound(cluster, driver)) in near
    # The driver's container would now run this. Its executors would find a cleaner hour if they could wait.
    await forecast(cluster, clean_in(window_in(HOUR)))
    (script := tmp_path / "report.py").write_text("import pyspark\npyspark.SparkContext().range(1).count()\n")
    inside = {
        "spark.kubernetes.driver.pod.name": driver,
        "spark.executor.instances": 2,
        "spark.ui.enabled": "false",
    }
    running = spark_submit(program, cluster, "client", settings | inside, script)
    for executor in await pods("executor", 2, running):
        await starts_at_once(cluster, executor, "the pod that owns it has started")
    running.kill()

    succeeded = {"status": {"phase": "Succeeded"}}
    await cluster.plane.client.patch(kinds.PODS, f"{cluster.namespace}/{driver}", succeeded, "status")
    await until("spark-submit to end", lambda: not submit.pid)
    assert await submit.stop() == 0
