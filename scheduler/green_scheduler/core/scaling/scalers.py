"""Reviews the scalers, a namespace at a time: when something there changes, and every second."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_scheduler.core.accounting.accountant import Accountant
from green_scheduler.core.decisions import Decision
from green_scheduler.core.policy.settings import Policies
from green_scheduler.core.scaling.scaler import Scaler
from green_scheduler.core.scaling.sites import Sites
from green_scheduler.core.scaling.target import WORKLOADS, Ref, Target
from green_scheduler.core.scaling.targets import Targets
from green_scheduler.core.scaling.verdict import Verdict

# With more scalers than this, they are reviewed more rarely.
_REVIEWS_PER_SECOND = 200
# A pool costs as much as one more scaler for so many Jobs.
_JOBS_PER_REVIEW = 10
# However much changes in a namespace, it rests at least this long between reviews.
_REST_SECONDS = 0.1

_Claims = dict[Scaler, list[Target]]


class Scalers:
    """It does nothing before `begin`, lest a target go back to its owner because its scaler is unseen."""

    def __init__(
        self, sites: Sites, accountant: Accountant, policies: Policies, decisions: list[Decision]
    ) -> None:
        self.targets = Targets(decisions)
        self._sites = sites
        self._accountant = accountant
        self._policies = policies
        self._decisions = decisions
        self._scalers: dict[str, dict[str, Scaler]] = {}  # by namespace and name
        self._due: dict[str, float] = {}  # by namespace
        self._rested: dict[str, float] = {}
        self._reviews: dict[str, Iterator[Scaler]] = {}  # those under way
        self._next = math.inf
        self._is_on = False

    def begin(self) -> None:
        """All scalers and targets have been shown."""
        self._is_on = True

    def scaler_seen(self, key: str, resource: CarbonAwareScaler | None) -> None:
        namespace, _, name = key.partition("/")
        scalers = self._scalers.setdefault(namespace, {})
        before = scalers.pop(name, None)
        self._reviews.pop(namespace, None)
        if resource:
            before = before if before and before.resource.metadata.uid == resource.metadata.uid else None
            scaler = scalers[name] = Scaler(resource, before, self._sites, self._accountant)
            driven = self.targets.autoscalers(namespace)
            claims = scaler.claims(self.targets.within(namespace))
            self.targets.forgive(driven.get(each.ref, each).ref for each in claims)
        elif not scalers:
            del self._scalers[namespace]
        self._hurry(namespace)

    def target_seen(self, ref: Ref, target: Target | None) -> None:
        if self.targets.seen(ref, target) and (
            ref.namespace in self._scalers or (target and target.is_marked)
        ):
            self._hurry(ref.namespace)

    def next_wakeup(self) -> float:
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
        counts = Counter[Ref]()
        for scaler in scalers:
            claims[scaler] = scaler.claims(targets)
            counts.update(target.ref for target in claims[scaler])
            if not scaler.ref:
                yield scaler
        contested = {ref for ref, count in counts.items() if count > 1}
        for scaler, claimed in claims.items():
            moved = [driven.get(each.ref, each) for each in claimed]
            if verdict := self._verdict(scaler, claims, moved, contested, now):
                sizes |= verdict.sizes
                due = min(due, verdict.review_at)
                self._decisions.append(scaler.report(verdict))
            else:
                sizes |= {each.ref: size for each in moved if (size := each.recorded[1]) is not None}
            yield scaler
        self.targets.hold(targets.values(), sizes, now)
        if scalers or any(each.is_marked for each in targets.values()):
            self._due[namespace] = min(self._due.get(namespace, math.inf), max(due, rested))
        else:
            del self._rested[namespace]

    def _verdict(
        self, scaler: Scaler, claims: _Claims, moved: list[Target], contested: set[Ref], now: float
    ) -> Verdict | None:
        """What the scaler wants, unless something stands in its way."""
        claimed = claims[scaler]
        setbacks = {each.ref: why for each in moved if (why := self.targets.setback(each.ref, now))}
        is_observed = any(self._policies.observes(each.ref.namespace, each.pod_labels) for each in claimed)
        fixed = {each.ref for each in moved if is_observed or each.ref in contested or each.ref in setbacks}
        try:
            verdict = self._judge(scaler, claimed, moved, fixed, now)
        except Exception as error:  # one tenant's numbers must not stop the scheduler
            return Verdict.unready("SchedulerError", f"The scheduler failed on this scaler ({error!r})")
        if verdict is None:
            return None
        if disputed := [pair for pair in zip(claimed, moved, strict=True) if pair[0].ref in contested]:
            rivals = (each for each in claims if any(t.ref == disputed[0][0].ref for t in claims[each]))
            verdict = verdict.in_conflict(
                [each.resource.metadata.name for each in islice(rivals, 5)], disputed
            )
        elif setbacks:
            reason, message = next(iter(setbacks.values()))
            verdict = verdict._replace(is_ready=False, reason=reason, message=message, next_change=None)
        return verdict.observed() if is_observed else verdict

    def _judge(
        self, scaler: Scaler, claimed: list[Target], moved: list[Target], fixed: set[Ref], now: float
    ) -> Verdict | None:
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
