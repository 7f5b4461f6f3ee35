"""Keeps a gang on the fewest racks, and then in the fewest zones."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from green_scheduler.core.cache.cluster import Cluster
from green_scheduler.core.model.arrays import Ints, Mask
from green_scheduler.core.model.terms import RACK_LABELS, ZONE


class _Layout(NamedTuple):
    rack_of_row: Ints
    zone_of_rack: Ints


def closest(cluster: Cluster, feasible: Mask, seats: Ints, used_rows: Collection[int], left: int) -> Mask:
    """The nodes to consider for a gang's next pod: those in a rack that it uses, or else in the best new one.

    `seats` says how many such pods each node could take, and `left` how many are still to be placed.
    """
    rack_of, zone_of = cluster.remember("racks", lambda: _layout(cluster))
    used = np.zeros(len(zone_of), np.bool_)
    used[rack_of[list(used_rows)]] = True
    if (beside := feasible & used[rack_of]).any():
        return beside
    room = np.bincount(rack_of, seats * feasible, len(zone_of)).astype(np.int64)
    racks = _opening(room, zone_of, np.isin(zone_of, zone_of[used]), min(left, int(room.sum())))
    return feasible & racks[rack_of]


def _opening(room: Ints, zone_of: Ints, in_used_zone: Mask, left: int) -> Mask:
    """The racks that are equally good to start on next."""
    fewest = _racks_needed(room, left)
    if fewest == 1:
        return _preferring(room >= left, in_used_zone)
    enough = np.zeros(len(room), np.bool_)
    for zone in np.unique(zone_of):
        inside = room * (zone_of == zone)
        if inside.sum() >= left and _racks_needed(inside, left) == fewest:
            enough |= inside == inside.max()
    if enough.any():
        return _preferring(enough, in_used_zone)
    largest = _preferring(room == room.max(), in_used_zone)
    zone_room = np.bincount(zone_of, room)[zone_of]
    return _preferring(largest, zone_room == zone_room[largest].max())


def _racks_needed(room: Ints, pods: int) -> int:
    return int(np.searchsorted(np.cumsum(np.sort(room)[::-1]), pods)) + 1


def _preferring(racks: Mask, preferred: Mask) -> Mask:
    return racks & preferred if (racks & preferred).any() else racks


def _layout(cluster: Cluster) -> _Layout:
    """Numbers the racks.

    Rack names may repeat between zones, and a zone's nodes without one count as a rack.
    """
    labels = (cluster.label(key) for key in RACK_LABELS)
    racks = next((label for label in labels if label.code_of), cluster.label(RACK_LABELS[0]))
    pairs, rack_of_row = np.unique(
        cluster.label(ZONE).codes * racks.code_count + racks.codes, return_inverse=True
    )
    return _Layout(rack_of_row, pairs // racks.code_count)
