"""Gives back to their owners the workloads that scalers hold."""

import logging
from collections.abc import AsyncIterator, Callable, Iterable
from http import HTTPStatus

import msgspec

from green_api import names
from green_api.kube.client import ApiError, Client
from green_api.kube.kinds import Kind
from green_api.objects.scalable import Custom, Scalable, ScalableSpec, Scale
from green_scheduler.core.decisions import Rescale
from green_scheduler.core.scaling.target import AUTOSCALER, Target
from green_scheduler.operator.inputs.discovery import scalable_kind
from green_scheduler.operator.inputs.targets import BUILT_IN
from green_scheduler.operator.writers.rescale import rescale
from green_scheduler.release.requests import try_each

log = logging.getLogger(__name__)


async def give_back(client: Client, custom_kinds: Iterable[str], is_wanted: Callable[[Target], bool]) -> int:
    """Returns how many there were."""
    kinds = {name: await scalable_kind(client, name) for name in custom_kinds} | BUILT_IN
    given = []

    async def write(held: tuple[str, Kind, str]) -> None:
        if is_wanted(target := await _read(client, *held)):
            await rescale(client, held[1], Rescale(target, None))
            log.info("gave %s in %s back to its owner", target.ref, target.ref.namespace)
            given.append(target)

    marked = [
        (name, kind, key) for name, kind in kinds.items() if kind async for key in _marked(client, name, kind)
    ]
    for (_, kind, key), error in await try_each(marked, write):
        log.warning("could not give back %s %s: %s", kind, key, error)
    return len(given)


async def _marked(client: Client, name: str, kind: Kind) -> AsyncIterator[str]:
    try:
        async for page in client.pages(kind.path(), {"labelSelector": names.SCALED}):
            for raw in page.items or ():
                metadata = msgspec.json.decode(raw, type=Custom).metadata
                # KEDA keeps its HPA in step with the ScaledObject, down to our marks.
                if not (
                    name == AUTOSCALER and metadata.controller and metadata.controller.kind == "ScaledObject"
                ):
                    yield metadata.key
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            log.warning("cannot tell whether a scaler holds any %s: %s", kind, error)


async def _read(client: Client, name: str, kind: Kind, key: str) -> Target:
    answer = await client.get(kind, key)
    if name in BUILT_IN:
        return Target.of(name, msgspec.json.decode(answer, type=Scalable))
    scale = msgspec.json.decode(await client.request("GET", kind.path(key, "scale")), type=Scale)
    metadata = msgspec.json.decode(answer, type=Custom).metadata
    return Target.of(name, Scalable(metadata, ScalableSpec(scale.spec.replicas)))
