"""Metal3, on its real CRD. Its operator needs Ironic, so a stand-in plays that part against the emulator."""

import asyncio
import contextlib
import gzip

import pytest

from e2e.consolidation.rack import daemon_set, service
from e2e.steps import name_of
from green_api.kube.kinds import Kind
from green_sim.sandbox.cluster import Cluster
from green_sim.sandbox.manifests import disruption_budget, manifest
from tests.shared_data import shared_data

pytestmark = pytest.mark.slow

HOSTS, NAMESPACE = Kind("metal3.io/v1alpha1", "baremetalhosts"), "metal3"
_HEALTHY = {"operationalStatus": "OK", "errorType": None, "errorMessage": "", "errorCount": 0}
_FAILED = {
    "operationalStatus": "error",
    "errorType": "power management error",
    "errorMessage": "the BMC does not answer",
    "errorCount": 1,
}


class StandInOperator:
    """Follows `manageHostPower` of Metal3's baremetal-operator.

    It first saves the power that it finds, which clears a power error. Then it asks for the power that
    `spec.online` wants. A host that is paused or detached is left alone.
    """

    def __init__(self, rack):
        self.failing = set()
        self._rack, self._hosts = rack, Cluster(rack.cluster.plane, rack.cluster.scheduler, NAMESPACE)

    async def enrol(self, node, annotations=(), **spec):
        metadata = {"annotations": dict(annotations)}
        await self._hosts.create(
            manifest(HOSTS.api_version, "BareMetalHost", node, metadata, spec={"online": True, **spec})
        )
        provisioned = {"provisioning": {"ID": node, "state": "provisioned"}, "provisioningFailCount": 0}
        await self._save(node, {**_HEALTHY, **provisioned, "poweredOn": True})

    async def online(self):
        return {name_of(host): host["spec"]["online"] for host in await self._hosts.all(HOSTS)}

    async def run(self):
        while True:
            for host in await self._hosts.all(HOSTS):
                if not any(
                    key.endswith(("/paused", "/detached")) for key in host["metadata"].get("annotations", ())
                ):
                    await self._manage_power(name_of(host), host["spec"]["online"], host["status"])
            await asyncio.sleep(0.5)

    async def _manage_power(self, node, online, status):
        emulator = self._rack.emulator
        is_on = emulator.power[node] == "On"
        is_changing = dict(emulator.requests).get(node, "On") != emulator.power[node]
        if is_on != status["poweredOn"]:
            await self._save(node, {**_HEALTHY, "poweredOn": is_on})
        elif is_on != online and node in self.failing:
            await self._save(node, _FAILED)
        elif is_on != online and not is_changing:
            await emulator.switch_by_hand(node, "On" if online else "GracefulShutdown")

    async def _save(self, node, status):
        await self._hosts.plane.client.patch(HOSTS, f"{NAMESPACE}/{node}", {"status": status}, "status")


@pytest.fixture
def crd():
    return gzip.decompress(shared_data("crds/metal3-baremetalhosts.yaml.gz").read_bytes()).decode()


@contextlib.asynccontextmanager
async def running(operator):
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(operator.run())
        yield
        task.cancel()


async def test_nodes_are_switched_through_their_hosts(crd, rack, report):
    plane, operator = rack.cluster.plane, StandInOperator(rack)
    await plane.kubectl("apply", "--server-side", "--filename=-", stdin=crd)
    await plane.kubectl("create", "namespace", NAMESPACE)
    await plane.until_served(HOSTS.path())
    *good, no_host, paused, never_off = await rack.add_nodes(6)
    for node in good:
        await operator.enrol(node)
    await operator.enrol(paused, {"baremetalhost.metal3.io/paused": ""})
    await operator.enrol(never_off, disablePowerOff=True)
    await rack.run(daemon_set(), service("web", 6, 2), disruption_budget("web", 5))

    async with running(operator):
        await rack.consolidate(power={"bootTime": "15s", "metal3": {"namespace": NAMESPACE}})

        for node, why in ((no_host, "BareMetalHost"), (paused, "paused"), (never_off, "disablePowerOff")):
            report(await rack.until_said(node, f"^Needed.*{why}"))
        assert await rack.until_at_rest(len(good)) == good
        assert await operator.online() == {**dict.fromkeys(good, False), paused: True, never_off: True}
        report(f"{len(good)} of 6 nodes are off, each with spec.online: false")

        # The first to be woken fails, and another takes the pod.
        operator.failing = set(good)
        await rack.cluster.create(service("big", 1, 7))
        [failing] = await rack.until("a node to be woken", lambda: rack.witness.in_state("Waking"))
        operator.failing = {failing}
        report(await rack.until_said(failing, _FAILED["errorMessage"]))
        await rack.until_serving("big", 1)
        [woken] = rack.nodes_of("big")
        assert woken in good
        assert (await operator.online())[woken]
