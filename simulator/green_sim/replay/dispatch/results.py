"""Replays a scenario across clusters under several policies, and works out what each schedule emitted.

The grams come from the true intensities. The engine is judged here, so it takes no part.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from green_api.resources.carbon_policy import KWH_PER_GIGABYTE, Network
from green_scheduler.core.model.node import Floats, Ints
from green_scheduler.core.model.requests import CPU, MEMORY, PODS
from green_sim.replay.compare import check_cover, check_overrun, job_error
from green_sim.replay.dispatch.run import Dispatched, DispatchRun
from green_sim.replay.dispatch.setup import BUILT_IN, Clusters, DispatchPolicy
from green_sim.replay.fleet import GPU
from green_sim.replay.kueue import Quota, limits_of
from green_sim.replay.policies import BASELINE, delay_in
from green_sim.replay.results import JOULES_PER_KWH, SLACK_SECONDS, Grids, percent
from green_sim.replay.scenario import Job, Machines, Scenario, machines_of


@dataclass(frozen=True)
class DispatchFigures:
    total_carbon_grams: float  # of the jobs, with each zone's PUE, and of moving their data
    transfer_carbon_grams: float
    saved_percent: float  # of the baseline's total
    on_time_percent: float | None  # of the jobs that have a deadline or a delay; None if none has
    missed_deadlines: int  # jobs that ended after their deadline, or started after their delay
    mean_deadline_share: float | None  # how much of the time from submission to deadline a job took
    mean_delay_seconds: float
    p95_delay_seconds: float
    work_percent_by_cluster: dict[str, float]  # by energy


@dataclass(frozen=True)
class DispatchOutcome:
    """Columns with one entry for each job."""

    starts: Floats
    ends: Floats
    workers: Ints
    joules: Floats
    run_grams: Floats
    transfer_grams: Floats

    @property
    def grams(self) -> Floats:
        return self.run_grams + self.transfer_grams


@dataclass(frozen=True)
class DispatchResult:
    policy: DispatchPolicy
    figures: DispatchFigures
    outcome: DispatchOutcome


@dataclass(frozen=True)
class DispatchComparison:
    scenario: Scenario
    clusters: Clusters
    baseline: DispatchResult
    results: list[DispatchResult]
    span: tuple[float, float]


def compare_dispatch(
    scenario: Scenario,
    clusters: Clusters,
    policies: Sequence[DispatchPolicy],
    advanced: Callable[[float], None] = lambda share: None,
) -> DispatchComparison:
    """The scenario's fleet is `clusters.fleet`. `advanced` is told of each further share that is done."""
    machines = machines_of(scenario)
    check_cover(scenario, machines)
    _check_jobs(scenario, clusters)
    runs = {BASELINE: BUILT_IN[BASELINE]} | {policy.name: policy for policy in policies}
    work, outcomes = len(runs) * len(scenario.jobs), {}
    for name, policy in runs.items():
        dispatched = DispatchRun(scenario, machines, clusters, policy).play(
            lambda jobs: advanced(jobs / work)
        )
        if np.inf in dispatched.starts:
            raise job_error(
                scenario, scenario.jobs[dispatched.starts.index(np.inf)], f"never starts under {name}"
            )
        outcomes[name] = _outcome(dispatched, scenario, machines, clusters)
    check_overrun(machines, end := max(float(each.ends.max()) for each in outcomes.values()))
    before = float(outcomes[BASELINE].grams.sum())
    results = {
        name: DispatchResult(
            policy, _figures(outcomes[name], before, scenario, clusters, policy), outcomes[name]
        )
        for name, policy in runs.items()
    }
    asked = [results[policy.name] for policy in policies]
    return DispatchComparison(scenario, clusters, results[BASELINE], asked, (scenario.jobs[0].submit, end))


def _check_jobs(scenario: Scenario, clusters: Clusters) -> None:
    zones = [zone.metadata.name for zone in clusters.zones]
    quotas = [Quota(each.name, limits_of(each.quota)) for each in clusters.workers]
    for job in scenario.jobs:
        if cause := _fault(job, zones, clusters.home, quotas):
            raise job_error(scenario, job, cause)


