"""Claims that the API server accepts, and that are past the scheduler's limits or close to them."""

import json

import msgspec
import pytest

from e2e.device_steps import DRIVER, claiming_pod, request, resource_claim
from e2e.devices.steps import add_gpu_nodes
from e2e.kernel.needs import needs_kubernetes
from e2e.steps import node_of, place, until_refused
from green_api.kube import kinds

pytestmark = [pytest.mark.slow, needs_kubernetes("1.34", "device claims")]


async def test_neither_deep_parameters_nor_a_runaway_selector_keeps_another_pod_from_its_device(cluster):
    await add_gpu_nodes(cluster, nodes=1, gpus=2)
    numbers, path = list(range(25)), kinds.RESOURCE_CLAIMS.path(f"{cluster.namespace}/deep")
    runaway = f"{numbers}.all(x, {numbers}.all(y, {numbers}.all(z, true)))"
    deep = resource_claim("deep", config=[{"opaque": {"driver": DRIVER, "parameters": {"a": "DEEP"}}}])
    text = json.dumps(deep).replace('"DEEP"', "[" * 4000 + "]" * 4000)
    await cluster.plane.client.request("POST", path.removesuffix("/deep"), msgspec.Raw(text))
    await cluster.create(resource_claim("runaway", request(runaway)), resource_claim("plain"))
    await cluster.create(claiming_pod("deep", ["deep"]), claiming_pod("runaway", ["runaway"]))

    assert node_of(await place(cluster, claiming_pod("plain", ["plain"])))
    await until_refused(cluster, "deep", "Unsupported", saying="parameters of over 100 levels")
    await until_refused(cluster, "runaway", "SchedulerError", saying="Iteration budget exceeded")
    await cluster.plane.client.request("DELETE", path)
