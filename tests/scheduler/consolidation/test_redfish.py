"""Switching a node through its BMC: what is sent, what is checked first, and where the password may go."""

import asyncio
import ssl

import pytest
from aiohttp import web

from green_api.kube import kinds
from green_scheduler.core.model.consolidation import PowerKnown, ReadPower
from green_scheduler.grid import http
from green_scheduler.operator.power import redfish
from green_sim.sandbox.control_plane import Authority
from green_sim.sandbox.processes import LOOPBACK
from tests.api.api_server import status
from tests.scheduler import builders
from tests.scheduler.consolidation.bmc import PASSWORD, SYSTEMS, error, serving_bmc
from tests.scheduler.consolidation.rig import CONFIG_MAPS, SECRETS, rigged


@pytest.fixture
async def rig(tmp_path):
    async with rigged(tmp_path) as rig:
        rig.set_node("n1", "PoweringOff")
        yield rig


@pytest.fixture
def no_requests(monkeypatch):
    """For addresses that are not the stand-in's. Nothing is sent to them even if a check is broken."""
    monkeypatch.setattr(redfish, "HttpClient", None)


def answering(method, response):
    async def intercept(request):
        return response() if request.method == method else None

    return intercept


@pytest.mark.parametrize(
    ("before", "asked", "allowed", "sent", "answer"),
    [
        ("On", None, None, None, "On"),
        ("On", "Off", None, "GracefulShutdown", "On"),
        ("On", "Off", ["On", "ForceOff", "PushPowerButton"], "ForceOff", "On"),
        ("PoweringOff", "Off", None, None, "Changing"),
        ("PoweringOff", "ForceOff", None, "ForceOff", "Changing"),
        ("Off", "ForceOff", None, None, "Off"),
        ("Off", "On", None, "On", "Off"),
        ("Off", "On", ["ForceOn", "ForceOff"], "ForceOn", "Off"),
        ("PoweringOn", "On", None, None, "Changing"),
        ("On", "On", None, None, "On"),
    ],
)
async def test_a_request_is_sent_only_if_it_is_needed(rig, before, asked, allowed, sent, answer):
    rig.bmc.power["n1"], rig.bmc.allowed = before, allowed

    assert await rig.ask("n1", asked) == PowerKnown("n1", answer)
    assert rig.bmc.resets == ([("n1", sent)] if sent else [])


@pytest.mark.parametrize("allowed", [["PushPowerButton", "On"], ["GracefulShutdown", "ForceOff"]])
async def test_a_bmc_that_cannot_switch_both_ways_fails_the_first_read(rig, allowed):
    rig.bmc.allowed = allowed
    assert "does not allow the ResetType" in (await rig.ask("n1")).error


@pytest.mark.parametrize(("owner", "goes_off"), [(None, False), ("ReplicaSet", False), ("DaemonSet", True)])
async def test_a_pod_that_only_the_api_server_knows_stops_the_shutdown(rig, owner, goes_off):
    pod = builders.pod("late", owner=owner and builders.workload(owner, "it"), nodeName="n1")
    rig.api.put(kinds.PODS.path(), "late", metadata=pod["metadata"], spec=pod["spec"])

    answer = await rig.ask("n1", "Off")

    assert (rig.bmc.power["n1"] == "Off") == goes_off
    assert goes_off or answer == PowerKnown("n1", None, "the pod default/late is on it", was_refused=True)
    assert rig.api.lists(kinds.PODS.path())[0]["fieldSelector"].startswith("spec.nodeName=n1,")


async def test_a_node_that_was_opened_meanwhile_stays_on(rig):
    rig.api.put(kinds.NODES.path(), "n1")

    assert (await rig.ask("n1", "ForceOff")).was_refused
    assert not rig.bmc.resets


@pytest.mark.parametrize("path", [kinds.PODS.path(), CONFIG_MAPS + "/green-power"])
async def test_nothing_goes_off_unless_its_pods_can_be_listed_and_its_address_stored(rig, path):
    rig.api.intercept = lambda request: status(403) if request.path == path else None

    assert (await rig.ask("n1", "Off")).was_refused
    assert not rig.bmc.resets


async def test_a_leader_that_loses_its_lease_during_the_last_check_sends_nothing(rig, monkeypatch):
    async def until_may_write():
        if rig.api.lists(kinds.PODS.path()):
            raise TimeoutError

    monkeypatch.setattr(rig.client, "until_may_write", until_may_write)

    assert (await rig.ask("n1", "Off")).was_refused
    assert not rig.bmc.resets


