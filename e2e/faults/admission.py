"""Real admission webhooks and policies, which a tenant has put in the scheduler's way.

They apply to the scheduler's account alone, so that a test can still create and change the tenant's objects.
"""

import asyncio
import base64
import contextlib
import ssl

from aiohttp import web

from green_api import names
from green_api.kube import kinds
from green_api.kube.client import ApiError
from green_api.kube.kinds import Kind
from green_sim.sandbox.cluster import Cluster
from green_sim.sandbox.control_plane import SCHEDULER
from green_sim.sandbox.manifests import manifest
from green_sim.sandbox.processes import LOOPBACK, free_port, until

HOOK = "guard.tenant.example.com"

_GROUP = "admissionregistration.k8s.io/v1"
_WEBHOOKS = Kind(_GROUP, "validatingwebhookconfigurations")
_POLICIES = Kind(_GROUP, "validatingadmissionpolicies")
_POLICY_BINDINGS = Kind(_GROUP, "validatingadmissionpolicybindings")
_IS_SCHEDULER = f"request.userInfo.username == 'system:serviceaccount:{names.NAMESPACE}:{SCHEDULER}'"
# Each configuration also refuses a ConfigMap of this name, by which we see that it is in force.
_PROBE = "admission-probe"
_IS_PROBE = f"request.name == '{_PROBE}'"


def _rule(resources, operations):
    return {"apiGroups": ["*"], "apiVersions": ["*"], "operations": operations, "resources": resources}


def _in(tenants):
    names_of = [tenant.namespace for tenant in tenants]
    return {
        "matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": names_of}]
    }


async def _until_in_force(tenant, is_wanted=True):
    async def is_as_wanted():
        path = kinds.CONFIG_MAPS.path(f"{tenant.namespace}/")
        try:
            await tenant.plane.client.request("POST", f"{path}?dryRun=All", {"metadata": {"name": _PROBE}})
        except ApiError:
            return is_wanted
        return not is_wanted

    await until("admission to follow its configuration", is_as_wanted)


@contextlib.asynccontextmanager
async def _configured(tenant, *objects):
    for kind, body in objects:
        await tenant.plane.client.create(kind, "", body)
    try:
        await _until_in_force(tenant)
        yield
    finally:
        for kind, body in objects:
            await tenant.plane.client.delete(kind, body["metadata"]["name"])
        await _until_in_force(tenant, is_wanted=False)


class Webhook:
    """Nothing listens on its port until it hangs or is mended."""

    def __init__(self, plane):
        self.port = free_port()
        self.hanging = self.most_hanging = 0
        self.runner = web.ServerRunner(web.Server(self._review, handler_cancellation=True, access_log=None))
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._tls.load_cert_chain(*plane.authority.issue("webhook", addresses=[LOOPBACK]))
        self._is_mended = asyncio.Event()

    async def hang(self):
        if not self.runner.sites:
            await web.TCPSite(self.runner, LOOPBACK, self.port, ssl_context=self._tls, backlog=1024).start()

    async def mend(self):
        self._is_mended.set()
        await self.hang()

    async def _review(self, call):
        uid = (await call.json())["request"]["uid"]
        self.hanging += not self._is_mended.is_set()
        self.most_hanging = max(self.most_hanging, self.hanging)
        try:
            await self._is_mended.wait()
        finally:
            self.hanging -= 1
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return web.json_response(review | {"response": {"uid": uid, "allowed": True}})


@contextlib.asynccontextmanager
async def dead_webhook(tenants, resources, *, hangs=False, seconds=30, when="true"):
    """It fails closed. With `hangs`, it takes each request and gives no answer for `seconds`."""
    plane = tenants[0].plane
    webhook, authority = Webhook(plane), base64.b64encode(plane.authority.certificate.read_bytes()).decode()

    def hook(name, port, rule, condition):
        return {
            "name": name,
            "clientConfig": {"url": f"https://{LOOPBACK}:{port}/", "caBundle": authority},
            "rules": [rule],
            "namespaceSelector": _in(tenants),
            "matchConditions": [{"name": "only", "expression": condition}],
            "timeoutSeconds": seconds,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }

    hooks = [
        hook(HOOK, webhook.port, _rule(resources, ["*"]), f"{_IS_SCHEDULER} && ({when})"),
        hook(f"probe.{HOOK}", free_port(), _rule(["configmaps"], ["CREATE"]), _IS_PROBE),
    ]
    configuration = manifest(_GROUP, "ValidatingWebhookConfiguration", "tenant", webhooks=hooks)
    await webhook.runner.setup()
    try:
        if hangs:
            await webhook.hang()
        async with _configured(tenants[0], (_WEBHOOKS, configuration)):
            yield webhook
    finally:
        await webhook.mend()
        await webhook.runner.cleanup()


def refusing_policy(tenant, resources, operations, *, when="true"):
    spec = {
        "matchConstraints": {
            "namespaceSelector": _in([tenant]),
            "resourceRules": [_rule(resources, operations), _rule(["configmaps"], ["CREATE"])],
        },
        "validations": [
            {
                "expression": f"!({_IS_SCHEDULER} && ({when})) && !({_IS_PROBE})",
                "message": "frozen",
            }
        ],
    }
    binding = {"policyName": "freeze", "validationActions": ["Deny"]}
    return _configured(
        tenant,
        (_POLICIES, manifest(_GROUP, "ValidatingAdmissionPolicy", "freeze", spec=spec)),
        (_POLICY_BINDINGS, manifest(_GROUP, "ValidatingAdmissionPolicyBinding", "freeze", spec=binding)),
    )


def tenant_of(cluster, name):
    return Cluster(cluster.plane, cluster.scheduler, f"{cluster.namespace}-{name}")
