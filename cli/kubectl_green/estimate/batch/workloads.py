"""Finds the cluster's batch workloads, and each one's runs in a year."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from green_api import names
from green_api.gpus import ClaimedGpus
from green_api.objects.pod import Pod
from green_api.times import format_time, moment
from green_scheduler.core.model import requests
from green_scheduler.core.model.cron import Cron
from green_scheduler.core.model.node import Floats, Ints
from green_scheduler.core.model.owner import Owner, stem
from green_scheduler.core.model.requests import CPU
from kubectl_green.estimate.batch.answer import Name, Recurrence
from kubectl_green.estimate.batch.engines import SCHEDULES, EngineObject, Step
from kubectl_green.estimate.batch.inventory import BatchObject, Inventory
from kubectl_green.estimate.batch.rhythm import WEEK, rhythm_of, year_of_runs
from kubectl_green.estimate.batch.scheduler import Run, Scheduler, Size
from kubectl_green.estimate.batch.workflows import PodRun, find_runs

# What tools add to a name to tell its runs apart: numbers and dates, a hash, or Kubernetes' random letters.
_SUFFIX = re.compile(r"(?:[-.](?:[0-9][0-9t]*z?|[0-9a-f]{8,}|[bcdfghjklmnpqrstvwxz0-9]{5}))+$")
# A pod has at most this many owners that are read: a TaskRun and a PipelineRun, or a run and its schedule.
_MAX_OWNERS = 2


class BatchWorkload(NamedTuple):
    name: Name
    submits: Floats  # when each run is created, in order
    run_at: Callable[[int], Run]  # takes the run's index in `submits`; all runs have pods of one size
    recurs_by: Recurrence | None = None
    has_run: bool = False  # which shows that the cluster finds room for it
    lacks_executors: bool = False  # Only its Spark driver is known.
    latest_run: Run | None = None  # for one with no schedule, whose runs may all wait as long as this one


class _Seen(NamedTuple):
    """A run that the cluster still knows of."""

    created: float
    work: float | None  # what it took in all, in any unit that its workload's other runs share
    check: Callable[[], Run]
    lacks_executors: bool = False


class WorkFinder:
    """`year_from` is when the year begins in which recurring work is laid out."""

    def __init__(
        self, inventory: Inventory, running: Sequence[Pod], scheduler: Scheduler, year_from: float
    ) -> None:
        self._inventory, self._scheduler, self._year_from = inventory, scheduler, year_from
        self._objects = inventory.engine_objects
        self._pod_runs = find_runs(inventory.ended, running, self._objects)
        self._claims = {each.metadata.key for each in inventory.claims}
        self._have_run = {
            owner.uid
            for job in inventory.jobs
            if job.workload.status.succeeded and (owner := job.workload.metadata.controller)
        }

    def workloads(self) -> Iterator[BatchWorkload]:
        yield from (self._of_cron_job(each) for each in self._inventory.cron_jobs if not each.is_suspended)
        schedules = {name: each for name, each in self._objects.items() if each.kind in SCHEDULES}
        for name, schedule in schedules.items():
            if not schedule.is_suspended:
                yield self._of_schedule(name, schedule)
        seen = defaultdict[Name, list[_Seen]](list)
        for name, runs in self._pod_runs.items():
            if name not in schedules and _ended(runs):
                seen[name] += map(self._seen_pods, runs)
        cron_jobs = {each.workload.metadata.uid for each in self._inventory.cron_jobs}
        for job in self._inventory.jobs:
            metadata = job.workload.metadata
            if not job.is_suspended and cron_jobs.isdisjoint(each.uid for each in metadata.owner_references):
                seen[Name(metadata.namespace, "Job", stem(metadata))].append(self._seen_job(job))
        yield from self._of_seen(seen)

    # Work with a schedule.

    def _of_cron_job(self, cron_job: BatchObject) -> BatchWorkload:
        def check(time: float) -> Run:
            job = cron_job.job_at(time)
            return self._scheduler.check(job.pod(), job.workload)

        metadata, cron = cron_job.workload.metadata, Owner.of("CronJob", cron_job.workload).cron
        name = Name(metadata.namespace, "CronJob", metadata.name)
        return self._scheduled(name, cron, check)._replace(has_run=metadata.uid in self._have_run)

    def _of_schedule(self, name: Name, schedule: EngineObject) -> BatchWorkload:
        """Its runs are all like the median of those that have ended, or else as its spec says."""
        owner, ended = schedule.next_run(), _ended(self._pod_runs.get(name, []))
        stated = PodRun(owner, owner.steps())
        usual = sorted(ended, key=_work)[len(ended) // 2] if ended else stated
        if usual.lacks_executors:
            usual.add_executors(stated.executors)
        if not usual.owner:  # Its pods are left, but they must still be seen to belong to this schedule.
            usual = PodRun(owner, [_owned_by(owner, step) for step in usual.steps])
        work = self._scheduled(name, schedule.cron, partial(self._check_pods, usual))
        return work._replace(has_run=bool(ended))

    def _scheduled(self, name: Name, cron: Cron | None, check: Callable[[float], Run]) -> BatchWorkload:
        submits, runs = year_of_runs(cron, self._year_from), dict[Hashable, Run]()

        def run_at(index: int) -> Run:
            """A workload that never runs is still asked about once, so that its row can say why.

            Only the time until its next run, and whether it is night, make one run differ from another. But
            work that depends on it has a schedule of its own.
            """
            time, *later = submits[index : index + 2].tolist() or [self._year_from]
            is_night = bool(cron and len(submits) and cron.is_night(time))
            key = (
                later[0] - time if later else None,
                time % WEEK if self._scheduler.has_dependents else is_night,
            )
            if key not in runs:
                runs[key] = check(time)
            return runs[key]

        return BatchWorkload(name, submits, run_at, "schedule")

    # Work that is known only by its runs.

    def _of_seen(self, seen: dict[Name, list[_Seen]]) -> Iterator[BatchWorkload]:
        """Names that differ only in a suffix are one workload, if their runs together have a rhythm."""
        newest = max((run.created for runs in seen.values() for run in runs), default=0)
        alike = defaultdict[Name, list[Name]](list)
        for name in seen:
            alike[name._replace(name=_SUFFIX.sub("", name.name))].append(name)
        for shared, members in alike.items():
            runs = [run for name in members for run in seen[name]]
            if len(members) > 1 and (whole := self._of_runs(shared, runs, newest)).recurs_by:
                yield whole
            else:
                yield from (self._of_runs(name, seen[name], newest) for name in members)

    def _of_runs(self, name: Name, runs: list[_Seen], newest: float) -> BatchWorkload:
        """The scheduler is asked about the latest that has ended. The others differ only in length."""
        runs = sorted(runs, key=lambda run: run.created)
        submits = np.array([run.created for run in runs])
        sources: Ints = np.arange(len(runs))
        if rhythm := rhythm_of(submits, newest):
            submits, sources = rhythm.year_from(self._year_from)
        latest = max(runs, key=lambda run: (run.work is not None, run.created))
        known = [run.work for run in runs if run.work]
        checked, usual = latest.check(), median(known) if known else 0

        def run_at(index: int) -> Run:
            share = (runs[sources[index]].work or usual) / latest.work if latest.work else 1
            return checked._replace(seconds=max(checked.seconds * share, 1))

        recurs_by: Recurrence | None = "rhythm" if rhythm else None
        return BatchWorkload(name, submits, run_at, recurs_by, bool(known), latest.lacks_executors, checked)

    def _seen_job(self, job: BatchObject) -> _Seen:
        status = job.workload.status
        start, end = moment(status.start_time), moment(status.completion_time)
        seconds = max(end - start, 1) if start and end else None

        def check() -> Run:
            run = self._scheduler.check(job.pod(), job.workload)
            return run._replace(seconds=seconds, timed_by="past runs") if seconds else run

        created = min(filter(None, (moment(job.workload.metadata.creation_timestamp), start)), default=0.0)
        spec = job.workload.spec
        millicores = requests.nominal_requests(job.pod_spec).get(CPU, 1)
        width = max(min(spec.parallelism, spec.completions or spec.parallelism), 1)
        return _Seen(created, seconds and seconds * millicores * width, check)

    def _seen_pods(self, run: PodRun) -> _Seen:
        check = partial(self._check_pods, run, run.created)
        return _Seen(run.created, _work(run) if run.has_ended else None, check, run.lacks_executors)

    def _check_pods(self, run: PodRun, time: float) -> Run:
        """Asks about the run as if it were created at that time, and had its whole length as its `runtime`.

        A run waits once, before its first pod, so that pod's labels and owners count. Its heaviest pod says
        which nodes it needs. It becomes so many equal pods, for so long, that it draws the same energy.
        """
        loads = [_Load.of(step, self._scheduler.engine.claimed_gpus(step.pod)) for step in run.steps]
        heaviest = max(loads, key=lambda load: (load.size.gpus > 0, load.size.millicores * load.pod_seconds))
        first, spec = run.steps[0].pod.metadata, heaviest.step.pod.spec
        times = [each for step in run.steps for each in (step.start, step.end) if each]
        seconds = max(max(times) - min(times), 1) if run.has_ended else None
        runtime = {names.RUNTIME: f"{seconds:.0f}s"} if seconds else {}
        metadata = replace(
            first, creation_timestamp=format_time(time), annotations=runtime | first.annotations
        )
        # A claim that was made for one run has gone with it, and ties the next run to no node.
        volumes = tuple(
            each
            for each in spec.volumes
            if not each.ephemeral
            and not (
                (claim := each.persistent_volume_claim)
                and f"{first.namespace}/{claim.claim_name}" not in self._claims
            )
        )
        owner = metadata.controller
        for _ in range(_MAX_OWNERS):
            if owner and (
                found := self._objects.get(Name(first.namespace, owner.kind, owner.name), run.owner)
            ):
                self._scheduler.show_owner(found.kind, found.created_at(time))
                owner = Owner.of(found.kind, found.workload).owner
        checked = self._scheduler.check(Pod(metadata, replace(spec, volumes=volumes)))
        if seconds:
            checked = checked._replace(seconds=seconds, timed_by="past runs")
        return _evened_out(checked, loads, heaviest.size, span=seconds or 1)


class _Load(NamedTuple):
    step: Step
    size: Size
    pod_seconds: float  # of all the step's pods; while its length is unknown, it counts as a second

    @classmethod
    def of(cls, step: Step, claimed: ClaimedGpus | None = None) -> "_Load":
        spec = step.pod.spec
        size = Size.of(requests.requests(spec), requests.nominal_requests(spec).get(CPU, 0))
        size = size._replace(gpus=size.gpus + claimed.devices) if claimed else size
        return cls(step, size, step.pods * (max(step.end - step.start, 1) if step.start and step.end else 1))


def _evened_out(run: Run, loads: Sequence[_Load], like: Size, span: float) -> Run:
    """GPUs come whole, so a run that has any lasts only for as long as it keeps them busy."""
    millicores = sum(load.size.millicores * load.pod_seconds for load in loads) / span
    gpus = sum(load.size.gpus * load.pod_seconds for load in loads) / span
    pods = max(round(gpus / like.gpus) if like.gpus else math.ceil(millicores / max(like.millicores, 1)), 1)
    stretch = gpus / (pods * like.gpus) if like.gpus else 1
    size = like._replace(millicores=max(round(millicores / pods / stretch), 1))
    return run._replace(size=size, pods=pods, seconds=run.seconds * stretch)


def _work(run: PodRun) -> float:
    return sum(max(load.size.millicores, 1) * load.pod_seconds for load in map(_Load.of, run.steps))


def _ended(runs: Sequence[PodRun]) -> list[PodRun]:
    """The runs that have ended. One whose executors have gone gets those of a run that still has some."""
    ended = [run for run in runs if run.has_ended]
    executors = next((run.executors for run in runs if run.executors), [])
    for run in ended:
        if run.lacks_executors:
            run.add_executors(executors)
    return ended


def _owned_by(owner: EngineObject, step: Step) -> Step:
    metadata = replace(step.pod.metadata, owner_references=(owner.reference,))
    return step._replace(pod=replace(step.pod, metadata=metadata))
