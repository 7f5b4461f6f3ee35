"""Unpinned, pinned and repinned at equal work done, on the hardware model and a virtual clock."""

import argparse
import math
import random
from typing import NamedTuple

from benchmarks.heat import trial
from green_agent.sensors.sensor import Smoother
from green_api.readings import Power, PowerZone
from green_sim.hardware.makes import INTEL
from green_sim.hardware.physics import Package
from tests.scheduler.builders import reading

WORK_SECONDS = 300  # for each job, alone on a core at full speed
_STEP_SECONDS = 0.5
_IDLE_SECONDS = 120
_AIR_CELSIUS = 24
_SHARED_CORE_SPEED = 1.25 / 2  # a second thread adds a quarter, as it does to the model's power


class Case(NamedTuple):
    title: str
    jobs: int
    poor_cores: int = 0
    kelvin: float = 0  # that those run above the others
    since: float = -math.inf


CASES = (
    Case("One job, even cooling", jobs=1),
    Case("Four jobs, even cooling", jobs=4),
    Case("Four jobs; two cores run 15 °C warmer", jobs=4, poor_cores=2, kelvin=15),
    Case("Four jobs; after a minute two cores run 20 °C warmer", jobs=4, poor_cores=2, kelvin=20, since=60),
    Case("Eight jobs; two cores run 15 °C warmer", jobs=8, poor_cores=2, kelvin=15),
)
# Linux gives a busy thread an idle core, whatever its temperature. How long it stays depends on what else
# runs, so both ends are shown. Each has the policy's `cores`, and the mean seconds between migrations.
MODES = {
    "unpinned, left in place": (trial.CORES["unpinned"], math.inf),
    "unpinned, migrating each second": (trial.CORES["unpinned"], 1),
    "pinned": (trial.CORES["pinned"], math.inf),
    "repinned": (trial.CORES["repinned"], math.inf),
}


class Model:
    """Samples are the model's truth. The engine sees only whole degrees, smoothed as the agent does."""

    def __init__(self, case, stay_seconds, seed):
        self.running = set()
        self._case, self._stay_seconds = case, stay_seconds
        self._random = random.Random(seed)
        self._poor = self._random.sample(range(INTEL.cores), case.poor_cores)
        self._package = Package(INTEL, _AIR_CELSIUS, {}, seed)
        self._celsius, self._busy = Smoother(), Smoother()
        self._seconds = -_IDLE_SECONDS
        self._cpu_of = {}
        self._left = [WORK_SECONDS] * case.jobs
        while self._seconds < 0:
            self.advance()
        self.running = set(range(case.jobs))

    def pin(self, job, cpus):
        [self._cpu_of[job]] = cpus

    def advance(self):
        self._balance()
        cores, busy = self._package.cores, [0.0 for _ in INTEL.cpus]
        in_use = [INTEL.core_of(cpu) for cpu in self._cpu_of.values()]
        for job, cpu in list(self._cpu_of.items()):
            core = INTEL.core_of(cpu)
            work = _STEP_SECONDS * cores[core].speed * (_SHARED_CORE_SPEED if in_use.count(core) > 1 else 1)
            busy[cpu] = min(self._left[job] / work, 1)
            self._left[job] -= work
            if self._left[job] <= 0:
                self.running.remove(job)
                del self._cpu_of[job]
        for core in self._poor:
            cores[core].hot_spot = self._case.kelvin * (self._seconds >= self._case.since)
        self._package.advance(_STEP_SECONDS, busy)
        self._seconds += _STEP_SECONDS
        self._celsius.add({number: round(core.celsius) for number, core in enumerate(cores)}, self._seconds)
        self._busy.add(dict(enumerate(busy)), self._seconds)

    def _balance(self):
        """A whole idle core comes before a busy core's second thread, and a migration costs nothing."""
        for job in sorted(self.running):
            if job not in self._cpu_of or self._random.random() < _STEP_SECONDS / self._stay_seconds:
                in_use = {INTEL.core_of(cpu) for cpu in self._cpu_of.values()}
                if idle := [core for core in range(INTEL.cores) if core not in in_use]:
                    self._cpu_of[job] = self._random.choice(idle)

    def sample(self):
        package = self._package
        throttles = sum(core.throttles for core in package.cores)
        return trial.Sample(self._seconds, package.celsius, package.fan_rpm, throttles, package.joules)

    def reading(self):
        power = Power(zones=(PowerZone("package-0", True, 0, self._package.watts),))
        celsius = list(self._celsius.values.values())
        return reading(trial.NODE, celsius, self._busy.values, INTEL.threads_per_core, power=power)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="how many runs each row is the mean of")
    seeds = range(max(parser.parse_args().seeds, 1))
    print(f"SIMULATED: {INTEL.description}, {INTEL.cores} cores. Each job does {WORK_SECONDS} s of work.")
    for case in CASES:
        print(f"\n{case.title} (simulated)\n\n{trial.HEADING}")
        for name, (cores, stay_seconds) in MODES.items():
            print(trial.row(name, [trial.run(Model(case, stay_seconds, seed), cores) for seed in seeds]))


if __name__ == "__main__":
    main()
