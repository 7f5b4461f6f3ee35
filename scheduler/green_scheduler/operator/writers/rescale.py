"""Sets a target's size, with a record of its owner's."""

import msgspec

from green_api.kube.client import Client
from green_api.kube.kinds import Kind
from green_api.objects.scalable import Custom, Scalable
from green_scheduler.core.controllers.scaling.ownership import Record
from green_scheduler.core.model import target as targets
from green_scheduler.core.model.decisions import Rescale
from green_scheduler.core.model.target import Target

_FIELDS = {
    targets.DEPLOYMENT: "replicas",
    targets.STATEFUL_SET: "replicas",
    targets.JOB: "parallelism",
    targets.AUTOSCALER: "maxReplicas",
    targets.SCALED_OBJECT: "maxReplicaCount",
}


async def rescale(client: Client, kind: Kind, decision: Rescale) -> bool:
    """Returns whether it held, as admission can undo it. A target that has changed since is a conflict."""
    target, size = decision
    if (field := _FIELDS.get(target.ref.kind)) is None:
        await _through_scale(client, kind, target, size)
        return True
    replicas = target.owners if size is None else size
    spec: dict[str, int] = {field: replicas}
    if target.ref.kind == targets.JOB:
        replicas = size or target.owners
        spec = {field: replicas, "suspend": target.is_paused if size is None else size == 0}
    patch = {"metadata": _metadata(target.version, target.record_at(size)), "spec": spec}
    answer = await client.patch(kind, target.ref.key, patch)
    return Target.of(target.ref.kind, msgspec.json.decode(answer, type=Scalable)).replicas == replicas


async def _through_scale(client: Client, kind: Kind, target: Target, size: int | None) -> None:
    """The record and the size take a write each, so between them the record names both sizes as ours."""

    async def write(version: str, record: Record) -> str:
        return _version(await client.patch(kind, key, {"metadata": _metadata(version, record)}))

    key, version, replicas = target.ref.key, target.version, target.owners if size is None else size
    if replicas != target.replicas:
        version = await write(version, target.record_at(replicas)._replace(sizes=(target.replicas, replicas)))
        patch = {"metadata": {"resourceVersion": version}, "spec": {"replicas": replicas}}
        version = _version(await client.patch(kind, key, patch, "scale"))
    await write(version, target.record_at(size))


def _metadata(version: str, record: Record) -> dict[str, object]:
    return {"resourceVersion": version, **record.as_patch()}


def _version(answer: bytes) -> str:
    return msgspec.json.decode(answer, type=Custom).metadata.resource_version
