"""Asks an engine whether a pod may wait, and fetches the owners that the answer needs."""

import asyncio
import time

from green_api.objects.pod import Pod
from green_scheduler.core.controllers.deferral.leave import DeferralEligibility
from green_scheduler.core.engine import Engine
from green_scheduler.operator.inputs.owners import OwnerFetcher

_POLL_SECONDS = 0.005


async def leave_to_wait(engine: Engine, owners: OwnerFetcher, pod: Pod) -> DeferralEligibility:
    while not (leave := engine.leave_to_wait(pod, time.time())).is_final:
        if leave.fetch:
            owners.fetch(leave.fetch)
        await asyncio.sleep(_POLL_SECONDS)
    return leave
