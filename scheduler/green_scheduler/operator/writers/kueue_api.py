"""The requests that change Kueue's objects, for the scheduler, the rescue and the plugin alike.

Each reads its object first, and writes for just that `resourceVersion`. So it is safe to repeat, it undoes
nobody's change, and it does nothing once it has lost its point. After a conflict the caller tries again.
"""

import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, assert_never

import msgspec

from green_api.kube import kinds
from green_api.kube.client import ApiError, Client, ignoring
from green_api.kube.kinds import Kind
from green_api.objects import kueue
from green_api.objects.kueue import AdmissionCheck, KueueWorkload
from green_api.objects.meta import Metadata, OwnerReference, Part
from green_api.times import format_time
from green_scheduler.core.model.kueue import AnnotateWorkload, AnswerCheck, LiftGate, Nominate, WorkloadWrite
from green_scheduler.operator.inputs.owners import OwnerLocator

_APPLY = "application/apply-patch+yaml"
_KUEUES_MANAGER = "kueue-admission"
_MAX_MESSAGE = 1024


class _AnyObject(Part):
    metadata: Metadata


class KueueApi:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._owners = OwnerLocator(client)

    async def write(self, decision: WorkloadWrite) -> bool:
        """Returns whether anything had to be changed."""
        match decision:
            case LiftGate(workload):
                # The owners come first, since Kueue copies their gates to the Workload.
                has_lifted = await self.lift_from_owners(workload)
                return await self.lift_from_workload(workload) or has_lifted
            case AnnotateWorkload():
                return await self._annotate(decision)
            case AnswerCheck():
                return await self._answer(decision)
            case Nominate():
                return await self._nominate(decision)
            case _:
                assert_never(decision)

    async def lift_from_workload(self, workload: KueueWorkload) -> bool:
        """Kueue does not copy a change of the gates from every kind of owner, and there may be none."""
        return await self._lift(_kind_of(workload), workload.metadata.key, workload.metadata.uid)

    async def gated_jobs(self) -> list[Metadata]:
        """The Jobs that have our gate, whether or not Kueue has made their Workloads."""
        jobs = (each.metadata async for each in self._client.items(kinds.JOBS.path(), _AnyObject))
        return [job async for job in jobs if kueue.GATE in kueue.gates_in(job.annotations)]

    async def lift_from_job(self, job: Metadata) -> bool:
        return await self._lift(kinds.JOBS, job.key, job.uid)

    async def lift_from_owners(self, workload: KueueWorkload, annotations: Mapping[str, str] = {}) -> bool:
        """Also sets these annotations on each owner, whether or not it has the gate."""
        metadata, has_changed = workload.metadata, False
        for owner in metadata.owner_references:
            with ignoring(ApiError.is_moot):
                has_changed |= await self._lift_from_owner(metadata.namespace, owner, annotations)
        return has_changed

    async def _lift_from_owner(
        self, namespace: str, owner: OwnerReference, annotations: Mapping[str, str]
    ) -> bool:
        place = await self._owners.locate(namespace, owner)
        # A tenant writes the reference, so it must not lead to anything outside the tenant's namespace.
        if place is None or "/" not in place[1]:
            return False
        return await self._lift(*place, owner.uid, annotations)

    async def _lift(self, kind: Kind, key: str, uid: str, annotations: Mapping[str, str] = {}) -> bool:
        metadata = msgspec.json.decode(await self._client.get(kind, key), type=_AnyObject).metadata
        changes: dict[str, str | None] = dict(annotations.items() - metadata.annotations.items())
        if kueue.GATE in kueue.gates_in(metadata.annotations):
            changes[kueue.GATED_BY] = kueue.without_our_gate(metadata.annotations)
        if metadata.uid != uid or not changes:
            return False
        patch = {"metadata": {"resourceVersion": metadata.resource_version, "annotations": changes}}
        after = msgspec.json.decode(await self._client.patch(kind, key, patch), type=_AnyObject).metadata
        if kueue.GATE in kueue.gates_in(after.annotations):
            raise ApiError(HTTPStatus.FORBIDDEN, f"an admission rule put the gate back on {key} of {kind}")
        return True

    async def _annotate(self, decision: AnnotateWorkload) -> bool:
        workload, annotations = decision
        key, kind = workload.metadata.key, _kind_of(workload)
        now = msgspec.json.decode(await self._client.get(kind, key), type=_AnyObject).metadata
        changes = {name: value for name, value in annotations.items() if now.annotations.get(name) != value}
        if now.uid != workload.metadata.uid or not changes:
            return False
        await self._client.patch(kind, key, {"metadata": {"uid": now.uid, "annotations": changes}})
        return True

    async def _answer(self, decision: AnswerCheck) -> bool:
        """Sends the whole list of entries, as just read, with ours replaced.

        Server-side apply could not take back the `podSetUpdates` of an answer from before an eviction, since
        Kueue makes itself a second owner of every entry.
        """
        if (read := await self._with_same_quota(decision.workload)) is None:
            return False
        workload, raw = read
        entry, message = workload.check(decision.check), decision.message[:_MAX_MESSAGE]
        if not (workload.awaits_checks and entry and entry.state == "Pending"):
            return False
        if not decision.is_ready and entry.message == message:
            return False
        entries = raw["status"]["admissionChecks"]
        ours = entries[workload.status.admission_checks.index(entry)]
        ours.pop("podSetUpdates", None)
        ours["message"] = message
        if decision.is_ready:
            ours |= {"state": "Ready", "lastTransitionTime": format_time(time.time())}
            ours |= {"podSetUpdates": decision.updates} if decision.updates else {}
        metadata = {"resourceVersion": workload.metadata.resource_version}
        patch = {"metadata": metadata, "status": {"admissionChecks": entries}}
        await self._client.patch(kinds.KUEUE_WORKLOADS, workload.metadata.key, patch, "status")
        return True

    async def _nominate(self, decision: Nominate) -> bool:
        """Applies the list under the name of Kueue's own field manager, with all else that this owns.

        When a worker admits the Workload, Kueue clears the list by leaving it out of its next apply. That
        works only if nobody else owns the list; otherwise the CRD refuses the admission. And whatever else we
        left out of an apply under that name would be deleted, the quota included.
        """
        if (read := await self._with_same_quota(decision.workload)) is None:
            return False
        workload, raw = read
        metadata, standing = workload.metadata, workload.status.nominated_cluster_names
        clusters = kueue.with_nominated(standing, decision.clusters)
        is_over = workload.is_finished or workload.is_admitted or workload.status.cluster_name
        is_evicted = workload.status.admission and workload.status.is_true("Evicted")
        if is_over or is_evicted or clusters == standing:
            return False
        body = {
            "apiVersion": kueue.API_VERSION,
            "kind": "Workload",
            "metadata": {
                "name": metadata.name,
                "uid": metadata.uid,
                "resourceVersion": metadata.resource_version,
            },
            "status": applied_status(raw, _KUEUES_MANAGER) | {"nominatedClusterNames": clusters},
        }
        path = kinds.KUEUE_WORKLOADS.path(metadata.key, "status")
        query = f"?fieldManager={_KUEUES_MANAGER}&force=true"
        await self._client.request("PATCH", path + query, body, content_type=_APPLY)
        return True

    async def _with_same_quota(self, decided: KueueWorkload) -> tuple[KueueWorkload, Any] | None:
        """The Workload as it is now, and its whole JSON. None if it has lost or got quota since `decided`."""
        answer = await self._client.get(kinds.KUEUE_WORKLOADS, decided.metadata.key)
        now = msgspec.json.decode(answer, type=KueueWorkload)
        is_same = (now.metadata.uid, now.reserved_at) == (decided.metadata.uid, decided.reserved_at)
        return (now, msgspec.json.decode(answer)) if is_same else None

    async def activate(self, check: AdmissionCheck) -> bool:
        name = check.metadata.name
        now = msgspec.json.decode(await self._client.get(kinds.ADMISSION_CHECKS, name), type=AdmissionCheck)
        if not now.is_ours or now.status.is_true("Active"):
            return False
        message = "green-scheduler answers this check"
        active = kueue.KueueCondition("Active", "True", "Active", message, format_time(time.time()))
        patch = {
            "metadata": {"resourceVersion": now.metadata.resource_version},
            "status": {"conditions": [active]},
        }
        await self._client.patch(kinds.ADMISSION_CHECKS, name, patch, "status")
        return True

    async def drop_checks(self, queue: str, checks: frozenset[str]) -> None:
        """Takes these AdmissionChecks out of a ClusterQueue."""
        answer = await self._client.get(kinds.CLUSTER_QUEUES, queue)
        now = msgspec.json.decode(answer, type=kueue.ClusterQueue)
        rules = now.spec.admission_checks_strategy.admission_checks
        if len(kept := [each for each in rules if each.name not in checks]) < len(rules):
            patch = {
                "metadata": {"resourceVersion": now.metadata.resource_version},
                "spec": {"admissionChecksStrategy": {"admissionChecks": kept} if kept else None},
            }
            await self._client.patch(kinds.CLUSTER_QUEUES, queue, patch)


