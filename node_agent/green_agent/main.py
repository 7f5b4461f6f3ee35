"""`green-agent`: measures one node and its pods, and sets the pins and power limits that are asked for."""

import argparse
import asyncio
import gc
import logging
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import psutil
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest

from green_agent.actuators.limit_actuator import STOP_TIMEOUT_SECONDS, LimitActuator
from green_agent.actuators.record import Record
from green_agent.cluster import Cluster
from green_agent.files import Roots
from green_agent.hardware import Hardware, Sampler
from green_agent.meters import redfish
from green_agent.meters.ipmi import Ipmi
from green_agent.meters.meter import Meter
from green_agent.metrics import Metrics
from green_agent.pods import NodePods
from green_agent.sensors.cpus import CpuManager
from green_agent.sensors.hwmon import Acpi
from green_agent.sensors.pod_usage import PodUsage
from green_agent.sensors.sensor import Host, SensorThread
from green_agent.wanted import Lease
from green_api import names, program, times
from green_api.errors import SetupError

log = logging.getLogger(__name__)

_GC_OBJECTS = 10_000


def main() -> None:
    description = "Reads a node's hardware, pins its pods and sets its power limits."
    flags = program.Flags("green-agent", description, names.AGENT_PORT)
    flags.add("--node-name", "NAME", "the node that this agent runs on; required, except with --restore")
    flags.add("--sys-root", "DIR", "the host's /sys", default="/sys", parse=Path)
    flags.add("--proc-root", "DIR", "the host's /proc", default="/proc", parse=Path)
    flags.add("--cgroup-root", "DIR", "the host's cgroups", default="/sys/fs/cgroup", parse=Path)
    flags.add("--kubelet-root", "DIR", "the kubelet's state", default="/var/lib/kubelet", parse=Path)
    flags.add("--interval", "DURATION", "the time between samples", default="1s", parse=_interval)
    flags.add("--ipmi-device", "FILE", "the BMC's device", default="/dev/ipmi0", parse=Path)
    flags.add("--redfish-url", "URL", "the BMC; {node} stands for the node's name", parse=redfish.parse_url)
    flags.add("--redfish-credentials", "FILE", "holds USER:PASSWORD; {node} as above")
    flags.add("--redfish-ca", "FILE", "signs the BMC's certificate, else the system's do", parse=Path)
    flags.add("--redfish-tls", "MODE", "verify or insecure", default="verify", parse=_verifies)
    flags.add("--state-dir", "DIR", "holds the original settings; without it, no limit is set", parse=Path)
    meaning = "how long limits stand after the scheduler falls silent"
    flags.add("--scheduler-timeout", "DURATION", meaning, default="2m", parse=_interval)
    flags.add_switch("--restore", "restore the settings recorded in --state-dir, and exit")
    options = flags.parse()
    if options.restore and not options.state_dir:
        flags.refuse("--restore needs --state-dir")
    if not options.restore and not options.node_name:
        flags.refuse("the following arguments are required: --node-name")
    program.run("green-agent", options.log_level, lambda: (_restore if options.restore else _run)(options))


def _interval(text: str) -> float:
    if (seconds := times.parse_duration(text)) < 0.01:
        raise ValueError("expected 10ms or more")
    return seconds


def _verifies(text: str) -> bool:
    if text not in ("verify", "insecure"):
        raise ValueError("expected verify or insecure")
    return text == "verify"


def _bmc(options: argparse.Namespace) -> redfish.Bmc | None:
    """Returns this node's BMC. One DaemonSet serves every node, so the flags may contain `{node}`."""
    if not options.redfish_url:
        return None
    url = urlsplit(options.redfish_url.geturl().replace("{node}", options.node_name))
    file = (options.redfish_credentials or "").replace("{node}", options.node_name)
    return redfish.Bmc(url, Path(file) if file else None, options.redfish_ca, options.redfish_tls)


def _meters(options: argparse.Namespace, roots: Roots) -> list[Meter]:
    """Returns the meters in order of preference. A BMC is a slow computer, so it is polled less often."""
    return [
        Meter("redfish", redfish.Redfish(_bmc(options)).watts, interval=5),
        Meter("acpi", Acpi(roots).watts, interval=1),
        Meter("ipmi", Ipmi(roots, options.ipmi_device).watts, interval=5),
    ]


