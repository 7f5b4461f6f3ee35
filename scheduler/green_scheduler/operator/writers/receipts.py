"""Writes the PodCarbons, or receipts, to the cluster.

`receipt_status` says what a decision puts on a receipt, and `receipt_queue` which receipts are due.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial

import msgspec

from green_api import names
from green_api.defects import contained, keep_running
from green_api.kube import kinds
from green_api.kube.backoff import retry
from green_api.kube.client import ApiError, Client
from green_api.objects.scalable import Custom
from green_api.stored.checkpoint import MAX_RECEIPTS, StoredReceipt, read_receipt
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.events import Event, ReceiptsRead
from green_scheduler.operator.metrics import metrics
from green_scheduler.operator.writers.rate_limiter import RateLimiter
from green_scheduler.operator.writers.receipt_queue import Delete, PodCarbonQueue, Write
from green_scheduler.operator.writers.receipt_status import figures
from green_scheduler.operator.writers.write_queue import WriteQueue

log = logging.getLogger(__name__)

_TIDY_SECONDS = 0.1
_IDLE_SECONDS = 1.0


class Receipts:
    """The WriteQueue decides only whose turn it is. What to write stays in `queue` until the last moment.

    So the changes to a record are merged, and a checkpoint can hold the unwritten final figures.
    """

    def __init__(
        self,
        client: Client,
        limiter: RateLimiter,
        engine: Engine,
        apply: Callable[[Event], None],
        on_failure: Callable[[str, ApiError], None],
    ) -> None:
        """`on_failure` is given the key of a record that cannot be written."""
        self.queue = PodCarbonQueue(figures_of=lambda uid: figures(engine.statement(uid)))
        self._client = client
        self._engine = engine
        self._apply = apply
        self._on_failure = on_failure
        # Every record may wait to be written, and as many again to be deleted.
        self._writes = WriteQueue("podcarbons", limiter, capacity=2 * MAX_RECEIPTS)

    async def run(self) -> None:
        await self._take_over()
        self.queue.follow(self._changed)
        await keep_running(self._writes.run, self._tidy)

    async def _take_over(self) -> None:
        def warn(error: ApiError) -> None:
            log.warning("%s", error.advice(kinds.POD_CARBONS))

        stored = await retry(self._list, when=lambda _: True, on_failure=warn, longest=30)
        self._apply(ReceiptsRead(stored))
        with contained("task", "taking over the PodCarbons"):
            self.queue.restore(stored, self._engine.node_of, time.time())

    async def _list(self) -> list[StoredReceipt]:
        found = []
        async for page in self._client.pages(kinds.POD_CARBONS.path()):
            for raw in page.items or ():
                with contained("decode", kinds.POD_CARBONS):
                    labels = msgspec.json.decode(raw, type=Custom).metadata.labels
                    if self._engine.owns_record(labels):
                        found.append(read_receipt(raw))
        return found

    async def _tidy(self) -> None:
        while True:
            metrics.RECORDS_SKIPPED.inc(self.queue.take_skipped())
            if self._writes.is_idle:
                self.queue.tidy(time.time())
            seconds = self.queue.next_wakeup() - time.time()
            await asyncio.sleep(min(max(seconds, _TIDY_SECONDS), _IDLE_SECONDS))

    def _changed(self, key: str, has_task: bool) -> None:
        if has_task:
            namespace = key.partition("/")[0]
            self._writes.put(key, partial(self._carry_out, key), namespace, partial(self._on_failure, key))
        else:
            self._writes.cancel(key)

    async def _carry_out(self, key: str) -> None:
        if (task := self.queue.take(key, time.time())) is None:
            return
        try:
            if isinstance(task, Delete):
                await self._client.delete(kinds.POD_CARBONS, key)
            else:
                await write_receipt(self._client, task, self._engine.scheduler_name)
        except asyncio.CancelledError:  # The WriteQueue has given up waiting, and will try again.
            self.queue.put_back(task)
            raise
        except ApiError as error:
            if error.may_pass():
                self.queue.put_back(task)
            elif isinstance(task, Write) and (error.is_moot() or not task.exists):
                self.queue.lost(key)
            raise


async def write_receipt(client: Client, write: Write, scheduler_name: str) -> None:
    """Users may delete records, so if `write.exists` proves wrong, a whole status is sent the other way."""
    namespace, _, name = write.key.partition("/")
    is_whole, labels = "podUID" in write.status, {names.STORED_BY: scheduler_name}

    async def create() -> None:
        record = {
            "apiVersion": names.API_VERSION,
            "kind": "PodCarbon",
            "metadata": {"name": name, "labels": labels},
            "status": {field: value for field, value in write.status.items() if value is not None},
        }
        await client.create(kinds.POD_CARBONS, namespace, record)

    async def patch() -> None:
        ours = {"metadata": {"labels": labels}} if is_whole else {}
        await client.patch(kinds.POD_CARBONS, write.key, {**ours, "status": write.status})

    first, second = (patch, create) if write.exists else (create, patch)
    try:
        await first()
    except ApiError as error:
        if not (is_whole and (error.is_moot() or error.is_conflict())):
            raise
        await second()
