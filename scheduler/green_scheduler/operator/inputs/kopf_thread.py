"""Runs kopf, which follows the custom resources, in a thread and event loop of its own.

It needs its own loop because it cancels every task there on exit. It only hands objects over: a busy
second thread would slow each step of the engine.
"""

import asyncio
import contextlib
import itertools
import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import aiohttp
import kopf

from green_api.kube.client import api_session
from green_api.kube.credentials import Credentials
from green_api.kube.kinds import Kind
from green_api.kube.kubeconfig import PluginError
from green_scheduler.operator.writers.rate_limiter import LATENCY

log = logging.getLogger(__name__)

# Called on the main loop with the kind, the object, and whether it was deleted.
Deliver = Callable[[Kind, Mapping[str, Any], bool], None]

_RENEWAL_SECONDS = 20
_DISCOVERY_SECONDS = 10
_DISCOVERY_REQUESTS = 6  # one after the other, before its first watch
_RESTART_SECONDS = 1


class KopfThread:
    """kopf restarts no watcher that fails. We know them by their requests, and then start it all afresh."""

    def __init__(
        self,
        credentials: Credentials,
        kinds: Iterable[Kind],
        deliver: Deliver,
        listed: Callable[[Kind], None],
    ) -> None:
        self.last_contact: dict[Kind, float] = {}
        self._kinds = {kind.path(): kind for kind in kinds}
        self._credentials = credentials
        self._deliver = deliver
        self._listed = listed
        self._main_loop = asyncio.get_running_loop()
        self._stop = threading.Event()
        self._watchers: set[asyncio.Task[Any]] = set()
        self._logged_in = False
        self._registry = kopf.OperatorRegistry()
        kopf.on.login(registry=self._registry)(self._login)
        for kind in self._kinds.values():
            self._handle(kind)

    async def run(self) -> None:
        if not log.isEnabledFor(logging.DEBUG):
            logging.getLogger("kopf").setLevel(logging.CRITICAL)  # our own watches report the same faults
        self.last_contact = dict.fromkeys(self._kinds.values(), time.monotonic())
        while True:
            self._stop, self._watchers, self._logged_in = threading.Event(), set(), False
            ended = asyncio.Event()
            thread = threading.Thread(target=self._operate, args=[ended], name="kopf", daemon=True)
            thread.start()
            try:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(
                        ended.wait(), _DISCOVERY_SECONDS + _DISCOVERY_REQUESTS * LATENCY.seconds
                    )
                if len(self._watchers) < len(self._kinds):
                    self._stop.set()  # it looks for a CRD only once
                await ended.wait()
            finally:
                self._stop.set()
                await asyncio.to_thread(thread.join, 2)
            await asyncio.sleep(_RESTART_SECONDS)

    def _handle(self, kind: Kind) -> None:
        # Event handlers, unlike kopf's others, put no finalizer or annotation on the object.
        @kopf.on.event(kind.api_version, kind.plural, id=kind.plural, registry=self._registry)
        async def hand_over(event: kopf.RawEvent, **_: Any) -> None:
            if not self._stop.is_set():
                deleted = event["type"] == "DELETED"
                self._main_loop.call_soon_threadsafe(self._deliver, kind, event["object"], deleted)

    async def _login(self, **_: Any) -> kopf.AiohttpSession:
        if self._logged_in:
            await asyncio.sleep(1)  # kopf logs in again after every 401, without a pause
        self._logged_in = True
        # A new session shows the current client certificate, if that is why the last one was refused.
        with contextlib.suppress(PluginError):
            await self._credentials.current()
        session = api_session(self._credentials, [self._supervise])
        return kopf.AiohttpSession(server=self._credentials.server, aiohttp_session=session)

    async def _supervise(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        kind = next((kind for path, kind in self._kinds.items() if request.url.path.endswith(path)), None)
        if kind and (watcher := asyncio.current_task()) and watcher not in self._watchers:
            self._watchers.add(watcher)
            watcher.add_done_callback(self._watcher_ended)
        response = await send(request)
        if kind and response.ok and not self._stop.is_set():
            if "watch" in request.url.query:
                self.last_contact[kind] = time.monotonic()
            else:
                self._main_loop.call_soon_threadsafe(self._listed, kind)
        return response

    def _watcher_ended(self, watcher: asyncio.Task[Any]) -> None:
        if not watcher.cancelled() and (error := watcher.exception()):
            log.warning("restarting kopf, as one of its watches failed: %r", error)
        self._stop.set()
        for other in self._watchers:
            other.cancel()  # left to kopf, they can swallow their cancellation and hang its exit

    def _operate(self, ended: asyncio.Event) -> None:
        settings = kopf.OperatorSettings()
        settings.posting.enabled = False
        settings.scanning.disabled = True
        settings.process.ultimate_exiting_timeout = None
        settings.watching.server_timeout = _RENEWAL_SECONDS
        settings.watching.client_timeout = _RENEWAL_SECONDS + 3
        settings.networking.connect_timeout = 5
        settings.networking.error_backoffs = itertools.repeat(1)
        operator = kopf.operator(
            registry=self._registry,
            settings=settings,
            standalone=True,
            clusterwide=True,
            stop_flag=self._stop,
        )
        try:
            asyncio.run(operator)
        except Exception as error:
            if not self._stop.is_set():
                log.warning("restarting kopf, which failed: %r", error)
        with contextlib.suppress(RuntimeError):  # the program is ending, and its loop is closed
            self._main_loop.call_soon_threadsafe(ended.set)
