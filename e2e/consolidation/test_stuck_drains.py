"""A drain that cannot finish opens its node again, says why, and lets the next node be tried."""

import asyncio

import pytest

from e2e.consolidation.rack import daemon_set, model, service
from e2e.consolidation.witness import app_of, marks_on
from green_api.kube import kinds
from green_api.kube.client import ApiError
from green_sim.sandbox.manifests import manifest

pytestmark = pytest.mark.slow

_ADMISSION = "admissionregistration.k8s.io/v1"
_REFUSAL = "the tenant forbids it"


async def refuse(rack, resource, prefix):
    """A tenant's real admission policy, which refuses to create such objects for a pod of that name."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]}
    check = {"expression": f"!object.metadata.name.startsWith('{prefix}')", "message": _REFUSAL}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    binding = {"policyName": prefix, "validationActions": ["Deny"]}
    client = rack.cluster.plane.client
    for kind, plural, body in (
        ("ValidatingAdmissionPolicy", "validatingadmissionpolicies", spec),
        ("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", binding),
    ):
        await client.create(kinds.Kind(_ADMISSION, plural), "", manifest(_ADMISSION, kind, prefix, spec=body))


async def until_refused(rack, path, body):
    async def is_refused():
        try:
            await rack.cluster.plane.client.request("POST", path, body, params={"dryRun": "All"})
        except ApiError as error:
            return _REFUSAL in str(error)
        return False

    await rack.until("the admission policy to be in force", is_refused)


async def test_an_eviction_that_is_refused_and_a_pod_that_is_never_replaced(rack, report):
    witness = rack.witness
    _, free, unreplaced, refused = await rack.add_nodes(4)
    await rack.run(
        daemon_set(),
        model("bare", 1, on="n01", protected=True),
        service("free", 2, 0.5, on=free),
        service("unreplaced", 3, 0.5, on=unreplaced),
        service("refused", 2, 0.5, on=refused, protected=True),
    )
    await refuse(rack, "pods/eviction", "refused")
    await refuse(rack, "pods", "unreplaced")
    name = witness.pods_on(refused)[0]["metadata"]["name"]
    await until_refused(rack, kinds.PODS.path(f"default/{name}", "eviction"), {"metadata": {"name": name}})
    await until_refused(rack, kinds.PODS.path("default/"), model("unreplaced", 1))

    await rack.consolidate(minNodes=1)

    async def is_opened(node, why):
        report(await rack.until_said(node, f"^Needed.*{why}", seconds=180))
        await rack.until(f"{node} to be open", lambda: not marks_on(witness.nodes[node]))

    await asyncio.gather(
        is_opened(refused, f"could not be evicted.*{_REFUSAL}"), is_opened(unreplaced, "was not replaced")
    )
    await rack.until("the third node to be off", lambda: rack.off == [free])
    # It has no disruption budget, so nothing but our own wait has kept the other two.
    assert sum(app_of(pod) == "unreplaced" for pod in witness.evicted.values()) == 1
    assert witness.serving("unreplaced") == 2
