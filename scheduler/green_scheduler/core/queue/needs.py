"""The room that a waiting unit needs. Each of its shapes is reckoned as if it came alone."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from green_scheduler.core.cluster.columns import Mask
from green_scheduler.core.cluster.occupancy import Occupancy
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.filters.filters import Filters
from green_scheduler.core.policy.settings import Settings


class Need(NamedTuple):
    pod: Pod
    seats: int  # how many such pods must fit
    suitable: Mask  # whatever other pods come and go
    welcoming: Mask  # where only room is lacking


def needs_of(
    pods: Collection[Pod], needed: int, settings: Settings, filters: Filters, occupancy: Occupancy
) -> list[Need]:
    one_of_each, counts = {pod.shape: pod for pod in pods}, Counter(pod.shape for pod in pods)
    offered, needs = occupancy.allocatable(), []
    for shape, pod in one_of_each.items():
        suitable = filters.check(pod, settings, filters.lasting_rules).feasible
        for name in shape.requests.keys() & offered.keys():
            suitable = suitable & (offered[name] > 0)  # a pod that waits for a GPU holds no node without one
        welcoming = filters.check(pod, settings, filters.apart_from_room).feasible
        needs.append(Need(pod, max(counts[shape] - (len(pods) - needed), 1), suitable, welcoming))
    return needs
