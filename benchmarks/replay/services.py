"""What consolidation and right-sizing save on public traces of services. All of it is simulated.

It fails if Bitbrains saves under 12% by consolidation or 45% with right-sizing, or saturates a node for over
0.1% of its time.
"""

import argparse
import sys
from dataclasses import replace

from benchmarks.replay.public import DAY, grid, row
from green_sim.replay import policies
from green_sim.replay.documents import Document
from green_sim.replay.fleet import read_fleet
from green_sim.replay.inputs.usage import read_usage
from green_sim.replay.scenario import Scenario
from green_sim.replay.services.results import compare_services
from green_sim.replay.services.run import ServiceScenario
from green_sim.replay.services.trace import STEP_SECONDS
from tests.shared_data import ROOT

TARGETS = {"consolidate": 12, "rightsize": 45}
MAX_SATURATED_PERCENT = 0.1
BITBRAINS = "bitbrains50_cpu.csv.gz", "bitbrains50_vms.csv"


def nodes(name, count, idle, peak, **capacity):
    labels = {"make": name}
    yield {
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {"capacity": capacity},
        "count": count,
    }
    spec = {"nodeSelector": {"matchLabels": labels}, "idleWatts": idle, "peakWatts": peak}
    yield {"kind": "PowerProfile", "metadata": {"name": name}, "spec": spec}


def servers(count, **more):
    return nodes("server", count, 200, 680, cpu=64, **more)


def replay(title, files, fleet, teaching_days, copies=1, names=policies.USUAL_FOR_SERVICES):
    """Prints and returns the figures by policy, on the German grid from 29 January 2023."""
    trace = read_usage([ROOT / "usage" / name for name in files]).trace
    begin = grid("DE").intensity.edges.item(0) + 28 * DAY + trace.begin
    fleet = read_fleet([Document(title, 0, body) for body in fleet], ["DE"])
    scenario = ServiceScenario(
        Scenario({"DE": grid("DE")}, [], fleet),
        replace(trace, begin=begin, copies=copies),
        teaching_days * DAY // STEP_SECONDS,
    )
    results = compare_services(scenario, list(map(policies.named, names))).results
    days = (scenario.span[1] - scenario.span[0]) / DAY
    print(
        f"\n{title}: {len(trace.names) * copies} services, {len(fleet.nodes)} nodes, {days:.0f} days counted"
    )
    row("", [each.policy.name for each in results])
    for label, value, digits in (
        ("kWh a day", lambda own: own.energy_kwh / days, 1),
        ("Energy saved, %", lambda own: own.energy_saved_percent, 1),
        ("Carbon saved, %", lambda own: own.saved_percent, 1),
        ("Nodes on", lambda own: own.mean_nodes_on, 1),
        ("CPUs requested", lambda own: own.mean_requested_cpus, 0),
        ("CPUs used", lambda own: own.mean_used_cpus, 0),
        ("Saturated, all nodes, %", lambda own: own.saturated_percent, 3),
        ("Saturated, worst node, %", lambda own: own.worst_saturated_percent, 3),
        ("Replicas not Ready, %", lambda own: own.unavailable_percent, 3),
        ("Moves a day", lambda own: own.moves / days, 1),
        ("Moves per service a day", lambda own: own.moves_per_service_per_day, 3),
        ("Most moves of a service", lambda own: own.most_moves_of_a_service, 0),
        ("Resizes", lambda own: own.resizes, 0),
        ("Boots", lambda own: own.boots, 0),
    ):
        row(label, [value(each.figures) for each in results], digits)
    return {each.policy.name: each.figures for each in results}


def bitbrains():
    figures = replay("Bitbrains ten times over", BITBRAINS, servers(46), teaching_days=7, copies=10)
    for name, least in TARGETS.items():
        own = figures[name]
        if own.energy_saved_percent < least or own.worst_saturated_percent > MAX_SATURATED_PERCENT:
            sys.exit(f"{name} must save {least}%, and saturate no node for over {MAX_SATURATED_PERCENT}%")


def memory():
    fleet = servers(46, memory="256Gi")
    replay("The same with 256 GiB a node", BITBRAINS, fleet, teaching_days=7, copies=10, names=["rightsize"])


def google():
    files = [f"google2011_day{day}.csv.gz" for day in (1, 2, 3)]
    replay("Google 2011, three times over", files, servers(45, memory="512Gi"), teaching_days=1, copies=3)


def planetlab():
    """Beloglazov and Buyya's hosts, with 1,000 MIPS as a CPU."""
    fleet = [*nodes("g4", 400, 86, 117, cpu="3720m"), *nodes("g5", 400, 93.7, 135, cpu="5320m")]
    files = [f"planetlab_201103{day}.csv.gz" for day in ("03", "06", "09")]
    replay("PlanetLab", files, fleet, teaching_days=1)


def main():
    parts = {part.__name__: part for part in (bitbrains, memory, google, planetlab)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        parts[name]()


if __name__ == "__main__":
    main()
