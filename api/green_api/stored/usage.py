"""The stored form of what workloads' containers have used, from which requests are proposed.

Every later version must be able to read it. So a field may be added at the end, with a default, but not
moved, renamed or removed.
"""

from typing import NamedTuple

from msgspec import Struct


class ContainerKey(NamedTuple):
    """One container of a workload, in all its replicas."""

    namespace: str
    kind: str
    workload: str
    container: str


class UsageDay(Struct, array_like=True, gc=False):
    """One day in UTC. It has a sample for every five minutes, of the replica that then used the most."""

    number: int  # days since 1970
    cpu_samples: int = 0
    total_millicores: int = 0  # the sum of those samples
    high_millicores: int = 0  # their 95th percentile
    peak_millicores: int = 0
    memory_samples: int = 0
    peak_bytes: int = 0
    oom_limit_bytes: int | None = None  # the limit at an OOM kill, or 0 if unknown; None if there was no kill


class StoredUsage(NamedTuple):
    key: ContainerKey
    days: list[UsageDay]  # the oldest first
    busiest: list[int]  # the highest CPU samples of the last day that has any, which its percentile needs


Usage = list[StoredUsage]
