"""Kubeconfigs, by the behaviour of client-go, against a server on loopback."""

import asyncio
import json
import ssl
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from green_api.errors import SetupError
from green_api.kube import credentials
from green_api.kube import kubeconfig as loaders
from green_api.kube.client import ApiError, Client
from green_api.kube.credentials import Credentials
from green_sim.sandbox.control_plane import Authority
from green_sim.sandbox.processes import until
from tests.api.kubeconfigs import API_VERSION, Plugin, socks_stand_in, write_kubeconfig

PROXY = "http://proxy.invalid:3128"


@pytest.mark.parametrize(
    ("cluster", "proxy"),
    [
        ({"server": "https://api.invalid"}, PROXY),
        ({"server": "https://127.0.0.1:6443"}, None),
        ({"server": "https://api.inside.invalid"}, None),
        ({"server": "https://192.0.2.7"}, None),
        ({"server": "https://127.0.0.1:6443", "proxy-url": "http://own.invalid"}, "http://own.invalid"),
    ],
)
def test_proxies_are_chosen_as_kubectl_does(cluster, proxy, tmp_path, monkeypatch):
    monkeypatch.setenv("https_proxy", PROXY)
    monkeypatch.setenv("no_proxy", ".inside.invalid,192.0.2.0/24")
    kubeconfig = {
        "clusters": [{"name": "c", "cluster": cluster}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    }
    (tmp_path / "config").write_text(json.dumps(kubeconfig))
    assert Credentials(str(tmp_path / "config")).proxy == proxy


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path)


@pytest.fixture
def clock(monkeypatch):
    """Both clocks of the credentials, which move only when a test moves them."""
    clock = SimpleNamespace(now=1_900_000_000.0)
    monkeypatch.setattr(
        credentials, "time", SimpleNamespace(time=lambda: clock.now, monotonic=lambda: clock.now)
    )
    clock.after = lambda seconds: datetime.fromtimestamp(clock.now + seconds, UTC).isoformat()
    return clock


@pytest.fixture
async def server(tmp_path):
    """It answers with who the request was from, and refuses a token that says `revoked`."""
    authority = Authority(tmp_path)

    async def who(request):
        if "to" in request.query:
            raise web.HTTPFound(request.query["to"])
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        subject = (request.transport.get_extra_info("peercert") or {}).get("subject", [[("", "")]])
        user = dict(field for [field] in subject).get("commonName", "")
        return web.Response(status=401 if token == "revoked" else 200, text=token + user)

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.certificate)
    tls.verify_mode = ssl.CERT_OPTIONAL
    tls.load_cert_chain(*authority.issue("server", addresses=["127.0.0.1"]))
    app = web.Application()
    app.router.add_get("/", who)
    server = TestServer(app, host="127.0.0.1")
    await server.start_server(ssl=tls)

    def client(user, **cluster):
        cluster = {"server": str(server.make_url("")), "certificate-authority": "authority.crt"} | cluster
        return Client(Credentials(write_kubeconfig(tmp_path / "config", cluster, user)), "test")

    yield SimpleNamespace(client=client, authority=authority, port=server.port)
    await server.close()


async def who(client):
    return (await client.request("GET", "/")).decode()


async def until_known_as(client, name):
    async def known():
        return await who(client) == name

    await until(name, known)


async def test_a_plugin_is_run_again_only_when_its_token_nears_its_end(server, plugin, clock):
    plugin.issues(token="first", expirationTimestamp=clock.after(900))
    async with server.client({"exec": plugin.config}) as client:
        plugin.issues(token="second", expirationTimestamp=clock.after(920))
        clock.now += 800
        assert (await who(client), len(plugin.calls)) == ("first", 1)
        clock.now += 60
        await until_known_as(client, "second")
        plugin.issues(token="third")
        clock.now += 61
        assert set(await asyncio.gather(*(who(client) for _ in range(20)))) == {"third"}
        clock.now += 86400
        assert (await who(client), len(plugin.calls)) == ("third", 3)


async def test_a_plugin_that_fails_loses_nothing(server, plugin, clock, caplog):
    plugin.issues(token="first", expirationTimestamp=clock.after(900))
    async with server.client({"exec": plugin.config}) as client:
        plugin.fails()
        clock.now += 890
        assert await who(client) == "first"
        await until("the warning", lambda: "./plugin failed with exit code 1" in caplog.text)
        assert await who(client) == "first"
        clock.now += 20
        for _ in range(20):
            with pytest.raises(ApiError, match="plugin failed with exit code 1"):
                await who(client)
        assert len(plugin.calls) <= 4
        plugin.issues(token="second")
        clock.now += 10
        assert await who(client) == "second"


async def test_a_plugin_may_fail_at_the_start(server, plugin):
    async with server.client({"exec": plugin.config}) as client:
        plugin.issues(token="first")
        assert await who(client) == "first"


async def test_a_refused_token_is_renewed(server, plugin):
    plugin.issues(token="revoked")
    async with server.client({"exec": plugin.config}) as client:
        plugin.issues(token="good")
        with pytest.raises(ApiError, match="401"):
            await who(client)
        assert await who(client) == "good"


