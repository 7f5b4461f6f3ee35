"""How long a pod that comes alone waits for its Binding."""

import asyncio
import itertools
import time

import numpy as np

from benchmarks.scheduler import fleet, rig
from green_api.kube import kinds

_numbers = itertools.count()


def renamed(pod):
    pod["metadata"]["name"] = f"new-{next(_numbers)}"
    return pod


async def lone_pods(plane, more):
    """Milliseconds from each pod's creation to seeing it bound, one pod at a time, while `more` says so."""
    created = {}
    async with rig.sightings(plane, kinds.PODS, "spec.nodeName!=") as bound:
        while more(len(created)):
            pod = renamed(fleet.pod(""))
            await plane.client.create(kinds.PODS, "default", pod)
            created[name := pod["metadata"]["name"]] = time.monotonic()
            while name not in bound:
                await asyncio.sleep(0.02)
    return [1000 * (bound[name] - moment) for name, moment in created.items()]


def p99(latencies):
    """The 99th percentile. It prints the median and the longest."""
    print(f"  {len(latencies)} pods: median {np.median(latencies):.0f} ms, longest {max(latencies):.0f} ms")
    return np.percentile(latencies, 99)
