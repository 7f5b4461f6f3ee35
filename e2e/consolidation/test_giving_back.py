"""The rescue, a pause, the policy's deletion, the uninstall and a DaemonSet's rollout bring nodes back."""

import pytest

from e2e.consolidation.rack import OURS, POLICY, daemon_set, service
from e2e.consolidation.witness import app_of, is_serving
from e2e.plugin_steps import green
from e2e.release_steps import green_release
from e2e.steps import node_of
from green_api.kube import kinds

pytestmark = pytest.mark.slow


async def switch_off(rack, count):
    await rack.add_nodes(2 + count)
    await rack.run(daemon_set(), service("web", 2, 3))
    await rack.consolidate()
    return await rack.until_at_rest(count)


async def until_one_is_shutting_down(rack):
    """So that there is also a node whose shutdown must first run to its end."""
    [late] = await rack.add_nodes(1)
    await rack.until(f"{late} to be told to shut down", lambda: (late, "Off") in rack.emulator.requests)


async def pause(rack):
    ran = await green(rack.cluster.plane, "pause", "--reason", "a test")
    assert ran.status == 0


async def test_a_pause_and_then_the_policys_deletion_wake_and_open_everything(rack):
    await switch_off(rack, 2)
    await until_one_is_shutting_down(rack)

    await pause(rack)
    await rack.until_all_given_back()

    assert (await green(rack.cluster.plane, "resume")).status == 0
    await rack.until_at_rest(3)
    await rack.cluster.plane.kubectl("delete", "consolidationpolicy", POLICY, "--timeout=90s")
    await rack.until_all_given_back()


async def test_while_the_scheduler_is_down_the_rescue_wakes_what_pods_need_and_a_pause_the_rest(rack):
    off = await switch_off(rack, 4)
    rack.cluster.scheduler.process.kill()
    await rack.cluster.create(service("theirs", 1, 7), service("ours", 1, 7, OURS))
    await rack.until_tried("theirs", 1)
    await rack.until("our pod to exist", lambda: "ours" in map(app_of, rack.witness.pods.values()))

    await green_release(rack.cluster, "--rescue")

    await rack.until_serving("theirs", 1)
    await rack.until_serving("ours", 1)
    woken = rack.nodes_of("theirs") | rack.nodes_of("ours")
    assert rack.off == sorted(set(off) - woken)
    assert len(rack.off) == 2

    await pause(rack)
    await rack.until_all_given_back()


async def test_the_uninstall_wakes_and_opens_everything(rack):
    await switch_off(rack, 2)
    await until_one_is_shutting_down(rack)

    await green_release(rack.cluster, "--uninstall")

    # Helm removes the scheduler as soon as this hook has ended, so nothing may be left for it to do.
    rack.cluster.scheduler.process.kill()
    await rack.until_all_given_back()
    await rack.cluster.plane.kubectl("delete", "crd", str(kinds.CONSOLIDATION_POLICIES), "--timeout=30s")


async def test_a_daemon_sets_rollout_reaches_the_nodes_that_are_off_and_they_go_off_again(rack):
    off = await switch_off(rack, 2)

    await rack.cluster.plane.kubectl("set", "env", "daemonset/logs", "VERSION=2")

    updated = set()

    def has_served_everywhere():
        pods = (pod for pod in rack.witness.pods.values() if app_of(pod) == "logs" and is_serving(pod))
        updated.update(node_of(pod) for pod in pods if pod["spec"]["containers"][0].get("env"))
        return updated == set(rack.witness.nodes)

    await rack.until("the new version to serve on every node", has_served_everywhere, 150)
    await rack.until_at_rest(len(off))
