"""Replays a scenario under one policy: submits each job as pods, and ends them when their time is up."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from urllib.parse import quote

from msgspec.structs import replace

from green_api import names
from green_api.objects.meta import Expression, Metadata, OwnerReference
from green_api.objects.node import NodeSelector, NodeSelectorTerm
from green_api.objects.pod import Affinity, Container, Gate, NodeAffinity, Pod, PodSpec, Resources
from green_api.objects.workload import Workload, WorkloadSpec
from green_api.resources import common
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.times import format_time
from green_scheduler.core.engine import Engine
from green_scheduler.core.model import decisions
from green_scheduler.core.model.pod import KUEUE_NAME, KUEUE_SIZE
from green_scheduler.core.model.selectors import Selector
from green_sim.replay.cluster import SimulatedCluster
from green_sim.replay.fleet import GPU, Fleet
from green_sim.replay.forecasts import Feed, feeds_of
from green_sim.replay.node_power import NodePower, PowerLog
from green_sim.replay.policies import Policy
from green_sim.replay.scenario import Foresight, Job, Machines, Scenario

_JOBS_PER_REPORT = 50
# A pool is followed for this long after all that could happen to its jobs. It has come to rest by then.
_REST_SECONDS = 86_400.0


@dataclass
class Schedule:
    """When and where the jobs ran. A job that never started has an infinite start."""

    starts: list[float]  # By job.
    ends: list[float]
    # These two have an entry for each pod that was placed. In an endless fleet a job's pods count as one.
    jobs: list[int] = field(default_factory=list)
    nodes: list[int] = field(default_factory=list)
    power: PowerLog = field(default_factory=PowerLog)


class ReplayCluster(SimulatedCluster):
    """A simulated cluster that has a fleet's nodes, and gets its grid data as time passes."""

    def __init__(self, fleet: Fleet, feeds: Mapping[str, Feed]) -> None:
        super().__init__(Engine(accounting=False))
        self._feeds = feeds
        self.next_news = -math.inf  # When a zone next has new data.
        for item in (*fleet.zones, *fleet.profiles, *(node for node, _ in fleet.nodes)):
            self.put(item)

    def read_grids(self) -> None:
        if self.next_news <= self.now:
            for zone, feed in self._feeds.items():
                if feed.next_news <= self.now:
                    self.set_signal(zone, feed.at(self.now))
            self.next_news = min((feed.next_news for feed in self._feeds.values()), default=math.inf)


