"""Plays the cluster for the engine: submits the pods, confirms what it decides, and ends them in time."""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from green_api import names
from green_api.objects.pod import Pod
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.resources.common import Metadata
from green_scheduler.core.engine import Engine
from green_scheduler.core.model import decisions, events
from green_scheduler.core.model.series import Signal
from green_sim.replay import pods
from green_sim.replay.forecasts import Feed
from green_sim.replay.jobs import Job
from green_sim.replay.machines import Machines
from green_sim.replay.policies import Policy
from green_sim.replay.scenario import Foresight, Scenario

_JOBS_PER_REPORT = 200


@dataclass
class Schedule:
    """By job. One that never started has an infinite start."""

    starts: list[float]
    ends: list[float]
    # For each placed pod, its job and its node. In an endless fleet a job's pods count as one.
    jobs: list[int] = field(default_factory=list)
    nodes: list[int] = field(default_factory=list)


class Run:
    """One scenario under one policy."""

    def __init__(self, scenario: Scenario, machines: Machines, policy: Policy) -> None:
        fleet, count = scenario.fleet, len(scenario.jobs)
        self._scenario = scenario
        self._machines = machines
        self._schedule = Schedule([math.inf] * count, [math.inf] * count)
        self._engine = Engine(accounting=False)
        # With endless room in one zone only the time is left to choose, so the pods just carry our gate.
        self._is_gated = fleet.is_endless and len(fleet.nodes) == 1
        self._is_owned = policy.spec.deferral.max_delay is not None  # a policy speaks only for Jobs
        self._is_ordered = policy.is_ordered
        self._policy_delay = policy.delay
        self._data_ends = min(float(series.edges[-1]) for series in machines.intensities.values())
        self._node_numbers = {name: number for number, name in enumerate(machines.names)}
        self._least_speed, self._least_gpu_speed = (
            float(machines.speed.min()),
            float(machines.gpu_speed.min()),
        )
        self._pods: dict[int, list[Pod]] = {}  # by job, until it ends
        self._waiting = 0
        self._ends: list[tuple[float, int]] = []
        foresight = Foresight(is_learned=False) if policy.knows_the_future else scenario.foresight
        self._feeds = {
            zone: Feed(scenario.grids.get(zone, Signal(series)), foresight, scenario.seed + number)
            for number, (zone, series) in enumerate(machines.intensities.items())
        }
        self._configure(policy)

    def play(self, advanced: Callable[[int], None] = lambda jobs: None) -> Schedule:
        jobs, submitted, now = self._scenario.jobs, 0, -math.inf
        while submitted < len(jobs) or self._waiting:
            arrival = jobs[submitted].submit if submitted < len(jobs) else math.inf
            now = max(min(arrival, self._next_news()), now)
            if now == math.inf:
                break  # what still waits never starts
            if interval := self._scenario.pass_interval:
                now = math.ceil(now / interval) * interval
            self._tell_news(now)
            while submitted < len(jobs) and jobs[submitted].submit <= now:
                self._submit(submitted)
                submitted += 1
                if submitted % _JOBS_PER_REPORT == 0:
                    advanced(_JOBS_PER_REPORT)
            self._decide(now)
        advanced(len(jobs) % _JOBS_PER_REPORT)
        return self._schedule

    def _configure(self, policy: Policy) -> None:
        fleet, spec = self._scenario.fleet, policy.spec
        if fleet.is_endless:
            spec = spec.model_copy(
                update={"deferral": spec.deferral.model_copy(update={"node_boot_time": "0"})}
            )
        own = CarbonPolicy(metadata=Metadata(name="default", namespace=names.NAMESPACE), spec=spec)
        self._engine.apply(events.Configured((own,), fleet.zones, fleet.profiles))
        for node, _ in fleet.nodes:
            self._engine.apply(node)

    def _next_news(self) -> float:
        """When a waiting job could next start. While none waits, news can keep until the next arrives."""
        if not self._waiting:
            return math.inf
        wakeup = self._engine.next_wakeup()
        return min(
            math.inf if wakeup is None else wakeup,
            self._ends[0][0] if self._ends else math.inf,
            *[feed.next_news for feed in self._feeds.values()],
        )

    def _tell_news(self, now: float) -> None:
        while self._ends and self._ends[0][0] <= now:
            self._remove(heapq.heappop(self._ends)[1])
        for zone, feed in self._feeds.items():
            if feed.next_news <= now:
                self._engine.apply(events.IntensityKnown(zone, feed.at(now)))

    def _submit(self, number: int) -> None:
        job = self._scenario.jobs[number]
        # With endless room, one large pod stands for all of a job's.
        count, size = (1, job.pods) if self._scenario.fleet.is_endless else (job.pods, 1)
        sizes = job.cpus * size, job.memory * size, job.gpus * size
        spec = pods.spec_of(*sizes, job.node_selector, self._is_gated)
        runtime = job.duration / (self._least_gpu_speed if job.gpus else self._least_speed)
        if self._is_ordered:  # an order believes only a run time that is enforced
            spec = replace(spec, active_deadline_seconds=runtime)
        if self._is_owned:
            owner = pods.owner_of(number, job._replace(pods=count))
            self._engine.apply(events.WorkloadSeen("Job", owner.metadata.key, owner))
        self._pods[number] = pods.pods_of(
            number, job, spec, count, self._delay(job, runtime), runtime, self._is_owned
        )
        self._waiting += 1
        for pod in self._pods[number]:
            self._engine.apply(pod)

    def _delay(self, job: Job, runtime: float) -> float | None:
        """No job waits so long that it would outlast the data: what it saved there would be made up."""
        most = max(self._data_ends - runtime - job.submit, 0)
        allowed = self._scenario.delay_of(job, self._policy_delay)
        if allowed is None and job.deadline is not None:
            allowed = job.deadline - runtime - job.submit
        return most if allowed and allowed > most else self._scenario.delay_of(job)

    def _decide(self, now: float) -> None:
        while (wakeup := self._engine.next_wakeup()) is not None and wakeup <= now:
            placed: dict[int, list[tuple[str, int]]] = {}
            for decision in self._engine.step(now, budget=1000):
                if isinstance(decision, decisions.Fault):
                    raise decision.error  # A scheduler carries on after a defect, but figures must not.
                if isinstance(decision, decisions.Bind | decisions.Ungate):
                    node = self._node_numbers[decision.node] if isinstance(decision, decisions.Bind) else 0
                    placed.setdefault(pods.number_of(decision.pod.name), []).append((decision.pod.name, node))
            for number, nodes in placed.items():
                self._start(number, dict(nodes), now)

    def _start(self, number: int, nodes: dict[str, int], now: float) -> None:
        """A job's pods go at the pace of the slowest."""
        job, schedule, machines = self._scenario.jobs[number], self._schedule, self._machines
        speeds = machines.gpu_speed if job.gpus else machines.speed
        end = now + job.duration / min(speeds.item(node) for node in nodes.values())
        schedule.starts[number], schedule.ends[number] = now, end
        schedule.jobs += [number] * len(nodes)
        schedule.nodes += nodes.values()
        self._waiting -= 1
        if self._is_gated:
            self._remove(number)
            return
        heapq.heappush(self._ends, (end, number))
        for pod in self._pods[number]:
            self._engine.apply(
                replace(pod, spec=replace(pod.spec, node_name=machines.names[nodes[pod.metadata.name]]))
            )

    def _remove(self, number: int) -> None:
        for pod in self._pods.pop(number):
            self._engine.apply(events.PodGone(pod.metadata.key))
        if self._is_owned:
            owner = pods.owner_of(number, self._scenario.jobs[number])
            self._engine.apply(events.WorkloadSeen("Job", owner.metadata.key, None))
