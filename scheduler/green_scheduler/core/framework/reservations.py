"""The one way to hold room for pods that wait.

Without it a large pod starves, as small ones take each gap before it has grown large enough. Three parts hold
a `Reservation` here, and differ only in what they hold and whom they let in meanwhile:

    Preemption   holds the preemptor's place on its nominated node while the victims leave.
    Deferral     holds room on one node for a large pod that is near its latest start.
    Backfill     holds whole nodes for the group at the head of the queue.

No reservation keeps out its own holder, or a pod of higher priority. Each cycle asks the others once what
they block (`blocking`), and `ReservationFilter` vetoes that. A nomination must also keep out a pod that would
only clash with its holder, as by a host port or an anti-affinity. So it needs no veto of its own: a stand-in
for the holder sits on the node, where every filter sees it.
"""

import math
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, ClassVar

from msgspec.structs import replace

from green_scheduler.core.cache.columns import Counters
from green_scheduler.core.framework.cycle_state import RESERVATION_RELEASED, BlockedNodes, CycleState
from green_scheduler.core.model.pod import Pod

if TYPE_CHECKING:
    from green_scheduler.core.framework.framework import Framework


class Reservation:
    holds_whole_nodes: ClassVar = False

    holder: Hashable  # the key of the group that it is for
    priority: int

    def blocked(self, state: CycleState) -> BlockedNodes | None:
        """What it keeps from this group, or None if the group may use the room meanwhile."""
        return None


class _Nomination(Reservation):
    def __init__(self, pod: Pod, node: str) -> None:
        self.holder, self.priority, self.node = pod, pod.shape.priority, node
        self.stand_in = replace(pod, uid=f"for {pod.uid}", gang=None)


class Reservations:
    def __init__(self, framework: "Framework") -> None:
        self._framework = framework
        self._cluster = framework.cache.cluster
        # Nominations can number thousands, so they are indexed. Each other kind bounds itself to a few dozen.
        self._nominations: dict[Pod, _Nomination] = {}
        self._by_priority = Counters[int, _Nomination]()
        self._others: dict[Reservation, None] = {}

    def hold(self, reservation: Reservation) -> None:
        if isinstance(reservation, _Nomination):
            self._by_priority.add(reservation.priority, reservation, 1)
            self._cluster.place(reservation.stand_in, self._cluster.row(reservation.node))
        else:
            self._others[reservation] = None

    def release(self, reservation: Reservation) -> None:
        """Gives the room back, and wakes the pods that it kept out."""
        if isinstance(reservation, _Nomination):
            self._by_priority.add(reservation.priority, reservation, -1)
            self._framework.remove_pod(reservation.stand_in)
        else:
            del self._others[reservation]
            self._framework.announce([RESERVATION_RELEASED])

    def blocking(self, state: CycleState) -> list[BlockedNodes]:
        """What the reservations other than nominations keep from this group."""
        if not self._others:
            return []
        key, priority = state.group.key, state.priority
        applying = [each for each in self._others if each.holder != key and each.priority >= priority]
        if any(each.holder == key and each.holds_whole_nodes for each in self._others):
            # The head of the queue blocks the holders of smaller reservations. Were it to wait for them too,
            # neither could start.
            applying = [each for each in applying if each.holds_whole_nodes]
        return [blocked for each in applying if (blocked := each.blocked(state))]

    def nominate(self, pod: Pod, node: str) -> None:
        """Holds the pod's place on that node, in place of any other."""
        self.clear_nomination(pod)
        self._nominations[pod] = _Nomination(pod, node)
        self.hold(self._nominations[pod])

    def clear_nomination(self, pod: Pod) -> None:
        if nomination := self._nominations.pop(pod, None):
            self.release(nomination)

    def nominated_node(self, pod: Pod) -> str:
        """Empty if it has none."""
        return self._nominations[pod].node if pod in self._nominations else ""

    @property
    def has_nominations(self) -> bool:
        return bool(self._nominations)

    def stand_ins(self, below_priority: float = math.inf, of: Iterable[Pod] = ()) -> Iterator[Pod]:
        """The stand-ins of lower priority and of the given pods, which a cycle takes off their nodes."""
        yield from (self._nominations[pod].stand_in for pod in of if pod in self._nominations)
        for priority, nominations in self._by_priority.items():
            if priority < below_priority:
                yield from (each.stand_in for each in nominations)
