"""The real kube-scheduler gives each CEL selector the verdict that the unit tests expect of us."""

import pytest

from e2e import device_steps as build
from e2e.differential.stage import Stage
from e2e.kernel.needs import needs_kubernetes
from green_api.kube import kinds
from green_sim.sandbox import manifests
from green_sim.sandbox.cluster import condition
from green_sim.sandbox.control_plane import control_plane, start_kube_scheduler
from green_sim.sandbox.processes import until
from tests.scheduler.selector_corpus import DEVICE, corpus

pytestmark = [pytest.mark.slow, needs_kubernetes("1.34", "device claims")]

_VERDICTS = {"Unschedulable": "false", "SchedulerError": "error"}


async def verdicts_of_kubernetes(expressions):
    """Every pod asks for the one device. With admin access they can all have it."""
    verdicts = dict.fromkeys(expressions)
    async with control_plane() as plane:
        stage = Stage(plane.client)
        await plane.kubectl("label", "namespace", "default", "resource.kubernetes.io/admin-access=true")
        node = manifests.node("n1", 1)
        node["status"]["capacity"]["pods"] = str(len(expressions))
        for item in (node, build.device_class(), build.resource_slice("n1", [DEVICE])):
            await stage.add(item)
        for number, expression in enumerate(expressions):
            claim = build.resource_claim(f"{number}", build.request(expression, adminAccess=True))
            pod = build.claiming_pod(f"{number}", [f"{number}"], cpus=0, schedulerName="default-scheduler")
            await plane.client.create(kinds.RESOURCE_CLAIMS, "default", claim)
            await plane.client.create(kinds.PODS, "default", pod)
        await start_kube_scheduler(plane)

        async def are_all_judged():
            async for pod in plane.client.items(kinds.PODS.path(), dict):
                said = condition(pod, "PodScheduled")
                verdict = "true" if said.get("status") == "True" else _VERDICTS.get(said.get("reason"))
                verdicts[expressions[int(pod["metadata"]["name"])]] = verdict
            return all(verdicts.values())

        await until("kube-scheduler to judge every selector", are_all_judged)
    return verdicts


async def test_the_corpus_has_the_verdicts_of_kubernetes():
    expected = corpus()

    assert await verdicts_of_kubernetes(list(expected)) == expected
