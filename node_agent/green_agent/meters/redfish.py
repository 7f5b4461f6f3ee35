"""Reads the node's power from the BMC's Redfish service, in either its newer or its older schema."""

import base64
import functools
import http.client
import ssl
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from http import HTTPStatus
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import SplitResult, urlsplit

import msgspec

from green_agent.sensors.sensor import AbsentError

T = TypeVar("T")

_CHASSIS = "/redfish/v1/Chassis"
_TIMEOUT_SECONDS = 10.0
_MAX_REPLY = 2**20
# For each schema, the name of the chassis's link to it, and the path to the watts in the linked resource.
_SCHEMAS: dict[str, tuple[str | int, ...]] = {
    "EnvironmentMetrics": ("PowerWatts", "Reading"),
    "Power": ("PowerControl", 0, "PowerConsumedWatts"),
}
# Values of ChassisType.
_PARTS = ("Card", "Cartridge", "Component", "Module", "StorageEnclosure")
_SERVERS_IN_ENCLOSURES = ("Blade", "Sled")
_MAX_CHASSIS = 128
_NO_POWER = "the BMC reports no power for the chassis"


class _ChassisMeter(NamedTuple):
    chassis: dict[str, Any]
    path: str
    schema: str
    watts: float  # when it was found

    def is_same_sensor(self, other: Self) -> bool:
        """Returns whether both show one sensor. OpenBMC repeats a sensor under every related chassis."""
        mine, theirs = (_lookup(each.chassis, "Links", "ComputerSystems") for each in (self, other))
        return bool(mine) and mine == theirs and self.watts == other.watts


def parse_url(text: str) -> SplitResult:
    """Parses --redfish-url. The error never repeats the text, which may hold a password."""
    url = urlsplit(text)
    if url.scheme != "https" or not url.hostname or "@" in text:
        raise ValueError("expected https://HOST[:PORT][/PATH], with the password in --redfish-credentials")
    return url


class _StatusError(OSError):
    """Raised when the BMC answers with an error status."""


@dataclass
class Bmc:
    """A client of one BMC. It follows no redirect and uses no proxy, so only the BMC gets the password."""

    url: SplitResult
    credentials: Path | None = None
    authority: Path | None = None
    verify: bool = True

    def get(self, path: str) -> Any:
        """Returns the resource's JSON, or None if there is no such resource."""
        headers = {"Accept": "application/json"}
        if self.credentials:  # They are read for each request, because their Secret may be rotated.
            user_and_password = self.credentials.read_bytes().rstrip(b"\r\n")
            headers["Authorization"] = f"Basic {base64.b64encode(user_and_password).decode()}"
        connection = http.client.HTTPSConnection(self.url.netloc, timeout=_TIMEOUT_SECONDS, context=self._tls)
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

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.authority)
        if not self.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


class Redfish:
    def __init__(self, bmc: Bmc | None) -> None:
        self._bmc = bmc
        self._meter: _ChassisMeter | None = None

    def watts(self) -> float:
        if not self._bmc:
            raise AbsentError("there is no --redfish-url")
        if not self._meter:
            # The meter is never changed afterwards, since another would measure something else.
            self._meter = _find_meter(self._bmc)
            return self._meter.watts
        if (watts := _watts(self._bmc, self._meter.path, self._meter.schema)) is None:
            raise ValueError(_NO_POWER)
        return watts


def _find_meter(bmc: Bmc) -> _ChassisMeter:
    """Finds the chassis whose power is the node's. Backplanes, cards and enclosures are chassis too.

    Most BMCs link only the server's own chassis to a ComputerSystem. OpenBMC gives every chassis that link,
    and links to power as well, but only a chassis with a sensor of total power has watts behind them.
    """
    candidates = [each for each in _all_chassis(bmc) if any(_lookup(each, name) for name in _SCHEMAS)]
    candidates = _prefer(candidates, lambda each: _lookup(each, "Links", "ComputerSystems"))
    candidates = _prefer(candidates, lambda each: each.get("ChassisType") not in _PARTS)
    candidates = _prefer(candidates, lambda each: each.get("ChassisType") in _SERVERS_IN_ENCLOSURES)
    meters: list[_ChassisMeter] = []
    fault = None
    for chassis in candidates:
        try:
            meters += islice(_meters_of(bmc, chassis), 1)
        except _StatusError as error:
            fault = error  # One broken board must not hide the server's meter.
    paths = {each.chassis.get("@odata.id") for each in meters} - {None}
    meters = _prefer(
        meters, lambda each: _lookup(each.chassis, "Links", "ContainedBy", "@odata.id") not in paths
    )
    if not meters:
        raise fault or ValueError(_NO_POWER)
    if not all(each.is_same_sensor(meters[0]) for each in meters[1:]):
        found = ", ".join(each.path for each in meters)
        raise ValueError(f"several chassis report power ({found}); end --redfish-url with {_CHASSIS}/ID")
    return meters[0]


def _all_chassis(bmc: Bmc) -> list[Any]:
    if bmc.url.path.startswith(f"{_CHASSIS}/"):
        return [bmc.get(bmc.url.path)]
    members = _lookup(bmc.get(_CHASSIS), "Members") or ()
    if len(members) > _MAX_CHASSIS:
        raise ValueError(f"the BMC has over {_MAX_CHASSIS} chassis; end --redfish-url with {_CHASSIS}/ID")
    return [bmc.get(member["@odata.id"]) for member in members]


def _meters_of(bmc: Bmc, chassis: Any) -> Iterator[_ChassisMeter]:
    for schema in _SCHEMAS:
        if (path := _lookup(chassis, schema, "@odata.id")) and (watts := _watts(bmc, path, schema)):
            yield _ChassisMeter(chassis, path, schema, watts)


def _watts(bmc: Bmc, path: str, schema: str) -> float | None:
    watts = _lookup(bmc.get(path), *_SCHEMAS[schema])
    return float(watts) if isinstance(watts, int | float) else None


def _prefer(items: list[T], is_better: Callable[[T], object]) -> list[T]:
    """Returns the better items, or all of them if none is better."""
    return list(filter(is_better, items)) or items


def _lookup(document: Any, *steps: str | int) -> Any:
    try:
        return functools.reduce(lambda part, step: part[step], steps, document)
    except (LookupError, TypeError):
        return None
