"""Who may wait for a cleaner hour, and for how long.

`EligibilityRules.check` takes a request, and returns its window or the reason that it must start now. The
window ends at the earliest of all its limits: its max-delay, the cluster's limit, its deadline, its CronJob's
next run, its owners' timeouts, and the needs of the work that depends on it.
"""

import dataclasses
import math
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from green_api import names
from green_api.kueue_jobs import is_queued_kind
from green_api.objects import pod as api
from green_api.objects.meta import OwnerReference
from green_api.objects.others import EndedPod, ResourceQuota, ScopeExpression, Service
from green_api.objects.workload import Workload
from green_api.quantities import nanos
from green_scheduler.core.cache.run_times import family_of
from green_scheduler.core.controllers.deferral.rechecks import RecheckQueue
from green_scheduler.core.controllers.deferral.sites import SiteFinder
from green_scheduler.core.controllers.deferral.workloads import Dependent, Dependents, Progress, name_of
from green_scheduler.core.framework.cycle_state import Member
from green_scheduler.core.framework.plugin import Controller
from green_scheduler.core.framework.slowdowns import Deadline, DeadlineSource
from green_scheduler.core.model import deferral
from green_scheduler.core.model.decisions import FetchOwner
from green_scheduler.core.model.deferral import DeferralEligibility, DeferralRequest, PodSet, Window
from green_scheduler.core.model.events import JobStarted
from green_scheduler.core.model.owner import KUEUE_GATE, Chain, Owner, is_batch, is_custom
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import Common, Limit, NotDeferred, Reason, hands_off
from green_scheduler.core.model.requests import PODS
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.shape import Shape
from green_scheduler.core.scheduling.gangs import Gangs

_YEAR_SECONDS = 366 * 86_400.0
# An owner may fail a pod that is still pending at some time. Since the pod's images take an unknown time to
# pull, it is released this share of its time before that, and at least ten minutes.
_PULL_SHARE = 0.1
_MIN_PULL_SECONDS = 600.0
# A waiting pod uses up its namespace's ResourceQuota, so that other pods may be refused.
_MAX_QUOTA_PERCENT = 80


def request_for(pod: Pod, chain: Chain, settings: Settings, *, has_started: bool = False) -> DeferralRequest:
    """The request of one pod."""
    return DeferralRequest(
        pod_sets=(PodSet.like(pod, settings),),
        owner=pod.owner,
        owners=chain,
        created=pod.created,
        family=family_of(pod, chain),
        exemption=pod.exemption,
        awaits_kueue=KUEUE_GATE in pod.gates,
        has_started=has_started,
    )


def before_admission(request: DeferralRequest) -> DeferralRequest:
    """A pod's request as its run made it before Kueue admitted it. Without Kueue that is the same request."""
    return request._replace(owners=while_suspended(request.owners), awaits_kueue=True)


def while_suspended(chain: Chain) -> Chain:
    """Kueue suspends a Job or the like until admission, and its timeouts run only from then.

    Kubernetes, KubeRay 1.6, Kubeflow's training operator 1.9 and its MPI operator all set `status.startTime`
    anew when they resume. Kubeflow Trainer 2.2 counts from when its condition `Suspended` became false.
    """
    owners = (
        (ref, dataclasses.replace(each, limits=()))
        if each.is_queued and is_queued_kind(ref.api_version, ref.kind)
        else (ref, each)
        for ref, each in chain.owners
    )
    return chain._replace(owners=tuple(owners))


def run_key(pod: Pod, chain: Chain) -> Hashable:
    """Equal for the pods that start together: a gang, or all the pods under the top owner of one run."""
    references = chain.run.references
    return pod.gang or (references[-1].uid if references else pod.key)


def why_unclear(shape: Shape, chain: Chain, settings: Settings) -> Reason | None:
    """Why we cannot tell what a pod's owners allow. It then starts at once, and is told so.

    What lies above a recurring owner, such as the operator that made a CronJob, sets no limit on one run.
    """
    if settings.complaints:
        return NotDeferred.INVALID_ANNOTATION(settings.complaints[0])
    # The request to wait may be on the very owner that we lack the right to read.
    may_have_asked = settings.deferral or (chain.forbidden and shape.runs_to_completion)
    if chain.missing and not chain.recurring and may_have_asked:
        if chain.forbidden:
            return NotDeferred.OWNER_FORBIDDEN(chain.missing.kind, chain.forbidden)
        return NotDeferred.OWNER_UNREADABLE(chain.missing.kind)
    return None