@pytest.mark.parametrize(
    ("method", "code", "was_refused"),
    [
        ("GET", 500, True),
        ("POST", 400, True),
        ("POST", 409, True),
        ("POST", 500, False),
        ("POST", 503, False),
    ],
)
async def test_a_shutdown_counts_as_refused_only_if_it_certainly_had_no_effect(
    rig, method, code, was_refused
):
    rig.bmc.intercept = answering(method, lambda: error(code, f"no, not with {PASSWORD}"))

    answer = await rig.ask("n1", "Off")

    assert answer.was_refused == was_refused
    assert answer.error.endswith(f"answered HTTP {code}: no, not with ***")


async def test_a_shutdown_that_gets_no_answer_may_have_happened(rig):
    async def hang_up(request):
        if request.method == "POST":
            request.transport.close()
            return web.Response()
        return None

    rig.bmc.intercept = hang_up
    answer = await rig.ask("n1", "Off")

    assert (answer.power, answer.was_refused) == (None, False)
    assert "no answer" in answer.error


async def test_silent_bmcs_delay_no_other(rig, monkeypatch):
    async def hang(request):
        return await asyncio.Future() if "silent" in request.path else None

    monkeypatch.setattr(http, "TIMEOUT_SECONDS", 3600)
    rig.bmc.intercept = hang
    for number in range(40):  # more than there are slots
        rig.power.ask(ReadPower(f"silent{number}", "pool"))

    assert await rig.ask("n1") == PowerKnown("n1", "On")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('{"Members": []}', "must be that of one system"),
        ("<html>", "is not data"),
        ('{"PowerState": 1}', "not data"),
    ],
)
async def test_an_address_that_is_no_system_says_so(rig, body, words):
    rig.bmc.intercept = answering("GET", lambda: web.Response(text=body))
    assert words in (await rig.ask("n1")).error


async def test_a_system_may_have_another_name_on_the_same_bmc(rig):
    rig.bmc.aliases, rig.bmc.power = {"n1": "27946b59"}, {"27946b59": "On"}

    await rig.ask("n1", "Off")

    assert rig.bmc.power == {"27946b59": "Off"}


@pytest.mark.parametrize("by", ["GET", "POST", "target"])
async def test_the_password_follows_no_redirect_and_no_target_to_another_server(rig, by):
    async with serving_bmc() as other:
        if by == "target":
            rig.bmc.target = other.url + rig.bmc.target
        rig.bmc.intercept = answering(by, lambda: web.Response(status=307, headers={"Location": other.url}))

        assert "points to another host" in (await rig.ask("n1", "Off")).error
        assert not other.requests


async def test_no_proxy_sees_the_password(rig, monkeypatch):
    async with serving_bmc() as proxy:
        for name, value in (("http_proxy", proxy.url), ("no_proxy", ""), ("NO_PROXY", "")):
            monkeypatch.setenv(name, value)

        assert (await rig.ask("n1")).power == "On"
        assert not proxy.requests


@pytest.mark.parametrize(
    ("url", "hosts", "words"),
    [
        ("http://bmc.example.com/1", "bmc.example.com", "plain HTTP"),
        ("http://127.0.0.1.example.com/1", "*.example.com", "plain HTTP"),
        ("https://root:calvin@bmc.example.com/1", "bmc.example.com", "belongs in the Secret"),
        ("https://bmc.example.com/1", None, "add bmc.example.com to its annotation"),
        ("https://bmc.example.com/1", "*.example.org, 192.0.2.0/24", "add bmc.example.com to its annotation"),
        ("http://127.0.0.1/1", "bmc.example.com", "add 127.0.0.1 to its annotation"),
    ],
)
async def test_the_password_goes_only_where_the_secret_allows(rig, no_requests, url, hosts, words):
    rig.set_redfish(systems={"n1": url})
    rig.set_secret(hosts)

    answer = await rig.ask("n1")

    assert words in answer.error
    assert "calvin" not in answer.error
    assert words in await rig.power.problem(rig.policy), "the status says so before any node is unneeded"


async def test_a_corrected_password_is_announced_without_a_request_to_any_bmc(rig, monkeypatch):
    monkeypatch.setattr(redfish, "REREAD_SECONDS", -1)
    rig.set_secret(password="wrong")
    await rig.power.problem(rig.policy)
    rig.login_changed.clear()
    await rig.power.problem(rig.policy)
    assert not rig.login_changed.is_set()

    rig.set_secret()
    await rig.power.problem(rig.policy)

    assert rig.login_changed.is_set()
    assert not rig.bmc.requests


