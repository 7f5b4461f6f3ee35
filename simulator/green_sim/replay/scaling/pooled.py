"""Plays jobs that share a pool of GPUs. All of them checkpoint, and report their progress."""

import math
from collections import deque
from collections.abc import Callable, Sequence

from green_api.errors import SetupError
from green_scheduler.core.forecast.series import Series
from green_scheduler.core.scaling.pool import Pool, share
from green_scheduler.core.scaling.standing import Member
from green_sim.replay.scaling.runner import Runner

MOST_AT_ONCE = 500


def play(
    runners: Sequence[Runner],
    pool: Pool,
    intensity: Series | None,
    finished: Callable[[], None] = lambda: None,
    is_metered: bool = True,
) -> None:
    """The runners are in order of release. Each may grow to the largest size in its profile."""
    coming, present, memory, now = deque(enumerate(runners)), dict[str, Runner](), None, -math.inf
    while coming or present:
        if not present:
            now = coming[0][1].release
        while coming and coming[0][1].release <= now:
            number, runner = coming.popleft()
            present[str(number)] = runner
        if len(present) > MOST_AT_ONCE:
            raise SetupError(
                f"over {MOST_AT_ONCE} jobs are in the pool at once; give it more than {pool.gpus} GPUs"
            )
        members = [_member(name, runner, now, is_metered) for name, runner in present.items()]
        shares = share(pool, members, intensity, now, memory)
        for name, runner in present.items():
            runner.resize(shares.replicas[name], now)
        arrival = coming[0][1].release if coming else math.inf
        memory, now = shares.memory, min(shares.review_at, arrival, *(each.end for each in present.values()))
        for name in [name for name, runner in present.items() if runner.is_done(now)]:
            del present[name]
            finished()


def _member(name: str, runner: Runner, now: float, is_metered: bool) -> Member:
    sizes = runner.replicas, runner.size, runner.profile.points[-1].replicas
    watts = runner.draw if is_metered else None
    return Member(name, runner.release, *sizes, runner.gpus_per_pod, True, runner.progress(now), watts)
