"""Observe mode: works out what would have been done, and does none of it."""

from collections.abc import Callable, Hashable
from copy import copy

from green_scheduler.core.cache.policies import Policies
from green_scheduler.core.controllers.deferral.agenda import RecheckQueue
from green_scheduler.core.controllers.deferral.claim import DeferralRequest
from green_scheduler.core.controllers.deferral.revisions import Replanner
from green_scheduler.core.controllers.deferral.windows import Window, Windows, run_of
from green_scheduler.core.model.decisions import Decision, Observed
from green_scheduler.core.model.owner import Chain
from green_scheduler.core.model.placement import Timing
from green_scheduler.core.model.pod import NOWHERE, Pod
from green_scheduler.core.model.reasons import NotDeferred, Reason
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.scheduling.placer import Placer

_MAX_RUNS = 4096


class Observer:
    def __init__(
        self,
        windows: Windows,
        revisions: Replanner,
        policies: Policies,
        placer: Placer,
        agenda: RecheckQueue,
        decide: Callable[[Decision], None],
    ) -> None:
        self.agenda = agenda
        self._windows = windows
        self._revisions = revisions
        self._policies = policies
        self._placer = placer
        self._decide = decide
        self._unobserved: dict[Pod, None] = {}  # other schedulers' pods that have no node yet
        self._as_submitted: dict[Pod, Pod] = {}  # a bound pod's shape forgets what it asked of its node
        self._runs: dict[Hashable, Timing] = {}

    def arrived(self, pod: Pod) -> None:
        if not pod.belongs_to_node:
            if not pod.bound:
                self._unobserved[pod] = None
            self._consider(pod)

    def bound(self, pod: Pod) -> None:
        self._unobserved.pop(pod, None)

    def gone(self, pod: Pod) -> None:
        self._unobserved.pop(pod, None)
        self._as_submitted.pop(pod, None)
        self.agenda.discard(pod)

    def policies_changed(self) -> None:
        self._runs.clear()
        for pod in self._unobserved:
            self._consider(pod)

    def step(self, now: float) -> None:
        for pod, chain in self.agenda.take(now):
            self.agenda.discard(pod)
            with self._placer.cluster.faults.contained("deferral", pod.key):
                self._observe(pod, self._as_submitted.pop(pod), chain, now)

    def timing(self, pod: Pod, chain: Chain, settings: Settings, now: float) -> Timing:
        """The pods of one run share their answer: all but the first come after it has really started."""
        key = run_of(pod, chain)
        if not (timing := self._runs.get(key)):
            timing = self._suppose(pod, chain, settings, now)._replace(observed=True)
            if key is not pod:
                self._runs[key] = timing
                if len(self._runs) > _MAX_RUNS:
                    del self._runs[next(iter(self._runs))]
        return timing

    def _observe(self, pod: Pod, submitted: Pod, chain: Chain, now: float) -> None:
        settings = self._policies.settings(pod, chain)
        if settings.observe and not settings.paused:
            self._unobserved.pop(pod, None)
            timing = self.timing(submitted, chain, settings, now)
            ranking = self._placer.suppose(submitted, settings, pod, timing.start or now)
            node = self._placer.cluster.names[pod.row] if pod.bound else None
            self._decide(Observed(pod.snapshot(), timing, ranking, node))

    def _suppose(self, pod: Pod, chain: Chain, settings: Settings, now: float) -> Timing:
        window = self._windows.of(pod, chain, settings, now)
        if not (settings.deferral and isinstance(window, Window)):
            return Timing(window if isinstance(window, Reason) else NotDeferred.NOT_ASKED())
        choice, saving = self._revisions.suppose(
            DeferralRequest(pod, window, settings.deferral, settings), now
        )
        if choice.because:
            return Timing(choice.because)
        return Timing(None, choice.start, window.latest, window.set_by, saving)

    def _consider(self, pod: Pod) -> None:
        if self._policies.may_observe(pod.namespace) and not self._policies.is_paused:
            submitted = self._as_submitted[pod] = copy(pod)
            submitted.row = NOWHERE
            self.agenda.add([pod])
