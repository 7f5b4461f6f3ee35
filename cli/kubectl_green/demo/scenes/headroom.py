"""A Job that is too big for the clean zone."""

from green_api.kube import kinds
from green_sim.sandbox.cluster import condition
from green_sim.sandbox.manifests import job, pod
from green_sim.sandbox.pods import RUN_FOR
from kubectl_green.demo.stage import Stage, expect

_JOB = "train"
_PODS = 7
_CPUS = 4


async def play(stage: Stage) -> None:
    cluster, screen = stage.cluster, stage.screen
    screen.heading("When the clean zone is full")
    screen.say(
        f"A Job runs {_PODS} pods of {_CPUS} CPUs at once. Carbon is a preference: Paris fills up to "
        "its headroom, and the rest run elsewhere rather than wait."
    )
    await cluster.create(job(pod(_JOB, _CPUS, {RUN_FOR: "3s"}), _PODS))
    await cluster.until_object(kinds.JOBS, _JOB, "to complete", lambda found: condition(found, "Complete"))
    pods = await cluster.all(kinds.PODS, labelSelector=f"job-name={_JOB}")
    records = [await cluster.until_recorded(one["metadata"]["name"], "Finished") for one in pods]
    in_paris = sum(record["node"].startswith("paris") for record in records)
    expect(0 < in_paris < _PODS, f"the Job to overflow Paris, which took {in_paris} of its {_PODS} pods")

    screen.say(f"Paris took {in_paris}. The receipts stay for a day, even when the Job is gone.")
    await stage.kubectl(f"delete job {_JOB}")
    await stage.kubectl("get podcarbon --sort-by=.status.node")
