"""Follows each owner's run: whether it has begun, and how long it took."""

import math

from green_api import names
from green_api.objects.meta import OwnerReference
from green_api.objects.others import EndedPod
from green_api.objects.workload import Workload
from green_api.stored.learned import Run
from green_api.times import moment
from green_scheduler.core.cache.columns import adjust
from green_scheduler.core.cache.owners import Owners
from green_scheduler.core.cache.run_times import RunTimes, pod_family, tag_of
from green_scheduler.core.model.owner import Job, Owner, is_batch, stem
from green_scheduler.core.model.pod import Gang, Pod

# Watched owners are forgotten when they are deleted. This bounds the others.
_MAX_BEGUN = 200_000
# Kubernetes tells time in whole seconds.
_SHORTEST_SECONDS = 1.0


class Progress:
    def __init__(self, owners: Owners, run_times: RunTimes) -> None:
        self._owners = owners
        self._run_times = run_times
        self._begun: dict[str, float] = {}  # by UID: when its first pod started, or infinity until known
        self._gangs: dict[Gang, int] = {}
        self._gang_of: dict[Pod, Gang] = {}

    def has_begun(self, uid: str) -> bool:
        return uid in self._begun

    def begin(self, namespace: str, owner: OwnerReference | None, started: str | None = None) -> list[str]:
        """One of this owner's pods has a node, or is about to. Returns the owners that this begins."""
        if owner is None:
            return []
        news = []
        if owner.uid not in self._begun:
            news = [
                each.uid for each in self._owners.lineage(namespace, owner) if each.uid not in self._begun
            ]
            self._begun |= dict.fromkeys(news, math.inf)
            while len(self._begun) > _MAX_BEGUN:
                del self._begun[next(iter(self._begun))]
        if is_batch(owner, "Job") and (since := moment(started)):
            self._begun[owner.uid] = min(self._begun[owner.uid], since)
        return news

    def has_gang_begun(self, pod: Pod) -> bool:
        return pod.gang in self._gangs

    def begin_gang(self, pod: Pod) -> None:
        """For another scheduler's gang, which counts as begun while a pod lives that we have let go."""
        if pod.gang and not pod.ours and pod not in self._gang_of:
            self._gang_of[pod] = pod.gang
            adjust(self._gangs, pod.gang, 1)

    def pod_gone(self, pod: Pod) -> None:
        if gang := self._gang_of.pop(pod, None):
            adjust(self._gangs, gang, -1)

    def forget(self, uid: str) -> None:
        self._begun.pop(uid, None)

    def pod_ended(self, pod: EndedPod) -> None:
        """A Job's pods are timed together, when it ends."""
        metadata, status = pod.metadata, pod.status
        started, ended = moment(status.start_time), moment(status.finished_at)
        if status.phase == "Succeeded" and started and ended and not is_batch(metadata.controller, "Job"):
            run = Run(int(ended), max(ended - started, _SHORTEST_SECONDS), tag=tag_of(metadata.uid))
            self._run_times.add(pod_family(metadata.namespace, stem(metadata)), run)

    def owner_changed(self, kind: str, workload: Workload, owner: Owner) -> list[str]:
        """Returns the owners that this begins."""
        metadata, job = workload.metadata, owner.job
        if job and job.has_ended:
            self._job_ended(workload, owner, job)
        itself = OwnerReference(kind=kind, name=metadata.name, uid=metadata.uid)
        return self.begin(metadata.namespace, itself) if job and job.has_run else []

    def _job_ended(self, workload: Workload, owner: Owner, job: Job) -> None:
        status, seconds = workload.status, None
        if ended := moment(status.completion_time):
            started = self._begun.get(owner.uid, math.inf)
            if started == math.inf and not self._run_times.usual_and_longest(job.family):
                # The Job's own start includes any wait, so it serves only until a run has been seen.
                started = moment(status.start_time) or math.inf
            if started <= ended:
                seconds = max((ended - started) / job.waves, _SHORTEST_SECONDS)
            late = ended > self._due(workload.metadata.namespace, owner)
        else:
            ended, late = owner.killed_at, any(c.reason == "DeadlineExceeded" for c in status.conditions)
        if ended and (seconds or late):
            self._run_times.add(job.family, Run(int(ended), seconds, late, tag_of(owner.uid)))

    def _due(self, namespace: str, owner: Owner) -> float:
        parent = owner.owner and self._owners.from_watch(namespace, owner.owner)
        next_run = parent.cron.next_run(owner.scheduled) if parent and parent.cron else None
        return min(next_run or math.inf, moment(owner.annotations.get(names.DEADLINE)) or math.inf)
