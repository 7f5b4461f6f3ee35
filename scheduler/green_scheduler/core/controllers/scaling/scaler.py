"""One CarbonAwareScaler: finds what it scales and where, and asks its mode."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct, field

from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_api.times import moment
from green_scheduler.core.controllers.scaling.capping import Capped, Capping
from green_scheduler.core.controllers.scaling.meter import Draw, Meter
from green_scheduler.core.controllers.scaling.ownership import Minimum, Restore
from green_scheduler.core.controllers.scaling.pacing import Paced, Pacing
from green_scheduler.core.controllers.scaling.serving import DependentsIndex, Protection
from green_scheduler.core.controllers.scaling.sharing import MAX_JOBS, Shared, Sharing, jobs_of
from green_scheduler.core.controllers.scaling.sites import NoSite, Site, Sites
from green_scheduler.core.controllers.scaling.verdict import Verdict
from green_scheduler.core.framework.plugin import PodMeter
from green_scheduler.core.model.decisions import Reviewed
from green_scheduler.core.model.target import JOB, Ref, Target

# After a restart, what was set stands for this long while the zone's source is asked.
_PATIENCE_SECONDS = 30.0


class Memory(Struct, omit_defaults=True):
    """All that a successor needs. This is stored, in the scaler's status."""

    generation: int = 0
    target: str = ""  # its UID
    zone: str | None = None
    draw: Draw | None = None
    capped: Capped = field(default_factory=Capped)
    paced: Paced = field(default_factory=Paced)
    shared: Shared = field(default_factory=Shared)
    minimum: Minimum | None = None
    protection: Protection | None = None
    # By the UID of what is moved. A target that was given back at a raised size does not bear these itself.
    restores: dict[str, tuple[Restore, ...]] = {}


def target_ref(resource: CarbonAwareScaler) -> Ref | None:
    """None for a pool."""
    named = resource.spec.scale_target_ref
    return Ref.of(named.api_version, named.kind, resource.metadata.namespace, named.name) if named else None


def claimed_by(resource: CarbonAwareScaler, targets: Mapping[Ref, Target]) -> list[Target]:
    """The workloads that a scaler is for, among the targets of its namespace."""
    if resource.spec.pool:
        return jobs_of(resource.spec.pool, targets.values())
    return [targets[ref]] if (ref := target_ref(resource)) and ref in targets else []


def queued_for(resource: CarbonAwareScaler, claimed: Iterable[Target]) -> list[Target]:
    """The Jobs that were created suspended for it to start. Tiers and budgets start none."""
    starts_jobs = resource.spec.deadline or resource.spec.pool
    return [job for job in claimed if starts_jobs and job.work.is_queued]


