"""Switches a machine through the Redfish service of its BMC.

The login goes only to the scheme, host and port that the policy names, and through no proxy. A redirect or a
Reset target that points anywhere else is refused.
"""

import functools
import ipaddress
import math
import re
import ssl
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
from yarl import URL

from green_api import names
from green_api.kube import kinds
from green_api.kube.client import ignoring
from green_api.resources.consolidation_policy import Power, Redfish
from green_api.stored.nodes import PowerAddress
from green_scheduler.grid.http import HttpClient, RateLimit, RedirectError
from green_scheduler.grid.secret import REREAD_SECONDS, Secret, why_not_allowed
from green_scheduler.grid.source import Fault, SourceError
from green_scheduler.operator.power.driver import DriverContext, Permit, PowerError, PowerState, Request

# The values of ResetType for each request, the best first. PushPowerButton toggles, so it is never used.
_RESET_TYPES: dict[Request, tuple[str, ...]] = {
    "On": ("On", "ForceOn"),
    "Off": ("GracefulShutdown", "ForceOff"),
    "ForceOff": ("ForceOff",),
}
# The values of PowerState in which each request is sent. In the others it is done, or must wait.
_SENT_WHEN: dict[Request, tuple[str, ...]] = {
    "On": ("Off",),
    "Off": ("On", "PoweringOn", "Paused"),
    "ForceOff": ("On", "PoweringOn", "Paused", "PoweringOff"),
}
_STATES: dict[str, PowerState] = {
    "On": "On",
    "Off": "Off",
    "PoweringOn": "Changing",
    "PoweringOff": "Changing",
    "Paused": "Changing",
}
_MAX_REDIRECTS = 3
_MAX_CHECKED = 100  # If so many addresses are all refused, the rest are taken to be too.
_AUTHORITY = "ca.crt"
_DEFAULT_PORT = re.compile(r":(443|80)(?=/|$)")


class _Reset(msgspec.Struct):
    target: str = ""
    allowed: list[str] | None = msgspec.field(default=None, name="ResetType@Redfish.AllowableValues")


class _Actions(msgspec.Struct):
    reset: _Reset = msgspec.field(default_factory=_Reset, name="#ComputerSystem.Reset")


class _System(msgspec.Struct, rename="pascal"):
    power_state: str | None = None
    uuid: str | None = msgspec.field(default=None, name="UUID")
    actions: _Actions = msgspec.field(default_factory=_Actions)


class _Login(NamedTuple):
    username: str
    password: str
    authority: str  # certificates as PEM, or empty for the system's
    allowed_hosts: str

    def check_host(self, url: URL) -> None:
        """Whoever edits a policy may have no right to read Secrets, so the Secret says where it may go.

        A BMC has no provider's address. With no annotation, the login goes only to the scheduler's own pod.
        """
        if (self.allowed_hosts or not _is_loopback(url)) and why_not_allowed(
            str(url), (), self.allowed_hosts
        ):
            raise PowerError(
                f"the Secret is not sent to {url.host_port_subcomponent}; if you trust it, add {url.host} to "
                f"its annotation {names.ALLOWED_HOSTS}, a list of names, *.wildcards and CIDRs with commas"
            )


