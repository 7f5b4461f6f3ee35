"""Queues the decisions about Kueue's objects, and reports what becomes of them."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial

from green_api.kube.client import ApiError, Client, ignoring
from green_api.objects import kueue
from green_api.objects.kueue import KueueWorkload
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.kueue import (
    ActivateCheck,
    AnnotateWorkload,
    AnswerCheck,
    KueueDecision,
    LiftGate,
    Nominate,
    WorkloadEvent,
    WorkloadWrite,
)
from green_scheduler.operator.inputs.kueue import KueueWatches
from green_scheduler.operator.metrics.kueue import KUEUE, WRITES
from green_scheduler.operator.writers.events import Events, ObjectReference
from green_scheduler.operator.writers.kueue_api import KueueApi
from green_scheduler.operator.writers.rate_limiter import RateLimiter
from green_scheduler.operator.writers.write_queue import WriteQueue

LANE = "workloads"

_WORKLOADS_PER_SECOND = 100
# For each kind of write: the label of its metric, and what to say if it fails.
_WORDS: dict[type, tuple[str, str]] = {
    AnnotateWorkload: ("Plan", "its plan could not be noted"),
    LiftGate: ("Gate", "its admission gate could not be lifted"),
    AnswerCheck: ("Check", "its admission check could not be answered"),
    Nominate: ("Dispatch", "no cluster could be nominated"),
}


@dataclass(slots=True)
class _Unwritten:
    """One Workload's writes. They share a place in the queue, so that they keep their order."""

    workload: KueueWorkload
    writes: dict[Hashable, WorkloadWrite] = field(default_factory=dict)
    failed: type = AnnotateWorkload  # the kind of write that was last tried in vain


class KueueWriter:
    def __init__(self, client: Client, events: Events, engine: Engine, watches: KueueWatches) -> None:
        self._read_metrics = lambda: (watches.state, engine.kueue_holds())
        self._api = KueueApi(client)
        self._events = events
        self._queue = WriteQueue(LANE, RateLimiter(_WORKLOADS_PER_SECOND), vital=True)
        self._unwritten: dict[str, _Unwritten] = {}  # by the Workload's UID

    async def run(self) -> None:
        KUEUE.read = self._read_metrics
        try:
            await self._queue.run()
        finally:
            KUEUE.read = None  # A former leader reports nothing.

    def carry_out(self, decision: KueueDecision) -> None:
        match decision:
            case ActivateCheck(check):
                failed = partial(self._activation_failed, check)
                self._queue.put(check.metadata.uid, partial(self._api.activate, check), "", failed)
            case WorkloadEvent():
                record_event(self._events, decision)
            case _:
                self._add(decision)

    def _add(self, write: WorkloadWrite) -> None:
        metadata = write.workload.metadata
        unwritten = self._unwritten.setdefault(metadata.uid, _Unwritten(write.workload))
        key = (type(write).__name__, write.check if isinstance(write, AnswerCheck) else "")
        earlier = unwritten.writes.get(key)
        if isinstance(write, AnnotateWorkload) and isinstance(earlier, AnnotateWorkload):
            write = write._replace(annotations={**earlier.annotations, **write.annotations})
        unwritten.writes[key] = write
        send, failed = partial(self._send, metadata.uid), partial(self._failed, unwritten)
        self._queue.put(metadata.uid, send, metadata.namespace, failed)

    async def _send(self, uid: str) -> None:
        """The plan goes first. A write that is refused stays for the next try, and holds up no other."""
        if (unwritten := self._unwritten.get(uid)) is None:
            return
        refused: tuple[type, ApiError] | None = None
        for key in sorted(unwritten.writes, key=lambda key: not _is_plan(unwritten.writes[key])):
            write = unwritten.writes[key]
            unwritten.failed = type(write)
            try:
                with ignoring(ApiError.is_moot):
                    if await self._api.write(write):
                        WRITES.labels(_WORDS[type(write)][0]).inc()
            except ApiError as error:
                if error.is_conflict() or not error.is_lasting():
                    raise
                refused = type(write), error
                continue
            if unwritten.writes[key] is write:  # Otherwise a later one has come meanwhile.
                del unwritten.writes[key]
        if refused:
            unwritten.failed, refusal = refused
            raise refusal
        if not unwritten.writes:
            del self._unwritten[uid]

    def _failed(self, unwritten: _Unwritten, error: ApiError) -> None:
        note = f"{_WORDS[unwritten.failed][1]}: {error}"
        self.carry_out(WorkloadEvent(unwritten.workload, "FailedUpdate", note, is_warning=True))

    def _activation_failed(self, check: kueue.AdmissionCheck, error: ApiError) -> None:
        regarding = ObjectReference(
            kueue.API_VERSION, "AdmissionCheck", "", check.metadata.name, check.metadata.uid
        )
        note = f"it could not be made Active, so its ClusterQueues admit nothing: {error}"
        self._events.record(regarding, "Warning", "FailedUpdate", "Activating", note)


def _is_plan(write: WorkloadWrite) -> bool:
    return isinstance(write, AnnotateWorkload)


def record_event(events: Events, event: WorkloadEvent) -> None:
    """Users describe their Job, and administrators the Workload, so both get the event."""
    workload, reason, note, is_warning = event
    namespace, name, uid = workload.metadata.namespace, workload.metadata.name, workload.metadata.uid
    references = [ObjectReference(workload.api_version, "Workload", namespace, name, uid)]
    if owner := workload.owner:
        references.append(ObjectReference(owner.api_version, owner.kind, namespace, owner.name, owner.uid))
    for each in references:
        events.record(each, "Warning" if is_warning else "Normal", reason, "Admitting", note)
