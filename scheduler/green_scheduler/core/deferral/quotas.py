"""A waiting pod uses up its namespace's ResourceQuota, so that others are refused."""

from green_api.objects.others import ResourceQuota
from green_api.quantities import nanos
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.requests import PODS

_MOST_PERCENT = 80
_COUNTS = ("count/pods", "count/jobs.batch")


class Quotas:
    def __init__(self) -> None:
        self._scarce: dict[str, dict[str, frozenset[str]]] = {}  # by namespace, and then by quota

    def set(self, key: str, quota: ResourceQuota | None) -> bool:
        """Returns whether it was news."""
        namespace, _, name = key.partition("/")
        quotas = self._scarce.setdefault(namespace, {})
        before = quotas.pop(name, None)
        if quota and (scarce := _scarce(quota)):
            quotas[name] = scarce
        if not quotas:
            del self._scarce[namespace]
        return before != quotas.get(name)

    def pressed_by(self, pod: Pod) -> str | None:
        """A quota that has passed 80% of something that the pod uses."""
        quotas = self._scarce.get(pod.namespace, {})
        return next((name for name in quotas if not quotas[name].isdisjoint(pod.shape.requests)), None)


def _scarce(quota: ResourceQuota) -> frozenset[str]:
    """By the names that requests have."""
    hard, used = quota.status.hard, quota.status.used
    return frozenset(
        PODS if name in _COUNTS else name.removeprefix("requests.").removeprefix("limits.")
        for name in hard
        if nanos(used.get(name, "0")) * 100 > nanos(hard[name]) * _MOST_PERCENT
    )
