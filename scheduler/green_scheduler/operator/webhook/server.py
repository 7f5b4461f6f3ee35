"""Serves POST /defer. It admits every pod, and when in doubt adds no gate."""

import asyncio
import logging
from collections.abc import Callable
from typing import Annotated

import msgspec
from aiohttp import web

from green_api import names
from green_api.defects import keep_running
from green_api.errors import SetupError
from green_api.kube.client import Client
from green_api.objects.meta import Part
from green_api.objects.pod import Gate, Pod
from green_api.program import Address
from green_scheduler.operator.webhook.judge import DeferralChecker
from green_scheduler.operator.webhook.trust import CertificateRotator

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 1.0
_LARGEST_BYTES = 4 * 1024 * 1024  # more than the API server accepts of a pod
_GATE = Gate(names.DEFER_GATE)
_MIRROR = "kubernetes.io/config.mirror"


class _Request(Part):
    uid: str
    operation: str = ""
    namespace: Annotated[str, msgspec.Meta(pattern=r"\A[-a-z0-9]*\Z")] = ""  # it becomes part of a URL
    sub_resource: str = ""
    object: msgspec.Raw = msgspec.Raw(b"null")


class _Review(Part):
    request: _Request


class Webhook:
    """`is_led` says whether the scheduler is there to lift a gate again."""

    def __init__(
        self, client: Client, tasks: asyncio.TaskGroup, name: str, namespace: str, is_led: Callable[[], bool]
    ) -> None:
        self._namespace = namespace
        self._is_led = is_led
        self._judge = DeferralChecker(client, tasks, name, namespace)
        self._trust = CertificateRotator(client, namespace, f"{name}-scheduler")

    def why_not_ready(self) -> str | None:
        return None if self._trust.has_tried and self._judge.is_synced else "the webhook is still starting"

    async def run(self, address: Address) -> None:
        app = web.Application(client_max_size=_LARGEST_BYTES)
        app.router.add_post("/defer", self._review)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            try:
                site = web.TCPSite(
                    runner, address.host or None, address.port, ssl_context=self._trust.context
                )
                await site.start()
            except OSError as error:
                raise SetupError(
                    f"cannot listen on {address.host}:{address.port} ({error.strerror}); "
                    "choose another with --webhook-listen"
                ) from None
            await keep_running(self._trust.run, self._judge.run)
        finally:
            await runner.cleanup()

    async def _review(self, call: web.Request) -> web.Response:
        try:
            request = msgspec.json.decode(await call.read(), type=_Review).request
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=f"this is no AdmissionReview: {error}\n") from None
        response: dict[str, object] = {"uid": request.uid, "allowed": True}
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                if gates := await self._gates(request):
                    patch = [{"op": "add", "path": "/spec/schedulingGates", "value": gates}]
                    response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(patch)}
        except Exception as error:  # the API server has not validated the pod yet
            log.info("a pod of %s gets no gate: %r", request.namespace, error)
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return web.Response(body=msgspec.json.encode(review), content_type="application/json")

    async def _gates(self, request: _Request) -> tuple[Gate, ...] | None:
        """None to leave them as they are. Our own namespace has the pods that rescue all others."""
        is_new = request.operation == "CREATE" and not request.sub_resource
        if not is_new or request.namespace == self._namespace or not self._is_led():
            return None
        pod = msgspec.json.decode(request.object, type=Pod)
        pod.metadata.namespace, gates = request.namespace, pod.spec.scheduling_gates
        pod.metadata.creation_timestamp = None  # a copy of an old pod may bear one
        if pod.spec.node_name or _MIRROR in pod.metadata.annotations or _GATE in gates:
            return None
        return (*gates, _GATE) if await self._judge.may_wait(pod) else None
