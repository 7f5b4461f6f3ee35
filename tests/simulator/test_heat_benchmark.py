"""The heat comparison, on the model and against a modelled /sys."""

import os
import subprocess
import sys

import pytest

from benchmarks.heat import simulated, trial
from green_sim.hardware.machine import Machine
from green_sim.hardware.makes import AMD, CLOUD_VM, INTEL


def simulate(case, mode):
    cores, stay_seconds = simulated.MODES[mode]
    return trial.run(simulated.Model(case, stay_seconds, seed=0), cores)


def test_repinning_leaves_evenly_cooled_cores_alone():
    result = simulate(simulated.Case("", jobs=4), "repinned")
    assert (result.moves, result.throttles, result.seconds) == (0, 0, 300)


def test_throttled_work_takes_longer_and_a_move_wins_the_time_back():
    failing = simulated.Case("", jobs=4, poor_cores=4, kelvin=25, since=60)
    pinned, repinned = simulate(failing, "pinned"), simulate(failing, "repinned")
    assert pinned.seconds > repinned.seconds >= 300
    assert pinned.moves == 0 < repinned.moves


def compare_on(make, folder):
    roots = Machine(make, folder).roots
    flags = [
        f"--sys-root={roots['sys']}",
        f"--proc-root={roots['proc']}",
        "--seconds=0.1",
        "--rest=0",
        "--rounds=1",
    ]
    return subprocess.run(
        [sys.executable, "-m", "benchmarks.heat.real", *flags], capture_output=True, text=True
    )


@pytest.mark.skipif(len(os.sched_getaffinity(0) & set(range(8))) < 2, reason="needs two of the model's CPUs")
def test_the_real_comparison_gives_a_row_for_each_mode(tmp_path):
    done = compare_on(INTEL, tmp_path)
    assert [line.split()[1] for line in done.stdout.splitlines()[-3:]] == ["unpinned", "pinned", "repinned"]


@pytest.mark.parametrize("make", [AMD, CLOUD_VM])
def test_the_real_comparison_refuses_without_a_sensor_for_each_core(make, tmp_path):
    done = compare_on(make, tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "no temperature for each core" in done.stderr
