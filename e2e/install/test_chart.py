"""The chart and the plain manifests against a real API server. No pod runs here."""

import json

import pytest
import yaml

from e2e.install.helm import HelmError, helm, render
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.control_plane import KubectlError, control_plane
from green_sim.sandbox.manifests import fixed, grid_series, grid_zone, manifest
from green_sim.sandbox.processes import until
from tests.manifests import carbon_policy
from tools.helm import CHART

OURS = "app.kubernetes.io/part-of=green-scheduler"
PLACED = {
    "tolerations": [{"key": "system", "operator": "Exists"}],
    "priorityClassName": "system-node-critical",
    "podAnnotations": {"example.com/owner": "platform"},
    "env": [{"name": "NO_PROXY", "value": "10.0.0.0/8"}],
}
WITH_HOOK = {"uninstallHook": {"always": True}}
EVERYTHING = WITH_HOOK | {
    "image": {"registry": "registry.example.com:5000/green", "tag": "1.0", "pullSecrets": ["pull"]},
    "schedulerName": "clean",
    "clusterPolicy": {"limits": {"maxDelay": "12h", "pinning": "Always"}},
    "scheduler": PLACED,
    "agent": PLACED
    | {
        "pinning": False,
        "privileged": False,
        "runtimeClassName": "nvidia",
        "volumes": [{"name": "bmc", "secret": {"secretName": "bmc"}}],
        "volumeMounts": [{"name": "bmc", "mountPath": "/bmc"}],
    },
    "networkPolicy": {"readers": [{"ipBlock": {"cidr": "10.0.0.0/24"}}]},
    "dashboard": {"enabled": True},
}
LEAST = {
    part: {"enabled": False}
    for part in ("agent", "webhook", "rescue", "scalers", "consolidation", "kueue", "networkPolicy")
}


@pytest.fixture(scope="module")
async def plane():
    async with control_plane(api_flags={"allow-privileged": "true"}) as plane:
        await plane.kubectl("apply", "--kustomize", CHART.parent)
        await plane.until_served(kinds.POD_CARBONS.path())
        yield plane


async def create(plane, namespace, *objects, flags=()):
    text = yaml.safe_dump_all(objects)
    return await plane.kubectl("create", "--namespace", namespace, *flags, "--filename=-", stdin=text)


def pod_templates(objects):
    for (kind, name), each in objects.items():
        if kind in ("Deployment", "DaemonSet", "Job", "CronJob"):
            yield name, each["spec"].get("jobTemplate", each)["spec"]["template"]


async def test_helm_finds_no_fault():
    assert "0 chart(s) failed" in await helm("lint", "--strict", CHART)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"agent": {"priviledged": False}}, "priviledged"),
        ({"agent": {"pinning": "false"}}, "/agent/pinning"),
        ({"agent": {"privileged": None}}, "privileged"),
        ({"image": {"registry": "https://registry.example.com/"}}, "/image/registry"),
        ({"schedulerName": "default-scheduler"}, "/schedulerName"),
        ({"schedulerName": "2nd"}, "/schedulerName"),  # it begins the name of a Service
        ({"scheduler": {"replicas": -1}}, "/scheduler/replicas"),
        ({"rescue": {"everyMinutes": 0}}, "/rescue/everyMinutes"),
        ({"networkPolicy": {"readers": [{}]}}, "/networkPolicy/readers/0"),
    ],
)
async def test_a_wrong_value_is_refused_by_name(values, named):
    with pytest.raises(HelmError, match=named):
        await render(values)


@pytest.mark.parametrize(
    "values", [{}, EVERYTHING, LEAST, {"reportingOnly": True}], ids=["default", "all", "least", "reporting"]
)
async def test_the_api_server_accepts_every_object(plane, values):
    objects = await render(values, namespace="default")
    flags = ("--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict", "--output=name")

    text = yaml.safe_dump_all(objects.values())
    accepted = await plane.kubectl("apply", *flags, "--warnings-as-errors", "--filename=-", stdin=text)

    assert len(accepted.split()) == len(objects)
    assert names.NAMESPACE not in text


