"""Argo CD's real controller and repository server, self-healing, against scalers, sleep and deferral."""

import json
import os
import subprocess

import pytest

from e2e.deferral_steps import (
    CLEAN,
    FOR_JOBS,
    HOUR,
    PATIENT,
    add_zone,
    bring_window_near,
    clean_in,
    until_planned,
    until_pods_of,
    window_in,
)
from e2e.kernel.needs import need_program
from e2e.plugin_steps import green
from e2e.scaling_steps import TIERS, marks_on, replicated, scaler, set_intensity, until_spec, until_status
from e2e.test_sleep import cron_job, sleeper, until_asleep
from green_api import names
from green_api.kube import kinds
from green_api.kube.kinds import Kind
from green_sim.sandbox.binaries import install
from green_sim.sandbox.manifests import RUN_FOR, job, manifest, pod
from green_sim.sandbox.processes import LOOPBACK, free_port, spell_flags
from tests.manifests import carbon_policy
from tests.shared_data import shared_data

pytestmark = pytest.mark.slow

VERSION = "3.4.3"
ARGO = "argoproj.io/v1alpha1"
APPLICATIONS, PROJECTS = Kind(ARGO, "applications"), Kind(ARGO, "appprojects")
HOME = "argocd"
HOOK, WAVE = "argocd.argoproj.io/hook", "argocd.argoproj.io/sync-wave"
# As docs/guides/other-tools.md advises.
IGNORED = [
    {"group": "apps", "kind": "Deployment", "jsonPointers": ["/spec/replicas"]},
    {"group": "batch", "kind": "CronJob", "jsonPointers": ["/spec/suspend"]},
]


@pytest.fixture(scope="module")
async def program():
    need_program("git", "git")
    shared_data("crds/argocd-applications.yaml.gz")
    return await install(f"argocd-{VERSION}", [f"argocd-cli=={VERSION}", "redis-server"]) / "bin"


@pytest.fixture(scope="module", autouse=True)
async def argo_cd(program, shared_cluster):
    plane, client = shared_cluster.plane, shared_cluster.plane.client
    for kind in (APPLICATIONS, PROJECTS):
        crd = subprocess.check_output(["zcat", shared_data(f"crds/argocd-{kind.plural}.yaml.gz")], text=True)
        await plane.kubectl("apply", "--server-side", "--filename=-", stdin=crd)
        await plane.until_served(kind.path())
    await client.create(kinds.NAMESPACES, "", manifest("v1", "Namespace", HOME))
    part = {"labels": {"app.kubernetes.io/part-of": "argocd"}}
    await client.create(kinds.CONFIG_MAPS, HOME, manifest("v1", "ConfigMap", "argocd-cm", part))
    secret = manifest("v1", "Secret", "argocd-secret", part, stringData={"server.secretkey": "test"})
    await client.create(kinds.SECRETS, HOME, secret)
    anywhere = {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]}
    await client.create(PROJECTS, HOME, manifest(ARGO, "AppProject", "default", spec=anywhere))

    redis, repositories = free_port(), free_port()
    plane.spawn("redis", [program / "redis-server", "--bind", LOOPBACK, "--port", redis, "--save", ""])
    (scratch := plane.folder / "argocd").mkdir()
    environment = {
        "ARGOCD_FAKE_IN_CLUSTER": "true",
        "ARGOCD_GPG_ENABLED": "false",
        "ARGOCD_ASK_PASS_SOCK": str(scratch / "ask-pass.sock"),
        "KUBECONFIG": str(plane.kubeconfig),
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
    }
    flags = {
        "argocd-repo-server": {"address": LOOPBACK, "port": repositories, "disable-tls": True},
        "argocd-application-controller": {
            "namespace": HOME,
            "repo-server": f"{LOOPBACK}:{repositories}",
            "repo-server-plaintext": True,
        },
    }
    for name, own in flags.items():
        command = [program / "argocd", f"--redis={LOOPBACK}:{redis}", *spell_flags(own)]
        plane.spawn(name, command, environment | {"ARGOCD_BINARY_NAME": name})


class Application:
    """One that syncs itself from a repository in a folder, to the test's namespace."""

    def __init__(self, cluster, folder):
        self._cluster, self._folder = cluster, folder
        self._key = f"{HOME}/{cluster.namespace}"
        self._git("init", "--initial-branch=main")

    def _git(self, *words):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
        environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(
            ["git", *identity, *words], cwd=self._folder, env=environment, text=True
        )

    def _commit(self, objects):
        for each in objects:
            (self._folder / f"{each['kind']}-{each['metadata']['name']}.json").write_text(json.dumps(each))
        self._git("add", ".")
        self._git("commit", "--message=Change the application")

    async def create(self, *objects, ignoring=()):
        self._commit(objects)
        options = ["RespectIgnoreDifferences=true"] if ignoring else []
        spec = {
            "project": "default",
            "source": {"repoURL": self._folder.as_uri(), "path": ".", "targetRevision": "main"},
            "destination": {"server": "https://kubernetes.default.svc", "namespace": self._cluster.namespace},
            "syncPolicy": {"automated": {"selfHeal": True, "prune": True}, "syncOptions": options},
            "ignoreDifferences": ignoring,
        }
        made = manifest(ARGO, "Application", self._cluster.namespace, spec=spec)
        await self._cluster.plane.client.create(APPLICATIONS, HOME, made)

    async def push(self, *objects):
        self._commit(objects)
        await self.refresh()

    async def refresh(self):
        """Returns the status, once Argo CD has compared the cluster with Git afresh."""
        asked = "argocd.argoproj.io/refresh"
        await self._cluster.plane.client.patch(
            APPLICATIONS, self._key, {"metadata": {"annotations": {asked: "hard"}}}
        )
        found = await self._cluster.until_object(
            APPLICATIONS,
            self._key,
            "to be refreshed",
            lambda each: asked not in each["metadata"].get("annotations", {}),
        )
        return found["status"]

    async def until_synced(self):
        """With the newest commit. Returns the status."""
        revision = self._git("rev-parse", "HEAD").strip()

        def is_synced(found):
            status = found.get("status", {})
            last = status.get("operationState", {})
            is_done = last.get("phase") == "Succeeded" and last["syncResult"]["revision"] == revision
            return is_done and status["sync"]["status"] == "Synced"

        return (await self._cluster.until_object(APPLICATIONS, self._key, "to be synced", is_synced))[
            "status"
        ]

    async def assert_no_drift(self):
        """It sees no difference, and has never had to heal one."""
        status = await self.refresh()
        assert status["sync"]["status"] == "Synced"
        assert not status["operationState"]["operation"]["sync"].get("autoHealAttemptsCount")