class PolicyRun(ReplayCluster):
    """A job is known by its position in the scenario, so that its own name can be any text."""

    def __init__(self, scenario: Scenario, machines: Machines, policy: Policy) -> None:
        fleet, count, spec = scenario.fleet, len(scenario.jobs), policy.spec
        foresight = Foresight(is_learned=False) if policy.knows_the_future else scenario.foresight
        super().__init__(fleet, feeds_of(scenario, machines, foresight))
        # A plan is written on its pod only for the sake of a restart, and of waking a node in time.
        self.withheld = () if policy.pools else {decisions.Defer}
        self._scenario = scenario
        self._machines = machines
        self._policy = policy
        self._power = NodePower(self, [node for node, _ in fleet.nodes], spec.deferral.node_boot_time)
        self._schedule = Schedule([math.inf] * count, [math.inf] * count, power=self._power.log)
        self._busy_until = -math.inf  # The latest end, or allowed start, of the jobs so far.
        # With endless room in one zone only the time is left to choose, so the pods just carry our gate.
        self._is_gated = fleet.is_endless and len(fleet.nodes) == 1
        self._has_owners = spec.deferral.max_delay is not None  # A policy's delay applies only to Jobs.
        self._policy_delay = policy.delay
        self._node_numbers = {name: number for number, name in enumerate(machines.names)}
        self._least_speeds = float(machines.speed.min()), float(machines.gpu_speed.min())
        self._waiting: dict[int, list[int]] = {}  # By job, the nodes that its pods have got so far.
        if fleet.is_endless:
            deferral = spec.deferral.model_copy(update={"node_boot_time": "0"})
            spec = spec.model_copy(update={"deferral": deferral})
        self.put(CarbonPolicy(metadata=common.Metadata(name="default", namespace=names.NAMESPACE), spec=spec))

    def play(self, advanced: Callable[[int], None]) -> Schedule:
        """`advanced` is told how many more jobs have been submitted."""
        jobs, submitted = self._scenario.jobs, 0
        if pools := self._policy.pools:
            self.jump_to(jobs[0].submit)
            self.read_grids()
            self._power.enforce(pools)
        while submitted < len(jobs) or self._waiting or pools:
            time = jobs[submitted].submit if submitted < len(jobs) else math.inf
            if self._waiting or pools:  # Otherwise nothing that happens matters until the next job comes.
                time = max(min(time, self.next_wakeup(), self.next_news), self.now)
            is_at_rest = pools and submitted == len(jobs) and time > self._busy_until + _REST_SECONDS
            if time == math.inf or is_at_rest:
                break  # The jobs that still wait will never start.
            if interval := self._scenario.pass_interval:
                time = math.ceil(time / interval) * interval
            self.jump_to(time)
            self.read_grids()
            while submitted < len(jobs) and jobs[submitted].submit <= time:
                self._submit(submitted)
                submitted += 1
                if submitted % _JOBS_PER_REPORT == 0:
                    advanced(_JOBS_PER_REPORT)
            self.settle()
        advanced(len(jobs) % _JOBS_PER_REPORT)
        return self._schedule

    def write(self, decision: decisions.Decision) -> None:
        if isinstance(decision, decisions.Ungate):
            self._placed(decision.pod.name, node=0)  # The other scheduler finds room at once.
            return
        self._power.note(decision)
        super().write(decision)
        if isinstance(decision, decisions.Bind):
            self._placed(decision.pod.name, self._node_numbers[decision.node])

    def _submit(self, number: int) -> None:
        job = self._scenario.jobs[number]
        count = self._pod_count(job)
        scale, runtime = job.pods // count, job.duration / self._least_speeds[job.gpus > 0]
        spec = pod_spec(
            job.cpus * scale, job.memory * scale, job.gpus * scale, job.node_selector, self._is_gated
        )
        if self._policy.is_ordered:  # A queue order believes only a run time that is enforced.
            spec = replace(spec, active_deadline_seconds=runtime)
        shared = Metadata(
            generate_name="job",
            namespace=namespace_of(job.namespace),
            creation_timestamp=format_time(job.submit, "microseconds"),
            annotations=wait_annotations(job, runtime, self._scenario, self._machines, self._policy_delay),
        )
        name = str(number)
        if self._has_owners:
            metadata = replace(shared, generate_name="", name=name, uid=name, annotations={})
            self.put(Workload(metadata, WorkloadSpec(parallelism=count)), "Job")
            shared.owner_references = (OwnerReference("batch/v1", "Job", name, name, True),)
        if count > 1:
            shared.annotations[KUEUE_SIZE], shared.labels = str(count), {KUEUE_NAME: name}
        self._waiting[number] = []
        allowed = self._scenario.delay_of(job, self._policy_delay) or 0
        self._busy_until = max(self._busy_until, job.submit + allowed, job.deadline or 0)
        for index in range(count):
            self.put(Pod(replace(shared, name=f"{name}.{index}", uid=f"{name}.{index}"), spec))

    def _pod_count(self, job: Job) -> int:
        """With endless room, one large pod stands for all of a job's."""
        return 1 if self._scenario.fleet.is_endless else job.pods

    def _placed(self, pod_name: str, node: int) -> None:
        """A job starts once all its pods have nodes, and goes at the pace of the slowest."""
        number = int(pod_name.partition(".")[0])
        job, nodes, schedule = self._scenario.jobs[number], self._waiting[number], self._schedule
        nodes.append(node)
        if len(nodes) < self._pod_count(job):
            return
        del self._waiting[number]
        speeds = self._machines.gpu_speed if job.gpus else self._machines.speed
        end = self.now + job.duration / min(map(speeds.item, nodes))
        schedule.starts[number], schedule.ends[number] = self.now, end
        self._busy_until = max(self._busy_until, end)
        schedule.jobs += [number] * len(nodes)
        schedule.nodes += nodes
        if self._is_gated:  # It takes no room that another could want, so the engine need not keep it.
            self._end(number)
        else:
            self.call_at(end, partial(self._end, number))

    def _end(self, number: int) -> None:
        job = self._scenario.jobs[number]
        key = Metadata(name=str(number), namespace=namespace_of(job.namespace)).key
        for index in range(self._pod_count(job)):
            self.remove("Pod", f"{key}.{index}")
        self.remove("Job", key)


def wait_annotations(
    job: Job, runtime: float, scenario: Scenario, machines: Machines, policy_delay: float | None
) -> dict[str, str]:
    """The annotations that say how long the job runs and may wait.

    No job may wait so long that it outlasts the grid data, since its saving there would be made up.
    """
    annotations = {names.RUNTIME: f"{max(runtime, 0.001):.6f}s"}
    data_ends = min(series.edges.item(-1) for series in machines.intensities.values())
    most, allowed = max(data_ends - runtime - job.submit, 0), scenario.delay_of(job, policy_delay)
    if allowed is None and job.deadline is not None:
        allowed = job.deadline - runtime - job.submit
    if (delay := most if allowed and allowed > most else scenario.delay_of(job)) is not None:
        annotations[names.MAX_DELAY] = f"{delay:.6f}s"
    if job.deadline is not None:
        annotations[names.DEADLINE] = format_time(job.deadline, "microseconds")
    return annotations


@lru_cache(maxsize=4096)
def pod_spec(
    cpus: float, memory: int, gpus: int = 0, node_selector: Selector = (), is_gated: bool = False
) -> PodSpec:
    amounts = {"cpu": f"{round(cpus * 1000)}m", "memory": str(memory), GPU: str(gpus)}
    term = NodeSelectorTerm(match_expressions=tuple(Expression(*each) for each in node_selector))
    return PodSpec(
        scheduler_name="another" if is_gated else names.SCHEDULER_NAME,
        restart_policy="Never",
        containers=(Container(resources=Resources(requests=amounts)),),
        affinity=Affinity(NodeAffinity(required=NodeSelector((term,)))) if node_selector else None,
        scheduling_gates=(Gate(names.DEFER_GATE),) if is_gated else (),
    )


@lru_cache(maxsize=4096)
def namespace_of(text: str) -> str:
    """A workload file may give any text as a namespace, but a slash would split the pod's key."""
    return quote(text, safe="")