def _kind_of(workload: KueueWorkload) -> Kind:
    return Kind(workload.api_version, kinds.KUEUE_WORKLOADS.plural)


def applied_status(item: Mapping[str, Any], manager: str) -> dict[str, Any]:
    """The part of an object's status that this field manager has applied, and still owns."""
    for entry in item["metadata"].get("managedFields", ()):
        is_its = (entry.get("manager"), entry.get("operation")) == (manager, "Apply")
        if is_its and entry.get("subresource") == "status":
            return dict(_owned(item, entry.get("fieldsV1", {})).get("status", {}))
    return {}


def _owned(value: Any, fields: Mapping[str, Any]) -> Any:
    """The part of a value that a set in the format FieldsV1 names.

    `f:NAME` is a field, `k:{…}` the entry of a list with those keys, and `v:…` the member of a set. `.` is
    the value itself. A name with nothing below it stands for a whole value.
    """
    if not fields:
        return value
    if isinstance(value, dict):
        return {name: _owned(value[name], fields[f"f:{name}"]) for name in value if f"f:{name}" in fields}
    entries = [(name[0], msgspec.json.decode(name[2:]), own) for name, own in fields.items() if name != "."]
    return [
        _owned(item, own) | key if form == "k" else item
        for item in value
        for form, key, own in entries
        if (key.items() <= item.items() if form == "k" else key == item)
    ]