class RedfishDriver:
    def __init__(self, context: DriverContext) -> None:
        self._context = context
        self._secrets: dict[str, tuple[Secret, float]] = {}  # by name, with the time of reading
        self._nodes_at: dict[str, set[str]] = {}  # by address
        self._indexed_from: object = None

    async def check(self, power: Power) -> None:
        redfish, errors = _settings(power), []
        login = await self._login(redfish.secret_ref.name)
        for node in [*(redfish.systems or ()), *self._context.node_names()][:_MAX_CHECKED]:
            try:
                if url := _url_of(redfish, node):
                    return login.check_host(_checked_url(url))
            except PowerError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return None

    async def locate(self, power: Power, node: str) -> PowerAddress:
        redfish = _settings(power)
        if (url := _url_of(redfish, node)) is None:
            raise PowerError("the policy's power.redfish.systems has no address for it")
        if others := self._nodes_by_address()[_normalized(url)] - {node}:
            raise PowerError(f"the node {min(others)} has the same address; give each its own")
        return PowerAddress("redfish", url, redfish.secret_ref.name, redfish.insecure_skip_verify)

    async def read(self, address: PowerAddress) -> PowerState:
        bmc = _Bmc(address, await self._login(address.secret))
        state, reset, _ = await bmc.system()
        if state == "On":
            bmc.reset_type(reset, "Off")
            bmc.reset_type(reset, "On")  # No node goes off that could not be woken.
        return _STATES[state]

    async def switch(self, address: PowerAddress, request: Request, permit: Permit) -> PowerState:
        bmc = _Bmc(address, await self._login(address.secret, even_if_deleted=request == "On"))
        state, reset, uuid = await bmc.system()
        if state in _SENT_WHEN[request]:
            reset_type = bmc.reset_type(reset, request)
            await permit(uuid)
            await bmc.reset(reset, reset_type)
        return _STATES[state]

    async def withdraw(self, address: PowerAddress) -> None:
        """A BMC acts on a request once, and keeps no order."""

    def _nodes_by_address(self) -> dict[str, set[str]]:
        source = policies, nodes = self._context.policies, self._context.node_names()
        if source != self._indexed_from:
            self._indexed_from, self._nodes_at = source, defaultdict(set)
            for policy in policies.values():
                if policy.spec.power and (redfish := policy.spec.power.redfish):
                    for node in {*nodes, *(redfish.systems or ())}:
                        if url := _url_of(redfish, node):
                            self._nodes_at[_normalized(url)].add(node)
        return self._nodes_at

    async def _login(self, name: str, *, even_if_deleted: bool = False) -> _Login:
        """`kubectl delete -f` may take the Secret with the policy. Its last value then wakes the nodes."""
        key = f"{self._context.namespace}/{name}"
        secret, read_at = self._secrets.get(name, (None, -math.inf))
        if time.monotonic() > read_at + REREAD_SECONDS:
            before, secret = secret, secret if even_if_deleted else None
            with ignoring(lambda error: error.is_not_found()):
                secret = msgspec.json.decode(await self._context.client.get(kinds.SECRETS, key), type=Secret)
                self._secrets[name] = secret, time.monotonic()
                if before is None or _contents(before) != _contents(secret):
                    self._context.login_changed()
        if secret is None:
            raise PowerError(f"Secret {key} does not exist")
        if held := secret.cluster_credential:
            raise PowerError(f"Secret {key} holds {held}, which goes to no host; give the BMCs their own")
        if isinstance(lines := secret.lines(("username", "password")), Fault):
            raise PowerError(lines.message)
        authority = secret.data.get(_AUTHORITY, b"").decode("ascii", "ignore")
        if authority:
            _tls(authority)
        return _Login(lines[0], lines[1], authority, secret.metadata.annotations.get(names.ALLOWED_HOSTS, ""))


