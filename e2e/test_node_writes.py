"""Consolidation's writes, one decision at a time, on a real API server and under the shipped rights."""

import asyncio
import contextlib
import gzip
import json

import msgspec
import pytest

from e2e.power_steps import marks_of
from green_api import names
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.kube.credentials import Credentials
from green_api.objects.pod import Pod
from green_api.resources.consolidation_policy import Power
from green_api.stored.nodes import NodeRecord
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.consolidation import Evict, Going, SetNodeRecord
from green_scheduler.operator.inputs.pools import PoolPolicies
from green_scheduler.operator.power.control import PowerControl
from green_scheduler.operator.power.driver import DriverContext, PowerError
from green_scheduler.operator.power.metal3 import Metal3Driver
from green_scheduler.operator.writers.events import Events
from green_scheduler.operator.writers.nodes import NodeWriter
from green_sim.sandbox import manifests
from tests.api.api_server import running
from tests.shared_data import shared_data


@pytest.fixture
async def client(plane):
    kubeconfig = await plane.token_kubeconfig(names.NAMESPACE, "green-scheduler")
    async with Client(Credentials(str(kubeconfig)), "test") as client:
        yield client


@contextlib.asynccontextmanager
async def writing(client):
    """Gives a writer, its engine, and a queue of what the engine is told."""
    engine, told = Engine(), asyncio.Queue()
    power = PowerControl(client, engine, told.put_nowait, names.NAMESPACE)
    events = Events(client, lambda *_: None, "test")
    writer = NodeWriter(client, engine, PoolPolicies(client, engine), power, events, told.put_nowait)
    async with running(writer.run()):
        yield writer, engine, told


async def running_pod(cluster, engine, *budgets):
    """A Ready pod that the engine knows, under budgets that allow so many disruptions each."""
    admin, key = cluster.plane.client, f"{cluster.namespace}/web"
    await cluster.create(manifests.pod("web", labels={"app": "web"}, nodeName="n1", schedulerName="nobody"))
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    engine.apply(
        msgspec.json.decode(await admin.patch(kinds.PODS, key, {"status": ready}, "status"), type=Pod)
    )
    for number, allowed in enumerate(budgets):
        spec = {"selector": {"matchLabels": {"app": "web"}}, "minAvailable": 1 - allowed}
        await cluster.create(manifests.manifest("policy/v1", "PodDisruptionBudget", f"b{number}", spec=spec))
        await cluster.until_object(
            kinds.DISRUPTION_BUDGETS, f"b{number}", "to count", lambda each: each["status"]["currentHealthy"]
        )
    return Evict(engine.pod(key), "n1", Going.UNNEEDED())


@pytest.mark.parametrize(
    ("budgets", "words"),
    [((0,), "The disruption budget b0 needs 1 healthy pods"), ((1, 1), "more than one PodDisruptionBudget")],
)
async def test_a_budgets_refusal_goes_back_to_the_engine(cluster, client, budgets, words):
    async with writing(client) as (writer, engine, told):
        writer.carry_out(await running_pod(cluster, engine, *budgets))

        assert words in (await told.get()).message
        assert "deletionTimestamp" not in (await cluster.get(kinds.PODS, "web"))["metadata"]


async def test_an_eviction_spares_a_new_pod_of_the_same_name(cluster, client):
    async with writing(client) as (writer, engine, told):
        of_the_old_pod = await running_pod(cluster, engine)
        await cluster.plane.client.delete(kinds.PODS, of_the_old_pod.pod.key, {"gracePeriodSeconds": 0})
        await running_pod(cluster, Engine())
        writer.carry_out(of_the_old_pod)

        assert "UID" in (await told.get()).message
        assert "deletionTimestamp" not in (await cluster.get(kinds.PODS, "web"))["metadata"]


async def test_a_throttled_eviction_is_sent_again_and_is_no_refusal(cluster, client, monkeypatch):
    send, throttled = client.request, [ApiError(429, "Too many requests, please try again later.")]

    async def request(*arguments, **options):
        if throttled:
            raise throttled.pop()
        return await send(*arguments, **options)

    monkeypatch.setattr(client, "request", request)
    async with writing(client) as (writer, engine, told):
        writer.carry_out(await running_pod(cluster, engine, 1))

        pod = await cluster.until_object(
            kinds.PODS, "web", "to be evicted", lambda pod: "deletionTimestamp" in pod["metadata"]
        )
        assert "EvictionByEvictionAPI" in json.dumps(pod["status"]["conditions"])
        assert told.empty()


