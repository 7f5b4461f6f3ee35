"""Runs kopf, which follows the custom resources, in a thread and event loop of its own.

It needs its own loop because it cancels every task there on exit. It only hands objects over: a busy
second thread would slow each step of the engine.
"""

import asyncio
import itertools
import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import aiohttp
import kopf

from green_api.kube.credentials import Credentials
from green_api.kube.kinds import Kind

log = logging.getLogger(__name__)

# Called on the main loop with the kind, the object, and whether it was deleted.
Deliver = Callable[[Kind, Mapping[str, Any], bool], None]


class KopfThread:
    def __init__(self, credentials: Credentials, kinds: Iterable[Kind], deliver: Deliver) -> None:
        self._credentials = credentials
        self._deliver = deliver
        self._main_loop = asyncio.get_running_loop()
        self._stop = threading.Event()
        self._logged_in = False
        self._thread = threading.Thread(target=self._operate, name="kopf", daemon=True)
        self._registry = kopf.OperatorRegistry()
        kopf.on.login(registry=self._registry)(self._login)
        for kind in kinds:
            self._handle(kind)

    @property
    def has_died(self) -> bool:
        return self._thread.ident is not None and not self._thread.is_alive()

    async def run(self) -> None:
        if not log.isEnabledFor(logging.DEBUG):
            logging.getLogger("kopf").setLevel(logging.CRITICAL)  # our own watches report the same faults
        self._thread.start()
        try:
            await asyncio.Future()
        finally:
            self._stop.set()
            await asyncio.to_thread(self._thread.join, 2)

    def _handle(self, kind: Kind) -> None:
        # Event handlers, unlike kopf's others, put no finalizer or annotation on the object.
        @kopf.on.event(kind.api_version, kind.plural, id=kind.plural, registry=self._registry)
        async def hand_over(event: kopf.RawEvent, **_: Any) -> None:
            if not self._stop.is_set():
                deleted = event["type"] == "DELETED"
                self._main_loop.call_soon_threadsafe(self._deliver, kind, event["object"], deleted)

    async def _login(self, **_: Any) -> kopf.AiohttpSession:
        if self._logged_in:
            await asyncio.sleep(1)  # after a 401, while the main loop reads the token again
        self._logged_in = True
        credentials = self._credentials

        async def authorize(
            request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            request.server_hostname = credentials.server_name
            if credentials.authorization:
                request.headers["Authorization"] = credentials.authorization.strip()
            return await send(request)

        connector = aiohttp.TCPConnector(ssl=credentials.ssl_context())
        session = aiohttp.ClientSession(connector=connector, proxy=credentials.proxy, middlewares=[authorize])
        return kopf.AiohttpSession(server=credentials.server, aiohttp_session=session)

    def _operate(self) -> None:
        settings = kopf.OperatorSettings()
        settings.posting.enabled = False
        settings.scanning.disabled = True
        settings.process.ultimate_exiting_timeout = None
        settings.watching.server_timeout = 60
        settings.watching.client_timeout = 70
        settings.networking.connect_timeout = 5
        settings.networking.error_backoffs = itertools.repeat(1)  # a watcher that gives up is not restarted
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
            log.error("kopf has stopped: %r", error)
