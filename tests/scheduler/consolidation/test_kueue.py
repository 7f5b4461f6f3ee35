"""Nodes that sleep are woken for Kueue's planned work, which has no pods until it is admitted."""

import pytest

from green_api.objects.kueue import GATE
from tests.gpu_drivers import from_templates, gpu_class, offer, template
from tests.scheduler.builders import container
from tests.scheduler.consolidation.pool import Pool, policy
from tests.scheduler.consolidation.test_deferred import MINUTE, SERVER, Night, servers
from tests.scheduler.deferral.day import DIP
from tests.scheduler.deferral.queues import GATED, WAIT, Queue
from tests.scheduler.devices.steps import request

WHOLE_NODE = {"containers": [container("8")]}
APART = {"containers": [container("1") | {"ports": [{"containerPort": 80, "hostPort": 80}]}]}


class QueueNight(Queue, Pool):
    """A service fills n1. The other three nodes are off by midnight."""

    boots = Night.boots

    def __init__(self, *more):
        super().__init__(DIP, SERVER, *servers(4), *more, cpu="16")
        self.deploy("service", ["n1"], cpu="8").add(policy()).until(1)
        assert self.on() == ["n1"]


@pytest.mark.parametrize("spec", [WHOLE_NODE, WHOLE_NODE | {"schedulerName": "green"}, APART])
def test_nodes_are_open_at_the_planned_start_and_no_sooner_than_they_must(spec):
    day = QueueNight().submit_pods("job", spec, pods=2, **GATED)

    assert day.until(3 - 6 * MINUTE).on() == ["n1"]
    assert day.until(3).admitted == {"job": 3}
    assert (day.on(), sorted(day.states())) == (["n1", "n2", "n3"], ["n4"])


def test_pods_that_spread_may_share_a_node():
    rule = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}}
    day = QueueNight().submit_pods("job", {"topologySpreadConstraints": [rule]}, pods=3, **GATED)
    assert day.until(3).boots() == ["n2"]


def test_the_node_that_wakes_has_the_claimed_gpus():
    day = QueueNight(gpu_class(), offer("n4", 2), template("two", request(count=2)))
    day.submit_pods("job", {"resourceClaims": from_templates("two")}, **GATED)
    assert day.until(3).boots() == ["n4"]


def test_a_new_leader_wakes_them_too():
    day = QueueNight().submit_pods("job", WHOLE_NODE, **GATED).until(2).restart()
    assert day.until(3).on() == ["n1", "n2"]


def test_nothing_wakes_for_a_job_that_is_gone_or_that_another_gate_holds():
    day = QueueNight().submit_pods("gone", WHOLE_NODE, **GATED)
    day.submit_pods("held", WHOLE_NODE, annotations=WAIT, gates=f"{GATE},example.com/approval")
    day.until(2).remove("Job", "default/gone")
    assert day.until(4).boots() == []


def test_a_job_that_is_stuck_in_its_queue_keeps_no_node_on():
    day = QueueNight().submit_pods("job", WHOLE_NODE, **GATED).until(3 - MINUTE / 60)
    day.submit("rival", cpu="16", hours=20)
    assert (day.until(4.5).boots(), day.on()) == (["n2"], ["n1"])
    assert "job" not in day.admitted
