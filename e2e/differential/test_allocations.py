"""The checker of allocations notices each kind of fault."""

import copy

import pytest

from e2e import device_steps as build
from e2e.differential import allocations
from e2e.differential.random_objects.devices import NIC, NUMA
from green_sim.sandbox.manifests import node

CONFIG = {"opaque": {"driver": NIC, "parameters": {"mtu": 9000}}}
ON_NUMA_0 = "cel.bind(t, device.attributes['topology.example.com'], has(t.numa) && t.numa == 0)"


def nics(*expressions, **fields):
    return build.request(*expressions, name="r", class_name="nic", **fields)


def allocated(claim, *devices, request="r", pool="n1", config=(), on="n1", **fields):
    results = [
        {"request": request, "driver": NIC, "pool": pool, "device": each, **fields} for each in devices
    ]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}
    allocation = {
        "devices": {"results": results, "config": config},
        "nodeSelector": {"nodeSelectorTerms": [term]},
    }
    return copy.deepcopy(claim) | {"status": {"allocation": allocation}}


ONE = build.resource_claim("mine", nics())
PAIR = build.resource_claim("mine", nics(count=2), constraints=[{"matchAttribute": NUMA}])
CHOICES = [{"name": "near", **nics(ON_NUMA_0)["exactly"]}, {"name": "any", **nics()["exactly"]}]
EITHER = build.resource_claim("mine", {"name": "r", "firstAvailable": CHOICES})
CONFIGURED = build.resource_claim("mine", nics(), config=[CONFIG])
NUMA_OF = {"a": 0, "b": 0, "far": 1, "taken": 1}
CLUSTER = [
    node("n1", 1),
    node("n2", 1),
    build.device_class("nic", NIC),
    build.resource_slice(
        "n1", [build.device(name, **{NUMA: at}) for name, at in NUMA_OF.items()], NIC, generation=2
    ),
    build.resource_slice("n1", [build.device("outdated")], NIC, name="old"),
    build.resource_slice("n2", [build.device("a")], NIC),
    allocated(build.resource_claim("theirs", nics()), "taken"),
]


@pytest.mark.parametrize(
    "claim",
    [
        allocated(PAIR, "a", "b"),
        allocated(EITHER, "b", request="r/near"),
        allocated(
            build.resource_claim("mine", nics(count="All", adminAccess=True)), *NUMA_OF, adminAccess=True
        ),
        allocated(CONFIGURED, "a", config=[CONFIG | {"source": "FromClaim"}]),
    ],
)
def test_a_right_allocation_passes(claim):
    assert not list(allocations.faults(CLUSTER, "n1", [claim]))


@pytest.mark.parametrize(
    ("claims", "fault"),
    [
        ([allocated(ONE, "a", pool="n2")], "not offered"),
        ([allocated(ONE, "outdated")], "not offered"),
        ([allocated(ONE, "taken")], "another claim holds"),
        ([allocated(ONE, "a"), allocated(ONE, "a")], "another claim holds"),
        ([allocated(ONE, "taken", adminAccess=True)], "wrong adminAccess"),
        ([allocated(ONE)], "is met 0 times"),
        ([allocated(ONE, "a", request="other")], "has no request"),
        ([allocated(ONE, "a", on="n2")], "nodeSelector is wrong"),
        ([allocated(PAIR, "a")], "wants 2 devices"),
        ([allocated(PAIR, "a", "a")], "one device twice"),
        ([allocated(PAIR, "a", "far")], "devices differ"),
        ([allocated(build.resource_claim("mine", nics(ON_NUMA_0, count="All")), "a")], "wants 2 devices"),
        ([allocated(EITHER, "far", request="r/near")], "does not select"),
        ([allocated(EITHER, "far", request="r/any")], "passed over r/near"),
        ([allocated(CONFIGURED, "a")], "wrong config"),
    ],
)
def test_a_wrong_allocation_is_found(claims, fault):
    assert fault in "\n".join(allocations.faults(CLUSTER, "n1", claims))
