"""Submits work at random, and keeps the list of what must come of it."""

import asyncio
import itertools
import time
from http import HTTPStatus
from typing import NamedTuple

from e2e.deferral_steps import GATE
from e2e.soak.stage import POOL, ROOMY, THEIRS, TIGHT
from green_api import names
from green_api.kube.client import ApiError
from green_sim.sandbox import manifests
from green_sim.sandbox.manifests import RUN_FOR

ORDER = "example.com/order"
_ORDERS_PER_SECOND = 1.5
_RETRY_SECONDS = 0.5


class Order(NamedTuple):
    """A pod, a Job, a gang or a crowd. Its pods carry its name as a label."""

    kind: str
    pool: str
    pods: int
    max_delay: int
    accepted: float = 0.0


# With their weights.
_MENU = {
    Order("pod", ROOMY, 1, 0): 30,
    Order("pod", ROOMY, 1, 45): 15,
    Order("job", ROOMY, 3, 0): 8,
    Order("job", ROOMY, 2, 60): 10,
    Order("gang", ROOMY, 4, 0): 5,
    Order("gang", ROOMY, 3, 30): 5,
    Order("gated", ROOMY, 1, 45): 8,
    Order("gated", THEIRS, 1, 45): 10,
    Order("pod", TIGHT, 1, 0): 7,
    Order("crowd", TIGHT, 12, 0): 2,
}
CROWD = Order("crowd", TIGHT, 16, 0)


class Churn:
    def __init__(self, cluster):
        self.orders = {}
        self._cluster = cluster
        self._numbers = itertools.count(1)

    async def run(self, dice, end):
        """While the API server is away, it submits nothing new."""
        while time.time() < end:
            await asyncio.sleep(dice.expovariate(_ORDERS_PER_SECOND))
            await self.submit(dice.choices(list(_MENU), _MENU.values())[0], dice)

    async def submit(self, order, dice):
        name = f"{order.kind}-{next(self._numbers)}"
        await asyncio.gather(*map(self._create, _manifests(name, order, dice)))
        self.orders[name] = order._replace(accepted=time.time())

    async def _create(self, manifest):
        while True:
            try:
                return await self._cluster.create(manifest)
            except ApiError as error:
                if error.status == HTTPStatus.CONFLICT:  # only the answer was lost
                    return None
                if not error.transient:
                    raise
                await asyncio.sleep(_RETRY_SECONDS)


def _manifests(name, order, dice):
    runtime = f"{dice.randint(2, 8)}s"
    annotations, labels = {RUN_FOR: runtime}, {ORDER: name}
    spec = {"nodeSelector": {POOL: order.pool}}
    if order.max_delay:
        annotations |= {names.MAX_DELAY: f"{order.max_delay}s", names.RUNTIME: runtime}
    if order.kind == "gang":
        labels["kueue.x-k8s.io/pod-group-name"] = name
        annotations["kueue.x-k8s.io/pod-group-total-count"] = str(order.pods)
    if order.kind == "gated":
        spec["schedulingGates"] = [GATE]
    if order.pool == THEIRS:
        spec["schedulerName"] = "default-scheduler"

    def pod(pod_name):
        cpus = dice.choice((1, 2, 3) if order.pool == TIGHT else (0.125, 0.25, 0.5))
        return manifests.pod(pod_name, cpus, annotations, labels, **spec)

    if order.kind == "job":
        job = manifests.job(pod(name), order.pods)
        job["spec"]["ttlSecondsAfterFinished"] = 10
        return [job]
    return [pod(f"{name}-{number}") for number in range(order.pods)]
