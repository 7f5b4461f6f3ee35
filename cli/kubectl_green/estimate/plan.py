"""From what the cluster holds to a scenario that can be replayed."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from green_scheduler.core.cluster.requests import CPU, MEMORY, gpus_in
from green_scheduler.core.cluster.shape import Shape
from green_sim.replay.documents import Document
from green_sim.replay.fleet import endless, read_fleet
from green_sim.replay.jobs import Job
from green_sim.replay.machines import Machines, machines_of
from green_sim.replay.scenario import Scenario
from kubectl_green.estimate.fleet import Rooms, rooms_of, size_of
from kubectl_green.estimate.grids import Grids
from kubectl_green.estimate.query import Question
from kubectl_green.estimate.rules import Rules
from kubectl_green.estimate.sample import Sample, sample
from kubectl_green.estimate.snapshot import Snapshot
from kubectl_green.estimate.work import find_work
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
        waiting = [each for each in samples if each.runs] or samples
        rooms = rooms_of(snapshot, grids, [each.verdict.shape for each in waiting])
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
    name, seats = sample.work.name, dict[Shape, int]()
    for submit, run in sample.runs:
        size = size_of(run.shape)
        if rooms and run.shape not in seats:
            seats[run.shape] = rooms.seats(size)
        # A replay starts a job's pods together. More than there is room for would take turns.
        if pods := min(run.pods, seats.get(run.shape, run.pods)):
            gpus = gpus_in(size)
            # It took that long on these nodes, and a replay wants its time on a typical one.
            speed = float((machines.gpu_speed if gpus else machines.speed).mean())
            duration = round(run.seconds * run.pods / pods * speed, 3)
            yield Job(
                str(name),
                submit,
                duration,
                cpus=size[CPU] / 1000,
                memory=size[MEMORY],
                gpus=gpus,
                pods=pods,
                namespace=name.namespace,
                max_delay=round(run.delay, 3),
            )
