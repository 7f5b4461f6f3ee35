"""The `pool` mode, in which Jobs take turns on a fixed number of GPUs. It follows GREEN's two queues.

Once in each *quantum* the Jobs are put in order, and get their GPUs in that order:

1. Jobs whose deadline is at risk, the earliest first.
2. Jobs that have had no turn for a long time, so that none starves.
3. The upper queue, of new Jobs. Each gains a pod a turn, for as long as that costs it little efficiency.
4. The lower queue, by the least carbon that each has yet to emit. While the grid is clean the power-hungry
   Jobs move up in it, and while it is dirty the frugal ones do.

Between quanta only free GPUs are handed out. A Job that keeps no checkpoints is never preempted or resized.
Growth fills GPUs that would have been free, so it is held under a ceiling on the pool's power.

The order moves little carbon. What saves it is the power limit that a Job with an allowance gets, from
another controller. The pool advises that controller, and takes the limits' effect out of what it measures.
`pool_budget` says how it keeps to a budget.
"""

import math
import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from green_api.resources.carbon_aware_scaler import CarbonAwareScalerSpec, Pool
from green_api.stored.scalers import PoolJobState, PoolQueue, PoolState, ProgressReport, ReplicaPower
from green_api.times import parse_duration
from green_scheduler.core.controllers.scaling.pool_budget import Demand, PowerBudget, Spending
from green_scheduler.core.controllers.scaling.review import GridData, NoGridData, Recommendation
from green_scheduler.core.framework.job_limits import Advice, LimitEffect, LimitEffects
from green_scheduler.core.model.decisions import OVER_BUDGET
from green_scheduler.core.model.deferral import with_overrun
from green_scheduler.core.model.series import DAY, Series
from green_scheduler.core.model.target import Ref, Target

_STARVED_AFTER_QUANTA = 48
# GREEN's gamma: a Job grows while it keeps this share of its first efficiency.
_MIN_DEGRADATION = 0.9
# A pool's *usual power* is what all its GPUs would draw with no limits, at their mean of about a week. Jobs
# gain pods up to the first multiple of it, and keep them up to the second, so that noise resizes none.
_ADDED_POWER, _KEPT_POWER = 1.05, 1.15
_USUAL_POWER_SECONDS = 7 * DAY
# A larger size is tried until the Job has reported twice, but for no longer than this.
_MAX_TRIAL_QUANTA = 3
# GREEN's mu: the grid multiplies or divides the hungriest Job's rank by this.
_MAX_SHIFT = 2.0
# Until any Job's power is known, all get this figure, so that they rank by GPU time.
_TYPICAL_WATTS_PER_GPU = 300.0
# A Job's pods start before we can stop them. A Job this young has no work to lose, so it joins the queue.
_NEW_JOB_SECONDS = 10.0
# A Job's measured power is a moving average, which takes this long to follow a new limit.
_SETTLING_SECONDS = 120.0
# A limit whose effect on power has moved by less than this share counts as the same limit.
_SAME_POWER = 0.02
# A deadline leaves this long for a Job's pods to start.
_START_SECONDS = 1800.0


class PoolJob(NamedTuple):
    """A Job of the pool as it is now. Sizes are in pods."""

    uid: str
    submitted: float
    replicas: int  # What it has been given, which is 0 while it is suspended.
    size: int  # What it asked for, and the least that it runs with.
    largest: int  # What it may grow to.
    gpus_per_pod: int = 1
    checkpoints: bool = False
    progress: float | None = None
    watts: float | None = None  # Of all its pods, under its present limit.
    limits: LimitEffects = LimitEffects()
    deadline: float | None = None
    seconds: float = math.inf  # The longest that its remaining work takes. Infinite if it does not say.


class Shares(NamedTuple):
    replicas: dict[str, int]  # By UID. A Job that gets 0 is suspended.
    oversized: list[str]  # These can never fit, so they are left at their own size.
    queue: PoolQueue
    advice: dict[str, Advice]  # By UID, for the limits of the Jobs that run.
    is_capped: bool = False  # Whether the Jobs would pass the budget if nothing held them back.
    is_over_budget: bool = False
    overdue: str | None = None  # The Job that has waited so long that it runs, though it passes the budget.
    urgent: Collection[str] = ()  # The Jobs whose deadline is at risk, which the budget never holds.


