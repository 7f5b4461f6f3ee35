"""A real control plane to measure on, which can be put back to an earlier state."""

import asyncio
import contextlib
import json
import os
import platform
import shutil
import time

import aiohttp
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.scheduler import fleet
from green_sim.sandbox.binaries import KUBERNETES_VERSION
from green_sim.sandbox.cluster import kind_of
from green_sim.sandbox.control_plane import control_plane, start_scheduler
from green_sim.sandbox.processes import until

_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


@contextlib.asynccontextmanager
async def rig(node_count, agents_url=None):
    print(f"{node_count} nodes, Kubernetes {KUBERNETES_VERSION}, {os.cpu_count()} {platform.machine()} CPUs")
    async with control_plane(api_flags={"request-timeout": "10m"}) as plane:
        await plane.install()
        plane.controller_manager.kill()  # it would only compete for the CPUs
        await create(plane, fleet.configuration())
        await create(plane, fleet.nodes(node_count, agents_url))
        yield plane


async def create(plane, manifests):
    queue = iter(manifests)

    async def work():
        for manifest in queue:
            await plane.client.create(
                kind_of(manifest), "default" if manifest["kind"] in ("Pod", "ResourceClaim") else "", manifest
            )

    await asyncio.gather(*(work() for _ in range(16)))


async def ready_scheduler(plane, **flags):
    scheduler = await start_scheduler(plane, flags)
    began = time.monotonic()
    await until(
        "the scheduler to read the cluster",
        lambda: scheduler.process.check() or scheduler.get("/readyz"),
        600,
    )
    print(f"  ready after {time.monotonic() - began:.0f} s", flush=True)
    return scheduler


async def save(plane, name):
    """Leaves the control plane stopped."""
    plane.api_server.kill()
    await plane.etcd.stop()
    shutil.copytree(plane.folder / "etcd", plane.folder / f"etcd-{name}", dirs_exist_ok=True)


async def restore(plane, name):
    plane.api_server.kill()
    plane.etcd.kill()
    shutil.rmtree(plane.folder / "etcd")
    shutil.copytree(plane.folder / f"etcd-{name}", plane.folder / "etcd")
    plane.etcd.start()
    plane.api_server.start()
    await plane.until_served("/readyz")
    await until_idle(plane.api_server)


async def until_idle(process):
    """Until it has used under a tenth of a core for a second, or for two minutes."""
    used, deadline = -1, time.monotonic() + 120
    while (now := cpu_seconds(process)) - used > 0.1 and time.monotonic() < deadline:
        used = now
        await asyncio.sleep(1)


def cpu_seconds(process):
    times = psutil.Process(process.pid).cpu_times()
    return times.user + times.system


def peak_mib(process):
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


async def writes(plane, resources):
    """How many the API server has served."""
    text = (await plane.client.request("GET", "/metrics")).decode()
    counted = "".join(line for line in text.splitlines(True) if line.startswith("apiserver_request_total"))
    samples = (sample for family in text_string_to_metric_families(counted) for sample in family.samples)
    changing = ("POST", "PUT", "PATCH", "DELETE", "APPLY")
    return sum(s.value for s in samples if s.labels["verb"] in changing and s.labels["resource"] in resources)


@contextlib.asynccontextmanager
async def sightings(plane, kind, fields=""):
    """When each object first matched. Only metadata is watched, a form that neither scheduler shares."""
    seen = {}
    credentials = plane.client.credentials
    listed = json.loads(await plane.client.request("GET", kind.path(), params={"limit": "1"}))
    version = listed["metadata"]["resourceVersion"]

    async def follow(session):
        nonlocal version
        while True:
            params = {"watch": "true", "fieldSelector": fields, "resourceVersion": version}
            async with session.get(credentials.server + kind.path(), params=params) as response:
                async for line in response.content:
                    metadata = json.loads(line)["object"]["metadata"]
                    version = metadata["resourceVersion"]
                    seen.setdefault(metadata["name"], time.monotonic())

    connector = aiohttp.TCPConnector(ssl=credentials.identity.tls)
    options = {"headers": {"Accept": _METADATA_ONLY}, "timeout": aiohttp.ClientTimeout()}
    async with aiohttp.ClientSession(connector=connector, **options) as session, asyncio.TaskGroup() as tasks:
        following = tasks.create_task(follow(session))
        yield seen
        following.cancel()


class Targets:
    """Prints each figure beside its target, and remembers the misses."""

    def __init__(self):
        self.missed = []

    def check(self, what, value, *, least=None, most=None):
        met = value >= least if most is None else value <= most
        target = f"at least {least:g}" if most is None else f"at most {most:g}"
        print(f"  {what}: {value:.2f} ({target}){'' if met else '  MISSED'}", flush=True)
        if not met:
            self.missed.append(what)

    def exit_status(self):
        return f"missed: {'; '.join(self.missed)}" if self.missed else None
