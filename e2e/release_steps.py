"""Steps for tests of releases, in which the scheduler may be down."""

import asyncio
import json
import os
from typing import NamedTuple

from e2e.deferral_steps import submit, until_planned
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.control_plane import executable

LEASE = f"{names.NAMESPACE}/green-scheduler"


class Ran(NamedTuple):
    status: int
    output: str
    errors: str

    @property
    def pods(self):
        """From `-o json`, by name."""
        return {each["name"]: each for each in json.loads(self.output)["pods"]}

    @property
    def results(self):
        return {name: each["result"] for name, each in self.pods.items()}


async def run(program, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GREEN_")}
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        executable(program), *arguments, stdout=pipe, stderr=pipe, env=environment
    )
    output, errors = (text.decode() for text in await child.communicate())
    print(program, *arguments, "\n", output, errors)  # shown beside a failure
    assert "Traceback" not in errors
    return Ran(child.returncode, output, errors)


async def kubectl_release(cluster, *arguments, kubeconfig=None):
    flags = f"--kubeconfig={kubeconfig or cluster.plane.kubeconfig}", f"--namespace={cluster.namespace}"
    return await run("kubectl-green", "release", *flags, *arguments)


async def green_release(cluster, *arguments):
    """Under the shipped RBAC."""
    kubeconfig = await cluster.plane.token_kubeconfig(names.NAMESPACE, "green-scheduler")
    ran = await run("green-release", f"--kubeconfig={kubeconfig}", *arguments)
    assert ran.status == 0
    assert "forbidden" not in ran.errors
    return ran


async def all_pods(cluster):
    return {pod["metadata"]["name"]: pod for pod in await cluster.all(kinds.PODS)}


async def holder(cluster):
    return (await cluster.get(kinds.LEASES, LEASE))["spec"]["holderIdentity"]


async def bring_back_the_scheduler(cluster):
    """After a test that stopped it, or took its lease."""
    if not cluster.scheduler.process.pid or (await holder(cluster)).startswith("green-release"):
        cluster.scheduler.process.kill()
        await cluster.plane.client.delete(kinds.LEASES, f"{names.NAMESPACE}/")
        await cluster.scheduler.restart()


async def defer(cluster, *workloads):
    pods = await submit(cluster, *workloads)
    await asyncio.gather(*(until_planned(cluster, name) for name in pods))
    return pods
