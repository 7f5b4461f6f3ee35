"""The agent describes the pods that have ended, for a scheduler that missed them."""

import time

import msgspec
import pytest

from green_agent.pods import Pod
from green_api import readings
from green_api.times import format_time
from tests.agent.trees import write_usage


def running(uid, name="index-x7", labels=None, containers=1):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "index", "uid": "j", "controller": True}
    metadata = {
        "namespace": "shop",
        "name": name,
        "uid": uid,
        "labels": labels or {},
        "ownerReferences": [owner],
    }
    asked = {"cpu": "2", "memory": "1Gi", "nvidia.com/gpu": "1"}
    spec = {
        "containers": [{"name": "main", "image": "secret:1", "resources": {"requests": asked}}] * containers
    }
    status = {"phase": "Running", "startTime": format_time(time.time() - 100)}
    return msgspec.convert({"metadata": metadata, "spec": spec, "status": status}, Pod)


async def test_a_deleted_pod_is_described_and_a_running_one_is_not(roots, sampling):
    labels = {f"example.com/{'x' * 50}{number}": "y" * 60 for number in range(9)} | {"team": "search"}
    for uid, name in (("gone", "index-x7"), ("stays", "index-y8")):
        write_usage(roots, uid, 5)
        sampling.pods.changed(running(uid, name, labels))
    sampling.pods.deleted("shop/index-x7")

    reply = msgspec.json.encode(await sampling.read())

    ended, none = (pod.ended for pod in readings.decode(reply).pods)
    assert (ended.namespace, ended.name, ended.owner.name, none) == ("shop", "index-x7", "index", None)
    assert ended.ran_seconds == pytest.approx(100, abs=10)
    assert (ended.labels["team"], len(ended.labels)) == ("search", 3)
    assert [each.resources.requests for each in ended.spec.containers] == [
        {"cpu": "2", "nvidia.com/gpu": "1"}
    ]
    assert b"secret:1" not in reply


async def test_large_pods_cannot_swell_the_reply(roots, sampling):
    for number in range(100):
        write_usage(roots, f"u{number}", 1)
        sampling.pods.changed(running(f"u{number}", f"{number:x>250}", containers=200))
        sampling.pods.deleted(f"shop/{number:x>250}")
    reading = await sampling.read()
    assert len(msgspec.json.encode(reading)) < 100_000
    assert reading.pods[-1].ended, "the latest come first"
