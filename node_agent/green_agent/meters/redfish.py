"""The chassis's power from the BMC's Redfish service, in its newer or its older schema."""

import base64
import functools
import http.client
import ssl
from collections.abc import Callable, Iterator
from contextlib import closing
from http import HTTPStatus
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import SplitResult, urlsplit

import msgspec

from green_agent.sensors.probe import AbsentError

T = TypeVar("T")

_CHASSIS = "/redfish/v1/Chassis"
_TIMEOUT_SECONDS = 10.0
_MAX_REPLY = 2**20
# A chassis's link to a resource, and where the watts are in that.
_SCHEMAS: dict[str, tuple[str | int, ...]] = {
    "EnvironmentMetrics": ("PowerWatts", "Reading"),
    "Power": ("PowerControl", 0, "PowerConsumedWatts"),
}
# Values of ChassisType.
_PARTS = ("Card", "Cartridge", "Component", "Module", "StorageEnclosure")
_SERVERS_IN_ENCLOSURES = ("Blade", "Sled")
_MAX_CHASSIS = 128
_NO_POWER = "the BMC reports no power for the chassis"


class _Meter(NamedTuple):
    chassis: dict[str, Any]
    path: str
    schema: str
    watts: float  # when it was found

    def is_same_sensor(self, other: Self) -> bool:
        """OpenBMC shows a sensor under every chassis that it is associated with."""
        mine, theirs = (_within(each.chassis, "Links", "ComputerSystems") for each in (self, other))
        return bool(mine) and mine == theirs and self.watts == other.watts


class Bmc(NamedTuple):
    url: SplitResult
    credentials: Path | None = None
    authority: Path | None = None
    verify: bool = True


def parse_url(text: str) -> SplitResult:
    """The message never repeats the text, which may hold a password."""
    url = urlsplit(text)
    if url.scheme != "https" or not url.hostname or "@" in text:
        raise ValueError("expected https://HOST[:PORT][/PATH], with the password in --redfish-credentials")
    return url


class Redfish:
    def __init__(self, bmc: Bmc | None) -> None:
        self._client = _Client(bmc) if bmc else None
        self._meter: _Meter | None = None

    def watts(self) -> float:
        if not self._client:
            raise AbsentError("there is no --redfish-url")
        if not self._meter:
            # Once found, a meter is kept: another's watts would be of something else.
            self._meter = _find_meter(self._client)
            return self._meter.watts
        if (watts := _watts(self._client, self._meter.path, self._meter.schema)) is None:
            raise ValueError(_NO_POWER)
        return watts


class _StatusError(OSError):
    """The BMC answered, with an error."""


class _Client:
    """It follows no redirect and uses no proxy, so the password goes to the named host only."""

    def __init__(self, bmc: Bmc) -> None:
        self.bmc = bmc

    def get(self, path: str) -> Any:
        """None if there is no such resource."""
        headers = self._headers()
        connection = http.client.HTTPSConnection(
            self.bmc.url.netloc, timeout=_TIMEOUT_SECONDS, context=self._tls
        )
        with closing(connection):
            connection.request("GET", path, headers=headers)
            reply = connection.getresponse()
            if reply.status == HTTPStatus.OK:
                return msgspec.json.decode(reply.read(_MAX_REPLY))
        if reply.status == HTTPStatus.NOT_FOUND:
            return None
        if reply.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise PermissionError(f"the BMC answers {reply.status}; check --redfish-credentials")
        raise _StatusError(f"the BMC answers {reply.status} for {path}")

    def _headers(self) -> dict[str, str]:
        """The file is read each time, since a Secret may be rotated."""
        headers = {"Accept": "application/json"}
        if self.bmc.credentials:
            user_and_password = self.bmc.credentials.read_bytes().rstrip(b"\r\n")
            headers["Authorization"] = f"Basic {base64.b64encode(user_and_password).decode()}"
        return headers

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.bmc.authority)
        if not self.bmc.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


def _find_meter(client: _Client) -> _Meter:
    """Backplanes, cards and a blade's enclosure are chassis too, and their power is not the node's.

    Most BMCs link only the server's own chassis to its ComputerSystem. OpenBMC gives every chassis that link,
    and links to power as well, though only a chassis with a sensor of total power has watts behind them.
    """
    candidates = [each for each in _all_chassis(client) if any(_within(each, name) for name in _SCHEMAS)]
    candidates = _preferring(candidates, lambda each: _within(each, "Links", "ComputerSystems"))
    candidates = _preferring(candidates, lambda each: each.get("ChassisType") not in _PARTS)
    candidates = _preferring(candidates, lambda each: each.get("ChassisType") in _SERVERS_IN_ENCLOSURES)
    meters: list[_Meter] = []
    fault = None
    for chassis in candidates:
        try:
            meters += islice(_meters_of(client, chassis), 1)
        except _StatusError as error:
            fault = error  # One broken board must not hide the server's meter.
    paths = {each.chassis.get("@odata.id") for each in meters} - {None}
    meters = _preferring(
        meters, lambda each: _within(each.chassis, "Links", "ContainedBy", "@odata.id") not in paths
    )
    if not meters:
        raise fault or ValueError(_NO_POWER)
    if not all(each.is_same_sensor(meters[0]) for each in meters[1:]):
        found = ", ".join(each.path for each in meters)
        raise ValueError(f"several chassis report power ({found}); end --redfish-url with {_CHASSIS}/ID")
    return meters[0]


def _all_chassis(client: _Client) -> list[Any]:
    if client.bmc.url.path.startswith(f"{_CHASSIS}/"):
        return [client.get(client.bmc.url.path)]
    members = _within(client.get(_CHASSIS), "Members") or ()
    if len(members) > _MAX_CHASSIS:
        raise ValueError(f"the BMC has over {_MAX_CHASSIS} chassis; end --redfish-url with {_CHASSIS}/ID")
    return [client.get(member["@odata.id"]) for member in members]


def _meters_of(client: _Client, chassis: Any) -> Iterator[_Meter]:
    for schema in _SCHEMAS:
        if (path := _within(chassis, schema, "@odata.id")) and (watts := _watts(client, path, schema)):
            yield _Meter(chassis, path, schema, watts)


def _watts(client: _Client, path: str, schema: str) -> float | None:
    watts = _within(client.get(path), *_SCHEMAS[schema])
    return float(watts) if isinstance(watts, int | float) else None


def _preferring(items: list[T], is_better: Callable[[T], object]) -> list[T]:
    return list(filter(is_better, items)) or items


def _within(document: Any, *steps: str | int) -> Any:
    try:
        return functools.reduce(lambda part, step: part[step], steps, document)
    except (LookupError, TypeError):
        return None
