"""Cluster events: the changes that a pod which cannot start may wait for.

A plugin that rejects a pod names the events that could change its mind. Whoever brings such a change about
announces it with `Framework.announce`, and the queue tries the pods that wait for it. Any hashable value can
be a topic, so a new rule needs no entry here.
"""

from collections.abc import Hashable
from typing import Literal, NamedTuple

from green_scheduler.core.cache.selector_index import anchor_choices, anchors_of
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.selectors import PodQuery


class ClusterEvent(NamedTuple):
    """Something that happened, or is waited for. A wait ends at an event with the same topic."""

    topic: Hashable
    row: int | None = None  # the node on which it happened, if it matters on that node alone


# Every rejected pod waits for a node to change, whatever else it waits for.
NODE_CHANGED = ClusterEvent("node")
ROOM_FREED = ClusterEvent("room")
NAMESPACE_CHANGED = ClusterEvent("namespace")
RESERVATION_RELEASED = ClusterEvent("reservation")

Movement = Literal["come", "left"]

# A query of more namespaces than this waits for pods of any namespace.
_FEW_NAMESPACES = 8


def pod_left(row: int) -> ClusterEvent:
    """Some pod has left this node. A preemptor waits for that on its nominated node."""
    return ClusterEvent(("row", row))


def awaiting(movement: Movement, query: PodQuery) -> tuple[ClusterEvent, ...]:
    """The events to wait for, to hear that a pod which the query may select has come or left."""
    reach, anchors = query.reach, anchor_choices(query.selector)[0]
    namespaces = reach if reach and len(reach) <= _FEW_NAMESPACES else (None,)
    return (
        NAMESPACE_CHANGED,
        *(ClusterEvent((movement, each, anchor)) for each in namespaces for anchor in anchors),
    )


def announcing(movement: Movement, pod: Pod) -> list[ClusterEvent]:
    """The events to announce when this pod has come or left. They match those of `awaiting`."""
    anchors = anchors_of(pod.labels)
    return [ClusterEvent((movement, each, anchor)) for each in (pod.namespace, None) for anchor in anchors]
