"""Serves POST /defer, which adds our scheduling gate to each new pod that may wait.

The webhook admits every pod, and when in doubt it adds no gate.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import msgspec
from aiohttp import web

from green_api import names
from green_api.defects import keep_running
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import Client
from green_api.objects.meta import Part
from green_api.objects.pod import Gate, Pod
from green_api.program import Address, serving
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.events import Configured
from green_scheduler.operator.inputs.configuration import Configuration
from green_scheduler.operator.inputs.owners import OwnerFetcher
from green_scheduler.operator.inputs.watches import watches
from green_scheduler.operator.persistence.learned import RunTimeStore
from green_scheduler.operator.webhook.certificate import CertificateRotator

log = logging.getLogger(__name__)


_ANSWER_SECONDS = 1.0
_GATE = Gate(names.DEFER_GATE)
_MIRROR = "kubernetes.io/config.mirror"
# What the check of who may wait reads: these groups of workloads, and these other kinds.
_WORKLOAD_GROUPS = ("apps", "batch")
_OTHER_KINDS = (kinds.REPLICATION_CONTROLLERS, kinds.SERVICES, kinds.RESOURCE_QUOTAS, kinds.LEASES)
_RUN_TIMES_SECONDS = 60.0


class _Request(Part):
    uid: str
    operation: str = ""
    namespace: Annotated[str, msgspec.Meta(pattern=r"\A[-a-z0-9]*\Z")] = ""  # it becomes part of a URL
    sub_resource: str = ""
    object: msgspec.Raw = msgspec.Raw(b"null")


class _Review(Part):
    request: _Request


@dataclass(eq=False)
class Webhook:
    """It has its own engine, which follows no pods and no nodes. So any replica can answer, and cheaply."""

    client: Client
    tasks: asyncio.TaskGroup
    configuration: Configuration
    name: str
    namespace: str
    is_led: Callable[[], bool]  # whether the scheduler is there to lift a gate again

    def __post_init__(self) -> None:
        self._engine = engine = Engine(self.name, self.namespace, accounting=False)
        self._owners = OwnerFetcher(self.client, self.tasks, engine.apply)
        self._run_times = RunTimeStore(self.client, engine, engine.apply, self.name, self.namespace)
        self._rotator = CertificateRotator(self.client, self.namespace, f"{self.name}-scheduler")
        every = watches(self.client, engine.apply)
        self._watches = [
            each for each in every if each.kind.group in _WORKLOAD_GROUPS or each.kind in _OTHER_KINDS
        ]
        self._has_policies = False

    @property
    def _is_synced(self) -> bool:
        return self._has_policies and all(watch.synced.is_set() for watch in self._watches)

    def why_not_ready(self) -> str | None:
        return None if self._rotator.has_tried and self._is_synced else "the webhook is still starting"

    async def run(self, address: Address) -> None:
        routes, watching = [web.post("/defer", self._review)], (watch.run for watch in self._watches)
        async with serving(address, routes, "--webhook-listen", self._rotator.context):
            await keep_running(self._rotator.run, self._follow_policies, self._reload_run_times, *watching)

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
        except Exception as error:  # The API server has not validated the pod yet, so it may be anything.
            log.info("a pod of %s gets no gate: %r", request.namespace, error)
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return web.Response(body=msgspec.json.encode(review), content_type="application/json")

    async def _gates(self, request: _Request) -> tuple[Gate, ...] | None:
        """Returns the pod's gates with ours added, or None to leave them as they are.

        No pod of our own namespace gets the gate, since those are the pods that would lift it.
        """
        is_new = request.operation == "CREATE" and not request.sub_resource
        if not is_new or request.namespace == self.namespace or not self.is_led():
            return None
        pod = msgspec.json.decode(request.object, type=Pod)
        pod.metadata.namespace, gates = request.namespace, pod.spec.scheduling_gates
        pod.metadata.creation_timestamp = None  # A copy of an old pod may still have one.
        if pod.spec.node_name or _MIRROR in pod.metadata.annotations or _GATE in gates:
            return None
        if not (self._is_synced and self._engine.is_main) or self.configuration.is_paused:
            return None
        may_wait = (await self._owners.eligibility(self._engine, pod)).latest is not None
        return (*gates, _GATE) if may_wait else None

    async def _follow_policies(self) -> None:
        await self.configuration.synced.wait()
        with self.configuration.subscribed(lambda now: self._engine.apply(Configured(now.policies))):
            self._has_policies = True
            await asyncio.Future()

    async def _reload_run_times(self) -> None:
        while True:
            with contextlib.suppress(SetupError):
                # The leader's run times are better than any that can be learned without seeing the pods.
                await self._run_times.load(replace=True)
            await asyncio.sleep(_RUN_TIMES_SECONDS)
