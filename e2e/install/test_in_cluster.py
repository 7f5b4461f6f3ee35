"""Our images at work under a real kubelet. The tests follow one installation from start to end."""

import contextlib
import json
import os

import pytest
import yaml

from e2e.deferral_steps import (
    GATE,
    HOUR,
    PATIENT,
    add_zone,
    annotate,
    bound_at,
    bring_window_near,
    clean_in,
    forecast,
    submit,
    until_planned,
    window_in,
)
from e2e.install import helm
from e2e.install.cluster import VALUES, real_cluster, real_pod
from e2e.install.images import PROGRAMS, REGISTRY, ROOT, run
from e2e.scaling_steps import TIERS, marks_on, scaler, until_running, until_spec
from e2e.steps import cpus_of, name_of, node_of
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.control_plane import KubectlError, executable
from green_sim.sandbox.manifests import job, manifest, template

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

ALL_CPUS = frozenset(os.sched_getaffinity(0))
# A virtual machine has no thermometers, without which `auto` does not pin.
PINNED = {names.PINNING: "always"}
FOREIGN = {"schedulerName": "default-scheduler"}
WORK_UNTIL_TOLD = "until [ -e /done ]; do :; done"


@pytest.fixture(scope="module")
async def installed(images):
    async with real_cluster(images.values()) as cluster:
        await helm.install(cluster.plane, VALUES)
        await cluster.plane.kubectl("label", "namespace", "default", f"{names.DEFER_GATE}=enabled")
        await add_zone(cluster, {window_in(HOUR).start: 500})
        yield cluster


@pytest.fixture
async def cluster(installed):
    """The grid is dirty for another hour."""
    await forecast(installed, clean_in(window_in(HOUR)))
    yield installed
    print(await installed.plane.kubectl("get", "pods", "--all-namespaces"))
    logged = await installed.machine.run(f"cat /var/log/pods/{names.NAMESPACE}_*/*/*.log 2>/dev/null || :")
    print(logged)  # pytest shows it beside a failure
    await installed.plane.kubectl("delete", "carbonawarescalers,deployments,jobs,pods", "--all", "--now")
    assert "Traceback" not in logged
    assert "restarting kopf" not in logged
    if await installed.ours("green-scheduler"):  # a removal takes the rights of pods that are still ending
        assert "forbidden" not in logged, "the shipped RBAC lacks something"


async def process_of(cluster, pod):
    """The kernel's word on the container's own process, and whether its root is writable."""
    script = "cat /proc/self/status; grep ' / ' /proc/self/mounts"
    *fields, root = (await cluster.kubectl("exec", name_of(pod), "--", "sh", "-c", script)).splitlines()
    return {key: value.split() for key, _, value in (line.partition(":") for line in fields)} | {
        "root": root.split()[3].split(",")[0]
    }


def stored_jobs(cluster):
    """The row of our Jobs in the totals, as `kubectl green report` reads it with or without a scheduler."""
    flags = ("--kubeconfig", cluster.plane.kubeconfig, "--by=workload", "--output=json")
    rows = json.loads(run(executable("kubectl-green"), "report", *flags))["rows"]
    (row,) = (row for row in rows if row["workload"].endswith("report"))
    assert row["pods"] == 2
    assert row["energyJoules"] > 0
    return row


async def leave_marks(cluster):
    """A pinned pod, two that wait, and a Deployment that is scaled down."""
    await cluster.until_ready_to_pin()
    await submit(
        cluster, real_pod("pinned", PINNED), real_pod("ours", PATIENT), real_pod("gated", PATIENT, **FOREIGN)
    )
    await cluster.until_confined("pinned", pin := cpus_of(await cluster.until_phase("pinned", "Running")))
    assert pin < ALL_CPUS
    for name in ("ours", "gated"):
        await until_planned(cluster, name)
    model = template(real_pod("worker", restartPolicy="Always"))
    spec = {"replicas": 4, "selector": {"matchLabels": {"app": "worker"}}, "template": model}
    await cluster.create(manifest("apps/v1", "Deployment", "worker", spec=spec))
    await cluster.create(scaler("worker", tiers=TIERS))
    await until_spec(cluster, kinds.DEPLOYMENTS, "worker", replicas=2)


