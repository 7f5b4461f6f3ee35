"""Tells a leader that can schedule for nobody from one that meets a tenant's trouble."""

import asyncio
import time
from http import HTTPStatus

from green_api.kube import kinds
from green_api.kube.client import STRATEGIC_PATCH, ApiError, Client
from green_api.kube.refusals import cause_of, is_conflict, is_from_admission, is_lasting, is_moot
from green_scheduler.operator.leader.client import DRY_RUN, LeaderClient
from green_scheduler.operator.writers.failures import BINDINGS, FAILURES, GATES

_NO_SUCH_POD = "green-scheduler-canary"
_LOOK_SECONDS = 2.0
_CANNOT_BIND_SECONDS = 20.0
_SILENT_SYNC_SECONDS = 30.0
_MAX_SYNC_SECONDS = 600.0


async def why_cannot_bind(client: Client, namespace: str) -> ApiError | None:
    """Dry-runs a Binding of a pod that does not exist, in our namespace, which no tenant's webhook covers.

    The API server looks for the pod last, so "not found" means that authorization and admission have passed.
    """
    path = kinds.PODS.path(f"{namespace}/{_NO_SUCH_POD}", "binding") + DRY_RUN
    try:
        await client.request("POST", path, {"metadata": {"name": _NO_SUCH_POD}, "target": {"name": "none"}})
    except ApiError as error:
        return None if is_moot(error) or is_conflict(error) else error
    return None


async def why_cannot_ungate(client: Client, namespace: str) -> ApiError | None:
    """The same for the patch that lifts a gate. A missing right does not count: the rescue lacks it too."""
    path = kinds.PODS.path(f"{namespace}/{_NO_SUCH_POD}") + DRY_RUN
    try:
        await client.request("PATCH", path, {}, content_type=STRATEGIC_PATCH)
    except ApiError as error:
        return None if is_lasting(error) else error
    return None


class Health:
    """Of one term as the leader."""

    def __init__(self, client: LeaderClient, namespace: str) -> None:
        self._client = client
        self._namespace = namespace
        self._began = time.monotonic()
        self._failure: ApiError | None = None
        self._failing_since = 0.0
        self._gate_fault: str | None = None

    async def check_bindings(self) -> None:
        """Asks only while Bindings fail and none succeeds, so it costs a sound cluster nothing."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            now, failure = time.monotonic(), None
            if FAILURES.has_any(BINDINGS) and now > self._client.last_bound_at + _LOOK_SECONDS:
                failure = await why_cannot_bind(self._client, self._namespace)
            if self._failure is None:
                self._failing_since = now
            self._failure = failure

    async def check_gates(self) -> None:
        last_passed = time.monotonic()
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            failure = (
                await why_cannot_ungate(self._client, self._namespace) if FAILURES.has_any(GATES) else None
            )
            if failure is None:
                last_passed, self._gate_fault = time.monotonic(), None
            elif time.monotonic() > last_passed + _CANNOT_BIND_SECONDS:
                self._gate_fault = f"it can lift no gate ({cause_of(failure)}): {failure}"

    def gate_fault(self) -> str | None:
        return self._gate_fault

    def binding_fault(self) -> str | None:
        seconds = time.monotonic() - max(self._failing_since, self._client.last_bound_at)
        if self._failure and seconds > _CANNOT_BIND_SECONDS:
            return f"no Binding has passed for {seconds:.0f} s ({cause_of(self._failure)}): {self._failure}"
        return None

    @property
    def restart_may_help(self) -> bool:
        """A new process would meet the same webhook, policy or rate limit, and might not even get a node."""
        failure = self._failure
        return not (
            failure and (is_from_admission(failure) or failure.status == HTTPStatus.TOO_MANY_REQUESTS)
        )

    def sync_fault(self) -> str | None:
        """For a leader that still reads the cluster. A large one takes long, but its pages keep coming."""
        now = time.monotonic()
        is_silent = now > max(self._began, self._client.last_page_at) + _SILENT_SYNC_SECONDS
        if is_silent or now > self._began + _MAX_SYNC_SECONDS:
            return f"it has not managed to read the cluster in {now - self._began:.0f} s"
        return None
