"""Services over time, and the fleet that they get if the user gives none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from green_scheduler.core.model.node import Floats, Ints
from green_scheduler.core.model.usage import SAMPLE_SECONDS
from green_sim.replay.documents import Document
from green_sim.replay.fleet import MAX_NODES, PODS_PER_NODE

STEP_SECONDS = SAMPLE_SECONDS

NODE_CPUS, NODE_GIB, IDLE_WATTS, PEAK_WATTS = 64, 512, 200, 680
_REQUESTED_SHARE = 2 / 3
_MIN_NODES = 3


class Samples(NamedTuple):
    """Arrays by step and service. Sizes are those of one replica, in CPUs and bytes."""

    replicas: Floats  # 0 while the service does not exist
    cpu_request: Floats
    cpu_used: Floats
    memory_request: Floats
    memory_used: Floats  # NaN if it is not known


@dataclass(frozen=True)
class Trace:
    """Each column of the samples stands for `copies` services, which rise and fall together."""

    names: Sequence[str]
    is_movable: Sequence[bool]
    samples: Samples
    begin: float
    copies: int = 1

    @property
    def steps(self) -> int:
        return len(self.samples.replicas)

    @property
    def end(self) -> float:
        return self.begin + self.steps * STEP_SECONDS

    @cached_property
    def columns(self) -> Ints:
        """Each service's column in the samples."""
        return np.tile(np.arange(len(self.names)), self.copies)

    def total(self, amounts: Floats | float) -> Floats:
        """Adds up an amount over all replicas, for each step."""
        totals: Floats = (self.samples.replicas * amounts).sum(axis=1) * self.copies
        return totals


def usual_fleet(trace: Trace) -> list[Document]:
    """Enough two-socket servers that the requests, at their peak, fill two thirds of them."""
    nodes = max(
        trace.total(trace.samples.cpu_request).max() / NODE_CPUS,
        trace.total(trace.samples.memory_request).max() / (NODE_GIB * 2**30),
        trace.total(1).max() / PODS_PER_NODE,
    )
    bodies: list[dict[str, Any]] = [
        {
            "kind": "Node",
            "metadata": {"name": "node"},
            "status": {"capacity": {"cpu": NODE_CPUS, "memory": f"{NODE_GIB}Gi"}},
            "count": min(max(math.ceil(nodes / _REQUESTED_SHARE), _MIN_NODES), MAX_NODES),
        },
        {
            "kind": "PowerProfile",
            "metadata": {"name": "assumed"},
            "spec": {"idleWatts": IDLE_WATTS, "peakWatts": PEAK_WATTS},
        },
    ]
    return [Document("the assumed fleet", 0, body) for body in bodies]
