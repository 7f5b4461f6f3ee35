"""Parses and writes the kernel's CPU list format, such as `0-3,8`."""

import re
from collections.abc import Iterable
from itertools import groupby

# The kernel's own ceiling (CONFIG_NR_CPUS). It also keeps `0-9999999999` from filling our memory.
MAX_CPUS = 8192

_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


def parse(text: str) -> frozenset[int]:
    """Returns the CPUs in a list. An empty list has none, and a malformed one raises ValueError."""
    if not text.strip():
        return frozenset()
    ranges = [_parse_range(part.strip()) for part in text.split(",")]
    if sum(map(len, ranges)) > MAX_CPUS:
        raise ValueError(f"the list names more than {MAX_CPUS} CPUs")
    return frozenset().union(*ranges)


def _parse_range(part: str) -> range:
    match = _RANGE.fullmatch(part)
    if not match:
        raise ValueError(f"{part[:40]!r} is not a CPU number or range, such as 3 or 0-3")
    first, last = int(match[1]), int(match[2] or match[1])
    if not first <= last < MAX_CPUS:
        raise ValueError(f"{part!r} is not a rising range of CPUs below {MAX_CPUS}")
    return range(first, last + 1)


def format_cpus(cpus: Iterable[int]) -> str:
    """Returns the shortest list of these CPUs, as the kernel prints it."""
    consecutive = groupby(enumerate(sorted(set(cpus))), key=lambda pair: pair[1] - pair[0])
    runs = ([cpu for _, cpu in run] for _, run in consecutive)
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
