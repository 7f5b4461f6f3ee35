"""GridZones with real sources behind them: Secrets, status, and history across a restart."""

import base64
import json
import time

from aiohttp import web

from green_api import names
from green_api.kube import kinds
from green_api.times import format_time, parse_time
from green_sim.sandbox.cluster import condition
from green_sim.sandbox.manifests import grid_zone, manifest
from tests.scheduler.grid.provider import HOUR, running_provider

OURS = {"namespace": names.NAMESPACE}
IN_OUR_NAMESPACE = ("--namespace", names.NAMESPACE)
LOOPBACK_IS_ALLOWED = f"{names.ALLOWED_HOSTS}=127.0.0.0/8"


async def until_status(cluster, zone, reason, **fields):
    def holds(found):
        return condition(found, "Ready").get("reason") == reason and fields.items() <= found["status"].items()

    return await cluster.until_object(kinds.GRID_ZONES, zone, f"to be {reason} with {fields}", holds)


def stored(cluster, zone):
    return cluster.get(kinds.CONFIG_MAPS, f"{names.NAMESPACE}/green-history-{zone}")


async def test_the_examples_are_valid(plane, pytestconfig):
    files = [f"--filename={path}" for path in pytestconfig.rootpath.glob("examples/zone-*.yaml")]
    accepted = await plane.kubectl("create", "--dry-run=server", *files)
    assert len(accepted.splitlines()) == len(files) > 0


async def test_a_secret_may_come_late_and_be_rotated_and_its_token_shows_nowhere(cluster):
    wrong, right = "Wr0ng-9f8e7d6c5b", "R1ght-1a2b3c4d5e"

    async def latest(request):
        if (token := request.headers["auth-token"]) != right:
            return web.json_response({"error": f"Invalid auth-token {token}"}, status=401)
        return web.json_response({"zone": "DE", "datetime": format_time(time.time()), "carbonIntensity": 312})

    async with running_provider() as provider:
        provider.route("/carbon-intensity/latest", latest)
        source = {"zone": "DE", "secretRef": {"name": "maps", "key": "token"}, "url": provider.url}
        await cluster.create(grid_zone("de", {"electricityMaps": source}))
        missing = await until_status(cluster, "de", "NotFound")
        await cluster.create(manifest("v1", "Secret", "maps", OURS, stringData={"token": wrong}))
        withheld = await until_status(cluster, "de", "SecretNotAllowed")
        assert provider.requests == []
        await cluster.plane.kubectl("annotate", "secret/maps", *IN_OUR_NAMESPACE, LOOPBACK_IS_ALLOWED)
        refused = await until_status(cluster, "de", "Unauthorized")
        rotation = {"stringData": {"token": f"{right}\n"}}
        await cluster.plane.client.patch(kinds.SECRETS, f"{names.NAMESPACE}/maps", rotation)
        ready = await until_status(cluster, "de", "InForce", gramsPerKwh=312, signal="Average")

    assert "Secret green-system/maps does not exist" in condition(missing, "Ready")["message"]
    assert names.ALLOWED_HOSTS in condition(withheld, "Ready")["message"]
    assert "Invalid auth-token ***" in condition(refused, "Ready")["message"]
    events = await cluster.plane.client.get(kinds.EVENTS, "")
    shown = json.dumps([refused, ready]) + cluster.scheduler.process.log() + events.decode()
    assert wrong not in shown
    assert right not in shown


async def test_history_outlives_its_zone_and_a_restart_with_the_source_dead(cluster):
    now = time.time()
    slots = [
        {
            "from": format_time(now + (hour - 0.5) * HOUR),
            "to": format_time(now + (hour + 0.5) * HOUR),
            "intensity": {"forecast": 150, "actual": 200 + hour % 24 if hour <= 0 else None},
        }
        for hour in range(-48, 6)
    ]
    async with running_provider() as provider:
        provider.serve("/fw48h", {"data": slots})
        await cluster.configure(made := grid_zone("gb", {"neso": {"url": provider.url}}))
    expected = {"gramsPerKwh": 200, "historyHours": 48, "forecastSource": "SourceAndLearned"}
    await until_status(cluster, "gb", "InForce", **expected)
    in_use = await cluster.until("the history to be stored", lambda: stored(cluster, "gb"))

    async def changed():
        return (found := await stored(cluster, "gb")) is None or found["binaryData"] != in_use["binaryData"]

    await cluster.plane.client.delete(kinds.GRID_ZONES, "gb")
    await cluster.until("the deletion to be stored", changed)
    await cluster.scheduler.restart()
    await cluster.create(made)

    zone = await until_status(cluster, "gb", "Unreachable", **expected)
    assert "the last good data is in use" in condition(zone, "Ready")["message"]
    assert parse_time(zone["status"]["forecastUntil"]) > now + 70 * HOUR
    assert "NESO" in zone["status"]["credit"]


async def test_the_azure_exporter_is_followed_through_its_recreation(cluster):
    def exported(message, **value):
        points = [{"location": "eastus", "timestamp": format_time(time.time() - 60), "duration": 5, **value}]
        data = {"lastHeartbeatTime": "2023-03-31 00:00:00 +0000 UTC m=+10.86", "message": message}
        binary = {"data": base64.b64encode(json.dumps(points).encode()).decode()}
        return manifest("v1", "ConfigMap", "exported", OURS, data=data, binaryData=binary, immutable=True)

    await cluster.create(exported("", value=410.5))
    await cluster.create(grid_zone("east", {"configMap": {"name": "exported", "marginal": True}}))
    await until_status(cluster, "east", "InForce", gramsPerKwh=410.5, signal="Marginal")

    await cluster.plane.client.delete(kinds.CONFIG_MAPS, f"{names.NAMESPACE}/exported")
    await cluster.create(exported("WattTime answered 403"))

    zone = await until_status(cluster, "east", "PartlyInForce", gramsPerKwh=0)
    assert "WattTime answered 403" in condition(zone, "Ready")["message"]


async def test_a_config_map_s_columns_can_be_named(cluster):
    rows = f"Zeit;CO2\n{format_time(time.time() - HOUR)};980,5\n{format_time(time.time() - 60)};1.050\n"
    await cluster.create(manifest("v1", "ConfigMap", "german", OURS, data={"grid.csv": rows}))
    source = {"name": "german", "columns": {"time": "Zeit", "intensity": "CO2"}}
    await cluster.create(grid_zone("coal", {"configMap": source}))
    await until_status(cluster, "coal", "InForce", gramsPerKwh=1050)