class _Deadline(NamedTuple):
    """A time by which a run must have ended, or in a few cases started."""

    at: float  # minus infinity if the run may not wait at all
    reason: Reason  # a `Limit`, or with minus infinity why it may not wait
    is_fatal: bool = False  # being late would kill the run, or skip the next one
    is_for_start: bool = False

    def latest_start(self, submitted: float, settings: Settings, waves: float) -> float:
        """`waves` is how many of one pod's usual run times the whole run takes."""
        if self.is_for_start:
            return self.at - max((self.at - submitted) * _PULL_SHARE, _MIN_PULL_SECONDS)
        seconds = (settings.longest_runtime or settings.runtime) * waves
        if self.is_fatal and settings.longest_runtime is None:
            # The run time is a guess, which must not get the run killed. So it keeps half of its time.
            seconds = max(seconds, (self.at - submitted) / 2)
        return deferral.start_to_finish_by(self.at, submitted, seconds)


class EligibilityRules(Controller, DeadlineSource):
    """Follows everything that the check reads, and queues in `rechecks` the pods that a change may affect."""

    name = "deferral"

    def setup(self) -> None:
        self.rechecks = RecheckQueue(self.framework)
        self._placed_gangs = self.framework.get(Gangs).placed
        self._progress = Progress(self.cache)
        self._dependents = Dependents(self.cache, self._progress.started)
        self._full_quotas: dict[str, dict[str, _FullQuota]] = {}  # by namespace, and then by name
        self._runs_seen = 0
        self._sites = SiteFinder(self.framework, self.cache.occupancy)
        self.framework.watch(Service, lambda key, _: self.rechecks.wake_namespace(key.partition("/")[0]))
        self.framework.watch(ResourceQuota, self._quota_seen)
        self.framework.watch(EndedPod, self._pod_ended)
        self.framework.on(JobStarted, lambda event: self._start(*event))

    # The check.

    def check(self, request: DeferralRequest, now: float) -> Window | Reason:
        """Returns the tightest window of the request's pod sets, or the reason that it must start now.

        It takes no notice of Observe or a pause, so that it can also tell what would have been done.
        """
        windows = []
        for pod_set in request.pod_sets:
            if isinstance(window := self._window(request, pod_set, now), Reason):
                return window
            windows.append(window)
        if request.has_started:
            return NotDeferred.WORKLOAD_STARTED()
        tightest = min(windows, key=lambda window: window.latest)
        return tightest._replace(seconds=max(each.seconds for each in windows)) if windows[1:] else tightest

    def due(self, request: DeferralRequest, submitted: float, now: float) -> float:
        """The latest start that the request's deadlines allow, whether or not it may wait."""
        run, waves = request.owners.run.owners, job.waves if (job := request.owners.job) else 1
        scheduled = (run[-1][1].scheduled if run else 0) or submitted
        starts = (
            max(each.latest_start(submitted, pod_set.settings, waves) if each.at > 0 else 0, submitted)
            for pod_set in request.pod_sets
            for each in self._deadlines(request, pod_set, submitted, scheduled, now)
        )
        return min(starts, default=math.inf)

    def check_pod(self, member: Member, now: float) -> tuple[DeferralRequest, Window] | Reason:
        """Checks a pod that we would really hold. So Observe, a pause and its run's progress all count."""
        pod, chain, settings = member
        if settings.observe:
            return hands_off(settings.paused)
        has_started = pod.gang in self._placed_gangs or self._progress.run_has_started(pod.gang, chain)
        request = request_for(pod, chain, settings, has_started=has_started)
        return window if isinstance(window := self.check(request, now), Reason) else (request, window)

    def _window(self, request: DeferralRequest, pod_set: PodSet, now: float) -> Window | Reason:
        chain, settings = request.owners, pod_set.settings
        if reason := why_unclear(pod_set.shape, chain, settings):
            return reason
        if (policy := settings.deferral) is None:
            return NotDeferred.NOT_ASKED()
        if reason := self._why_never(request, pod_set):
            return reason
        # The clock starts when the run's first object was created, so a replaced pod gets no new window.
        run = chain.run.owners
        submitted = min(filter(None, (request.created, *(owner.created for _, owner in run))), default=now)
        scheduled = (run[-1][1].scheduled if run else 0) or submitted
        width, waves = (job.width, job.waves) if (job := chain.job) else (1, 1)
        slowest, fastest = self._speeds(pod_set)
        limits = []
        if (delay := policy.max_delay) is not None:
            seconds = self._auto_delay(request, settings, scheduled) if delay == "auto" else delay
            limits.append((submitted + seconds, Limit.MAX_DELAY()))
        limits.append((submitted + policy.limit, Limit.CLUSTER()))
        due = math.inf
        for deadline in self._deadlines(request, pod_set, submitted, scheduled, now):
            if deadline.at == -math.inf:
                return deadline.reason
            limits.append((deadline.latest_start(submitted, settings, waves / slowest), deadline.reason))
            due = min(due, limits[-1][0])
        limits.append((submitted + _YEAR_SECONDS, Limit.YEAR()))
        latest, set_by = min(limits, key=lambda limit: limit[0])
        if latest <= max(now, submitted):
            return NotDeferred.NO_DELAY() if delay == 0 else NotDeferred.LIMIT_REACHED(set_by)
        seconds = max(settings.runtime * waves / fastest, 1)
        return Window(latest, submitted, seconds, width, due, set_by, policy)

    def _speeds(self, pod_set: PodSet) -> tuple[float, float]:
        """How far their bounds may slow the worst and the best of the nodes that suit these pods.

        Placement prefers the best, but by then only the worst may have room. So deadlines reckon with that.
        """
        speeds = self.energy.bounds.lowest_speeds()
        if speeds is None or not (speeds := speeds[self._sites.suitable_nodes(pod_set)]).size:
            return 1.0, 1.0
        return float(speeds.min()), float(speeds.max())

    def _why_never(self, request: DeferralRequest, pod_set: PodSet) -> Reason | None:
        """Why these pods may not wait, whatever delay they were given."""
        if pod_set.settings.latency_sensitive:
            return Common.LATENCY_SENSITIVE()
        # Ray's pods restart always, but under a RayJob they end with it.
        chain = request.owners
        ends = pod_set.shape.runs_to_completion or any(each.kind == "RayJob" for each in chain.references)
        if service := self.cache.services.served_by(pod_set.namespace, pod_set.labels, is_batch=ends):
            return NotDeferred.BEHIND_SERVICE(service)
        for reason in (request.exemption, *(owner.exemption for _, owner in chain.owners)):
            if reason and not (request.awaits_kueue and reason.code is NotDeferred.ADMITTED_BY_KUEUE):
                return reason
        for name, quota in self._full_quotas.get(pod_set.namespace, {}).items():
            if quota.counts(pod_set, request):
                return NotDeferred.QUOTA_NEARLY_USED(name)
        return None

    def _auto_delay(self, request: DeferralRequest, settings: Settings, scheduled: float) -> float:
        """One of `AUTO_DELAYS`. Only a nightly run gets the longest, and a late run costs its family one."""
        job, recurring = request.owners.job, request.owners.recurring
        rank = deferral.AUTO_DELAYS.index(deferral.JOB_AUTO_SECONDS) if job else 1
        if recurring and (cron := recurring[1].cron) and (period := cron.period(scheduled)):
            slack = period - (settings.longest_runtime or settings.runtime) * (job.waves if job else 1)
            delays = deferral.AUTO_DELAYS if cron.is_night(scheduled) else deferral.AUTO_DELAYS[:-1]
            rank = sum(0 < delay <= slack for delay in delays)
        return deferral.AUTO_DELAYS[max(rank - self.cache.run_times.was_late(request.family), 0)]

    def _deadlines(
        self, request: DeferralRequest, pod_set: PodSet, submitted: float, scheduled: float, now: float
    ) -> Iterator[_Deadline]:
        chain, policy = request.owners, pod_set.settings.deferral
        if policy and policy.deadline is not None:
            yield _Deadline(policy.deadline, Limit.DEADLINE())
        if (recurring := chain.recurring) and (cron := recurring[1].cron):
            if (next_run := cron.next_run(scheduled)) is None:
                yield _Deadline(-math.inf, NotDeferred.SCHEDULE_UNREADABLE(recurring[0].kind))
            else:
                yield _Deadline(next_run, Limit.NEXT_RUN(recurring[0].kind), is_fatal=not cron.overlaps)
        if self._dependents:
            known_as = [name_of("pod", pod_set.name), *(name_of(r.kind, r.name) for r in chain.references)]
            if need := self._dependents.need(pod_set.namespace, known_as, submitted, {}):
                code = NotDeferred.NEEDED_NOW if need.by == -math.inf else Limit.DEPENDENT
                yield _Deadline(need.by, code(need.dependent))
        for reference, owner in chain.run.owners:
            for limit in owner.limits:
                reason = Limit.OWNER_FIELD(reference.kind, limit.field)
                yield _Deadline(limit.at, reason, is_fatal=True, is_for_start=limit.is_for_start)
        # The kubelet counts a pod's own limit from its start. But a workflow engine writes there the time
        # that is left of a limit of its own, which we may not see, and that clock runs while the pod waits.
        if pod_set.time_limit is not None and request.owner and is_custom(request.owner):
            at = (request.created or now) + pod_set.time_limit
            yield _Deadline(at, Limit.ACTIVE_DEADLINE(), is_fatal=True)

    def deadline_of(self, pod: Pod, chain: Chain, settings: Settings, now: float) -> Deadline | None:
        """When a running pod's run must have ended. A next run that may overlap it does not count."""
        request, run = request_for(pod, chain, settings), chain.run.owners
        submitted = min(filter(None, (pod.created, *(owner.created for _, owner in run))), default=now)
        scheduled = (run[-1][1].scheduled if run else 0) or submitted
        deadlines = (
            Deadline(each.at, each.reason)
            for each in self._deadlines(request, request.pod_sets[0], submitted, scheduled, now)
            if not each.is_for_start and (each.is_fatal or each.reason.code is not Limit.NEXT_RUN)
        )
        return min(deadlines, key=lambda each: each.at, default=None)

    # The engine's queries, about pods that need not exist.

    def request(self, template: api.Pod, now: float, job: Workload | None) -> DeferralRequest:
        pod = self.read(template)
        if job and pod.owner:
            owner = Owner.of("Job", job)
            above = self.cache.owners.chain(replace(pod, owner=owner.owner), now, fetch_missing=False)
            chain = above._replace(owners=((pod.owner, owner), *above.owners))
        else:
            chain = self.cache.owners.chain(pod, now, fetch_missing=False)
        return before_admission(request_for(pod, chain, self.cache.policies.settings(pod, chain)))

    def eligibility(self, seen: api.Pod, now: float) -> DeferralEligibility:
        """A pod on which the check raises may not wait."""
        try:
            pod = self.read(seen)
            chain = self.cache.owners.chain(pod, now)
            answer = self.check_pod(Member(pod, chain, self.cache.policies.settings(pod, chain)), now)
            return DeferralEligibility(
                latest=None if isinstance(answer, Reason) else answer[1].latest,
                planned=pod.planned_start if pod.created <= (pod.planned_start or 0) else None,
                run=run_key(pod, chain),
                is_final=chain.wait_until is None,
                fetch=FetchOwner(pod.namespace, chain.missing) if chain.missing and chain.ask else None,
            )
        except Exception as error:
            self.framework.faults.report(self.name, seen.metadata.key, error)
            return DeferralEligibility(None, None, run=seen.metadata.key, is_final=True, fetch=None)

    def read(self, seen: api.Pod) -> Pod:
        return Pod.of(
            seen, self.cache.shape_of(seen), seen.spec.scheduler_name == self.cache.installations.name
        )

    # Following the cluster.

    def run_has_started(self, chain: Chain) -> bool:
        return self._progress.run_has_started(None, chain)

    def run_started(self, namespace: str, owner: OwnerReference | None, at: str) -> None:
        """This owner's work has begun, although no pod shows it."""
        self._start(namespace, owner, at)

    def owner_has_started(self, pod: Pod) -> bool:
        return pod.owner is not None and pod.owner.uid in self._progress.started

    def pod_started(self, pod: Pod) -> None:
        """The pod has a node, or was released. From now on no other pod of its run may wait."""
        self._progress.start_gang(pod)
        self._start(pod.namespace, pod.owner, pod.started)

    def pod_changed(self, pod: Pod, before: Pod | None) -> None:
        if self._dependents or names.DEPENDS_ON in pod.annotations:
            self._set_dependent(pod.namespace, name_of("pod", pod.name), Dependent.of_pod(pod))
        if pod.bound:
            self.pod_started(pod)

    def pod_status_changed(self, pod: Pod) -> None:
        if pod.started:
            self.pod_started(pod)

    def pod_gone(self, pod: Pod) -> None:
        if self._dependents:
            self._set_dependent(pod.namespace, name_of("pod", pod.name), None)
        self._progress.pod_gone(pod)

    def workload_seen(
        self, kind: str, key: str, workload: Workload | None, before: Owner | None, after: Owner | None
    ) -> None:
        namespace, _, name = key.partition("/")
        dependent = Dependent.of_workload(kind, workload, after) if workload and after else None
        self._set_dependent(namespace, name_of(kind, name), dependent)
        if before and not (after and after.uid == before.uid):
            self._progress.started.pop(before.uid, None)
        if workload and after and after != before and (job := after.job):
            if job.has_ended:
                self._progress.time_job(workload, after, job)
            if job.has_run:
                self._start(namespace, OwnerReference(kind=kind, name=name, uid=after.uid), None)
            self._wake_family()

    def owner_changed(self, uid: str) -> None:
        self.rechecks.wake(uid)

    def _pod_ended(self, key: str, pod: EndedPod | None) -> None:
        if pod and pod.status.start_time:
            self._start(pod.metadata.namespace, pod.metadata.controller, pod.status.start_time)
            self._progress.time_pod(pod)
            self._wake_family()

    def _start(self, namespace: str, owner: OwnerReference | None, at: str | None) -> None:
        for uid in self._progress.start(namespace, owner, at):
            self.rechecks.wake(uid)
            if uid in self._dependents.job_uids:
                self.rechecks.wake_namespace(namespace)

    def _wake_family(self) -> None:
        """If a run has just been timed, the other runs of its family have a new run time."""
        run_times = self.cache.run_times
        if self._runs_seen != run_times.changes:
            self._runs_seen = run_times.changes
            self.rechecks.wake(run_times.latest_family)

    def _set_dependent(self, namespace: str, name: str, dependent: Dependent | None) -> None:
        if self._dependents.set(namespace, name, dependent):
            self.rechecks.wake_namespace(namespace)

    def _quota_seen(self, key: str, quota: ResourceQuota | None) -> None:
        namespace, _, name = key.partition("/")
        quotas = self._full_quotas.setdefault(namespace, {})
        before = quotas.pop(name, None)
        if quota and (full := _FullQuota.of(quota)).resources:
            quotas[name] = full
        if not quotas:
            del self._full_quotas[namespace]
        if before != quotas.get(name):
            self.rechecks.wake_namespace(namespace)


