"""Keeps the CarbonPolicies, GridZones, PowerProfiles and the pause, and gives them to the engine."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import msgspec
from pydantic import ValidationError

from green_api.defects import keep_running
from green_api.kube.backoff import persistently, retry
from green_api.kube.client import Client
from green_api.kube.kinds import Kind
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile
from green_scheduler.core.model.events import Configured
from green_scheduler.operator.inputs.kopf_thread import KopfThread
from green_scheduler.operator.inputs.pause import PauseWatch

log = logging.getLogger(__name__)

Steering = CarbonPolicy | GridZone | PowerProfile
R = TypeVar("R", CarbonPolicy, GridZone, PowerProfile)

_MODELS: dict[Kind, type[Steering]] = {model.api: model for model in (CarbonPolicy, GridZone, PowerProfile)}
_GATHER_SECONDS = 0.02


class Configuration:
    """kopf reports changes, but no deletion that it missed. So each of its lists is followed by ours."""

    def __init__(
        self, client: Client, changed: Callable[[Configured], None], scheduler_name: str, namespace: str
    ) -> None:
        self.resources: dict[tuple[Kind, str], Steering] = {}
        self._client = client
        self._changed = changed
        self._relisted = {kind: asyncio.Event() for kind in _MODELS}
        self._dirty = asyncio.Event()
        self.pause = PauseWatch(client, scheduler_name, namespace, self._pause_switched)
        self.kopf = KopfThread(
            client.credentials, _MODELS, self._deliver, lambda kind: self._relisted[kind].set()
        )

    async def load(self) -> None:
        """Before the first pod is placed, so that none slips past a policy."""
        for listed in await asyncio.gather(
            *(persistently(kind, partial(self._list, kind)) for kind in _MODELS)
        ):
            self.resources |= listed
        await persistently(self.pause.kind, self.pause.sync)
        self._publish()

    async def run(self) -> None:
        audits = (partial(self._audit, kind) for kind in _MODELS)
        await keep_running(self.kopf.run, self.pause.run, self._publish_changes, *audits)

    def _pause_switched(self) -> None:
        log.info(
            "paused: nothing is delayed, pinned or scaled" if self.pause.is_paused else "the pause is over"
        )
        self._dirty.set()

    def _deliver(self, kind: Kind, body: Mapping[str, Any], deleted: bool) -> None:
        if not (resource := _parse(kind, body)):
            return
        key = (kind, resource.metadata.key)
        before = self.resources.get(key)
        if not deleted:
            self.resources[key] = resource
            if before is None or before.metadata != resource.metadata:
                self._dirty.set()
        elif before and before.metadata.uid == resource.metadata.uid:  # kopf keeps no order among namesakes
            del self.resources[key]
            self._dirty.set()

    async def _publish_changes(self) -> None:
        while await self._dirty.wait():
            await asyncio.sleep(_GATHER_SECONDS)
            self._dirty.clear()
            self._publish()

    def _publish(self) -> None:
        resources = self._all(CarbonPolicy), self._all(GridZone), self._all(PowerProfile)
        self._changed(Configured(*resources, paused=self.pause.is_paused))

    def _all(self, model: type[R]) -> tuple[R, ...]:
        return tuple(resource for resource in self.resources.values() if isinstance(resource, model))

    async def _audit(self, kind: Kind) -> None:
        while await self._relisted[kind].wait():
            self._relisted[kind].clear()
            await retry(partial(self._forget_deleted, kind), when=lambda _: True)

    async def _forget_deleted(self, kind: Kind) -> None:
        known = {key: each.metadata.uid for key, each in self.resources.items() if key[0] == kind}
        for key in known.keys() - (await self._list(kind)).keys():
            if key in self.resources and self.resources[key].metadata.uid == known[key]:
                del self.resources[key]
                self._dirty.set()

    async def _list(self, kind: Kind) -> dict[tuple[Kind, str], Steering]:
        listed = {}
        async for page in self._client.pages(kind.path()):
            for raw in page.items or ():
                if resource := _parse(kind, msgspec.json.decode(raw)):
                    listed[kind, resource.metadata.key] = resource
        return listed


def _parse(kind: Kind, body: Mapping[str, Any]) -> Steering | None:
    try:
        return _MODELS[kind].model_validate(body)
    except ValidationError as error:
        name, first = body["metadata"]["name"], error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        log.error("ignoring %s/%s (%s: %s); are the CRDs from this version?", kind, name, field, first["msg"])
        return None
