"""Times `kubectl green simulate`: on its example, a GPU trace, a year of jobs, and ten times as many."""

import argparse
import compileall
import contextlib
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.replay.public import DAY, grid, pai_jobs
from benchmarks.scheduler.rig import Targets
from green_sim.replay.inputs.job_format import write_workload
from green_sim.sandbox.control_plane import executable
from tests.shared_data import ROOT

CHECKOUT = Path(__file__).parents[2]
SOURCES = ("api", "cli", "node_agent", "scheduler", "simulator")
GPU_FLEET = """
kind: PowerProfile
metadata: {name: gpu}
spec: {idleWatts: 300, peakWatts: 800, gpuIdleWatts: 50, gpuPeakWatts: 300}
---
kind: Node
metadata: {name: gpu}
status: {capacity: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}
count: 4
"""
GRID = f"--grid={ROOT}/grid/electricitymaps/DE-LU_2023_hourly.csv"


def year_of(count):
    """The trace's sizes, arriving evenly."""
    sizes, origin = pai_jobs(), grid("DE").intensity.edges[0]
    for number in range(count):
        yield sizes[number % len(sizes)]._replace(
            name=f"job-{number}", submit=round(origin + 362 * DAY * number / count)
        )


def measured(label, *flags, checkout=CHECKOUT):
    """Returns seconds on the clock, CPU seconds, and the most MiB that all its processes held together."""
    command = executable("kubectl-green"), "simulate", "--json", *flags
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(checkout / each) for each in SOURCES)}
    began, before, most = time.monotonic(), os.times(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, env=environment) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                most = max(most, sum(each.memory_info().rss for each in (process, *process.children(True))))
            time.sleep(0.25)
    if process.returncode:
        sys.exit("the replay failed")
    seconds, cpu = time.monotonic() - began, sum(os.times()[2:4]) - sum(before[2:4])
    print(f"{label}: {seconds:.1f} s, {cpu:.1f} CPU seconds on {os.cpu_count()}, {most / 2**20:.0f} MiB")
    return seconds, cpu, most / 2**20


def cpu_ratio(label, folder, commit, *flags):
    """The median of three pairs of runs. They take turns, since a shared machine's speed drifts."""
    earlier = folder / "earlier"
    earlier.mkdir(exist_ok=True)
    subprocess.run(["git", "archive", "--output", folder / "earlier.tar", commit], cwd=CHECKOUT, check=True)
    shutil.unpack_archive(folder / "earlier.tar", earlier)
    for checkout, source in itertools.product((CHECKOUT, earlier), SOURCES):
        compileall.compile_dir(checkout / source, quiet=1)
    return statistics.median(
        measured(label, *flags)[1] / measured(f"  at {commit}", *flags, checkout=earlier)[1] for _ in range(3)
    )


def example(targets, folder, options):
    ratio = cpu_ratio("the example, with its report", folder, options.against, f"--report={folder}/r.html")
    targets.check(f"CPU time for the example, against {options.against}", ratio, most=0.25)


def philly(targets, folder, options):
    (fleet := folder / "fleet.yaml").write_text(GPU_FLEET)
    flags = GRID, f"--workload={ROOT}/workloads/gpu/philly_103959.csv", f"--fleet={fleet}", "--max-delay=24h"
    label = "876 Philly jobs on 32 GPUs, with their report"
    ratio = cpu_ratio(label, folder, options.against, *flags, f"--report={folder}/r.html")
    targets.check(f"CPU time for Philly, against {options.against}", ratio, most=0.1)


def year(targets, folder, options):
    def run(count):
        with (workload := folder / "jobs.csv").open("w", newline="") as file:
            write_workload(list(year_of(count)), file)
        return measured(
            f"{count:,} jobs", GRID, f"--workload={workload}", "--max-delay=24h", "--compare=green"
        )

    seconds, _, mib = run(options.jobs)
    targets.check("seconds", seconds, most=60)
    targets.check("MiB", mib, most=1024)
    if options.times > 1:
        targets.check(
            "times as long", run(options.jobs * options.times)[0] / seconds, most=1.2 * options.times
        )


def main():
    parts = {"example": example, "philly": philly, "year": year}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--against", default="0d5282a", help="the commit to compare the first two parts with")
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--times", type=int, default=10, help="1 leaves out the second run of the year")
    options, targets = parser.parse_args(), Targets()
    with tempfile.TemporaryDirectory() as folder:
        for part in options.parts:
            parts[part](targets, Path(folder), options)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
