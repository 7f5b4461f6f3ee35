"""The quota that Kueue charges for claimed devices, under the names of its `deviceClassMappings`."""

import pytest
from msgspec.structs import replace

from green_api.objects import kueue
from tests.gpu_drivers import PLAIN, from_templates, gpu_class, offer, template
from tests.scheduler.builders import node
from tests.scheduler.deferral.queues import GATED, Queue
from tests.scheduler.deferral.test_kueue_gate import STAIRS
from tests.scheduler.devices.steps import request

TWO = {"resourceClaims": from_templates("two")}


def gpu_queue(quota, *objects):
    """The node has room for four Jobs that claim two GPUs each."""
    day = Queue(STAIRS, node("n", labels={"zone": "grid"}), gpu_class(), offer("n", 8), *objects)
    day.kueue.add_queue("main", {"cpu": "8", **quota})
    return day


def planned_hours(day):
    for name in "abc":
        day.submit_pods(name, TWO, **GATED)
    return list(map(day.planned_hour, "abc"))


@pytest.mark.parametrize("name", ["whole-gpus", PLAIN])
def test_claims_count_against_the_queues_one_kind_of_device(name):
    assert planned_hours(gpu_queue({name: "4"}, template("two", request(count=2)))) == [3, 3, 4]


def test_a_device_plugins_resource_is_not_taken_for_that_of_the_claims():
    plain = node("plain", labels={"zone": "grid"})
    plain["status"]["allocatable"][PLAIN] = "8"
    day = gpu_queue({PLAIN: "8", "whole-gpus": "2"}, plain, template("two", request(count=2)))
    assert planned_hours(day) == [3, 4, 6]


def test_among_several_names_the_right_one_is_learned_from_an_admission():
    day = gpu_queue({"whole-gpus": "4", "cards": "2"}, template("two", request(count=2)))
    assert planned_hours(day) == [3, 3, 3]
    earlier = day.submit_pods("earlier", TWO).workload("earlier")
    used = kueue.PodSetAssignment("set-0", resource_usage={"cpu": "1", "whole-gpus": "2"})
    day.put(replace(earlier, status=kueue.KueueWorkloadStatus()))
    day.put(replace(earlier, status=replace(earlier.status, admission=kueue.Admission("main", (used,)))))
    day.run()
    assert sorted(map(day.planned_hour, "abc")) == [3, 3, 4]


def test_an_edited_template_changes_the_plans():
    day = gpu_queue({"whole-gpus": "4"}, template("two", request(count=1)))
    assert planned_hours(day) == [3, 3, 3]
    day.add(template("two", request(count=2)))
    assert sorted(map(day.planned_hour, "abc")) == [3, 3, 4]
