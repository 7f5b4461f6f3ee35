"""The simulated cluster carries out each kind of decision, and the engine hears of the result."""

import msgspec
import pytest

from green_api import names
from green_api.objects.workload import Workload
from green_scheduler.core.model import decisions
from green_scheduler.core.model.volumes import SELECTED_NODE
from tests.scheduler.builders import claim, mounting, node, pod, storage_class, volume, workload
from tests.scheduler.deferral.day import GATE, Day, task
from tests.scheduler.world import World


def withholding_nothing(world):
    world.withheld = ()
    return world


def test_a_victim_is_evicted_and_its_preemptor_bound():
    world = withholding_nothing(World(node("n", cpu="1"), pod("low")))
    world.add(pod("high", priority=100)).run(5)
    assert (world.get("Pod", "default/low"), world.node_of("high")) == (None, "n")


def test_a_claim_is_bound_to_the_volume_that_was_chosen():
    world = withholding_nothing(World(node("a"), node("b"), storage_class(), volume("v", "b"), claim("c")))
    assert world.place(pod("p", volumes=mounting("c"))) == "b"
    assert world.get("PersistentVolume", "v").spec.claim_ref.name == "c"


def test_a_claim_is_provisioned_on_the_node_that_was_chosen():
    world = withholding_nothing(World(node("a"), storage_class(provisioner="csi"), claim("c")))
    assert world.place(pod("p", volumes=mounting("c"))) == "a"
    assert world.get("PersistentVolumeClaim", "default/c").metadata.annotations[SELECTED_NODE] == "a"


@pytest.mark.parametrize(("exists", "hour"), [(True, 3), (False, 0)])
def test_an_owner_that_no_watch_shows_is_fetched(exists, hour):
    day = withholding_nothing(Day())
    owner = workload("Widget", "w", {"max-delay": "8h"}, api_version="example.com/v1")
    if exists:  # Unlike `put`, this does not tell the engine.
        day.objects["Widget", "default/w"] = msgspec.convert(owner, Workload)
    assert day.start_of(task("p", None, owner=owner)) == hour


def test_a_deferred_pod_shows_its_plan_until_our_gate_alone_is_lifted():
    day, theirs = withholding_nothing(Day()), {"name": "example.com/gate"}
    day.add(item := task("p", schedulerName="another", schedulingGates=[*GATE, theirs]))
    assert item["metadata"]["annotations"][names.PLANNED_START] == "2030-03-18T03:00:00Z"
    assert item["status"]["reason"] == names.DEFERRED
    day.until(3)
    assert (item["spec"]["schedulingGates"], item["status"]["reason"]) == ([theirs], "")


def test_a_write_for_a_pod_that_was_replaced_changes_nothing():
    world = World(node("n"), pod("p"), confirms=False)
    [stale] = world.all(decisions.Bind)
    successor = pod("p")
    successor["metadata"]["uid"] = "another"
    world.add(successor).write(stale)
    assert world.node_of("p") is None
