"""The work that is replayed."""

from typing import NamedTuple

from green_scheduler.core.model.selectors import Selector


class Job(NamedTuple):
    """Times are seconds, since 1970 for a moment. Its pods start together, and each has these sizes."""

    name: str
    submit: float
    duration: float  # on a node of typical performance
    cpus: float
    memory: int = 0  # bytes
    gpus: int = 0
    pods: int = 1
    namespace: str = "default"
    max_delay: float | None = None
    deadline: float | None = None
    line: int = 0  # of its file
    node_selector: Selector = ()
