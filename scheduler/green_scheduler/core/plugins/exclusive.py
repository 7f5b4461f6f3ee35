"""Filters by which a pod holds something that another cannot share: a base class, and host ports."""

import math
from collections.abc import Hashable, Iterable
from functools import partial
from typing import Generic, TypeVar

from green_scheduler.core.cache.columns import Tallies
from green_scheduler.core.framework.cycle_state import ClusterEvent, CycleState
from green_scheduler.core.framework.plugin import Filter, Veto
from green_scheduler.core.model.node import Mask
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.shape import ANY_ADDRESS, HostPort

T = TypeVar("T", bound=Hashable)


class Exclusive(Filter, Generic[T]):
    reason: str

    def setup(self) -> None:
        self._holders: dict[T, Tallies[int]] = {}  # by the holder's priority

    def held_by(self, pod: Pod) -> Iterable[T]:
        raise NotImplementedError

    def rivals_of(self, pod: Pod) -> Iterable[T]:
        """The things that keep this pod off a node if another pod there holds them."""
        raise NotImplementedError

    def reach(self, holding: Mask) -> Mask:
        """The nodes to veto, given those on which such a thing is held."""
        return holding

    def count(self, pod: Pod, change: int) -> None:
        for thing in self.held_by(pod):
            holders = self._holders.setdefault(thing, Tallies(self.cluster.table))
            holders.add(pod.shape.priority, pod.row, change)
            if not holders:
                del self._holders[thing]

    def vetoes(self, state: CycleState, pod: Pod, settings: Settings) -> Iterable[Veto]:
        if self._holders and (rivals := [thing for thing in self.rivals_of(pod) if thing in self._holders]):
            waits = tuple(ClusterEvent((self.reason, thing)) for thing in rivals)
            relief = partial(self._holding, rivals, pod.shape.priority)
            yield Veto(self.reach(self._holding(rivals, math.inf)), self.reason, waits, relief)

    def _holding(self, things: list[T], below_priority: float) -> Mask:
        mask = self.cluster.table.mask()
        for thing in things:
            for priority, tally in self._holders[thing].items():
                if priority < below_priority:
                    mask |= tally.counts() > 0
        return mask

    def pod_left(self, pod: Pod, row: int) -> Iterable[ClusterEvent]:
        return [ClusterEvent((self.reason, thing)) for thing in self.held_by(pod)]


class HostPorts(Exclusive[HostPort]):
    """Two pods on a node cannot listen on the same host port."""

    reason = "node(s) didn't have free ports for the requested pod ports"

    def held_by(self, pod: Pod) -> Iterable[HostPort]:
        for port in pod.shape.host_ports:
            yield from (port, _on_some_address(port))

    def rivals_of(self, pod: Pod) -> Iterable[HostPort]:
        for port in pod.shape.host_ports:
            everywhere = port._replace(address=ANY_ADDRESS)
            yield from (_on_some_address(port),) if port == everywhere else (port, everywhere)


def _on_some_address(port: HostPort) -> HostPort:
    return port._replace(address="")
