"""How a rejected pod hears that a pod which matters to it has come or left."""

from typing import Literal

from green_scheduler.core.cache.selector_index import anchor_choices, anchors_of
from green_scheduler.core.model.cluster_event import ClusterEvent
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.terms import PodQuery

NAMESPACE_CHANGED = ClusterEvent("namespace")
Movement = Literal["come", "left"]

# A query of more namespaces than this waits for pods of any namespace.
_FEW_NAMESPACES = 8


def awaiting(movement: Movement, query: PodQuery) -> tuple[ClusterEvent, ...]:
    """The changes that come when a pod which the query may select has `come` or `left`."""
    reach, anchors = query.reach, anchor_choices(query.selector)[0]
    namespaces = reach if reach and len(reach) <= _FEW_NAMESPACES else (None,)
    return (
        NAMESPACE_CHANGED,
        *(ClusterEvent((movement, each, anchor)) for each in namespaces for anchor in anchors),
    )


def announcing(movement: Movement, pod: Pod) -> list[ClusterEvent]:
    anchors = anchors_of(pod.labels)
    return [ClusterEvent((movement, each, anchor)) for each in (pod.namespace, None) for anchor in anchors]
