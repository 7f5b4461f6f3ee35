"""The cluster's batch work, as workloads that each have their runs."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from green_api.objects.others import EndedPod
from green_api.objects.pod import Pod
from green_api.times import moment
from green_scheduler.core.model.arrays import Floats
from green_scheduler.core.model.owner import Owner, is_batch, stem
from kubectl_green.estimate.batch import Batch
from kubectl_green.estimate.rules import Rules, Verdict
from kubectl_green.estimate.schedule import year_of_runs
from kubectl_green.estimate.snapshot import Snapshot


class Name(NamedTuple):
    namespace: str
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind.lower()}/{self.name}"


class Work(NamedTuple):
    name: Name
    submits: Floats  # in order
    judge: Callable[[int], Verdict]  # takes a run's place among them
    is_recurring: bool = False


def has_work(snapshot: Snapshot) -> bool:
    return bool(_cron_jobs(snapshot) or _other_jobs(snapshot) or _other_pods(snapshot))


def find_work(snapshot: Snapshot, rules: Rules, year_from: float) -> list[Work]:
    families: dict[Name, list[tuple[float, Verdict]]] = defaultdict(list)
    for name, pod, verdict in _single_runs(snapshot, rules):
        families[name].append((moment(pod.metadata.creation_timestamp) or 0.0, verdict))
    work = [_recurring(each, rules, year_from) for each in _cron_jobs(snapshot)]
    for name, runs in families.items():
        submits, verdicts = zip(*sorted(runs, key=lambda run: run[0]), strict=True)
        work.append(Work(name, np.array(submits), verdicts.__getitem__))
    return work


def _recurring(cron_job: Batch, rules: Rules, year_from: float) -> Work:
    metadata, cron = cron_job.workload.metadata, Owner.of("CronJob", cron_job.workload).cron
    submits = year_of_runs(cron, year_from)

    def judge(place: int) -> Verdict:
        """Even with no run, its verdict says why."""
        job = cron_job.job_at(submits[place] if len(submits) else year_from)
        return rules.judge(job.pod(), job.workload)

    return Work(Name(metadata.namespace, "CronJob", metadata.name), submits, judge, is_recurring=True)


def _single_runs(snapshot: Snapshot, rules: Rules) -> Iterator[tuple[Name, Pod, Verdict]]:
    for job in _other_jobs(snapshot):
        metadata, status, pod = job.workload.metadata, job.workload.status, job.pod()
        verdict = _timed(rules.judge(pod, job.workload), status.start_time, status.completion_time)
        yield Name(metadata.namespace, "Job", stem(metadata)), pod, verdict
    for ended in _other_pods(snapshot):
        metadata, outcome, pod = ended.metadata, ended.status, Pod(ended.metadata, ended.spec)
        verdict = _timed(rules.judge(pod, None), outcome.start_time, outcome.finished_at)
        yield Name(metadata.namespace, "Pod", stem(metadata)), pod, verdict


def _cron_jobs(snapshot: Snapshot) -> list[Batch]:
    return [each for each in snapshot.cron_jobs if not each.is_suspended]


def _other_jobs(snapshot: Snapshot) -> list[Batch]:
    """A CronJob stands for its Jobs."""
    uids = {each.workload.metadata.uid for each in snapshot.cron_jobs}
    return [
        job
        for job in snapshot.jobs
        if not job.is_suspended
        and uids.isdisjoint(each.uid for each in job.workload.metadata.owner_references)
    ]


def _other_pods(snapshot: Snapshot) -> list[EndedPod]:
    """A Job stands for its pods, and a server that was evicted is no batch work."""
    return [
        pod
        for pod in snapshot.ended
        if pod.status.finished_at
        and pod.spec.restart_policy != "Always"
        and not is_batch(pod.metadata.controller, "Job")
    ]


def _timed(verdict: Verdict, start: str | None, end: str | None) -> Verdict:
    """A run that has ended knows best how long it took."""
    if (started := moment(start)) and (ended := moment(end)):
        return verdict._replace(seconds=max(ended - started, 1), timed_by="past runs")
    return verdict
