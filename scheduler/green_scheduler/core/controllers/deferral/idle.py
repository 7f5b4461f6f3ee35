"""What a start costs in idle power, where consolidation closes the nodes that have no work.

At each step of the timeline, part of a site's room is on nodes that run anyway: those outside any pool, those
that a pool keeps for `minNodes`, and those whose pods will not have ended by then. That room costs no idle
power, so waiting work first fills the gaps in running nodes. The rest is on nodes that would be closed, and a
run pays for the share of itself that needs them.

A gap is free only if it would otherwise stay empty. If requests keep arriving at a rate that would fill 40%
of the room on running nodes, then a run in that room pays 40%, for the work that it pushes onto other nodes.
Without this, a busy pool would sleep less: its gaps are always in the next few hours, so work would hurry
into them, however dirty the hour, and would keep their nodes on for further work to hurry into.

A run pays only its part of a node, since the other waiting work is drawn to the same clean hours. If that
work comes to W seconds of a whole node, a run of s seconds expects its node to be on for

    T = max(W, s) + the boot + the policy's `after`

and pays the idle watts times T / W, times the share of the node that it takes. So a job that waits alone pays
for the whole node and its boot, and a job in a crowd pays for little more than the room that it fills.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from green_scheduler.core.cache.pools import Pools
from green_scheduler.core.cache.timeline import Booking, Pool, Timeline
from green_scheduler.core.controllers.deferral.sites import Closable
from green_scheduler.core.model.node import Floats, Mask


class _Withheld(NamedTuple):
    """Parts of a pool's room, by resource and step."""

    closed: Floats  # on the nodes that are closed now
    closable: Floats  # on those that would be closed by then, and the headroom of the others


class ClosableRoom:
    """One snapshot's view of the nodes that are closed, or will be."""

    def __init__(self, pools: Pools, timeline: Timeline, now: float) -> None:
        self._pools, self._timeline, self._now = pools, timeline, now
        self._withheld: dict[Pool, _Withheld] = {}

    def fits_open_nodes(
        self, pool: Pool, closable: Closable, sizes: Floats, own: Sequence[Booking | None], now: float
    ) -> Mask:
        """For each size, whether it could start now without a node being woken."""
        timeline, closed = self._timeline, self._of(pool, closable).closed
        step = timeline.times.searchsorted(now, "right") - 1
        fits: Mask = (timeline.fitting(pool, sizes, own, closed)[:, step] >= 1) | (not closed.any())
        return fits

    def charged_shares(
        self, pool: Pool, closable: Closable, sizes: Floats, own: Sequence[Booking | None], arrivals: float
    ) -> Floats:
        """For each size and step, the share of it that keeps a node on, by itself or by what it displaces."""
        timeline, withheld = self._timeline, self._of(pool, closable).closable
        spare = np.maximum(timeline.expected(pool) - withheld, 0).mean(axis=1)
        wanted = arrivals * timeline.lasting(pool) / np.maximum(spare, 1)
        unwanted = 1 - min(float(wanted.max(where=sizes.any(axis=0), initial=0)), 1)
        return 1 - unwanted * timeline.fitting(pool, sizes, own, withheld)

    def _of(self, pool: Pool, closable: Closable) -> _Withheld:
        if pool not in self._withheld:
            pools, timeline, now = self._pools, self._timeline, self._now
            empty_at = pools.empty_at(now)
            for each in pools.by_name.values():
                running = (pools.members(each) & pools.running()).nonzero()[0]
                last_first = running[(-empty_at[running]).argsort(kind="stable")]
                empty_at[last_first[: each.policy.spec.min_nodes]] = np.inf
            closed = timeline.room_from(pool, np.where(pools.closed, now, np.inf))
            emptied = timeline.room_from(pool, empty_at)
            headroom = closable.headroom * (pool.capacity[:, None] - emptied)
            self._withheld[pool] = _Withheld(closed, emptied + headroom)
        return self._withheld[pool]


def nodes_taken(pool: Pool, sizes: Floats) -> Floats:
    """How many of the pool's mean node each size takes, in its scarcest resource."""
    nodes: Floats = (sizes / pool.capacity).max(axis=-1) * len(pool.rows)
    return nodes


def idle_watts(closable: Closable, nodes: Floats, seconds: Floats, waiting_work: float) -> Floats:
    """What each run pays while it keeps nodes on. `waiting_work` is in seconds of a whole node."""
    nodes = nodes / (1 - closable.headroom)
    work = np.maximum(waiting_work / (1 - closable.headroom), nodes * seconds)
    on_seconds = np.maximum(work, seconds) + closable.empty_seconds * np.maximum(nodes, 1)
    return closable.idle_watts * nodes * on_seconds / work
