"""Kueue's trouble is reported, and keeps nobody waiting for its lists. The API server is a stand-in."""

import asyncio
import contextlib
import json

import pytest

from green_api.kube.client import ApiError
from green_scheduler.operator.inputs.kueue import KueueWatches
from green_scheduler.rescue.kueue import KueueRelease

VERSIONS = json.dumps({"versions": [{"groupVersion": "kueue.x-k8s.io/v1beta2"}]}).encode()
CONVERSION = ApiError(500, "conversion webhook for kueue.x-k8s.io/v1beta1, Kind=Workload failed")


class Refusing:
    """Serves Kueue's group unless the error is a 404, and answers every other request with that error."""

    def __init__(self, error):
        self.error, self.paths = error, []

    async def request(self, _, path, **__):
        self.paths.append(path)
        if path == "/apis/kueue.x-k8s.io" and not self.error.is_not_found():
            return VERSIONS
        raise self.error

    async def items(self, path, model):
        yield await self.request("GET", path)


@pytest.mark.parametrize(
    ("error", "state", "requests", "logged"),
    [
        (ApiError(404, "not found"), "Absent", 1, ""),
        (ApiError(403, "cannot list workloads"), "Forbidden", 2, "kueue.enabled"),
        (CONVERSION, "Failing", 2, "conversion webhook"),
    ],
)
async def test_the_watches_settle_with_the_reason(caplog, error, state, requests, logged):
    watches = KueueWatches(client := Refusing(error), lambda event: pytest.fail(f"it saw {event}"))
    running = asyncio.create_task(watches.run())

    assert await watches.until_settled(30)

    running.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await running
    assert (watches.state, len(client.paths)) == (state, requests)
    assert logged in caplog.text if logged else not caplog.text


@pytest.mark.parametrize(("error", "has_failed"), [(ApiError(404, "not found"), False), (CONVERSION, True)])
async def test_an_uninstall_knows_when_it_could_not_see_the_workloads(error, has_failed):
    release = KueueRelease(Refusing(error), "green-system", (), "uninstall")
    await release.run(lambda _: True, is_last=True)
    assert bool(release.failures) == has_failed
