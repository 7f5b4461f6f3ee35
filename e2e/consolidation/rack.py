"""A cluster of bare metal for one test: light nodes whose power is the emulator's, under a witness."""

import asyncio
import contextlib
import re

from e2e.consolidation.emulator import front_for, sushy_emulator
from e2e.consolidation.witness import CPUS, PROTECTED, app_of, is_serving, marks_on, witnessed
from e2e.faults.proxy import proxy_for
from e2e.steps import name_of, node_of
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox import manifests
from green_sim.sandbox.cluster import Cluster, condition
from green_sim.sandbox.control_plane import (
    CONTROLLERS,
    SCHEDULER,
    control_plane,
    start_kube_scheduler,
    start_scheduler,
)
from green_sim.sandbox.nodes import Pace
from green_sim.sandbox.processes import until

POLICY = "pool"
THEIRS, OURS = "default-scheduler", names.SCHEDULER_NAME

_NAMES = [f"n{number:02}" for number in range(1, 25)]
_PACE = Pace(pod_start=0.7, pod_stop=0.7, boot=2, heartbeat=2)
_BOOT_TIME = "15s"  # The emulator takes up to 11 s over a request.
# A silent node is NotReady after 12 s, and its pods are deleted 2 s after its taint.
_CONTROLLER_FLAGS = {
    "controllers": f"{CONTROLLERS},nodelifecycle,taint-eviction-controller",
    "node-monitor-period": "1s",
    "node-monitor-grace-period": "12s",
    "node-eviction-rate": 10,
}
_API_FLAGS = {"default-not-ready-toleration-seconds": 2, "default-unreachable-toleration-seconds": 2}


def model(name, cpus, scheduler=THEIRS, *, on=None, protected=False, annotations=(), labels=(), **spec):
    """A pod. `on` is only a preference for that node, so it does not keep the pod there."""
    if on:
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}
        preferred = [{"weight": 100, "preference": term}]
        spec["affinity"] = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    labels = dict(labels) | {"app": name} | ({PROTECTED: "true"} if protected else {})
    return manifests.pod(name, cpus, dict(annotations), labels, schedulerName=scheduler, **spec)


def service(name, replicas, cpus, scheduler=THEIRS, kind="Deployment", **options):
    return manifests.deployment(model(name, cpus, scheduler, **options), replicas, kind)


def daemon_set(cpus=0.1):
    made = service("logs", 1, cpus, kind="DaemonSet")
    del made["spec"]["replicas"]
    return made


