"""What each policy saves on real grids, simulated: with endless room, on a mixed fleet and on a full one."""

import argparse
import math
import sys
from functools import partial
from random import Random

import numpy as np

from benchmarks.replay.public import DAY, HOUR, OTHER_ZONES, ZONES, figures, grid, pai_jobs, row
from benchmarks.scheduler.rig import Targets
from green_api.resources.carbon_policy import CarbonPolicySpec
from green_api.resources.consolidation_policy import ConsolidationPolicy
from green_sim.replay.documents import Document
from green_sim.replay.fleet import endless, read_fleet
from green_sim.replay.policies import named
from green_sim.replay.scenario import Scenario

NODE_CPUS = 16
# Idle watts, peak watts and performance of three made-up generations of one 16-CPU server.
MAKES = {"old": (70, 210, 0.85), "middling": (50, 170, 1.0), "new": (40, 150, 1.15)}
RIVALS = ("threshold", "cask")
# The grid of each full fleet, and the first day of its jobs.
FULL_FLEETS = (("DE", 120), ("CAISO", 240))
OTHER_FULL_FLEETS = (("GB", 30), ("ES", 150))


def zones(targets, options):
    names, jobs, by_zone = options.zones, pai_jobs()[:: options.every], []
    policies = [*options.rivals, "green", "oracle"]
    row(f"{len(jobs):,} jobs, % saved", [*policies, "share", "hours"])
    for zone in names:
        by_zone.append(each := figures(Scenario({zone: grid(zone)}, jobs, endless([zone]), DAY), *policies))
        green, saved = each["green"], [each[name].saved_percent for name in policies]
        row(zone, [*saved, 100 * green.saved_percent / saved[-1], green.mean_delay_seconds / HOUR], 2)
    saved = {name: np.array([each[name].saved_percent for each in by_zone]) for name in policies}
    row("mean", [each.mean() for each in saved.values()], 2)
    targets.check("share of the oracle, %", 100 * np.mean(saved["green"] / saved["oracle"]), least=81)
    targets.check("missed deadlines", sum(each["green"].missed_deadlines for each in by_zone), most=0)
    for rival in options.rivals:
        targets.check(f"most points behind {rival}", (saved[rival] - saved["green"]).max(), most=0.2)


def month_of_jobs(first_day):
    """Four weeks of those that fit on one node, each as one pod."""
    jobs = (job._replace(cpus=job.cpus * job.pods, pods=1) for job in pai_jobs(first_day, first_day + 27))
    return [job for job in jobs if job.cpus <= NODE_CPUS]


def mean_cpus(jobs):
    return sum(job.cpus * job.duration for job in jobs) / (jobs[-1].submit - jobs[0].submit)


def fleet_of(counts):
    """From how many nodes each zone has of each make."""
    bodies = []
    for (zone, make), count in counts.items():
        metadata = {"name": f"{zone}-{make}".lower(), "labels": {"zone": zone, "make": make}}
        status = {"capacity": {"cpu": NODE_CPUS}}
        bodies.append({"kind": "Node", "metadata": metadata, "status": status, "count": count})
    for zone in dict.fromkeys(zone for zone, _ in counts):
        spec = {"nodeSelector": {"matchLabels": {"zone": zone}}}
        bodies.append({"kind": "GridZone", "metadata": {"name": zone}, "spec": spec})
    for make, (idle, peak, speed) in MAKES.items():
        spec = {"nodeSelector": {"matchLabels": {"make": make}}, "idleWatts": idle, "peakWatts": peak}
        bodies.append(
            {
                "kind": "PowerProfile",
                "metadata": {"name": make},
                "spec": spec | {"performance": {"cpu": speed}},
            }
        )
    return read_fleet([Document("the fleet", 0, body) for body in bodies], [])


def with_power_off(name):
    """That policy, and a ConsolidationPolicy with no headroom. A boot takes the default five minutes."""
    pool = {"metadata": {"name": "all"}, "spec": {"headroomPercent": 0, "power": {}}}
    return named(name)._replace(name=f"{name}, power-off", pools=(ConsolidationPolicy.model_validate(pool),))


