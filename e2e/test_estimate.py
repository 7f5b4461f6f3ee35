"""`kubectl green estimate` on a cluster that has nothing of ours, as an account that can only list."""

import asyncio
import json

import pytest

from green_sim.sandbox.control_plane import control_plane
from tests.cli.test_estimate import cron_job, node, write_grid
from tests.cli.test_main import run


async def green(*arguments):
    done = await asyncio.to_thread(run, *map(str, arguments))
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


async def test_a_reader_gets_an_estimate_that_simulate_repeats_from_its_files(tmp_path):
    grid, workload, fleet = write_grid(tmp_path / "grid.csv"), tmp_path / "jobs.csv", tmp_path / "fleet.yaml"
    cron_jobs = (
        cron_job("report", "0 1 * * *", timeZone="Europe/Berlin"),
        cron_job("poll", "* * * * *"),
        cron_job("paused", suspend=True),
    )
    objects = {"apiVersion": "v1", "kind": "List", "items": [node(), *cron_jobs]}
    async with control_plane() as plane:
        await plane.kubectl("create", "--filename=-", stdin=json.dumps(objects))
        for what in (
            "serviceaccount reader",
            "clusterrole reader --verb=list --resource=nodes,pods,jobs,cronjobs,services",
            "clusterrolebinding reader --clusterrole=reader --serviceaccount=default:reader",
        ):
            await plane.kubectl("create", *what.split())
        kubeconfig = await plane.token_kubeconfig("default", "reader")

        files = "--grid", grid, "--workload-out", workload, "--fleet-out", fleet
        answer = await green("estimate", "--kubeconfig", kubeconfig, *files, "-o", "json")

    report, poll = answer["workloads"]
    # Two typical CPUs add 2 * (3.5 - 0.74) W for an hour, which moves from 400 g/kWh to 100.
    nightly_grams = 5.52 * 300 / 1000
    assert report["savedKgPerYear"] == pytest.approx(365 * nightly_grams / 1000, rel=0.01)
    assert (poll["name"], poll["replayed"], answer["suspended"]) == ("poll", False, 1)
    assert [note.partition(", so")[0] for note in answer["notes"] if "may not list" in note] == [
        "You may not list resourcequotas",
        "You may not list deployments, statefulsets, daemonsets",
    ]

    files = "--grid", grid, "--workload", workload, "--fleet", fleet
    results = (await green("simulate", *files, "--compare", "default,green", "--json"))["results"]

    saved = results["default"]["workloadCarbonGrams"] - results["green"]["workloadCarbonGrams"]
    assert saved == pytest.approx(9 * nightly_grams, rel=0.01)