class Rack:
    def __init__(self, witness):
        self.witness = witness
        self.broken = set()  # the machines that get power, but do not boot
        self.cluster = self.emulator = self.front = self.proxy = None

    async def on_request(self, node, power):
        if power == "Off":
            await self.witness.shutdown_requested(node)

    async def on_change(self, node, power):
        self.cluster.hosts[node].switch(power == "On" and node not in self.broken)
        await self.witness.power_changed(node, power == "On")

    @property
    def off(self):
        """By the emulator."""
        return sorted(node for node, power in self.emulator.power.items() if power == "Off")

    async def add_nodes(self, count, labels=(), **spec):
        added = _NAMES[len(self.cluster.hosts) :][:count]
        for name in added:
            node = manifests.node(name, CPUS, labels=dict(labels)) | {"spec": spec}
            await self.cluster.add_light_node(node, _PACE)
        return added

    async def run(self, *objects):
        """Creates them one at a time, so that each finds the earlier ones placed."""
        for each in objects:
            await self.cluster.create(each)
            if each["kind"] == "PodDisruptionBudget":
                app = each["spec"]["selector"]["matchLabels"]["app"]
                await self.until(
                    "the witness to know the budget", lambda app=app: app in self.witness.budgets
                )
            else:
                wanted = len(self.cluster.hosts) if each["kind"] == "DaemonSet" else None
                await self.until_serving(name_of(each), wanted or each["spec"].get("replicas", 1))

    async def consolidate(self, bmc=None, **spec):
        """Creates the policy, by default with the emulator as its BMC. `power=None` leaves that out."""
        power = {"bootTime": _BOOT_TIME, "redfish": (bmc or self.emulator.bmc).redfish}
        spec = {
            key: value for key, value in ({"after": "2s", "power": power} | spec).items() if value is not None
        }
        await self.cluster.create(manifests.consolidation_policy(POLICY, **spec))

    async def change_policy(self, **spec):
        await self.cluster.plane.client.patch(kinds.CONSOLIDATION_POLICIES, POLICY, {"spec": spec})

    async def status(self):
        return (await self.cluster.get(kinds.CONSOLIDATION_POLICIES, POLICY) or {}).get("status", {})

    async def said(self):
        """By node, what the policy's status says of it."""
        states = (await self.status()).get("nodeStates", ())
        return {each["name"]: f"{each['state']}: {each['message']}" for each in states}

    async def until(self, what, probe, seconds=90):
        """Fails as soon as the witness has seen a fault."""

        async def checked():
            assert not self.witness.faults, self.witness.faults
            return await result if asyncio.iscoroutine(result := probe()) else result

        return await until(what, checked, seconds)

    async def until_serving(self, app, count):
        await self.until(f"{count} pods of {app} to serve", lambda: self.witness.serving(app) == count)

    async def until_tried(self, app, count):
        """Until their scheduler has bound that many pods, or has said that they fit nowhere."""

        def are_tried():
            pods = (pod for pod in self.witness.pods.values() if app_of(pod) == app)
            return sum(bool(condition(pod, "PodScheduled")) for pod in pods) == count

        await self.until(f"{count} pods of {app} to be tried", are_tried)

    async def until_said(self, node, pattern, seconds=90):
        async def matches():
            return re.search(pattern, text := (await self.said()).get(node, ""), re.IGNORECASE) and text

        return await self.until(f"the status to say of {node}: {pattern}", matches, seconds)

    async def until_ready_condition(self, status):
        async def has_it():
            ready = condition({"status": await self.status()}, "Ready")
            return ready.get("status") == status and ready

        return await self.until(f"the policy to be Ready={status}", has_it)

    async def until_at_rest(self, off, seconds=90):
        """Until at least that many nodes are off, none is on its way, and the status agrees. Returns them."""

        async def rests():
            witness = self.witness
            is_still = witness.in_state(None, "Off") == sorted(witness.nodes)
            if not (is_still and len(self.off) >= off and witness.in_state("Off") == self.off):
                return None
            status = await self.status()
            return status.get("poweredOff") == len(self.off) and not status.get("unneeded") and self.off

        return await self.until(f"{off} nodes to be off, and the rest needed", rests, seconds)

    async def until_all_given_back(self):
        def is_as_before(node):
            is_ready = condition(node, "Ready").get("status") == "True"
            return is_ready and not marks_on(node) and not node["spec"].get("taints")

        await self.until(
            "every node to be on, Ready and unmarked",
            lambda: not self.off and all(map(is_as_before, self.witness.nodes.values())),
        )

    def nodes_of(self, app):
        pods = self.witness.pods.values()
        return {node_of(pod) for pod in pods if app_of(pod) == app and is_serving(pod)}

    async def replace_scheduler(self):
        """After a kill. It is certainly dead, so its successor need not wait for its lease to run out."""
        await self.cluster.plane.client.delete(kinds.LEASES, f"{names.NAMESPACE}/")
        self.cluster.scheduler.process.start()


@contextlib.asynccontextmanager
async def bare_metal(*, proxied=False):
    """With `proxied`, the scheduler reaches the API server through `rack.proxy`."""
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        plane = await enter(control_plane(api_flags=_API_FLAGS, controller_flags=_CONTROLLER_FLAGS))
        await plane.install()
        rack, flags = Rack(await enter(witnessed(plane.client))), {}
        if proxied:
            rack.proxy = await enter(proxy_for(plane))
            direct = await plane.token_kubeconfig(names.NAMESPACE, SCHEDULER)
            flags["kubeconfig"] = rack.proxy.reroute(direct, plane.folder / "proxied.kubeconfig")
        scheduler = await start_scheduler(plane, flags)
        rack.cluster = await enter(Cluster(plane, scheduler))
        rack.emulator = await enter(sushy_emulator(plane, _NAMES, rack.on_request, rack.on_change))
        rack.front = await enter(front_for(rack.emulator))
        await rack.cluster.create(rack.emulator.bmc.secret)
        await start_kube_scheduler(plane)
        await scheduler.until_ready()
        try:
            yield rack
        finally:
            # pytest shows these beside a failure.
            print(
                log := scheduler.process.log(),
                rack.witness.faults,
                rack.witness.states,
                rack.emulator.requests,
                sep="\n",
            )
            print(await plane.kubectl("get", "pods,nodes", "--output=wide"))
            print(await rack.status())
        assert "Traceback" not in log
        assert not re.search("forbidden: (User|ValidatingAdmissionPolicy 'green)", log), "a right is missing"
        assert rack.emulator.bmc.password not in log