def _roots(options: argparse.Namespace) -> Roots:
    psutil.PROCFS_PATH = str(options.proc_root)
    return Roots(options.sys_root, options.proc_root, options.cgroup_root, options.kubelet_root)


async def _restore(options: argparse.Namespace) -> None:
    """Undoes the limits of an agent that is gone. It needs no cluster, and fails if any limit may remain."""
    if not options.state_dir.is_dir():
        raise SetupError(f"there is no folder {options.state_dir}; give the --state-dir that the agent had")
    roots = _roots(options)
    if not (record := Record(options.state_dir, roots.proc)).open():
        raise SetupError(record.faults()[0])
    hardware = Hardware(Host(roots, record=record))
    await SensorThread().refresh(hardware.sensors, STOP_TIMEOUT_SECONDS)  # They find the GPUs.
    actuators = [each for each in hardware.actuators if isinstance(each, LimitActuator)]
    recorded = sum(len(record.entries(each.name)) for each in actuators)
    if not all(await asyncio.gather(*(each.stop() for each in actuators))) or record.is_lost:
        faults = [*record.faults(), *(fault for each in actuators for fault in each.faults)]
        raise SetupError("; ".join(["limits may still be in force", *faults]))
    log.info("no limit of ours is in force; %d were recorded", recorded)


async def _run(options: argparse.Namespace) -> None:
    roots = _roots(options)
    pods = NodePods()
    cluster = Cluster(options.kubeconfig, options.node_name, pods)
    host = Host(
        roots,
        pods,
        options.scheduler_name,
        cluster.gpu_maintenance,
        record=Record(options.state_dir, roots.proc) if options.state_dir else None,
        lease=Lease(options.scheduler_timeout),
        node_limits=partial(cluster.node_limits, options.scheduler_name),
        claims=cluster.claims,
    )
    # Each sample makes and drops thousands of objects, in no cycles. `program.run` collects now and then.
    gc.set_threshold(_GC_OBJECTS)
    hardware = Hardware(host, _meters(options, roots))
    sampler = Sampler(options.node_name, options.interval, hardware, cluster)
    served = routes(sampler, Metrics(sampler, hardware), CpuManager(host).restart_reason, host.renew_lease)
    async with program.serving(options.listen, served), asyncio.TaskGroup() as tasks:
        log.info("serving the readings of %s on %s:%d", options.node_name, *options.listen)
        tasks.create_task(cluster.run())
        for actuator in hardware.actuators:
            tasks.create_task(actuator.run())
        for meter in hardware.meters:
            tasks.create_task(meter.run())
        threading.Thread(target=host[PodUsage].watch, name="cgroups", daemon=True).start()
        await cluster.node_checked.wait()
        await sampler.sample()
        await sampler.run()


def routes(
    sampler: Sampler,
    metrics: Metrics,
    restart_reason: Callable[[], str | None] = lambda: None,
    renew_lease: Callable[[], None] = lambda: None,
) -> list[web.RouteDef]:
    """Returns the HTTP routes. The agent is ready after its first sample. Earlier requests wait for it."""
    registry = CollectorRegistry()
    registry.register(metrics)
    ProcessCollector(registry=registry)

    async def readings(request: web.Request) -> web.Response:
        await sampler.has_sampled.wait()
        if fault := sampler.fault():
            return web.Response(status=503, text=f"{fault}\n")
        if names.KEEP_LIMITS in request.query_string.split("&"):
            renew_lease()
        return web.Response(body=msgspec.json.encode(sampler.latest), content_type="application/json")

    async def scrape(_: web.Request) -> web.Response:
        await sampler.has_sampled.wait()
        return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    return [
        web.get(names.READINGS_PATH, readings),
        web.get("/metrics", scrape),
        program.probe("/healthz", lambda: sampler.fault() or restart_reason()),
        program.probe("/readyz", lambda: None if sampler.has_sampled.is_set() else "no sample yet"),
    ]
