"""Living with a workload's other replicas, and with a kubelet that has the last word."""

from collections import Counter

from e2e.steps import add_bare_nodes, node_of, place, until_all_bound
from green_api.kube import kinds
from green_sim.sandbox.manifests import REGION, fixed, grid_zone, manifest, node, pod, template


async def test_a_deployments_replicas_are_not_stacked_on_the_cleanest_node(cluster):
    regions = {"coal-1": "coal", "coal-2": "coal", "wind-1": "wind"}
    await add_bare_nodes(cluster, *(node(name, 32, labels={REGION: regions[name]}) for name in regions))
    await cluster.configure(grid_zone("coal", fixed(800)), grid_zone("wind", fixed(20)))
    labels = {"app": "web"}
    model = pod("web", labels=labels, restartPolicy="Always")
    spec = {"replicas": 6, "selector": {"matchLabels": labels}, "template": template(model)}

    await cluster.create(manifest("apps/v1", "Deployment", "web", spec=spec))

    replicas = Counter(map(node_of, await until_all_bound(cluster, 6)))
    assert replicas["wind-1"] == max(replicas.values()) <= 3


async def test_a_pod_that_its_kubelet_rejects_is_counted_once_and_its_record_says_so(cluster):
    async def reject(name, reason):
        await place(cluster, pod(name))
        await cluster.until_recorded(name)
        status = {"phase": "Failed", "reason": reason, "message": "Pod was rejected: Node didn't have enough"}
        await cluster.plane.client.patch(
            kinds.PODS, f"{cluster.namespace}/{name}", {"status": status}, "status"
        )

        def noted(record):
            return record["status"]["phase"] == "Finished" and reason in record["status"]["message"]

        await cluster.until_object(kinds.POD_CARBONS, name, "to note the rejection", noted)

    async def count():
        return await cluster.scheduler.metric("green_scheduler_kubelet_rejections_total", reason="OutOfcpu")

    await add_bare_nodes(cluster, node("n1", cpus=1))
    before = await count()

    await reject("loser", "OutOfcpu")
    edit = {"metadata": {"labels": {"seen": "again"}}}
    await cluster.plane.client.patch(kinds.PODS, f"{cluster.namespace}/loser", edit)
    await reject("later", "OutOfmemory")  # a watch keeps its order, so the edit has been seen

    assert await count() == before + 1
