"""Who holds a GPU through a ResourceClaim, against stand-ins for NVML and for the API server's answers."""

import json

import msgspec
import pytest

from green_agent.pods import Pod
from green_api.kube.client import ApiError
from tests import gpu_drivers as drivers
from tests.agent.test_gpu_sharing import answers, shares_of_420_joules  # noqa: F401
from tests.gpu_drivers import allocated, card, offer


class Api:
    def __init__(self, *objects):
        self.objects, self.requests, self.status = list(objects), 0, 404

    async def get(self, kind, key):
        self.requests += 1
        for each in self.objects:
            if key == "{namespace}/{name}".format(**each["metadata"]):
                return json.dumps(each).encode()
        raise ApiError(self.status, f"no {key}")

    async def items(self, path, model, **params):
        self.requests += 1
        for each in self.objects:
            if params["fieldSelector"] == f"spec.nodeName={each['spec'].get('nodeName')}":
                yield msgspec.convert(each, model)


def claiming(uid, claims, made=()):
    metadata = {"namespace": "default", "name": uid, "uid": uid}
    status = {"phase": "Running", "resourceClaimStatuses": made}
    return msgspec.convert({"metadata": metadata, "spec": {"resourceClaims": claims}, "status": status}, Pod)


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        pytest.param({"a": "one", "b": "two"}, {"a": 420}, id="exclusive"),
        pytest.param({"a": "one", "b": "one"}, {"a": 210, "b": 210}, id="a shared claim"),
        pytest.param({"a": "one", "b": "monitor"}, {"a": 420}, id="admin access"),
        pytest.param({"a": "nic"}, {"nobody": 420}, id="no GPU"),
    ],
)
async def test_a_card_s_energy_goes_to_the_pods_that_claimed_it(sampling, answers, claims, expected):  # noqa: F811
    api = Api(
        offer("n1", [card(1), card(2)]),
        allocated("one", "n1", "gpu-1"),
        allocated("two", "n1", "gpu-2"),
        allocated("monitor", "n1", "gpu-1", adminAccess=True),
        allocated("nic", "n1", "gpu-1", driver="dra.net"),
    )
    for uid, name in claims.items():
        sampling.pods.changed(claiming(uid, drivers.naming(name)))

    assert await sampling.claims.read(api)
    assert await shares_of_420_joules(sampling, answers) == expected


@pytest.mark.parametrize(
    ("driver", "device", "name"),
    [
        (drivers.NVIDIA, drivers.mig(0, "3g.20gb", 4), "MIG-4"),
        (drivers.AMD, drivers.amd_card(1, "0000:19:00.0"), "0000:19:00.0"),
        (drivers.AMD, drivers.amd_partition(2, "0000:19:00.0"), "renderD130"),
    ],
)
async def test_a_device_goes_by_the_name_that_its_sensor_gives_it(sampling, driver, device, name):
    api = Api(offer("n1", [device], driver), allocated("a-gpu", "n1", device["name"], driver=driver))
    made = [{"name": "gpu", "resourceClaimName": "a-gpu"}]
    sampling.pods.changed(claiming("a", drivers.from_templates("gpu"), made))

    await sampling.claims.read(api)
    assert sampling.claims.holders == {name: {"a"}}


async def test_a_claim_is_read_once_and_a_node_without_claims_asks_nothing(sampling, answers):  # noqa: F811
    api = Api(offer("n1", 2), allocated("one", "n1", "gpu-1"))
    await sampling.claims.read(api)
    assert api.requests == 0

    sampling.pods.changed(claiming("a", drivers.naming("one")))
    for _ in range(3):
        await sampling.claims.read(api)
    assert api.requests == 2


async def test_a_claim_that_cannot_be_read_is_reported_and_hides_no_other(sampling, answers):  # noqa: F811
    api = Api(offer("n1", 3), allocated("one", "n1", "gpu-1"))
    api.status = 403
    sampling.pods.changed(claiming("a", drivers.naming("one")))
    sampling.pods.changed(claiming("b", drivers.naming("late")))

    assert not await sampling.claims.read(api)
    reading = await sampling.read()
    assert (reading.gpus[0].pods, reading.sensors["gpuPods"]) == (("a",), "denied")
    assert "cannot tell which GPUs a pod has claimed" in reading.sensor_messages["gpuPods"]

    api.objects.append(allocated("late", "n1", "gpu-2"))
    assert await sampling.claims.read(api)
    assert (sampling.claims.holders, sampling.claims.fault) == ({"GPU-1": {"a"}, "GPU-2": {"b"}}, None)


async def test_a_pod_is_read_again_until_its_driver_has_published_the_device(sampling):
    api = Api(allocated("one", "n1", "gpu-1"))
    sampling.pods.changed(claiming("a", drivers.naming("one")))
    assert not await sampling.claims.read(api)

    api.objects.append(offer("n1", 2))
    assert await sampling.claims.read(api)
    assert sampling.claims.holders == {"GPU-1": {"a"}}
