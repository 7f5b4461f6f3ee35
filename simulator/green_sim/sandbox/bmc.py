"""A stand-in for the BMCs of the sandbox's nodes, so that a ConsolidationPolicy can switch them off.

It serves the two requests of Redfish that power control needs, in the form that OpenStack's sushy-tools gives
them. As a real BMC does, it answers a request at once and carries it out a little later. The long tests use
sushy-tools itself, which a user of the plugin need not have installed.
"""

import asyncio
import base64
import contextlib
import secrets
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

import msgspec
from aiohttp import hdrs, web

from green_api import names
from green_sim.sandbox.manifests import Manifest, manifest
from green_sim.sandbox.nodes import Host
from green_sim.sandbox.processes import LOOPBACK, free_port

SECRET = "bmc"
_SYSTEM = "/redfish/v1/Systems/{node}"
_RESET = f"{_SYSTEM}/Actions/ComputerSystem.Reset"
_IS_ON_AFTER = {"On": True, "GracefulShutdown": False, "ForceOff": False}
_DELAY_SECONDS = 0.5


class Bmc(NamedTuple):
    """Where a BMC listens on loopback, and its login."""

    port: int
    password: str
    username: str = "admin"

    @classmethod
    def new(cls) -> "Bmc":
        return cls(free_port(), secrets.token_hex(16))

    @property
    def url_template(self) -> str:
        return f"http://{LOOPBACK}:{self.port}{_SYSTEM}"

    @property
    def secret(self) -> Manifest:
        metadata = {"namespace": names.NAMESPACE, "annotations": {names.ALLOWED_HOSTS: LOOPBACK}}
        login = {"username": self.username, "password": self.password}
        return manifest("v1", "Secret", SECRET, metadata, stringData=login)

    @property
    def redfish(self) -> Manifest:
        """What a ConsolidationPolicy's `power.redfish` says."""
        return {"secretRef": {"name": SECRET}, "urlTemplate": self.url_template}

    @property
    def authorization(self) -> str:
        return "Basic " + base64.b64encode(f"{self.username}:{self.password}".encode()).decode()


class _Reset(msgspec.Struct, rename="pascal"):
    reset_type: str


@contextlib.asynccontextmanager
async def stand_in_bmc(hosts: Mapping[str, Host]) -> AsyncIterator[Bmc]:
    """Serves a system for each host, under the name of its node, until exit."""
    bmc = Bmc.new()

    def host_of(request: web.Request) -> Host:
        sent = request.headers.get(hdrs.AUTHORIZATION, "").encode(errors="replace")
        if not secrets.compare_digest(sent, bmc.authorization.encode()):
            raise web.HTTPUnauthorized(headers={hdrs.WWW_AUTHENTICATE: 'Basic realm="sandbox"'})
        if (host := hosts.get(request.match_info["node"])) is None:
            raise web.HTTPNotFound
        return host

    async def read(request: web.Request) -> web.Response:
        host = host_of(request)
        action = {
            "target": _RESET.format(node=host.name),
            "ResetType@Redfish.AllowableValues": [*_IS_ON_AFTER],
        }
        power = "On" if host.is_on else "Off"
        return web.json_response(
            {"Id": host.name, "PowerState": power, "Actions": {"#ComputerSystem.Reset": action}}
        )

    async def reset(request: web.Request) -> web.Response:
        host = host_of(request)
        try:
            on = _IS_ON_AFTER[msgspec.json.decode(await request.read(), type=_Reset).reset_type]
        except (KeyError, msgspec.DecodeError):
            raise web.HTTPBadRequest(text=f"ResetType must be one of {', '.join(_IS_ON_AFTER)}") from None
        asyncio.get_running_loop().call_later(_DELAY_SECONDS, host.switch, on)
        return web.Response(status=web.HTTPNoContent.status_code)

    app = web.Application()
    app.add_routes([web.get(_SYSTEM, read), web.post(_RESET, reset)])
    async with serving(app, bmc.port):
        yield bmc


@contextlib.asynccontextmanager
async def serving(app: web.Application, port: int) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, port).start()
        yield
    finally:
        await runner.cleanup()
