"""The witness notices each kind of harm, when a test does that harm itself."""

import pytest

from e2e.consolidation.rack import model, service
from e2e.steps import name_of
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.manifests import disruption_budget
from green_sim.sandbox.processes import until

pytestmark = pytest.mark.slow


async def test_it_sees_each_broken_promise(rack):
    client, witness = rack.cluster.plane.client, rack.witness
    await rack.add_nodes(2)
    await rack.run(
        service("web", 2, 1, on="n01"),
        disruption_budget("web", 2),
        model("kept", 1, on="n01", protected=True),
        model("stranded", 1, on="n02"),
    )
    web = next(name_of(pod) for pod in witness.pods_on("n01") if name_of(pod).startswith("web"))

    await client.delete(kinds.PODS, f"default/{web}")
    await client.request("POST", kinds.PODS.path("default/kept", "eviction"), {"metadata": {"name": "kept"}})
    await rack.emulator.switch_by_hand("n02", "ForceOff")
    await rack.cluster.create(model("late", 8, nodeName="n01"))
    closed = {"key": names.CLOSED, "value": "Draining", "effect": "NoSchedule"}
    await client.patch(kinds.NODES, "n01", {"spec": {"taints": [closed]}})

    harms = {
        f"{web} stopped serving, and was not evicted",
        "web fell to 1, below its budget of 2",
        "the protected pod kept was touched",
        "n01 is closed as Draining, and its record says None",
        "n01 has no room for late, so a kubelet would fail it",
        "n02 was told to shut down under stranded",
        "n02 was told to shut down while it was open",
        "n02 lost power under stranded",
        # These three take the real node lifecycle controller, which finds that the kubelet has gone silent.
        "n02 is down, and its record says None",
        "stranded is on n02, which is down",
        "stranded was disrupted by DeletionByTaintManager",
    }
    await until("the witness to see each harm", lambda: harms <= set(witness.faults))
    witness.expects_faults = True
