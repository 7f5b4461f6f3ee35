"""A Node."""

from msgspec import field

from green_api.objects.meta import Expression, Metadata, Part


class Taint(Part):
    key: str
    effect: str
    value: str = ""
    time_added: str | None = None  # so that a write of the list of taints keeps it


class NodeSelectorTerm(Part):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Part):
    node_selector_terms: tuple[NodeSelectorTerm, ...] | None = None


class NodeSpec(Part):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class Image(Part):
    names: tuple[str, ...] | None = None
    size_bytes: int = 0


class NodeCondition(Part):
    type: str
    status: str = ""
    last_transition_time: str | None = None


class NodeStatus(Part):
    conditions: tuple[NodeCondition, ...] = ()
    images: tuple[Image, ...] = ()
    capacity: dict[str, str] = {}
    allocatable: dict[str, str] = {}
    declared_features: tuple[str, ...] = ()


class Node(Part):
    metadata: Metadata
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)
