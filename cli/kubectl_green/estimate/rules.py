"""Puts the cluster before the scheduler's own rules, and asks them how long a run would wait at most."""

from typing import NamedTuple

from msgspec.structs import replace

from green_api import names
from green_api.objects import pod as api
from green_api.objects.workload import Workload
from green_scheduler.core.cache.owners import Owners
from green_scheduler.core.cache.policies import Policies
from green_scheduler.core.cache.run_times import RunTimes, family_of
from green_scheduler.core.cache.services import Services
from green_scheduler.core.controllers.deferral import dependents
from green_scheduler.core.controllers.deferral.progress import Progress
from green_scheduler.core.controllers.deferral.quotas import Quotas
from green_scheduler.core.controllers.deferral.windows import Window, Windows
from green_scheduler.core.model.owner import Chain
from green_scheduler.core.model.owner_kinds import READABLE_GROUPS
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.shape import Shape, Shapes
from kubectl_green.estimate.batch import reference_to
from kubectl_green.estimate.placement import EligibleNodes, Placement
from kubectl_green.estimate.snapshot import Snapshot


class Verdict(NamedTuple):
    delay: float  # zero if it may not wait
    because: str  # what sets the delay, or why there is none
    is_annotated: bool  # it has a max-delay of its own
    shape: Shape
    pods: int  # at once
    seconds: float  # that they take, in all their waves
    timed_by: str
    nodes: EligibleNodes  # asked only for a run that may wait


class Rules:
    def __init__(self, snapshot: Snapshot, max_delay: str, scheduler_namespace: str) -> None:
        self._max_delay = max_delay
        self._shapes = Shapes()
        self._placement = Placement(snapshot)
        self._owners = Owners()
        self._run_times = run_times = RunTimes()
        self._progress = Progress(self._owners, run_times)
        self._policies = Policies(scheduler_namespace, run_times)
        self._policies.replace(snapshot.policies)
        services, quotas = Services(), Quotas()
        self._dependents = dependents.Dependents(services, run_times, self._progress.has_begun)
        self._windows = Windows(services, quotas, self._dependents, run_times)
        for service in snapshot.services:
            services.set(service.metadata.key, service)
        for quota in snapshot.quotas:
            quotas.set(quota.metadata.key, quota)
        self._learn(snapshot)

    def judge(self, seen: api.Pod, job: Workload | None) -> Verdict:
        """As on the day that the pod was made, had it been given the max-delay."""
        pod = self._pod(replace(seen, spec=replace(seen.spec, node_name="")))
        if job:
            self._owners.watched("Job", job.metadata.key, job)
        chain = self._owners.chain(pod, pod.created, fetch_missing=False)
        if chain.missing and chain.missing.api_version.partition("/")[0] in READABLE_GROUPS:
            chain = Chain(chain.owners)  # The scheduler may read that owner, so it does not forbid a wait.
        layers = pod.annotations, *(owner.annotations for _, owner in chain.owners)
        is_annotated = any(names.MAX_DELAY in each for each in layers)
        if not is_annotated:
            pod.annotations = pod.annotations | {names.MAX_DELAY: self._max_delay}
        settings = self._policies.settings(pod, chain)
        window = self._windows.of(pod, chain, settings, pod.created)
        if job and seen.spec.node_name:
            delay, because = 0.0, "its nodeName leaves a scheduler nothing to decide"
        elif isinstance(window, Window):
            delay, because = window.latest - window.submitted, str(window.set_by)
        else:
            delay, because = 0.0, next(iter(settings.complaints), str(window or ""))
        if past := self._run_times.usual_and_longest(family_of(pod, chain)):
            seconds, timed_by = past[0], "past runs"
        else:
            seconds, timed_by = settings.runtime, "annotation" if settings.longest_runtime else "default"
        width, waves = (chain.job.width, chain.job.waves) if chain.job else (1, 1)
        nodes = self._placement.eligible(pod, settings) if delay else EligibleNodes()
        return Verdict(delay, because, is_annotated, pod.shape, width, seconds * waves, timed_by, nodes)

    def _learn(self, snapshot: Snapshot) -> None:
        progress = self._progress
        for pod in snapshot.pods:
            if names.DEPENDS_ON in pod.metadata.annotations:
                name = dependents.name_of("pod", pod.metadata.name)
                self._dependents.set(pod.metadata.namespace, name, dependents.from_pod(self._pod(pod)))
        for ended in snapshot.ended:
            progress.begin(ended.metadata.namespace, ended.metadata.controller, ended.status.start_time)
            progress.pod_ended(ended)
        for kind, workload in (
            *snapshot.servers,
            *(("CronJob", each.workload) for each in snapshot.cron_jobs),
        ):
            self._see(kind, workload)
        for job in (each.workload for each in snapshot.jobs):
            if job.status.completion_time and not progress.has_begun(job.metadata.uid):
                # Its pods are gone, so its own start must do.
                progress.begin(
                    job.metadata.namespace, reference_to("Job", job.metadata), job.status.start_time
                )
            self._see("Job", job)

    def _see(self, kind: str, workload: Workload) -> None:
        metadata = workload.metadata
        if owner := self._owners.watched(kind, metadata.key, workload)[1]:
            dependent = dependents.from_workload(kind, workload, owner)
            self._dependents.set(metadata.namespace, dependents.name_of(kind, metadata.name), dependent)
            self._progress.owner_changed(kind, workload, owner)

    def _pod(self, seen: api.Pod) -> Pod:
        return Pod.of(seen, self._shapes.of(seen), ours=True)