class _Bmc:
    """The few requests that read or switch one system."""

    def __init__(self, address: PowerAddress, login: _Login) -> None:
        self._url = _checked_url(address.location)
        self._host = self._url.host_port_subcomponent
        login.check_host(self._url)
        tls = not address.is_insecure and (_tls(login.authority) if login.authority else True)
        limit = RateLimit(burst=2 * (_MAX_REDIRECTS + 1), per_hour=3600)
        self._http = HttpClient(str(self._url.origin()), limit, tls=tls, use_proxy=False)
        self._headers = {
            "Authorization": self._http.redactor.basic("login", login.username, login.password),
            "OData-Version": "4.0",
        }

    async def system(self) -> tuple[str, _Reset, str | None]:
        """Returns the system's PowerState, its Reset action and its UUID."""
        system: _System = await self._follow(
            str(self._url), lambda path: self._http.get(path, _System, headers=self._headers)
        )
        if system.power_state is None or system.power_state not in _STATES:
            raise PowerError(
                f"{self._host} gives no PowerState that we know; the address must be that of one system, "
                "such as /redfish/v1/Systems/1"
            )
        return system.power_state, system.actions.reset, system.uuid

    def reset_type(self, reset: _Reset, request: Request) -> str:
        """Raises if the request could not be sent. A BMC that lists no values is taken to allow all."""
        if not reset.target:
            raise PowerError(f"{self._host} offers no Reset action for the system")
        self._path_of(reset.target)
        for reset_type in _RESET_TYPES[request]:
            if not reset.allowed or reset_type in reset.allowed:
                return reset_type
        raise PowerError(f"{self._host} does not allow the ResetType {' or '.join(_RESET_TYPES[request])}")

    async def reset(self, reset: _Reset, reset_type: str) -> None:
        body = {"ResetType": reset_type}
        await self._follow(
            reset.target, lambda path: self._http.send("POST", path, headers=self._headers, json=body)
        )

    async def _follow(self, reference: str, send: Callable[[str], Awaitable[Any]]) -> Any:
        """Follows redirects within the BMC, which may know a system by several names."""
        for _ in range(_MAX_REDIRECTS + 1):
            try:
                return await send(self._path_of(reference))
            except RedirectError as redirect:
                reference = redirect.location
            except SourceError as error:
                # After a timeout or a 5xx the BMC may have acted all the same.
                was_refused = error.status is not None and error.status < HTTPStatus.INTERNAL_SERVER_ERROR
                raise PowerError(_with_advice(error), was_refused=was_refused) from None
        raise PowerError(f"{self._host} redirects over {_MAX_REDIRECTS} times")

    def _path_of(self, reference: str) -> str:
        with suppress(ValueError):
            url, own = self._url.join(URL(reference)), self._url
            if (url.scheme, url.host, url.port) == (own.scheme, own.host, own.port):
                return url.raw_path_qs
        raise PowerError(f"{self._host} points to another host, which does not get its password")


def _contents(secret: Secret) -> object:
    """A program that syncs the Secret may rewrite it often, with no change in these."""
    return secret.metadata.uid, secret.data, secret.metadata.annotations.get(names.ALLOWED_HOSTS)


def _settings(power: Power) -> Redfish:
    assert power.redfish
    return power.redfish


def _url_of(redfish: Redfish, node: str) -> str | None:
    template = redfish.url_template
    return (redfish.systems or {}).get(node) or (
        template.replace("{node}", quote(node, safe="")) if template else None
    )


def _normalized(url: str) -> str:
    return _DEFAULT_PORT.sub("", url.lower(), count=1).rstrip("/")


def _checked_url(text: str) -> URL:
    """The CRD refuses these too, but it may be from another version. No message repeats the text."""
    try:
        url = URL(text)
        is_valid = url.scheme in ("http", "https") and url.host and url.port
    except ValueError:
        is_valid = False
    if not is_valid:
        raise PowerError("its address is no valid URL")
    if url.user is not None or url.password is not None:
        raise PowerError("its address holds a login, which belongs in the Secret")
    if url.scheme == "http" and not _is_loopback(url):
        raise PowerError(f"plain HTTP would show the password on its way to {url.host}; begin with https://")
    return url


def _is_loopback(url: URL) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(url.host or "").is_loopback
    return url.host == "localhost"


@functools.lru_cache(maxsize=8)
def _tls(authority: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cadata=authority)
    except ssl.SSLError:
        raise PowerError(f"the Secret's key {_AUTHORITY} holds no certificate in PEM") from None


def _with_advice(error: SourceError) -> str:
    if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return f"{error}; check the Secret's login and its rights"
    if str(error).endswith("not trusted"):
        return f"{error}; add it or its authority to the Secret as {_AUTHORITY}"
    return str(error)
