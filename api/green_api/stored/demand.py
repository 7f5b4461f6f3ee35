"""The stored form of each pool's demand over the last two weeks, from which its daily rise is foreseen.

Every later version must be able to read it. So a field may be added at the end, with a default, but not
moved, renamed or removed.
"""

from collections.abc import Sequence
from typing import NamedTuple


class StoredDemand(NamedTuple):
    last_slot: int  # in quarters of an hour since 1970
    # For each slot up to that one: the peak of the requested millicores, bytes of memory, GPUs and pods.
    # None if no scheduler ran then.
    peaks: Sequence[tuple[int, int, int, int] | None]


Demand = dict[str, StoredDemand]  # by the name of the ConsolidationPolicy
