"""Our custom resources through the real kopf, against a mock API server."""

import pytest
from aiohttp import web

from green_api import names
from green_api.kube import kinds
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile
from green_scheduler.operator.inputs.resource_watch import ResourceWatch
from green_sim.sandbox.manifests import fixed, grid_zone
from green_sim.sandbox.processes import until
from tests.api.api_server import api_server, running, status

ZONES = kinds.GRID_ZONES.path()
VERSION = {"groupVersion": names.API_VERSION, "version": names.API_VERSION.partition("/")[2]}


def served(**kinds_by_plural):
    common = {"singularName": "", "namespaced": False, "verbs": ["list", "watch"]}
    return {
        "resources": [{"name": plural, "kind": kind} | common for plural, kind in kinds_by_plural.items()]
    }


DISCOVERY = {
    "/api": {"versions": ["v1"]},
    "/api/v1": served(namespaces="Namespace"),
    "/apis": {"groups": [{"name": names.GROUP, "versions": [VERSION], "preferredVersion": VERSION}]},
    kinds.GRID_ZONES.root: served(gridzones="GridZone", powerprofiles="PowerProfile"),
}


@pytest.fixture
async def api(tmp_path):
    """It has the zone `a`. `heard` gets the name of each that changes, or `-name` if it is gone."""

    def intercept(request):
        if request.path in DISCOVERY:
            return web.json_response(DISCOVERY[request.path])
        if "watch" not in request.query:
            return api.serve(request.clone(rel_url=request.rel_url.update_query(limit="0")))
        return status(api.refusals.pop()) if request.path == ZONES and api.refusals else None

    def changed(key, zone):
        api.heard.append(key if zone else f"-{key}")

    async with api_server(tmp_path) as (api, client):
        api.intercept, api.heard, api.refusals = intercept, [], []
        api.watch = ResourceWatch(client, [GridZone, PowerProfile], changed)
        put(api, "a")
        await api.watch.sync(GridZone)
        async with running(api.watch.run()):
            await until(
                "kopf's watches", lambda: sum("watch" in query for *_, query in api.requests) == 2, 20
            )
            yield api


def put(api, name, generation=1, **fields):
    metadata = {"uid": f"uid-{name}", "generation": generation}
    api.put(ZONES, name, **grid_zone(name, fixed(1)) | {"metadata": metadata} | fields)


async def until_heard(api, expected):
    await until(expected, lambda: len(api.heard) >= len(expected.split()), 20)
    assert api.heard == expected.split()


async def test_a_new_spec_is_announced_a_new_status_only_stored_and_an_invalid_resource_is_gone(api):
    put(api, "a", status={"nodes": 3})
    await until("the status", lambda: api.watch.resources[GridZone]["a"].status.nodes == 3, 20)
    put(api, "a", generation=2)
    await until_heard(api, "a a")
    put(api, "a", generation=3, spec={"source": 7})
    await until_heard(api, "a a -a")


async def test_after_a_watch_that_ends_kopf_what_changed_meanwhile_is_found(api):
    api.silence_watches()
    api.delete(ZONES, "a")
    put(api, "b")
    api.refusals.append(410)
    api.end_watches()
    await until("both changes", lambda: sorted(api.heard) == ["-a", "a", "b"], 20)
    assert api.refusals == []
