"""`kubectl green simulate` on a year of jobs under `green`, and on ten times as many."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.replay.public import DAY, grid, pai_jobs
from benchmarks.scheduler.rig import Targets
from green_sim.replay.inputs.jobs_csv import write_workload
from green_sim.sandbox.programs import executable
from tests.shared_data import ROOT


def year_of(count):
    """The trace's sizes, arriving evenly."""
    sizes, origin = pai_jobs(), grid("DE").intensity.edges[0]
    for number in range(count):
        yield sizes[number % len(sizes)]._replace(
            name=f"job-{number}", submit=round(origin + 362 * DAY * number / count)
        )


def measured(count, folder):
    """Seconds on the clock, and the most MiB that all its processes held together."""
    with (workload := Path(folder, "jobs.csv")).open("w", newline="") as file:
        write_workload(year_of(count), file)
    inputs = f"--grid={ROOT}/grid/electricitymaps/DE-LU_2023_hourly.csv", f"--workload={workload}"
    command = executable("kubectl-green"), "simulate", *inputs, "--max-delay=24h", "--compare=green", "--json"
    began, before, most = time.monotonic(), os.times(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                most = max(most, sum(each.memory_info().rss for each in (process, *process.children(True))))
            time.sleep(0.25)
    if process.returncode:
        sys.exit("the replay failed")
    seconds, cpu = time.monotonic() - began, sum(os.times()[2:4]) - sum(before[2:4])
    print(
        f"{count:,} jobs: {seconds:.0f} s, {cpu:.0f} CPU seconds on {os.cpu_count()}, {most / 2**20:.0f} MiB"
    )
    return seconds, most / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--times", type=int, default=10, help="1 leaves out the second run")
    options, targets = parser.parse_args(), Targets()
    with tempfile.TemporaryDirectory() as folder:
        seconds, mib = measured(options.jobs, folder)
        targets.check("seconds", seconds, most=60)
        targets.check("MiB", mib, most=1024)
        if options.times > 1:
            longer, _ = measured(options.jobs * options.times, folder)
            targets.check("times as long", longer / seconds, most=1.2 * options.times)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
