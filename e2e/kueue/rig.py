"""Clusters with Kueue's real CRDs, and either the stand-in or the real program that `GREEN_KUEUE` names."""

import asyncio
import base64
import contextlib
import gzip
import json
import os
import shutil
from pathlib import Path

import yaml

from e2e.kueue.stand_in import KINDS, NAMESPACE, VERSION, StandIn
from green_api import names
from green_api.kube import kinds
from green_api.kube.kinds import Kind
from green_sim.sandbox.cluster import Cluster
from green_sim.sandbox.control_plane import API_FEATURE_GATES, Program, control_plane, start_scheduler
from green_sim.sandbox.manifests import manifest
from green_sim.sandbox.processes import LOOPBACK, free_port
from tests.shared_data import shared_data

REAL_KUEUE = os.environ.get("GREEN_KUEUE")

_SHIPPED = Path(__file__).parents[2] / "manifests/plain/programs.yaml"
_CRDS = Kind("apiextensions.k8s.io/v1", "customresourcedefinitions")
# The real program watches these too. No test makes one, so they need no schema.
_UNUSED_KINDS = {
    "Cohort": "cohorts",
    "ProvisioningRequestConfig": "provisioningrequestconfigs",
    "Topology": "topologies",
    "WorkloadPriorityClass": "workloadpriorityclasses",
}
# MultiKueue needs a Job's `managedBy`, which is off before Kubernetes 1.32.
_MANAGED_BY = "JobManagedBy=true"


def real_crd(kind, version=VERSION):
    """With only one version served, since converting between them takes a webhook of Kueue's."""
    text = gzip.decompress(shared_data(f"crds/kueue-{kind.plural}.yaml.gz").read_bytes())
    crd = yaml.load(text, yaml.CSafeLoader)
    [served] = [each for each in crd["spec"]["versions"] if version.endswith(f"/{each['name']}")]
    crd["spec"]["versions"] = [served | {"storage": True}]
    return crd


async def install_crds(plane, version=VERSION):
    for kind in KINDS:
        await plane.client.create(_CRDS, "", real_crd(kind, version))
    for kind in KINDS:
        await plane.until_served(Kind(version, kind.plural).path())


async def remove_crds(plane):
    for kind in KINDS:
        await plane.client.delete(_CRDS, str(kind))

    async def are_gone():
        listed = json.loads(await plane.client.request("GET", _CRDS.path()))["items"]
        return not any(each["spec"]["group"] == KINDS[0].group for each in listed)

    await plane.api_server.until("to forget Kueue's CRDs", are_gone)


@contextlib.asynccontextmanager
async def kueue(plane):
    """Installs Kueue's CRDs and webhooks, and runs its controller. Yields a list of its refused writes."""
    await install_crds(plane)
    await plane.client.create(kinds.NAMESPACES, "", manifest("v1", "Namespace", NAMESPACE))
    port, pair = free_port(), plane.authority.issue("kueue", addresses=[LOOPBACK])
    if REAL_KUEUE:
        await _start_real_kueue(plane, port, pair)
        await _register_webhooks(plane, port)
        yield []
        return
    stand_in = StandIn(plane)
    async with stand_in.serving(port, pair):
        await _register_webhooks(plane, port)
        running = asyncio.create_task(stand_in.run())
        try:
            yield stand_in.refused
        finally:
            running.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await running


async def _register_webhooks(plane, port):
    bundle = base64.b64encode(plane.authority.certificate.read_bytes()).decode()

    def hook(verb, kind, path, *operations):
        group, version = kind.api_version.split("/")
        resources = [kind.plural, *([f"{kind.plural}/status"] if kind in KINDS else [])]
        rule = {"apiGroups": [group], "apiVersions": [version], "resources": resources}
        return {
            "name": f"{kind.plural}.kb.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": f"https://{LOOPBACK}:{port}/{verb}-{path}", "caBundle": bundle},
            "rules": [rule | {"operations": operations}],
        }

    paths = {kinds.JOBS: "batch-v1-job", KINDS[0]: "kueue-x-k8s-io-v1beta2-workload"}
    for adjective, verb, operations in (
        ("Mutating", "mutate", ["CREATE"]),
        ("Validating", "validate", ["CREATE", "UPDATE"]),
    ):
        kind = Kind("admissionregistration.k8s.io/v1", f"{adjective.lower()}webhookconfigurations")
        hooks = [hook(verb, *each, *operations) for each in paths.items()]
        name = f"kueue-{adjective.lower()}-webhook-configuration"
        made = manifest(kind.api_version, f"{adjective}WebhookConfiguration", name, webhooks=hooks)
        await plane.client.create(kind, "", made)


