"""What must never be touched. Each kind has a node to itself, so that no other pod shelters it."""

import pytest

from e2e.consolidation.rack import OURS, daemon_set, model, service
from e2e.consolidation.witness import PROTECTED, app_of
from e2e.plugin_steps import green
from green_api import names
from green_sim.sandbox.manifests import disruption_budget, job

pytestmark = pytest.mark.slow

_IGNORES_DISRUPTION = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


def pair(name, node, **options):
    return [service(name, 2, 0.5, on=node, protected=True, **options)]


def marked(name, value):
    return lambda app, node: pair(app, node, annotations={name: value})


def with_volume(source):
    return lambda app, node: pair(app, node, volumes=[{"name": "data", **source}])


def a_job(annotations=(), **spec):
    def make(app, node):
        made = job(model(app, 1, on=node, protected=True), annotations=dict(annotations))
        made["spec"] |= spec
        return [made]

    return make


# By name: its objects for a given node, and what the status must say.
KINDS = {
    "lone": (lambda app, node: [service(app, 1, 1, on=node, protected=True)], "only replica"),
    "bare": (lambda app, node: [model(app, 1, on=node, protected=True)], "no controller"),
    "empty-dir": (with_volume({"emptyDir": {}}), "local data"),
    "host-path": (with_volume({"hostPath": {"path": "/data"}}), "local data"),
    "job-fails": (a_job({names.CHECKPOINTS: "true"}, backoffLimit=0), "podFailurePolicy"),
    "job-loses": (a_job(podFailurePolicy=_IGNORES_DISRUPTION), "checkpoints"),
    "gang": (lambda app, node: pair(app, node, labels={"kueue.x-k8s.io/pod-group-name": app}), "gang"),
    "ours": (marked("green-scheduler.io/do-not-evict", "true"), "do-not-evict"),
    "karpenter": (marked("karpenter.sh/do-not-disrupt", "true"), "do-not-disrupt"),
    "autoscaler": (marked("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"), "safe-to-evict"),
    "descheduler": (marked("descheduler.alpha.kubernetes.io/prefer-no-eviction", ""), "prefer-no-eviction"),
    "no-disruption": (
        lambda app, node: [*pair(app, node), disruption_budget(app, 2)],
        "allows no disruption",
    ),
    "two-budgets": (
        lambda app, node: [
            *pair(app, node),
            disruption_budget(app, 1, "first"),
            disruption_budget(app, 1, "second"),
        ],
        "PodDisruptionBudgets first.* second",
    ),
}


async def test_each_kind_keeps_its_node_and_is_named_while_the_other_nodes_go(rack, report):
    homes = dict(zip(KINDS, await rack.add_nodes(len(KINDS), {PROTECTED: "true"}), strict=True))
    free = await rack.add_nodes(2)
    await rack.run(daemon_set())
    for app, (make, _) in KINDS.items():
        await rack.cluster.create(*make(app, homes[app]))
    await rack.run(service("theirs", 2, 1, on=free[0]), service("green", 2, 1, OURS, on=free[1]))
    await rack.until("every pod to serve", lambda: all(map(rack.nodes_of, KINDS)))
    assert {app: rack.nodes_of(app) for app in KINDS} == {app: {node} for app, node in homes.items()}
    assert free[1] in rack.nodes_of("green")
    # These two are empty, so nothing but what they are keeps them.
    [control_plane] = await rack.add_nodes(
        1, {PROTECTED: "true", "node-role.kubernetes.io/control-plane": ""}
    )
    [cordoned] = await rack.add_nodes(1, {PROTECTED: "true"}, unschedulable=True)

    await rack.consolidate()

    assert await rack.until_at_rest(len(free)) == free
    await rack.until_said(control_plane, "control-plane")
    await rack.until_said(cordoned, "cordoned")
    shown = await green(rack.cluster.plane, "consolidate")
    for app, (_, why) in KINDS.items():
        report(f"{homes[app]} " + await rack.until_said(homes[app], f"the pod default/{app}.*{why}"))
        assert f"default/{app}" in shown.out
    assert set(map(app_of, rack.witness.evicted.values())) == {"theirs", "green"}


async def test_observe_says_what_would_go_and_changes_nothing(rack):
    await rack.add_nodes(5, {PROTECTED: "true"})
    await rack.run(service("web", 5, 1, protected=True))

    await rack.consolidate(mode="Observe", after="1s")

    async def would_take(count):
        return (await rack.status()).get("unneeded") == count

    await rack.until("three nodes to be unneeded", lambda: would_take(3))
    # Nothing shows that time has passed with nothing done, so it is given further plans to make.
    for min_nodes in (3, 4, 1, 3, 2):
        await rack.change_policy(minNodes=min_nodes)
        await rack.until("a new plan", lambda left=min_nodes: would_take(5 - left))
    assert (await rack.status())["running"] == 5
    assert not rack.emulator.requests
    assert not rack.witness.states
