"""An admission policy under which a scheduler can decide, but not place a pod."""

from green_api.kube import kinds
from green_api.kube.client import ApiError
from green_api.kube.kinds import Kind
from green_sim.sandbox.manifests import manifest
from green_sim.sandbox.processes import until

from .random_objects.pods import RESIDENTS

REFUSAL = "the cluster is frozen"

_API = "admissionregistration.k8s.io/v1"
_PLACING = ["pods/binding", "persistentvolumes", "persistentvolumeclaims"]
_BY_THE_TESTS = "request.userInfo.username == 'admin' && request.resource.resource != 'pods'"
_BY_KUBE_SCHEDULER = "request.userInfo.username == 'system:kube-scheduler'"


async def freeze(client):
    """kube-scheduler may not evict either, as it names its victims to the extender."""
    await _refuse(client, "evictions", ["pods", "pods/status"], _BY_KUBE_SCHEDULER, resourceNames=RESIDENTS)
    await _refuse(client, "events", ["events"], "true")  # only to save time
    await _refuse(client, "placements", _PLACING, f"!({_BY_THE_TESTS})")

    async def in_force():
        try:
            binding = {"metadata": {"name": "nobody"}, "target": {"name": "nowhere"}}
            await client.request("POST", kinds.PODS.path("default/nobody", "binding"), binding)
        except ApiError as error:
            return REFUSAL in str(error)

    await until("the admission policy to be in force", in_force)


async def _refuse(client, name, resources, condition, **only):
    rule = {"apiGroups": ["*"], "apiVersions": ["v1"], "operations": ["*"], "resources": resources, **only}
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": f"!({condition})", "message": REFUSAL}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    for kind, plural, spec in (
        ("ValidatingAdmissionPolicy", "validatingadmissionpolicies", policy),
        ("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", binding),
    ):
        await client.create(Kind(_API, plural), "", manifest(_API, kind, name, spec=spec))
