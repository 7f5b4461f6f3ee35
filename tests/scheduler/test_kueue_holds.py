"""Which of Kueue's Workloads wait for us, and what frees them when no scheduler does."""

import math

import msgspec
import pytest

from green_api.objects import kueue
from green_api.resources.carbon_policy import CarbonPolicy
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.events import ObjectSeen
from green_scheduler.core.model.kueue import ActivateCheck, AnswerCheck, LiftGate, Nominate, WorkloadEvent
from green_scheduler.rescue.kueue import kueue_engine
from tests.scheduler.kueue_objects import CARBON, dispatching, setup, workload

NOON = 1_900_065_600
READY = {"carbon": "Ready", "budget": "Ready", "multikueue": "Pending"}


def show(engine, item, model=None):
    model = model or getattr(kueue, item["kind"].replace("Workload", "KueueWorkload"))
    seen = msgspec.convert(item, model)
    engine.apply(ObjectSeen(model, seen.metadata.key, seen))


def engine_with(*objects, is_dispatcher=True):
    engine = kueue_engine("green-system", [CarbonPolicy.model_validate(dispatching())] * is_dispatcher)
    for item in objects:
        show(engine, item)
    return engine


def holds(*objects, is_last=False, **options):
    found = engine_with(*objects, **options).kueue_holds(is_last=is_last)
    return [(each.by, each.due, each.release and (type(each.release), *each.release[1:3])) for each in found]


@pytest.mark.parametrize("planned", [NOON + 7200, None])
def test_a_gate_is_due_at_its_plan_or_at_once(planned):
    gated = workload("a", NOON, f"example.com/other, {CARBON}", planned)
    assert holds(*setup(), gated) == [("Gate", planned or NOON, (LiftGate,))]


def test_only_our_own_pending_check_is_passed():
    waiting = workload("a", NOON, checks=dict.fromkeys(READY, "Pending"))
    assert holds(*setup(), waiting, is_dispatcher=False) == [("Check", NOON, (AnswerCheck, "carbon", True))]


@pytest.mark.parametrize(
    "left_alone",
    [
        workload("a", NOON, "example.com/other"),
        workload("a", NOON, CARBON, conditions=["Finished"]),
        workload("a", NOON, checks=READY | {"carbon": "Pending"}, conditions=["Evicted"]),
        workload("a", NOON, checks=READY | {"multikueue": "Retry"}),
        workload("a", NOON, checks=READY, clusterName="north"),
        workload("a", NOON, checks=READY, nominatedClusterNames=["south", "north"]),
    ],
)
def test_what_does_not_wait_for_us_is_left_alone(left_alone):
    assert holds(*setup(), left_alone) == []


def test_every_connected_cluster_is_added_and_none_is_taken_off():
    offered = workload("a", NOON, checks=READY, nominatedClusterNames=["gone", "south"])
    expected = ("Dispatch", math.inf, (Nominate, ("gone", "south", "north")))
    assert holds(*setup(lost=["west"]), offered) == [expected]


def test_no_more_clusters_are_nominated_than_kueue_takes():
    [(_, _, (_, clusters))] = holds(*setup([f"c{n}" for n in range(25)]), workload("a", NOON, checks=READY))
    assert len(clusters) == 20


def test_a_workload_that_nobody_nominates_is_known_but_not_ours_to_dispatch():
    assert holds(*setup(), workload("a", NOON, checks=READY), is_dispatcher=False) == [
        ("Dispatch", NOON, None)
    ]


def test_the_uninstall_nominates_for_workloads_that_have_no_quota_yet():
    objects = *setup(), workload("a", NOON)
    assert holds(*objects) == []
    assert holds(*objects, is_last=True) == [("Dispatch", math.inf, (Nominate, ("north", "south")))]
    assert engine_with(*objects).checked_queues() == {"main": {"carbon"}}


@pytest.mark.parametrize(("reporting_only", "activated"), [(False, ["carbon"]), (True, [])])
def test_our_checks_are_activated_once(reporting_only, activated):
    engine = Engine(reporting_only=reporting_only)
    for item in setup(is_active=False):
        show(engine, item)

    decided = [*engine.step(NOON, 0), *engine.step(NOON, 0)]

    assert [each.check.metadata.name for each in decided if isinstance(each, ActivateCheck)] == activated


def test_a_gate_at_a_version_that_we_cannot_read_is_lifted_with_the_reason():
    engine, other = Engine(), {"apiVersion": "kueue.x-k8s.io/v1"}
    for item in (workload("gated", NOON, CARBON), workload("plain", NOON)):
        show(engine, item | other, kueue.OtherVersionWorkload)

    lift, event = (each for each in engine.step(NOON, 0) if isinstance(each, LiftGate | WorkloadEvent))

    assert (lift.workload.metadata.name, lift.workload.api_version) == ("job-gated", "kueue.x-k8s.io/v1")
    assert event.is_warning
    assert "this Kueue serves kueue.x-k8s.io/v1," in event.note
