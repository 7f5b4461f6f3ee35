"""Reviews the scalers, a namespace at a time: when something there changes, and every second."""

import math
from collections import Counter
from collections.abc import Collection, Mapping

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
# However much changes in a namespace, it rests this long between reviews.
_REST_SECONDS = 0.1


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
        self._next = math.inf
        self._is_on = False

    def begin(self) -> None:
        """All scalers and targets have been shown."""
        self._is_on = True

    def scaler_seen(self, key: str, resource: CarbonAwareScaler | None) -> None:
        namespace, _, name = key.partition("/")
        scalers = self._scalers.setdefault(namespace, {})
        before = scalers.pop(name, None)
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
        return self._next if self._is_on else math.inf

    def step(self, now: float) -> None:
        if self.next_wakeup() <= now:
            namespace = min(self._due, key=self._due.__getitem__)
            del self._due[namespace]
            self._rested.pop(namespace, None)
            if (due := self._review(namespace, now)) < math.inf:
                self._rested[namespace] = now + _REST_SECONDS
                self._due[namespace] = max(due, now + _REST_SECONDS)
            self._next = min(self._due.values(), default=math.inf)

    def clock_set(self) -> None:
        self._rested.clear()
        for namespace in self._due:
            self._hurry(namespace)

    def _hurry(self, namespace: str) -> None:
        self._due[namespace] = due = self._rested.get(namespace, -math.inf)
        self._next = min(self._next, due)

    def _review(self, namespace: str, now: float) -> float:
        """Returns when it is next due."""
        scalers, targets = self._scalers.get(namespace, {}).values(), self.targets.within(namespace)
        claims = {scaler: scaler.claims(targets) for scaler in scalers}
        counts = Counter(target.ref for claimed in claims.values() for target in claimed)
        contested = {ref for ref, count in counts.items() if count > 1}
        driven, sizes = self.targets.autoscalers(namespace), dict[Ref, int]()
        due = math.floor(now) + 1.0 + sum(map(len, self._scalers.values())) // _REVIEWS_PER_SECOND
        for scaler, claimed in claims.items():
            moved = [driven.get(each.ref, each) for each in claimed]
            try:
                verdict = self._judge(scaler, claimed, moved, contested, now)
            except Exception as error:  # one tenant's numbers must not stop the scheduler
                verdict = Verdict.unready(
                    "SchedulerError", f"The scheduler failed on this scaler ({error!r})"
                )
            if verdict is None:
                sizes |= {each.ref: size for each in moved if (size := each.recorded[1]) is not None}
                continue
            if rival := next((each.ref for each in claimed if each.ref in contested), None):
                verdict = _in_conflict(verdict, rival, claims)
            elif setback := next(filter(None, (self.targets.setback(each.ref, now) for each in moved)), None):
                verdict = verdict._replace(
                    is_ready=False, reason=setback[0], message=setback[1], next_change=None
                )
            sizes |= {ref: size for ref, size in verdict.sizes.items() if ref not in contested}
            due = min(due, verdict.review_at)
            self._decisions.append(scaler.report(verdict))
        self.targets.hold(namespace, sizes, now)
        return due if scalers or any(each.is_marked for each in targets.values()) else math.inf

    def _judge(
        self,
        scaler: Scaler,
        claimed: list[Target],
        moved: list[Target],
        contested: Collection[Ref],
        now: float,
    ) -> Verdict | None:
        if (ref := scaler.ref) is None:
            fixed = {job.ref for job in claimed if job.ref in contested or self.targets.setback(job.ref, now)}
            return scaler.review_pool(claimed, fixed, now)
        if ref.kind not in (*WORKLOADS, *self._policies.scalable_kinds):
            where = f"limits.scalableKinds of the CarbonPolicy {self._policies.cluster_key}"
            return Verdict.unready("KindNotAllowed", f"{ref.kind} is not in {where}")
        if not claimed:
            why = "" if ref.kind in WORKLOADS else " with a scale subresource that the scheduler may read"
            missing = f"There is no {ref} in this namespace{why}"
            return scaler.last_word() or Verdict.unready("TargetNotFound", missing)
        return scaler.review(claimed[0], moved[0], now)


def _in_conflict(verdict: Verdict, ref: Ref, claims: Mapping[Scaler, list[Target]]) -> Verdict:
    rivals = (scaler for scaler, claimed in claims.items() if any(each.ref == ref for each in claimed))
    names = ", ".join(sorted(scaler.resource.metadata.name for scaler in rivals)[:5])
    message = f"The scalers {names} all claim {ref}, so none of them scales it."
    return Verdict(False, "Conflict", message, verdict.sizes)