async def assert_no_marks(cluster):
    async def all_gone():
        selector = "--selector=app.kubernetes.io/part-of=green-scheduler"
        everything = (
            "pods,jobs,clusterroles,mutatingwebhookconfigurations,validatingadmissionpolicies,flowschemas"
        )
        listed = await cluster.kubectl("get", everything, selector, "--output=name")
        # kubectl 1.30 prints an empty list of admission policies as one object with no name.
        return all(name.endswith("list.admissionregistration.k8s.io/<unknown>") for name in listed.split())

    await cluster.until("our objects to be gone", all_gone)
    await until_running(cluster, 4, "app=worker")
    assert not marks_on(await cluster.get(kinds.DEPLOYMENTS, "worker"))
    for pod in await cluster.all(kinds.PODS):
        if "deletionTimestamp" not in pod["metadata"]:
            await cluster.until_phase(name_of(pod), "Running")
            await cluster.until_confined(name_of(pod), ALL_CPUS)


async def test_both_programs_run_under_their_own_accounts(cluster):
    await cluster.until_ready_to_pin()

    for program in ("green-scheduler", "green-agent"):
        for pod in await cluster.ours(program):
            process = await process_of(cluster, pod)
            assert pod["spec"]["serviceAccountName"] == program
            assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
            assert process["root"] == "ro"
            assert (process["Uid"][0] == "0") == (program == "green-agent")


@pytest.mark.parametrize("privileged", [True, False], ids=["privileged", "no capability"])
async def test_a_job_is_deferred_bound_pinned_and_accounted(cluster, privileged):
    # An upgrade, as the manual has it.
    await cluster.plane.kubectl("apply", "--server-side", "--force-conflicts", "--filename", ROOT / "crds")
    await helm.install(cluster.plane, VALUES | {"agent": {"privileged": privileged}}, "--wait")
    await cluster.until_ready_to_pin()
    (agent,) = await cluster.ours("green-agent")
    assert bool(int((await process_of(cluster, agent))["CapEff"][0], 16)) == privileged
    seen = await cluster.kubectl("exec", name_of(agent), "--", "sh", "-c", "cd /host; ls -d kubelet/* sys/*")
    assert seen.split() == ["kubelet/cpu_manager_state", "kubelet/device-plugins", "sys/class", "sys/devices"]
    reading = json.loads(await cluster.proxied(agent, names.AGENT_PORT, names.READINGS_PATH))
    assert reading["cpuManagerPolicy"] == "none"

    (name,) = await submit(cluster, job(real_pod("report", PATIENT | PINNED, WORK_UNTIL_TOLD)))
    await until_planned(cluster, name)
    window = await bring_window_near(cluster)
    pod = await cluster.until_phase(name, "Running")
    assert bound_at(pod) >= window.start
    assert len(cpus_of(pod)) == 1
    await cluster.until_confined(name, cpus_of(pod))

    async def has_worked():
        pods = json.loads(await cluster.proxied(agent, names.AGENT_PORT, names.READINGS_PATH))["pods"]
        return any(each["uid"] == pod["metadata"]["uid"] and each["cpuSeconds"] > 2 for each in pods)

    await cluster.until("the agent to count two seconds of its work", has_worked)
    with contextlib.suppress(KubectlError):  # the container may end before `touch` has returned
        await cluster.run_in(name, "touch /done")
    await cluster.until_phase(name, "Succeeded")
    receipt = await cluster.until_recorded(name, "Finished")

    print(yaml.safe_dump(receipt))
    assert receipt["energyJoules"] > 0
    assert receipt["carbonGrams"] > 0


async def test_a_value_turns_pinning_off(cluster):
    await helm.install(cluster.plane, VALUES | {"agent": {"pinning": False}}, "--wait")
    await cluster.until_ready(await cluster.get(kinds.CARBON_POLICIES, f"{names.NAMESPACE}/default"))
    await cluster.until_ready_to_pin()

    await submit(cluster, real_pod("asks", PINNED))

    assert not cpus_of(await cluster.until_phase("asks", "Running"))
    await cluster.until_confined("asks", ALL_CPUS)
    await helm.install(cluster.plane, VALUES, "--wait")


async def test_a_value_turns_power_control_on(cluster):
    """Nothing asks for a limit here, and the node's /sys is read-only, so no setting is written."""
    await helm.install(cluster.plane, VALUES | {"agent": {"powerControl": True}}, "--wait")
    await cluster.until_ready_to_pin()

    (agent,) = await cluster.ours("green-agent")
    await cluster.kubectl("exec", name_of(agent), "--", "touch", "/host/state/seen")
    reading = json.loads(await cluster.proxied(agent, names.AGENT_PORT, names.READINGS_PATH))

    assert "seen" in await cluster.machine.run("ls /var/lib/green-agent")
    assert (reading["powerControl"]["held"], reading["powerControl"]["faults"]) == (0, [])
    await helm.install(cluster.plane, VALUES, "--wait")