class PoolMode:
    def __init__(self, spec: CarbonAwareScalerSpec, pool: Pool, state: PoolState) -> None:
        self._spec, self._grams_per_hour = spec, pool.grams_per_hour
        self._gpus, self._quantum = pool.gpus, max(parse_duration(pool.quantum), 1)
        self._state = state
        self._given: dict[str, int] = {}  # The last shares, which the Jobs show only a moment later.
        # By UID, what each Job's limit does to its power, and when its measured power will show that.
        self._settling: dict[str, tuple[float, float]] = {}

    def review(
        self,
        jobs: Sequence[Target],
        fixed: Collection[Ref],
        powers: Mapping[str, ReplicaPower | None],
        limits: Mapping[str, LimitEffects],
        grid: GridData | NoGridData,
        now: float,
    ) -> Recommendation:
        """`fixed` are the Jobs that we cannot resize for now. `powers` and `limits` are by UID."""
        settled = self._settled(powers, limits, now)
        members = [
            self._member(job, job.ref in fixed, settled[job.uid], limits[job.uid], now) for job in jobs
        ]
        series = grid.series if isinstance(grid, GridData) else None
        budget = self._budget(grid)
        shares = share(self._gpus, self._quantum, members, series, now, self._state.queue, budget)
        given, ends = shares.replicas, shares.queue.quantum_ends
        self._state.queue, self._given = shares.queue, given

        sizes = {job.ref: _parallelism(job, given[job.uid]) for job in jobs}
        if any(sizes[job.ref] < job.size for job in jobs if job.ref not in fixed):
            # No Job grows until those that must shrink have, or the pool would be overfull meanwhile.
            sizes = {job.ref: min(sizes[job.ref], job.size) for job in jobs}

        running = [each for each in members if given[each.uid]]
        gpus = sum(given[each.uid] * each.gpus_per_pod for each in running)
        reason, remark = self._condition(jobs, fixed, shares, grid)
        ours = {job.uid for job in jobs if job.ref not in fixed}
        return Recommendation(
            reason in ("Sharing", "Capped"),
            reason,
            f"{len(running)} of {len(jobs)} Jobs run, on {gpus} of {self._gpus} GPUs. {remark}".strip(),
            sizes,
            (ends, None) if len(running) < len(jobs) else None,
            review_at=min(ends, grid.changes_at) if self._grams_per_hour else ends,
            advice={uid: advice for uid, advice in shares.advice.items() if uid in ours},
        )

    def _budget(self, grid: GridData | NoGridData) -> PowerBudget | None:
        """Without grid data there is none, and nothing is held back for it."""
        if self._grams_per_hour is None or isinstance(grid, NoGridData) or grid.intensity <= 0:
            return None
        return PowerBudget(
            self._grams_per_hour / grid.grams_per_watt_hour, self._spec.hysteresis_percent / 100
        )

    def _condition(
        self, jobs: Sequence[Target], fixed: Collection[Ref], shares: Shares, grid: GridData | NoGridData
    ) -> tuple[str, str]:
        """Returns the reason of the Ready condition, and what its message should add."""
        budget = f"budget of {self._grams_per_hour:g} g/h" if self._grams_per_hour else ""
        if too_large := next((job for job in jobs if job.uid in shares.oversized), None):
            return "JobTooLarge", f"{too_large.ref} can never fit, so it is not held back."
        if isinstance(grid, NoGridData) and jobs:
            lifted = f", and the {budget} holds nothing back" if budget else ""
            return grid.reason, f"{grid.message}. Meanwhile the order ignores carbon{lifted}."
        # Under Observe every Job is fixed, which says nothing of whether Enforce could meet the budget.
        if shares.is_over_budget and not fixed:
            running = [job for job in jobs if shares.replicas[job.uid]]
            if urgent := next((job for job in running if job.uid in shares.urgent), None):
                return OVER_BUDGET, f"The {budget} cannot be met: {urgent.ref} could miss its deadline."
            if overdue := next((job for job in running if job.uid == shares.overdue), None):
                return OVER_BUDGET, f"The {budget} cannot be met: {overdue.ref} can wait no longer."
            stuck = next(job.ref for job in running if not job.work.checkpoints)
            return OVER_BUDGET, f"The {budget} cannot be met: {stuck} has no checkpoints, so it runs on."
        complaint = next((f"{job.ref}: {job.work.complaint}." for job in jobs if job.work.complaint), "")
        if shares.is_capped:
            return "Capped", f"The {budget} affords no more. {complaint}"
        return "Sharing", complaint

    def _settled(
        self, powers: Mapping[str, ReplicaPower | None], limits: Mapping[str, LimitEffects], now: float
    ) -> dict[str, ReplicaPower | None]:
        """Leaves out the power of a Job whose limit has just changed, since it belongs to neither limit."""
        before, self._settling = self._settling, {}
        for uid, effects in limits.items():
            power, settles_at = before.get(uid, (effects.present.power, now))
            if abs(effects.present.power - power) > _SAME_POWER:
                power, settles_at = effects.present.power, now + _SETTLING_SECONDS
            self._settling[uid] = power, min(settles_at, now + _SETTLING_SECONDS)
        return {uid: power if self._settling[uid][1] <= now else None for uid, power in powers.items()}

    def _member(
        self, job: Target, is_fixed: bool, power: ReplicaPower | None, limits: LimitEffects, now: float
    ) -> PoolJob:
        spec, work = self._spec, job.work
        gpus = work.gpus + (work.claimed_gpus or 0) or 1  # A selector may pick a Job that asks for none.
        size = largest = min(job.owner_replicas, work.pods_left or job.owner_replicas)
        if is_elastic := work.checkpoints and not is_fixed:
            bounds = [bound for bound in (spec.max_replicas, work.pods_left) if bound]
            size = min([max(size, spec.min_replicas or 0), *bounds])
            largest = max(min([self._gpus // gpus, *bounds]), size)
        is_new = not job.marks.is_labelled and now < job.created + _NEW_JOB_SECONDS
        given = job.size if is_fixed else self._given.get(job.uid, 0 if is_new else job.size)
        replicas = min(max(given, size), largest) if given else 0
        watts = power.watts * replicas if power else None
        member = PoolJob(
            job.uid, job.created, replicas, size, largest, gpus, is_elastic, work.progress, watts, limits
        )
        waves = math.ceil((work.pods_left or 1) / max(size, 1))
        return member._replace(deadline=work.deadline, seconds=waves * (work.runtime or math.inf))


def _parallelism(job: Target, pods: int) -> int:
    """A Job with few pods left runs no more than those, so it need not be shrunk."""
    return max(pods, job.owner_replicas) if pods == job.work.pods_left and pods else pods


def share(
    gpus: int,
    quantum: float,
    jobs: Sequence[PoolJob],
    intensity: Series | None,
    now: float,
    queue: PoolQueue | None,
    budget: PowerBudget | None = None,
) -> Shares:
    """Divides the GPUs among the Jobs. `queue` is that of the last answer, if there was one."""
    queue = queue or PoolQueue(now, now)
    oversized = {job.uid: job.size for job in jobs if job.size * job.gpus_per_pod > gpus}
    if budget:  # The Jobs that can never fit run all the same, and leave less for the others.
        budget = budget._replace(watts=budget.watts - sum(j.watts or 0 for j in jobs if j.uid in oversized))
    jobs = [job for job in jobs if job.uid not in oversized]
    mean, known_share = intensity.known_mean(queue.seen, now) if intensity else (0.0, 0.0)
    lately, elapsed = mean if known_share else queue.intensity, max(now - queue.seen, 0)
    states = {job.uid: _state_of(job, queue, now) for job in jobs}
    known = [each.watts_per_gpu for each in states.values() if each.watts_per_gpu]
    typical = statistics.fmean(known) if known else _TYPICAL_WATTS_PER_GPU

    is_due, watts_per_pod = now >= queue.quantum_ends, {}
    for job in jobs:
        state = states[job.uid]
        watts_per_pod[job.uid] = watts = (state.watts_per_gpu or typical) * job.gpus_per_pod
        if state.replicas:
            state = _after_running(state, job, watts * state.replicas, elapsed, lately, quantum)
        if is_due and state.seconds >= quantum / 2:
            state = _after_turn(state, job, now, quantum)
        states[job.uid] = state

    joules, gpu_seconds = _usual_sums(queue, jobs, states, elapsed)
    shifts = _shifts({uid: watts * states[uid].size for uid, watts in watts_per_pod.items()}, intensity, now)
    starved_since = now - _STARVED_AFTER_QUANTA * quantum

    urgent = _urgent(jobs, now, quantum)
    # A Job that is late already gets no place at the front, where it could starve the others for ever.
    due_at = {uid: deadline for uid, deadline in urgent.items() if deadline > now}

    def rank(job: PoolJob) -> tuple[float, float, bool, float, float, str]:
        state = states[job.uid]
        carbon = _carbon_left(state) / state.degradation * shifts[job.uid]
        served = min(state.served, starved_since)
        return due_at.get(job.uid, math.inf), served, not state.is_new, carbon, job.submitted, job.uid

    turn = _Turn(gpus, sorted(jobs, key=rank), states, is_due, starved_since, urgent)
    usual_watts = gpus * joules / gpu_seconds if gpu_seconds else math.inf
    replicas = wanted = turn.hand_out(watts_per_pod, usual_watts)
    limited, is_over = set[str](), False
    if budget:
        demands = {job.uid: _demand(job, states[job.uid], watts_per_pod[job.uid]) for job in jobs}
        spending = Spending(budget, demands)
        replicas = spending.trim(wanted) or turn.hand_out_watts(spending, is_power_known=bool(known))
        limited, is_over = spending.limited, bool(known) and spending.is_over(replicas)

    advice, others_wait = {}, not all(wanted.values())
    for job in jobs:
        state = states[job.uid]
        if replicas[job.uid] != state.replicas:
            state = replace(_with_new_turn(state, job), replicas=replicas[job.uid])
        is_limited = job.uid in limited and state.replicas > 0
        lowest_power = _lowest(job, state).power if is_limited else state.lowest_power
        states[job.uid] = replace(state, is_limited=is_limited, lowest_power=lowest_power)
        # Among Jobs that report progress, the order wins back far more time than limits cost the queue.
        if is_limited or (state.replicas and others_wait and not state.last_report):
            advice[job.uid] = Advice.LOWEST_POWER if is_limited else Advice.OTHERS_WAIT
    quantum_ends = now + quantum if is_due else min(queue.quantum_ends, now + quantum)
    queue = PoolQueue(now, quantum_ends, lately, states, joules, gpu_seconds)
    return Shares(
        replicas | oversized, list(oversized), queue, advice, bool(limited), is_over, turn.overdue, urgent
    )


def _urgent(jobs: Sequence[PoolJob], now: float, quantum: float) -> dict[str, float]:
    """Returns the deadlines that are at risk, by UID.

    A Job may wait only while it would be in time even behind all that it cannot push aside, run one after
    another: the Jobs that have a deadline, and those that have no checkpoints. It may also take a quantum
    to notice the risk, and another to free the GPUs. If one of these Jobs states no run time, none waits.
    """
    ahead = sum(job.seconds for job in jobs if job.deadline is not None or not job.checkpoints)
    safe_from = now + with_overrun(ahead) + 2 * quantum + _START_SECONDS
    return {job.uid: job.deadline for job in jobs if job.deadline is not None and job.deadline <= safe_from}


def _usual_sums(
    queue: PoolQueue, jobs: Sequence[PoolJob], states: Mapping[str, PoolJobState], seconds: float
) -> tuple[float, float]:
    """Adds the time since the last review to the sums behind the pool's usual power."""
    fading = math.exp(-seconds / _USUAL_POWER_SECONDS)
    joules, gpu_seconds = queue.joules * fading, queue.gpu_seconds * fading
    for job in jobs:
        if (state := states[job.uid]).watts_per_gpu:
            held = state.replicas * job.gpus_per_pod * seconds
            joules, gpu_seconds = joules + held * state.watts_per_gpu, gpu_seconds + held
    return joules, gpu_seconds


def _state_of(job: PoolJob, queue: PoolQueue, now: float) -> PoolJobState:
    """Returns what is remembered of the Job, within its present bounds and with its latest power."""
    state = queue.jobs.get(job.uid) or PoolJobState(job.size, served=now)
    gpus = job.replicas * job.gpus_per_pod
    watts = job.watts / job.limits.present.power / gpus if job.watts and gpus else state.watts_per_gpu
    state = replace(state, size=max(min(state.size, job.largest), job.size), watts_per_gpu=watts)
    if job.progress is None or (state.first_report and job.progress < state.first_report.progress):
        return replace(state, first_report=None, last_report=None) if state.first_report else state
    return (
        state
        if state.first_report
        else replace(state, first_report=ProgressReport(job.progress, state.footprint))
    )


def _after_running(
    state: PoolJobState, job: PoolJob, watts: float, seconds: float, intensity: float, quantum: float
) -> PoolJobState:
    """Adds the time since the last review. `watts` is what its pods would draw with no limit."""
    limit, lowest_power = job.limits.present, state.lowest_power
    if state.is_limited and lowest_power is not None:
        # The budget first takes a limit on trust, and then comes round to what the Job really draws. So a
        # short trial of another limit stops no Job, and a limit that never takes hold does.
        lowest_power += (limit.power - lowest_power) * -math.expm1(-2 * seconds / quantum)
    state = replace(
        state,
        footprint=state.footprint + watts * limit.power * seconds * intensity,
        seconds=state.seconds + seconds,
        # These are the joules that the same work would have taken with no limit. Otherwise a new limit would
        # pass for a size that is more efficient.
        joules=state.joules + watts * seconds * limit.speed,
        lowest_power=lowest_power,
    )
    last = state.last_report or state.first_report
    if job.progress is None or (last and job.progress == last.progress):
        return state
    # Efficiency is taken from one report to another. A Job may report only once an epoch, and the work that
    # it had done but not yet reported would otherwise count for its next size.
    state = replace(state, last_report=ProgressReport(job.progress, state.footprint))
    if state.awaits_report:
        return replace(state, awaits_report=False, joules=0.0, progress_before=job.progress)
    return replace(state, reported_joules=state.joules)


def _carbon_left(state: PoolJobState) -> float:
    """Estimates what the Job has yet to emit, in the unit of its footprint.

    Running the least of that first shortens the mean wait, which pays for the time that limits cost. With no
    progress to go by, a Job is taken to be half done. One whose progress has stalled has at least as much
    left as it has emitted since, so that it cannot hold its GPUs by staying at 99%.
    """
    first, last = state.first_report, state.last_report
    if not (first and last and last.progress > first.progress):
        return state.footprint
    left = (1 - last.progress) * (last.footprint - first.footprint) / (last.progress - first.progress)
    return max(left, state.footprint - last.footprint)


def _lowest(job: PoolJob, state: PoolJobState) -> LimitEffect:
    expected = job.limits.lowest
    return expected if state.lowest_power is None else expected._replace(power=state.lowest_power)


def _demand(job: PoolJob, state: PoolJobState, watts_per_pod: float) -> Demand:
    return Demand(watts_per_pod, _lowest(job, state), job.replicas, job.size, state.degradation)


def _after_turn(state: PoolJobState, job: PoolJob, now: float, quantum: float) -> PoolJobState:
    """A Job in the upper queue gains a pod. If the last one cost too much, it loses that and moves down."""
    lowered = replace(_with_new_turn(state, job), served=now, is_new=False)
    if not (state.is_new and job.checkpoints) or job.progress is None:
        return lowered
    if state.replicas < state.size:  # There was no room to try the larger size.
        return replace(lowered, size=state.replicas)
    joules = state.reported_joules
    if state.first_efficiency and not joules and state.seconds < _MAX_TRIAL_QUANTA * quantum:
        return replace(state, served=now)
    efficiency = (job.progress - state.progress_before) / joules if joules else 0.0
    first = state.first_efficiency or efficiency
    if efficiency <= 0 or efficiency / first < _MIN_DEGRADATION:
        return replace(lowered, size=max(state.size - 1, job.size))
    grows = state.size < job.largest
    return replace(
        lowered, size=state.size + grows, is_new=grows, first_efficiency=first, degradation=efficiency / first
    )


def _with_new_turn(state: PoolJobState, job: PoolJob) -> PoolJobState:
    reported_at = state.last_report.footprint if state.last_report else 0.0
    return replace(
        state,
        seconds=0.0,
        joules=0.0,
        reported_joules=0.0,
        progress_before=job.progress or 0,
        awaits_report=state.footprint > reported_at,
    )


def _shifts(powers: Mapping[str, float], intensity: Series | None, now: float) -> dict[str, float]:
    """Returns a factor for each Job's rank. One below 1 moves the Job up.

    The hungrier half moves up while the grid is at or below its mean of the last day, and else the other.
    """
    if intensity is None or (current := intensity.at(now)) is None or len(set(powers.values())) < 2:
        return dict.fromkeys(powers, 1.0)
    mean, known_share = intensity.known_mean(now - DAY, now)
    is_clean = current <= mean * (1 + 1e-9) or not known_share
    low, median, high = min(powers.values()), statistics.median(powers.values()), max(powers.values())
    return {
        uid: ((watts - low) / (high - low) * (_MAX_SHIFT - 1) + 1)
        ** (-1 if (watts > median) == is_clean else 1)
        for uid, watts in powers.items()
    }


class _Turn:
    """Hands out the GPUs to the Jobs, which are in the order of their rank."""

    def __init__(
        self,
        gpus: int,
        ranked: list[PoolJob],
        states: Mapping[str, PoolJobState],
        is_due: bool,
        starved_since: float,
        urgent: Collection[str],
    ) -> None:
        self._gpus, self._ranked, self._states, self._urgent = gpus, ranked, states, urgent
        self._starved = {job.uid for job in ranked if states[job.uid].served < starved_since}
        # A Job that arrives running has had no share yet, so it can lose its GPUs before the quantum ends.
        holding = [job for job in ranked if states[job.uid].replicas]
        # After a pause, or in a pool made smaller, the Jobs hold too much to wait for the next quantum.
        self._is_due = is_due or sum(job.replicas * job.gpus_per_pod for job in holding) > gpus
        self._in_turn = set() if self._is_due else {job.uid for job in holding}
        self.overdue: str | None = None

    def hand_out(self, watts_per_pod: Mapping[str, float], usual_watts: float) -> dict[str, int]:
        """Hands out the GPUs, but no pod above a Job's own size while the pool is over its ceiling.

        So growth never makes a high peak. The Jobs count at their unlimited power, since a clean hour lifts
        all their limits at once. The hungriest give way first, and their GPUs go to whoever waits.
        """
        running = (job for job in self._ranked if job.replicas)
        kept = {job.uid: job.replicas for job in running if not job.checkpoints or job.uid in self._in_turn}
        most = {uid: state.size for uid, state in self._states.items()} | kept
        while True:
            held = {uid: most[uid] for uid in kept}
            replicas = self._fill(self._ranked, held, lambda job, room: min(most[job.uid], room))
            watts = sum(pods * watts_per_pod[uid] for uid, pods in replicas.items())
            grown = [job for job in self._ranked if replicas[job.uid] > job.size]
            if watts <= _KEPT_POWER * usual_watts:
                grown = [job for job in grown if replicas[job.uid] > job.replicas]
            if not grown or watts <= _ADDED_POWER * usual_watts:
                return replicas
            hungriest = max(grown, key=lambda job: watts_per_pod[job.uid] / job.gpus_per_pod)
            most[hungriest.uid] = replicas[hungriest.uid] - 1

    def hand_out_watts(self, spending: Spending, is_power_known: bool) -> dict[str, int]:
        """Hands out the budget too, for when not all can run. No Job grows, and a turn may be cut short.

        A Job whose deadline is at risk may pass the budget, and so may two others. One is the first of those
        that starve, so that a budget that is too small still lets every Job finish. The other runs alone,
        while nothing is known of any Job's power.
        """
        kept = {job.uid: job.replicas for job in self._ranked if not job.checkpoints}
        spent, may_pass = spending.watts(kept), True

        def size_for(job: PoolJob, _: int) -> int:
            nonlocal spent, may_pass
            is_owed = may_pass and job.uid in self._starved and (self._is_due or job.uid in self._in_turn)
            if job.uid not in self._urgent and not spending.affords(job.uid, job.size, spent):
                if is_owed:
                    self.overdue = job.uid
                elif is_power_known or spent:
                    return 0
            spent += spending.watts({job.uid: job.size})
            may_pass &= not is_owed
            return job.size

        def place(job: PoolJob) -> int:
            return 0 if job.uid in self._urgent else 1 if job.uid in self._in_turn else 2

        return self._fill(sorted(self._ranked, key=place), kept, size_for)

    def _fill(
        self, jobs: list[PoolJob], kept: Mapping[str, int], size_for: Callable[[PoolJob, int], int]
    ) -> dict[str, int]:
        """The `kept` Jobs go on with so many pods. `size_for` is told how many pods would fit."""
        replicas = {job.uid: kept.get(job.uid, 0) for job in jobs}
        free = self._gpus - sum(replicas[job.uid] * job.gpus_per_pod for job in jobs)
        is_draining = False
        for job in jobs:
            if replicas[job.uid] or (is_draining and not job.checkpoints):
                continue
            room = free // job.gpus_per_pod
            if room >= job.size:
                replicas[job.uid] = size_for(job, room)
                free -= replicas[job.uid] * job.gpus_per_pod
            elif job.uid in self._starved or job.uid in self._urgent:
                # Until this Job fits, GPUs go only to Jobs that can be made to give them back.
                is_draining = True
        return replicas
