"""Unpinned, pinned and repinned at equal work done, on this machine. Run it where nothing else is busy."""

import argparse
import math
import multiprocessing
import os
import sys
import time
from pathlib import Path
from statistics import fmean

from benchmarks.heat import trial
from green_agent.files import Roots
from green_agent.hardware import Hardware
from green_agent.sensors.cpus import Topology, Utilization
from green_agent.sensors.hwmon import Fans
from green_agent.sensors.rapl import Rapl
from green_agent.sensors.sensor import Host
from green_agent.sensors.temperature import ChipTemperatures
from green_agent.sensors.throttling import Throttling
from green_api.readings import Reading

_SAMPLE_SECONDS = 0.5
_CALIBRATION_TURNS = 20


def work(turns):
    for _ in range(turns):
        pow(3, 2**2048 - 1, 2**2048 + 1)


class Sensors:
    """Reads this machine with the agent's sensors, and writes nothing."""

    def __init__(self, sys_root, proc_root):
        self._hardware = Hardware(Host(Roots(sys_root, proc_root, Path(os.devnull), Path(os.devnull))))
        self._allowed = os.sched_getaffinity(0)

    def read(self):
        host = self._hardware.host
        for kind in (Topology, Utilization, Rapl, ChipTemperatures, Throttling, Fans):
            host[kind].update()
        reading = self._hardware.report(Reading(trial.NODE, "", "", power=host[Rapl].value))
        for cpu in reading.cpus:
            cpu.pinnable = cpu.pinnable and cpu.id in self._allowed
        return reading

    def rest(self, seconds):
        for _ in range(round(seconds / _SAMPLE_SECONDS)):
            time.sleep(_SAMPLE_SECONDS)
            self.read()


class ThisMachine:
    def __init__(self, sensors, jobs, turns):
        self.running = set(range(jobs))
        self._sensors = sensors
        self._reading = sensors.read()
        self._children = [
            multiprocessing.Process(target=work, args=(turns,), daemon=True) for _ in range(jobs)
        ]
        for child in self._children:
            child.start()

    def pin(self, job, cpus):
        os.sched_setaffinity(self._children[job].pid, cpus)

    def advance(self):
        time.sleep(_SAMPLE_SECONDS)
        self._reading = self._sensors.read()
        if any(child.exitcode for child in self._children):
            sys.exit("a job was killed, so the runs no longer do equal work")
        self.running = {job for job in self.running if self._children[job].is_alive()}

    def sample(self):
        cpus, power = self._reading.cpus, self._reading.power
        throttles = {cpu.siblings: cpu.core_throttles for cpu in cpus}.values()
        return trial.Sample(
            seconds=time.monotonic(),
            celsius=_of_known(max, [cpu.temperature_celsius for cpu in cpus]),
            rpm=_of_known(fmean, [fan.rpm or None for fan in self._reading.fans]),
            throttles=_of_known(sum, throttles),
            joules=_of_known(sum, [power and power.energy_joules]),
        )

    def reading(self):
        return self._reading


def _of_known(combine, values):
    known = [value for value in values if value is not None]
    return combine(known) if known else math.nan


def _turns_in(seconds):
    began = time.process_time()
    work(_CALIBRATION_TURNS)
    return math.ceil(seconds * _CALIBRATION_TURNS / (time.process_time() - began))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--jobs", type=int, default=1, help="busy single-threaded processes")
    parser.add_argument("--seconds", type=float, default=120, help="about how long each job's work takes")
    parser.add_argument("--rest", type=float, default=60, help="seconds to cool down before each run")
    parser.add_argument("--rounds", type=int, default=3, help="how many runs each row is the mean of")
    parser.add_argument("--sys-root", type=Path, default="/sys", help="stands for /sys")
    parser.add_argument("--proc-root", type=Path, default="/proc", help="stands for /proc")
    options = parser.parse_args()
    if min(options.jobs, options.seconds, options.rounds) <= 0:
        parser.error("--jobs, --seconds and --rounds must be above 0")

    sensors = Sensors(options.sys_root, options.proc_root)
    usable = [cpu for cpu in sensors.read().cpus if cpu.pinnable]
    if len({cpu.siblings for cpu in usable if cpu.temperature_scope == "core"}) < 2:
        return (
            f"{options.sys_root} shows no temperature for each core, so there is nothing to compare. "
            "This needs bare metal with the coretemp driver loaded, and at least two cores."
        )
    if options.jobs > len(usable):
        return f"--jobs is more than the {len(usable)} CPUs that this process may use"

    turns, modes = _turns_in(options.seconds), list(trial.CORES)
    results = {mode: [] for mode in modes}
    print(
        f"Read from {options.sys_root}. Jobs: {options.jobs}, each of {turns} turns. CPUs: {len(usable)}.\n"
    )
    for _ in range(options.rounds):
        for mode in modes:
            sensors.rest(options.rest)
            results[mode].append(trial.run(ThisMachine(sensors, options.jobs, turns), trial.CORES[mode]))
        modes.append(modes.pop(0))  # so that no mode always gets the coldest machine
    print(trial.HEADING, *(trial.row(mode, runs) for mode, runs in results.items()), sep="\n")
    return None


if __name__ == "__main__":
    sys.exit(main())
