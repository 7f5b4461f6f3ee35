"""Follows the ConfigMap of a pause, and ends the pause when its time is up."""

import asyncio
import time
from collections.abc import Callable

from green_api.defects import keep_running
from green_api.kube import kinds
from green_api.kube.client import Client
from green_api.kube.watch import Watch
from green_api.objects.others import ConfigMap
from green_api.pause import Pause, config_map_name
from green_scheduler.operator.writers.rate_limiter import wait_for_flag

# The end of a pause is a time on the wall clock, which may be set while we sleep.
_MAX_SLEEP_SECONDS = 30.0


class PauseWatch(Watch[ConfigMap]):
    """Calls `switched` whenever `is_paused` has changed."""

    def __init__(
        self, client: Client, scheduler_name: str, namespace: str, switched: Callable[[], None]
    ) -> None:
        super().__init__(
            client,
            kinds.CONFIG_MAPS,
            ConfigMap,
            changed=lambda found: self._set(Pause.of(found)),
            deleted=lambda _: self._set(None),
            namespace=namespace,
            fields=f"metadata.name={config_map_name(scheduler_name)}",
        )
        self.is_paused = False
        self._pause: Pause | None = None
        self._switched = switched
        self._edited = asyncio.Event()

    async def run(self) -> None:
        await keep_running(super().run, self._end_in_time)

    async def _end_in_time(self) -> None:
        while True:
            left = self._pause.seconds_left(time.time()) if self._pause and self.is_paused else None
            await wait_for_flag(self._edited, None if left is None else min(left, _MAX_SLEEP_SECONDS))
            self._review()

    def _set(self, pause: Pause | None) -> None:
        self._pause = pause
        self._edited.set()
        self._review()

    def _review(self) -> None:
        is_paused = self._pause is not None and self._pause.holds_at(time.time())
        if is_paused != self.is_paused:
            self.is_paused = is_paused
            self._switched()
