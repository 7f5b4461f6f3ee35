"""A cluster in memory, on a virtual clock, with the scheduler's own engine in it.

It plays the API server, the operator's writers, and the controllers that a write of ours waits for. Objects
go in through `put` and `remove`, and the engine hears of each as it would from a watch. Each of the engine's
decisions becomes a write to those objects, which succeeds at once. No pod ends by itself: whoever plays the
workload says when, with `call_at`.

The replay, `simulate`'s scalers and the tests of the core all run on this.
"""

import heapq
import math
from collections.abc import Callable, Collection, Mapping
from functools import cache
from itertools import count
from typing import Any, assert_never

from msgspec import Struct
from msgspec.structs import replace

from green_api import names
from green_api.objects.kueue import GATED_BY, CheckState, KueueCondition, KueueWorkload, without_our_gate
from green_api.objects.meta import Metadata
from green_api.objects.node import Node, NodeCondition
from green_api.objects.pod import Pod
from green_api.objects.scalable import Scalable
from green_api.objects.storage import ClaimReference, PersistentVolume, VolumeSpec
from green_api.objects.workload import Workload
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.resources.consolidation_policy import ConsolidationPolicy
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile
from green_api.stored import nodes
from green_api.times import format_time, parse_duration
from green_scheduler.core.engine import Engine
from green_scheduler.core.model import bounds, consolidation, decisions, events, kueue
from green_scheduler.core.model.pod import PodSnapshot
from green_scheduler.core.model.series import Signal
from green_scheduler.core.model.target import Ref, Target
from green_scheduler.core.model.volumes import SELECTED_NODE
from green_sim.replay.device_claims import DeviceClaims

KUEUE_WORKLOAD = "KueueWorkload"
_CLAIM, _VOLUME = "PersistentVolumeClaim", "PersistentVolume"
_GROUPS_PER_STEP = 1000