async def test_a_listed_network_is_allowed_and_a_line_break_is_no_part_of_a_password(rig):
    rig.set_secret("bmc.example.com, 127.0.0.0/8", password=PASSWORD + "\r\n")

    assert await rig.power.problem(rig.policy) is None
    assert (await rig.ask("n1")).power == "On"


@pytest.mark.parametrize(
    ("secret", "words"),
    [
        ({"password": ""}, "has no key password"),
        ({"ca.crt": "not a certificate"}, "holds no certificate"),
        ({"kind": "kubernetes.io/service-account-token"}, "goes to no host"),
        (None, "Secret green-system/bmc does not exist"),
    ],
)
async def test_a_bad_secret_is_named(rig, secret, words):
    rig.set_secret(**secret) if secret else rig.api.delete(SECRETS, "bmc")

    assert words in await rig.power.problem(rig.policy)
    assert words in (await rig.ask("n1", "Off")).error
    assert not rig.bmc.requests


@pytest.mark.parametrize("trust", [None, "ca.crt", "insecureSkipVerify", "another ca.crt"])
async def test_a_certificate_is_verified(tmp_path, trust):
    (tmp_path / "other").mkdir()
    authority, tls = Authority(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue("bmc", addresses=[LOOPBACK]))
    async with rigged(tmp_path, tls) as rig:
        rig.set_node("n1")
        if trust == "insecureSkipVerify":
            rig.set_redfish(urlTemplate=rig.bmc.address("{node}"), insecureSkipVerify=True)
        elif trust:
            trusted = authority if trust == "ca.crt" else Authority(tmp_path / "other")
            rig.set_secret(**{"ca.crt": trusted.certificate.read_text()})

        answer = await rig.ask("n1")

        if trust in ("ca.crt", "insecureSkipVerify"):
            assert answer.power == "On"
        else:
            assert "its certificate is not trusted; add it" in answer.error
            assert not rig.bmc.requests


async def test_two_nodes_at_one_address_are_both_refused(rig):
    rig.set_node("n2")
    rig.set_redfish(urlTemplate=rig.bmc.address("{node}"), systems={"n2": rig.bmc.address("n1") + "/"})

    assert "the node n2 has the same address" in (await rig.ask("n1", "Off")).error
    assert "the node n1 has the same address" in (await rig.ask("n2")).error
    assert not rig.bmc.requests


async def test_a_node_wakes_by_the_address_that_switched_it_off_or_else_by_the_policys(rig):
    await rig.ask("n1", "Off")
    rig.set_node("n1", "Waking", "Off")
    rig.power.set_policies([])
    assert (await rig.ask("n1", "On"), rig.bmc.power) == (PowerKnown("n1", "Off"), {"n1": "On"})

    rig.bmc.power = {"moved": "Off"}
    rig.set_redfish(systems={"n1": rig.bmc.address("moved")})
    await rig.ask("n1", "On")
    assert rig.bmc.power == {"moved": "On"}


async def test_an_edit_during_a_shutdown_does_not_force_another_machine_off(rig):
    await rig.ask("n1", "Off")
    rig.bmc.power, rig.bmc.requests = {"other": "On"}, []
    rig.set_redfish(systems={"n1": rig.bmc.address("other")})

    await rig.ask("n1", "ForceOff")

    assert rig.bmc.requests == [("GET", f"{SYSTEMS}/n1")]


N1, N2 = "4c4c4544-0031-3510-8052-b4c04f4e3031", "4c4c4544-0032-3510-8052-b4c04f4e3032"


@pytest.mark.parametrize(
    ("uuid", "goes_off"),
    [
        (N1.upper(), True),
        (N2, False),
        ("44454c4c-3200-1035-8052-b4c04f4e3032", False),  # N2, in the other byte order
        ("00000000-0000-0000-0000-000000000007", True),
        ("unknown", True),
    ],
)
async def test_a_machine_that_is_another_nodes_is_not_switched_off(rig, uuid, goes_off):
    closed = {
        "taints": [{"key": "green-scheduler.io/closed", "value": "PoweringOff", "effect": "NoSchedule"}]
    }
    rig.api.put(kinds.NODES.path(), "n1", spec=closed, status={"nodeInfo": {"systemUUID": N1}})
    rig.api.put(kinds.NODES.path(), "n2", status={"nodeInfo": {"systemUUID": N2}})
    rig.bmc.uuids["n1"] = uuid

    answer = await rig.ask("n1", "Off")

    assert (rig.bmc.power["n1"] == "Off") == goes_off
    assert goes_off or (answer.was_refused and "that of the node n2" in answer.error)
