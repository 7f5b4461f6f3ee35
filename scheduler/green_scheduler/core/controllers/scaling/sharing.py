"""Drives the live Jobs of a pool by their shares."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct, field

from green_api.resources.carbon_aware_scaler import CarbonAwareScalerSpec
from green_api.resources.scaler_modes import Pool
from green_api.times import parse_duration
from green_scheduler.core.controllers.scaling import pool
from green_scheduler.core.controllers.scaling.meter import Draw
from green_scheduler.core.controllers.scaling.saving import Shifted
from green_scheduler.core.controllers.scaling.sites import NoSite, Site
from green_scheduler.core.controllers.scaling.standing import Member
from green_scheduler.core.controllers.scaling.verdict import Verdict
from green_scheduler.core.model import selectors
from green_scheduler.core.model.target import JOB, Ref, Target

MAX_JOBS = 500
# A Job's pods start before we can stop them. One this young has no work to lose, so it queues.
_NEWBORN_SECONDS = 10.0


class Shared(Struct, omit_defaults=True):
    """This is stored."""

    memory: pool.Memory | None = None
    shifted: Shifted = field(default_factory=Shifted)


def jobs_of(stated: Pool, targets: Iterable[Target]) -> list[Target]:
    """The Jobs that belong to a pool, the oldest first."""
    selector = selectors.label_selector(stated.job_selector)

    def belongs(job: Target) -> bool:
        is_ours = job.ref.kind == JOB and not job.work.has_ended and not job.is_kueues
        is_willing = job.owners > 0 and (job.work.is_queued or not job.is_paused)
        is_named = selectors.matches(selector, job.labels) if selector else job.work.gpus > 0
        return is_ours and is_willing and is_named

    return sorted(filter(belongs, targets), key=lambda job: (job.created, job.ref))


class Sharing:
    def __init__(self, spec: CarbonAwareScalerSpec, stated: Pool, state: Shared) -> None:
        self._spec = spec
        self._pool = pool.Pool(stated.gpus, max(parse_duration(stated.quantum), 1))
        self._state = state
        self._given: dict[str, int] = {}  # by UID, which a Job shows only a moment later

    def review(
        self,
        jobs: Sequence[Target],
        fixed: Collection[Ref],
        draws: Mapping[str, Draw | None],
        site: Site | NoSite,
        now: float,
        elapsed: float,
    ) -> Verdict:
        """`fixed` are those that we cannot move."""
        members = [self._member(job, job.ref in fixed, draws[job.uid], now) for job in jobs]
        series = site.series if isinstance(site, Site) else None
        shares = pool.share(self._pool, members, series, now, self._state.memory)
        self._state.memory, self._given = shares.memory, shares.replicas
        saving = None
        if isinstance(site, Site):
            watts = sum(each.watts or 0 for each in members)
            self._state.shifted.add(watts, site.intensity, elapsed if watts else 0)
            saving = self._state.shifted.saving(site.grams(1, 1))
        sizes = {job.ref: _parallelism(job, shares.replicas[job.uid]) for job in jobs}
        if any(sizes[job.ref] < job.size for job in jobs if job.ref not in fixed):
            sizes = {job.ref: min(sizes[job.ref], job.size) for job in jobs}  # GPUs are freed first
        running = [each for each in members if shares.replicas[each.name]]
        gpus = sum(shares.replicas[each.name] * each.gpus_per_pod for each in running)
        message = f"{len(running)} of {len(jobs)} Jobs run, on {gpus} of {self._pool.gpus} GPUs."
        reason, complaint = (
            "Sharing",
            next((f"{job.ref}: {c}." for job in jobs if (c := job.work.complaint)), ""),
        )
        if oversized := next((job for job in jobs if job.uid in shares.oversized), None):
            reason, complaint = "JobTooLarge", f"{oversized.ref} can never fit, so it is not held back."
        elif isinstance(site, NoSite) and jobs:
            reason, complaint = site.reason, f"{site.message}. Meanwhile the order ignores carbon."
        turn = (shares.review_at, None) if len(running) < len(jobs) else None
        verdict = Verdict(reason == "Sharing", reason, f"{message} {complaint}".strip(), sizes, turn)
        return verdict._replace(saving=saving, review_at=shares.review_at)

    def _member(self, job: Target, is_fixed: bool, draw: Draw | None, now: float) -> Member:
        spec, work = self._spec, job.work
        gpus = work.gpus or 1  # it may get its GPU by a claim, which says no number
        size = largest = min(job.owners, work.pods_left or job.owners)
        if is_elastic := work.checkpoints and not is_fixed:
            limits = [limit for limit in (spec.max_replicas, work.pods_left) if limit]
            size = min([max(size, spec.min_replicas or 0), *limits])
            largest = max(min([self._pool.gpus // gpus, *limits]), size)
        is_newborn = not job.record.is_labelled and now < job.created + _NEWBORN_SECONDS
        given = job.size if is_fixed else self._given.get(job.uid, 0 if is_newborn else job.size)
        replicas = min(max(given, size), largest) if given else 0
        watts = draw.watts * replicas if draw else None
        return Member(job.uid, job.created, replicas, size, largest, gpus, is_elastic, work.progress, watts)


def _parallelism(job: Target, pods: int) -> int:
    """A Job with few pods left runs no more than those, so it need not be shrunk."""
    return max(pods, job.owners) if pods == job.work.pods_left and pods else pods
