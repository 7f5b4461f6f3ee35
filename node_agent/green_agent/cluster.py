"""Follows this node's pods. The agent asks the API server for nothing else, and writes nothing to it."""

import logging
from http import HTTPStatus

from green_agent.pods import NodePods, Pod
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import Client
from green_api.kube.credentials import Credentials
from green_api.kube.watch import Watch
from green_api.readings import Health

log = logging.getLogger(__name__)

# Every node renews a watch, so it is done rarely.
_RENEWAL_SECONDS = 300.0


class Cluster:
    def __init__(self, kubeconfig: str | None, node: str, pods: NodePods) -> None:
        """A kubeconfig that was named must work. Without one, a missing cluster only means no pods."""
        self._client: Client | None = None
        try:
            self._client = Client(Credentials(kubeconfig), "green-agent")
        except SetupError as error:
            if kubeconfig:
                raise
            log.warning("serving readings without pods or pins: %s", error)
            self._why_absent = str(error)
        else:
            self._watch = Watch(
                self._client,
                kinds.PODS,
                Pod,
                pods.changed,
                pods.deleted,
                fields=f"spec.nodeName={node}",
                renewal=_RENEWAL_SECONDS,
            )

    async def run(self) -> None:
        if self._client:
            async with self._client:
                await self._watch.run()

    def health(self) -> tuple[Health, str | None]:
        if not self._client:
            return "absent", self._why_absent
        if fault := self._watch.fault:
            denied = fault.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
            return "denied" if denied else "failing", fault.advice(kinds.PODS)
        return ("ok", None) if self._watch.synced.is_set() else ("failing", "the pods are not listed yet")
