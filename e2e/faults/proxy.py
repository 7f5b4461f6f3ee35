"""A loopback proxy in front of the real API server, in which a test lets chosen requests go wrong."""

import asyncio
import contextlib
import json
import math
import ssl
import time

import aiohttp
from aiohttp import web

from green_sim.sandbox.processes import LOOPBACK, free_port, until

_PASSED_ON = ("Accept", "Authorization", "Content-Type", "User-Agent")


class Call:
    """One request. While it is `muted`, nothing more of its answer arrives, not even the end."""

    def __init__(self, request, body, upstream):
        self.request, self.body = request, body
        self.method, self.path, self.query = request.method, request.path, dict(request.query)
        self.time = time.monotonic()
        self.status = None  # the API server's
        self.response = None  # ours, once it is under way
        self.muted = False
        self._upstream = upstream

    @contextlib.asynccontextmanager
    async def _sent(self):
        headers = {name: self.request.headers[name] for name in _PASSED_ON if name in self.request.headers}
        async with self._upstream.request(
            self.method, self.path, params=self.query, data=self.body or None, headers=headers
        ) as answer:
            self.status = answer.status
            yield answer

    async def deliver(self):
        """Hand it to the API server, and tell the caller nothing."""
        async with self._sent() as answer:
            await answer.read()

    async def forward(self):
        async with self._sent() as answer:
            response = web.StreamResponse(status=answer.status, headers={"Content-Type": answer.content_type})
            await response.prepare(self.request)
            self.response = response
            async for chunk in answer.content.iter_any():
                if not self.muted:
                    await response.write(chunk)
        if self.muted:
            await asyncio.Future()
        return response

    def hang_up(self):
        if transport := self.request.transport:
            transport.abort()
        return web.Response()


class Fault:
    def __init__(self, matches, strike, times):
        self.matches, self.strike, self.times = matches, strike, times
        self.struck = []

    def lift(self):
        self.times = 0

    async def until_struck(self, times=1, seconds=60):
        await until(f"a fault to strike {times} time(s)", lambda: len(self.struck) >= times, seconds)
        return self.struck[times - 1]


class Proxy:
    def __init__(self, upstream):
        self.url = f"https://{LOOPBACK}:{free_port()}"
        self.calls = []
        self._upstream = upstream
        self._faults = []
        self._open = set()

    def inject(self, matches, strike, times=math.inf):
        """`strike` answers in place of the API server. Of two faults that match, the older strikes."""
        self._faults.append(Fault(matches, strike, times))
        return self._faults[-1]

    def open_calls(self, matches):
        return [call for call in self._open if matches(call)]

    def interrupt(self, matches, strike, times=math.inf):
        """As `inject`, and it hangs up on such calls as are under way, so that they come again."""
        for call in self.open_calls(matches):
            call.hang_up()
        return self.inject(matches, strike, times)

    async def handle(self, request):
        call = Call(request, await request.read(), self._upstream)
        self.calls.append(call)
        self._open.add(call)
        try:
            for fault in self._faults:
                if len(fault.struck) < fault.times and fault.matches(call):
                    fault.struck.append(call)
                    return await fault.strike(call)
            return await call.forward()
        except (aiohttp.ClientError, OSError):
            return call.hang_up()
        finally:
            self._open.discard(call)

    def reroute(self, kubeconfig, copy):
        """Write a copy of the kubeconfig that leads through here."""
        config = json.loads(kubeconfig.read_text())
        config["clusters"][0]["cluster"]["server"] = self.url
        copy.write_text(json.dumps(config))
        return copy


@contextlib.asynccontextmanager
async def proxy_for(plane):
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    serving.load_cert_chain(*plane.authority.issue("proxy", addresses=[LOOPBACK]))
    # With no certificate of its own, the proxy can do only what its caller's token allows.
    trusting = ssl.create_default_context(cafile=plane.authority.certificate)
    trusting.verify_flags &= ~ssl.VERIFY_X509_STRICT
    connector = aiohttp.TCPConnector(ssl=trusting, limit=0)
    async with aiohttp.ClientSession(
        plane.url, connector=connector, timeout=aiohttp.ClientTimeout()
    ) as session:
        proxy = Proxy(session)
        server = web.Server(proxy.handle, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(
                runner, LOOPBACK, int(proxy.url.rpartition(":")[2]), ssl_context=serving
            ).start()
            yield proxy
        finally:
            await runner.cleanup()
