"""A Job that only copies data is planned on the grids at both ends. A CPU draws 10 W."""

import pytest

from green_api.objects import kueue
from green_scheduler.core.engine import Engine
from green_scheduler.core.model import events
from green_scheduler.core.model.decisions import Defer, Settled
from green_scheduler.operator.writers.receipt_status import figures
from tests.scheduler.builders import node, policy, profile, zone
from tests.scheduler.deferral.day import GATE, Day, job, task
from tests.scheduler.queues import KueueDay

# The cluster's own grid is cleanest at 01:00, the far one at 05:00, and the two together at 03:00.
HERE = [400, 100, 400, 200, 400, 500] + [400] * 42
THERE = [400, 500, 400, 200, 400, 100] + [400] * 42


def node_in(zone):
    return node(zone, "1000", labels={"zone": zone, "make": "m"})


def day_with(*objects, there=THERE):
    return Day(HERE, profile("m", 0, 10_000), node_in("grid"), *objects).forecast(there, "far")


def copy(name="p", gigabytes="100", to="far", annotations=None, **fields):
    size = {"data-gigabytes": gigabytes} if gigabytes else {}
    return task(name, annotations={"copy-to-zone": to, **size, **(annotations or {})}, **fields)


@pytest.mark.parametrize(
    ("item", "start"),
    [
        (task("p", annotations={"data-gigabytes": "100"}), 1),
        (copy(), 3),
        (copy(gigabytes=None), 3),
        (copy(to="grid", annotations={"data-zone": "far"}), 3),
        (copy(schedulerName="default-scheduler", schedulingGates=GATE), 3),
        (copy(gigabytes="1"), 1),  # The network's 1 Wh weighs little beside the pod's own 10 Wh.
        (copy(to="grid"), 1),
    ],
    ids=["no copy", "outward", "no size", "inward", "gated", "small", "within the zone"],
)
def test_it_waits_for_the_hour_in_which_both_ends_are_clean(item, start):
    assert day_with().start_of(item) == start


def test_the_expected_saving_is_that_of_the_pod_and_the_network():
    day = day_with(policy(network={"kwhPerGigabyte": 0.01}))
    day.start_of(copy())
    # 1 kWh in the network and 0.01 kWh in the pod, at 200 g/kWh in place of 400.
    assert day.all(Defer)[0].timing.saving[1:] == pytest.approx((200, 50, 202))
    assert "when the mix of zones grid and far is forecast at 200 g/kWh" in day.why_then("p")


@pytest.mark.parametrize("restarts", [False, True])
def test_each_pods_receipt_has_its_part_of_the_transfer_apart_from_its_own_carbon(restarts):
    asked = {"copy-to-zone": "far", "data-gigabytes": "1000"}
    owner = job("backup", annotations=asked, parallelism=2, completions=2)
    day = day_with(owner).add(task("a", owner=owner), task("b", owner=owner))
    day.lasts = {"a": 1, "b": 1}
    day.until(3.5)
    if restarts:
        checkpoint, engine = day.engine.checkpoint(), Engine()
        engine.apply(events.CheckpointRestored(checkpoint))
        day.replace_engine(engine)
    receipts = [figures(each.statement) for each in day.until(5).all(Settled)]
    # Half a kWh each, at 200 g/kWh in place of 400.
    assert [(each["transferGrams"], each["savedInTransferGrams"]) for each in receipts] == [(100, 100)] * 2
    assert all(each["carbonGrams"] < 2.1 for each in receipts)


@pytest.mark.parametrize("is_dispatched", [False, True])
def test_kueues_work_is_planned_on_both_ends_too(is_dispatched):
    day = KueueDay(HERE, profile("m", 0, 10_000), node_in("grid"), policy(dispatch={})).forecast(THERE, "far")
    day.show(zone("grid", 0, source={"configMap": {"name": "grid"}}, clusters=[{"name": "worker"}]))
    day.forecast(HERE)
    day.kueue.add_queue("main", {"cpu": "8"}, workers={"worker": {}} if is_dispatched else {})
    asked = {"max-delay": "8h", "copy-to-zone": "far", "data-gigabytes": "100"}
    assert day.submit("backup", annotations=asked, gates=kueue.GATE).until(9).admitted == {"backup": 3}


@pytest.mark.parametrize(
    ("item", "there", "why"),
    [
        (copy(to="mars"), THERE, "copy-to-zone: no GridZone is named mars"),
        (copy(annotations={"data-zone": "mars"}), THERE, "data-zone: no GridZone is named mars"),
        (copy(), [], "no grid data"),
    ],
)
def test_without_data_for_an_end_it_runs_now_and_delays_no_other(item, there, why):
    day = day_with(there=there).add(task("other"), item).until(2)
    assert day.starts == {"p": 0, "other": 1}
    assert why in day.why_then("p")


def test_a_new_forecast_for_the_far_end_moves_the_plan_and_a_restart_keeps_it():
    day = day_with().add(copy())
    day.forecast([400, 100] + [400] * 46, "far")
    assert day.planned("p") == 1
    assert day.restart().until(4).starts == {"p": 1}


@pytest.mark.parametrize("delay", [None, "8h"])
@pytest.mark.parametrize(("gigabytes", "chosen"), [("100", "grid"), ("0.1", "third")])
def test_much_data_takes_no_detour_through_a_cleaner_zone(delay, gigabytes, chosen):
    day = day_with(node_in("third")).forecast([90] * 48, "third").forecast([500] * 48, "far")
    day.forecast([400] * 3 + [200] + [400] * 44)
    day.start_of(copy(gigabytes=gigabytes, annotations={"data-zone": "grid"}, delay=delay))
    assert day.node_of("p") == chosen


def remote(name):
    return zone(name, 0, nodeSelector=None, remote=True, source={"configMap": {"name": name}})


def test_a_remote_zone_claims_no_node_and_is_still_an_end_of_a_copy():
    day = Day(HERE, profile("m", 0, 10_000), node_in("grid"), remote("far")).forecast(THERE, "far")
    assert day.start_of(copy()) == 3
    assert day.add(node("unlabelled")).engine.nodes_by_zone()["far"] == 0


def test_a_pod_that_awaits_a_new_node_is_not_planned_on_a_remote_zone():
    day = Day(HERE, remote("far")).forecast(THERE, "far")
    assert day.add(task("p", cpu="2000")).planned("p") == 1
