"""Our AdmissionCheck: it holds a run for the last minutes before its start, and steers it to a zone."""

import pytest

from green_api.objects.kueue import CHECK_CONTROLLER
from green_scheduler.core.model.kueue import AnswerCheck
from tests.scheduler.builders import container, node, pod, policy, spread, zone
from tests.scheduler.deferral.day import DIP, at
from tests.scheduler.deferral.queues import GATED, OUR_CHECK, WAIT, Queue

# The last minutes.


def early(minutes=6):
    """The job is let in early for a queue that has been slow, and gets its quota so long before its start."""
    day = Queue(checks=OUR_CHECK).submit("blocker", cpu="8", hours=0.5)
    for name in "xyz":
        day.submit(name, hours=0.01)
    day.until(1).submit("job", **GATED).until(2).submit("rival", cpu="8", hours=1 - minutes / 60)
    return day.until(3 - minutes / 60)


def check_of(day, name="job"):
    [check] = day.workload(name).status.admission_checks
    return check


def test_a_run_that_is_a_few_minutes_early_is_held_until_its_start():
    day = early()
    assert (check_of(day).state, check_of(day).message) == (
        "Pending",
        f"Waiting until {at(3)}, its planned start.",
    )
    assert day.until(8).admitted["job"] == 3
    assert day.record("job").check_seconds == 6 * 60


def test_quota_is_never_held_for_longer_than_ten_minutes():
    assert early(minutes=15).admitted["job"] == 2.75


def test_a_new_leader_goes_on_holding_it():
    assert early().restart().until(8).admitted["job"] == 3


@pytest.mark.parametrize(
    "change",
    [
        lambda day: day.annotate(day.jobs["job"], max_delay="0"),
        lambda day: day.add(policy(mode="Observe")),
        lambda day: day.set_paused(True),
    ],
    ids=["edit", "Observe", "pause"],
)
def test_what_ends_a_wait_ends_this_one_too(change):
    change(day := early())
    assert day.run().admitted["job"] == 2.9


def test_work_without_a_plan_passes_at_once_and_again_after_an_eviction():
    day = Queue(checks=OUR_CHECK).submit("job", annotations=WAIT)
    assert day.admitted == {"job": 0}
    assert day.until(0.5).evict("job").admitted == {"job": 0.5}


def test_the_checks_of_others_are_left_alone():
    day = Queue(checks=OUR_CHECK | {"nodes": "example.com/provisioner"})
    day.patch("AdmissionCheck", "nodes", {"status": day.get("AdmissionCheck", "carbon").status})
    assert not day.all(AnswerCheck)


# The zone.

ZONES = (
    *(node(name, cpu="4", labels={"zone": name}) for name in ("coal", "gas", "wind")),
    zone("coal", 800),
    zone("gas", 400),
    zone("wind", 20),
)


def zones(*objects, **more):
    return Queue(None, *ZONES, *objects, cpu="100", **{"checks": OUR_CHECK} | more).run()


def steered(day, name="job"):
    updates = next(each for each in day.all(AnswerCheck) if each.workload.owner.name == name).updates
    return {each.name: each.node_selector["zone"] for each in updates}


def test_every_pod_set_is_sent_to_the_cleanest_zone():
    day = zones().submit_pods("job", {}, {}, kind="MPIJob")
    assert steered(day) == {"set-0": "wind", "set-1": "wind"}
    assert check_of(day).message == "Sent to zone wind, which is forecast at 20 g/kWh and has room."


def test_a_zone_must_have_room_for_all_the_pods():
    day = zones(pod("tenant", cpu="2", nodeName="wind")).submit_pods("job", pods=3)
    assert steered(day) == {"set-0": "gas"}
    assert steered(zones().submit_pods("job", pods=5)) == {}


def test_room_is_not_promised_twice_while_the_pods_are_yet_to_come():
    day = zones()
    for name in "abc":
        day.submit_pods(name, pods=3)
    assert [steered(day, name) for name in "abc"] == [{"set-0": "wind"}, {"set-0": "gas"}, {}]


def test_the_pods_own_selector_and_the_flavor_are_kept():
    assert steered(zones().submit_pods("job", {"nodeSelector": {"zone": "coal"}})) == {}
    assert (
        steered(zones().set_spec("ResourceFlavor", "default", nodeLabels={"zone": "gas"}).submit_pods("job"))
        == {}
    )


@pytest.mark.parametrize(
    "spec",
    [
        {"schedulerName": "green"},
        {"topologySpreadConstraints": [spread("zone")]},
        {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]},
        {"containers": [container("1", ports=[{"hostPort": 80}])]},
    ],
    ids=["ours", "spread", "devices", "port"],
)
def test_pods_whose_room_cannot_be_counted_or_that_we_place_ourselves_are_not_steered(spec):
    day = zones().submit_pods("job", spec)
    assert (steered(day), day.admitted) == ({}, {"job": 0})


def test_nothing_is_steered_under_observe_or_where_kueue_chooses_the_nodes():
    assert steered(zones(policy(mode="Observe")).submit_pods("job")) == {}
    assert (
        steered(zones().set_spec("ResourceFlavor", "default", topologyName="racks").submit_pods("job")) == {}
    )


def test_a_zone_whose_labels_also_select_anothers_nodes_is_passed_over():
    inside = zone("peaker", 900, nodeSelector={"matchLabels": {"kind": "peaker"}}, priority=1)
    day = zones(inside, node("peaker", cpu="4", labels={"zone": "wind", "kind": "peaker"}))
    assert steered(day.submit_pods("job")) == {"set-0": "gas"}


@pytest.mark.parametrize(("checks", "hour"), [({"carbon": CHECK_CONTROLLER}, 6), ({}, 3)])
def test_the_plan_counts_on_one_zone_only_if_the_check_can_send_the_pods_there(checks, hour):
    """At 3 both zones are fairly clean. At 6 one is cleaner still, and the other filthy."""
    nodes = (node(name, labels={"zone": name}) for name in ("grid", "wind"))
    day = Queue(DIP, *nodes, checks=checks).forecast([400] * 3 + [100, 400, 400, 10] + [400] * 41, "wind")
    assert day.submit_pods("job", **GATED).planned_hour("job") == hour
