"""Who has the last word on Observe, and what a pause changes in the settings."""

import pytest

from green_api.objects.meta import Metadata
from green_api.objects.others import ConfigMap
from green_api.pause import Pause
from green_api.resources.carbon_policy import CarbonPolicy
from green_scheduler.core.model.decisions import Hold
from green_scheduler.core.model.events import Configured
from tests.scheduler.builders import batch_pod, node, pod, policy, reading
from tests.scheduler.world import World

NEW_YEAR_2030 = 1_893_456_000


@pytest.mark.parametrize(
    ("cluster", "exceptions", "tenant", "acts"),
    [
        ("Observe", [], "Enforce", False),
        ("Observe", ["another"], "Enforce", False),
        ("Observe", ["default"], "Enforce", True),
        ("Observe", ["default"], None, True),
        ("Observe", ["default"], "Observe", False),
        ("Enforce", [], "Observe", False),
        ("Enforce", [], None, True),
    ],
)
def test_the_clusters_observe_binds_every_tenant_that_it_does_not_leave_out(
    cluster, exceptions, tenant, acts
):
    world = World(
        node("n"),
        reading("n", [40, 50]),
        policy(mode=cluster, limits={"enforceNamespaces": exceptions}),
        policy("own", "default", mode=tenant),
    )

    assert bool(world.pin(batch_pod("p"))) == acts


@pytest.mark.parametrize(("paused", "mode"), [(True, "Enforce"), (False, "Observe")])
def test_a_pause_or_observe_lets_go_a_pod_that_the_queue_held_back(paused, mode):
    fcfs = policy(queue={"order": "FCFS"})
    world = World(node("n", cpu="4"), fcfs, pod("running", cpu="2"))
    world.add(pod("large", cpu="4")).run(1).add(pod("small", cpu="1")).run(1)
    assert world.all(Hold, "small")[-1].reason == "Queued"

    fcfs["spec"]["mode"] = mode
    world.engine.apply(Configured((CarbonPolicy.model_validate(fcfs),), paused=paused))
    world.run(1)

    assert world.node_of("small") == "n"


@pytest.mark.parametrize(
    ("until", "holds"),
    [("2030-01-01T00:00:01Z", True), ("2030-01-01T00:59:59+01:00", False), ("tomorrow", True), ("", True)],
)
def test_a_pause_ends_only_at_a_time_that_can_be_read(until, holds):
    pause = Pause.of(ConfigMap(Metadata(), {"until": until}))

    assert pause.holds_at(NEW_YEAR_2030) == holds
