"""Room on a node: a pod's requests must fit, and must not take what is reserved for a pod that waits."""

from collections.abc import Iterable
from functools import partial

from green_scheduler.core.framework.cycle_state import (
    RESERVATION_RELEASED,
    ROOM_FREED,
    ClusterEvent,
    CycleState,
)
from green_scheduler.core.framework.plugin import Filter, Veto
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.requests import PODS
from green_scheduler.core.model.settings import Settings


class NodeResourcesFit(Filter):
    """A pod's requests must fit beside those of every pod on the node, whichever scheduler placed it."""

    is_about_room = True
    gives_every_reason = True

    def vetoes(self, state: CycleState, pod: Pod, settings: Settings) -> Iterable[Veto]:
        capacity = self.cache.capacity
        for name, amount in pod.shape.plain_requests.items():
            reason = "Too many pods" if name == PODS else f"Insufficient {name}"
            relief = partial(capacity.has_room, {name: amount}, pod.shape.priority)
            yield Veto(capacity.free(name) < amount, reason, (ROOM_FREED,), relief)

    def pod_left(self, pod: Pod, row: int) -> Iterable[ClusterEvent]:
        return (ClusterEvent(ROOM_FREED.topic, row),)


class ReservationFilter(Filter):
    """Keeps a pod out of the room that `framework.reservations` holds for others."""

    is_about_room = True

    def vetoes(self, state: CycleState, pod: Pod, settings: Settings) -> Iterable[Veto]:
        if not state.blocked:
            return ()
        free, wants, vetoes = self.cache.capacity.free, pod.shape.requests, dict[str, Veto]()
        for rows, reason, room, _ in state.blocked:
            if room is not None:  # The pod may have the node if that leaves the holder enough.
                shared = room.keys() & wants.keys()
                rows = [row for row in rows if any(free(n)[row] - wants[n] < room[n] for n in shared)]
            if reason not in vetoes:
                nodes = self.cluster.table.mask()
                vetoes[reason] = Veto(nodes, reason, (RESERVATION_RELEASED,), is_queued=room is None)
            vetoes[reason].nodes[rows] = True
        # A node counts under its first veto, and a pod is only Queued if nothing else is in its way there.
        return sorted(vetoes.values(), key=lambda veto: veto.is_queued)
