"""A scheduler extender, to which kube-scheduler shows its feasible nodes and its possible victims."""

import contextlib

from aiohttp import web

from green_sim.sandbox.processes import LOOPBACK, free_port

FITS = "would fit"


class Extender:
    """It keeps what it first heard about each pod, by the pod's UID."""

    def __init__(self):
        self.feasible = {}
        self.victims = {}  # the UIDs of each candidate node's victims
        self._port = free_port()
        verbs = {"filterVerb": "filter", "preemptVerb": "preempt"}
        self.config = {"urlPrefix": f"http://{LOOPBACK}:{self._port}", "nodeCacheCapable": True, **verbs}

    @contextlib.asynccontextmanager
    async def serving(self):
        app = web.Application()
        app.add_routes([web.post("/filter", self._reject_all), web.post("/preempt", self._accept_if_needed)])
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, LOOPBACK, self._port).start()
            yield self
        finally:
            await runner.cleanup()

    async def _reject_all(self, request):
        asked = await request.json()
        nodes = asked["NodeNames"]
        self.feasible.setdefault(asked["Pod"]["metadata"]["uid"], nodes)
        return web.json_response({"NodeNames": [], "FailedAndUnresolvableNodes": dict.fromkeys(nodes, FITS)})

    async def _accept_if_needed(self, request):
        asked = await request.json()
        uid = asked["Pod"]["metadata"]["uid"]
        candidates = {} if self.feasible.get(uid) else asked["NodeNameToMetaVictims"]
        victims = {node: [pod["UID"] for pod in each["Pods"]] for node, each in candidates.items()}
        self.victims.setdefault(uid, victims)
        return web.json_response({"NodeNameToMetaVictims": candidates})
