"""`make differential`."""

import argparse
import asyncio
import math
import sys

from . import report
from .court import court
from .random_objects.scenario import CASES_PER_SEED


async def compare(seeds, with_devices):
    cases = []
    async with court() as judge:
        for seed in seeds:
            heard = await judge.hear(seed, with_devices)
            cases += heard
            for case in heard:
                if not case.agrees:
                    print(report.mismatch(case), flush=True)
            print(f"Seed {seed} is done, {len(cases)} cases so far", file=sys.stderr)
    print(report.summary(cases))
    return all(case.agrees for case in cases)


parser = argparse.ArgumentParser(description="Compares our scheduler with kube-scheduler.")
parser.add_argument("--seed", type=int, default=1, help="that of the first cluster")
parser.add_argument("--cases", type=int, default=3000, help=f"rounded up to clusters of {CASES_PER_SEED}")
parser.add_argument("--devices", action="store_true", help="give every pod a ResourceClaim too")
options = parser.parse_args()
clusters = max(1, math.ceil(options.cases / CASES_PER_SEED))
sys.exit(not asyncio.run(compare(range(options.seed, options.seed + clusters), options.devices)))
