"""Replays a scenario on a MultiKueue manager under one policy: submits each job, and notes where it ran."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from green_api import names
from green_api.objects import kueue as api
from green_api.objects.meta import Metadata
from green_api.objects.workload import Workload, WorkloadSpec
from green_api.resources import common
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.times import format_time
from green_scheduler.core.model.requests import CPU, amounts
from green_sim.replay.dispatch.setup import Clusters, DispatchPolicy
from green_sim.replay.fleet import Fleet
from green_sim.replay.forecasts import feeds_of
from green_sim.replay.kueue import SimulatedKueue
from green_sim.replay.policies import delay_in
from green_sim.replay.run import ReplayCluster, namespace_of, pod_spec, wait_annotations
from green_sim.replay.scenario import Foresight, Job, Machines, Scenario

_QUEUE = "replay"


@dataclass
class Dispatched:
    """When each job started, and the position of its worker. One that never started has an infinite start."""

    starts: list[float]
    workers: list[int]


class DispatchRun(ReplayCluster):
    """The manager has no nodes. A job is known by its position in the scenario."""

    def __init__(
        self, scenario: Scenario, machines: Machines, clusters: Clusters, policy: DispatchPolicy
    ) -> None:
        foresight = Foresight(is_learned=False) if policy.knows_the_future else scenario.foresight
        feeds = feeds_of(scenario, machines, foresight) if policy.spec else {}
        super().__init__(Fleet([], (), tuple(clusters.zones_for(policy))), feeds)
        self._scenario, self._machines, self._clusters, self._policy = scenario, machines, clusters, policy
        self._policy_delay = delay_in(policy.spec) if policy.spec else None
        self._worker_numbers = {each.name: number for number, each in enumerate(clusters.workers)}
        self._dispatched = Dispatched([math.inf] * len(scenario.jobs), [0] * len(scenario.jobs))
        self._waiting = 0
        self._dice = Random(scenario.seed)
        self.jump_to(scenario.jobs[0].submit)
        if policy.spec:
            metadata = common.Metadata(name="default", namespace=names.NAMESPACE)
            spec = policy.spec.model_copy(update={"network": clusters.network})
            self.put(CarbonPolicy(metadata=metadata, spec=spec))
        self._kueue = kueue = SimulatedKueue(self, policy.dispatcher, scenario.seed)
        kueue.incremental_step, kueue.on_admitted, kueue.on_finished = policy.step, self._started, self._ended
        kueue.add_queue(
            _QUEUE,
            _total_quota(clusters),
            namespaces=sorted({namespace_of(job.namespace) for job in scenario.jobs}),
            workers={each.name: each.quota for each in clusters.workers},
        )

    def play(self, advanced: Callable[[int], None]) -> Dispatched:
        """`advanced` is told of each job that has been submitted."""
        jobs, submitted = self._scenario.jobs, 0
        while submitted < len(jobs) or self._waiting:
            time = min(jobs[submitted].submit if submitted < len(jobs) else math.inf, self.next_wakeup())
            if self._waiting:  # Otherwise the grids do not matter until the next job comes.
                time = min(time, self.next_news)
            if time == math.inf:
                break
            self.jump_to(time)
            self.read_grids()
            while submitted < len(jobs) and jobs[submitted].submit <= self.now:
                self._submit(submitted, jobs[submitted])
                submitted += 1
                advanced(1)
            self.settle()
        return self._dispatched

    def _submit(self, number: int, job: Job) -> None:
        stated = job.duration / (1 + self._policy.runtime_error * self._dice.uniform(-1, 1))
        waits = wait_annotations(job, stated, self._scenario, self._machines, self._policy_delay)
        annotations = waits | _data_annotations(job)
        # The webhook gates the Jobs that may wait.
        if self._policy.spec and (self._scenario.delay_of(job, self._policy_delay) or job.deadline):
            annotations[api.GATED_BY] = api.GATE
        metadata = Metadata(
            str(number),
            namespace=namespace_of(job.namespace),
            uid=str(number),
            creation_timestamp=format_time(job.submit, "microseconds"),
            labels={api.QUEUE_NAME: _QUEUE},
            annotations=annotations,
        )
        self.put(owner := Workload(metadata, WorkloadSpec(parallelism=job.pods)), "Job")
        template = api.PodSetTemplate(spec=pod_spec(job.cpus, job.memory, job.gpus))
        self._kueue.submit(owner, [api.KueuePodSet(count=job.pods, template=template)], job.duration)
        self._waiting += 1

    def _started(self, workload: api.KueueWorkload) -> None:
        assert workload.owner
        number = int(workload.owner.name)
        self._dispatched.starts[number] = self.now
        self._dispatched.workers[number] = self._worker_numbers[workload.status.cluster_name]
        self._waiting -= 1

    def _ended(self, workload: api.KueueWorkload) -> None:
        assert workload.owner
        self.remove("Job", f"{workload.metadata.namespace}/{workload.owner.name}")


def _data_annotations(job: Job) -> dict[str, str]:
    if not job.data_gigabytes:
        return {}
    zone = {names.DATA_ZONE: job.data_zone} if job.data_zone else {}
    return {names.DATA_GIGABYTES: f"{job.data_gigabytes:f}", **zone}


def _total_quota(clusters: Clusters) -> dict[str, str]:
    """The manager's quota is the sum of the workers', as Kueue's manual advises."""
    quotas = [each.quota for each in clusters.workers]
    return {
        name: f"{sum(amounts(each).get(name, 0) for each in quotas)}{'m' if name == CPU else ''}"
        for name in quotas[0]
        if all(name in each for each in quotas)
    }
