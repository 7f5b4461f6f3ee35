"""What `green-release` does once the lease is its own."""

import logging
import time
from collections.abc import Iterable

import msgspec

from green_api.kube import kinds
from green_api.objects.others import ConfigMap
from green_api.objects.pod import Pod
from green_api.pause import Pause, config_map_name
from green_scheduler.core.model.decisions import Hold
from green_scheduler.core.model.reasons import Pending
from green_scheduler.core.model.selectors import matches
from green_scheduler.core.model.target import Target
from green_scheduler.operator.persistence.learned import RunTimeStore
from green_scheduler.rescue import pins, scaled, statuses
from green_scheduler.rescue.outcome import Outcome
from green_scheduler.rescue.placing import Placing, Releaser, with_companions
from green_scheduler.rescue.view import View

log = logging.getLogger(__name__)


async def rescue(view: View, namespace: str, lookahead: float) -> None:
    if await _is_paused(view, namespace):
        log.info("the scheduler is paused, so everything is given back")
        await give_back_all(view)
        return
    # A latest start follows from the learned run times.
    await RunTimeStore(view.client, view.engine, view.apply, view.scheduler_name, namespace).load()
    # One that runs above its owner's size is hurrying to a deadline.
    given = await scaled.give_back(view, lambda target: target.size < target.owner_replicas)
    waiting = view.waiting()
    leaves = zip(waiting, await view.leaves(waiting), strict=True)
    overdue = [pod for pod, leave in leaves if leave.is_overdue(time.time(), lookahead) or _is_of(given, pod)]
    outcomes = await Placing(view).place(await with_companions(view, overdue))
    _log(outcomes)
    log.info("no replica holds the lease; %d pods were overdue", len(outcomes))


async def give_back_all(view: View, by: Releaser = "rescue") -> Placing:
    """Gives back every scaled workload, waiting pod and pin. The result holds the pods that found no node."""
    await scaled.give_back(view, lambda _: True)
    placing = Placing(view, by)
    outcomes = {each.key: each for each in await placing.place(view.waiting())}
    await pins.unpin_all(view)
    # More may have come meanwhile.
    outcomes |= {each.key: each for each in await placing.place(view.waiting())}
    _log(outcomes.values())
    return placing


async def uninstall(view: View) -> None:
    placing = await give_back_all(view, "uninstall")
    # No autoscaler must buy a node for a pod that nobody will bind.
    farewells = {
        uid: Hold(hold.pod, "SchedulerError", Pending.UNINSTALLED(view.scheduler_name, hold.why))
        for uid, hold in placing.holds.items()
    }
    await statuses.tell(view, list(view.pods), farewells)


async def _is_paused(view: View, namespace: str) -> bool:
    """It lists, because the scheduler's account may list ConfigMaps but not get them."""
    only = {"fieldSelector": f"metadata.name={config_map_name(view.scheduler_name)}"}
    pages = view.client.pages(kinds.CONFIG_MAPS.path(f"{namespace}/"), only)
    found = [msgspec.json.decode(raw, type=ConfigMap) async for page in pages for raw in page.items or ()]
    return any(Pause.of(each).holds_at(time.time()) for each in found)


def _is_of(targets: Iterable[Target], pod: Pod) -> bool:
    """A scaler's pods are never deferred, and losing their scaler must not change that."""
    own = (each.pods for each in targets if each.pods and each.ref.namespace == pod.metadata.namespace)
    return any(matches(selector, pod.metadata.labels) for selector in own)


def _log(outcomes: Iterable[Outcome]) -> None:
    for outcome in outcomes:
        log.log(logging.WARNING if outcome.result == "Pending" else logging.INFO, "%s", outcome)
