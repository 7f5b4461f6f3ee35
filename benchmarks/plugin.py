"""How soon `kubectl green --help` answers, and what the commands take on a large cluster.

The API server is real. The nodes are bare objects, whose agents accept a connection and never answer.
"""

import argparse
import asyncio
import os
import resource
import socket
import statistics
import subprocess
import sys
import time

from green_api.kube import kinds
from green_sim.sandbox import manifests
from green_sim.sandbox.control_plane import control_plane, executable
from green_sim.sandbox.processes import LOOPBACK

MAX_HELP_SECONDS = 0.3
RUNS = 21
AT_ONCE = 50


def timed(*words: str) -> tuple[float, float]:
    """Runs the plugin, and returns its wall and CPU seconds. Only the second holds on a busy machine."""

    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # An installed plugin has its bytecode cached.
    began, before = time.perf_counter(), used()
    ran = subprocess.run([executable("kubectl-green"), *words], env=env, capture_output=True, text=True)
    if not ran.stdout:
        sys.exit(ran.stderr)
    return time.perf_counter() - began, used() - before


async def on_a_large_cluster(count: int) -> None:
    async with control_plane() as plane:
        await plane.install()
        with socket.create_server((LOOPBACK, 0), backlog=1000) as mute:
            url = f"http://{LOOPBACK}:{mute.getsockname()[1]}"
            nodes = [manifests.node(f"n{number}", cpus=16, agent_url=url) for number in range(count)]
            for at in range(0, count, AT_ONCE):
                await asyncio.gather(
                    *(plane.client.create(kinds.NODES, "", each) for each in nodes[at : at + AT_ONCE])
                )
            for command in ("status", "top nodes", "doctor"):
                clock, cpu = await asyncio.to_thread(
                    timed, *command.split(), f"--kubeconfig={plane.kubeconfig}"
                )
                print(f"{command}, {count:,} nodes: {clock:.1f} s, and {cpu:.1f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="0 times only --help")
    nodes = parser.parse_args().nodes
    clock, cpu = map(statistics.median, zip(*(timed("--help") for _ in range(RUNS)), strict=True))
    is_met = clock <= MAX_HELP_SECONDS
    print(
        f"--help, median of {RUNS}: {clock:.3f} s, and {cpu:.3f} s of CPU, at load {os.getloadavg()[0]:.1f}; "
        f"the target of {MAX_HELP_SECONDS} s is {'met' if is_met else 'MISSED'}"
    )
    if nodes:
        asyncio.run(on_a_large_cluster(nodes))
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
