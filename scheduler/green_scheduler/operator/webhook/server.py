"""Gives new work that may wait a gate: POST /defer for pods, and POST /kueue for Jobs and the like.

A pod gets our scheduling gate. Whatever Kueue queues gets our name among Kueue's admission gates, which Kueue
accepts only at creation. The webhook admits everything, and when in doubt it adds no gate.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import msgspec
from aiohttp import web

from green_api import names
from green_api.defects import keep_running
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import Client
from green_api.kueue_jobs import BATCH_RESOURCES, gets_own_workload, pod_sets_in
from green_api.objects import kueue
from green_api.objects.meta import Metadata, OwnerReference, Part
from green_api.objects.pod import Gate, Pod
from green_api.objects.workload import decode
from green_api.program import Address, serving
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.events import Configured
from green_scheduler.core.model.owner import KUEUE_GATE
from green_scheduler.operator.inputs.configuration import Configuration
from green_scheduler.operator.inputs.kueue import KueueWatches
from green_scheduler.operator.inputs.owners import OwnerFetcher
from green_scheduler.operator.inputs.watches import watches
from green_scheduler.operator.persistence.learned import RunTimeStore
from green_scheduler.operator.webhook.certificate import CertificateRotator

log = logging.getLogger(__name__)


_ANSWER_SECONDS = 1.0
_GATE, _KUEUE_GATE = Gate(names.DEFER_GATE), Gate(KUEUE_GATE)
_MIRROR = "kubernetes.io/config.mirror"
# What the check of who may wait reads: these groups of workloads, and these other kinds.
_WORKLOAD_GROUPS = ("apps", "batch")
_OTHER_KINDS = (kinds.REPLICATION_CONTROLLERS, kinds.SERVICES, kinds.RESOURCE_QUOTAS, kinds.LEASES)
_RUN_TIMES_SECONDS = 60.0


_Patch = list[dict[str, object]]


class _Kind(Part):
    group: str = ""
    version: str = "v1"
    kind: str = "Pod"


class _Request(Part):
    uid: str
    kind: _Kind = msgspec.field(default_factory=_Kind)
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
        self._kueue = KueueWatches(self.client, engine.apply, workloads=False)
        self._has_policies = False

    @property
    def _is_synced(self) -> bool:
        return self._has_policies and all(watch.synced.is_set() for watch in self._watches)

    def why_not_ready(self) -> str | None:
        return None if self._rotator.has_tried and self._is_synced else "the webhook is still starting"

    async def run(self, address: Address) -> None:
        routes = [
            web.post("/defer", partial(self._review, self._gate_pod)),
            web.post("/kueue", partial(self._review, self._gate_job)),
        ]
        watching = (self._kueue.run, *(watch.run for watch in self._watches))
        async with serving(address, routes, "--webhook-listen", self._rotator.context):
            await keep_running(self._rotator.run, self._follow_policies, self._reload_run_times, *watching)

    async def _review(
        self, mutate: Callable[[_Request], Awaitable[_Patch]], call: web.Request
    ) -> web.Response:
        try:
            request = msgspec.json.decode(await call.read(), type=_Review).request
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=f"this is no AdmissionReview: {error}\n") from None
        response: dict[str, object] = {"uid": request.uid, "allowed": True}
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                if self._may_gate(request) and (patch := await mutate(request)):
                    response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(patch)}
        except Exception as error:  # The API server has not validated the object yet, so it may be anything.
            log.info("a %s of %s gets no gate: %r", request.kind.kind.lower(), request.namespace, error)
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return web.Response(body=msgspec.json.encode(review), content_type="application/json")

    def _may_gate(self, request: _Request) -> bool:
        """Nothing in our own namespace gets a gate, since the pods that would lift it are there."""
        is_new = request.operation == "CREATE" and not request.sub_resource
        if not is_new or request.namespace == self.namespace or not self.is_led():
            return False
        return self._is_synced and self._engine.is_main and not self.configuration.is_paused

    async def _gate_pod(self, request: _Request) -> _Patch:
        """A pod that Kueue queues gets the admission gate, as it would hold quota behind a scheduling gate.

        Kueue's webhook may come after ours. The API server then calls us again, and we exchange the gates.
        """
        pod = msgspec.json.decode(request.object, type=Pod)
        metadata, gates = _as_new(pod.metadata, request), pod.spec.scheduling_gates
        is_queued = _KUEUE_GATE in gates and self._may_gate_for_kueue(metadata)
        if pod.spec.node_name or _MIRROR in metadata.annotations or (_GATE in gates and not is_queued):
            return []
        if (await self._owners.eligibility(partial(self._engine.eligibility, pod))).latest is None:
            return []
        if is_queued:
            others = [gate for gate in gates if gate != _GATE]
            return [_set("/spec/schedulingGates", others), _admission_gate(metadata)]
        return (
            []
            if kueue.GATE in kueue.gates_in(metadata.annotations)
            else [_set("/spec/schedulingGates", (*gates, _GATE))]
        )

    async def _gate_job(self, request: _Request) -> _Patch:
        """For a Job, or any other kind that Kueue queues. Kueue's webhook may yet add the queue's label."""
        job, kind = decode(bytes(request.object)), request.kind
        metadata = _as_new(job.metadata, request)
        if not (kueue.QUEUE_NAME in metadata.labels and self._may_gate_for_kueue(metadata)):
            return []
        if f"{kind.kind.lower()}s" not in BATCH_RESOURCES.get(kind.group, ()):
            return []
        reference = OwnerReference(f"{kind.group}/{kind.version}", kind.kind)
        pod_sets = pod_sets_in(msgspec.json.decode(request.object).get("spec"))
        answer = await self._owners.eligibility(
            partial(self._engine.kueue_eligibility, reference, job, pod_sets)
        )
        return [] if answer.latest is None else [_admission_gate(metadata)]

    def _may_gate_for_kueue(self, metadata: Metadata) -> bool:
        """We add no gate that we could not see on a Workload, and so would never lift."""
        has_gate = kueue.GATE in kueue.gates_in(metadata.annotations)
        return self._kueue.state == "Followed" and not has_gate and gets_own_workload(metadata)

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


def _as_new(metadata: Metadata, request: _Request) -> Metadata:
    """A new object may lack its namespace, and a copy of an old one may still have its time."""
    metadata.namespace, metadata.creation_timestamp = request.namespace, None
    return metadata


def _set(path: str, value: object) -> dict[str, object]:
    return {"op": "add", "path": path, "value": value}


def _admission_gate(metadata: Metadata) -> dict[str, object]:
    gates = ",".join((*kueue.gates_in(metadata.annotations), kueue.GATE))
    return _set("/metadata/annotations", metadata.annotations | {kueue.GATED_BY: gates})
