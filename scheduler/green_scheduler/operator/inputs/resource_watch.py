"""Follows our own custom resources through kopf, and hands them over as parsed models.

kopf runs in a thread with an event loop of its own, because on exit it cancels every task of its loop. That
thread only passes objects on to the main loop: a second thread that was busy would slow down the engine.

Three things that kopf lacks are added here, all through its public interface:

- It does not say when its first list is complete, so `sync` lists once before kopf starts.
- It does not report a deletion that it missed while disconnected. So whenever it lists, we list too, and
  forget what is no longer there.
- It looks for a CRD only once, and exits when a watch fails. So we give it an aiohttp session that notes its
  requests, and start it afresh if it has exited or has stopped asking for one of the kinds.
"""

import asyncio
import contextlib
import itertools
import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

import aiohttp
import kopf
from pydantic import ValidationError

from green_api.defects import keep_running
from green_api.kube.backoff import retry
from green_api.kube.client import Client, api_session, ignoring
from green_api.kube.credentials import Credentials
from green_api.kube.kinds import Kind
from green_api.kube.kubeconfig import PluginError
from green_api.resources.common import Resource
from green_scheduler.operator.writers.rate_limiter import LATENCY

log = logging.getLogger(__name__)

R = TypeVar("R", bound=Resource)

_RENEWAL_SECONDS = 20
# How long kopf may take to discover a kind, on top of the requests that it makes one by one before that.
_DISCOVERY_SECONDS = 10
_DISCOVERY_REQUESTS = 6


async def list_resources(client: Client, model: type[R], *, optional: bool = False) -> dict[str, R]:
    """The valid resources of one kind, by key. An `optional` kind has none if its CRD is not installed."""
    bodies: list[dict[str, Any]] = []
    with ignoring(lambda error: optional and error.is_not_found()):
        bodies = [body async for body in client.items(model.api.path(), dict[str, Any])]
    return {resource.metadata.key: resource for body in bodies if (resource := _parse(model, body))}


def _parse(model: type[R], body: Mapping[str, Any]) -> R | None:
    try:
        return model.model_validate(body)
    except ValidationError as error:
        name, first = body["metadata"]["name"], error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        log.error("ignoring %s/%s (%s); are the CRDs from this version?", model.api, name, problem)
        return None


class ResourceWatch(Generic[R]):
    """Keeps `resources` current, by model and key.

    `changed` gets the key and the resource when one is new or its spec has changed, and the key and None when
    it is gone or no longer valid. A change of status is stored, but not announced.
    """

    def __init__(
        self,
        client: Client,
        models: Iterable[type[R]],
        changed: Callable[[str, R | None], None],
        *,
        optional: bool = False,
    ) -> None:
        self.resources: dict[type[R], dict[str, R]] = {model: {} for model in models}
        self.last_contact: dict[Kind, float] = {}  # when kopf last began a watch of each kind
        self._client = client
        self._changed = changed
        self._optional = optional
        self._models = {model.api: model for model in self.resources}
        self._relisted = {kind: asyncio.Event() for kind in self._models}

    async def sync(self, model: type[R]) -> None:
        """Lists one kind. Call it for each before `run`. Raises ApiError."""
        for key, resource in (await list_resources(self._client, model, optional=self._optional)).items():
            self._set(model, key, resource)

    async def run(self) -> None:
        if not log.isEnabledFor(logging.DEBUG):
            logging.getLogger("kopf").setLevel(logging.CRITICAL)  # our own watches report the same faults
        self.last_contact = dict.fromkeys(self._models, time.monotonic())
        await keep_running(self._run_kopf, *(partial(self._audit, model) for model in self.resources))

    async def _run_kopf(self) -> None:
        while True:
            thread = _KopfThread(self._client.credentials, self._models, self._seen, self._answered)
            thread.start()
            try:
                while thread.is_working():
                    await asyncio.sleep(1)
            finally:
                thread.stop_flag.set()
                await asyncio.to_thread(thread.join, 1)
            for relisted in self._relisted.values():
                relisted.set()  # If a CRD is gone, the next kopf lists nothing of it.

    def _seen(self, kind: Kind, event: kopf.RawEvent) -> None:
        model, metadata = self._models[kind], event["object"]["metadata"]
        key = f"{metadata.get('namespace', '')}/{metadata['name']}".lstrip("/")
        if event["type"] != "DELETED":
            self._set(model, key, _parse(model, event["object"]))
        else:
            self._forget(model, key, metadata["uid"])

    def _answered(self, kind: Kind, is_watch: bool) -> None:
        if is_watch:
            self.last_contact[kind] = time.monotonic()
        else:
            self._relisted[kind].set()

    async def _audit(self, model: type[R]) -> None:
        """After each of kopf's lists, forgets the resources that were deleted without its noticing."""
        relisted, read = self._relisted[model.api], partial(list_resources, optional=self._optional)
        while await relisted.wait():
            relisted.clear()
            known = dict(self.resources[model])
            listed = await retry(lambda: read(self._client, model), when=lambda _: True)
            for key in known.keys() - listed.keys():
                self._forget(model, key, known[key].metadata.uid)

    def _forget(self, model: type[R], key: str, uid: str) -> None:
        """The UID must match, since word of a deletion can arrive after a new resource of the same name."""
        if (resource := self.resources[model].get(key)) and resource.metadata.uid == uid:
            self._set(model, key, None)

    def _set(self, model: type[R], key: str, resource: R | None) -> None:
        resources = self.resources[model]
        before = resources.get(key)
        if resource:
            resources[key] = resource
        else:
            resources.pop(key, None)
        if (before and before.metadata) != (resource and resource.metadata):
            self._changed(key, resource)


