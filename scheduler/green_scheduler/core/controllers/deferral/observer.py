"""Explains the pods of other schedulers that we do not hold. There are two kinds.

Under Observe, we record when and where we would have started each pod, and do none of it.

In a namespace that has opted in to the webhook, we tell each pod that got no gate why. The webhook cannot,
since it answers before the pod exists. The leader sees the pod a moment later, and checks it again.
"""

from collections.abc import Hashable
from copy import copy

import numpy as np

from green_api import names
from green_api.objects.others import Namespace
from green_scheduler.core.controllers.deferral.eligibility import (
    EligibilityRules,
    before_admission,
    request_for,
    run_key,
)
from green_scheduler.core.controllers.deferral.planner import Planner
from green_scheduler.core.controllers.deferral.rechecks import RecheckQueue
from green_scheduler.core.framework.framework import Framework
from green_scheduler.core.framework.kueue import KueueRuns
from green_scheduler.core.framework.savings import Savings
from green_scheduler.core.model.decisions import Bound, Observed, Timing, Ungate, Warn
from green_scheduler.core.model.deferral import DeferralRequest, Window
from green_scheduler.core.model.owner import KUEUE_GATE, Chain
from green_scheduler.core.model.pod import NOWHERE, Pod
from green_scheduler.core.model.reasons import NotDeferred, Reason
from green_scheduler.core.model.requests import CPU
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.scheduling.placer import Placer

_MAX_RUNS = 4096


