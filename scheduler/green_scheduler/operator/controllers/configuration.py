"""Keeps the CarbonPolicies, GridZones and PowerProfiles, and gives them to the engine."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import msgspec
from pydantic import ValidationError

from green_api.kube.client import ApiError, Client
from green_api.kube.kinds import Kind
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile
from green_scheduler.core.events import Configured
from green_scheduler.operator.controllers.kopf_thread import KopfThread
from green_scheduler.operator.preflight import persistently

log = logging.getLogger(__name__)

Steering = CarbonPolicy | GridZone | PowerProfile
R = TypeVar("R", CarbonPolicy, GridZone, PowerProfile)

_MODELS: dict[Kind, type[Steering]] = {model.api: model for model in (CarbonPolicy, GridZone, PowerProfile)}
_AUDIT_SECONDS = 30
_GATHER_SECONDS = 0.02


class Configuration:
    """kopf reports changes. It reports no deletion that it missed, so a list now and then checks on it."""

    def __init__(self, client: Client, changed: Callable[[Configured], None]) -> None:
        self.resources: dict[tuple[Kind, str], Steering] = {}
        self._client = client
        self._changed = changed
        self._kopf = KopfThread(client.credentials, _MODELS, self._deliver)
        self._deliveries = 0
        self._failed_audits = 0
        self._dirty = asyncio.Event()

    @property
    def fault(self) -> str | None:
        if self._kopf.has_died:
            return "kopf has stopped"
        return "kopf no longer reports changes" if self._failed_audits > 1 else None

    async def load(self) -> None:
        """Before the first pod is placed, so that none slips past a policy."""
        for kind in _MODELS:
            self.resources |= await persistently(kind, partial(self._list, kind))
        self._publish()

    async def run(self) -> None:
        await asyncio.gather(self._kopf.run(), self._publish_changes(), self._audit())

    def _deliver(self, kind: Kind, body: Mapping[str, Any], deleted: bool) -> None:
        self._deliveries += 1
        self._failed_audits = 0
        if resource := _parse(kind, body):
            key = (kind, resource.metadata.key)
            before = self.resources.pop(key, None)
            if not deleted:
                self.resources[key] = resource
            if deleted or before is None or before.metadata != resource.metadata:
                self._dirty.set()

    async def _publish_changes(self) -> None:
        while await self._dirty.wait():
            await asyncio.sleep(_GATHER_SECONDS)
            self._dirty.clear()
            self._publish()

    def _publish(self) -> None:
        self._changed(Configured(self._all(CarbonPolicy), self._all(GridZone), self._all(PowerProfile)))

    def _all(self, model: type[R]) -> tuple[R, ...]:
        return tuple(resource for resource in self.resources.values() if isinstance(resource, model))

    async def _audit(self) -> None:
        while True:
            await asyncio.sleep(_AUDIT_SECONDS)
            for kind in _MODELS:
                with contextlib.suppress(ApiError):
                    await self._audit_kind(kind)

    async def _audit_kind(self, kind: Kind) -> None:
        deliveries = self._deliveries
        listed = await self._list(kind)
        known = {key: resource for key, resource in self.resources.items() if key[0] == kind}
        if deliveries == self._deliveries and _versions(listed) != _versions(known):
            self.resources = {key: each for key, each in self.resources.items() if key not in known} | listed
            self._failed_audits += 1
            self._dirty.set()

    async def _list(self, kind: Kind) -> dict[tuple[Kind, str], Steering]:
        listed = {}
        async for page in self._client.pages(kind.path()):
            for raw in page.items or ():
                if resource := _parse(kind, msgspec.json.decode(raw)):
                    listed[kind, resource.metadata.key] = resource
        return listed


def _versions(resources: Mapping[tuple[Kind, str], Steering]) -> set[object]:
    return {resource.metadata for resource in resources.values()}


def _parse(kind: Kind, body: Mapping[str, Any]) -> Steering | None:
    try:
        return _MODELS[kind].model_validate(body)
    except ValidationError as error:
        name, first = body["metadata"]["name"], error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        log.error("ignoring %s/%s (%s: %s); are the CRDs from this version?", kind, name, field, first["msg"])
        return None
