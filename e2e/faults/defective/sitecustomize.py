"""Plants bugs in a scheduler that is started with this folder on its PYTHONPATH."""

from green_scheduler.operator.status.resources import Statuses
from green_scheduler.operator.writers import pods, writers

_report, _ungate, _refresh = writers.report, pods.ungate, Statuses._refresh
_refreshes = []


def report(decision):
    if getattr(getattr(decision, "pod", None), "name", "") == "poison":
        raise ZeroDivisionError
    _report(decision)


async def ungate(client, pod):
    if pod.name == "poison-gated":
        raise KeyError(pod.name)
    await _ungate(client, pod)


def refresh(self, now):
    _refreshes.append(now)
    if len(_refreshes) == 1:
        raise IndexError
    _refresh(self, now)


writers.report, pods.ungate, Statuses._refresh = report, ungate, refresh
