"""What users expect of any scheduler: preemption, gangs, and replicas kept apart."""

from collections import Counter

from green_api.kube import kinds
from green_sim.sandbox.manifests import REGION, Manifest, manifest, pod, template
from kubectl_green.demo.stage import Stage, expect

_IN_VIRGINIA = {REGION: "virginia"}
_REPLICAS = 4


async def play(stage: Stage) -> None:
    stage.screen.heading("Nothing is lost")
    stage.screen.say("kube-scheduler's rules hold as they always did, and come before carbon.")
    await _preemption(stage)
    await _gang(stage)
    await _replicas(stage)


async def _preemption(stage: Stage) -> None:
    cluster = stage.cluster
    await cluster.create(
        manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=1000),
        pod("reindex", cpus=6, nodeSelector=_IN_VIRGINIA),
    )
    await cluster.until_recorded("reindex")
    await cluster.create(pod("failover", cpus=6, nodeSelector=_IN_VIRGINIA, priorityClassName="urgent"))
    await cluster.until_recorded("failover")
    await cluster.until_recorded("reindex", "Finished")
    expect(await cluster.get(kinds.PODS, "backup"), "the small pod beside the victim to be spared")
    stage.screen.say("Virginia is full, so an urgent pod evicts as little as it must.")
    await stage.kubectl("get podcarbon failover reindex backup")


async def _gang(stage: Stage) -> None:
    def member(name: str) -> Manifest:
        size = {"kueue.x-k8s.io/pod-group-total-count": "2"}
        return pod(name, cpus=2, annotations=size, labels={"kueue.x-k8s.io/pod-group-name": "mpi"})

    cluster = stage.cluster
    await cluster.create(member("mpi-0"))
    waiting = await cluster.until_recorded("mpi-0", "Pending")
    stage.screen.say("A gang starts whole or not at all. Alone, its first pod is told:")
    stage.screen.verbatim(waiting["message"])
    await cluster.create(member("mpi-1"))
    for name in ("mpi-0", "mpi-1"):
        await cluster.until_recorded(name)
    stage.screen.say("The second arrives, and both start.")
    await stage.kubectl("get podcarbon mpi-0 mpi-1")


async def _replicas(stage: Stage) -> None:
    cluster, labels = stage.cluster, {"app": "shop"}
    model = pod("shop", cpus=0.25, labels=labels, restartPolicy="Always")
    spec = {"replicas": _REPLICAS, "selector": {"matchLabels": labels}, "template": template(model)}
    await cluster.create(manifest("apps/v1", "Deployment", "shop", spec=spec))
    await cluster.until_object(
        kinds.DEPLOYMENTS,
        "shop",
        "to be ready",
        lambda found: found["status"].get("readyReplicas") == _REPLICAS,
    )
    nodes = Counter(
        each["spec"]["nodeName"] for each in await cluster.all(kinds.PODS, labelSelector="app=shop")
    )
    expect(max(nodes.values()) <= _REPLICAS / 2, f"the replicas to be spread, not {dict(nodes)}")
    stage.screen.say("However clean a node is, it gets no more than half of a Deployment's replicas.")
    stage.screen.table(("NODE", "REPLICAS"), ((node, str(count)) for node, count in sorted(nodes.items())))
