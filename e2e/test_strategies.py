"""A policy's strategy and weights, from `apply` to the pod's record."""

import pytest

from e2e.steps import add_bare_nodes, node_of, place
from green_sim.sandbox.manifests import node, pod
from tests.manifests import carbon_policy


@pytest.mark.parametrize(
    ("strategy", "weights"), [("Weighted", {"fit": 1, "carbon": 0.5}), ("TOPSIS", {"cpu": 0.5, "pods": 0})]
)
async def test_weights_that_favour_a_tight_fit_take_the_small_node(cluster, strategy, weights):
    # Emissions would take the first by name.
    await add_bare_nodes(cluster, node("large", 64), node("small", 4))
    await cluster.configure(carbon_policy("tight", placement={"strategy": strategy, "weights": weights}))

    assert node_of(await place(cluster, pod("batch"))) == "small"
    assert f"the best {strategy} score of 2 nodes" in (await cluster.until_recorded("batch"))["message"]
