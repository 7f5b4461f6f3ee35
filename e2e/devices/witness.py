"""Judges a whole test by the history of its pods and ResourceClaims, so that no moment of it is missed.

It shares no code with the scheduler's rules. Both kinds are stored in one etcd, so their resource versions
put all changes in one order.
"""

import asyncio
import contextlib
import json

from e2e.device_steps import devices_of
from green_api.kube import kinds
from green_sim.sandbox.processes import until


def _version(item):
    return int(item["metadata"]["resourceVersion"])


class Witness:
    def __init__(self, cluster):
        self._cluster = cluster
        self._changes = []

    async def follow(self, kind, version):
        path = kind.path(f"{self._cluster.namespace}/")
        while True:
            params = {"watch": "true", "resourceVersion": version, "timeoutSeconds": "10"}
            async with self._cluster.plane.client.open("GET", path, params=params) as response:
                async for line in response.content:
                    event = json.loads(line)
                    assert event["type"] != "ERROR", event
                    self._changes.append(event)
                    version = event["object"]["metadata"]["resourceVersion"]

    async def faults(self):
        """Each device that bound pods ever had through two claims, and each pod that lacked its own."""
        await until("the witness to catch up", self._is_current)
        found = set()
        for pods, claims in self._states():
            holders = {}
            for name, pod in pods.items():
                for claim in map(claims.get, _claims_of(pod) if pod["spec"].get("nodeName") else ()):
                    consumers = claim["status"].get("reservedFor", ()) if claim else ()
                    if pod["metadata"]["uid"] not in (each["uid"] for each in consumers):
                        found.add(f"{name} was bound without its claim")
                        continue
                    for device in devices_of(claim):
                        if device[1] != pod["spec"]["nodeName"]:
                            found.add(f"{name} was bound away from its device")
                        if holders.setdefault(device, claim) is not claim:
                            found.add(f"{device[1]}/{device[2]} was given twice")
        return found

    def _states(self):
        objects = {"Pod": {}, "ResourceClaim": {}}
        for change in sorted(self._changes, key=lambda change: _version(change["object"])):
            item = change["object"]
            objects[item["kind"]][item["metadata"]["name"]] = item
            if change["type"] == "DELETED":
                del objects[item["kind"]][item["metadata"]["name"]]
            yield objects["Pod"], objects["ResourceClaim"]

    async def _is_current(self):
        seen = {_version(change["object"]) for change in self._changes}
        present = [*await self._cluster.all(kinds.PODS), *await self._cluster.all(kinds.RESOURCE_CLAIMS)]
        return seen.issuperset(map(_version, present))


def _claims_of(pod):
    made = {
        each["name"]: each["resourceClaimName"] for each in pod["status"].get("resourceClaimStatuses", ())
    }
    return [
        each.get("resourceClaimName") or made[each["name"]] for each in pod["spec"].get("resourceClaims", ())
    ]


@contextlib.asynccontextmanager
async def witnessed(cluster):
    """The namespace must have no pod or claim yet."""
    witness, tasks = Witness(cluster), []
    for kind in (kinds.PODS, kinds.RESOURCE_CLAIMS):
        listed = json.loads(await cluster.plane.client.request("GET", kind.path(f"{cluster.namespace}/")))
        tasks.append(asyncio.create_task(witness.follow(kind, listed["metadata"]["resourceVersion"])))
    try:
        yield witness
    finally:
        for task in tasks:
            if not task.cancel():
                task.result()
