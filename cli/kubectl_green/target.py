"""Which cluster and which scheduler a command is about. This is light enough for `--help`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from kubectl_green.cluster import Cluster

T = TypeVar("T")


@dataclass(frozen=True)
class Target:
    kubeconfig: str | None
    context: str | None
    scheduler_namespace: str
    scheduler_name: str

    def survey(
        self,
        question: Callable[["Cluster", str | None], Awaitable[T]],
        namespace: str | None,
        is_all: bool,
    ) -> T:
        """Ask about one namespace, or about as many as the user may see."""

        async def scoped(cluster: "Cluster") -> T:
            return await question(cluster, None if is_all else namespace or await cluster.widest_scope())

        return self.ask(scoped)

    def ask(self, question: Callable[["Cluster"], Awaitable[T]]) -> T:
        """Connect, and wait for the answer."""
        import asyncio
        import logging

        from green_api.kube.client import Client
        from green_api.kube.credentials import Credentials
        from kubectl_green.cluster import Cluster

        async def connected() -> T:
            async with Client(Credentials(self.kubeconfig, self.context), "kubectl-green") as client:
                return await question(Cluster(client, self.scheduler_namespace, self.scheduler_name))

        logging.disable()  # what matters of it is raised as one line
        return asyncio.run(connected())
