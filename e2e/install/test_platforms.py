"""The chart on managed clusters, and the ways in which it gets installed. No pod runs here."""

import json

import pytest
import yaml

from e2e.install.helm import HelmError, helm, render
from e2e.steps import name_of
from green_api.kube import kinds
from green_sim.sandbox import manifests
from green_sim.sandbox.cluster import Cluster
from green_sim.sandbox.control_plane import KubectlError, control_plane
from green_sim.sandbox.processes import until
from tools.helm import CHART

OPENSHIFT = ("--api-versions", "security.openshift.io/v1")
CRITICAL = {
    "scopeName": "PriorityClass",
    "operator": "In",
    "values": ["system-node-critical", "system-cluster-critical"],
}
# As GKE does, this admits the system priority classes only in a namespace that has a quota for them.
AS_ON_GKE = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "AdmissionConfiguration",
    "plugins": [
        {
            "name": "ResourceQuota",
            "configuration": {
                "apiVersion": "apiserver.config.k8s.io/v1",
                "kind": "ResourceQuotaConfiguration",
                "limitedResources": [{"resource": "pods", "matchScopes": [CRITICAL]}],
            },
        }
    ],
}
MACHINES = {
    "metal": {"pool": "a"},
    "ec2": {"pool": "b", "eks.amazonaws.com/compute-type": "ec2"},
    "eks-auto": {"pool": "c", "eks.amazonaws.com/compute-type": "auto"},
}
NO_MACHINES = {
    "fargate": {"eks.amazonaws.com/compute-type": "fargate"},
    "aci": {"type": "virtual-kubelet"},
    "aci-2": {"virtualization": "virtualnode2"},
    "oracle": {"node-role.kubernetes.io/virtual-node": ""},
    "liqo": {"liqo.io/type": "virtual-node"},
    "tencent": {"node.kubernetes.io/instance-type": "eklet"},
    "kwok": {"type": "kwok"},
    "windows": {"kubernetes.io/os": "windows"},
}


@pytest.fixture(scope="module")
async def plane(tmp_path_factory):
    """Two releases: `carbon` by Helm, and `blue`, whose agents select nodes, by `helm template | kubectl`."""
    (admission := tmp_path_factory.mktemp("gke") / "admission.json").write_text(json.dumps(AS_ON_GKE))
    flags = {"allow-privileged": "true", "admission-control-config-file": admission}
    terms = [{"matchExpressions": [{"key": "pool", "operator": "In", "values": [pool]}]} for pool in "ab"]
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    }
    async with control_plane(api_flags=flags) as plane:
        nodes = MACHINES | {name: {"pool": "a"} | labels for name, labels in NO_MACHINES.items()}
        await Cluster(plane, None).create(*(manifests.node(name, 4, labels=nodes[name]) for name in nodes))
        install = ("install", "carbon", CHART, "--namespace=platform", "--create-namespace", "--skip-crds")
        await helm(*install, kubeconfig=plane.kubeconfig)
        rendered = await render({"schedulerName": "blue", "agent": {"affinity": affinity}}, "blue")
        namespace = manifests.manifest("v1", "Namespace", "blue")
        # `create` fails on an object that the first release has.
        await plane.kubectl(
            "create", "--filename=-", stdin=yaml.safe_dump_all([namespace, *rendered.values()])
        )
        yield plane


async def until_pods(plane, namespace, program, count):
    async def created():
        pods = await Cluster(plane, None, namespace).all(
            kinds.PODS, labelSelector=f"app.kubernetes.io/name={program}"
        )
        return pods if len(pods) >= count else None

    return await until(f"{count} pods of {program}", created)


def pod_spec(objects, kind, name):
    return objects[kind, name]["spec"]["template"]["spec"]


@pytest.mark.slow
@pytest.mark.parametrize(("namespace", "expected"), [("platform", set(MACHINES)), ("blue", {"metal", "ec2"})])
async def test_agents_are_made_only_for_linux_machines(plane, namespace, expected):
    async def counted():
        found = await Cluster(plane, None, namespace).get(kinds.DAEMON_SETS, "green-agent")
        return found["status"]["desiredNumberScheduled"]

    pods = await until_pods(plane, namespace, "green-agent", await until("the controller's count", counted))

    required = [
        pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        for pod in pods
    ]
    assert {each["nodeSelectorTerms"][0]["matchFields"][0]["values"][0] for each in required} == expected


