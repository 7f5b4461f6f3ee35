"""Tells the pods of a labelled namespace why the webhook gave them no gate.

The webhook answers before a pod exists, so it can write neither an event nor a PodCarbon for it. The leader
sees the pod a moment later, and judges it again by the same rules.
"""

from collections.abc import Callable
from copy import copy
from typing import NamedTuple

from green_api import names
from green_api.objects.others import Namespace
from green_scheduler.core.cache.cluster import Cluster
from green_scheduler.core.cache.policies import Policies
from green_scheduler.core.controllers.deferral.agenda import RecheckQueue
from green_scheduler.core.controllers.deferral.windows import Window, Windows
from green_scheduler.core.model.decisions import Bound, Decision, Ungate, Warn
from green_scheduler.core.model.owner import Chain
from green_scheduler.core.model.placement import Timing
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import NotDeferred


class _Arrival(NamedTuple):
    pod: Pod  # a copy, since a bound pod forgets some of what the rules read
    had_begun: bool  # whether another pod of its owner had started


class UngatedPods:
    def __init__(
        self,
        windows: Windows,
        policies: Policies,
        cluster: Cluster,
        agenda: RecheckQueue,
        decide: Callable[[Decision], None],
    ) -> None:
        self.agenda = agenda
        self._windows = windows
        self._policies = policies
        self._cluster = cluster
        self._decide = decide
        self._labelled: set[str] = set()
        self._arrivals: dict[Pod, _Arrival] = {}

    def set_namespace(self, name: str, namespace: Namespace | None) -> None:
        self._labelled.discard(name)
        if namespace and namespace.metadata.labels.get(names.DEFER_GATE) == "enabled":
            self._labelled.add(name)

    def arrived(self, pod: Pod, had_begun: bool) -> None:
        """For a new pod of another scheduler. One with a planned start has had our gate, before a restart."""
        was_gated = pod.has_our_gate or pod.planned_start
        if pod.namespace in self._labelled and not (was_gated or pod.belongs_to_node):
            self._arrivals[pod] = _Arrival(copy(pod), had_begun)
            self.agenda.add([pod])

    def gone(self, pod: Pod) -> None:
        self._arrivals.pop(pod, None)
        self.agenda.discard(pod)

    def step(self, now: float) -> None:
        for pod, chain in self.agenda.take(now):
            self.agenda.discard(pod)
            with self._cluster.faults.contained("deferral", pod.key):
                self._tell(pod, self._arrivals.pop(pod), chain, now)

    def _tell(self, pod: Pod, arrival: _Arrival, chain: Chain, now: float) -> None:
        settings = self._policies.settings(pod, chain)
        if settings.complaints:
            self._decide(Warn.of_annotations(pod.snapshot(), settings.complaints))
        if settings.observe:  # The Observer writes its record, and during a pause it gets none.
            return
        because = self._windows.of(arrival.pod, chain, settings, now)
        if isinstance(because, Window):
            because = NotDeferred.WORKLOAD_STARTED() if arrival.had_begun else NotDeferred.NOT_GATED()
        if because:
            # It is recorded as if its gate were lifted at once, and then as bound if it is by now.
            self._decide(Ungate(pod.snapshot(), Timing(because)))
            if pod.bound:
                self._decide(Bound(pod.snapshot(), self._cluster.names[pod.row], None))
