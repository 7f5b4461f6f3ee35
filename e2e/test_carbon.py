"""Which node a pod takes, by grid zone, power curve and architecture."""

import time
from collections import Counter

from e2e.steps import add_bare_nodes, cpus_of, events_of, node_of, place, until_all_bound, until_event
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.manifests import (
    INSTANCE_TYPE,
    REGION,
    fixed,
    grid_series,
    grid_zone,
    node,
    pod,
    power_profile,
)


def node_in(region, cpus=10, **more):
    return node(region, cpus, labels={REGION: region}, **more)


async def test_with_no_agent_zone_or_policy_a_pod_is_bound_at_its_first_try(cluster):
    await add_bare_nodes(cluster, node("n1", cpus=4))

    bound = await place(cluster, pod("plain"))

    assert (node_of(bound), cpus_of(bound)) == ("n1", set())
    await until_event(cluster, "plain", reason="Scheduled")
    assert [event["reason"] for event in await events_of(cluster, "plain")] == ["Scheduled"]
    message = (await cluster.until_recorded("plain"))["message"]
    assert "GridZone" in message
    assert "agent" in message


async def test_bare_pods_take_the_clean_zone_up_to_its_headroom(cluster):
    await add_bare_nodes(cluster, node_in("coal"), node_in("wind"))
    await cluster.configure(grid_zone("coal", fixed(800)), grid_zone("wind", fixed(20)))

    await cluster.create(*(pod(f"bare-{number}", cpus=1) for number in range(12)))

    # The default headroom keeps 20% of 10 CPUs free.
    assert Counter(map(node_of, await until_all_bound(cluster, 12))) == {"wind": 8, "coal": 4}


async def test_headroom_never_leaves_a_pod_without_a_node(cluster):
    await add_bare_nodes(cluster, node_in("wind"))
    await cluster.configure(grid_zone("wind", fixed(20)))

    assert node_of(await place(cluster, pod("whole", cpus=10))) == "wind"


async def test_pods_follow_a_config_map_as_it_changes(cluster):
    def solar(grams):
        return grid_series("solar", {time.time() - 60: grams, time.time() + 86400: grams})

    await add_bare_nodes(cluster, node_in("gas"), node_in("solar"))
    await cluster.create(solar(50))
    await cluster.configure(
        grid_zone("gas", fixed(400)), grid_zone("solar", {"configMap": {"name": "solar"}})
    )
    assert node_of(await place(cluster, pod("by-day"))) == "solar"

    await cluster.plane.client.patch(kinds.CONFIG_MAPS, f"{names.NAMESPACE}/solar", solar(700))
    await cluster.until_object(
        kinds.GRID_ZONES, "solar", "to show 700", lambda zone: zone["status"].get("gramsPerKwh") == 700
    )
    assert node_of(await place(cluster, pod("by-night"))) == "gas"


async def test_in_one_zone_the_node_that_adds_the_fewest_watts(cluster):
    peaks = {"a-thirsty": 500, "b-frugal": 200, "c-middling": 350}
    await add_bare_nodes(cluster, *(node(name, 10, labels={INSTANCE_TYPE: name}) for name in peaks))
    await cluster.configure(*(power_profile(name, 100, peak) for name, peak in peaks.items()))

    assert node_of(await place(cluster, pod("batch"))) == "b-frugal"


async def test_a_clean_arm_node_takes_only_pods_that_allow_it_or_fit_nowhere_else(cluster):
    await add_bare_nodes(cluster, node_in("coal"), node_in("wind", cpus=64, architecture="arm64"))
    await cluster.configure(grid_zone("coal", fixed(800)), grid_zone("wind", fixed(20)))
    both = {names.ARCHITECTURES: "amd64,arm64"}

    assert node_of(await place(cluster, pod("silent"))) == "coal"
    assert node_of(await place(cluster, pod("multi-arch", annotations=both))) == "wind"
    assert node_of(await place(cluster, pod("too-big-for-amd64", cpus=16))) == "wind"
