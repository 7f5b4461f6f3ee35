"""The pods that a plan counts on and that do not exist yet, so that nodes can be woken for them in time.

Kueue keeps a Job suspended while it waits behind our admission gate, so the Job has no pods until its start.
The gate says here what they will be, and consolidation seats them like any deferred pod.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from green_scheduler.core.framework.plugin import Controller, Plugin
from green_scheduler.core.model.deferral import DeferralRequest
from green_scheduler.core.model.pod import PlannedRun, Pod

# A run that is not admitted this long after its start is stuck in its queue, and keeps no node on.
_GRACE_SECONDS = 300.0
# A Job may state any parallelism. Further pods have their nodes woken when they appear.
_MAX_PODS_OF_A_SET = 2048


@dataclass(eq=False)
class _ExpectedRun:
    key: str
    request: DeferralRequest
    plan: PlannedRun

    @cached_property
    def pods(self) -> list[Pod]:
        """They are made only when the start is near. Each has the run's key as its `stem`."""
        pods: list[Pod] = []
        for pod_set in self.request.pod_sets:
            like = replace(pod_set.specimen(), stem=self.key, owner=self.request.owner, plan=self.plan)
            numbers = range(len(pods), len(pods) + min(pod_set.pods, _MAX_PODS_OF_A_SET))
            pods += [replace(like, key=key, uid=key) for key in (f"{self.key}[{each}]" for each in numbers)]
        return pods


class ExpectedPods(Plugin):
    def setup(self) -> None:
        self._runs: dict[str, _ExpectedRun] = {}  # by the KueueWorkload's key

    def expect(self, key: str, request: DeferralRequest, plan: PlannedRun) -> None:
        before = self._runs.get(key)
        if not (before and before.request is request and before.plan == plan):
            self._runs[key] = _ExpectedRun(key, request, plan)
            self.framework.notify(Controller.expected_pods_changed, key)

    def forget(self, key: str) -> None:
        if self._runs.pop(key, None):
            self.framework.notify(Controller.expected_pods_changed, key)

    def __contains__(self, pod: Pod) -> bool:
        return pod.stem in self._runs

    def starts(self) -> Iterator[float]:
        return (run.plan.start for run in self._runs.values())

    def due(self, until: float) -> Iterator[Pod]:
        """The pods of the runs that are planned to start by that time."""
        for run in self._runs.values():
            if self.framework.now - _GRACE_SECONDS < run.plan.start <= until:
                yield from run.pods