@pytest.mark.slow
async def test_the_scheduler_and_the_rescue_outrank_every_tenant_where_the_system_classes_are_limited(plane):
    critical = manifests.pod("tenant", priorityClassName="system-cluster-critical")
    with pytest.raises(KubectlError, match="insufficient quota to match these scopes"):
        await plane.kubectl("create", "--filename=-", stdin=json.dumps(critical))

    replicas = await until_pods(plane, "platform", "green-scheduler", 2)
    await plane.kubectl("create", "job", "rescue", "--from=cronjob/green-rescue", "--namespace=platform")
    rescues = await until_pods(plane, "platform", "green-release", 1)

    highest_for_a_tenant = 1_000_000_000
    assert all(pod["spec"]["priority"] > highest_for_a_tenant for pod in replicas + rescues)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("namespace", "policy"), [("platform", "green-scheduler"), ("blue", "blue-scheduler")]
)
async def test_each_release_has_its_rights_and_is_held_by_its_own_policy(plane, namespace, policy):
    replica, *_ = await until_pods(plane, "platform", "green-scheduler", 1)
    change = (
        "set",
        "image",
        f"pod/{name_of(replica)}",
        "*=other",
        "--namespace=platform",
        "--dry-run=server",
    )

    async def refusal():
        try:
            await plane.kubectl(*change, f"--as=system:serviceaccount:{namespace}:green-scheduler")
        except KubectlError as error:
            return str(error)
        return None

    assert f"ValidatingAdmissionPolicy '{policy}-fields'" in await until("the policy to be in force", refusal)


@pytest.mark.slow
async def test_applying_the_rendered_chart_starts_no_uninstall(plane):
    jobs = await Cluster(plane, None, "blue").all(kinds.JOBS)
    assert [name for name in map(name_of, jobs) if not name.startswith("green-rescue-")] == []
    # Argo CD and `helm template --validate` tell the chart what the cluster serves.
    assert ("Job", "green-uninstall") not in await render(flags=("--api-versions", "batch/v1/Job"))


@pytest.mark.slow
async def test_helm_uninstall_starts_it_before_deleting_anything(plane):
    with pytest.raises(HelmError, match="green-uninstall"):  # with no kubelet, the Job never ends
        await helm("uninstall", "carbon", "--namespace=platform", "--timeout=1s", kubeconfig=plane.kubeconfig)

    cluster = Cluster(plane, None, "platform")
    (container,) = (await cluster.get(kinds.JOBS, "green-uninstall"))["spec"]["template"]["spec"][
        "containers"
    ]
    assert "--uninstall" in container["args"]
    assert await cluster.get(kinds.DEPLOYMENTS, "green-scheduler")


@pytest.mark.parametrize("privileged", [True, False])
async def test_the_agent_reaches_only_what_it_reads(privileged):
    objects = await render({"agent": {"privileged": privileged, "kubeletRoot": "/data/kubelet/"}})
    spec = pod_spec(objects, "DaemonSet", "green-agent")

    assert {volume["hostPath"]["path"]: volume["hostPath"]["type"] for volume in spec["volumes"]} == {
        "/sys/class": "Directory",
        "/sys/devices": "Directory",
        "/sys/fs/cgroup": "Directory",
        "/data/kubelet/cpu_manager_state": "File",
        "/var/lib/kubelet/device-plugins": "DirectoryOrCreate",
    }
    assert spec.get("hostPID", False) == privileged


@pytest.mark.parametrize("privileged", [True, False])
async def test_on_openshift_the_agent_alone_may_use_constraints_that_fit_it(privileged):
    objects = await render({"agent": {"privileged": privileged}}, flags=OPENSHIFT)
    constraints, agent = (
        objects["SecurityContextConstraints", "green-agent"],
        pod_spec(objects, "DaemonSet", "green-agent"),
    )
    (rule,), (subject,) = (
        objects["Role", "green-agent"]["rules"],
        objects["RoleBinding", "green-agent"]["subjects"],
    )

    assert (rule["resourceNames"], rule["verbs"], subject["name"]) == (
        ["green-agent"],
        ["use"],
        agent["serviceAccountName"],
    )
    assert constraints["allowPrivilegedContainer"] == constraints["allowHostPID"] == privileged
    assert constraints["allowHostDirVolumePlugin"]
    assert {"hostPath", "projected"} <= set(constraints["volumes"])  # the second holds the account's token
    assert constraints["runAsUser"] == {"type": "RunAsAny"}
    assert ("seccompProfile" in agent["containers"][0]["securityContext"]) == (
        "seccompProfiles" in constraints
    )
    # Any ID that a pod names is outside the range that OpenShift gives its namespace.
    others = yaml.safe_dump(
        [each for (kind, _), each in objects.items() if kind in ("Deployment", "CronJob")]
    )
    assert not any(field in others for field in ("runAsUser", "runAsGroup", "fsGroup"))


async def test_aks_is_told_to_leave_the_webhook_alone():
    webhook = (await render())["MutatingWebhookConfiguration", "green-scheduler"]
    assert webhook["metadata"]["annotations"] == {"admissions.enforcer/disabled": "true"}
