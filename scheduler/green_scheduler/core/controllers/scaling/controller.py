"""Reviews the CarbonAwareScalers, a namespace at a time, and asks for the sizes that they recommend.

A review of a namespace finds each scaler's workloads, asks `scaler` for a `Recommendation`, and hands all the
sizes to `targets`, which decides the writes. The modes are in `ceilings`, `deadline`, `pool` and `sleep`.
Sleep goes first, and while it holds a workload no other scaler does.

A namespace is reviewed when one of its scalers or targets changes, when a zone has new data, and at the time
that a recommendation names. In a live cluster it is also reviewed every second, since power and savings drift
without any event, and the waits of `protection` and `targets` run out. That is not needed where
all scalers are in the mode `sleep`, and every write is done.
"""

import heapq
import math
from collections import Counter
from collections.abc import Generator, Iterator
from itertools import count

from green_api.objects import devices
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler, Sleep
from green_api.stored.saving_accounts import Sizes
from green_scheduler.core.cache.faults import cause_of
from green_scheduler.core.controllers.scaling.review import OBSERVING, PAUSED, Recommendation
from green_scheduler.core.controllers.scaling.saving import Scaled
from green_scheduler.core.controllers.scaling.scaler import Scaler
from green_scheduler.core.controllers.scaling.sleep import SleepReview
from green_scheduler.core.controllers.scaling.targets import Targets
from green_scheduler.core.framework.plugin import Controller
from green_scheduler.core.framework.savings import Savings
from green_scheduler.core.model import events
from green_scheduler.core.model.decisions import ASLEEP, Fault
from green_scheduler.core.model.target import WORKLOADS, Ref, Target, jobs_to_start, workloads_of

# With more scalers than this, each is reviewed less often than every second.
_REVIEWS_PER_SECOND = 200
# A pool costs as much as one more scaler for so many Jobs.
_JOBS_PER_REVIEW = 10
# However much changes in a namespace, its reviews are at least this far apart.
_MIN_INTERVAL_SECONDS = 0.1
# A namespace with no scaler is reviewed this rarely, only so that what we remember of its targets expires.
_IDLE_SECONDS = 3600.0