class SimulatedCluster:
    """An object is named by its kind and its key, such as `("Pod", "default/web-1")`.

    An object's kind is the name of its class, with two exceptions that must be stated. A `Workload` has the
    kind that pods name as their owner, such as `Job`. A `Scalable` has the kind of a `Ref`, such as
    `Job.batch`. So a Job that both owns pods and is scaled is put twice, as the operator watches it twice.
    """

    def __init__(self, engine: Engine, now: float = -math.inf) -> None:
        self.engine = engine
        self.now = now
        self.objects: dict[tuple[str, str], Any] = {}
        self.reviews: dict[str, decisions.Reviewed] = {}  # The status of each scaler, by its key.
        # Decisions of these types are not carried out until someone passes them to `write`.
        self.withheld: Collection[type] = ()
        self._configuration: dict[str, dict[str, Any]] = {
            kind.__name__: {} for kind in (CarbonPolicy, GridZone, PowerProfile, ConsolidationPolicy)
        }
        self.pools: dict[str, consolidation.PoolReviewed] = {}  # The status of each ConsolidationPolicy.
        self.bounds: dict[str, bounds.BoundStatus | None] = {}  # The status of each node's bounds.
        self.machines = Machines(self)
        self.device_claims = DeviceClaims(self)
        # Plays the workload's controller, which makes a replacement. The evicted pod has been deleted.
        self.on_evicted: Callable[[Pod], None] = lambda pod: None
        # These play other controllers, such as Kueue's. Each hears the kind and key of what has changed.
        self.watchers: list[Callable[[str, str], None]] = []
        self._is_paused = False
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._tickets = count()

    # Objects.

    def get(self, kind: str, key: str) -> Any:
        return self.objects.get((kind, key))

    def put(self, item: Any, kind: str = "") -> None:
        """Creates or replaces an object."""
        kind, key = kind or type(item).__name__, item.metadata.key
        self.objects[kind, key] = item
        self._announce(kind, key, type(item), item)

    def patch(self, kind: str, key: str, patch: Mapping[str, Any]) -> None:
        """Applies a JSON merge patch. A value that replaces a whole field must have that field's type."""
        self.put(_merged(self.get(kind, key), patch), kind)

    def remove(self, kind: str, key: str) -> None:
        if (item := self.objects.pop((kind, key), None)) is not None:
            self._announce(kind, key, type(item), None)
            if isinstance(item, Pod):
                self.device_claims.pod_ended(item)

    def set_signal(self, zone: str, signal: Signal | None) -> None:
        self.engine.apply(events.IntensityKnown(zone, signal))

    def _announce(self, kind: str, key: str, model: type, item: Any) -> None:
        self.engine.apply(self._event(kind, key, model, item))
        if model is Pod and item and item.spec.resource_claims:
            self.device_claims.pod_changed(item)
        for watcher in self.watchers:
            watcher(kind, key)

    def _event(self, kind: str, key: str, model: type, item: Any) -> events.Event:
        """Returns what the operator would tell the engine of this object. `item` is None if it is deleted."""
        if model is Pod:
            return events.PodGone(key) if item is None else item
        if model is Node:
            return events.NodeGone(key) if item is None else item
        if model is Workload:
            return events.WorkloadSeen(kind, key, item)
        if model is Scalable:
            namespace, _, name = key.partition("/")
            return events.TargetSeen(Ref(kind, namespace, name), item and Target.of(kind, item))
        if model is CarbonAwareScaler:
            if item is None:
                self.reviews.pop(key, None)
            return events.ScalerSeen(key, item)
        if (resources := self._configuration.get(kind)) is None:
            return events.ObjectSeen(model, key, item)
        resources[key] = item
        if item is None:
            del resources[key]
        if model is ConsolidationPolicy:
            self.pools.pop(key, None)
            return consolidation.PoolsConfigured(tuple(resources.values()))
        return self._configured()

    def _configured(self) -> events.Configured:
        policies, zones, profiles, _ = (tuple(each.values()) for each in self._configuration.values())
        return events.Configured(policies, zones, profiles, self._is_paused)

    # Time.

    def call_at(self, time: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (time, next(self._tickets), action))

    def next_wakeup(self) -> float:
        """When the engine or a timer next has work. A time in the past means now, and infinity never."""
        wakeup = self.engine.next_wakeup()
        return min(math.inf if wakeup is None else wakeup, self._timers[0][0] if self._timers else math.inf)

    def jump_to(self, time: float) -> None:
        """Sets the clock forward and runs the timers that are due, but gives the engine no turn."""
        self.now = max(self.now, time)
        while self._timers and self._timers[0][0] <= self.now:
            heapq.heappop(self._timers)[2]()

    def settle(self) -> None:
        """Lets the engine do all that it can while no time passes."""
        while (wakeup := self.engine.next_wakeup()) is not None and wakeup <= self.now:
            for decision in self.engine.step(self.now, _GROUPS_PER_STEP):
                self.carry_out(decision)

    # Decisions.

    def carry_out(self, decision: decisions.Decision) -> None:
        if type(decision) not in self.withheld:
            self.write(decision)

    def write(self, decision: decisions.Decision) -> None:  # noqa: C901 - one case for each decision
        match decision:
            case decisions.Bind():
                annotations = {names.CPUS: decision.cpus, names.PIN_ROTATION: decision.rotation}
                patch = {"metadata": {"annotations": annotations}, "spec": {"nodeName": decision.node}}
                self._patch_pod(decision.pod, patch)
            case _ if isinstance(decision, decisions.Report):
                pass  # Conditions, events and receipts are not simulated.
            case decisions.Defer():
                annotations = {names.PLANNED_START: format_time(decision.timing.start or self.now)}
                self._patch_pod(
                    decision.pod,
                    {"metadata": {"annotations": annotations}, "status": {"reason": names.DEFERRED}},
                )
            case decisions.Undefer():
                self._patch_pod(decision.pod, {"status": {"reason": ""}})
            case decisions.Ungate():
                if pod := self._pod(decision.pod):
                    gates = tuple(gate for gate in pod.spec.scheduling_gates if gate.name != names.DEFER_GATE)
                    self._patch_pod(decision.pod, {"spec": {"schedulingGates": gates}})
            case decisions.Preempt():
                if self._pod(decision.victim):
                    self.remove("Pod", decision.victim.key)
            case decisions.Repin():
                self._patch_pod(decision.pod, {"metadata": {"annotations": {names.CPUS: decision.cpus}}})
            case decisions.Unpin():
                self._patch_pod(decision.pod, {"metadata": {"annotations": {names.CPUS: ""}}})
            case decisions.SetLimit(limited, annotation, value):
                self._patch_pod(limited, {"metadata": {"annotations": {annotation: value}}})
            case decisions.PrepareVolumes():
                for write in decision.writes:
                    self._bind_claim(write)
            case decisions.PrepareDevices():
                self.device_claims.prepare(decision)
            case decisions.ReleaseDeviceClaim(claim, consumers):
                self.device_claims.release(claim, consumers)
            case decisions.FetchOwner(namespace, owner):
                found = self.get(owner.kind, f"{namespace}/{owner.name}")
                is_owner = isinstance(found, Workload) and found.metadata.uid == owner.uid
                self.engine.apply(events.OwnerFetched(owner.uid, found if is_owner else None))
            case decisions.Rescale(target, size):
                if not target.is_at(size) and self.get(target.ref.kind, target.ref.key):
                    self.patch(target.ref.kind, target.ref.key, target.patch_for(size))
            case decisions.Reviewed():
                self.reviews[decision.scaler.metadata.key] = decision
            case consolidation.SetNodeRecord(name, before, record):
                if (node := self.get("Node", name)) and nodes.record_of(node) == before:
                    self.patch("Node", name, nodes.patch_for(node, record))
            case consolidation.Evict():
                if pod := self._pod(decision.pod):
                    self.remove("Pod", decision.pod.key)
                    self.on_evicted(pod)
            case consolidation.ReadPower() | consolidation.SetPower():
                self.engine.apply(self.machines.answer(decision))
            case consolidation.PoolReviewed():
                self.pools[decision.policy.metadata.name] = decision
            case bounds.SetNodeLimits(name, limits):
                if self.get("Node", name):
                    text = limits.format() if limits else None
                    self.patch("Node", name, {"metadata": {"annotations": {names.NODE_LIMITS: text}}})
            case bounds.BoundReviewed(name, status):
                self.bounds[name] = status
            case kueue.LiftGate() | kueue.AnnotateWorkload() | kueue.AnswerCheck() | kueue.Nominate():
                self._write_to_workload(decision)
            case kueue.ActivateCheck(check):
                if self.get("AdmissionCheck", check.metadata.name):
                    active = {"conditions": (KueueCondition("Active", "True"),)}
                    self.patch("AdmissionCheck", check.metadata.name, {"status": active})
            case kueue.WorkloadEvent():
                pass
            case decisions.ReadSoon():
                pass  # No node has an agent to ask. Whoever plays one sends its readings as events.
            case decisions.Fault():
                raise decision.error  # A scheduler carries on after a defect, but a simulation must not.
            case _:
                assert_never(decision)

    def _pod(self, decided: PodSnapshot) -> Pod | None:
        """Returns the pod, unless it has been deleted or replaced since the decision."""
        pod: Pod | None = self.get("Pod", decided.key)
        return pod if pod and pod.metadata.uid == decided.uid else None

    def _patch_pod(self, decided: PodSnapshot, patch: Mapping[str, Any]) -> None:
        if self._pod(decided):
            self.patch("Pod", decided.key, patch)

    def _write_to_workload(self, decision: kueue.WorkloadWrite) -> None:
        """An answer or a nomination holds only for the quota that the KueueWorkload had at the decision."""
        decided, key = decision.workload, decision.workload.metadata.key
        workload: KueueWorkload | None = self.get(KUEUE_WORKLOAD, key)
        if workload is None or workload.metadata.uid != decided.metadata.uid:
            return
        has_same_quota = workload.awaits_checks and workload.reserved_at == decided.reserved_at
        match decision:
            case kueue.LiftGate():
                namespace, owners = workload.metadata.namespace, workload.metadata.owner_references
                for kind, name in (
                    *((o.kind, f"{namespace}/{o.name}") for o in owners),
                    (KUEUE_WORKLOAD, key),
                ):
                    if item := self.get(kind, name):
                        gates = without_our_gate(item.metadata.annotations)
                        self.patch(kind, name, {"metadata": {"annotations": {GATED_BY: gates}}})
            case kueue.AnnotateWorkload(_, annotations):
                self.patch(KUEUE_WORKLOAD, key, {"metadata": {"annotations": dict(annotations)}})
            case kueue.AnswerCheck(_, name, is_ready, message, updates) if has_same_quota:
                state = "Ready" if is_ready else "Pending"
                answer = CheckState(name, state, message, format_time(self.now), updates)
                checks = tuple(answer if c.name == name else c for c in workload.status.admission_checks)
                self.patch(KUEUE_WORKLOAD, key, {"status": {"admissionChecks": checks}})
            case kueue.Nominate(_, clusters) if has_same_quota:
                self.patch(KUEUE_WORKLOAD, key, {"status": {"nominatedClusterNames": clusters}})

    def _bind_claim(self, write: decisions.ReserveVolume | decisions.SelectNode) -> None:
        """Makes our write, and then plays the provisioner and the volume controller."""
        claim = self.get(_CLAIM, write.claim.key)
        annotations = {"pv.kubernetes.io/bind-completed": "yes"}
        if isinstance(write, decisions.ReserveVolume):
            volume = write.volume.name
        else:
            volume, annotations[SELECTED_NODE] = f"pvc-{write.claim.uid}", write.node
            spec = VolumeSpec(
                access_modes=claim.spec.access_modes,
                capacity=claim.spec.resources.requests,
                storage_class_name=claim.spec.storage_class_name,
            )
            self.put(PersistentVolume(Metadata(name=volume), spec))
        reference = ClaimReference(claim.metadata.namespace, claim.metadata.name, claim.metadata.uid)
        bound = {"status": {"phase": "Bound"}}
        self.patch(_VOLUME, volume, bound | {"spec": {"claimRef": reference}})
        patch = {"metadata": {"annotations": annotations}, "spec": {"volumeName": volume}}
        self.patch(_CLAIM, write.claim.key, {**bound, **patch})