class _KopfThread(threading.Thread):
    """One run of kopf. On the main loop, it calls `seen` for each event and `answered` for each response."""

    def __init__(
        self,
        credentials: Credentials,
        kinds: Iterable[Kind],
        seen: Callable[[Kind, kopf.RawEvent], None],
        answered: Callable[[Kind, bool], None],
    ) -> None:
        super().__init__(name="kopf", daemon=True)
        self.stop_flag = threading.Event()
        self._credentials = credentials
        self._answered = answered
        self._main_loop = asyncio.get_running_loop()
        self._has_logged_in = self._has_failed = False
        self._request_due = dict.fromkeys(kinds, time.monotonic() + _DISCOVERY_SECONDS)
        self._registry = kopf.OperatorRegistry()
        kopf.on.login(registry=self._registry)(self._log_in)
        kopf.on.cleanup(registry=self._registry)(self._note_exit)
        for kind in self._request_due:
            # Event handlers, unlike kopf's others, put no finalizer or annotation on the object.
            @kopf.on.event(kind.api_version, kind.plural, id=kind.plural, param=kind, registry=self._registry)
            async def hand_over(event: kopf.RawEvent, param: Any = None, **_: Any) -> None:
                self._on_main_loop(seen, param, event)

    def is_working(self) -> bool:
        """Whether kopf runs, and keeps making requests for every kind, successful or not."""
        slack = _DISCOVERY_REQUESTS * LATENCY.seconds
        is_running = self.is_alive() and not self.stop_flag.is_set()
        return is_running and time.monotonic() < min(self._request_due.values()) + slack

    def run(self) -> None:
        asyncio.run(self._operate())

    async def _operate(self) -> None:
        # When one watch fails, the others end with errors that nobody collects, and that say nothing new.
        asyncio.get_running_loop().set_exception_handler(lambda _, context: log.debug("kopf: %s", context))
        settings = kopf.OperatorSettings()
        settings.posting.enabled = False
        settings.scanning.disabled = True
        settings.process.ultimate_exiting_timeout = None
        settings.watching.server_timeout = _RENEWAL_SECONDS
        settings.watching.client_timeout = _RENEWAL_SECONDS + 3
        settings.networking.connect_timeout = 5
        settings.networking.error_backoffs = itertools.repeat(1)
        try:
            await kopf.operator(
                registry=self._registry,
                settings=settings,
                standalone=True,
                clusterwide=True,
                stop_flag=self.stop_flag,
            )
        except Exception as error:
            if self._has_failed or not self.stop_flag.is_set():
                log.warning("restarting kopf, which failed: %r", error)
        finally:
            self.stop_flag.set()  # kopf waits for the flag in a further thread, which must end too

    async def _note_exit(self, **_: Any) -> None:
        """kopf takes five more seconds to exit after this, which its successor need not wait for."""
        self._has_failed = not self.stop_flag.is_set()
        self.stop_flag.set()

    async def _log_in(self, **_: Any) -> kopf.AiohttpSession:
        if self._has_logged_in:
            await asyncio.sleep(1)  # kopf logs in again after every 401, without a pause
        self._has_logged_in = True
        # A new session uses the current client certificate, in case the last one was refused for its old one.
        with contextlib.suppress(PluginError):
            await self._credentials.current()
        session = api_session(self._credentials, [self._note_request])
        return kopf.AiohttpSession(server=self._credentials.server, aiohttp_session=session)

    async def _note_request(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if self.stop_flag.is_set():
            raise RuntimeError("kopf is stopping")  # A watch that has missed its cancellation ends here.
        kind = next((kind for kind in self._request_due if request.url.path.endswith(kind.path())), None)
        if kind:
            self._request_due[kind] = time.monotonic() + _RENEWAL_SECONDS + _DISCOVERY_SECONDS
        response = await send(request)
        if kind and response.ok:
            self._on_main_loop(self._answered, kind, "watch" in request.url.query)
        return response

    def _on_main_loop(self, callback: Callable[..., None], *arguments: object) -> None:
        if not self.stop_flag.is_set():
            self._main_loop.call_soon_threadsafe(callback, *arguments)