def cask(targets, options):
    """34% of the CPU-hours may wait, for one of CASK's four classes at random."""
    dice, jobs, regions = Random(1), month_of_jobs(120), ("CAISO", "ERCOT", "PJM")
    allowed = 0.34 * sum(job.cpus * job.duration for job in jobs)
    for number in dice.sample(range(len(jobs)), len(jobs)):
        if (work := jobs[number].cpus * jobs[number].duration) <= allowed:
            jobs[number], allowed = (
                jobs[number]._replace(max_delay=dice.choice((1, 4, 8, 24)) * HOUR),
                allowed - work,
            )
    count = round(mean_cpus(jobs) / 0.4 / NODE_CPUS / len(regions) / len(MAKES))
    counts = {(zone, make): count for zone in regions for make in MAKES}
    load = mean_cpus(jobs) / NODE_CPUS / sum(counts.values())
    print(f"{len(jobs):,} jobs on {sum(counts.values())} nodes, {load:.0%} full; % of default's total")
    row("", ["carbon", "hardware", "time", "place", "idle", "energy", "of the work", "nodes on", "missed"])
    scenario = Scenario({zone: grid(zone) for zone in regions}, jobs, fleet_of(counts))
    compared = ("default", "cask", "green", with_power_off("cask"), with_power_off("green"), "consolidate")
    results = figures(scenario, *compared)
    base = results["default"]
    for name, own in results.items():
        parts = (
            own.saved_by_hardware_grams,
            own.saved_by_time_grams,
            own.saved_by_place_grams,
            own.saved_by_idle_grams,
        )
        shares = [100 * part / base.total_carbon_grams for part in parts]
        saved = own.saved_percent, *shares, 100 * (1 - own.energy_kwh / base.energy_kwh)
        row(name, [*saved, own.workload_saved_percent, own.mean_nodes_on, str(own.missed_deadlines)])


def full_fleet(zone, first_day, load):
    """Every job may wait a day. Nodes come whole, so the run times are stretched to give the exact load."""
    trace = month_of_jobs(first_day)
    count = math.ceil(exact := mean_cpus(trace) / load / NODE_CPUS)
    jobs = [job._replace(duration=job.duration * count / exact) for job in trace]
    label = f"{zone}, {count} nodes, {mean_cpus(jobs) / count / NODE_CPUS:.0%} full"
    return label, Scenario({zone: grid(zone)}, jobs, fleet_of({(zone, "middling"): count}), DAY)


def full(targets, options):
    row("", ["% saved", "in the jobs", "hours", "missed", "default's"])
    for zone, first_day in FULL_FLEETS:
        for load in (0.7, 0.9):
            label, scenario = full_fleet(zone, first_day, load)
            base, own = figures(scenario, "default", "green").values()
            saved = own.saved_percent, own.workload_saved_percent, own.mean_delay_seconds / HOUR
            row(label, [*saved, str(own.missed_deadlines), str(base.missed_deadlines)], 2)
            targets.check(
                "more missed deadlines than default", own.missed_deadlines - base.missed_deadlines, most=0
            )
            targets.check("% saved", own.saved_percent, least=0.01)


def power_off(targets, options, fleets=FULL_FLEETS, least=8):
    """The 70% full fleets again, with their empty nodes switched off: alone, and together with deferral."""
    at_once = CarbonPolicySpec.model_validate({"limits": {"maxDelay": "0"}})
    alone = with_power_off("green")._replace(name="power-off alone", spec=at_once)
    for zone, first_day in fleets:
        label, scenario = full_fleet(zone, first_day, 0.7)
        row(label, ["% saved", "in the jobs", "hours", "nodes on", "boots", "missed"])
        results = figures(scenario, "default", alone, with_power_off("green"))
        for name, own in results.items():
            saved = own.saved_percent, own.workload_saved_percent, own.mean_delay_seconds / HOUR
            row(name, [*saved, own.mean_nodes_on, str(own.boots), str(own.missed_deadlines)], 2)
        base, _, own = results.values()
        targets.check(
            "more missed deadlines than default", own.missed_deadlines - base.missed_deadlines, most=0
        )
        targets.check("% saved", own.saved_percent, least=least)


def main():
    parts = {"zones": zones, "cask": cask, "full": full, "power-off": power_off}
    parts["power-off-elsewhere"] = partial(power_off, fleets=OTHER_FULL_FLEETS, least=0.01)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--zones", nargs="+", choices=ZONES | OTHER_ZONES, default=list(ZONES))
    parser.add_argument("--rivals", nargs="*", choices=RIVALS, default=RIVALS)
    parser.add_argument("--every", type=int, default=1, help="take only every Nth job for the zones")
    options, targets = parser.parse_args(), Targets()
    for part in options.parts:
        parts[part](targets, options)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
