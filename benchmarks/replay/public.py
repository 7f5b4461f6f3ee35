"""The public grids and the trace that the replay's benchmarks share."""

import functools

from green_sim.replay import policies
from green_sim.replay.compare import compare
from green_sim.replay.inputs.workloads import read_grid, read_workload
from tests.shared_data import ROOT

HOUR, DAY = 3600, 86_400
ZONES = {
    "DE": "DE-LU",
    "GB": "GB",
    "CAISO": "US-CAL-CISO",
    "ERCOT": "US-TEX-ERCO",
    "PJM": "US-MIDA-PJM",
    "NSW": "AU-NSW",
    "ES": "ES",
}
OTHER_ZONES = {"Ontario": "CA-ON", "Norway": "NO", "Singapore": "SG", "India West": "IN-WE"}


@functools.cache
def grid(zone):
    """Electricity Maps' hourly life-cycle intensity in 2023."""
    return read_grid(
        next((ROOT / "grid/electricitymaps").glob(f"{(ZONES | OTHER_ZONES)[zone]}_2023_hourly.csv*"))
    )


@functools.cache
def pai_jobs(first_day=29, last_day=360):
    """The jobs of up to a day in GAIA's year of Alibaba PAI work, laid over 2023. Days count from 1."""
    origin = float(grid("DE").intensity.edges[0])
    jobs = read_workload(ROOT / "workloads/gaia/pai-100k.csv.gz", time_unit="h", start=origin).jobs
    return [
        job for job in jobs if job.duration <= DAY and first_day - 1 <= (job.submit - origin) / DAY < last_day
    ]


def figures(scenario, *compared):
    """Each is a policy, or the name of one."""
    compared = [policies.named(each) if isinstance(each, str) else each for each in compared]
    results = compare(scenario, compared).results
    return {result.policy.name: result.figures for result in results}


def row(label, values, digits=1):
    print(
        f"{label:<34}" + "".join(f"{v:>12}" if isinstance(v, str) else f"{v:>12.{digits}f}" for v in values),
        flush=True,
    )
