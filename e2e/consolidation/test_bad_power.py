"""BMCs and machines that fail. Each shows in the status, harms nothing, and lets the next node be tried."""

import asyncio

import pytest
from aiohttp import web

from e2e.consolidation.rack import daemon_set, service
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.bmc import SECRET, Bmc
from green_sim.sandbox.manifests import INSTANCE_TYPE, power_profile

pytestmark = pytest.mark.slow

_UNCONTROLLED = "its power could not be controlled"


async def test_a_bmc_that_is_dead_silent_or_refuses(rack, report):
    # These three draw the most, so they are tried first.
    dead, silent, refusing = bad = await rack.add_nodes(3, {INSTANCE_TYPE: "old"})
    slow, *_ = good = await rack.add_nodes(3, {INSTANCE_TYPE: "new"})
    await rack.cluster.configure(power_profile("old", 300, 400), power_profile("new", 100, 200))
    # They could move, but must not for a node whose BMC does not answer.
    await rack.run(
        daemon_set(), *(service(f"on-{node}", 2, 0.5, on=node, protected=True) for node in (dead, silent))
    )

    async def fault(node, reset_type, forward):
        if node == silent:
            await asyncio.Future()
        if node == slow:
            await asyncio.sleep(2)
        if node == refusing and reset_type:
            return web.json_response({"error": {"message": "Insufficient privilege"}}, status=403)
        return None

    rack.front.fault = fault
    redfish = rack.front.bmc.redfish | {"systems": {dead: Bmc.new().url_template.format(node=dead)}}
    await rack.consolidate(minNodes=3, power={"bootTime": "15s", "redfish": redfish})

    for said in await asyncio.gather(*(rack.until_said(node, f"^Needed.*{_UNCONTROLLED}") for node in bad)):
        report(said)
    report("Ready=False: " + (await rack.until_ready_condition("False"))["message"])
    assert await rack.until_at_rest(len(good)) == good, "a BMC that is merely slow still works"
    assert not any("Draining" in rack.witness.states[node] for node in (dead, silent))
    assert rack.witness.states[refusing][:4] == ["Unneeded", "Draining", "PoweringOff", None]


async def test_a_wrong_password_moves_no_pod(rack, report):
    await rack.add_nodes(3)
    await rack.run(service("web", 3, 1, protected=True))
    secret = f"{names.NAMESPACE}/{SECRET}"
    await rack.cluster.plane.client.patch(kinds.SECRETS, secret, {"stringData": {"password": "mistyped"}})

    await rack.consolidate()

    for node in rack.cluster.hosts:
        said = await rack.until_said(node, f"^Needed.*{_UNCONTROLLED}")
    report(said)
    assert not any("Draining" in states for states in rack.witness.states.values())
    assert not rack.emulator.requests


async def test_a_node_that_does_not_come_back_and_one_that_is_switched_on_by_hand(rack, report):
    await rack.add_nodes(5)
    await rack.run(daemon_set(), service("web", 2, 3))
    await rack.consolidate(headroomPercent=0)
    off = await rack.until_at_rest(3)

    # Whichever is woken first does not boot.
    rack.broken = set(off)
    await rack.cluster.create(service("big", 1, 7))
    [broken] = await rack.until("a node to be woken", lambda: rack.witness.in_state("Waking"))
    rack.broken = {broken}
    report(await rack.until_said(broken, "has not come back"))
    await rack.until_serving("big", 1)
    assert rack.witness.in_state("Waking") == [broken], "it stays closed"

    [by_hand] = rack.witness.in_state("Off")
    await rack.emulator.switch_by_hand(by_hand, "On")
    report(await rack.until_said(by_hand, "^Needed.*switched it on by hand"))
    assert rack.cluster.hosts[by_hand].is_on

    # Someone repairs the first, and it is opened. That gives the second time to be switched off wrongly.
    rack.cluster.hosts[broken].switch(True)
    await rack.until("the repaired node to open", lambda: None in rack.witness.states[broken])
    assert rack.witness.states[by_hand][-1] is None
    assert [power for node, power in rack.emulator.requests if node == by_hand] == ["Off", "On"]