async def test_only_the_agent_needs_more_than_restricted_pod_security(plane):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    await create(plane, "default", manifest("v1", "Namespace", "strict", {"labels": labels}))
    await create(plane, "strict", manifest("v1", "ServiceAccount", "green-scheduler"))
    await create(plane, "strict", manifest("v1", "ServiceAccount", "green-agent"))
    templates = pod_templates(await render(WITH_HOOK))
    pods = {name: manifest("v1", "Pod", name, spec=template["spec"]) for name, template in templates}

    with pytest.raises(KubectlError, match="violates PodSecurity"):
        await create(plane, "strict", pods.pop("green-agent"))
    assert len((await create(plane, "strict", *pods.values())).splitlines()) == 3


async def test_without_pinning_the_policy_forbids_it_and_the_agent_cannot_write():
    objects = await render(EVERYTHING)
    (agent,) = objects["DaemonSet", "green-agent"]["spec"]["template"]["spec"]["containers"]

    assert objects["CarbonPolicy", "default"]["spec"] == {"limits": {"maxDelay": "12h", "pinning": "Never"}}
    assert [mount["name"] for mount in agent["volumeMounts"] if not mount.get("readOnly")] == ["bmc"]


@pytest.mark.parametrize(
    ("power_control", "writable"), [(False, ["cgroup"]), (True, ["sys-devices", "state", "cgroup"])]
)
async def test_only_power_control_gives_the_rights_to_set_limits(power_control, writable):
    objects = await render({"agent": {"powerControl": power_control}, "consolidation": {"enabled": False}})
    (agent,) = objects["DaemonSet", "green-agent"]["spec"]["template"]["spec"]["containers"]
    rules = objects["ClusterRole", "green-scheduler"]["rules"]

    assert [mount["name"] for mount in agent["volumeMounts"] if not mount.get("readOnly")] == writable
    assert any(flag.startswith("--state-dir") for flag in agent["args"]) == power_control
    assert any("nodes" in rule["resources"] and "patch" in rule["verbs"] for rule in rules) == power_control


async def test_without_scalers_and_kueue_the_scheduler_may_change_no_workload():
    rules = (await render(LEAST))["ClusterRole", "green-scheduler"]["rules"]

    written = {rule["apiGroups"][0] for rule in rules if set(rule["verbs"]) - {"get", "list", "watch"}}

    assert written == {"", "events.k8s.io", "resource.k8s.io", names.GROUP}


@pytest.mark.parametrize("has_scalers", [True, False])
async def test_the_right_to_lift_kueues_gate_is_none_to_suspend_a_job(has_scalers):
    objects = await render({"scalers": {"enabled": has_scalers}})
    variables = objects["ValidatingAdmissionPolicy", "green-scheduler-fields"]["spec"]["variables"]
    [writable] = (each["expression"] for each in variables if each["name"] == "writable")

    assert ("'jobs.batch'" in writable) == has_scalers


async def test_reporting_only_overrules_every_value_that_would_run_or_allow_more():
    objects = await render(WITH_HOOK | {"reportingOnly": True, "agent": {"enabled": True, "pinning": False}})
    [(name, template)] = pod_templates(objects)
    written = {
        (group, resource)
        for (kind, role), each in objects.items()
        if (kind, role) == ("ClusterRole", "green-scheduler")
        for rule in each["rules"]
        if set(rule["verbs"]) - {"get", "list", "watch"}
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }

    assert name == "green-scheduler"
    assert "--reporting-only" in template["spec"]["containers"][0]["args"]
    assert "priorityClassName" not in template["spec"]  # It would evict a pod to start.
    assert {each for each in written if each[0] != names.GROUP} == {("events.k8s.io", "events")}
    assert not {kind for kind, _ in objects} & {"MutatingWebhookConfiguration", "CarbonPolicy"}


