"""Sets a target's size, together with the marks that record its owner's size."""

import msgspec

from green_api.kube.client import Client
from green_api.kube.kinds import Kind
from green_api.objects.scalable import Custom, Scalable
from green_api.stored.scalers import Marks
from green_scheduler.core.model.decisions import Rescale
from green_scheduler.core.model.target import SIZE_FIELDS, Target


async def rescale(client: Client, kind: Kind, decision: Rescale) -> bool:
    """Returns False if an admission rule undid the write. A target that has changed since is a conflict."""
    target, size = decision
    if target.ref.kind not in SIZE_FIELDS:
        await _through_scale(client, kind, target, size)
        return True
    answer = msgspec.json.decode(
        await client.patch(kind, target.ref.key, target.patch_for(size)), type=Scalable
    )
    return Target.of(target.ref.kind, answer).replicas == target.replicas_at(size)


async def _through_scale(client: Client, kind: Kind, target: Target, size: int | None) -> None:
    """The marks and the size take a write each, so between them the marks name both sizes as ours."""

    async def write(version: str, marks: Marks) -> str:
        return _version(
            await client.patch(kind, key, {"metadata": {"resourceVersion": version, **marks.as_patch()}})
        )

    key, version, replicas = target.ref.key, target.version, target.replicas_at(size)
    if replicas != target.replicas:
        version = await write(version, target.marks_at(replicas)._replace(sizes=(target.replicas, replicas)))
        patch = {"metadata": {"resourceVersion": version}, "spec": {"replicas": replicas}}
        version = _version(await client.patch(kind, key, patch, "scale"))
    await write(version, target.marks_at(size))


def _version(answer: bytes) -> str:
    return msgspec.json.decode(answer, type=Custom).metadata.resource_version
