"""What the history of use costs the engine when it is full: CPU, memory, and the longest stall.

It has 10,000 workloads of three pods each, and nine days of history. Showing the engine those pods is the
yardstick. No cluster is needed.
"""

import gc
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np

from green_api.objects.meta import Metadata, OwnerReference
from green_api.objects.pod import Container, Pod, PodSpec, Resources
from green_api.stored.config_maps import pack
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.events import ContainersMeasured, ContainerUse

WORKLOADS, REPLICAS, PODS_PER_EVENT, CONTAINERS_PER_SHARD = 10_000, 3, 200, 300
START, DAY = 1_900_000_000.0, 86_400


def pod(workload: int, replica: int) -> Pod:
    owner = OwnerReference("apps/v1", "StatefulSet", f"service-{workload}", f"uid-{workload}", True)
    name = f"{owner.name}-{replica}"
    container = Container("app", "app:1", Resources({"cpu": "1"}))
    metadata = Metadata(name, namespace="shop", uid=name, owner_references=(owner,))
    return Pod(metadata, PodSpec(f"node-{workload % 1000}", containers=(container,)))


def cpu_seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def main() -> None:
    engine, random = Engine(), np.random.default_rng(0)
    pods = [pod(workload, replica) for workload in range(WORKLOADS) for replica in range(REPLICAS)]

    def show_pods() -> None:
        for each in pods:
            engine.apply(each)

    def poll(at: float, pods: list[Pod]) -> list[float]:
        """The CPU seconds that each event of one poll takes."""
        uses = [
            (each.metadata.key, [ContainerUse("app", random.random(), 10**9 + n)])
            for n, each in enumerate(pods)
        ]
        batches = (dict(uses[n : n + PODS_PER_EVENT]) for n in range(0, len(uses), PODS_PER_EVENT))
        return [cpu_seconds(partial(engine.apply, ContainersMeasured(at, batch))) for batch in batches]

    seeing = cpu_seconds(show_pods)
    tracemalloc.start()
    for at in [*(day * DAY for day in range(9)), *(8 * DAY + 300 * step for step in range(1, 17))]:
        poll(START + at, pods[::REPLICAS])
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    gc.freeze()  # as the scheduler does, or a full collection would fall into one of the timings
    events = poll(now := START + 8 * DAY + 6000, pods)
    shard = engine.measured_containers()[:CONTAINERS_PER_SHARD]
    storing = cpu_seconds(lambda: pack(engine.usage_history(shard, now)))
    print(
        f"A poll: {sum(events) / len(pods) * 1e6:.1f} us a pod, {sum(events) / seeing:.0%} of seeing it once"
    )
    print(f"Longest event: {max(events) * 1000:.1f} ms. Packing a full ConfigMap: {storing * 1000:.1f} ms")
    print(
        f"Memory: {held / 2**20:.0f} MiB, or {held / WORKLOADS / 1024:.1f} KiB for each workload's container"
    )


if __name__ == "__main__":
    main()
