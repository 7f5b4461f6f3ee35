"""Two pods on a node cannot listen on the same host port."""

from collections.abc import Iterable

from green_scheduler.core.cluster.cluster import Cluster
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.shape import ANY_ADDRESS, HostPort
from green_scheduler.core.cluster.tally import Tallies
from green_scheduler.core.filters.rule import Filter, Veto
from green_scheduler.core.policy.settings import Settings
from green_scheduler.core.queue.queue import Change


def _on_some_address(port: HostPort) -> HostPort:
    return port._replace(address="")


class HostPorts(Filter):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._used = Tallies[HostPort](cluster.table)

    def count(self, pod: Pod, change: int) -> None:
        for port in pod.shape.host_ports:
            self._used.add(port, pod.row, change)
            self._used.add(_on_some_address(port), pod.row, change)

    def vetoes(self, pod: Pod, settings: Settings) -> Iterable[Veto]:
        if not pod.shape.host_ports:
            return
        taken = self.cluster.table.mask()
        for port in pod.shape.host_ports:
            everywhere = port._replace(address=ANY_ADDRESS)
            for rival in (_on_some_address(port),) if port == everywhere else (port, everywhere):
                if rival in self._used:
                    taken |= self._used[rival].counts() > 0
        yield Veto(taken, "node(s) didn't have free ports for the requested pod ports", _ports_of(pod))

    def freed(self, pod: Pod, row: int) -> Iterable[Change]:
        return _ports_of(pod)


def _ports_of(pod: Pod) -> tuple[Change, ...]:
    return tuple(Change(_on_some_address(port)) for port in pod.shape.host_ports)
