"""Without `power`, an emptied node is left to the cluster's autoscaler."""

import pytest

from e2e.consolidation.rack import OURS, daemon_set, service
from e2e.consolidation.witness import PROTECTED
from green_api.kube import kinds
from green_sim.sandbox.manifests import disruption_budget

pytestmark = pytest.mark.slow


async def test_an_emptied_node_stays_closed_until_a_pod_needs_it_or_the_autoscaler_takes_it(rack):
    witness, client = rack.witness, rack.cluster.plane.client
    await rack.add_nodes(5)
    await rack.run(daemon_set(), service("web", 5, 1), disruption_budget("web", 4))
    # It takes no pod of this test, so it would be the first to go.
    taints = [{"key": "batch", "effect": "NoSchedule"}]
    [karpenters] = await rack.add_nodes(
        1, {PROTECTED: "true", "karpenter.sh/nodepool": "batch"}, taints=taints
    )

    await rack.consolidate(power=None, minNodes=1)

    async def are_empty(count):
        return len(witness.in_state("Empty")) == count == (await rack.status()).get("empty")

    await rack.until("four nodes to be empty", lambda: are_empty(4))
    empty = witness.in_state("Empty")
    assert not any(map(witness.pods_on, empty))
    assert (await rack.status())["nodes"] == 5
    assert karpenters not in await rack.said()

    # Cluster Autoscaler taints a node, and then deletes it. Meanwhile a pod of each scheduler needs one.
    taken, leaving = empty[0], {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}
    taints = [*witness.nodes[taken]["spec"]["taints"], leaving]
    await client.patch(kinds.NODES, taken, {"spec": {"taints": taints}})
    await rack.run(service("theirs", 1, 6), service("ours", 1, 6, OURS))
    assert rack.nodes_of("theirs") | rack.nodes_of("ours") < set(empty[1:])
    assert witness.states[taken][-1] == "Empty", "the autoscaler's node was opened"
    await client.delete(kinds.NODES, taken)

    async def is_forgotten():
        return taken not in await rack.said() and (await rack.status())["nodes"] == 4

    await rack.until("the status to drop the deleted node", is_forgotten)
    assert not rack.emulator.requests
