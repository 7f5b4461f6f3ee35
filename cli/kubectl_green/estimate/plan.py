"""From what the cluster holds to a scenario that can be replayed."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from green_scheduler.core.model.requests import CPU, MEMORY
from green_sim.replay.documents import Document
from green_sim.replay.fleet import GPU, endless, read_fleet
from green_sim.replay.jobs import Job
from green_sim.replay.machines import Machines, machines_of
from green_sim.replay.scenario import Scenario
from kubectl_green.estimate.fleet import Rooms, rooms_of, size_of
from kubectl_green.estimate.grids import Grids
from kubectl_green.estimate.query import Question
from kubectl_green.estimate.rules import Rules, Verdict
from kubectl_green.estimate.sample import Sample, sample
from kubectl_green.estimate.snapshot import Snapshot
from kubectl_green.estimate.work import Name, find_work
from kubectl_green.estimate.year import Span


class Plan(NamedTuple):
    span: Span
    samples: list[Sample]
    rooms: Rooms | None  # None if no node is known
    scenario: Scenario


def plan_of(snapshot: Snapshot, grids: Grids, question: Question) -> Plan:
    span = Span.of(signal.intensity for signal in grids.signals.values())
    rules = Rules(snapshot, question.max_delay, question.scheduler_namespace)
    samples = sample(find_work(snapshot, rules, span.start), span)
    rooms, fleet = None, endless(grids.signals)
    if snapshot.nodes:
        waiting = [run for each in samples for _, run in each.runs]
        rooms = rooms_of(snapshot, grids, waiting or [each.verdict for each in samples])
        fleet = read_fleet(
            (Document("the cluster", 0, each) for each in rooms.manifests), list(grids.signals)
        )
    scenario = Scenario(grids.signals, [], fleet, source="the cluster")
    machines = machines_of(scenario)
    jobs = (job for each in samples for job in _jobs(each, rooms, machines))
    covered = sorted(
        (job for job in jobs if job.submit + job.duration <= span.end), key=lambda job: job.submit
    )
    return Plan(span, samples, rooms, replace(scenario, jobs=covered))


def _jobs(sample: Sample, rooms: Rooms | None, machines: Machines) -> Iterator[Job]:
    name, jobs = sample.work.name, dict[Verdict, Job | None]()
    for submit, run in sample.runs:
        alike = run._replace(delay=0)  # Most runs of a workload differ in nothing else.
        if alike not in jobs:
            jobs[alike] = _job(name, run, rooms, machines)
        if job := jobs[alike]:
            yield job._replace(submit=submit, max_delay=round(run.delay, 3))


def _job(name: Name, run: Verdict, rooms: Rooms | None, machines: Machines) -> Job | None:
    """None if it can run nowhere, or if nobody can tell where."""
    if rooms is None:
        if run.nodes.is_choosy and len(machines.intensities) > 1:
            return None
        pods, usable = run.pods, [True] * len(machines.names)
    else:
        # A replay starts a job's pods together. More than there is room for would take turns.
        pods, usable = min(run.pods, rooms.seats(run)), [node in run.nodes.names for node in machines.names]
    if not pods:
        return None
    size = size_of(run.shape)
    # It took that long on these nodes, and a replay wants its time on a typical one.
    speed = float((machines.gpu_speed if size[GPU] else machines.speed)[usable].mean())
    return Job(
        str(name),
        submit=0,
        duration=round(run.seconds * run.pods / pods * speed, 3),
        cpus=size[CPU] / 1000,
        memory=size[MEMORY],
        gpus=size[GPU],
        pods=pods,
        namespace=name.namespace,
        node_selector=rooms.selector(run) if rooms else (),
    )
