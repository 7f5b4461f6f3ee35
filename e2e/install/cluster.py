"""A cluster with a real kubelet and kube-scheduler, whose node has our images. Nothing of ours runs yet."""

import contextlib
import json

from e2e.install.images import REGISTRY
from e2e.kernel.kubelet.cluster import kubelet_cluster
from e2e.kernel.kubelet.image import IMAGE
from e2e.kernel.pods import IDLE
from e2e.steps import name_of
from green_api import cpusets, names
from green_api.kube import kinds
from green_sim.sandbox import manifests
from green_sim.sandbox.cluster import Cluster, condition
from green_sim.sandbox.control_plane import start_kube_scheduler
from green_sim.sandbox.processes import until
from tools.helm import find_helm

VALUES = {"image": {"registry": REGISTRY, "pullPolicy": "Never"}, "rescue": {"everyMinutes": 1}}


class RealCluster(Cluster):
    """Our scheduler is in pods here, so there is no process to watch while waiting."""

    def __init__(self, plane, machine):
        super().__init__(plane, scheduler=None)
        self.machine = machine

    async def until(self, what, look):
        return await until(what, look, seconds=180)

    async def ours(self, program):
        """Its pods."""
        selector = {"labelSelector": f"app.kubernetes.io/name={program}"}
        listed = await self.plane.client.request("GET", kinds.PODS.path(), params=selector)
        return json.loads(listed)["items"]

    async def kubectl(self, *arguments, **options):
        """In our own namespace."""
        return await self.plane.kubectl("--namespace", names.NAMESPACE, *arguments, **options)

    async def until_ready_to_pin(self):
        async def heard():
            replicas, agents = await self.ours("green-scheduler"), await self.ours("green-agent")
            if [condition(pod, "Ready").get("status") for pod in replicas + agents] != ["True"] * 3:
                return False
            metrics = [await self.proxied(pod, 9740, "/metrics") for pod in replicas]
            return any('green_scheduler_agents{state="ok"} 1' in text for text in metrics)

        await self.until("two ready replicas, of which one has heard from the agent", heard)

    async def proxied(self, pod, port, path):
        key = f"{names.NAMESPACE}/{name_of(pod)}:{port}"
        return (await self.plane.client.request("GET", kinds.PODS.path(key, "proxy") + path)).decode()

    async def until_phase(self, name, phase):
        return await self.until_object(
            kinds.PODS, name, f"to be {phase}", lambda pod: pod["status"]["phase"] == phase
        )

    async def until_confined(self, name, cpus):
        """By the kernel's word, from inside the pod."""

        async def confined():
            line = await self.run_in(name, "grep Cpus_allowed_list /proc/1/status")
            return cpusets.parse(line.split()[1]) == cpus

        await self.until(f"{name} to run on CPUs {cpusets.format_cpus(cpus)}", confined)

    async def run_in(self, name, script):
        return await self.plane.kubectl("exec", name, "--", "busybox", "sh", "-c", script)

    async def freeze(self, pod):
        """It then gives up no lease, and ends only by SIGKILL."""
        cgroup = f"{self.machine.cpuset_root}/kubepods/*/pod{pod['metadata']['uid']}"
        await self.machine.run(f"kill -STOP $(cat {cgroup}/*/cgroup.procs)")


def real_pod(name, annotations=(), script=IDLE, **spec):
    resources = {"requests": {"cpu": "20m"}, "limits": {"cpu": "500m"}}
    container = {"name": "main", "image": IMAGE, "args": ["sh", "-c", script], "resources": resources}
    return manifests.pod(name, 0, dict(annotations), {"app": name}, containers=[container], **spec)


@contextlib.asynccontextmanager
async def real_cluster(archives):
    await find_helm()  # while there is still a network to download it from
    async with kubelet_cluster() as (plane, machine):
        for archive in archives:
            await machine.run(f"ctr --namespace k8s.io images import {archive}")
        await start_kube_scheduler(plane)
        yield RealCluster(plane, machine)