async def test_the_doctor_finds_no_fault(cluster):
    await cluster.until_ready_to_pin()

    findings = run(executable("kubectl-green"), "doctor", "--kubeconfig", cluster.plane.kubeconfig)

    print(findings)
    assert "webhook" in findings.lower()  # `run` has seen it exit with 0


async def test_the_webhook_gates_only_pods_that_may_wait_in_a_labelled_namespace(cluster):
    elsewhere = real_pod("elsewhere", PATIENT, **FOREIGN)
    elsewhere["metadata"]["namespace"] = "kube-public"

    patient, *others = await cluster.create(
        real_pod("patient", PATIENT, **FOREIGN), real_pod("hurried", **FOREIGN), elsewhere
    )

    assert patient["spec"]["schedulingGates"] == [GATE]
    assert not any("schedulingGates" in pod["spec"] for pod in others)
    await until_planned(cluster, "patient")
    await bring_window_near(cluster)
    await cluster.until_phase("patient", "Running")


async def test_with_both_replicas_dead_an_overdue_pod_starts(cluster):
    pods = real_pod("ours", PATIENT), real_pod("gated", PATIENT, **FOREIGN), real_pod("patient", PATIENT)
    for name in await submit(cluster, *pods):
        await until_planned(cluster, name)
    for replica in await cluster.ours("green-scheduler"):
        await cluster.freeze(replica)
    await cluster.kubectl("scale", "deployment/green-scheduler", "--replicas=0")

    (late,) = await cluster.create(real_pod("late", PATIENT, **FOREIGN))
    for name in ("ours", "gated"):
        await annotate(cluster, kinds.PODS, name, {names.MAX_DELAY: "1s"})

    assert "schedulingGates" not in late["spec"], "the webhook fails open"
    for name in ("ours", "gated"):
        await cluster.until_phase(name, "Running")
    assert not node_of(await cluster.get(kinds.PODS, "patient"))
    await cluster.kubectl("scale", "deployment/green-scheduler", "--replicas=2")


async def test_helm_uninstall_leaves_no_mark_but_the_totals(cluster):
    await leave_marks(cluster)
    before = stored_jobs(cluster)

    await helm.uninstall(cluster.plane)

    await assert_no_marks(cluster)
    assert stored_jobs(cluster) == before


async def test_so_do_the_plain_manifests(cluster, tmp_path):
    """The scheduler runs here as on OpenShift: as a user whom the image does not know."""
    user = {"runAsUser": 1_000_680_000, "runAsGroup": 0}
    as_user = [{"op": "add", "path": "/spec/template/spec/securityContext", "value": user}]
    overlay = {
        "patches": [{"target": {"kind": "Deployment"}, "patch": json.dumps(as_user)}],
        "resources": [os.path.relpath(ROOT / "manifests", tmp_path)],
        "images": [{"name": f"green-{each}", "newName": f"{REGISTRY}/green-{each}"} for each in PROGRAMS],
    }
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    before = stored_jobs(cluster)
    await cluster.plane.kubectl("apply", "--kustomize", tmp_path)
    await leave_marks(cluster)

    draft = ("job", "green-uninstall", "--from=cronjob/green-rescue", "--dry-run=client", "--output=yaml")
    rescue = await cluster.kubectl("create", *draft)
    await cluster.kubectl("create", "--filename=-", stdin=rescue.replace("--rescue", "--uninstall"))
    await cluster.kubectl("wait", "--for=condition=complete", "job/green-uninstall", "--timeout=3m")
    assert "WARNING" not in await cluster.kubectl("logs", "job/green-uninstall")
    selector = "--selector=app.kubernetes.io/part-of=green-scheduler"
    await cluster.plane.kubectl("delete", "--kustomize", tmp_path, selector)

    await assert_no_marks(cluster)
    assert stored_jobs(cluster) == before


async def test_an_upgrade_to_reporting_only_first_gives_everything_back(cluster):
    await helm.install(cluster.plane, VALUES, "--skip-crds")  # kubectl has taken them over by now.
    await leave_marks(cluster)

    await helm.install(cluster.plane, VALUES | {"reportingOnly": True})

    await until_running(cluster, 4, "app=worker")
    assert not marks_on(await cluster.get(kinds.DEPLOYMENTS, "worker"))
    for name in ("pinned", "ours", "gated"):
        await cluster.until_phase(name, "Running")
        await cluster.until_confined(name, ALL_CPUS)
    assert not await cluster.kubectl("get", "daemonsets,cronjobs,mutatingwebhookconfigurations", "-o=name")
    await helm.uninstall(cluster.plane)
    await assert_no_marks(cluster)
