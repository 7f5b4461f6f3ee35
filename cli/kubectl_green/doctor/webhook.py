"""Checks that the pods of a namespace that has opted in can get our gate, and are never refused for it."""

from collections.abc import AsyncIterator

from green_api import names
from green_api.kube import kinds
from green_api.kube.kinds import Kind
from green_api.objects.meta import Part
from green_api.objects.others import Namespace
from kubectl_green.cluster import Cluster
from kubectl_green.doctor.finding import INSTALL, Finding, Level, Patient
from kubectl_green.formatting import counted, first_few

_SLICES = Kind("discovery.k8s.io/v1", "endpointslices")


class _Service(Part):
    namespace: str
    name: str


class _ClientConfig(Part):
    service: _Service | None = None
    ca_bundle: str = ""


class _Hook(Part):
    name: str
    client_config: _ClientConfig
    failure_policy: str = "Fail"


class _Configuration(Part):
    webhooks: tuple[_Hook, ...] = ()


class _Endpoint(Part):
    conditions: dict[str, bool] = {}  # noqa: RUF012


class _Slice(Part):
    endpoints: tuple[_Endpoint, ...] | None = None


async def webhook(patient: Patient) -> AsyncIterator[Finding]:
    cluster = patient.cluster
    configurations, _ = await cluster.list(kinds.MUTATING_WEBHOOKS, _Configuration)
    opted, _ = await cluster.list(kinds.NAMESPACES, Namespace, labels=f"{names.DEFER_GATE}=enabled")
    hook = next(
        (hook for each in configurations for hook in each.webhooks if hook.name.endswith(names.GROUP)), None
    )
    level: Level = "fault" if opted else "warning"
    logs = f"See: {patient.logs('green-scheduler')}"
    if hook is None and opted:
        namespaces = first_few([each.metadata.name for each in opted])
        message = f"None is installed, so opting in does nothing for {namespaces}."
        yield Finding("fault", message, f"Set the chart's webhook.enabled. {INSTALL}")
    elif hook is None:
        yield Finding("ok", "None is installed, and no namespace has opted in.")
    elif hook.failure_policy != "Ignore":
        message = "Its failurePolicy is Fail, so pods are refused while the scheduler is down."
        yield Finding("fault", message, f"Set it to Ignore in the webhook {hook.name}.")
    elif not hook.client_config.ca_bundle:
        yield Finding(level, "The scheduler has not filled in its caBundle, so no pod is gated.", logs)
    elif (service := hook.client_config.service) and not await _has_ready_pod(cluster, service):
        yield Finding(level, f"The Service {service.name} has no ready pod, so no pod is gated.", logs)
    else:
        yield Finding("ok", f"It fails open, and serves {counted(len(opted), 'namespace')}.")


async def _has_ready_pod(cluster: Cluster, service: _Service) -> bool:
    labels = f"kubernetes.io/service-name={service.name}"
    slices, _ = await cluster.list(_SLICES, _Slice, service.namespace, labels=labels)
    return any(endpoint.conditions.get("ready", True) for each in slices for endpoint in each.endpoints or ())