@pytest.fixture
async def application(cluster, tmp_path):
    yield Application(cluster, tmp_path)
    await cluster.plane.client.delete(APPLICATIONS, f"{HOME}/")


def released(deployment, version):
    deployment["spec"]["template"]["spec"]["containers"][0]["image"] = f"web:{version}"
    return deployment


def brief_job(name, annotations=()):
    """Its pods have a label, as Argo CD would take an empty map for a wish that they have none."""
    model = pod(name, 1, {RUN_FOR: "1s", names.RUNTIME: "5s"}, {"app": name})
    return job(model, annotations=dict(annotations))


async def test_a_scaler_backs_off_from_self_healing(cluster, application):
    await add_zone(cluster, {})
    await application.create(replicated("web", 5), scaler("web", tiers=TIERS))

    await until_status(cluster, "web", reason="BackingOff")

    await application.until_synced()
    assert (await cluster.get(kinds.DEPLOYMENTS, "web"))["spec"]["replicas"] == 5


async def test_a_ceiling_outlasts_a_release_if_replicas_are_ignored(cluster, application):
    await add_zone(cluster, {})
    await application.create(replicated("web", 5), scaler("web", tiers=TIERS), ignoring=IGNORED)
    await until_status(cluster, "web", reason="Capped", replicas=2)
    await application.until_synced()

    await application.push(released(replicated("web", 5), 2))
    await application.until_synced()

    spec = (await cluster.get(kinds.DEPLOYMENTS, "web"))["spec"]
    assert (spec["replicas"], spec["template"]["spec"]["containers"][0]["image"]) == (2, "web:2")
    await application.assert_no_drift()
    await set_intensity(cluster, CLEAN)
    await until_spec(cluster, kinds.DEPLOYMENTS, "web", replicas=5)
    await application.assert_no_drift()


@pytest.mark.parametrize("way", ["left out", "ignored"])
async def test_workloads_sleep_through_a_release_and_wake_whole(cluster, application, way):
    def web(version):
        made = released(replicated("web", 3), version)
        if way == "left out":
            del made["spec"]["replicas"]
        return made

    report = cron_job("report") if way == "left out" else cron_job("report", suspend=False)
    await application.create(web(1), report, ignoring=IGNORED if way == "ignored" else ())
    await application.until_synced()
    await cluster.plane.kubectl("scale", "deployment/web", "--replicas=3", "-n", cluster.namespace)
    await application.push(sleeper())
    await until_asleep(cluster, 2)

    await application.push(web(2))
    await application.until_synced()

    spec = (await cluster.get(kinds.DEPLOYMENTS, "web"))["spec"]
    assert (spec["replicas"], spec["template"]["spec"]["containers"][0]["image"]) == (0, "web:2")
    await until_spec(cluster, kinds.CRON_JOBS, "report", suspend=True)
    await application.assert_no_drift()

    assert (await green(cluster.plane, "wake", "-n", cluster.namespace)).status == 0

    assert not marks_on(await until_spec(cluster, kinds.DEPLOYMENTS, "web", replicas=3))
    await until_spec(cluster, kinds.CRON_JOBS, "report", suspend=False)
    await application.assert_no_drift()


async def test_no_policy_holds_up_a_sync(cluster, application):
    """Argo CD waits for each hook, and for each wave's Jobs before the next wave."""
    await add_zone(cluster, clean_in(window_in(HOUR)))
    await cluster.configure(carbon_policy("batch", deferral=FOR_JOBS))
    jobs = {
        "before": {HOOK: "PreSync"} | PATIENT,
        "migrate": {WAVE: "-1"},
        "seed": {},
        "after": {HOOK: "PostSync"},
    }
    await application.create(replicated("web", 1), *(brief_job(*each) for each in jobs.items()))

    await application.until_synced()

    for name in jobs:
        [only] = await until_pods_of(cluster, name)
        assert "Argo CD" in (await cluster.until_recorded(only, "Finished"))["message"]


async def test_a_job_that_asks_to_wait_does_so_without_drift(cluster, application):
    await add_zone(cluster, clean_in(far := window_in(HOUR)))
    await application.create(brief_job("train", PATIENT))
    [name] = await until_pods_of(cluster, "train")
    await until_planned(cluster, name, far.start)
    assert (await application.until_synced())["health"]["status"] == "Progressing"

    await bring_window_near(cluster)

    await cluster.until_recorded(name, "Finished")
    await application.assert_no_drift()
