"""A stand-in for the Redfish service of several machines, which a test can make fail in many ways.

Its paths, its bodies and its redirect from a system's other name follow those of sushy-tools' emulator.
"""

import base64
import contextlib

from aiohttp import web

from green_sim.sandbox.processes import LOOPBACK, free_port

USERNAME, PASSWORD = "operator", "correct-horse-battery"
RESET_TYPES = ["On", "ForceOff", "GracefulShutdown", "GracefulRestart", "ForceRestart", "Nmi", "ForceOn"]
SYSTEMS = "/redfish/v1/Systems"


class Bmc:
    def __init__(self, url):
        self.url = url
        self.power = {}  # the PowerState of each system
        self.aliases = {}
        self.uuids = {}
        self.allowed = RESET_TYPES
        self.target = SYSTEMS + "/{}/Actions/ComputerSystem.Reset"
        self.requests = []  # the method and the path of each
        self.resets = []  # the system and the ResetType of each
        self.intercept = None  # An async function of the request. If it returns a response, that is sent.
        self.switched = None  # An async function of the system and its new PowerState.

    def address(self, system):
        return f"{self.url}{SYSTEMS}/{system}"

    async def serve(self, request):
        self.requests.append((request.method, request.path))
        if self.intercept and (response := await self.intercept(request)) is not None:
            return response
        login = base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()
        if request.headers.get("Authorization") != f"Basic {login}":
            return error(401, "Incorrect username or password")
        system = request.path.removeprefix(SYSTEMS + "/").partition("/")[0]
        if system in self.aliases:
            raise web.HTTPTemporaryRedirect(request.path.replace(system, self.aliases[system]))
        if system not in self.power:
            return error(404, f"Fake system {system} was not found")
        if request.method == "GET":
            reset = {"target": self.target.format(system), "ResetType@Redfish.AllowableValues": self.allowed}
            return web.json_response(
                {
                    "PowerState": self.power[system],
                    "UUID": self.uuids.get(system),
                    "Actions": {"#ComputerSystem.Reset": reset},
                }
            )
        assert request.path == self.target.format(system).removeprefix(self.url)
        self.resets.append((system, reset_type := (await request.json())["ResetType"]))
        self.power[system] = "On" if "On" in reset_type else "Off"
        if self.switched:
            await self.switched(system, self.power[system])
        return web.Response(status=204)


def error(status, message):
    return web.json_response({"error": {"code": "Base.1.0.GeneralError", "message": message}}, status=status)


@contextlib.asynccontextmanager
async def serving_bmc(tls=None):
    port = free_port()
    bmc, app = Bmc(f"{'https' if tls else 'http'}://{LOOPBACK}:{port}"), web.Application()
    app.router.add_route("*", "/{path:.*}", bmc.serve)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls).start()
        yield bmc
    finally:
        await runner.cleanup()
