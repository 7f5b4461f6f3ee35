"""When an eviction counts as failed, after which the preemptor takes other victims."""

import asyncio
from types import SimpleNamespace

from green_scheduler.core.model.decisions import Preempt
from green_scheduler.operator.writers.failures import FAILURES
from green_scheduler.operator.writers.writers import Writers
from green_scheduler.rescue.requests import background
from green_sim.sandbox.processes import until
from tests.scheduler.builders import node, pod
from tests.scheduler.world import World


class Hiccup:
    """Stands in for an API server that answers no deletion until a test lets it."""

    def __init__(self):
        self.is_over, self.deleted = asyncio.Event(), []

    async def delete(self, kind, key, options):
        await self.is_over.wait()
        self.deleted.append(key)

    async def patch(self, *_):
        pass

    async def create(self, *_):
        pass

    async def pages(self, *_):
        yield await asyncio.Future()


async def test_evictions_that_stall_for_a_moment_have_not_failed():
    FAILURES.clear_all()
    world = World(node("n", "12"), *(pod(f"victim{number}") for number in range(12)))
    world.add(pod("urgent", "12", priority=1))
    api, failures = Hiccup(), []

    async with background() as tasks:
        binder = SimpleNamespace(is_busy=lambda: False)
        writers = Writers(api, binder, world.engine, "green", failures.append)
        tasks.create_task(writers.run())
        for preempt in world.all(Preempt):
            writers.carry_out(preempt)
        await until("the stall", lambda: FAILURES.has_any("evictions"))
        api.is_over.set()
        await until("every outcome", lambda: len(api.deleted) + len(failures) == 12)

    assert failures == []
