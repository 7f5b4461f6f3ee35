"""Sends Bindings, and finds out for certain what became of each.

A pod's room on its node stays reserved from the decision until the outcome of its Binding is certain. So we
cannot hang up on a Binding as on other writes: it might still land, on room that we have given away. Yet a
tenant's admission webhook may refuse every Binding, or let each hang for 30 s. Three rules keep that from
delaying the other tenants:

1. A Binding that stalls loses its slot, so that others can be sent.
2. A pod whose Binding is refused is blocked: it gives back its room until a dry run passes (see `blocked`).
3. While any Binding is stalled, or another pod of the same namespace is blocked, a namespace is probed first.
   One of its pods is sent as a dry run, and the others wait for the result without a slot. If it passes they
   are all sent, so a healthy namespace pays one more request. If not, they are all blocked.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial

import msgspec

from green_api import names
from green_api.defects import DEFECTS, keep_running
from green_api.kube import kinds
from green_api.kube.backoff import Backoff, retry
from green_api.kube.client import MERGE_PATCH, ApiError, Client, ignoring
from green_api.objects.pod import Pod as SeenPod
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.decisions import (
    Bind,
    Hold,
    Pin,
    PrepareDevices,
    PrepareVolumes,
    ReleaseDeviceClaim,
    ReserveVolume,
    SelectNode,
)
from green_scheduler.core.model.events import BindFailed, Event
from green_scheduler.core.model.pod import PodSnapshot
from green_scheduler.core.model.reasons import Common
from green_scheduler.core.model.volumes import SELECTED_NODE
from green_scheduler.operator.leader.lease import DRY_RUN
from green_scheduler.operator.metrics import metrics
from green_scheduler.operator.writers.blocked import BlockedPods, Placement, group_of, why_failed
from green_scheduler.operator.writers.device_claims import DeviceClaimWriter
from green_scheduler.operator.writers.failures import BINDINGS, FAILURES
from green_scheduler.operator.writers.pods import say_why_pending
from green_scheduler.operator.writers.rate_limiter import LATENCY, RateLimiter, Slots
from green_scheduler.operator.writers.write_queue import WriteQueue, stalled

_SLOTS = 32
_MAX_STALLED_PER_NAMESPACE = 48
_TRIES = 5
# A probe's timeout, as a share of the time after which a write counts as stalled.
_PROBE_SHARE = 0.8
_CHECKS_PER_SECOND = 400
# For this long, the outcome of one Binding or dry run stands for its whole namespace.
_PASSED_SECONDS = 1.0
_FAILED_SECONDS = 2.0
# For this long, a pod that was unblocked needs no further probe. That covers the engine's longest backoff.
_UNBLOCKED_SECONDS = 30.0


class _ExpiringSet:
    """A set whose members expire."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._until: dict[Hashable, float] = {}  # the oldest first

    def __contains__(self, member: Hashable) -> bool:
        return time.monotonic() < self._until.get(member, 0)

    def add(self, member: Hashable) -> None:
        self.discard(member)
        while self._until and (oldest := next(iter(self._until))) not in self:
            del self._until[oldest]
        self._until[member] = time.monotonic() + self._seconds + LATENCY.seconds

    def discard(self, member: Hashable) -> None:
        self._until.pop(member, None)


