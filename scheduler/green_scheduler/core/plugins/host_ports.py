"""Two pods on a node cannot listen on the same host port."""

from collections.abc import Iterable

from green_scheduler.core.framework.exclusive import Exclusive
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.shape import ANY_ADDRESS, HostPort


class HostPorts(Exclusive[HostPort]):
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
