"""Reviews the scalers, a namespace at a time: when something there changes, and every second."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice

from green_api.objects.others import PodDisruptionBudget
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_scheduler.core.cache.faults import cause_of
from green_scheduler.core.controllers.scaling.scaler import Scaler, claimed_by, queued_for
from green_scheduler.core.controllers.scaling.serving import DependentsIndex
from green_scheduler.core.controllers.scaling.sites import Sites
from green_scheduler.core.controllers.scaling.targets import Targets
from green_scheduler.core.controllers.scaling.verdict import Verdict
from green_scheduler.core.framework.framework import Framework
from green_scheduler.core.framework.plugin import Controller, PodMeter
from green_scheduler.core.model import events
from green_scheduler.core.model.decisions import Fault
from green_scheduler.core.model.target import WORKLOADS, Ref, Target

# With more scalers than this, they are reviewed more rarely.
_REVIEWS_PER_SECOND = 200
# A pool costs as much as one more scaler for so many Jobs.
_JOBS_PER_REVIEW = 10
# However much changes in a namespace, it rests at least this long between reviews.
_REST_SECONDS = 0.1
# A namespace with no scaler is reviewed this rarely, only so that what we remember of its targets expires.
_IDLE_SECONDS = 3600.0

_Claims = dict[Scaler, list[Target]]


class Scalers(Controller):
    """It does nothing before `begin`, lest a target go back to its owner because its scaler is unseen."""

    name = "scaling"

    def __init__(self, framework: Framework) -> None:
        super().__init__(framework)
        self.targets = Targets(framework.decide)
        self._dependents = DependentsIndex(self.cluster, self.cache.services)
        self._sites = Sites(self.cache.pod_counts, self.energy.zones)
        self._policies = self.cache.policies
        self._decide = framework.decide
        framework.on(events.ScalerSeen, lambda event: self.scaler_seen(*event))
        framework.on(events.TargetSeen, lambda event: self.target_seen(*event))
        framework.on(events.ScalingSynced, lambda _: self.begin())
        framework.on(events.RescaleRefused, lambda event: self.targets.refused(*event))
        framework.on(events.Configured, lambda _: self.configured())
        framework.on(events.ClockSet, lambda _: self.clock_set())
        framework.watch(PodDisruptionBudget, self._dependents.set_budget)
        self._scalers: dict[str, dict[str, Scaler]] = {}  # by namespace and name
        self._due: dict[str, float] = {}  # by namespace
        self._rested: dict[str, float] = {}
        self._reviews: dict[str, Iterator[Scaler]] = {}  # those under way
        self._next = math.inf
        self._is_on = False

    def begin(self) -> None:
        """All scalers and targets have been shown."""
        self._is_on = True
        for scalers in self._scalers.values():
            for scaler in scalers.values():
                for target in self._moved_by(scaler.resource):
                    self.targets.recall(target.ref, scaler.restores_of(target))

    def scaler_seen(self, key: str, resource: CarbonAwareScaler | None) -> None:
        namespace, _, name = key.partition("/")
        scalers = self._scalers.setdefault(namespace, {})
        before = scalers.pop(name, None)
        self._reviews.pop(namespace, None)
        if resource:
            before = before if before and before.resource.metadata.uid == resource.metadata.uid else None
            scalers[name] = Scaler(resource, before, self._sites, self.framework.all(PodMeter))
            self.targets.forgive(target.ref for target in self._moved_by(resource))
        elif not scalers:
            del self._scalers[namespace]
        self._hurry(namespace)

    def target_seen(self, ref: Ref, target: Target | None) -> None:
        is_news = self.targets.seen(ref, target)
        known = self.targets.within(ref.namespace).get(ref)
        if is_news and (ref.namespace in self._scalers or (known and _concerns_us(known))):
            self._hurry(ref.namespace)

    def configured(self) -> None:
        """The policies or the pause have changed, so no review that is under way may finish by the old."""
        self.targets.retry()
        self._restart_reviews()

    def next_wakeup(self) -> float:
        if not self.cache.installations.is_main:
            return math.inf
        return -math.inf if self._reviews else self._next if self._is_on else math.inf

    def step(self, now: float) -> None:
        """One scaler at most, and the namespaces in turn, so that no tenant holds up the rest."""
        if self.next_wakeup() > now:
            return
        if self._next <= now:
            del self._due[namespace := min(self._due, key=self._due.__getitem__)]
        else:
            namespace = next(iter(self._reviews))
        review = self._reviews.pop(namespace, None) or self._review(namespace, now)
        if next(review, None):
            self._reviews[namespace] = review
        self._next = min(self._due.values(), default=math.inf)

    def clock_set(self) -> None:
        self._rested.clear()
        self._restart_reviews()

    def _moved_by(self, resource: CarbonAwareScaler) -> list[Target]:
        """Its workloads, or the autoscalers that drive them."""
        namespace = resource.metadata.namespace
        driven = self.targets.autoscalers(namespace)
        return [driven.get(each.ref, each) for each in claimed_by(resource, self.targets.within(namespace))]

    def _restart_reviews(self) -> None:
        for namespace in [*self._due, *self._reviews]:
            self._hurry(namespace)
        self._reviews.clear()

    def _hurry(self, namespace: str) -> None:
        self._due[namespace] = due = self._rested.get(namespace, -math.inf)
        self._next = min(self._next, due)

    def _review(self, namespace: str, now: float) -> Iterator[Scaler]:
        """It pauses after each scaler that it yields."""
        scalers, targets = [*self._scalers.get(namespace, {}).values()], dict(self.targets.within(namespace))
        driven, sizes, claims = self.targets.autoscalers(namespace), dict[Ref, int](), _Claims()
        load = sum(1 if scaler.ref else 1 + len(targets) / _JOBS_PER_REVIEW for scaler in scalers)
        self._rested[namespace] = rested = now + max(load / _REVIEWS_PER_SECOND, _REST_SECONDS)
        due = math.floor(now) + 1.0 + sum(map(len, self._scalers.values())) // _REVIEWS_PER_SECOND
        counts, queued = Counter[Ref](), set[Ref]()
        for scaler in scalers:
            claims[scaler] = claimed_by(scaler.resource, targets)
            counts.update(target.ref for target in claims[scaler])
            if not scaler.ref:
                yield scaler
        contested = {ref for ref, count in counts.items() if count > 1}
        for scaler, claimed in claims.items():
            moved = [driven.get(each.ref, each) for each in claimed]
            if verdict := self._verdict(scaler, claims, moved, contested, now):
                sizes |= verdict.sizes
                queued.update(job.ref for job in queued_for(scaler.resource, claimed))
                due = min(due, verdict.review_at)
                self._decide(scaler.report(verdict))
            else:
                sizes |= {each.ref: each.size for each in moved if each.record.sizes == (each.size,)}
            yield scaler
        is_settled = self.targets.hold(targets.values(), sizes, queued, now)
        if scalers or not is_settled:
            due = max(due, rested)
        elif any(map(_concerns_us, targets.values())):
            due = now + _IDLE_SECONDS
        else:
            del self._rested[namespace]
            return
        self._due[namespace] = min(self._due.get(namespace, math.inf), due)

    def _verdict(
        self, scaler: Scaler, claims: _Claims, moved: list[Target], contested: set[Ref], now: float
    ) -> Verdict | None:
        """What the scaler wants, unless something stands in its way."""
        claimed, namespace = claims[scaler], scaler.resource.metadata.namespace
        pod_labels = [each.pod_labels for each in claimed] or [{}]
        is_observed = any(self._policies.observes(namespace, labels) for labels in pod_labels)
        # While all is given back there is no quarrel to back off from, but a refusal still matters.
        setback = self.targets.refusal if is_observed else partial(self.targets.setback, now=now)
        setbacks = {each.ref: why for each in moved if (why := setback(each.ref))}
        fixed = {each.ref for each in moved if is_observed or each.ref in contested or each.ref in setbacks}
        try:
            # This runs under Observe and a pause too, so that a plan keeps track of the work that is done.
            verdict = self._judge(scaler, claimed, moved, fixed, now)
            if verdict and scaler.ref and claimed and not is_observed:
                verdict = scaler.protect(verdict, claimed[0], moved[0], self._dependents, now)
        except Exception as error:  # one tenant's numbers must not stop the scheduler
            self._decide(Fault("scaling", scaler.resource.metadata.key, error))
            verdict = Verdict.unready("SchedulerError", f"The scheduler failed on it ({cause_of(error)})")
        if is_observed:
            # Giving back needs no grid data, so it does not wait for the zone's first answer.
            verdict = Verdict.paused() if self._policies.is_paused else Verdict.observed(verdict)
        if verdict is None:
            return None
        disputed = [pair for pair in zip(claimed, moved, strict=True) if pair[0].ref in contested]
        if disputed and not is_observed:
            rivals = (each for each in claims if any(t.ref == disputed[0][0].ref for t in claims[each]))
            return verdict.in_conflict([each.resource.metadata.name for each in islice(rivals, 5)], disputed)
        if setbacks:
            reason, message = next(iter(setbacks.values()))
            return verdict._replace(is_ready=False, reason=reason, message=message, next_change=None)
        return verdict

    def _judge(
        self, scaler: Scaler, claimed: list[Target], moved: list[Target], fixed: set[Ref], now: float
    ) -> Verdict | None:
        scaler.prepare()
        if (ref := scaler.ref) is None:
            return scaler.review_pool(claimed, fixed, now)
        if ref.kind not in (*WORKLOADS, *self._policies.scalable_kinds):
            where = f"limits.scalableKinds of the CarbonPolicy {self._policies.cluster_key}"
            return Verdict.unready("KindNotAllowed", f"{ref.kind} is not in {where}")
        if not claimed:
            why = "" if ref.kind in WORKLOADS else " with a scale subresource that the scheduler may read"
            missing = f"There is no {ref} in this namespace{why}"
            return scaler.last_word() or Verdict.unready("TargetNotFound", missing)
        return scaler.review(claimed[0], moved[0], now)


def _concerns_us(target: Target) -> bool:
    """Whether it needs reviews even if its namespace has no scaler."""
    return bool(target.restores) or not target.stands_at(None)