class Observer:
    def __init__(self, framework: Framework, planner: Planner) -> None:
        self.rechecks = RecheckQueue(framework)
        self._framework = framework
        self._policies, self._cluster = framework.cache.policies, framework.cache.cluster
        self._rules, self._placer = framework.get(EligibilityRules), framework.get(Placer)
        self._planner, self._kueue = planner, framework.all(KueueRuns)
        self._opted_in: set[str] = set()  # the namespaces that the webhook serves
        self._unobserved: dict[Pod, None] = {}  # the pods without a node, which a new policy may yet select
        self._timings: dict[Hashable, Timing] = {}  # by run
        # A bound pod forgets what it asked of its node, so these keep a copy of each pod as it arrived.
        self._to_observe: dict[Pod, Pod] = {}
        self._to_explain: dict[Pod, tuple[Pod, bool]] = {}  # with whether its owner had started by then
        self._savings, self._capacity = framework.get(Savings), framework.cache.capacity
        # The running pods that we would have put elsewhere, with that row and their millicores. They take up
        # room there, or a trial would promise the best node to every pod.
        self._moved: dict[Pod, tuple[int, int]] = {}
        self._taken = self._cluster.table.column(np.int64)
        framework.watch(Namespace, self._namespace_seen)

    def pod_arrived(self, pod: Pod) -> None:
        if pod.belongs_to_node:
            return
        if not pod.bound:
            self._unobserved[pod] = None
        self._consider(pod)
        if KUEUE_GATE not in pod.gates:
            self.pod_admitted(pod)

    def pod_admitted(self, pod: Pod) -> None:
        """The pod has arrived, and does not wait for Kueue, or no longer."""
        # A pod with a planned start has had our gate, before a restart.
        if not (pod.has_our_gate or pod.planned_start) and (
            pod.namespace in self._opted_in or self.inherited(pod)
        ):
            self._to_explain[pod] = copy(pod), self._rules.owner_has_started(pod)
            self.rechecks.add([pod])

    def inherited(self, pod: Pod) -> Timing | None:
        """When the pod's run started and why then, if it was planned as a KueueWorkload."""
        for each in self._kueue:
            if wait := each.wait_of(pod.namespace, pod.uid, pod.owner, pod.kueue_workload):
                return wait.timing
        return None

    def pod_bound(self, pod: Pod) -> None:
        self._unobserved.pop(pod, None)

    def pod_gone(self, pod: Pod) -> None:
        self._unobserved.pop(pod, None)
        self._to_observe.pop(pod, None)
        self._to_explain.pop(pod, None)
        self.rechecks.discard(pod)
        if moved := self._moved.pop(pod, None):
            self._taken.values[moved[0]] -= moved[1]
        if not pod.bound:
            self._savings.accounts.pods.pop(pod.uid, None)

    def policies_changed(self) -> None:
        self._timings.clear()
        for pod in self._unobserved:
            self._consider(pod)

    def step(self, now: float) -> None:
        for pod, chain in self.rechecks.take(now):
            self.rechecks.discard(pod)
            to_observe, to_explain = self._to_observe.pop(pod, None), self._to_explain.pop(pod, None)
            with self._framework.faults.contained("deferral", pod.key):
                settings = self._policies.settings(pod, chain)
                if to_observe and settings.observe and not settings.paused:
                    self._observe(pod, to_observe, chain, settings, now)
                if to_explain:
                    arrived, has_started = to_explain
                    self._explain(pod, request_for(arrived, chain, settings, has_started=has_started), now)

    def timing(self, pod: Pod, chain: Chain, settings: Settings, now: float) -> Timing:
        """When the pod would have started. A run's pods share one answer, as they would share one plan."""
        key = run_key(pod, chain)
        if not (timing := self._timings.get(key)):
            request = before_admission(request_for(pod, chain, settings))
            timing = self.preview(request, now)._replace(observed=True)
            if key != pod.key:
                self._timings[key] = timing
                if len(self._timings) > _MAX_RUNS:
                    del self._timings[next(iter(self._timings))]
        return timing

    def preview(self, request: DeferralRequest, now: float) -> Timing:
        window = self._rules.check(request, now)
        return Timing(window) if isinstance(window, Reason) else self._planner.preview(request, window, now)

    def _consider(self, pod: Pod) -> None:
        if self._policies.may_observe(pod.namespace) and not self._policies.is_paused:
            self._to_observe[pod] = copy(pod)
            self._to_observe[pod].row = NOWHERE
            self.rechecks.add([pod])

    def _observe(self, pod: Pod, submitted: Pod, chain: Chain, settings: Settings, now: float) -> None:
        self._unobserved.pop(pod, None)
        timing = self.timing(submitted, chain, settings, now)
        cpu, taken = submitted.shape.requests.get(CPU, 0), self._taken.values
        is_full = (taken > 0) & (self._capacity.free(CPU) - taken < cpu)
        if pod.bound:
            is_full[pod.row] = False
        ranking = self._placer.suppose(submitted, settings, pod, timing.start or now, is_full)
        if ranking and ranking.row != pod.row and pod not in self._moved:
            self._moved[pod] = ranking.row, cpu
            self._taken.values[ranking.row] += cpu
        self._savings.observe(pod, timing.start, self._savings.choice(ranking, settings) if ranking else None)
        node = self._cluster.names[pod.row] if pod.bound else None
        self._framework.decide(Observed(pod.snapshot(), timing, ranking, node))

    def _explain(self, pod: Pod, request: DeferralRequest, now: float) -> None:
        decide, settings = self._framework.decide, request.pod_sets[0].settings
        if settings.complaints:
            decide(Warn.of_annotations(pod.snapshot(), settings.complaints))
        if settings.observe:  # It gets the record of an observed pod, or during a pause none.
            return
        answer = self._rules.check(request, now)
        because = NotDeferred.NOT_GATED() if isinstance(answer, Window) else answer
        if (inherited := self.inherited(pod)) or because.code is not NotDeferred.NOT_ASKED:
            # It is recorded as if its gate had been lifted at once, and then as bound if it is by now.
            decide(Ungate(pod.snapshot(), inherited or Timing(because)))
            if pod.bound:
                decide(Bound(pod.snapshot(), self._cluster.names[pod.row], None))

    def _namespace_seen(self, name: str, namespace: Namespace | None) -> None:
        self._opted_in.discard(name)
        if namespace and namespace.metadata.labels.get(names.DEFER_GATE) == "enabled":
            self._opted_in.add(name)
