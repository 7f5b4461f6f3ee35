"""One scenario, live and replayed."""

import time

import numpy as np

from e2e.deferral_steps import HOUR, created_at, planned_start
from e2e.steps import add_bare_nodes, name_of, node_of, until_all_bound
from green_api import names
from green_scheduler.core.model.series import Series, Signal
from green_sim.replay.compare import compare
from green_sim.replay.documents import Document
from green_sim.replay.fleet import read_fleet
from green_sim.replay.policies import named
from green_sim.replay.scenario import Foresight, Job, Scenario
from green_sim.sandbox import manifests
from green_sim.sandbox.manifests import INSTANCE_TYPE, REGION

NODES = {"gas-1": ("gas", "thirsty", 8), "sun-1": ("sun", "frugal", 5), "sun-2": ("sun", "thirsty", 8)}
# CPUs and seconds of delay. They run for a minute, so none ends.
WORK = {"a-hurried": (1, 0), "b-patient": (3, 600), "c-large": (4, 601), "d-brief-wait": (2, 2)}


async def test_the_replay_makes_the_live_schedulers_decisions(cluster):
    nodes = [
        manifests.node(name, cpus, labels={REGION: zone, INSTANCE_TYPE: make})
        for name, (zone, make, cpus) in NODES.items()
    ]
    resources = [
        manifests.power_profile("frugal", 50, 100),
        manifests.power_profile("thirsty", 50, 210),
        manifests.grid_zone("gas", manifests.fixed(300)),
        manifests.grid_zone("sun", {"configMap": {"namespace": cluster.namespace, "name": "sun"}}),
    ]
    await add_bare_nodes(cluster, *nodes)
    now = int(time.time())
    rows = {now - HOUR: 5000, now + 15: 10, now + 3 * HOUR: 500}
    await cluster.create(manifests.grid_series("sun", rows, cluster.namespace))
    await cluster.configure(*resources)
    for name, (cpus, delay) in WORK.items():
        await cluster.create(manifests.pod(name, cpus, {names.MAX_DELAY: f"{delay}s", names.RUNTIME: "60s"}))
    live = await until_all_bound(cluster, len(WORK))

    jobs = [
        Job(name_of(pod), created_at(pod), 60, WORK[name_of(pod)][0], max_delay=WORK[name_of(pod)][1])
        for pod in live
    ]
    fleet = read_fleet([Document("live", 0, body) for body in (*nodes, *resources)], ["sun"])
    grids = {"sun": Signal(Series.of_rows(list(rows), list(rows.values())))}
    comparison = compare(Scenario(grids, jobs, fleet, None, Foresight(is_learned=False)), [named("green")])
    placed = comparison.results[0].outcome.placed

    assert [comparison.machines.names[node] for node in placed.nodes] == list(map(node_of, live))
    assert np.floor(placed.starts).tolist() == [planned_start(pod) or created_at(pod) for pod in live]
