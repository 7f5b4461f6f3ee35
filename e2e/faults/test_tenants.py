"""One tenant's backlog, large pod or defect delays nobody else."""

import asyncio
import itertools
import sys
import time
from pathlib import Path

import pytest

from e2e.release_steps import run
from e2e.steps import (
    add_bare_nodes,
    clear_away,
    create_namespace,
    delete_pod,
    place,
    until_all_bound,
    until_refused,
)
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.cluster import Cluster, sandbox
from green_sim.sandbox.control_plane import SCHEDULER, Program
from green_sim.sandbox.manifests import node, pod
from green_sim.sandbox.processes import LOOPBACK, free_port, until

PROMISED_SECONDS = 5
BACKLOG = 3000
FULL, FREE = {"pool": "full"}, {"pool": "free"}


@pytest.fixture
async def direct():
    """A cluster of its own, which is quicker to start than thousands of pods are to delete."""
    async with sandbox() as cluster:
        await cluster.plane.until_served(kinds.SERVICE_ACCOUNTS.path("default/default"))
        yield cluster
        assert "Traceback" not in cluster.scheduler.process.log()


@pytest.mark.slow
async def test_a_backlog_for_a_full_pool_does_not_keep_a_new_pod_waiting(direct):
    await add_bare_nodes(direct, node("full", 1, labels=FULL), node("free", 64, labels=FREE))
    await place(direct, pod("occupant", nodeSelector=FULL))
    for first in range(0, BACKLOG, 100):
        await direct.create(*(pod(f"w{n}", nodeSelector=FULL) for n in range(first, first + 100)))

    async def all_tried():
        return await direct.scheduler.metric("green_scheduler_held_pods", reason="Unschedulable") == BACKLOG

    await direct.until("the backlog to be tried", all_tried)
    ended = 0

    async def end_five_pods_a_second():
        nonlocal ended
        for ended in itertools.count():
            await direct.create(pod(f"brief-{ended}", nodeName="free", schedulerName="default-scheduler"))
            await delete_pod(direct, f"brief-{ended}")
            await asyncio.sleep(0.2)

    churn = asyncio.create_task(end_five_pods_a_second())
    try:
        await until("pods to end", lambda: ended >= 10)
        began = time.monotonic()
        await place(direct, pod("new", nodeSelector=FREE))
        assert time.monotonic() - began < PROMISED_SECONDS
    finally:
        churn.cancel()


@pytest.mark.slow
async def test_many_anti_affinity_terms_of_one_pod_do_not_keep_the_others_waiting(cluster):
    def term(number):
        selector = {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": [f"v{number}"]}]}
        return {"topologyKey": f"example.com/t{number}", "labelSelector": selector, "namespaceSelector": {}}

    await add_bare_nodes(cluster, *(node(f"n{number}", 100) for number in range(3)))
    terms = {"requiredDuringSchedulingIgnoredDuringExecution": list(map(term, range(3000)))}
    await place(cluster, pod("large", affinity={"podAntiAffinity": terms}))
    await cluster.create(*(pod(f"other-{number}") for number in range(150)))
    began = time.monotonic()
    await until_all_bound(cluster, 151)
    assert time.monotonic() - began < PROMISED_SECONDS


async def test_a_strategy_that_raises_for_one_pod_stops_no_other(plane):
    kubeconfig = await plane.token_kubeconfig(names.NAMESPACE, SCHEDULER)
    address, script = f"{LOOPBACK}:{free_port()}", Path(__file__).with_name("defective_scheduler.py")
    process = plane.spawn(
        "defective", [sys.executable, script, f"--kubeconfig={kubeconfig}", f"--listen={address}"]
    )
    cluster = Cluster(plane, scheduler := Program(process, f"http://{address}"), "defect")
    try:
        await scheduler.until_ready()
        await create_namespace(cluster)
        await add_bare_nodes(cluster, node("n1", 4))
        await cluster.create(pod("troubled", 3))
        await until_refused(cluster, "troubled", "SchedulerError", "ZeroDivisionError: a planted defect")
        await place(cluster, pod("other", 1))

        doctor = await run("kubectl-green", "doctor", f"--kubeconfig={plane.kubeconfig}", "-o", "json")
        assert doctor.status != 0
        assert "a planted defect" in doctor.output
        assert "defect/troubled" in process.log()
        assert "ZeroDivisionError: a planted defect" in process.log()
        assert await scheduler.metric("green_scheduler_defects_total", where="attempt") >= 1
        assert await scheduler.get("/healthz")
    finally:
        process.kill()
        await plane.client.delete(kinds.LEASES, f"{names.NAMESPACE}/")
        await clear_away(cluster)
