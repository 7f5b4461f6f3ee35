"""What must happen, on any kernel, to a busy pod whose `auto` pin a neighbour crowds."""

import time
from collections.abc import Awaitable, Callable

from e2e.kernel.pods import Pod
from green_sim.sandbox.processes import until

# Below one CPU, so that a two-core machine has room for the pod, its neighbour and the cluster itself.
LIMIT = 0.6
FULL_SPEED = 0.9 * LIMIT
RECOVERY_SECONDS = 15

_WINDOW_SECONDS = 1


async def assert_recovers(pod: Pod, crowd: Callable[[], Awaitable[None]]) -> None:
    """`crowd` starts the neighbour, and returns once it runs."""

    async def at_full_speed() -> bool:
        return await pod.speed(_WINDOW_SECONDS) >= FULL_SPEED

    await until("the pinned pod to reach full speed", at_full_speed)
    await pod.until_reported("pinned")

    crowded_at = time.monotonic()
    await crowd()
    crowded_speed = await pod.speed(_WINDOW_SECONDS)
    assert crowded_speed < LIMIT / 2

    await until("the crowded pod to regain full speed", at_full_speed)
    recovery = time.monotonic() - _WINDOW_SECONDS - crowded_at  # it ran at full speed all that window
    print(f"crowded down to {crowded_speed:.2f} of {LIMIT} CPUs; at full speed again within {recovery:.1f} s")
    assert recovery <= RECOVERY_SECONDS
    assert await pod.allowed_cpus() == {pod.node.cpus}
    await pod.until_given_up("PinLifted")