class Machines:
    """The nodes' power. A node goes off at once, and is Ready again after its policy's boot time."""

    def __init__(self, cluster: SimulatedCluster) -> None:
        self.off: set[str] = set()
        self.on_switched: Callable[[str, bool], None] = lambda node, is_on: None
        self._cluster = cluster

    def answer(self, asked: consolidation.ReadPower | consolidation.SetPower) -> consolidation.PowerKnown:
        known = consolidation.PowerKnown(asked.node, "Off" if asked.node in self.off else "On")
        if isinstance(asked, consolidation.SetPower):
            policy = self._cluster.get("ConsolidationPolicy", asked.policy)
            boot_time = policy.spec.power.boot_time if policy and policy.spec.power else "0"
            self.switch(asked.node, asked.power == "On", parse_duration(boot_time))
        return known

    def switch(self, node: str, is_on: bool, boot_seconds: float = 0) -> None:
        if is_on != (node in self.off):
            return
        self.off ^= {node}
        self.on_switched(node, is_on)
        if is_on:
            self._cluster.call_at(self._cluster.now + boot_seconds, lambda: self._report_status(node))
        else:
            self._report_status(node)

    def _report_status(self, node: str) -> None:
        cluster = self._cluster
        if cluster.get("Node", node):
            ready = NodeCondition(
                "Ready", "Unknown" if node in self.off else "True", format_time(cluster.now)
            )
            cluster.patch("Node", node, {"status": {"conditions": (ready,)}})


def _merged(old: Any, patch: Any) -> Any:
    """Returns a patched copy of a struct or a mapping, which shares all that has not changed."""
    if not isinstance(patch, dict):
        return patch
    if not isinstance(old, Struct):
        return {key: value for key, value in (old | patch).items() if value is not None}
    attributes, changes = _attributes(type(old)), {}
    for key, value in patch.items():
        changes[attributes[key]] = _merged(getattr(old, attributes[key]), value)
    return replace(old, **changes)


@cache
def _attributes(model: type[Struct]) -> dict[str, str]:
    """Returns the attribute for each JSON key."""
    return dict(zip(model.__struct_encode_fields__, model.__struct_fields__, strict=True))
