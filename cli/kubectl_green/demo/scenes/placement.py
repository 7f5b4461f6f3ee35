"""Five pods, each with a reason to land somewhere else."""

from typing import NamedTuple

from green_api import names
from green_sim.sandbox.manifests import REGION, Manifest, pod
from kubectl_green.demo.stage import Stage, expect


class Request(NamedTuple):
    pod: Manifest
    asks: str
    lands_in: str


REQUESTS = (
    Request(pod("report", cpus=2), "2 CPUs, and nothing else", "paris-2"),
    Request(
        pod("encode", cpus=2, annotations={names.ARCHITECTURES: "amd64,arm64"}),
        "2 CPUs; its image also runs on Arm",
        "stockholm",
    ),
    Request(
        pod("payroll", cpus=4, nodeSelector={REGION: "frankfurt"}),
        "4 CPUs; must stay in Frankfurt",
        "frankfurt",
    ),
    Request(
        pod("backup", cpus=1, nodeSelector={REGION: "virginia"}), "1 CPU; must stay in Virginia", "virginia"
    ),
    Request(pod("web", cpus=0.5, restartPolicy="Always"), "half a CPU; a server that never ends", "paris"),
)


async def play(stage: Stage) -> None:
    cluster, screen = stage.cluster, stage.screen
    by_name = {request.pod["metadata"]["name"]: request for request in REQUESTS}
    screen.heading("Which node?")
    screen.say("Five pods set [bold]schedulerName: green[/].")
    screen.table(("POD", "ASKS FOR"), ((name, request.asks) for name, request in by_name.items()))

    reasons = {}
    for name, request in by_name.items():
        await cluster.create(request.pod)
        record = await cluster.until_recorded(name)
        expect(
            record["node"].startswith(request.lands_in), f"{name} in {request.lands_in}, not {record['node']}"
        )
        reasons[name] = record["message"]

    screen.say("Each gets a PodCarbon, which says where it went and why.")
    await stage.kubectl("get podcarbon")
    screen.table(("POD", "WHY (status.message)"), reasons.items())
