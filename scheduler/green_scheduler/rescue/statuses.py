"""Makes the pods say what a release did: in an event, a receipt, and the status that autoscalers read."""

import logging
from collections.abc import Hashable, Iterable, Mapping

from green_scheduler.core.model.decisions import Bound, Hold
from green_scheduler.operator.writers import pods
from green_scheduler.operator.writers.events import Events
from green_scheduler.operator.writers.receipt_status import of_binding
from green_scheduler.operator.writers.receipts import write_receipt
from green_scheduler.operator.writers.write_queue import Write
from green_scheduler.rescue.requests import try_each
from green_scheduler.rescue.turn import PROGRAM
from green_scheduler.rescue.view import View

log = logging.getLogger(__name__)


class _Batch:
    """It only collects, since a release must know when its writes are done."""

    def __init__(self) -> None:
        self.writes: list[tuple[Write, str]] = []  # with their namespaces

    def put(self, key: Hashable, write: Write, namespace: str) -> None:
        self.writes.append((write, namespace))


async def announce(view: View, bound: Iterable[Bound]) -> None:
    events = Events(view.client, batch := _Batch(), PROGRAM)
    for each in bound:
        events.scheduled(each.pod, each.node)
    await try_each(batch.writes, lambda each: each[0](), lambda each: each[1])


async def record(view: View, bound: Iterable[Bound]) -> None:
    """Writes each pod's receipt. If that fails, the next scheduler writes one from the pod's annotation."""
    writes = map(of_binding, bound)
    for write, error in await try_each(
        writes,
        lambda each: write_receipt(view.client, each, view.scheduler_name),
        lambda each: each.key.partition("/")[0],
    ):
        log.info("the receipt of %s is left to the next scheduler: %s", write.key, error)


async def tell(view: View, keys: Iterable[str], holds: Mapping[str, Hold]) -> None:
    """`holds` are by UID. A pod that has none only stops saying that it is deferred."""

    async def write(key: str) -> None:
        if (pod := view.engine.pod(key)) is None:
            return
        if pod.uid in holds and not pod.bound:
            await pods.say_why_pending(view.client, holds[pod.uid], pod.version)
        elif pod.shown_deferred:
            await pods.undefer(view.client, pod)

    for key, error in await try_each(keys, write, lambda key: key.partition("/")[0]):
        log.warning("the status of %s is out of date: %s", key, error)
