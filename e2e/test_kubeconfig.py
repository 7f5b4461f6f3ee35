"""Kubeconfigs against a real API server, with the real kubectl as the judge of what they mean."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest

from e2e.steps import add_bare_nodes, place
from green_api import names
from green_api.kube.client import Client
from green_api.kube.credentials import Credentials
from green_api.kube.kinds import Kind
from green_sim.sandbox.cluster import Cluster
from green_sim.sandbox.control_plane import control_plane, executable, start_scheduler
from green_sim.sandbox.manifests import manifest, node, pod
from green_sim.sandbox.processes import until
from tests.api.kubeconfigs import Plugin, socks_stand_in, write_kubeconfig

REVIEWS = Kind("authentication.k8s.io/v1", "selfsubjectreviews")
SHORT_LIFE = timedelta(seconds=4)


def direct(plane):
    return {"server": plane.url, "certificate-authority": str(plane.authority.certificate)}


def by_proxy(plane, proxy):
    route = {"server": "https://api.invalid", "tls-server-name": "127.0.0.1", "proxy-url": proxy.url}
    return direct(plane) | route


def port_of(plane):
    return int(plane.url.rpartition(":")[2])


async def test_we_are_who_kubectl_is_and_tell_a_plugin_the_same(plane, tmp_path):
    plugin = Plugin(tmp_path)
    plugin.issues_certificate(plane.authority.issue("root", "system:masters"))
    user = {
        "exec": plugin.config | {"provideClusterInfo": True},
        "as": "ann",
        "as-uid": "7",
        "as-groups": ["a", "b"],
        "as-user-extra": {"example.com/team": ["x", "y"]},
    }
    async with socks_stand_in(port_of(plane)) as proxy:
        extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "us"}}
        path = write_kubeconfig(
            tmp_path / "config", by_proxy(plane, proxy) | {"extensions": [extension]}, user
        )
        theirs = json.loads(await plane.kubectl(f"--kubeconfig={path}", "auth", "whoami", "-o", "json"))
        async with Client(Credentials(path), "test") as client:
            ours = json.loads(await client.create(REVIEWS, "", {}))
    assert ours["status"] == theirs["status"]
    assert ours["status"]["userInfo"]["extra"]["example.com/team"] == ["x", "y"]
    assert plugin.calls[-1] == plugin.calls[0]


@pytest.mark.slow
@pytest.mark.parametrize("proxied", [False, True], ids=["direct", "socks5"])
async def test_the_programs_outlive_their_certificate_and_a_failing_plugin(tmp_path, proxied):
    """The certificate's own user may do nothing but act as the scheduler's account."""
    async with control_plane() as plane, socks_stand_in(port_of(plane)) as proxy:
        await plane.install()
        await plane.kubectl(
            "create", "clusterrole", "act", "--verb=impersonate", "--resource=serviceaccounts"
        )
        await plane.kubectl("create", "clusterrolebinding", "act", "--clusterrole=act", "--user=actor")
        # The first certificate is good, but the plugin calls it expired, and so is asked again and again.
        plugin = Plugin(tmp_path)
        plugin.issues_certificate(plane.authority.issue("actor"), expirationTimestamp="2000-01-01T00:00:00Z")
        user = {"exec": plugin.config, "as": f"system:serviceaccount:{names.NAMESPACE}:green-scheduler"}
        path = write_kubeconfig(
            tmp_path / "config", by_proxy(plane, proxy) if proxied else direct(plane), user
        )
        scheduler = await start_scheduler(plane, {"kubeconfig": path})
        await scheduler.until_ready()
        cluster = Cluster(plane, scheduler)
        await add_bare_nodes(cluster, node("n1", cpus=4))
        await place(cluster, pod("before"))

        expiry = datetime.now(UTC) + SHORT_LIFE
        short = plane.authority.issue("actor", until=expiry)
        plugin.issues_certificate(short, expirationTimestamp=expiry.isoformat())
        calls = len(plugin.calls)
        await until("the short certificate to be taken", lambda: len(plugin.calls) > calls + 1)
        plugin.fails()
        await until(
            "the certificate to expire while the plugin fails",
            lambda: datetime.now(UTC) > expiry and "failed with exit code 1" in scheduler.process.log(),
        )
        plugin.issues_certificate(plane.authority.issue("actor"))

        await place(cluster, pod("after"))
        # kopf follows zones. Its old watch would still bring one, so one of the cases waits that out.
        renewed = expiry + timedelta(seconds=0 if proxied else 21)
        await until("the old watches to end", lambda: datetime.now(UTC) > renewed)
        zone = {"source": {"fixed": {"gramsPerKwh": 100}}}
        await cluster.configure(manifest(names.API_VERSION, "GridZone", "z", spec=zone))
        command = [executable("kubectl-green"), "explain", "after", "--kubeconfig", path]
        child = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        assert b"n1" in (await child.communicate())[0]
        assert "Traceback" not in scheduler.process.log()
