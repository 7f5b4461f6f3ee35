"""Finds out whether the leader is stuck, which means that it can schedule for nobody.

Failing writes alone do not show that, since one tenant's webhook can cause them. So while Bindings or the
lifting of gates fail, the leader tries the same write as a dry run in its own namespace. It is stuck only if
that fails too, if a watch has died, or if it never finishes reading the cluster.
"""

import asyncio
import time
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any

from green_api.kube import kinds
from green_api.kube.client import STRATEGIC_PATCH, ApiError, Client
from green_api.kube.kinds import Kind
from green_api.kube.watch import Watch
from green_scheduler.operator.leader.lease import DRY_RUN, LeaderClient
from green_scheduler.operator.writers.failures import BINDINGS, FAILURES, GATES
from green_scheduler.operator.writers.rate_limiter import LATENCY

_NO_SUCH_POD = "green-scheduler-canary"
_CHECK_SECONDS = 2.0
_CANNOT_BIND_SECONDS = 20.0
_SILENT_SYNC_SECONDS = 30.0
_MAX_SYNC_SECONDS = 600.0
# A watch is renewed every 20 s. This allows for one request that falls silent, and a quiet one after it.
_DEAD_WATCH_SECONDS = 50


def why_dead(watches: Iterable[Watch[Any]], kopf_contacts: Mapping[Kind, float]) -> str | None:
    """Names a watch that has not worked for too long, if there is one."""
    limit = _DEAD_WATCH_SECONDS + 6 * LATENCY.seconds  # kopf makes several requests before it watches
    for watch in watches:
        if (seconds := time.monotonic() - watch.last_contact) > limit:
            return f"the watch of {watch.kind} has been dead for {seconds:.0f} s: {watch.fault or 'silence'}"
    for kind, last_contact in kopf_contacts.items():
        if (seconds := time.monotonic() - last_contact) > limit:
            return f"kopf's watch of {kind} has been dead for {seconds:.0f} s"
    return None


async def why_cannot_bind(client: Client, namespace: str) -> ApiError | None:
    """Dry-runs a Binding of a pod that does not exist, in our namespace, which no tenant's webhook covers.

    The API server looks for the pod last, so "not found" means that authorization and admission have passed.
    """
    path = kinds.PODS.path(f"{namespace}/{_NO_SUCH_POD}", "binding") + DRY_RUN
    try:
        await client.request("POST", path, {"metadata": {"name": _NO_SUCH_POD}, "target": {"name": "none"}})
    except ApiError as error:
        return None if error.is_outdated() else error
    return None


async def why_cannot_ungate(client: Client, namespace: str) -> ApiError | None:
    """Dry-runs the patch that lifts a gate. A missing right is no fault: the rescue lacks it too."""
    path = kinds.PODS.path(f"{namespace}/{_NO_SUCH_POD}") + DRY_RUN
    try:
        await client.request("PATCH", path, {}, content_type=STRATEGIC_PATCH)
    except ApiError as error:
        return None if error.is_lasting() else error
    return None


class Health:
    """The checks of one term as the leader. Each `…_fault` is a reason, or None."""

    def __init__(self, client: LeaderClient, namespace: str) -> None:
        self._client = client
        self._namespace = namespace
        self._began = time.monotonic()
        self._failure: ApiError | None = None
        self._failing_since = 0.0
        self.gate_fault: str | None = None

    async def check_bindings(self) -> None:
        """Makes dry runs only while Bindings fail and none succeeds, so they are normally free."""
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            now, failure = time.monotonic(), None
            if FAILURES.has_any(BINDINGS) and now > self._client.last_bound_at + _CHECK_SECONDS:
                failure = await why_cannot_bind(self._client, self._namespace)
            if self._failure is None:
                self._failing_since = now
            self._failure = failure

    async def check_gates(self) -> None:
        last_passed = time.monotonic()
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            failure = (
                await why_cannot_ungate(self._client, self._namespace) if FAILURES.has_any(GATES) else None
            )
            if failure is None:
                last_passed, self.gate_fault = time.monotonic(), None
            elif time.monotonic() > last_passed + _CANNOT_BIND_SECONDS:
                self.gate_fault = f"it can lift no gate ({failure.cause()}): {failure}"

    def binding_fault(self) -> str | None:
        seconds = time.monotonic() - max(self._failing_since, self._client.last_bound_at)
        if self._failure and seconds > _CANNOT_BIND_SECONDS:
            return f"no Binding has passed for {seconds:.0f} s ({self._failure.cause()}): {self._failure}"
        return None

    @property
    def restart_may_help(self) -> bool:
        """Not against a webhook, a policy or a rate limit: a new pod would meet it too, or get no node."""
        failure = self._failure
        return not (
            failure and (failure.is_from_admission() or failure.status == HTTPStatus.TOO_MANY_REQUESTS)
        )

    def sync_fault(self) -> str | None:
        """For a leader that still reads the cluster. A large one takes long, but its pages keep coming."""
        now = time.monotonic()
        is_silent = now > max(self._began, self._client.last_page_at) + _SILENT_SYNC_SECONDS
        if is_silent or now > self._began + _MAX_SYNC_SECONDS:
            return f"it has not managed to read the cluster in {now - self._began:.0f} s"
        return None