class ScalingController(Controller):
    name = "scaling"

    def setup(self) -> None:
        self._targets = Targets(self.framework.decide, self.cache.gpu_claims)
        self._scalers: dict[str, dict[str, Scaler]] = {}  # By namespace and name.
        self._scaler_count = 0
        self._deleted: list[Scaler] = []  # Their savings are yet to be settled.
        self._has_reviewed = False
        # Until all scalers are known nothing is reviewed, or a target could be given back by mistake.
        self._is_synced, self._is_live = False, True
        # These three are by namespace.
        self._due: dict[str, float] = {}
        self._not_before: dict[str, float] = {}
        self._under_way: dict[str, Iterator[Scaler]] = {}
        self._timers: list[tuple[float, int, str]] = []  # A heap of `_due`, and of times that it once had.
        self._tickets = count()
        self.framework.on(events.ScalingSynced, self._synced)
        self.framework.on(events.ScalerSeen, lambda event: self._scaler_seen(*event))
        self.framework.on(events.TargetSeen, lambda event: self._target_seen(*event))
        self.framework.on(events.ReplicaPowerKnown, lambda event: self._targets.set_power(*event))
        self.framework.on(events.RescaleRefused, lambda event: self._targets.refused(*event))
        self.framework.on(events.IntensityKnown, self._intensity_known)
        self.framework.on(events.Configured, self._configured)
        self.framework.on(events.ClockSet, self._clock_set)
        for kind in (devices.DeviceClass, devices.ResourceClaim, devices.ResourceClaimTemplate):
            self.framework.watch(kind, self._claims_changed)

    def next_wakeup(self) -> float:
        if not (self._is_synced and self.cache.installations.is_main):
            return math.inf
        return -math.inf if self._under_way else self._next_due()

    def step(self, now: float) -> None:
        """Reviews one scaler at most. The namespaces take turns, so that no tenant holds up the others."""
        if self.next_wakeup() > now:
            return
        if self._deleted or not self._has_reviewed:
            self._close_accounts(now)
        if self._next_due() <= now:
            del self._due[namespace := heapq.heappop(self._timers)[2]]
        else:
            namespace = next(iter(self._under_way))
        review = self._under_way.pop(namespace, None) or self._review(namespace, now)
        if next(review, None):
            self._under_way[namespace] = review

    def _close_accounts(self, now: float) -> None:
        """Settles the deleted scalers, and forgets those that went while no scheduler ran."""
        deleted, self._deleted, self._has_reviewed = self._deleted, [], True
        for scaler in deleted:
            scaler.advise(None)
            scaler.settle([], now)
        accounts = self.framework.get(Savings).accounts.scalers
        known = {each.savings.uid for scalers in self._scalers.values() for each in scalers.values()}
        for uid in accounts.keys() - known:
            del accounts[uid]

    # Events.

    def _synced(self, event: events.ScalingSynced) -> None:
        self._is_synced, self._is_live = True, event.is_live
        for scalers in self._scalers.values():
            for scaler in scalers.values():
                for target in self._targets_of(scaler.resource):
                    self._targets.recall(target.ref, scaler.restores_of(target))

    def _scaler_seen(self, key: str, resource: CarbonAwareScaler | None) -> None:
        namespace, _, name = key.partition("/")
        scalers = self._scalers.setdefault(namespace, {})
        before = scalers.pop(name, None)
        self._scaler_count += (resource is not None) - (before is not None)
        self._under_way.pop(namespace, None)
        if before and not (resource and before.resource.metadata.uid == resource.metadata.uid):
            # A standby reviews nothing, and so has nothing to settle.
            self._deleted += [before] * self._has_reviewed
            before = None
        if resource:
            self._targets.recount_gpus(namespace)
            scalers[name] = Scaler(self.framework, resource, before, self._targets.powers)
            for target in self._targets_of(resource):
                self._targets.reset_backoff(target.ref)
        elif not scalers:
            del self._scalers[namespace]
        self._review_soon(namespace)

    def _target_seen(self, ref: Ref, target: Target | None) -> None:
        is_news = self._targets.seen(ref, target)
        known = self._targets.within(ref.namespace).get(ref)
        if is_news and (ref.namespace in self._scalers or (known and _needs_reviews(known))):
            self._review_soon(ref.namespace)

    def _claims_changed(self, key: str, seen: object) -> None:
        """A class has no namespace, and so concerns all. A pod's own claim concerns no Job."""
        if isinstance(seen, devices.ResourceClaim) and seen.metadata.controller:
            return
        for namespace in {key.partition("/")[0]} & self._scalers.keys() if "/" in key else self._scalers:
            if self._targets.recount_gpus(namespace):
                self._review_soon(namespace)

    def _intensity_known(self, event: events.IntensityKnown) -> None:
        for namespace, scalers in self._scalers.items():
            if any(scaler.zone == event.zone for scaler in scalers.values()):
                self._review_soon(namespace)

    def _configured(self, _: events.Configured) -> None:
        """A policy or the pause has changed, so no review that began before may go on."""
        self._targets.retry_refused()
        self._restart_reviews()

    def _clock_set(self, _: events.ClockSet) -> None:
        self._not_before.clear()
        self._restart_reviews()

    def _targets_of(self, resource: CarbonAwareScaler) -> list[Target]:
        """Returns the scaler's workloads, and the autoscalers that drive them."""
        namespace = resource.metadata.namespace
        autoscalers, targets = self._targets.autoscalers(namespace), self._targets.within(namespace)
        own = workloads_of(resource, targets)
        return [*own, *(autoscalers[each.ref] for each in own if each.ref in autoscalers)]

    # When to review.

    def _restart_reviews(self) -> None:
        for namespace in [*self._due, *self._under_way]:
            self._review_soon(namespace)
        self._under_way.clear()

    def _review_soon(self, namespace: str) -> None:
        self._set_due(namespace, self._not_before.get(namespace, -math.inf))

    def _set_due(self, namespace: str, time: float) -> None:
        if self._due.get(namespace) != time:
            self._due[namespace] = time
            heapq.heappush(self._timers, (time, next(self._tickets), namespace))

    def _next_due(self) -> float:
        while self._timers and self._due.get(self._timers[0][2]) != self._timers[0][0]:
            heapq.heappop(self._timers)
        return self._timers[0][0] if self._timers else math.inf

    # A review.

    def _review(self, namespace: str, now: float) -> Iterator[Scaler]:
        """Reviews a namespace. It yields after each piece of work, so that pods are bound in between."""
        scalers, targets = [*self._scalers.get(namespace, {}).values()], dict(self._targets.within(namespace))
        not_before, poll_at = now, math.inf
        if self._is_live:
            load = sum(1 if scaler.ref else 1 + len(targets) / _JOBS_PER_REVIEW for scaler in scalers)
            not_before += max(load / _REVIEWS_PER_SECOND, _MIN_INTERVAL_SECONDS)
            poll_at = math.floor(now) + 1.0 + self._scaler_count // _REVIEWS_PER_SECOND
        self._not_before[namespace] = not_before

        sizes, to_start, due = yield from self._review_scalers(namespace, scalers, targets, now)
        is_settled = self._targets.reconcile(targets.values(), sizes, to_start, now)
        only_sleeps = all(scaler.resource.spec.sleep for scaler in scalers)
        # A target that changed during this review may have had its own turn taken up by it.
        if not (only_sleeps and is_settled and targets == self._targets.within(namespace)):
            due = min(due, poll_at)
        if scalers or not is_settled:
            due = max(due, not_before)
        elif any(map(_needs_reviews, targets.values())):
            due = now + _IDLE_SECONDS
        else:
            del self._not_before[namespace]
            return
        self._set_due(namespace, min(self._due.get(namespace, math.inf), due))

    def _review_scalers(
        self, namespace: str, scalers: list[Scaler], targets: dict[Ref, Target], now: float
    ) -> Generator[Scaler, None, tuple[dict[Ref, int], set[Ref], float]]:
        """Reports on each scaler. Returns their sizes, the Jobs to start, and when to review them again."""
        autoscalers = self._targets.autoscalers(namespace)
        workloads: dict[Scaler, list[Target]] = {}
        for scaler in scalers:
            workloads[scaler] = workloads_of(scaler.resource, targets)
            if not scaler.ref:
                yield scaler
        sleeping = {scaler: spec for scaler in scalers if (spec := scaler.resource.spec.sleep)}
        others = {scaler: own for scaler, own in workloads.items() if scaler not in sleeping}
        counts = Counter(each.ref for own in others.values() for each in own)
        contested = {ref for ref, scaler_count in counts.items() if scaler_count > 1}

        sizes, to_start, due = dict[Ref, int](), set[Ref](), math.inf
        sleep = SleepReview(self.cache, self._targets, targets.values(), workloads, now) if sleeping else None
        for scaler in (*sleeping, *others):
            own, wanted = workloads[scaler], None
            resized = [autoscalers.get(each.ref, each) for each in own]
            if sleep and scaler in sleeping:
                wanted = yield from self._recommend_sleep(sleep, scaler, sleeping[scaler])
            elif sleep and own and (keeper := sleep.asleep.get(own[0].ref)):
                wanted = Recommendation(True, ASLEEP, f"The scaler {keeper} keeps {own[0].ref} asleep.", {})
            wanted = wanted or self._recommend(scaler, others, resized, contested, now)
            with self.framework.faults.contained("scaling", scaler.resource.metadata.key):
                scaler.advise(wanted)
                scaler.settle(self._scaled(scaler, own, autoscalers, sleep, wanted), now)
            if wanted:
                sizes |= wanted.sizes
                to_start.update(job.ref for job in jobs_to_start(scaler.resource, own))
                due = min(due, wanted.review_at)
                self.framework.decide(scaler.report(wanted))
            else:
                sizes |= {each.ref: each.size for each in resized if each.marks.sizes == (each.size,)}
            yield scaler
        return sizes, to_start, due

    def _scaled(
        self,
        scaler: Scaler,
        workloads: list[Target],
        autoscalers: dict[Ref, Target],
        sleep: SleepReview | None,
        wanted: Recommendation | None,
    ) -> list[Scaled]:
        """Says what the scaler does to each workload. What sleep saves, no other scaler claims."""
        policies, found = self.cache.policies, []
        for each in workloads:
            is_observed = policies.observes(each.ref.namespace, each.pod_labels) and not policies.is_paused
            if sleep and scaler.resource.spec.sleep:
                found.append(sleep.scaled(each, autoscalers.get(each.ref), is_observed))
            elif sleep and each.ref in (sleep.would_sleep if is_observed else sleep.asleep):
                found.append(Scaled(each, Sizes(is_observed=is_observed)))
            else:
                target = autoscalers.get(each.ref, each)
                would_be = wanted.would_be.get(target.ref) if wanted else None
                found.append(scaler.scaled(each, target, would_be, is_observed))
        return found

    def _recommend_sleep(
        self, review: SleepReview, scaler: Scaler, spec: Sleep
    ) -> Generator[Scaler, None, Recommendation]:
        try:
            return (yield from review.recommend(scaler, spec))
        except Exception as error:
            return self._failed(scaler, error)

    def _failed(self, scaler: Scaler, error: Exception) -> Recommendation:
        """One tenant's numbers must not stop the other scalers."""
        self.framework.decide(Fault("scaling", scaler.resource.metadata.key, error))
        return Recommendation.unready("SchedulerError", f"The scheduler failed on it ({cause_of(error)})")

    def _recommend(
        self,
        scaler: Scaler,
        workloads: dict[Scaler, list[Target]],
        targets: list[Target],
        contested: set[Ref],
        now: float,
    ) -> Recommendation | None:
        """Returns what the scaler wants, unless Observe, a pause, a rival or a failed write is in its way."""
        own, metadata, policies = workloads[scaler], scaler.resource.metadata, self.cache.policies
        pod_labels = [each.pod_labels for each in own] or [{}]
        is_observed = any(policies.observes(metadata.namespace, labels) for labels in pod_labels)
        refs = [each.ref for each in targets]
        obstacles = {ref: why for ref in refs if (why := self._targets.obstacle(ref, now, is_observed))}
        fixed = {ref for ref in refs if is_observed or ref in contested or ref in obstacles}
        try:
            # This runs under Observe and a pause too, so that a plan keeps track of the work that is done.
            wanted = self._ask(scaler, own, targets, fixed, now)
            if wanted and scaler.ref and own and not is_observed:
                wanted = scaler.protect(wanted, own[0], targets[0], now)
        except Exception as error:
            wanted = self._failed(scaler, error)
        if is_observed:  # Giving back needs no grid data, so it does not wait for the zone's first answer.
            wanted = PAUSED if policies.is_paused else _observed(wanted)
        if wanted is None:
            return None
        disputed = {each.ref: ref for each, ref in zip(own, refs, strict=True) if each.ref in contested}
        if disputed and not is_observed:
            ref = next(iter(disputed))
            rivals = [rival for rival, theirs in workloads.items() if any(each.ref == ref for each in theirs)]
            listed = ", ".join(sorted(rival.resource.metadata.name for rival in rivals[:5]))
            released = set(disputed.values())
            sizes = {each: size for each, size in wanted.sizes.items() if each not in released}
            message = f"The scalers {listed} all claim {ref}, so none of them scales it."
            return Recommendation(False, "Conflict", message, sizes)
        if obstacles:
            reason, message = next(iter(obstacles.values()))
            return wanted._replace(is_ready=False, reason=reason, message=message, next_change=None)
        return wanted

    def _ask(
        self, scaler: Scaler, workloads: list[Target], targets: list[Target], fixed: set[Ref], now: float
    ) -> Recommendation | None:
        scaler.prepare()
        if (ref := scaler.ref) is None:
            return scaler.review_pool(workloads, fixed, now)
        if ref.kind not in (*WORKLOADS, *self.cache.policies.scalable_kinds):
            where = f"limits.scalableKinds of the CarbonPolicy {self.cache.policies.cluster_key}"
            return Recommendation.unready("KindNotAllowed", f"{ref.kind} is not in {where}")
        if not workloads:
            why = "" if ref.kind in WORKLOADS else " with a scale subresource that the scheduler may read"
            missing = f"There is no {ref} in this namespace{why}"
            return scaler.finished() or Recommendation.unready("TargetNotFound", missing)
        return scaler.review(workloads[0], targets[0], now)


def _observed(enforced: Recommendation | None) -> Recommendation:
    """Says what Enforce would do. A fault keeps its reason, since finding faults is what Observe is for."""
    message = OBSERVING.message
    if enforced and not enforced.is_ready:
        return Recommendation(False, enforced.reason, f"{message} Under Enforce: {enforced.message}", {})
    if enforced and len(enforced.sizes) == 1:
        [(ref, size)] = enforced.sizes.items()
        message += f" It would set {ref} to {size}."
    return OBSERVING._replace(message=message, would_be=enforced.sizes if enforced else {})


def _needs_reviews(target: Target) -> bool:
    """Whether the target bears anything of ours, which must be undone even if no scaler is left."""
    return bool(target.restores) or not target.is_at(None)
