"""Work that others depend on inherits their deadlines, after PCAPS."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from green_api import names
from green_api.objects.workload import Workload
from green_scheduler.core.cache.run_times import RunTimes, pod_family
from green_scheduler.core.cache.services import Services
from green_scheduler.core.controllers.deferral import margins
from green_scheduler.core.model import annotations
from green_scheduler.core.model.cron import Cron
from green_scheduler.core.model.owner import Owner, our_annotations
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.settings import RUNTIME_SECONDS

# Work with more dependents than this, directly or not, is simply needed now.
_MAX_DEPENDENTS = 64


class Dependent(NamedTuple):
    """Something with `depends-on`."""

    uid: str | None  # set for a Job, which needs its inputs from the moment that it begins
    asked: Mapping[str, Any]  # its valid annotations
    labels: Mapping[str, str]  # of its pods
    submitted: float
    family: str
    is_batch: bool  # its pods run to completion
    waves: int = 1
    cron: Cron | None = None
    parent: str | None = None  # another name by which it can be needed


class Need(NamedTuple):
    by: float  # minus infinity for at once
    of: str


def name_of(kind: str, name: str) -> str:
    """As `depends-on` spells it."""
    return f"{kind.lower()}/{name}"


def from_workload(kind: str, workload: Workload, owner: Owner) -> Dependent | None:
    job, spec, layers = owner.job, workload.spec, dict(workload.metadata.annotations)
    # An old ReplicaSet keeps a copy of what its Deployment once said.
    if (job and job.has_ended) or (kind == "ReplicaSet" and owner.owner):
        return None
    if (inner := spec.job_template) and inner.spec:
        spec, layers = inner.spec, layers | inner.metadata.annotations
    if names.DEPENDS_ON not in (layers := layers | spec.template.metadata.annotations):
        return None
    return Dependent(
        uid=owner.uid if job else None,
        asked=_read(our_annotations(layers)),
        labels=spec.template.metadata.labels,
        submitted=owner.created,
        family=job.family if job else "",
        is_batch=bool(job or owner.cron),
        waves=job.waves if job else 1,
        cron=owner.cron,
        parent=name_of(owner.owner.kind, owner.owner.name) if owner.owner else None,
    )


def from_pod(pod: Pod) -> Dependent | None:
    if names.DEPENDS_ON not in pod.annotations:
        return None
    parent = name_of(pod.owner.kind, pod.owner.name) if pod.owner else None
    family = pod_family(pod.namespace, pod.stem)
    return Dependent(
        None,
        _read(pod.annotations),
        pod.labels,
        pod.created,
        family,
        pod.shape.runs_to_completion,
        parent=parent,
    )


class Dependents:
    def __init__(self, services: Services, run_times: RunTimes, has_begun: Callable[[str], bool]) -> None:
        self._services = services
        self._run_times = run_times
        self._has_begun = has_begun
        self._dependents: dict[tuple[str, str], Dependent] = {}  # by namespace and name
        self._needed_by: dict[tuple[str, str], dict[str, None]] = {}
        self._jobs: set[str] = set()

    def is_dependent(self, uid: str) -> bool:
        return uid in self._jobs

    def set(self, namespace: str, name: str, dependent: Dependent | None) -> bool:
        """Returns whether it was news."""
        before = self._dependents.get((namespace, name))
        owner = self._dependents.get((namespace, dependent.parent or "")) if dependent else None
        if dependent and owner and name.startswith("pod/") and dependent.asked.items() <= owner.asked.items():
            dependent = None  # its workload speaks for it
        if before == dependent:
            return False
        if before:
            del self._dependents[namespace, name]
            self._jobs.discard(before.uid or "")
            for needed in _needs(before):
                del self._needed_by[namespace, needed][name]
                if not self._needed_by[namespace, needed]:
                    del self._needed_by[namespace, needed]
        if dependent:
            self._dependents[namespace, name] = dependent
            self._jobs.update(filter(None, [dependent.uid]))
            for needed in _needs(dependent):
                self._needed_by.setdefault((namespace, needed), {})[name] = None
        return True

    def need(self, namespace: str, known_as: Iterable[str], since: float) -> Need | None:
        """By when a run that was submitted at `since` must have ended, and for whom."""
        return self._need(namespace, known_as, since, {}) if self._needed_by else None

    def _need(
        self, namespace: str, known_as: Iterable[str], since: float, starts: dict[str, float]
    ) -> Need | None:
        needs = []
        for name in (name for each in known_as for name in self._needed_by.get((namespace, each), ())):
            if name not in starts:
                starts[name] = -math.inf  # which stands if it is part of a cycle
                if len(starts) <= _MAX_DEPENDENTS:
                    starts[name] = self._latest_start(namespace, name, since, starts)
            if starts[name] == -math.inf:
                return Need(-math.inf, name)
            needs.append(Need(starts[name], name))
        return min((need for need in needs if need.by < math.inf), default=None)

    def _latest_start(self, namespace: str, name: str, since: float, starts: dict[str, float]) -> float:
        dependent = self._dependents[namespace, name]
        asked = dependent.asked
        if (
            asked.get(names.LATENCY_SENSITIVE)
            or self._services.served_by(namespace, dependent.labels, is_batch=dependent.is_batch)
            or (dependent.uid and self._has_begun(dependent.uid))
        ):
            return -math.inf
        learned = self._run_times.usual_and_longest(dependent.family)
        seconds = asked.get(names.RUNTIME, learned[1] if learned else RUNTIME_SECONDS) * dependent.waves
        inherited = self._need(namespace, filter(None, (name, dependent.parent)), since, starts)
        finish = min(asked.get(names.DEADLINE, math.inf), inherited.by if inherited else math.inf)
        latest = margins.start_to_finish_by(finish, since, seconds) if math.isfinite(finish) else finish
        if dependent.cron:
            return min(latest, dependent.cron.next_run(since) or -math.inf)
        delay = asked.get(names.MAX_DELAY)
        return min(latest, dependent.submitted + delay) if isinstance(delay, float) else latest


def _read(written: Mapping[str, str]) -> dict[str, Any]:
    return annotations.read([("", written)])[0]


def _needs(dependent: Dependent) -> set[str]:
    return set(dependent.asked.get(names.DEPENDS_ON, ()))
