"""Plants bugs in a scheduler that is started with this folder on its PYTHONPATH."""

from green_scheduler.operator.status.resources import Statuses
from green_scheduler.operator.writers import pods
from green_scheduler.operator.writers.writers import Writers

_carry_out, _ungate, _refresh = Writers.carry_out, pods.ungate, Statuses._refresh
_refreshes = []


def carry_out(self, decision):
    _carry_out(self, decision)
    if getattr(getattr(decision, "pod", None), "name", "") == "poison":
        raise ZeroDivisionError


async def ungate(client, pod):
    if pod.name == "poison-gated":
        raise KeyError(pod.name)
    await _ungate(client, pod)


def refresh(self, now):
    _refreshes.append(now)
    if len(_refreshes) == 1:
        raise IndexError
    _refresh(self, now)


Writers.carry_out, pods.ungate, Statuses._refresh = carry_out, ungate, refresh
