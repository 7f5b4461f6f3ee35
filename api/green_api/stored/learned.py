"""The stored forms of what the scheduler learns: each node's power curve, and how long workloads run.

Fields are stored by position. So a field may be added at the end, with a default, but not moved or removed.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

CURVES_KIND = "curves"  # as in the ConfigMap's name, `green-curves-SHARD`
RUNS_KIND = "runs"  # as in `green-runs`
VERSION = 1

# For each band of load: its mean load and watts, the seconds of readings behind it, and its age in seconds.
Bands = Sequence[tuple[float, float, float, float]]


class StoredCurve(NamedTuple):
    """The readings from which a node's curve is fitted again."""

    size: tuple[float, str]  # the node's CPUs and instance type
    meter: str
    bands: Bands


class Run(Struct, array_like=True, frozen=True, gc=False):
    ended: int
    seconds: float | None  # of one pod; None if it did not succeed
    late: bool = False
    tag: int = 0  # tells apart the runs that end in one second; 0 in what an earlier release stored


Curves = dict[str, StoredCurve]  # by node
Runs = dict[str, tuple[Run, ...]]  # by family of workloads, the oldest run first
