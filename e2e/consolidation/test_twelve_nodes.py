"""Twelve nodes, a quarter requested, go down to the least, and a burst wakes them. Then again with kills."""

import asyncio
import json
import math
import time
from collections import Counter

import pytest
from aiohttp import web

from e2e.consolidation.rack import OURS, daemon_set, model, service
from e2e.consolidation.witness import CPUS, app_of, closed_as, state_of
from e2e.steps import name_of
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.manifests import disruption_budget

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

NODES, REQUESTED, DAEMON_CPUS, HEADROOM = 12, 24, 0.1, 0.2
LEAST = math.ceil(REQUESTED / (CPUS * (1 - HEADROOM) - DAEMON_CPUS))
REPLICAS = {"web": 12, "api": 6, "db": 3}
BUDGETS = {"web": 11, "api": 5, "db": 2}
# The nodes that are left have room for one of these pods each at most.
BURST, BURST_CPUS = 4, 5


async def fill_a_quarter(rack):
    nodes = await rack.add_nodes(NODES)
    await rack.run(
        daemon_set(DAEMON_CPUS),
        service("web", REPLICAS["web"], 1),
        service("api", REPLICAS["api"], 1, OURS),
        service("db", REPLICAS["db"], 1, kind="StatefulSet"),
        service("lone", 1, 1, on="n03", protected=True),
        model("bare", 1, on="n03", protected=True),
        model("marked", 1, on="n10", protected=True, annotations={names.DO_NOT_EVICT: "true"}),
        *(disruption_budget(app, least) for app, least in BUDGETS.items()),
    )
    assert sum(len(rack.witness.pods_on(node)) for node in nodes) == REQUESTED == NODES * CPUS / 4
    assert all(rack.witness.pods_on(node) for node in nodes), "no node may be empty to begin with"


async def go_down(rack, report, bmc=None):
    began, witness = time.monotonic(), rack.witness
    await rack.consolidate(bmc)
    off = await rack.until_at_rest(NODES - LEAST - 1, seconds=300)

    assert LEAST <= NODES - len(off) <= LEAST + 1
    assert [await rack.emulator.read(node) for node in off] == ["Off"] * len(off)
    assert {app: witness.serving(app) for app in REPLICAS} == REPLICAS
    moves = Counter(map(app_of, witness.evicted.values()))
    assert moves["web"], "kube-scheduler's pods move"
    assert all(moves[app] <= REPLICAS[app] for app in moves), "some pod was moved twice"
    report(
        f"{NODES} nodes, {REQUESTED} of {NODES * CPUS} CPUs requested: {NODES - len(off)} left running "
        f"after {time.monotonic() - began:.0f} s; the least is {LEAST}. Evictions: {dict(moves)}"
    )
    return off


