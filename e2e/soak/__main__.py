"""`make soak`."""

import argparse
import asyncio
import logging
import random
import sys
import tempfile
from collections import Counter

from benchmarks.scheduler.rig import Targets
from e2e.soak import judge
from e2e.soak.run import Soak
from e2e.soak.stage import stage

MAX_LATE_SECONDS = 3
MAX_GROWTH_PERCENT = 3


def report(soak, targets):
    orders, witness, outages = soak.churn.orders, soak.witness, soak.killer.outages
    lives = [(life, orders[life.order]) for life in witness.lives.values()]
    patient = [(life, order) for life, order in lives if order.max_delay]
    waited = sum((life.bound or 0) > order.accepted + 5 for life, order in patient)
    print(f"{len(lives)} pods: {dict(Counter(order.kind for _, order in lives))}")
    print(f"{len(patient)} could wait, and {waited} did for over 5 s")
    print(f"{soak.killer.kills.total()} kills: {dict(soak.killer.kills)}")
    print(f"They excuse {judge.excused_seconds(outages):.0f} s")

    lost = judge.lost(orders, witness)
    targets.check(f"pods lost {lost}" if lost else "pods lost", sum(lost.values()), most=0)
    unfinished = [each["metadata"]["name"] for each in soak.records if each["status"]["phase"] != "Finished"]
    print(f"  {len(soak.records)} pods have a PodCarbon")
    recorded = {each["metadata"]["name"] for each in soak.records}
    lacking = [
        life.name
        for life, order in lives
        if life.name not in recorded and not judge.may_lack_receipt(life, order, outages)
    ]
    targets.check(" ".join(["PodCarbons missing without an excuse", *lacking]), len(lacking), most=0)
    targets.check(" ".join(["PodCarbons never finished", *unfinished]), len(unfinished), most=0)

    late = {life.name: judge.lateness(life, order, witness, outages) for life, order in lives}
    for life, order in lives:
        if late[life.name] > MAX_LATE_SECONDS:
            print(f"  {late[life.name]:.1f} s late: {life}, {order}")
    targets.check("longest wait without an excuse, s", max(late.values()), most=MAX_LATE_SECONDS)
    excused = sum(judge.lateness(life, order, witness, []) > MAX_LATE_SECONDS for life, order in lives)
    print(f"  {excused} pods would be late if no outage excused them")

    for node, share in sorted(judge.peak_loads(witness).items()):
        targets.check(f"most CPUs held on {node}, %", share * 100, most=100)
    for name, sizes in soak.sizes.items():
        early, last = judge.growth(sizes)
        print(f"  MiB of one {name}, each minute: {' '.join(f'{size:.1f}' for size in sizes[::60])}")
        targets.check(f"growth of the {name}, %", (last / early - 1) * 100, most=MAX_GROWTH_PERCENT)
    targets.check("tracebacks in the logs", soak.count_in_logs("Traceback"), most=0)
    targets.check("refused writes in the logs", soak.count_in_logs("was refused"), most=0)


async def main():
    parser = argparse.ArgumentParser(description="Pod churn while programs are killed at random.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=20)
    options = parser.parse_args()
    if options.minutes < 3:
        parser.error("--minutes must be at least 3")
    logging.disable(logging.WARNING)  # the simulated kubelets would report each outage
    targets, logs = Targets(), tempfile.mkdtemp(prefix="green-soak-")
    async with stage(random.Random(options.seed)) as (cluster, replicas):
        soak = Soak(cluster, replicas, options.seed)
        try:
            await soak.play(options.minutes * 60)
        finally:
            soak.keep_logs(logs)
            print(f"The logs are in {logs}")
        report(soak, targets)
    return targets.exit_status()


sys.exit(asyncio.run(main()))
