"""How the kernel's scheduler shares CPUs among tasks, on average."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

_SLIVER = 1e-6  # the room on a full CPU, so that a task with only full CPUs still spreads over them


class Task(NamedTuple):
    demand: float  # in CPUs
    allowed: Collection[int]


class Shares(NamedTuple):
    busy: list[float]  # of each CPU, from 0 to 1
    granted: list[float]  # to each task, in CPUs


def share_cpus(cpu_count: int, tasks: Sequence[Task]) -> Shares:
    """The most confined tasks go first, and the others flow into the room that is left."""
    wanted = [0.0] * cpu_count
    spreads: dict[int, dict[int, float]] = {}
    for index, task in sorted(enumerate(tasks), key=lambda pair: len(pair[1].allowed)):
        room = {cpu: max(1 - wanted[cpu], _SLIVER) for cpu in task.allowed}
        filled = task.demand / sum(room.values())
        spreads[index] = {cpu: free * filled for cpu, free in room.items()}
        for cpu, part in spreads[index].items():
            wanted[cpu] += part
    granted = [
        sum(part / max(wanted[cpu], 1) for cpu, part in spreads[index].items()) for index in range(len(tasks))
    ]
    return Shares([min(load, 1) for load in wanted], granted)
