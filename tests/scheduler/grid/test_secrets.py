"""Where a Secret is sent. Addresses other than loopback are only ever judged, and never connected to."""

import base64
import contextlib
import json

import pytest
from aiohttp import web

from green_api import names
from green_api.resources.grid_zone import Source
from green_scheduler.grid import secret
from green_scheduler.grid.http import address_of
from green_scheduler.grid.secret import why_not_allowed
from green_scheduler.grid.source import SourceContext
from green_scheduler.grid.sources import source_for
from green_scheduler.grid.sources.watt_time import HOSTS
from tests.scheduler.grid.provider import following, running_provider, until
from tests.scheduler.grid.test_zone_feeds import running_feeds, zone


def refusal(url, annotation=""):
    return why_not_allowed(address_of(url), HOSTS, annotation)


@pytest.mark.parametrize(
    ("url", "annotation"),
    [
        ("https://api.watttime.org", ""),
        ("https://API.WattTime.org.:443/v3/", ""),
        ("https://ada:hunter2@api.watttime.org", ""),
        ("https://mirror.example:8443/watttime", "other.example, Mirror.Example"),
        ("http://mirror.grid.svc", "mirror.grid.svc"),
        ("https://a.b.corp.example", "*.corp.example"),
        ("https://mirror.example:8443", "mirror.example:8443"),
        ("http://192.0.2.7:8080", "nonsense/99,192.0.2.0/24"),
        ("http://192.0.2.7", "192.0.2.7"),
        ("http://[2001:db8::1]:8080", "192.0.2.0/24,\n2001:db8::/32"),
        ("http://[2001:db8::1]:8080", "[2001:db8::1]:8080"),
    ],
)
def test_a_provider_s_own_address_and_listed_hosts_are_allowed(url, annotation):
    assert refusal(url, annotation) is None


@pytest.mark.parametrize(
    ("url", "annotation"),
    [
        ("https://mirror.example", ""),
        ("https://api.electricitymaps.com", ""),
        ("https://api.watttime.org:8443", ""),
        ("https://api.watttime.org.evil.example", ""),
        ("https://evilapi.watttime.org", ""),
        ("https://api.watttime.org@evil.example", ""),
        ("https://api.watttime.org:443@evil.example", ""),
        ("https://api.watttime.org:x/@evil.example", ""),
        ("https://api.watttime.org\\@evil.example", ""),
        ("https://evil.example/@api.watttime.org", ""),
        ("https://evil.example/api.watttime.org", ""),
        ("https://\N{CYRILLIC SMALL LETTER A}pi.watttime.org", ""),
        ("https://mirror.example.evil.example", "mirror.example"),
        ("https://evilmirror.example", "mirror.example"),
        ("https://sub.mirror.example", "mirror.example"),
        ("https://mirror.example:9000", "mirror.example:8443"),
        ("https://corp.example", "*.corp.example"),
        ("https://evilcorp.example", "*.corp.example"),
        ("https://evil.example", "*, *., *example, ,"),
        ("http://192.0.2.7", "*.0.2.7"),
        ("http://192.0.3.7", "192.0.2.0/24"),
        ("http://192.0.2.7.evil.example", "192.0.2.0/24"),
        ("http://localhost", "127.0.0.0/8"),
    ],
)
def test_any_other_host_is_refused_with_the_remedy(url, annotation):
    assert names.ALLOWED_HOSTS in refusal(url, annotation)


@pytest.mark.parametrize("annotation", ["", "api.watttime.org"])
def test_a_provider_is_never_asked_over_plain_http(annotation):
    assert "https://" in refusal("http://api.watttime.org", annotation)


@pytest.mark.parametrize("host", ["evil.example\\.corp.example", "evil.example%2f.corp.example", "[", ":80"])
def test_a_malformed_host_is_refused(host):
    assert "no valid host" in refusal(f"https://{host}", "*.corp.example")


