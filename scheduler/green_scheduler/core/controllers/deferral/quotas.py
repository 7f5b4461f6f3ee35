"""A waiting pod uses up its namespace's ResourceQuota, so that others are refused."""

from typing import NamedTuple

from green_api.objects.others import ResourceQuota, ScopeExpression
from green_api.quantities import nanos
from green_scheduler.core.model.owner import is_batch
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.requests import PODS

_MAX_PERCENT = 80
_JOBS = "count/jobs.batch"


class _Pressure(NamedTuple):
    scarce: frozenset[str]  # the resources that are over 80% used, by the names that requests have
    scopes: tuple[ScopeExpression, ...]  # the quota counts a pod only if it is in all of them

    def concerns(self, pod: Pod) -> bool:
        uses = not self.scarce.isdisjoint(pod.shape.requests) or (
            _JOBS in self.scarce and is_batch(pod.owner, "Job")
        )
        return uses and all(_is_in_scope(pod, scope) for scope in self.scopes)


class Quotas:
    def __init__(self) -> None:
        self._pressures: dict[str, dict[str, _Pressure]] = {}  # by namespace, and then by quota

    def set(self, key: str, quota: ResourceQuota | None) -> bool:
        """Returns whether it was news."""
        namespace, _, name = key.partition("/")
        quotas = self._pressures.setdefault(namespace, {})
        before = quotas.pop(name, None)
        if quota and (scarce := _scarce(quota)):
            scopes = (*map(ScopeExpression, quota.spec.scopes), *quota.spec.scope_selector.match_expressions)
            quotas[name] = _Pressure(scarce, scopes)
        if not quotas:
            del self._pressures[namespace]
        return before != quotas.get(name)

    def pressed_by(self, pod: Pod) -> str | None:
        """A quota that counts the pod, and has passed 80% of something that the pod uses."""
        quotas = self._pressures.get(pod.namespace, {})
        return next((name for name, pressure in quotas.items() if pressure.concerns(pod)), None)


def _scarce(quota: ResourceQuota) -> frozenset[str]:
    hard, used = quota.status.hard, quota.status.used
    return frozenset(
        PODS if name == "count/pods" else name.removeprefix("requests.").removeprefix("limits.")
        for name in hard
        if nanos(used.get(name, "0")) * 100 > nanos(hard[name]) * _MAX_PERCENT
    )


def _is_in_scope(pod: Pod, scope: ScopeExpression) -> bool:
    """As the API server judges it. Only PriorityClass may have an operator other than Exists."""
    shape = pod.shape
    if scope.scope_name == "PriorityClass":
        has_one, is_listed = bool(shape.priority_class), shape.priority_class in scope.values
        by_operator = {
            "Exists": has_one,
            "DoesNotExist": not has_one,
            "In": is_listed,
            "NotIn": not is_listed,
        }
        return by_operator.get(scope.operator, False)
    by_name = {
        "Terminating": pod.time_limit is not None,
        "NotTerminating": pod.time_limit is None,
        "BestEffort": shape.is_best_effort,
        "NotBestEffort": not shape.is_best_effort,
        "CrossNamespacePodAffinity": shape.names_namespaces,
    }
    return by_name.get(scope.scope_name, False)  # VolumeAttributesClass counts no pods