async def burst(rack, report, off):
    began = time.monotonic()
    # Two schedulers may race for room that is free already. So ours follow as soon as theirs have been tried.
    await rack.cluster.create(service("burst-theirs", BURST // 2, BURST_CPUS))
    await rack.until_tried("burst-theirs", BURST // 2)
    await rack.run(service("burst-ours", BURST // 2, BURST_CPUS, OURS))
    await rack.until_serving("burst-theirs", BURST // 2)
    seconds = time.monotonic() - began
    woken = {node for node, power in rack.emulator.requests if power == "On"}
    assert (rack.nodes_of("burst-theirs") | rack.nodes_of("burst-ours")) & woken
    assert woken < set(off), "no more are woken than the burst needs"
    report(
        f"A burst of {BURST} pods of {BURST_CPUS} CPUs woke {len(woken)} nodes, and ran after {seconds:.0f} s"
    )


def sum_up(rack, report):
    witness = rack.witness
    fewest = (
        f"{app} {witness.fewest_serving.get(app, REPLICAS[app])} (budget {BUDGETS[app]})" for app in BUDGETS
    )
    report(f"Fewest Ready: {', '.join(fewest)}")
    report(f"{witness.shutdowns} shutdowns; the witness saw {len(witness.faults)} faults")


async def test_they_go_down_to_the_least_and_a_burst_wakes_them(rack, report):
    await fill_a_quarter(rack)
    off = await go_down(rack, report)

    # With most of the cluster silent, the node lifecycle controller must still act on a node's going.
    def are_unreachable():
        taints = (rack.witness.nodes[node]["spec"]["taints"] for node in off)
        return all(any(each["key"].endswith("/unreachable") for each in some) for some in taints)

    await rack.until("the nodes that are off to be unreachable", are_unreachable)
    assert rack.witness.in_state(None, "Off") == sorted(rack.witness.nodes), "it has come to rest"
    await burst(rack, report, off)
    sum_up(rack, report)


class Killer:
    """Kills the scheduler once at each step, just before or just after its request takes effect."""

    STEPS = (
        "after Unneeded",
        "after Draining",
        "before an eviction",
        "after an eviction",
        "after PoweringOff",
        "before GracefulShutdown",
        "after GracefulShutdown",
        "before Off",
        "after Off",
        "after Waking",
        "before On",
        "after On",
        "before an opening",
        "after an opening",
    )

    def __init__(self, rack):
        self.struck = {}  # by step: the records that the kill left behind
        self._rack, self._process = rack, rack.cluster.scheduler.process
        self._kills = asyncio.Queue()
        rack.proxy.inject(self._step_of, self._at_the_api_server)
        rack.front.fault = self._at_the_bmc

    @staticmethod
    def _step_of(call):
        if call.path.endswith("/eviction"):
            return "an eviction"
        if call.method == "PATCH" and call.path.startswith(kinds.NODES.path()) and "dryRun" not in call.query:
            return state_of(json.loads(call.body.replace(b"null", b'"{}"'))) or "an opening"
        return None

    async def _at_the_api_server(self, call):
        async def deliver():
            await call.deliver()
            return call.status < 300

        step = self._step_of(call)
        if not self._is_wanted(step):
            return await call.forward()
        await asyncio.shield(self._strike(step, deliver))
        return call.hang_up()

    async def _at_the_bmc(self, node, reset_type, forward):
        async def deliver():
            return (await forward()).status < 300

        if not self._is_wanted(reset_type):
            return None
        await asyncio.shield(self._strike(reset_type, deliver))
        return web.Response(status=503)

    def _is_wanted(self, step):
        return any(f"{when} {step}" in set(self.STEPS) - set(self.struck) for when in ("before", "after"))

    async def _strike(self, step, deliver):
        """The process dies first, so it never hears the answer. What it has sent may still land."""
        if not self._process.pid:
            return
        self._process.kill()
        before = f"before {step}"
        if before in self.STEPS and before not in self.struck:
            self._kills.put_nowait(before)
        else:
            self._kills.put_nowait(f"after {step}" if await deliver() else None)

    async def revive(self):
        """After each kill, checks what it left behind, and starts the scheduler again."""
        rack = self._rack
        while True:
            step = await self._kills.get()
            nodes = await rack.cluster.all(kinds.NODES)
            going_down = {node for node, power in dict(rack.emulator.requests).items() if power == "Off"}
            for node in nodes:
                if closed_as(node) or name_of(node) in {*going_down, *rack.off}:
                    assert state_of(node) == closed_as(node) is not None, f"{name_of(node)}, {step}"
            if step:
                self.struck[step] = Counter(filter(None, map(state_of, nodes)))
            await rack.replace_scheduler()


@pytest.mark.parametrize("rack", ["proxied"], indirect=True)
async def test_the_same_with_a_kill_at_each_step(rack, report):
    await fill_a_quarter(rack)
    killer = Killer(rack)
    async with asyncio.TaskGroup() as tasks:
        reviving = tasks.create_task(killer.revive())
        off = await go_down(rack, report, rack.front.bmc)
        await burst(rack, report, off)
        reviving.cancel()

    assert set(killer.struck) == set(Killer.STEPS)
    sum_up(rack, report)
    for step in Killer.STEPS:
        report(f"kill -9 {step}: every closed or off node had its record {dict(killer.struck[step])}")