class Scaler:
    """Made afresh for each generation of the spec."""

    def __init__(
        self,
        resource: CarbonAwareScaler,
        before: "Scaler | None",
        sites: Sites,
        pod_meters: Sequence[PodMeter],
    ) -> None:
        self.resource = resource
        self._sites = sites
        self._pod_meters = pod_meters
        self._meters: dict[str, Meter] = before._meters if before else {}  # by the workload's UID
        self._began: float | None = None
        self._reviewed: float | None = None
        self._site: Site | NoSite | None = None
        self._replicas: int | None = None
        self._memory: Memory = before._memory if before else _recall(resource.status.memory)
        self._has_modes = False
        self.ref = target_ref(resource)

    def restores_of(self, target: Target) -> tuple[Restore, ...]:
        return self._memory.restores.get(target.uid, ())

    def prepare(self) -> None:
        """Sets up the modes. The first review calls this, so that a fault in it shows in the status."""
        if not self._has_modes:
            self._begin(self._memory)

    def _begin(self, memory: Memory) -> None:
        metadata, spec = self.resource.metadata, self.resource.spec
        if memory.generation != metadata.generation:
            memory.generation, memory.capped.level, memory.paced.finished = metadata.generation, None, None
            memory.minimum = None
        self._memory = memory
        created = moment(metadata.creation_timestamp) or 0.0
        self._capping = Capping(spec, memory.capped)
        self._pacing = Pacing(spec, spec.deadline, created, memory.paced) if spec.deadline else None
        self._sharing = Sharing(spec, spec.pool, memory.shared) if spec.pool else None
        self._has_modes = True

    def review(self, workload: Target, target: Target, now: float) -> Verdict | None:
        """`target` is the workload, or its autoscaler. None means that all stays as it is."""
        if self._memory.target != workload.uid:
            self._begin(Memory(target=workload.uid))
        self._memory.restores = {target.uid: target.restores} if target.restores else {}
        if workload.is_kueues:
            return Verdict.unready("ManagedByKueue", f"Kueue admits {workload.ref} at the size that it has")
        if target.drives:
            minimum = self._memory.minimum = self._memory.minimum or Minimum()
            target = target._replace(floor=minimum.update(target.floor, target.owners, now))
        if (site := self._locate([workload], now)) is None:
            return None
        elapsed, draw = self._elapsed(now), self._read([workload], now)[workload.uid]
        self._replicas, self._memory.draw = 0 if workload.work.has_ended else target.size, draw
        if self._pacing:
            verdict = self._pacing.review(workload, target, len(self._sites.pods(workload)), site, draw, now)
        elif workload.work.has_ended:
            verdict = Verdict(True, "Finished", f"The work of {workload.ref} has ended.", {})
        elif isinstance(site, NoSite):
            self._memory.capped.level = None
            verdict = Verdict.unready(site.reason, site.message)
        else:
            verdict = self._capping.review(target, site, draw, now, 0 if target.is_paused else elapsed)
        is_stopped = target.is_asleep or (target.is_paused and not (self._pacing and target.work.is_queued))
        if is_stopped and not workload.work.has_ended:
            return Verdict(
                True, "Paused", f"{target.ref} was stopped or put to sleep by someone else, and stays so.", {}
            )
        return verdict

    def protect(
        self, verdict: Verdict, workload: Target, target: Target, index: DependentsIndex, now: float
    ) -> Verdict:
        """Softens the verdict if a Service or a disruption budget depends on the workload."""
        if target.ref in verdict.sizes and workload.ref.kind != JOB:
            dependents = index.of(workload, self._sites.pods(workload))
            if dependents.service or dependents.budgets:
                protection = self._memory.protection = self._memory.protection or Protection()
                return protection.apply(verdict, workload, target, dependents, now)
        self._memory.protection = None
        return verdict

    def review_pool(self, jobs: Sequence[Target], fixed: Collection[Ref], now: float) -> Verdict | None:
        if (site := self._locate(jobs, now)) is None or self._sharing is None:
            return None
        members = jobs[:MAX_JOBS]
        self._replicas = sum(min(job.size, job.work.pods_left or job.size) for job in members)
        verdict = self._sharing.review(
            members, fixed, self._read(members, now), site, now, self._elapsed(now)
        )
        if len(members) < len(jobs):
            message = f"Only the oldest {MAX_JOBS} of {len(jobs)} Jobs are in the pool."
            sizes = verdict.sizes | {job.ref: 0 for job in jobs[MAX_JOBS:] if job.work.is_queued}
            return verdict._replace(is_ready=False, reason="TooManyJobs", message=message, sizes=sizes)
        return verdict

    def last_word(self) -> Verdict | None:
        """If its work has ended, what came of it outlasts the workload."""
        return self._pacing.ending() if self._pacing else None

    def report(self, verdict: Verdict) -> Reviewed:
        """Of the review that has just been, if there was one."""
        site, replicas, self._site, self._replicas = self._site, self._replicas, None, None
        draws = [meter.draw for meter in self._meters.values() if meter.draw]
        return Reviewed(
            self.resource,
            verdict,
            site and site.zone,
            site.intensity if isinstance(site, Site) else None,
            replicas,
            all(draw.is_measured for draw in draws) if draws else None,
            self._memory,
        )

    def _locate(self, workloads: Sequence[Target], now: float) -> Site | NoSite | None:
        self._began = self._began or now
        self._site = site = self._sites.of(self.resource.spec.grid_zone, self._memory.zone, workloads, now)
        self._memory.zone = site.zone or self._memory.zone
        is_early = isinstance(site, NoSite) and site.is_awaited and now < self._began + _PATIENCE_SECONDS
        return None if is_early else site

    def _elapsed(self, now: float) -> float:
        last, self._reviewed = self._reviewed or now, now
        return min(max(now - last, 0), _PATIENCE_SECONDS)

    def _read(self, workloads: Sequence[Target], now: float) -> dict[str, Draw | None]:
        stored = self._memory.draw if self.ref else None
        self._meters = {w.uid: self._meters.get(w.uid) or Meter(self._pod_meters, stored) for w in workloads}
        for workload in workloads:
            self._meters[workload.uid].read(self._sites.pods(workload), now)
        return {uid: meter.draw for uid, meter in self._meters.items()}


def _recall(stored: str | None) -> Memory:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(stored or "{}", type=Memory)
    return Memory()
