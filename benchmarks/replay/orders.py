"""The queue orders on the machine of Bhutto et al. (2023), simulated, with the study's measures."""

import argparse

from benchmarks.replay.public import HOUR, grid, row
from green_sim.replay import policies
from green_sim.replay.compare import compare
from green_sim.replay.documents import Document
from green_sim.replay.fleet import read_fleet
from green_sim.replay.inputs.workloads import read_workload
from green_sim.replay.results import measures_of
from green_sim.replay.scenario import Scenario
from tests.shared_data import ROOT

ORDERS = ("firstfit", "fcfs", "backfill", "sjf", "ljf", "minmin", "drf")
NODE_CPUS, RACKS, PASS_SECONDS = 8, 9, 600
# The study gives the CPUs of each cluster and of each class, and the fastest clock. The rest is ours.
GIGAHERTZ = {"fast": 3.0, "middling": 2.6, "slow": 2.2}
NODES = {
    "a": {"fast": 20, "middling": 30, "slow": 30},
    "b": {"fast": 20, "middling": 30, "slow": 30},
    "c": {"fast": 20, "middling": 25, "slow": 30},
}
IDLE_WATTS, BUSY_WATTS_AT_3_GHZ = 80, 160


def machine():
    """Nodes of one class stand side by side, and are named in the order of their racks."""
    bodies = []
    for cluster, counts in NODES.items():
        makes = [make for make in reversed(GIGAHERTZ) for _ in range(counts[make])]
        for number, make in enumerate(makes):
            labels = {
                "topology.kubernetes.io/zone": cluster,
                "green-scheduler.io/rack": str(number * RACKS // len(makes)),
                "make": make,
            }
            metadata = {"name": f"{cluster}{number:02}", "labels": labels}
            status = {"capacity": {"cpu": NODE_CPUS}}
            bodies.append({"kind": "Node", "metadata": metadata, "status": status, "lowestFrequency": 0.5})
    for make, clock in GIGAHERTZ.items():
        spec = {
            "nodeSelector": {"matchLabels": {"make": make}},
            "idleWatts": IDLE_WATTS,
            "peakWatts": IDLE_WATTS + BUSY_WATTS_AT_3_GHZ * (clock / 3) ** 3,
            "performance": {"cpu": clock / GIGAHERTZ["middling"]},
        }
        bodies.append({"kind": "PowerProfile", "metadata": {"name": make}, "spec": spec})
    return read_fleet([Document("the machine", 0, body) for body in bodies], ["DE"])


def workload(count, load):
    """HPC2N's jobs, with their arrivals squeezed until they offer this load."""
    origin = float(grid("DE").intensity.edges[0])
    jobs = read_workload(ROOT / "workloads/swf/hpc2n.swf", start=origin).jobs[:count]
    cpus = NODE_CPUS * sum(sum(counts.values()) for counts in NODES.values())
    span = sum(job.cpus * job.pods * job.duration for job in jobs) / cpus / load
    first, squeeze = jobs[0].submit, span / (jobs[-1].submit - jobs[0].submit)
    return [job._replace(submit=round(origin + (job.submit - first) * squeeze)) for job in jobs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, help="take only the first so many")
    parser.add_argument("--load", type=float, default=1.0)
    parser.add_argument("--orders", nargs="+", choices=ORDERS, default=ORDERS)
    options = parser.parse_args()
    jobs = workload(options.jobs, options.load)
    scenario = Scenario({"DE": grid("DE")}, jobs, machine(), pass_interval=PASS_SECONDS)
    results = compare(scenario, list(map(policies.named, options.orders))).results
    measures = [measures_of(result.outcome, scenario) for result in results]
    row(f"{len(jobs):,} jobs", options.orders)
    row("NCC", [each.ncc for each in measures])
    row("NCR", [each.ncr for each in measures])
    row("OEC, kWh", [each.oec_kwh for each in measures], 0)
    row("ORT, 1,000 h", [each.ort_seconds / HOUR / 1000 for each in measures])
    for cluster in NODES:
        row(f"ECC of {cluster}, kWh", [each.ecc_kwh[cluster] for each in measures], 0)
    for cluster in NODES:
        row(f"RTC of {cluster}, 1,000 h", [each.rtc_seconds[cluster] / HOUR / 1000 for each in measures])
    row("makespan, h", [each.makespan_seconds / HOUR for each in measures])
    for size in measures[0].completion_by_cpus:
        row(
            f"CPUs {size}: mean completion, h",
            [each.completion_by_cpus[size].mean_seconds / HOUR for each in measures],
        )
        row("  95th percentile", [each.completion_by_cpus[size].p95_seconds / HOUR for each in measures])
    row("all: mean completion, h", [each.mean_completion_seconds / HOUR for each in measures])
    row("  95th percentile", [each.p95_completion_seconds / HOUR for each in measures])


if __name__ == "__main__":
    main()