async def test_a_record_changes_only_from_what_it_was_and_never_without_its_policy(cluster, client):
    await cluster.create(manifests.node("n1", 1))
    unneeded, draining = NodeRecord("Unneeded", "gone", 1), NodeRecord("Draining", "gone", 2)
    async with writing(client) as (writer, _, _):
        with pytest.raises(ApiError, match="not found"):
            await writer.set_record(SetNodeRecord("n1", None, unneeded, Going.EMPTY()))
        await writer.set_record(SetNodeRecord("n1", NodeRecord("Off"), draining, Going.EMPTY()))

        assert marks_of(await cluster.get(kinds.NODES, "n1")) == {}


async def test_a_record_that_is_forbidden_goes_back_to_the_engine(cluster):
    await cluster.create(manifests.node("n1", 1))
    kubeconfig = cluster.plane.certificate_kubeconfig("nobody", "")
    async with Client(Credentials(str(kubeconfig)), "test") as client, writing(client) as (writer, _, told):
        writer.carry_out(SetNodeRecord("n1", NodeRecord("Empty"), None, Going.EMPTY()))

        failed = await told.get()
        assert failed.node == "n1"
        assert "forbidden" in failed.message


# Metal3, on its real CRD.


@pytest.fixture(scope="module")
async def metal3_crd(shared_cluster):
    plane, crd = shared_cluster.plane, shared_data("crds/metal3-baremetalhosts.yaml.gz").read_bytes()
    await plane.kubectl("apply", "--server-side", "--filename=-", stdin=gzip.decompress(crd).decode())
    await plane.until_served(kinds.BARE_METAL_HOSTS.path())
    yield
    await plane.kubectl("delete", f"crd/{kinds.BARE_METAL_HOSTS}")


@pytest.fixture
def metal3(metal3_crd, cluster, client):
    """The driver, in a cluster with the nodes n1 and n2, and the settings for it."""
    driver = Metal3Driver(DriverContext(client, names.NAMESPACE, lambda: ["n1", "n2"]))
    return driver, Power.model_validate({"metal3": {"namespace": cluster.namespace}})


async def add_host(cluster, name, annotations=None, status=None, **spec):
    metadata, api = {"annotations": annotations or {}}, kinds.BARE_METAL_HOSTS
    await cluster.create(
        manifests.manifest(api.api_version, "BareMetalHost", name, metadata, spec={"online": True} | spec)
    )
    healthy = {"operationalStatus": "OK", "errorMessage": "", "errorCount": 0, "provisioningFailCount": 0}
    healthy |= {"poweredOn": True, "provisioning": {"ID": name, "state": "provisioned"}}
    await cluster.plane.client.patch(
        api, f"{cluster.namespace}/{name}", {"status": healthy | (status or {})}, "status"
    )


async def allow(_):
    pass


async def test_a_host_is_switched_and_an_order_that_was_not_carried_out_is_withdrawn(cluster, metal3):
    driver, power = metal3
    await add_host(cluster, "rack1-7", consumerRef={"name": "n1"})
    address = await driver.locate(power, "n1")

    assert await driver.switch(address, "Off", allow) == "On"
    assert (await cluster.get(kinds.BARE_METAL_HOSTS, "rack1-7"))["spec"]["online"] is False
    assert await driver.read(address) == "Changing"

    await driver.withdraw(address)
    assert await driver.read(address) == "On"


async def test_a_host_that_could_be_another_nodes_is_refused_until_it_is_annotated(cluster, metal3):
    driver, power = metal3
    await add_host(cluster, "n1", status={"hardware": {"hostname": "n2"}})
    await add_host(cluster, "spare", {names.HOST_OF_NODE: "n2"})

    with pytest.raises(PowerError, match="also fits n2"):
        await driver.locate(power, "n1")
    assert (await driver.locate(power, "n2")).location == f"{cluster.namespace}/spare"


@pytest.mark.parametrize(
    ("host", "words"),
    [
        ({"annotations": {"baremetalhost.metal3.io/detached": ""}}, "detached"),
        ({"disablePowerOff": True}, "disablePowerOff"),
        ({"status": {"errorType": "power management error", "errorMessage": "no route"}}, "no route"),
    ],
)
async def test_a_host_that_metal3_would_not_switch_stays_online(cluster, metal3, host, words):
    driver, power = metal3
    await add_host(cluster, "n1", **host)

    with pytest.raises(PowerError, match=words):
        await driver.switch(await driver.locate(power, "n1"), "Off", allow)
    assert (await cluster.get(kinds.BARE_METAL_HOSTS, "n1"))["spec"]["online"]


async def test_the_scheduler_may_change_nothing_of_a_host_but_its_power(cluster, metal3, client):
    await add_host(cluster, "n1")
    image, mark = {"image": {"url": "https://example.com/os"}}, {"annotations": {names.HOST_OF_NODE: "n2"}}

    for patch in ({"spec": image}, {"metadata": mark}):
        with pytest.raises(ApiError, match="ValidatingAdmissionPolicy"):
            await client.patch(kinds.BARE_METAL_HOSTS, f"{cluster.namespace}/n1", patch)
