"""Where each node's agent listens: at the node's annotation, or else at its DaemonSet pod."""

from collections.abc import Callable

from green_api import names
from green_api.objects.node import Node
from green_api.objects.pod import Pod
from green_scheduler.core.model.events import Event, NodeGone, PodGone


class AgentDirectory:
    """Calls `changed` with a node and its agent's URL, or None, whenever that may have changed."""

    def __init__(self, own_namespace: str, changed: Callable[[str, str | None], None]) -> None:
        self._namespace = own_namespace
        self._changed = changed
        self._annotated: dict[str, str | None] = {}
        self._pod_nodes: dict[str, str] = {}
        self._pod_urls: dict[str, dict[str, str]] = {}  # by node: a rollout may briefly run two

    def apply(self, event: Event) -> None:
        if isinstance(event, Pod):
            self.pod_seen(event)
        elif isinstance(event, PodGone):
            self.pod_gone(event.key)
        elif isinstance(event, Node):
            self.node_seen(event)
        elif isinstance(event, NodeGone):
            self.node_gone(event.name)

    def node_seen(self, node: Node) -> None:
        self._annotated[node.metadata.name] = node.metadata.annotations.get(names.AGENT_URL)
        self._report(node.metadata.name)

    def node_gone(self, name: str) -> None:
        del self._annotated[name]
        self._report(name)

    def pod_seen(self, pod: Pod) -> None:
        # Only our own namespace is trusted: any tenant can give a pod the agent's label.
        if pod.metadata.namespace != self._namespace:
            return
        key, node = pod.metadata.key, pod.spec.node_name
        label, value = names.AGENT_LABEL
        is_agent = pod.metadata.labels.get(label) == value and pod.status.pod_ip
        if not is_agent or self._pod_nodes.get(key) != node:
            self.pod_gone(key)
        if is_agent:
            self._pod_nodes[key] = node
            self._pod_urls.setdefault(node, {})[key] = _url(pod)
            self._report(node)

    def pod_gone(self, key: str) -> None:
        if (node := self._pod_nodes.pop(key, None)) is not None:
            del self._pod_urls[node][key]
            if not self._pod_urls[node]:
                del self._pod_urls[node]
            self._report(node)

    def _report(self, node: str) -> None:
        newest_pod = next(reversed(self._pod_urls.get(node, {}).values()), None)
        exists = node in self._annotated
        self._changed(node, (self._annotated[node] or newest_pod) if exists else None)


def agent_port(pod: Pod) -> int:
    ports = (port for container in pod.spec.containers for port in container.ports)
    return next((port.container_port for port in ports if port.name == "http"), names.AGENT_PORT)


def _url(pod: Pod) -> str:
    address, port = pod.status.pod_ip, agent_port(pod)
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