async def _start_real_kueue(plane, port, pair):
    group, version = VERSION.split("/")
    for name, plural in _UNUSED_KINDS.items():
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": name, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        }
        crd = manifest(_CRDS.api_version, "CustomResourceDefinition", f"{plural}.{group}", spec=spec)
        await plane.client.create(_CRDS, "", crd)
        await plane.until_served(Kind(VERSION, plural).path())
    # Kueue reads a certificate from a fixed path in /etc, so it gets a mount namespace and its own /etc.
    etc, probes = plane.folder / "etc", f"{LOOPBACK}:{free_port()}"
    (certificates := etc / "kueue/metrics/certs").mkdir(parents=True)
    shutil.copy(pair.certificate, certificates / "tls.crt")
    shutil.copy(pair.key, certificates / "tls.key")
    config = {
        "apiVersion": f"config.{VERSION}",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": probes},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": LOOPBACK, "port": port, "certDir": str(certificates)},
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
        "integrations": {"frameworks": ["batch/job"]},
        "multiKueue": {"dispatcherName": "green-scheduler.io/dispatcher"},
        "featureGates": {"VisibilityOnDemand": False},  # Its server would listen on every address.
    }
    (file := plane.folder / "kueue.json").write_text(json.dumps(config))
    script = 'mount --bind "$0" /etc && exec "$@"'
    command = REAL_KUEUE, f"--config={file}", f"--kubeconfig={plane.kubeconfig}"
    process = plane.spawn(
        "kueue", ["unshare", "--map-root-user", "--mount", "sh", "-c", script, etc, *command]
    )
    await Program(process, f"http://{probes}").until_ready()


def _control_plane():
    return control_plane(
        api_flags={"feature-gates": f"{API_FEATURE_GATES},{_MANAGED_BY}"},
        controller_flags={"feature-gates": _MANAGED_BY},
    )


@contextlib.asynccontextmanager
async def green_cluster():
    """A cluster whose scheduler serves the shipped webhook. Its Service is a name for loopback."""
    async with _control_plane() as plane:
        await plane.install()
        port, shipped = free_port(), filter(None, yaml.safe_load_all(_SHIPPED.read_text()))
        configuration = next(each for each in shipped if each["kind"] == "MutatingWebhookConfiguration")
        for hook in configuration["webhooks"]:
            hook["clientConfig"]["service"]["port"] = port
        alias = manifest(
            "v1", "Service", "green-scheduler", spec={"type": "ExternalName", "externalName": "localhost"}
        )
        await plane.client.create(kinds.SERVICES, names.NAMESPACE, alias)
        await plane.client.create(kinds.MUTATING_WEBHOOKS, "", configuration)
        scheduler = await start_scheduler(plane, {"webhook-listen": f"{LOOPBACK}:{port}"})
        await scheduler.until_ready()
        async with Cluster(plane, scheduler) as cluster:
            yield cluster


@contextlib.asynccontextmanager
async def worker_of(manager, name):
    """Another cluster, with Kueue and no scheduler, that the manager's Kueue knows by this name."""
    async with _control_plane() as plane, kueue(plane):
        kubeconfig = await plane.kubectl("config", "view", "--flatten", "--raw")
        secret = manifest("v1", "Secret", name, stringData={"kubeconfig": kubeconfig})
        await manager.plane.client.create(kinds.SECRETS, NAMESPACE, secret)
        source = {"kubeConfig": {"locationType": "Secret", "location": name}}
        made = manifest(VERSION, "MultiKueueCluster", name, spec={"clusterSource": source})
        await manager.plane.client.create(Kind(VERSION, "multikueueclusters"), "", made)
        yield plane