async def test_who_may_read_the_forecast():
    async def readers(values):
        binding = (await render(values)).get(("RoleBinding", "green-forecast"))
        return binding and [subject["name"] for subject in binding["subjects"]]

    assert await readers({}) == ["system:authenticated"]
    assert await readers({"tenants": {"forecastGroups": ["developers"]}}) == ["developers"]
    assert await readers({"tenants": {"forecastGroups": []}}) is None


async def test_the_alerts_and_the_dashboard_are_shipped_unchanged():
    on = {"enabled": True, "labels": {"release": "prometheus"}}
    objects = await render({"serviceMonitor": on, "alerts": on, "dashboard": on})
    rule, dashboard = objects["PrometheusRule", "green-scheduler"], objects["ConfigMap", "green-dashboard"]
    monitor = objects["ServiceMonitor", "green-scheduler"]

    assert rule["spec"] == yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    (shipped,) = dashboard["data"].values()
    assert json.loads(shipped) == json.loads((CHART / "files/dashboard.json").read_text())
    assert all(each["metadata"]["labels"]["release"] == "prometheus" for each in (rule, dashboard, monitor))
    for service in (objects["Service", "green-scheduler"], objects["Service", "green-agent"]):
        assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        assert monitor["spec"]["endpoints"][0]["port"] in {port["name"] for port in service["spec"]["ports"]}


async def test_a_tenant_reads_its_own_receipts_and_forges_none(plane):
    receipt = manifest(names.API_VERSION, "PodCarbon", "job", status={"podUID": "1", "phase": "Finished"})
    for namespace in ("ours", "theirs"):
        await plane.kubectl("create", "namespace", namespace)
        await create(plane, namespace, receipt)
    await plane.kubectl("create", "rolebinding", "ada", "-n", "ours", "--clusterrole=admin", "--user=ada")

    async def aggregated():
        rules = json.loads(await plane.kubectl("get", "clusterrole/admin", "--output=json"))["rules"]
        return sum(rule["apiGroups"] == [names.GROUP] for rule in rules) == 2  # to view, and to edit

    await until("our rules to join the admin role", aggregated)
    ada = ("--as=ada", "--namespace=ours")

    assert "job" in await plane.kubectl("get", "podcarbons", *ada)
    assert await create(plane, "ours", carbon_policy("batch"), flags=["--as=ada"])
    for refused in (
        ("get", "podcarbons", "--as=ada", "--namespace=theirs"),
        ("patch", "podcarbon/job", *ada, "--type=merge", '--patch={"status": {"carbonGrams": 0}}'),
        ("delete", "podcarbon/job", *ada),
        ("patch", "carbonpolicy/batch", *ada, "--subresource=status", "--type=merge", "--patch={}"),
        ("create", "role", "forger", *ada, "--verb=create", "--resource=podcarbons"),
        ("get", "configmaps", "--as=ada", "--namespace", names.NAMESPACE),
    ):
        with pytest.raises(KubectlError, match="forbidden"):
            await plane.kubectl(*refused)
    for namespace, forged in (
        ("ours", receipt | {"metadata": {"name": "forged"}}),
        ("ours", grid_zone("clean", fixed(0))),
        (names.NAMESPACE, carbon_policy("default")),
    ):
        with pytest.raises(KubectlError, match="forbidden"):
            await create(plane, namespace, forged, flags=["--as=ada"])


async def test_removing_the_plain_manifests_by_label_leaves_what_is_stored(plane):
    await create(plane, names.NAMESPACE, grid_series("stored", {}))

    await plane.kubectl("delete", "--kustomize", CHART.parent, "--selector", OURS)

    left = await plane.kubectl("get", "--kustomize", CHART.parent, "--ignore-not-found", "--output=name")
    assert {line.partition("/")[0].partition(".")[0] for line in left.split()} == {
        "namespace",
        "customresourcedefinition",
    }
    assert await plane.client.get(kinds.CONFIG_MAPS, f"{names.NAMESPACE}/stored")
    await plane.kubectl("apply", "--kustomize", CHART.parent)