class _FullQuota(NamedTuple):
    """The part of a ResourceQuota that is over 80% used."""

    resources: frozenset[str]  # by the names that they have in a pod's requests
    scopes: tuple[ScopeExpression, ...]  # the quota counts a pod only if it is in all of them

    @classmethod
    def of(cls, quota: ResourceQuota) -> "_FullQuota":
        hard, used = quota.status.hard, quota.status.used
        resources = frozenset(
            PODS if name == "count/pods" else name.removeprefix("requests.").removeprefix("limits.")
            for name in hard
            if nanos(used.get(name, "0")) * 100 > nanos(hard[name]) * _MAX_QUOTA_PERCENT
        )
        scopes = (*map(ScopeExpression, quota.spec.scopes), *quota.spec.scope_selector.match_expressions)
        return cls(resources, scopes)

    def counts(self, pod_set: PodSet, request: DeferralRequest) -> bool:
        uses_it = (request.has_pods and not self.resources.isdisjoint(pod_set.shape.requests)) or (
            "count/jobs.batch" in self.resources and is_batch(request.owner, "Job")
        )
        return uses_it and all(_is_in_scope(pod_set, scope) for scope in self.scopes)


def _is_in_scope(pod_set: PodSet, scope: ScopeExpression) -> bool:
    """This follows the API server. Only PriorityClass may have an operator other than Exists."""
    shape = pod_set.shape
    if scope.scope_name == "PriorityClass":
        has_one, is_listed = bool(shape.priority_class), shape.priority_class in scope.values
        answers = {"Exists": has_one, "DoesNotExist": not has_one, "In": is_listed, "NotIn": not is_listed}
        return answers.get(scope.operator, False)
    answers = {
        "Terminating": pod_set.time_limit is not None,
        "NotTerminating": pod_set.time_limit is None,
        "BestEffort": shape.is_best_effort,
        "NotBestEffort": not shape.is_best_effort,
        "CrossNamespacePodAffinity": shape.names_namespaces,
    }
    return answers.get(scope.scope_name, False)  # VolumeAttributesClass counts no pods.
