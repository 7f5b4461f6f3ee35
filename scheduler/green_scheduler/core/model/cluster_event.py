"""What a pod may wait for."""

from collections.abc import Hashable
from typing import NamedTuple


class ClusterEvent(NamedTuple):
    """Something that happened, or is waited for. A wait ends at a change with the same topic."""

    topic: Hashable
    row: int | None = None  # the node on which it happened, if it matters on that node alone
