"""Keeps what configures the scheduler: the CarbonPolicies, GridZones and PowerProfiles, and the pause.

A process has one Configuration, whether it leads or stands by. The scheduler and the webhook subscribe to it.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar, cast

from green_api.defects import contained, keep_running
from green_api.kube import kinds
from green_api.kube.backoff import persistently
from green_api.kube.client import Client
from green_api.kube.watch import Watch
from green_api.objects.others import ConfigMap
from green_api.pause import Pause, config_map_name
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile
from green_scheduler.core.model.events import Configured
from green_scheduler.operator.inputs.resource_watch import ResourceWatch
from green_scheduler.operator.writers.rate_limiter import wait_for_flag

log = logging.getLogger(__name__)

ConfigResource = CarbonPolicy | GridZone | PowerProfile
R = TypeVar("R", CarbonPolicy, GridZone, PowerProfile)

# Changes that come within this time, as from one `kubectl apply`, reach the subscribers as one.
_GATHER_SECONDS = 0.02
# A pause ends at a time on the wall clock, which may be set while we sleep.
_MAX_SLEEP_SECONDS = 30.0


class Configuration:
    def __init__(self, client: Client, scheduler_name: str, namespace: str) -> None:
        self.synced = asyncio.Event()
        self._subscribers: list[Callable[[Configured], None]] = []
        self._edited = asyncio.Event()
        self._pause: Pause | None = None
        self._was_paused = False
        self.resource_watch = ResourceWatch[ConfigResource](
            client, (CarbonPolicy, GridZone, PowerProfile), lambda *_: self._edited.set()
        )
        self.pause_watch = Watch(
            client,
            kinds.CONFIG_MAPS,
            ConfigMap,
            changed=lambda found: self._set_pause(Pause.of(found)),
            deleted=lambda _: self._set_pause(None),
            namespace=namespace,
            fields=f"metadata.name={config_map_name(scheduler_name)}",
        )

    @property
    def is_paused(self) -> bool:
        return self._pause is not None and self._pause.holds_at(time.time())

    @contextlib.contextmanager
    def subscribed(self, changed: Callable[[Configured], None]) -> Iterator[None]:
        """Calls `changed` with the whole configuration, now and after each change. Await `synced` first."""
        changed(self._current())
        self._subscribers.append(changed)
        try:
            yield
        finally:
            self._subscribers.remove(changed)

    async def run(self) -> None:
        resources, pause = self.resource_watch, self.pause_watch
        await asyncio.gather(
            *(persistently(model.api, partial(resources.sync, model)) for model in resources.resources),
            persistently(pause.kind, pause.sync),
        )
        self._edited.clear()
        self._note_pause()
        self.synced.set()
        await keep_running(resources.run, pause.run, self._publish_changes)

    async def _publish_changes(self) -> None:
        while True:
            left = self._pause.seconds_left(time.time()) if self._pause and self._was_paused else None
            is_edited = await wait_for_flag(
                self._edited, None if left is None else min(left, _MAX_SLEEP_SECONDS)
            )
            await asyncio.sleep(_GATHER_SECONDS)
            is_edited |= await wait_for_flag(self._edited, 0)
            if self._note_pause() or is_edited:
                configured = self._current()
                for changed in self._subscribers:
                    with contained("task", "publishing the configuration"):
                        changed(configured)

    def _set_pause(self, pause: Pause | None) -> None:
        self._pause = pause
        self._edited.set()

    def _note_pause(self) -> bool:
        """Logs that a pause has begun or ended since the last call, and returns whether one has."""
        before, self._was_paused = self._was_paused, self.is_paused
        if self._was_paused != before:
            log.info("the pause is over" if before else "paused: nothing is delayed, pinned or scaled")
        return self._was_paused != before

    def _current(self) -> Configured:
        return Configured(
            self._all(CarbonPolicy), self._all(GridZone), self._all(PowerProfile), self.is_paused
        )

    def _all(self, model: type[R]) -> tuple[R, ...]:
        return cast(tuple[R, ...], tuple(self.resource_watch.resources[model].values()))