class Secrets:
    """An API server with one Secret, which has the keys of both providers, and no ConfigMaps."""

    def __init__(self, allowed_hosts="", type_="Opaque", **more):
        self.allowed_hosts, self._type = allowed_hosts, type_
        self._data = {"token": "t0ken", "username": "ada", "password": "hunter2", **more}

    async def get(self, *_):
        metadata = {"annotations": {names.ALLOWED_HOSTS: self.allowed_hosts}}
        data = {key: base64.b64encode(value.encode()).decode() for key, value in self._data.items()}
        return json.dumps({"metadata": metadata, "type": self._type, "data": data})

    async def pages(self, *_):
        for page in ():
            yield page


def maps(url, key="token"):
    return {"electricityMaps": {"zone": "DE", "secretRef": {"name": "grid", "key": key}, "url": url}}


def watt_time(url):
    return {"wattTime": {"region": "PSCO", "secretRef": {"name": "grid"}, "url": url}}


@contextlib.asynccontextmanager
async def follow(spec, secrets):
    source = await source_for(Source.model_validate(spec), SourceContext(secrets, "ns"))
    async with following(source) as results:
        yield results


@pytest.mark.parametrize("source", [maps, watt_time])
async def test_a_secret_goes_to_a_host_only_while_it_lists_that_host(provider, monkeypatch, source):
    monkeypatch.setattr(secret, "REREAD_SECONDS", 0.01)
    secrets = Secrets()
    async with follow(source(provider.url), secrets) as results:
        await until("a verdict", lambda: results)
        assert (results[0].reason, provider.requests) == ("SecretNotAllowed", [])
        assert f"add 127.0.0.1 to the Secret's annotation {names.ALLOWED_HOSTS}" in results[0].message

        secrets.allowed_hosts = "127.0.0.0/8"
        await until("the provider's answer", lambda: results[-1].reason == "NotFound")
        secrets.allowed_hosts = ""
        await until("the refusal", lambda: results[-1].reason == "SecretNotAllowed")


@pytest.mark.parametrize(
    ("type_", "key", "words"),
    [
        ("Opaque", "tls.key", "a TLS key"),  # as the webhook's is
        ("kubernetes.io/tls", "token", "a TLS key"),
        ("kubernetes.io/dockerconfigjson", ".dockerconfigjson", "a pull secret"),
        ("kubernetes.io/dockerconfigjson", "token", "a pull secret"),
        ("kubernetes.io/dockercfg", ".dockercfg", "a pull secret"),
        ("Opaque", ".dockerconfigjson", "a pull secret"),
        ("kubernetes.io/service-account-token", "token", "a service account's token"),
        ("helm.sh/release.v1", "release", "a Helm release"),
    ],
)
async def test_the_cluster_s_own_credentials_go_nowhere_whatever_they_list(provider, type_, key, words):
    for source in maps(provider.url, key), watt_time(provider.url):
        async with follow(source, Secrets("127.0.0.1", type_, **{key: "precious"})) as results:
            await until("a verdict", results.copy)
        assert provider.requests == []
        assert words in results[0].message


async def test_a_token_does_not_follow_a_change_of_url(provider):
    provider.serve("/login", {"token": "from-the-first-host"})
    async with running_provider() as second, running_feeds(Secrets(provider.url[7:])) as (feeds, _, secrets):
        feeds.follow([zone(**watt_time(provider.url))])
        await until("the token to be used", lambda: provider.asked("/forecast"))
        feeds.follow([zone(**watt_time(second.url))])
        await until("a verdict", lambda: feeds.latest)
        assert (feeds.latest["gb"].result.reason, second.requests) == ("SecretNotAllowed", [])

        secrets.allowed_hosts = "127.0.0.1"
        feeds.follow([zone(**watt_time(f"{second.url}/v3"))])
        await until("a request", lambda: second.requests)
    assert [(each.path, each.headers["Authorization"][:5]) for each in second.requests] == [
        ("/login", "Basic")
    ]


@pytest.mark.parametrize("source", [maps, watt_time])
async def test_a_listed_host_cannot_redirect_a_secret(provider, source):
    async with running_provider() as elsewhere:

        async def redirect(request):
            return web.Response(status=307, headers={"Location": elsewhere.url + request.path_qs})

        provider.route("", redirect)
        async with follow(source(provider.url), Secrets("127.0.0.1")) as results:
            await until("a verdict", lambda: results)
    assert (results[0].reason, elsewhere.requests) == ("Redirected", [])
