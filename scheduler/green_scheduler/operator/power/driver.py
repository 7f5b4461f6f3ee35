"""The interface between the scheduler and one way of switching machines."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from green_api.kube.client import Client
from green_api.resources.consolidation_policy import ConsolidationPolicy, Power
from green_api.stored.nodes import PowerAddress

PowerState = Literal["On", "Off", "Changing"]
Request = Literal["On", "Off", "ForceOff"]
# A driver awaits this just before it sends a request, with the machine's UUID if it knows that. It raises
# PowerError if the request must not be sent.
Permit = Callable[[str | None], Awaitable[None]]


class PowerError(Exception):
    """Users see the message, so it must hold no password."""

    def __init__(self, message: str, *, was_refused: bool = False) -> None:
        super().__init__(message)
        self.was_refused = was_refused  # whether a request that was sent certainly had no effect


@dataclass
class DriverContext:
    """What a driver may know of the cluster. `policies` is replaced whenever one changes."""

    client: Client
    namespace: str  # the scheduler's own
    node_names: Callable[[], list[str]]
    policies: Mapping[str, ConsolidationPolicy] = field(default_factory=dict)
    login_changed: Callable[[], None] = lambda: None  # called when a Secret is read that is new or changed


class Driver(Protocol):
    """Each method raises PowerError, or the ApiError of a failed read."""

    async def check(self, power: Power) -> None:
        """Raises if no node at all can be switched with these settings. It asks no machine."""

    async def locate(self, power: Power, node: str) -> PowerAddress:
        """The address of the node's machine. It raises if that could be the machine of another node."""

    async def read(self, address: PowerAddress) -> PowerState:
        """It also raises if the machine could not be switched."""

    async def switch(self, address: PowerAddress, request: Request, permit: Permit) -> PowerState:
        """Sends the request, unless the machine is already as wanted. Returns the state from before."""

    async def withdraw(self, address: PowerAddress) -> None:
        """Takes back any standing order to be off. The node is opened to pods only after this."""
