"""Two installations in one cluster leave each other's things alone."""

import msgspec
import pytest

from green_api import names
from green_api.objects.others import Lease
from green_scheduler.core.engine import Engine
from green_scheduler.core.model import decisions, events
from green_scheduler.core.model.installations import Installations
from tests.scheduler.builders import metadata, node, pod, policy, zone
from tests.scheduler.deferral.day import DIP, GATE, Day, at, task
from tests.scheduler.scaling.stage import Stage, ceiling, deployment, size_of

GREEN, BLUE = ("green", "green-system"), ("blue", "blue-system")
ELSEWHERE = {"schedulerName": "default-scheduler"}


def lease(name, namespace, created=-9, renewed=0):
    annotations = {"release": ""}
    meta = metadata(f"{name}-scheduler", namespace, annotations=annotations, creationTimestamp=at(created))
    item = msgspec.convert({"metadata": meta, "spec": {"renewTime": at(renewed)}}, Lease)
    return events.ObjectSeen(Lease, item.metadata.key, item)


def day_of(installation, *leases):
    day = Day(None)
    day.engine = Engine(*installation)
    for each in leases:
        day.engine.apply(each)
    return day.add(node("n", labels={"zone": "grid"})).forecast(DIP)


def deferred(item):
    item["metadata"]["annotations"][names.PLANNED_START] = at(3)
    item["status"]["reason"] = names.DEFERRED
    return item


@pytest.mark.parametrize(
    ("own", "others", "is_main"),
    [
        (BLUE, [], True),
        (BLUE, [lease(*GREEN, created=-1)], False),
        (BLUE, [lease("red", "red-system", created=-10)], False),
        (BLUE, [lease("green", "a-tenant", created=-1)], True),
        (BLUE, [lease(*GREEN, renewed=-1)], True),
        (GREEN, [lease(*BLUE, created=-10)], True),
    ],
)
def test_green_is_the_main_installation_and_else_the_oldest_that_lives(own, others, is_main):
    installations = Installations(*own)
    for _, key, item in (*others, lease(*own)):
        installations.set_lease(key, item)
    assert installations.is_main == is_main


def test_the_second_touches_neither_the_gates_nor_the_plans_of_the_first():
    day = day_of(BLUE, lease(*GREEN), lease(*BLUE))
    day.add(policy(namespace="blue-system", mode="Observe"))
    gated = deferred(task("gated", delay=None, schedulingGates=GATE, **ELSEWHERE))
    day.add(gated, deferred(task("own")), pod("plain", **ELSEWHERE)).until(9)
    assert day.decisions == []


def test_the_first_leaves_the_plans_and_the_records_of_the_second_alone():
    day = day_of(GREEN, lease(*GREEN), lease(*BLUE)).add(policy(mode="Observe"))
    day.add(deferred(task("waiting", schedulerName="blue")))
    day.add(deferred(task("bound", schedulerName="blue", nodeName="n", annotations={"cpus": ""})))
    assert day.until(9).decisions == []


def test_a_tenants_lease_does_not_stop_us_observing_the_default_schedulers_pods():
    day = day_of(GREEN, lease(*GREEN), lease("default-scheduler", "a-tenant")).add(policy(mode="Observe"))
    assert day.add(pod("plain", **ELSEWHERE)).all(decisions.Observed, "plain")


def test_the_second_still_defers_and_places_its_own_pods():
    assert day_of(BLUE, lease(*GREEN), lease(*BLUE)).start_of(task("p", schedulerName="blue")) == 3


def test_an_only_installation_serves_the_gate_under_any_name():
    assert day_of(BLUE, lease(*BLUE)).start_of(task("p", schedulingGates=GATE, **ELSEWHERE)) == 3


def test_gated_pods_pass_to_whichever_installation_is_the_main_one():
    day = day_of(BLUE, lease(*BLUE)).add(task("p", schedulingGates=GATE, **ELSEWHERE))
    day.engine.apply(lease(*GREEN))
    assert day.until(4).all(decisions.Ungate) == []
    day.engine.apply(lease(*BLUE, renewed=4))
    assert day.run().starts == {"p": 4}


def test_only_the_main_installation_moves_a_scalers_target():
    stage, web = Stage(), deployment("web", 10)
    stage.engine = Engine(*BLUE)
    for event in (lease(*GREEN), lease(*BLUE), events.ScalingSynced()):
        stage.engine.apply(event)
    stage.add(node("n1", labels={"zone": "de"}), zone("de", 500)).scale(web, tiers=ceiling(4))
    assert (size_of(web), stage.run(5).reviews) == (10, {})
    stage.engine.apply(lease(*GREEN)._replace(item=None))
    stage.run(5)
    assert size_of(web) == 4


def test_a_gate_that_someone_lifts_takes_our_status_with_it():
    day = day_of(GREEN).add(item := task("p", schedulingGates=GATE, **ELSEWHERE))
    item["spec"]["schedulingGates"] = []
    assert day.add(item).all(decisions.Undefer, "p")


def test_records_and_statuses_each_have_one_owner():
    green, blue = Installations(*GREEN), Installations(*BLUE)
    for _, key, item in (lease(*GREEN), lease(*BLUE)):
        green.set_lease(key, item)
        blue.set_lease(key, item)
    records = [{}, *({names.STORED_BY: name} for name in ("green", "uninstalled", "blue"))]
    namespaces = ["", "a-tenant", "green-system", "blue-system"]
    assert list(map(green.owns_record, records)) == [True, True, True, False]
    assert list(map(blue.owns_record, records)) == [False, False, False, True]
    assert list(map(green.writes_status_in, namespaces)) == [True, True, True, False]
    assert list(map(blue.writes_status_in, namespaces)) == [False, False, False, True]
