"""`green-agent`: reads one node's hardware, and holds its pods to the CPUs that the scheduler chose."""

import argparse
import asyncio
import gc
import logging
from pathlib import Path

from green_agent.cluster import Cluster
from green_agent.hardware import Hardware
from green_agent.metrics import Metrics
from green_agent.pinning.pinner import Pinner
from green_agent.pods import NodePods
from green_agent.roots import Roots
from green_agent.routes import routes
from green_agent.sampler import Sampler
from green_api import names, program, times

log = logging.getLogger(__name__)


def main() -> None:
    flags = program.Flags("green-agent", "Reads a node's hardware and pins its pods.", names.AGENT_PORT)
    flags.add("--node-name", "NAME", "the node that this agent runs on", required=True)
    flags.add("--sys-root", "DIR", "the host's /sys", default="/sys", parse=Path)
    flags.add("--proc-root", "DIR", "the host's /proc", default="/proc", parse=Path)
    flags.add("--cgroup-root", "DIR", "the host's cgroups", default="/sys/fs/cgroup", parse=Path)
    flags.add("--kubelet-root", "DIR", "the kubelet's state", default="/var/lib/kubelet", parse=Path)
    flags.add("--interval", "DURATION", "the time between samples", default="1s", parse=_interval)
    options = flags.parse()
    program.run("green-agent", options.log_level, lambda: _run(options))


def _interval(text: str) -> float:
    if (seconds := times.parse_duration(text)) < 0.01:
        raise ValueError("expected 10ms or more")
    return seconds


async def _run(options: argparse.Namespace) -> None:
    roots = Roots(options.sys_root, options.proc_root, options.cgroup_root, options.kubelet_root)
    pods = NodePods()
    cluster = Cluster(options.kubeconfig, options.node_name, pods)
    pinner = Pinner(roots, pods, options.scheduler_name)
    sampler = Sampler(options.node_name, options.interval, Hardware(roots, pods), pods, pinner, cluster)
    gc.freeze()  # The imported modules are most of the heap, and never become garbage.
    served = routes(sampler, Metrics(sampler, pinner, pods))
    async with program.serving(options.listen, served), asyncio.TaskGroup() as tasks:
        log.info("serving the readings of %s on %s:%d", options.node_name, *options.listen)
        tasks.create_task(cluster.run())
        tasks.create_task(pinner.run())
        await sampler.sample()
        await sampler.run()