def _fault(job: Job, zones: Sequence[str], home: str | None, quotas: Sequence[Quota]) -> str | None:
    each = {CPU: round(job.cpus * 1000), MEMORY: job.memory, GPU: job.gpus, PODS: 1}
    if not any(quota.fits({name: amount * job.pods for name, amount in each.items()}) for quota in quotas):
        cpus, gib, gpus = (job.pods * amount for amount in (job.cpus, job.memory / 2**30, job.gpus))
        return f"fits no worker cluster: it needs {cpus:g} CPUs, {gib:g} GiB and {gpus:g} GPUs"
    if job.node_selector:
        return "has a node_selector, but a replay across clusters has no nodes"
    if job.data_zone and job.data_zone not in zones:
        return f"has its data in {job.data_zone[:60]!r}, which is no GridZone (there is: {', '.join(zones)})"
    if job.data_gigabytes and not (job.data_zone or home):
        return "has data but no data_zone; add that, or a GridZone with no clusters for the manager"
    return None


def _outcome(
    dispatched: Dispatched, scenario: Scenario, machines: Machines, clusters: Clusters
) -> DispatchOutcome:
    """Each zone is one of the machines. Data moves as its job starts, with half of the energy at each end."""
    jobs, grids, position = scenario.jobs, Grids(machines), machines.zones.index
    starts, workers = np.array(dispatched.starts), np.array(dispatched.workers, np.intp)
    zones = np.array([position(each.zone) for each in clusters.workers])[workers]
    table = [(job.duration, job.cpus * job.pods, job.gpus * job.pods, job.data_gigabytes) for job in jobs]
    seconds, cpus, gpus, gigabytes = np.array(table).T
    joules = (cpus * machines.watts_per_cpu[zones] + gpus * machines.watts_per_gpu[zones]) * seconds
    run_grams = joules * grids.grams_per_joule(zones, starts, starts + seconds)

    sources = np.array([position(job.data_zone or clusters.home or machines.zones[0]) for job in jobs])
    stated = (clusters.network or Network()).kwh_per_gigabyte
    moved = gigabytes * (sources != zones) * (KWH_PER_GIGABYTE if stated is None else stated) * JOULES_PER_KWH
    # The network is outside the data centres, so their PUE does not count.
    at_ends = sum(grids.grams_per_joule(end, starts, starts) / machines.pue[end] for end in (sources, zones))
    return DispatchOutcome(starts, starts + seconds, workers, joules, run_grams, moved * at_ends / 2)


def _figures(
    own: DispatchOutcome,
    baseline_grams: float,
    scenario: Scenario,
    clusters: Clusters,
    policy: DispatchPolicy,
) -> DispatchFigures:
    policy_delay = delay_in(policy.spec) if policy.spec else None
    table = [
        (job.submit, scenario.latest_start(job, policy_delay), job.deadline or np.inf)
        for job in scenario.jobs
    ]
    submits, latest, deadlines = np.array(table).T
    missed = int(((own.starts > latest + SLACK_SECONDS) | (own.ends > deadlines + SLACK_SECONDS)).sum())
    limited = int(np.isfinite(np.minimum(latest, deadlines)).sum())
    shares = ((own.ends - submits) / np.maximum(deadlines - submits, SLACK_SECONDS))[np.isfinite(deadlines)]
    grams, delays = float(own.grams.sum()), own.starts - submits
    by_worker = np.bincount(own.workers, own.joules, len(clusters.workers)).tolist()
    return DispatchFigures(
        total_carbon_grams=grams,
        transfer_carbon_grams=float(own.transfer_grams.sum()),
        saved_percent=percent(baseline_grams - grams, baseline_grams),
        on_time_percent=percent(limited - missed, limited) if limited else None,
        missed_deadlines=missed,
        mean_deadline_share=float(shares.mean()) if shares.size else None,
        mean_delay_seconds=float(delays.mean()),
        p95_delay_seconds=float(np.percentile(delays, 95)),
        work_percent_by_cluster={
            worker.name: percent(joules, sum(by_worker))
            for worker, joules in zip(clusters.workers, by_worker, strict=True)
        },
    )
