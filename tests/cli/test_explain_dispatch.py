"""`explain` of a Job that MultiKueue's manager has dispatched."""

import re

import pytest

from e2e.plugin_steps import drawn
from green_api import names
from kubectl_green import queueing
from tests.cli.stand_in import serving
from tests.cli.test_explain_kueue import job, queued
from tests.cli.test_explain_workload import explained


def dispatched():
    """The Job, its Workload and the receipt."""
    owner, workload = queued(job(), {})
    workload["metadata"]["uid"] = "w"
    status = {
        "podUID": "w",
        "isWorkload": True,
        "phase": "Running",
        "owner": "Job/train",
        "ownerUID": owner["metadata"]["uid"],
        "where": "Admitted by paris.",
        "cluster": "paris",
        "clusters": [
            {"cluster": "paris", "zone": "france", "estimatedGrams": 259, "transferGrams": 112},
            {"cluster": "frankfurt", "zone": "germany", "estimatedGrams": 901},
        ],
        "baseline": "the mean",
        "savedByPlaceGrams": 321,
        "savedByTimeGrams": -15,
    }
    metadata = {"name": "job-train-1", "namespace": "default"}
    receipt = {"apiVersion": names.API_VERSION, "kind": "PodCarbon", "metadata": metadata, "status": status}
    return owner, workload, receipt


def check(text):
    assert "Admitted by paris." in text
    assert "An estimated +321 g by its cluster and -15.0 g by waiting, against the mean." in text
    assert re.search(r"paris +france +259 g +112 g +admitted", text)


@pytest.mark.parametrize("is_deleted", [False, True])
async def test_a_job_says_where_it_went_and_its_receipt_is_no_pod(tmp_path, is_deleted):
    found, text = await explained(tmp_path, "jobs", "train", *dispatched()[2 * is_deleted :])

    check(text)
    assert (found.workload.pods, found.workload.dispatch["cluster"]) == ({}, "paris")


async def test_so_does_its_workload(tmp_path):
    async with serving(tmp_path, *dispatched()) as cluster:
        check(drawn(queueing.draw, await queueing.gather(cluster, "default", "train")))
