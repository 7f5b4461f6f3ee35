"""The totals, as `kubectl green report` gives them, when the agent and the scheduler are each killed."""

import asyncio
import json
import time

import pytest

from e2e.energy_steps import (
    add_metered_node,
    assert_within,
    kubectl_green,
    pod_on,
    until_idle_is_known,
    until_it_has_used,
    until_reported,
)
from e2e.steps import delete_pod, place
from e2e.truth import JOULES_PER_KWH
from green_api.kube import kinds
from green_sim.sandbox.cluster import sandbox
from green_sim.sandbox.manifests import fixed, grid_zone

CPUS, GRAMS_PER_KWH, PUE = 12, 400, 1.25


async def assert_refused(kubeconfig, complaint, *arguments):
    status, output, errors = await kubectl_green(kubeconfig, "report", *arguments)
    assert (status, output, len(errors.splitlines())) == (1, "", 1), errors
    assert complaint in errors


async def test_a_report_that_cannot_be_made_says_why_in_one_line(plane):
    visitor = plane.certificate_kubeconfig("visitor", "visitors")
    await asyncio.gather(
        assert_refused(plane.kubeconfig, "stored no totals", "--scheduler-name=blue", "--context=sandbox"),
        assert_refused(plane.kubeconfig, "cannot use the context absent", "--context=absent"),
        assert_refused(visitor, "you may not list configmaps in green-system"),
    )


@pytest.mark.slow
async def test_the_totals_are_within_two_percent_of_what_the_machine_drew():
    async with sandbox() as cluster:
        scheduler, plane = cluster.scheduler, cluster.plane
        await cluster.configure(grid_zone("here", fixed(GRAMS_PER_KWH), pue=PUE))
        # The books are to open on a node that is already measured.
        await scheduler.process.stop()
        truth = await add_metered_node(cluster, "n1", "here")
        await (agent := cluster.nodes["n1"].agent).until_ready()
        await scheduler.restart()
        opened = time.time()
        await until_idle_is_known(cluster, "n1")
        bound = await place(cluster, pod_on("n1", "steady", CPUS))

        async def work(seconds):
            await until_it_has_used(truth, bound, truth.cpu_seconds(bound) + CPUS * seconds)

        for program in (scheduler, agent):
            await work(7)
            program.process.kill()
            await work(1)
            await program.restart()
            await cluster.until_agents_heard()
        await work(5)
        # Deleting the node closes its books at a known moment.
        await plane.client.delete(kinds.NODES, "n1")
        closed = time.time()
        await delete_pod(cluster, "steady")
        receipt = await cluster.until_recorded("steady", "Finished")
        await until_reported(cluster, 1)
        scheduler.process.kill()  # the report needs none
        report = await until_reported(cluster, 1)
        print(receipt["basis"])

        rows, total = {row["namespace"]: row for row in report["rows"]}, report["total"]
        # The model is of the processor alone. For the rest we expect 15% of that, and 1 W for each CPU.
        by_rapl = truth.node_joules(opened, closed)
        drawn = 1.15 * by_rapl + 16 * (closed - opened)
        metered = total["energyJoules"] - rows["(unmetered)"]["energyJoules"]
        assert_within(0.02, "the metered joules", metered, by_rapl)
        assert_within(0.02, "the total's joules", total["energyJoules"], drawn)
        assert_within(0.02, "its grams", total["carbonGrams"], drawn / JOULES_PER_KWH * PUE * GRAMS_PER_KWH)
        assert_within(0.05, "the pod's joules", receipt["energyJoules"], truth.joules(bound))
        assert_within(1e-4, "its row", rows["default"]["energyJoules"], receipt["energyJoules"])
        assert list(rows) == ["default", "(idle)", "(system)", "(unmetered)"]
        assert total["pods"] == 1
        assert 0 < total["measuredPercent"] < 100, "the agent's absence is marked as estimated"
        assert report["accountedHours"] * 3600 > closed - opened - 1
        await assert_refused(plane.kubeconfig, "there is no namespace defualt", "-n=defualt")
        status, output, _ = await kubectl_green(plane.kubeconfig, "report", "-n=kube-public", "-ojson")
        assert (status, json.loads(output)["total"]["energyJoules"]) == (0, 0), "it exists, and ran nothing"
        assert "Traceback" not in scheduler.process.log()
