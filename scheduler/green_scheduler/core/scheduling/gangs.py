"""How many of a gang's waiting pods must be placed together.

A gang starts when all its pods exist. After that, a replacement must not wait for members that will never
come back. So a gang whose run is under way places the pods that it has, and only a new run, or one that has
lost every member and starts over, waits for its whole size again.

Runs reuse a gang's name, and nothing marks where one ends. They are told apart by their pods' owners, or for
bare pods by the old run being complete or gone. Nothing is stored: after a restart the pods that are left,
and the status of their Job, show that a run is under way.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from green_api.objects.meta import OwnerReference
from green_api.objects.others import EndedPod, PodGroup, VolcanoPodGroup
from green_api.times import moment
from green_scheduler.core.cache.cluster import Cluster
from green_scheduler.core.cache.columns import Tallies, adjust
from green_scheduler.core.framework.cycle_state import ClusterEvent, CycleState
from green_scheduler.core.framework.plugin import Admit, Wait
from green_scheduler.core.model.node import Ints, Mask
from green_scheduler.core.model.owner import Job
from green_scheduler.core.model.pod import KUEUE_SIZE, Gang, Pod, gang_of
from green_scheduler.core.model.reasons import Pending, Reason
from green_scheduler.core.model.selectors import RACK_LABELS, ZONE
from green_scheduler.core.scheduling.pre_bind import PreBindWaits

# What became of each gang's pods is kept after they are deleted. Past this many pods in all,
# the gang that has been quiet longest is forgotten, as at a restart.
MAX_MEMBERS = 20_000

# A pod that is deleted while it runs stays `deleted`, though it may then exit with 0 and show as Succeeded.
Outcome = Literal["unknown", "succeeded", "failed", "deleted"]


@dataclass(slots=True)
class GangHistory:
    outcomes: dict[str, Outcome] = field(default_factory=dict)  # by the pod's UID
    # The rest describes only the latest run under the gang's name.
    owners: set[str] = field(default_factory=set)
    succeeded: int = 0
    last_outcome: Outcome = "unknown"
    last_finish: float = 0.0  # 0 if no pod has told its time
    lost_members: bool = False  # whether some were gone before this process could see how they ended

    def end_run(self) -> None:
        """Forgets the run, but not its pods, so that a late event about one does not count for the next."""
        if self.owners:
            self.outcomes = dict.fromkeys(self.outcomes, "deleted")
            self.owners, self.succeeded, self.lost_members = set(), 0, False
            self.last_outcome, self.last_finish = "unknown", 0.0


class GangHistories:
    def __init__(self) -> None:
        self._histories: dict[Gang, GangHistory] = {}  # the most recently changed comes last
        self._members = 0

    def of(self, gang: Gang) -> GangHistory:
        return self._histories.get(gang) or GangHistory()

    def record(
        self, gang: Gang, uid: str, owner: OwnerReference | None, outcome: Outcome, finish: float = 0.0
    ) -> None:
        """A pod may be recorded any number of times. The first outcome that is known stands."""
        history = self._histories.pop(gang) if gang in self._histories else GangHistory()
        self._histories[gang] = history
        if uid not in history.outcomes:
            self._members += 1
            history.owners.add(owner_uid(owner))
        if history.outcomes.setdefault(uid, "unknown") == "unknown":
            history.outcomes[uid] = history.last_outcome = outcome
            history.succeeded += outcome == "succeeded"
            history.last_finish = max(history.last_finish, finish)
        while self._members > MAX_MEMBERS:
            self._members -= len(self._histories.pop(next(iter(self._histories))).outcomes)


def owner_uid(owner: OwnerReference | None) -> str:
    """Bare pods count as having one owner."""
    return owner.uid if owner else ""


# A bare pod that is created this long after the last of its gang ended starts a new run.
_REPLACEMENT_SECONDS = 3600.0


class _Group(NamedTuple):
    size: int
    created: float = 0.0


class Gangs(Admit):
    def setup(self) -> None:
        watch = self.framework.watch
        watch(PodGroup, lambda key, group: self._set_group(Gang("scheduler-plugins", key), group))
        watch(VolcanoPodGroup, lambda key, group: self._set_group(Gang("Volcano", key), group))
        watch(EndedPod, self._set_ended)
        self._pre_bind = self.framework.get(PreBindWaits)
        self.placed = Tallies[Gang](self.cluster.table)  # how many of each gang's pods each node holds
        self._groups: dict[Gang, _Group] = {}
        self._placed_by_owner = Counter[tuple[Gang, str]]()
        self._placed_under: dict[Pod, str] = {}  # A pod can be orphaned or adopted while it is placed.
        self._histories = GangHistories()
        self._gang_of_ended: dict[str, Gang] = {}  # by the key of each ended pod that still exists
        self._ended = Counter[Gang]()

    def admit(self, state: CycleState) -> Wait | None:
        """Sets `state.needed` for a gang, or keeps it pending until enough of its pods exist."""
        if (gang := state.group.first.gang) is None:
            return None
        pods = list(state.group.pods)
        state.waits.append(ClusterEvent(gang))
        needed = self._needed(gang, pods)
        if self._pre_bind.has_members_of(gang):
            needed = Pending.GANG_AWAITS_VOLUMES()
        if isinstance(needed, int):
            state.needed = needed
            return None
        state.group.back_off(state.now)
        # A Job's status says which of its pods are done, and so will not come again.
        owners = [ClusterEvent(pod.owner.uid) for pod in pods if pod.owner]
        return Wait([ClusterEvent(gang), *owners], hold=("WaitingForGang", needed))

    def count(self, pod: Pod, change: int) -> None:
        if pod.gang and not pod.terminating:
            self.placed.add(pod.gang, pod.row, change)
            if change > 0:
                self._placed_under[pod] = owner_uid(pod.owner)
            owner = self._placed_under[pod] if change > 0 else self._placed_under.pop(pod)
            adjust(self._placed_by_owner, (pod.gang, owner), change)
        # A pod that we assumed is not counted again when it is bound, so it is recorded as it leaves.
        if pod.gang and pod.bound:
            self._histories.record(pod.gang, pod.uid, pod.owner, "deleted" if pod.terminating else "unknown")

    def _set_group(self, gang: Gang, group: PodGroup | None) -> Iterable[ClusterEvent]:
        before = self._groups.pop(gang, None)
        if group:
            self._groups[gang] = _Group(group.spec.min_member, moment(group.metadata.creation_timestamp) or 0)
        elif gang not in self.placed:
            self._histories.of(gang).end_run()
        return (ClusterEvent(gang),) if before != self._groups.get(gang) else ()

    def _set_ended(self, key: str, pod: EndedPod | None) -> Iterable[ClusterEvent]:
        if before := self._gang_of_ended.pop(key, None):
            adjust(self._ended, before, -1)
        if pod is None or pod.spec.scheduler_name != self.cache.installations.name:
            return ()
        if (gang := gang_of(pod.metadata)) is None:
            return ()
        has_succeeded = pod.status.phase == "Succeeded"
        if not (has_succeeded or pod.spec.node_name):
            return ()  # It failed while it waited, so it says nothing of whether the gang started.
        self._gang_of_ended[key] = gang
        self._ended[gang] += 1
        metadata, finish = pod.metadata, moment(pod.status.finished_at) or 0
        self._histories.record(
            gang, metadata.uid, metadata.controller, "succeeded" if has_succeeded else "failed", finish
        )
        return (ClusterEvent(gang),)

    def rows(self, gang: Gang) -> Collection[int]:
        return self.placed[gang].by_row if gang in self.placed else ()

    def _needed(self, gang: Gang, waiting: Sequence[Pod]) -> int | Reason:
        """Returns how many of the waiting pods must be placed at once, or why none can be placed yet."""
        name = gang.key.partition("/")[2]
        if gang.convention == "Kueue":
            if not (gang.stated_size.isdecimal() and len(gang.stated_size) < 10):
                return Pending.NO_GANG_SIZE(name, KUEUE_SIZE)
            group = _Group(int(gang.stated_size))
        elif gang in self._groups:
            group = self._groups[gang]
        else:
            return Pending.NO_POD_GROUP(gang.convention, name)
        placed = sum(self.placed[gang].by_row.values()) if gang in self.placed else 0
        if not placed and self._is_new_run(gang, group, waiting):
            self._histories.of(gang).end_run()
        if len(waiting) + placed < group.size and not self._is_under_way(gang, group.size, waiting):
            return Pending.GANG_INCOMPLETE(name, group.size)
        return min(max(group.size - placed, 1), len(waiting))

    def _is_new_run(self, gang: Gang, group: _Group, waiting: Sequence[Pod]) -> bool:
        """Whether the waiting pods start a new run under the gang's name. None of its pods is on a node."""
        history = self._histories.of(gang)
        if any(pod.owner for pod in waiting):
            return history.owners.isdisjoint(owner_uid(pod.owner) for pod in waiting)
        if history.succeeded >= group.size or 0 < history.last_finish < group.created:
            return True
        if self._ended[gang]:
            return False
        # Every pod is gone. If the last one ended by itself a moment ago, this is its replacement.
        is_long_ago = 0 < history.last_finish < waiting[0].created - _REPLACEMENT_SECONDS
        return history.last_outcome not in ("succeeded", "failed") or is_long_ago

    def _is_under_way(self, gang: Gang, size: int, waiting: Sequence[Pod]) -> bool:
        """Whether the waiting pods join a run in which some member is running or done."""
        history, is_running = self._histories.of(gang), gang in self.placed
        jobs = list(filter(None, map(self._job_of, waiting)))
        owners = {owner_uid(pod.owner) for pod in waiting}
        if any(job.has_done_pods for job in jobs) or any(self._placed_by_owner[gang, uid] for uid in owners):
            return True
        if history.owners.isdisjoint(owners):
            # A Job that is too small to be the whole gang is a part of the one that is running.
            return is_running and any(job.width < size for job in jobs)
        if not is_running and len(history.outcomes) < size:
            # It started whole, so the members that we never saw are done, or they would have been replaced.
            history.lost_members = True
        return is_running or history.succeeded > 0 or history.lost_members

    def _job_of(self, pod: Pod) -> Job | None:
        owner = self.cache.owners.from_watch(pod.namespace, pod.owner) if pod.owner else None
        return owner.job if owner else None


def closest_nodes(
    cluster: Cluster, feasible: Mask, seats: Ints, used_rows: Collection[int], left: int
) -> Mask:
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


def _layout(cluster: Cluster) -> tuple[Ints, Ints]:
    """Numbers the racks, and returns the rack of each row and the zone of each rack.

    A rack's name may repeat between zones. Those of a zone's nodes that name no rack count as one.
    """
    labels = (cluster.label(key) for key in RACK_LABELS)
    racks = next((label for label in labels if label.code_of), cluster.label(RACK_LABELS[0]))
    pairs, rack_of_row = np.unique(
        cluster.label(ZONE).codes * racks.code_count + racks.codes, return_inverse=True
    )
    return rack_of_row, pairs // racks.code_count
