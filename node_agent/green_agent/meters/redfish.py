"""The chassis's power from the BMC's Redfish service, in its newer or its older schema."""

import base64
import functools
import http.client
import ssl
from collections.abc import Iterator
from contextlib import closing
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import SplitResult, urlsplit

import msgspec

from green_agent.sensors.probe import AbsentError

_CHASSIS = "/redfish/v1/Chassis"
_TIMEOUT_SECONDS = 10.0
_LONGEST_REPLY = 2**20
# A chassis's link to a resource, and where the watts are in that.
_SCHEMAS: dict[str, tuple[str | int, ...]] = {
    "EnvironmentMetrics": ("PowerWatts", "Reading"),
    "Power": ("PowerControl", 0, "PowerConsumedWatts"),
}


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
        self._found: tuple[str, str] | None = None

    def watts(self) -> float:
        if not self._client:
            raise AbsentError("there is no --redfish-url")
        # Once found, a meter is kept: another's watts would be of something else.
        for path, schema in [self._found] if self._found else _resources(self._client):
            if isinstance(watts := _within(self._client.get(path), *_SCHEMAS[schema]), int | float):
                self._found = path, schema
                return float(watts)
        raise ValueError("the BMC reports no power for the chassis")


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
                return msgspec.json.decode(reply.read(_LONGEST_REPLY))
        if reply.status == HTTPStatus.NOT_FOUND:
            return None
        if reply.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise PermissionError(f"the BMC answers {reply.status}; check --redfish-credentials")
        raise OSError(f"the BMC answers {reply.status} for {path}")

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


def _resources(client: _Client) -> Iterator[tuple[str, str]]:
    chassis = _chassis(client)
    for schema in _SCHEMAS:
        if path := _within(chassis, schema, "@odata.id"):
            yield path, schema


def _chassis(client: _Client) -> Any:
    """Backplanes, cards and a blade's enclosure are chassis too, and their power is not the node's."""
    if client.bmc.url.path.startswith(f"{_CHASSIS}/"):
        return client.get(client.bmc.url.path)
    every = [client.get(member["@odata.id"]) for member in _within(client.get(_CHASSIS), "Members") or ()]
    metered = [chassis for chassis in every if any(_within(chassis, schema) for schema in _SCHEMAS)]
    likely = [chassis for chassis in metered if _within(chassis, "Links", "ComputerSystems")] or metered
    if len(likely) > 1:
        raise ValueError(f"several chassis report power; end --redfish-url with {_CHASSIS}/ID")
    return likely[0] if likely else None


def _within(document: Any, *steps: str | int) -> Any:
    try:
        return functools.reduce(lambda part, step: part[step], steps, document)
    except (LookupError, TypeError):
        return None
