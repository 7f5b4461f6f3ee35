"""Turns Kueue's work into requests for the planner, before any of its pods exists.

A KueueWorkload has the pod templates and their counts, but none of the annotations of the Job or other object
that it stands for. So that object is read like any pod's owner, with those above it.
"""

import dataclasses
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from green_api import names
from green_api.kueue_jobs import SERVING_KINDS, is_queued_kind
from green_api.objects import pod as api
from green_api.objects.kueue import KueuePodSet, KueueWorkload
from green_api.objects.meta import Metadata, OwnerReference
from green_api.objects.workload import Workload
from green_api.times import moment
from green_scheduler.core.cache.run_times import family_of
from green_scheduler.core.controllers.deferral.eligibility import EligibilityRules, while_suspended
from green_scheduler.core.framework.kueue import KueueRun
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model.decisions import FetchOwner
from green_scheduler.core.model.deferral import DeferralEligibility, DeferralRequest, PodSet, Window
from green_scheduler.core.model.owner import Chain, Owner, exemption, is_batch
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import NotDeferred, Reason, hands_off
from green_scheduler.core.model.requests import with_default_requests
from green_scheduler.core.model.settings import Settings

_A_JOB = OwnerReference("batch/v1", "Job")


class KueueRequests(Plugin):
    def setup(self) -> None:
        self._rules = self.framework.get(EligibilityRules)

    def plain_pods(self, workload: KueueWorkload) -> list[Pod]:
        """The pods that the KueueWorkload stands for, if it is that of a plain pod or of a group of them."""
        namespace, owners = workload.metadata.namespace, workload.metadata.owner_references
        found = (
            self.cache.pod(f"{namespace}/{each.name}", each.uid) for each in owners if each.kind == "Pod"
        )
        return list(filter(None, found))

    def first_owner(self, workload: KueueWorkload) -> OwnerReference | None:
        """Where the chain of its owners begins. A pod that we have seen need not be fetched."""
        return pods[0].owner if (pods := self.plain_pods(workload)) else workload.owner

    def token(self, workload: KueueWorkload) -> Pod:
        """A pod that stands for the KueueWorkload wherever owners are looked up or followed."""
        metadata = workload.metadata
        pod = self._rules.read(api.Pod(Metadata(metadata.name, namespace=metadata.namespace), api.PodSpec()))
        pod.owner = self.first_owner(workload)
        pod.planned_start = moment(metadata.annotations.get(names.PLANNED_START))
        return pod

    def gated_owners(self, workload: KueueWorkload, chain: Chain) -> list[bool]:
        """For each object that the KueueWorkload stands for and that we can see, whether it has our gate."""
        if pods := self.plain_pods(workload):
            return [each.has_admission_gate and not each.bound for each in pods]
        return [owner.has_admission_gate for _, owner in chain.owners[:1]]

    def run(self, workload: KueueWorkload, chain: Chain, now: float) -> KueueRun:
        """`chain` is that of the KueueWorkload's `token`."""
        request = self._request(workload, chain)
        created = (request.created, *(owner.created for _, owner in chain.run.owners))
        submitted = min(filter(None, created), default=now)
        seconds = max(each.settings.runtime for each in request.pod_sets) * (
            job.waves if (job := chain.job) else 1
        )
        window = self._rules.check(request._replace(has_started=False), submitted)
        latest = window.latest if isinstance(window, Window) else submitted
        return KueueRun(request, seconds, submitted, self._rules.due(request, submitted, now), latest)

    def _request(self, workload: KueueWorkload, chain: Chain) -> DeferralRequest:
        metadata = workload.metadata
        if plain := self.plain_pods(workload):
            request = self._of_pods(_counted(plain), chain, is_job=False)
        else:
            request = self._of_templates(metadata, workload.spec.pod_sets, workload.owner, chain)
        if limit := workload.spec.maximum_execution_time_seconds:
            sets = (each._replace(settings=_within(each.settings, limit)) for each in request.pod_sets)
            request = request._replace(pod_sets=tuple(sets))
        return request._replace(exemption=NotDeferred.WORKER_COPY()) if workload.is_worker_copy else request

    def window(self, request: DeferralRequest, now: float) -> Window | Reason:
        """The time in which we may really hold the request. So Observe and a pause count."""
        for each in request.pod_sets:
            if each.settings.observe:
                return hands_off(each.settings.paused)
        return self._rules.check(request, now)

    def eligibility(
        self, kind: OwnerReference, new: Workload, pod_sets: Sequence[KueuePodSet], now: float
    ) -> DeferralEligibility:
        """Whether an object that is being created may wait. `kind` has its kind and API version."""
        metadata, owner = new.metadata, Owner.of(kind.kind, new)
        reference = replace(kind, name=metadata.name or metadata.generate_name)
        specimen = self._specimen(metadata, KueuePodSet(), owner.owner)
        above = self.cache.owners.chain(specimen, now)
        chain = above._replace(owners=((reference, owner), *above.owners))
        window = self.window(self._of_templates(metadata, pod_sets, reference, chain), now)
        # What a queued object creates, such as a JobSet's Jobs, belongs to a run that Kueue has admitted.
        is_part = any(is_queued_kind(each.api_version, each.kind) for each in above.references)
        return DeferralEligibility(
            latest=window.latest if isinstance(window, Window) and not is_part else None,
            planned=None,
            run=metadata.key,
            is_final=chain.wait_until is None,
            fetch=FetchOwner(metadata.namespace, chain.missing) if chain.missing and chain.ask else None,
        )

    def _of_templates(
        self, metadata: Metadata, sets: Sequence[KueuePodSet], owner: OwnerReference | None, chain: Chain
    ) -> DeferralRequest:
        """A KueueWorkload that someone made by hand has no owner, so its own annotations count."""
        if owner is None:
            sets = [_annotated(each, metadata.annotations) for each in sets]
        sets = [each for each in sets if each.count] or sets[:1] or [KueuePodSet()]
        pods = [(self._specimen(metadata, each, owner), max(each.count, 1)) for each in sets]
        if owner is not None and owner.kind == "Pod":
            return self._of_pods(pods, chain, is_job=False)
        for pod, _ in pods:
            pod.time_limit = None
            if chain.owners:
                pod.stem = f"{chain.owners[0][0].kind}/{chain.owners[0][1].stem}"
        request = self._of_pods(pods, while_suspended(chain), is_job=True)._replace(has_pods=False)
        is_server = owner is not None and owner.kind in SERVING_KINDS
        return request._replace(exemption=NotDeferred.SERVER()) if is_server else request

    def _of_pods(self, pods: Sequence[tuple[Pod, int]], chain: Chain, *, is_job: bool) -> DeferralRequest:
        """A policy's own maxDelay is only for Jobs. With `is_job`, the pods count as a Job's for that."""
        first, settings = pods[0][0], self.cache.policies.settings
        exemptions = (pod.exemption for pod, _ in pods if pod.exemption)
        return DeferralRequest(
            pod_sets=tuple(
                PodSet.like(pod, settings(replace(pod, owner=_A_JOB) if is_job else pod, chain))._replace(
                    pods=count
                )
                for pod, count in pods
            ),
            owner=first.owner,
            owners=chain,
            created=first.created,
            family=family_of(first, chain),
            exemption=next(
                (each for each in exemptions if each.code is not NotDeferred.ADMITTED_BY_KUEUE), None
            ),
            awaits_kueue=True,
            has_started=self._rules.run_has_started(chain),
        )

    def _specimen(self, metadata: Metadata, pod_set: KueuePodSet, owner: OwnerReference | None) -> Pod:
        """A pod as it would be made from the template."""
        template = pod_set.template
        own = Metadata(
            name=metadata.name,
            namespace=metadata.namespace,
            labels=template.metadata.labels,
            annotations=template.metadata.annotations,
        )
        spec = with_default_requests(template.spec)
        if owner and owner.kind not in (*SERVING_KINDS, "Pod") and not is_batch(owner, "Job"):
            spec = replace(spec, restart_policy="Never")  # Their operators fill this in, or end the pods.
        pod = self._rules.read(api.Pod(own, spec))
        pod.owner, pod.exemption = owner, exemption(own)
        pod.created = moment(metadata.creation_timestamp) or 0.0
        return pod


def _counted(pods: Iterable[Pod]) -> list[tuple[Pod, int]]:
    """One of each kind of pod, with the number of that kind."""
    alike: dict[object, list[Pod]] = {}
    for pod in pods:
        alike.setdefault((pod.shape, pod.exemption, *pod.annotations.items()), []).append(pod)
    return [(each[0], len(each)) for each in alike.values()]


def _annotated(pod_set: KueuePodSet, annotations: dict[str, str]) -> KueuePodSet:
    template = pod_set.template
    metadata = replace(template.metadata, annotations=annotations | template.metadata.annotations)
    return replace(pod_set, template=replace(template, metadata=metadata))


def _within(settings: Settings, limit: float) -> Settings:
    """Kueue stops a run at its `maximumExecutionTimeSeconds`, so that bounds a run time that is a guess."""
    if settings.longest_runtime is not None:
        return settings
    return dataclasses.replace(settings, runtime=min(settings.runtime, limit), longest_runtime=limit)
