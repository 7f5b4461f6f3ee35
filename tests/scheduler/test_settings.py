"""Where a pod's settings come from, seen through whether it is pinned."""

import msgspec
import pytest

from green_api.objects.workload import Workload
from green_scheduler.core.model.decisions import FetchOwner, Warn
from green_scheduler.core.model.events import OwnerFetched
from tests.scheduler.builders import batch_pod, node, pod, policy, reading, workload
from tests.scheduler.world import World

LAYERS = ("pod", "job", "cronjob", "namespace", "cluster")


def machine(*objects):
    return World(node("n"), reading("n", [40, 50]), *objects)


@pytest.mark.parametrize("nearest", LAYERS)
@pytest.mark.parametrize(("first", "rest", "cpus"), [("Always", "Never", "0"), ("Never", "Always", "")])
def test_the_nearest_layer_that_says_anything_decides(nearest, first, rest, cpus):
    says = {layer: {} for layer in LAYERS} | {
        layer: {"pinning": rest} for layer in LAYERS[LAYERS.index(nearest) :]
    }
    says[nearest] = {"pinning": first}
    cronjob = workload("CronJob", "nightly", says["cronjob"])
    job = workload("Job", "nightly-1", says["job"], owner=cronjob)
    world = machine(
        cronjob, job, policy("own", "default", cores=says["namespace"]), policy(cores=says["cluster"])
    )
    assert world.pin(pod("p", annotations=says["pod"], owner=job)) == cpus


def test_of_the_policies_that_select_a_pod_the_highest_priority_wins_and_then_the_name():
    def saying(name, pinning, **spec):
        return policy(name, "default", cores={"pinning": pinning}, **spec)

    chosen = {"matchLabels": {"chosen": "yes"}}
    world = machine(
        saying("b", "Always"), saying("a", "Never"), saying("c", "Always", priority=1, podSelector=chosen)
    )
    assert world.pin(pod("plain")) == ""
    assert world.pin(pod("selected", labels={"chosen": "yes"})) == "0"


def test_only_the_cluster_s_limits_cap_and_they_cap_every_pod():
    asking = {"pinning": "always"}
    assert (
        machine(policy("own", "default", limits={"pinning": "Never"})).pin(pod("p", annotations=asking))
        == "0"
    )
    world = machine(policy(limits={"pinning": "Auto"}, podSelector={"matchLabels": {"no": "pod"}}))
    assert world.pin(pod("service", annotations=asking)) == ""
    assert world.pin(batch_pod("batch", annotations=asking)) == "0"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("pinning", "sometimes"),
        ("pining", "always"),
        ("runtime", "90"),
        ("runtime", "0"),
        ("max-delay", "-4h"),
        ("deadline", "tomorrow"),
        ("deadline", "2030-01-31T06.30Z"),
        ("deadline", "2030-02-30T06:00:00Z"),
        ("latency-sensitive", "yes"),
        ("depends-on", "load-data"),
        ("workload-type", ""),
        ("architectures", "x86"),
    ],
)
def test_an_invalid_annotation_is_named_and_the_pod_runs_now_unpinned(name, value):
    world = machine()
    assert world.pin(batch_pod("p", annotations={name: value})) == ""
    [warning] = world.all(Warn)
    assert f"green-scheduler.io/{name}: {value!r}" in warning.message


def test_valid_annotations_draw_no_warning():
    valid = {
        "max-delay": "1H30m",
        "deadline": "2030-01-31t06:00:00+01:00",
        "depends-on": "Job/a, cronjob/b",
        "cpus": "7",
    }
    world = machine()
    assert world.pin(batch_pod("p", annotations=valid)) == "0"
    assert world.all(Warn) == []


def test_pods_that_outran_their_owner_wait_for_one_fetch():
    flow = workload("Workflow", "w", {"pinning": "never"}, api_version="argoproj.io/v1alpha1")
    world = machine(batch_pod("a", owner=flow), batch_pod("b", owner=flow))
    [fetch] = world.decisions
    assert isinstance(fetch, FetchOwner)
    world.engine.apply(OwnerFetched(fetch.owner.uid, msgspec.convert(flow, Workload)))
    assert "set to never" in world.run().why_placed("b")


def test_an_owner_that_never_turns_up_holds_a_pod_for_two_seconds():
    world = machine(pod("p", owner=workload("Job", "lost")))
    assert world.run(1.9).node_of("p") is None
    assert "could not read the annotations of its owner, Job lost" in world.run(0.2).why_placed("p")


def test_a_flood_of_annotations_gives_one_short_warning():
    flood = {f"key-{number}": "" for number in range(5000)} | {"deadline": "t" * 100_000}
    [warning] = machine(pod("p", annotations=flood)).all(Warn)
    assert "longer than 2048 characters" in warning.message
    assert len(warning.message) < 1024
