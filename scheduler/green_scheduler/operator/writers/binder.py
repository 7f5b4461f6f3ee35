"""Sends Bindings, and finds out for certain what became of each."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TypeVar

import msgspec

from green_api import names
from green_api.kube import kinds
from green_api.kube.backoff import Backoff
from green_api.kube.client import NO_ANSWER, ApiError, Client
from green_api.objects.pod import Pod as SeenPod
from green_scheduler.core.cores.pins import Pin
from green_scheduler.core.decisions import Bind, Hold, PrepareVolumes
from green_scheduler.core.events import BindFailed, Event
from green_scheduler.operator import metrics
from green_scheduler.operator.writers import volumes
from green_scheduler.operator.writers.pods import say_why_pending

T = TypeVar("T")

_MOST_IN_FLIGHT = 32
_TRIES_WHILE_THROTTLED = 5


class Binder:
    def __init__(
        self,
        client: Client,
        tasks: asyncio.TaskGroup,
        apply: Callable[[Event], None],
        wake: Callable[[], None],
    ) -> None:
        self._client = client
        self._tasks = tasks
        self._apply = apply
        self._wake = wake
        self._in_flight = 0
        self._slots = asyncio.Semaphore(_MOST_IN_FLIGHT)

    @property
    def room(self) -> int:
        return max(_MOST_IN_FLIGHT - self._in_flight, 0)

    def is_busy(self) -> bool:
        return self._in_flight >= _MOST_IN_FLIGHT // 2

    def send(self, bind: Bind) -> None:
        self._in_flight += 1
        self._tasks.create_task(self._in_turn(self._send, bind))

    def prepare(self, preparation: PrepareVolumes) -> None:
        self._in_flight += 1
        self._tasks.create_task(self._in_turn(self._prepare, preparation))

    async def _in_turn(self, carry_out: Callable[[T], Awaitable[None]], decision: T) -> None:
        """A gang's Bindings come all at once, however little room there is."""
        try:
            async with self._slots:
                await carry_out(decision)
        finally:
            self._in_flight -= 1
            self._wake()

    async def _prepare(self, preparation: PrepareVolumes) -> None:
        pod = preparation.pod
        try:
            for write in preparation.writes:
                await volumes.prepare(self._client, write)
        except ApiError as error:
            overtaken = error.status == HTTPStatus.CONFLICT
            self._apply(
                BindFailed(pod.key, pod.uid, None if overtaken else f"binding its volumes failed: {error}")
            )

    async def _send(self, bind: Bind) -> None:
        version = bind.pod.version
        try:
            await self._post(bind, version)
        except ApiError as error:
            if not await self._happened(bind, version, error):
                overtaken = error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)
                self._apply(
                    BindFailed(
                        bind.pod.key, bind.pod.uid, None if overtaken else f"the Binding failed: {error}"
                    )
                )

    async def _post(self, bind: Bind, version: str) -> None:
        pod, pin = bind.pod, bind.pin if isinstance(bind.pin, Pin) else Pin("", "", None)
        binding = {
            "metadata": {
                "name": pod.name,
                "uid": pod.uid,
                "resourceVersion": version,
                "annotations": {names.CPUS: pin.cpus, names.PIN_MODE: pin.mode},
            },
            "target": {"kind": "Node", "name": bind.node},
        }
        backoff = Backoff()
        for tries_left in reversed(range(_TRIES_WHILE_THROTTLED)):
            began = time.monotonic()
            try:
                await self._client.request("POST", kinds.PODS.path(pod.key, "binding"), binding)
            except ApiError as error:
                if not (tries_left and error.transient) or _is_in_doubt(error):
                    raise
                await backoff.wait(error)
            else:
                metrics.BIND_SECONDS.observe(time.monotonic() - began)
                return

    async def _happened(self, bind: Bind, version: str, failure: ApiError) -> bool:
        """Whether the pod has a node after all. Until that is known, its room stays reserved."""
        backoff = Backoff()
        while True:
            try:
                if _is_in_doubt(failure):
                    await self._void(bind, version, failure)
                pod = msgspec.json.decode(await self._client.get(kinds.PODS, bind.pod.key), type=SeenPod)
                return pod.metadata.uid == bind.pod.uid and bool(pod.spec.node_name)
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    return False
                await backoff.wait(error)

    async def _void(self, bind: Bind, version: str, failure: ApiError) -> None:
        """A Binding that got no answer may still be on its way. It holds only for one version of the pod."""
        hold = Hold(bind.pod, "SchedulerError", f"the Binding of version {version} failed: {failure}")
        try:
            await say_why_pending(self._client, hold, version)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise


def _is_in_doubt(error: ApiError) -> bool:
    return error.status == NO_ANSWER or error.status >= HTTPStatus.INTERNAL_SERVER_ERROR
