"""How a rejected pod hears that a pod which matters to it has come or left."""

from typing import Literal

from green_scheduler.core.cluster.census import NAMESPACE_CHANGED
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.selector_index import anchor_choices, anchors_of
from green_scheduler.core.cluster.terms import PodQuery
from green_scheduler.core.queue.queue import Change

Movement = Literal["come", "left"]


def awaiting(movement: Movement, query: PodQuery) -> tuple[Change, ...]:
    """The changes that come when a pod which the query may select has `come` or `left`."""
    return (NAMESPACE_CHANGED, *(Change((movement, anchor)) for anchor in anchor_choices(query.selector)[0]))


def announcing(movement: Movement, pod: Pod) -> list[Change]:
    return [Change((movement, anchor)) for anchor in anchors_of(pod.labels)]
