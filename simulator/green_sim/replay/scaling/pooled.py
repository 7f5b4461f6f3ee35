"""Plays jobs that share a pool of GPUs. All of them checkpoint, and report their progress."""

import math
import sys
from collections import deque
from collections.abc import Callable, Sequence

from green_api.errors import SetupError
from green_scheduler.core.controllers.scaling.pool import Pool, share
from green_scheduler.core.controllers.scaling.standing import Member
from green_scheduler.core.model.series import Series
from green_sim.replay.scaling.runner import Runner

MAX_AT_ONCE = 500


def play(
    runners: Sequence[Runner],
    pool: Pool,
    intensity: Series | None,
    finished: Callable[[], None] = lambda: None,
    is_metered: bool = True,
    bounds: tuple[int, int] = (0, sys.maxsize),
) -> None:
    """The runners are in order of release. Within the bounds, each may grow to the end of its profile."""
    coming, present, memory, now = deque(enumerate(runners)), dict[str, Runner](), None, -math.inf
    while coming or present:
        if not present:
            now = coming[0][1].release
        while coming and coming[0][1].release <= now:
            number, runner = coming.popleft()
            present[str(number)] = runner
        if len(present) > MAX_AT_ONCE:
            raise SetupError(
                f"over {MAX_AT_ONCE} jobs are in the pool at once; give it more than {pool.gpus} GPUs"
            )
        members = [_member(name, runner, now, is_metered, *bounds) for name, runner in present.items()]
        shares = share(pool, members, intensity, now, memory)
        for name, runner in present.items():
            runner.resize(shares.replicas[name], now)
        arrival = coming[0][1].release if coming else math.inf
        memory, now = shares.memory, min(shares.review_at, arrival, *(each.end for each in present.values()))
        for name in [name for name, runner in present.items() if runner.is_done(now)]:
            del present[name]
            finished()


def _member(name: str, runner: Runner, now: float, is_metered: bool, least: int, most: int) -> Member:
    size, largest = (
        min(max(each, least), most) for each in (runner.size, runner.profile.points[-1].replicas)
    )
    watts = runner.draw if is_metered else None
    progress = runner.progress(now)
    return Member(
        name, runner.release, runner.replicas, size, largest, runner.gpus_per_pod, True, progress, watts
    )