async def test_a_renewed_certificate_is_shown_at_once(server, plugin, clock):
    plugin.issues_certificate(
        server.authority.issue("ann"), token="token+", expirationTimestamp=clock.after(5)
    )
    async with server.client({"exec": plugin.config}) as client:
        assert await who(client) == "token+ann"
        plugin.issues_certificate(server.authority.issue("bob"))
        clock.now += 6
        assert await who(client) == "bob"


async def test_files_are_read_again_but_only_for_the_same_context(server, tmp_path, clock):
    server.authority.issue("me")
    async with server.client({"client-certificate": "me.crt", "client-key": "me.key"}) as client:
        assert await who(client) == "me"
        for old, new in zip(("me.crt", "me.key"), server.authority.issue("renewed"), strict=True):
            new.replace(tmp_path / old)
        config = json.loads((tmp_path / "config").read_text())
        config["users"].append({"name": "other", "user": {"token": "for another cluster"}})
        config["contexts"].append({"name": "other", "context": {"cluster": "c", "user": "other"}})
        (tmp_path / "config").write_text(json.dumps(config | {"current-context": "other"}))
        clock.now += 61
        await until_known_as(client, "renewed")


@pytest.mark.parametrize(
    ("printed", "changes", "cause"),
    [
        ("s3cret", {}, "printed no ExecCredential"),
        ('{"apiVersion": "v0", "status": {"token": "s3cret"}}', {}, "did not answer in"),
        (f'{{"apiVersion": "{API_VERSION}", "status": {{}}}}', {}, "neither a token nor a certificate"),
        (f'{{"apiVersion": "{API_VERSION}", "status": {{"clientKeyData": "s3cret"}}}}', {}, "only one of"),
        (
            f'{{"apiVersion": "{API_VERSION}", "status": {{"token": "s3cret\\r\\nA: b"}}}}',
            {},
            "control character",
        ),
        ("", {"command": "./absent", "installHint": "Run:\n  get it"}, "not installed. Run: get it"),
        ("", {"interactiveMode": "Always"}, "needs a terminal"),
        ("", {"command": "sleep", "args": ["60"]}, "did not answer within"),
    ],
)
async def test_a_plugin_s_fault_is_named(server, plugin, monkeypatch, printed, changes, cause):
    if "args" in changes:
        monkeypatch.setattr(loaders, "_PLUGIN_TIMEOUT_SECONDS", 0.05)
    plugin.prints(printed)
    async with server.client({"exec": plugin.config | changes}) as client:
        with pytest.raises(ApiError, match=cause) as fault:
            await who(client)
    assert "s3cret" not in str(fault.value)


async def test_a_token_in_the_file_wins_over_a_plugin(server, plugin):
    async with server.client({"exec": plugin.config, "token": "stated"}) as client:
        assert (await who(client), plugin.calls) == ("stated", [])


async def test_a_redirect_does_not_take_the_token_to_another_server(server):
    async with server.client({"token": "secret"}) as client:
        with pytest.raises(ApiError, match="redirects to another server"):
            await client.request("GET", "/", params={"to": f"https://localhost:{server.port}/"})


async def test_a_socks_proxy_looks_up_the_name_and_its_faults_are_named(server):
    cluster = {"server": "https://api.invalid", "tls-server-name": "127.0.0.1"}
    async with socks_stand_in(server.port) as proxy:
        async with server.client({"token": "me"}, **cluster, **{"proxy-url": proxy.url}) as client:
            assert (await who(client), proxy.asked_for) == ("me", {"api.invalid"})
        async with server.client({}, **cluster, **{"proxy-url": proxy.url.replace("%40", "a")}) as client:
            with pytest.raises(ApiError, match=r"the SOCKS proxy 127\.0\.0\.1:\d+ failed: .*authentication"):
                await who(client)


@pytest.mark.parametrize(
    ("cluster", "user", "cause"),
    [
        ({"proxy-url": "socks4://me:s3cret@127.0.0.1"}, {}, "not http, https or socks5"),
        ({}, {"as-groups": ["admins"]}, "need a user in as"),
        ({}, {"exec": {"command": "true", "apiVersion": "v1alpha1"}}, "apiVersion"),
    ],
)
def test_what_kubectl_refuses_is_refused_at_the_start(tmp_path, cluster, user, cause):
    path = write_kubeconfig(tmp_path / "config", {"server": "https://127.0.0.1:1"} | cluster, user)
    with pytest.raises(SetupError, match=cause) as refusal:
        Credentials(path)
    assert "s3cret" not in str(refusal.value)


def test_the_first_of_several_files_chooses_the_context(tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    files = [
        write_kubeconfig(tmp_path / name, {"server": f"https://{name}.invalid"}, name=name) for name in "ab"
    ]
    monkeypatch.setenv("KUBECONFIG", ":".join([str(tmp_path / "empty"), str(tmp_path / "absent"), *files]))
    assert Credentials().server == "https://a.invalid"