@dataclass(eq=False)
class Binder:
    client: Client
    tasks: asyncio.TaskGroup
    apply: Callable[[Event], None]
    wake: Callable[[], None]  # called when there is room for another placement
    engine: Engine
    annotations: Mapping[str, str] = field(default_factory=dict)  # that every Binding also puts on its pod

    def __post_init__(self) -> None:
        self._in_flight = 0  # the placements that have a slot, or wait for one
        self._slots = Slots(_SLOTS, self._slot_freed)
        self._stalled = Counter[str]()  # by namespace
        self._latest: dict[PodSnapshot, dict[type, Placement]] = {}  # of each type
        self._passed = _ExpiringSet(_PASSED_SECONDS)  # namespaces
        self._failed = _ExpiringSet(_FAILED_SECONDS)  # namespaces
        self._unblocked = _ExpiringSet(_UNBLOCKED_SECONDS)  # pods and gangs
        self._probes: dict[str, asyncio.Event] = {}  # by namespace; set when the probe ends
        self._dry_runs = WriteQueue(BINDINGS, RateLimiter(_CHECKS_PER_SECOND), vital=True)
        self._blocked = BlockedPods(self._dry_runs, self._recheck, self.apply, self._unblocked.add)
        self._in_doubt = WriteQueue("bindings-in-doubt", RateLimiter(_CHECKS_PER_SECOND), vital=True)
        self._device_claims = DeviceClaimWriter(self.client, self.engine)
        self._releases = WriteQueue("device-releases", RateLimiter(_CHECKS_PER_SECOND), vital=True)

    async def run(self) -> None:
        """Sends the writes that wait their turn: dry runs, those that resolve a doubt, and releases."""
        self._device_claims.begin_term()
        await keep_running(self._dry_runs.run, self._in_doubt.run, self._releases.run)

    @property
    def room(self) -> int:
        """How many more placements can be sent without waiting for a slot."""
        return max(_SLOTS - self._in_flight, 0)

    def is_busy(self) -> bool:
        return self._in_flight >= _SLOTS // 2

    def send(self, placement: Placement) -> None:
        """A pod's volumes and its devices are prepared side by side. Its Binding supersedes both."""
        self._in_flight += 1
        others = {} if isinstance(placement, Bind) else self._latest.get(placement.pod, {})
        self._latest[placement.pod] = others | {type(placement): placement}
        self.tasks.create_task(self._carry_out(placement))

    def release(self, release: ReleaseDeviceClaim) -> None:
        """Gives back devices that no Binding will use. The write is repeated until it works or is moot."""
        key = release.claim.key
        self._releases.put(key, partial(self._device_claims.release, release), key.partition("/")[0])

    def is_releasing_in(self, namespace: str) -> bool:
        return self._releases.has_writes_in(namespace)

    def forget(self, pod: PodSnapshot) -> None:
        """Call it when the pod is bound or gone."""
        self._latest.pop(pod, None)
        self._blocked.forget(pod)

    def _slot_freed(self) -> None:
        self._in_flight -= 1
        self.wake()

    async def _carry_out(self, placement: Placement) -> None:
        """Waits for a slot, since a gang's Bindings come all at once, and then makes the writes."""
        pod, namespace, has_stalled = placement.pod, placement.pod.namespace, False

        def stall() -> None:
            nonlocal has_stalled
            has_stalled = True
            self._stalled[namespace] += 1
            self._note_failure(namespace, stalled())

        await self._take_slot(namespace)
        try:
            with self._slots.held(stall):
                if not await self._may_send(placement):
                    self._block(placement, None)
                    return
                await (self._bind(placement) if isinstance(placement, Bind) else self._prepare(placement))
        except ApiError as error:
            self._give_up(placement, error, has_stalled)
        except Exception as defect:
            DEFECTS.report("write", f"to bind {pod.key}", defect)
            self.apply(BindFailed(pod.key, pod.uid, f"the scheduler failed on this pod: {defect!r}"))
        else:
            self._passed.add(namespace)
            if has_stalled:
                # A webhook that hangs but fails open is only slow. Each pod that passes makes way for two.
                self._blocked.let_through(namespace, 2)
            if not self._dry_runs.has_writes_in(namespace) and self._stalled[namespace] == has_stalled:
                FAILURES.clear(BINDINGS, namespace)
        finally:
            if has_stalled:
                self._stalled -= Counter([namespace])

    async def _take_slot(self, namespace: str) -> None:
        """While the namespace is being probed, the slot is given back, and taken again afterwards."""
        await self._slots.acquire()
        while probe := self._probes.get(namespace):
            self._slots.release()
            await probe.wait()
            self._in_flight += 1
            await self._slots.acquire()

    async def _may_send(self, placement: Placement) -> bool:
        """Rule 3. A recent success or failure in the namespace spares the probe."""
        namespace = placement.pod.namespace
        if not (self._stalled or self._blocked.has_any_in(namespace)):
            return True
        if self._stalled[namespace] >= _MAX_STALLED_PER_NAMESPACE:
            return False
        if namespace in self._passed or group_of(placement.pod) in self._unblocked:
            return True
        return namespace not in self._failed and await self._probe(placement)

    async def _probe(self, placement: Placement) -> bool:
        """Makes a dry run. The pod keeps its room meanwhile, so that it does not lose it to a later pod."""
        namespace = placement.pod.namespace
        self._probes[namespace] = asyncio.Event()
        try:
            async with asyncio.timeout(_PROBE_SHARE * LATENCY.stall_seconds):
                await self._dry_run(placement)
        except (ApiError, TimeoutError) as error:
            self._note_failure(namespace, error if isinstance(error, ApiError) else stalled())
            return False
        finally:
            self._probes.pop(namespace).set()
        self._passed.add(namespace)
        return True

    def _note_failure(self, namespace: str, error: ApiError) -> None:
        self._failed.add(namespace)
        FAILURES.note(BINDINGS, namespace, error)

    def _give_up(self, placement: Placement, error: ApiError, has_stalled: bool) -> None:
        """Tells the engine of a certain failure. The pod is blocked if another try would fail too."""
        pod = placement.pod
        if not self._is_latest(placement):
            return
        if error.is_outdated():
            self.apply(BindFailed(pod.key, pod.uid, None))
        elif has_stalled or error.is_lasting():
            self._note_failure(pod.namespace, error)
            self._passed.discard(pod.namespace)
            self._block(placement, error)
        else:
            self.apply(BindFailed(pod.key, pod.uid, why_failed(placement, error)))

    def _is_latest(self, placement: Placement) -> bool:
        """A pod can be deleted or placed anew while a volume's write hangs. That write's failure is moot."""
        return self._latest.get(placement.pod, {}).get(type(placement)) is placement

    def _block(self, placement: Placement, error: ApiError | None) -> None:
        if self._is_latest(placement):
            self._unblocked.discard(group_of(placement.pod))
            self._blocked.block(placement, error)

    async def _recheck(self, placement: Placement) -> None:
        """A blocked pod's dry run. It is skipped, which unblocks the pod, if its node no longer suits it.

        Admission may have objected only to that node, and the engine will now choose another.
        """
        if not isinstance(placement, Bind) or self.engine.may_use(placement.pod, placement.node, time.time()):
            await self._dry_run(placement)

    async def _dry_run(self, placement: Placement) -> None:
        with ignoring(ApiError.is_outdated):
            if isinstance(placement, Bind):
                await self._post(placement, "", DRY_RUN)
            else:
                await self._prepare(placement, DRY_RUN)

    async def _prepare(self, preparation: PrepareVolumes | PrepareDevices, query: str = "") -> None:
        if isinstance(preparation, PrepareDevices):
            await self._device_claims.prepare(preparation, query)
            return
        for write in preparation.writes:
            path, patch = _volume_patch(write)
            await self.client.request("PATCH", path + query, patch, content_type=MERGE_PATCH)

    async def _bind(self, bind: Bind) -> None:
        """Raises ApiError only once the Binding has certainly failed. Its room stays reserved until then."""
        version, backoff = self.engine.latest(bind.pod).version, Backoff()
        for _ in range(_TRIES):
            try:
                began = time.monotonic()
                await self._post(bind, version)
                metrics.BIND_SECONDS.observe(time.monotonic() - began)
                return
            except ApiError as error:
                failure = error
            if failure.is_from_admission():
                break
            if failure.transient:
                FAILURES.note(BINDINGS, bind.pod.namespace, failure)
                await backoff.wait(failure)
            if failure.is_in_doubt():
                await self._resolve_doubt(bind, version, failure)
            seen = await retry(partial(self._read, bind.pod), when=lambda _: True)
            if seen and seen.spec.node_name:
                return
            if not seen or seen.metadata.deletion_timestamp or not _is_worth_repeating(bind, failure):
                break
            version = seen.metadata.resource_version
        raise failure

    async def _post(self, bind: Bind, version: str, query: str = "") -> None:
        pod, mode = bind.pod, (bind.pin.mode if isinstance(bind.pin, Pin) else "")
        ours = {
            names.CPUS: bind.cpus,
            names.PIN_MODE: mode,
            names.PIN_ROTATION: bind.rotation,
            names.SLOW_ORDER: bind.slow_order,
        }
        binding = {
            "metadata": {
                "name": pod.name,
                "uid": pod.uid,
                "resourceVersion": version,
                "annotations": {**ours, **self.annotations},
            },
            "target": {"kind": "Node", "name": bind.node},
        }
        await self.client.request("POST", kinds.PODS.path(pod.key, "binding") + query, binding)

    async def _read(self, pod: PodSnapshot) -> SeenPod | None:
        """The pod as the API server has it, or None if it is gone."""
        with ignoring(ApiError.is_moot):
            seen = msgspec.json.decode(await self.client.get(kinds.PODS, pod.key), type=SeenPod)
            return seen if seen.metadata.uid == pod.uid else None
        return None

    async def _resolve_doubt(self, bind: Bind, version: str, failure: ApiError) -> None:
        """Returns once a Binding that got no answer, and may still be on its way, can no longer land.

        A Binding is valid for one version of the pod, so any change to the pod voids it. We change its
        status. If that is refused, we send the same Binding again, which is safe as its room is still
        reserved.
        """
        pod, is_resolved = bind.pod, asyncio.Event()
        hold = Hold(
            pod, "SchedulerError", Common.QUOTED(f"the Binding of version {version} failed: {failure}")
        )

        async def change_the_pod() -> None:
            try:
                await say_why_pending(self.client, hold, version)
            except ApiError as error:
                if error.is_outdated() or not error.is_lasting():
                    raise
                if (seen := await self._read(pod)) and seen.metadata.resource_version == version:
                    await self._post(bind, version)

        async def write() -> None:
            with ignoring(ApiError.is_outdated):
                await change_the_pod()
            is_resolved.set()

        self._in_doubt.put(pod, write, pod.namespace)
        await is_resolved.wait()


def _is_worth_repeating(bind: Bind, failure: ApiError) -> bool:
    """Resolving a doubt can take long, so the pod is then placed anew, unless that strands its gang."""
    if failure.is_in_doubt():
        return bind.pod.gang is not None
    return failure.transient or failure.is_conflict()


def _volume_patch(write: ReserveVolume | SelectNode) -> tuple[str, object]:
    """The path and the patch that ask for a claim to be bound. It conflicts if the object has changed."""
    claim = write.claim
    if isinstance(write, SelectNode):
        metadata = {"resourceVersion": claim.version, "annotations": {SELECTED_NODE: write.node}}
        return kinds.CLAIMS.path(claim.key), {"metadata": metadata}
    namespace, _, name = claim.key.partition("/")
    reference = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": name}
    # The controller may undo a binding that carries this mark, but never one that a person made.
    marks = {} if write.volume.claim_key else {"pv.kubernetes.io/bound-by-controller": "yes"}
    return kinds.VOLUMES.path(write.volume.name), {
        "metadata": {"resourceVersion": write.volume.version, "annotations": marks},
        "spec": {"claimRef": reference | {"uid": claim.uid}},
    }
