"""What every scene is given."""

from dataclasses import dataclass

from green_api.errors import SetupError
from green_sim.sandbox.cluster import Cluster
from kubectl_green import cluster as plugin
from kubectl_green.demo.screen import Screen


@dataclass(frozen=True)
class Stage:
    cluster: Cluster
    screen: Screen

    @property
    def as_user(self) -> plugin.Cluster:
        """The cluster as the plugin's commands take it."""
        return plugin.Cluster(self.cluster.plane.client)

    async def kubectl(self, arguments: str) -> None:
        """Run the real kubectl, and show both the command and its output."""
        self.screen.command(f"kubectl {arguments}", await self.cluster.plane.kubectl(*arguments.split()))


def expect(holds: object, what: str) -> None:
    """The demo tells of nothing that did not happen."""
    if not holds:
        raise SetupError(f"the demo expected {what}, and that did not happen; please report it as a bug")
