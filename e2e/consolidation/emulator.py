"""OpenStack's Redfish emulator, sushy-tools, and a front for it in which a test lets requests go wrong."""

import asyncio
import contextlib
import time

import aiohttp
import bcrypt
from aiohttp import hdrs, web

from green_sim.sandbox.bmc import Bmc, serving
from green_sim.sandbox.control_plane import executable
from green_sim.sandbox.processes import LOOPBACK, free_port


class Emulator:
    """Knows each machine's power from the emulator's own notifications, which come before it answers.

    The emulator carries out a request after 1 to 11 s, but only when the system is next read. So this reads
    it at that time.
    """

    def __init__(self, session, tasks, nodes, on_request, on_change):
        self.bmc = Bmc.new()
        self.power = dict.fromkeys(nodes, "On")
        self.requests = []  # each as (node, "On" or "Off"), if it asked for a change
        self._session, self._tasks = session, tasks
        self._on_request, self._on_change = on_request, on_change

    async def read(self, node):
        async with self._call("GET", node) as answer:
            return (await answer.json())["PowerState"]

    async def switch_by_hand(self, node, reset_type):
        async with self._call("POST", node, "/Actions/ComputerSystem.Reset", json={"ResetType": reset_type}):
            pass

    def _call(self, method, node, path="", **options):
        url, headers = self.bmc.url_template.format(node=node), {hdrs.AUTHORIZATION: self.bmc.authorization}
        return self._session.request(method, url + path, headers=headers, raise_for_status=True, **options)

    async def notified(self, request):
        system = await request.json()
        node = system["name"]
        if pending := system.get("pending_power"):
            self.requests.append((node, pending["power_state"]))
            self._tasks.add(asyncio.create_task(self._read_at(node, pending["apply_time"])))
            await asyncio.shield(self._on_request(node, pending["power_state"]))
        elif system["power_state"] != self.power[node]:
            self.power[node] = system["power_state"]
            await asyncio.shield(self._on_change(node, system["power_state"]))
        return web.Response()

    async def _read_at(self, node, moment):
        await asyncio.sleep(moment + 0.05 - time.time())
        await self.read(node)


@contextlib.asynccontextmanager
async def sushy_emulator(plane, nodes, on_request, on_change):
    """Every machine starts switched on. Its system has its node's name."""
    async with aiohttp.ClientSession() as session:
        emulator = Emulator(session, tasks := set(), nodes, on_request, on_change)
        bmc, port, logins = emulator.bmc, free_port(), plane.folder / "bmc-logins"
        digest = bcrypt.hashpw(bmc.password.encode(), bcrypt.gensalt(rounds=4)).decode()
        logins.write_text(f"{bmc.username}:{digest}\n")
        settings = {
            "SUSHY_EMULATOR_STATE_DIR": str(plane.folder / "bmc-state"),
            "SUSHY_EMULATOR_AUTH_FILE": str(logins),
            "SUSHY_EMULATOR_FAKE_SYSTEMS": [
                {"uuid": node, "name": node, "power_state": "On", "external_notifier": True, "nics": []}
                for node in nodes
            ],
            "EXTERNAL_NOTIFICATION_URL": f"http://{LOOPBACK}:{port}/",
        }
        config = plane.folder / "bmc.conf"
        config.write_text("".join(f"{name} = {value!r}\n" for name, value in settings.items()))

        async def answers():
            with contextlib.suppress(aiohttp.ClientConnectionError):
                return await emulator.read(nodes[0])

        app = web.Application()
        app.add_routes([web.put("/", emulator.notified)])
        command = [executable("sushy-emulator"), "--fake", "-i", LOOPBACK, "-p", bmc.port, "--config", config]
        async with serving(app, port):
            process = plane.spawn("sushy-emulator", command, {"no_proxy": LOOPBACK})
            try:
                await process.until("to answer", answers)
                yield emulator
            finally:
                for task in tasks:
                    task.cancel()
                process.kill()


class Front:
    """Passes each request on to the emulator, unless `fault` gives an answer in its place."""

    def __init__(self, session, behind):
        self.bmc = behind._replace(port=free_port())
        self.fault = None  # async (node, ResetType or None for a read, forward) -> response or None
        self._session, self._behind = session, behind

    async def handle(self, request):
        body = await request.read()

        async def forward():
            kept = (hdrs.AUTHORIZATION, hdrs.CONTENT_TYPE)
            headers = {name: request.headers[name] for name in kept if name in request.headers}
            url = f"http://{LOOPBACK}:{self._behind.port}{request.path}"
            async with self._session.request(request.method, url, data=body, headers=headers) as answer:
                text = await answer.read()
                return web.Response(body=text, status=answer.status, content_type=answer.content_type)

        reset_type = (await request.json())["ResetType"] if body else None
        response = await self.fault(request.match_info["node"], reset_type, forward) if self.fault else None
        return await forward() if response is None else response


@contextlib.asynccontextmanager
async def front_for(emulator):
    async with aiohttp.ClientSession() as session:
        front, app = Front(session, emulator.bmc), web.Application()
        app.add_routes([web.route("*", "/redfish/v1/Systems/{node}{rest:.*}", front.handle)])
        async with serving(app, front.bmc.port):
            yield front
