"""Switches a machine by setting `spec.online` on its BareMetalHost. Metal3 then talks to the BMC.

A host is found by its node's name alone. A kubelet can write its Node's labels, annotations and providerID,
so with any of those it could have us switch off another machine.
"""

import asyncio
import math
import time
from collections import defaultdict

import msgspec
from msgspec import field

from green_api import names
from green_api.kube import kinds
from green_api.kube.client import ApiError, ignoring
from green_api.objects.meta import Metadata, Part
from green_api.resources.consolidation_policy import Power
from green_api.stored.nodes import PowerAddress
from green_scheduler.operator.power.driver import DriverContext, Permit, PowerError, PowerState, Request

_RELIST_SECONDS = 10.0
_LEFT_ALONE = ("baremetalhost.metal3.io/paused", "baremetalhost.metal3.io/detached")


class _Consumer(Part):
    name: str = ""


class _Spec(Part):
    online: bool = False
    disable_power_off: bool = False
    consumer_ref: _Consumer = field(default_factory=_Consumer)


class _Hardware(Part):
    hostname: str = ""


class _Provisioning(Part):
    state: str = ""


class _Status(Part):
    powered_on: bool | None = None
    error_type: str = ""
    error_message: str = ""
    hardware: _Hardware = field(default_factory=_Hardware)
    provisioning: _Provisioning = field(default_factory=_Provisioning)


class _Host(Part):
    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    @property
    def stated_node(self) -> str | None:
        return self.metadata.annotations.get(names.HOST_OF_NODE)

    @property
    def node_names(self) -> set[str]:
        """The names that its Node may have."""
        if self.stated_node is not None:
            return {self.stated_node}
        return {self.metadata.name, self.spec.consumer_ref.name, self.status.hardware.hostname}

    @property
    def state(self) -> PowerState:
        if self.spec.online != self.status.powered_on:
            return "Changing"
        return "On" if self.spec.online else "Off"

    def check(self, *, for_shutdown: bool) -> None:
        """Raises if Metal3 would not switch it."""
        status, marks = self.status, [key for key in _LEFT_ALONE if key in self.metadata.annotations]
        problems = {
            f"is marked {', '.join(marks)}": marks,
            "is being deleted": self.metadata.deletion_timestamp,
            f"has a {status.error_type}: {status.error_message[:200]}": status.error_type,
            "is unmanaged": status.provisioning.state == "unmanaged",
            "has no status from Metal3": status.powered_on is None,
            "has disablePowerOff": for_shutdown and self.spec.disable_power_off,
        }
        if problem := next((words for words, holds in problems.items() if holds), None):
            raise PowerError(f"the BareMetalHost {self.metadata.key} {problem}")


class Metal3Driver:
    def __init__(self, context: DriverContext) -> None:
        self._context, self._client = context, context.client
        # By namespace: the hosts that each node's name fits, and when they were listed.
        self._listed: dict[str, tuple[dict[str, list[_Host]], float]] = {}
        self._listing = asyncio.Lock()

    async def check(self, power: Power) -> None:
        path = kinds.BARE_METAL_HOSTS.path(f"{_namespace(power)}/")
        with ignoring(ApiError.is_not_found):
            await self._client.request("GET", path, params={"limit": "1"})
            return
        raise PowerError(f"the CRD {kinds.BARE_METAL_HOSTS} is not installed")

    async def locate(self, power: Power, node: str) -> PowerAddress:
        fitting = (await self._hosts_by_node(_namespace(power))).get(node, [])
        hosts = [host for host in fitting if host.stated_node] or fitting
        advice = f"annotate its own with {names.HOST_OF_NODE}={node}"
        if not hosts:
            raise PowerError(f"no BareMetalHost in {_namespace(power)} has its name; {advice}")
        if len(hosts) > 1:
            both = " and ".join(host.metadata.name for host in hosts[:2])
            raise PowerError(f"the BareMetalHosts {both} both have its name; {advice}")
        if others := hosts[0].node_names.intersection(self._context.node_names()) - {node}:
            raise PowerError(f"the BareMetalHost {hosts[0].metadata.name} also fits {min(others)}; {advice}")
        return PowerAddress("metal3", hosts[0].metadata.key)

    async def read(self, address: PowerAddress) -> PowerState:
        host = await self._get(address)
        host.check(for_shutdown=host.state == "On")
        return host.state

    async def switch(self, address: PowerAddress, request: Request, permit: Permit) -> PowerState:
        """Metal3 forces a shutdown by itself. A host with a problem is still set online, for when it ends."""
        host, online = await self._get(address), request == "On"
        if not online:
            host.check(for_shutdown=True)
        if host.spec.online != online:
            await permit(None)
            await self._set_online(host, online)
        host.check(for_shutdown=False)
        return host.state

    async def withdraw(self, address: PowerAddress) -> None:
        """Metal3 keeps trying to switch off a host that is not `online`, whatever has come to run on it."""
        with ignoring(ApiError.is_not_found):
            if not (host := await self._get(address)).spec.online:
                await self._set_online(host, True)

    async def _get(self, address: PowerAddress) -> _Host:
        return msgspec.json.decode(
            await self._client.get(kinds.BARE_METAL_HOSTS, address.location), type=_Host
        )

    async def _set_online(self, host: _Host, online: bool) -> None:
        patch = {"metadata": {"uid": host.metadata.uid}, "spec": {"online": online}}
        try:
            await self._client.patch(kinds.BARE_METAL_HOSTS, host.metadata.key, patch)
        except ApiError as error:
            message = f"the BareMetalHost {host.metadata.key} could not be changed: {error}"
            raise PowerError(message, was_refused=not error.is_in_doubt()) from None

    async def _hosts_by_node(self, namespace: str) -> dict[str, list[_Host]]:
        async with self._listing:
            hosts, listed_at = self._listed.get(namespace, ({}, -math.inf))
            if time.monotonic() > listed_at + _RELIST_SECONDS:
                hosts = defaultdict(list)
                async for host in self._client.items(kinds.BARE_METAL_HOSTS.path(f"{namespace}/"), _Host):
                    for name in host.node_names:
                        hosts[name].append(host)
                self._listed[namespace] = hosts, time.monotonic()
            return hosts


def _namespace(power: Power) -> str:
    assert power.metal3
    return power.metal3.namespace
