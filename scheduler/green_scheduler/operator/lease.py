"""Lets one replica lead, behind a Lease."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any

import msgspec

from green_api import names, release
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.times import spell_time

log = logging.getLogger(__name__)

_DURATION_SECONDS = 15
# A holder trusts its lease for less time than the others wait, which leaves room for writes on their way.
_TRUSTED_SECONDS = 10.0
_RENEW_SECONDS = 2.0
_POLL_SECONDS = 0.5
_REQUEST_SECONDS = 4.0


class Lease:
    """Time is taken from our own clock, since the last change that we saw, and never from the record."""

    def __init__(self, client: Client, namespace: str, name: str, identity: str) -> None:
        self.holder: str | None = None
        self._client = client
        self._namespace = namespace
        self._name = name
        self._key = f"{namespace}/{name}"
        self._identity = identity
        self._release = release.version() or ""
        self._record: dict[str, Any] = {}
        self._changed_at = 0.0
        self._trusted_until = 0.0
        self._renewed = asyncio.Event()

    @property
    def is_held(self) -> bool:
        return time.monotonic() < self._trusted_until

    @property
    def is_anothers(self) -> bool:
        return self.holder not in (None, "", self._identity)

    async def until_held(self) -> None:
        while not self.is_held:
            self._renewed.clear()
            await self._renewed.wait()

    async def acquire(self) -> None:
        announced = None
        while not await self._try(self._take):
            if self.is_anothers and self.holder != announced:
                log.info("standing by while %s leads", announced := self.holder)
            await asyncio.sleep(_POLL_SECONDS)

    async def keep(self) -> None:
        """Renew until another has led. Through an outage the lease is merely not trusted."""
        term = self._record["spec"]["acquireTime"]

        async def renew() -> bool:
            await self._read()
            spec = self._record.get("spec", {})
            if (spec.get("holderIdentity"), spec.get("acquireTime")) != (self._identity, term):
                self.distrust()
                return True
            await self._write({})
            return False

        while not await self._try(renew):
            await asyncio.sleep(_RENEW_SECONDS if self.is_held else _POLL_SECONDS)

    async def release(self) -> None:
        """So that a successor need not wait."""

        async def give_up() -> bool:
            await self._read()
            if self.holder == self._identity:
                await self._write({"holderIdentity": "", "leaseDurationSeconds": 1})
            return True

        if self.is_held:
            self.distrust()
            if not await self._try(give_up):
                await self._try(give_up)  # our last renewal may have overtaken it

    def distrust(self) -> None:
        self._trusted_until = 0.0

    async def _try(self, action: Callable[[], Awaitable[bool]]) -> bool:
        try:
            async with asyncio.timeout(_REQUEST_SECONDS):
                return await action()
        except TimeoutError:
            return False
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                advice = "run: kubectl apply -f manifests/, or name another with --namespace"
                raise SetupError(f"the namespace {self._namespace} does not exist; {advice}") from None
            if error.status == HTTPStatus.FORBIDDEN and not self._record:
                raise SetupError(error.advice(kinds.LEASES)) from None
            return False

    async def _take(self) -> bool:
        was_seen = bool(self._record)
        await self._read()
        if was_seen and not self._record:
            self._changed_at = time.monotonic()  # it was deleted, and its holder may still trust it
        spec = self._record.get("spec", {})
        patience = spec.get("leaseDurationSeconds", _DURATION_SECONDS)
        is_free = self.holder in ("", self._identity) or (self.holder is None and not self._changed_at)
        if not is_free and time.monotonic() < self._changed_at + patience:
            return False
        await self._write(
            {
                "holderIdentity": self._identity,
                "leaseDurationSeconds": _DURATION_SECONDS,
                "acquireTime": spell_time(time.time(), "microseconds"),
                "leaseTransitions": spec.get("leaseTransitions", -1) + 1,
            }
        )
        return True

    async def _read(self) -> None:
        try:
            self._note(await self._client.get(kinds.LEASES, self._key))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            self._record, self.holder = {}, None

    async def _write(self, fields: dict[str, Any]) -> None:
        """Conflicts if the record has changed since it was read."""
        began = time.monotonic()
        spec = self._record.get("spec", {}) | fields | {"renewTime": spell_time(time.time(), "microseconds")}
        metadata = self._record.get("metadata", {"name": self._name})
        annotations = metadata.get("annotations", {}) | {names.RELEASE: self._release}
        new = self._record | {"metadata": metadata | {"annotations": annotations}, "spec": spec}
        if self._record:
            self._note(await self._client.request("PUT", kinds.LEASES.path(self._key), new))
        else:
            self._note(await self._client.create(kinds.LEASES, self._namespace, new))
        if self.holder == self._identity:
            self._trusted_until = began + _TRUSTED_SECONDS
            self._renewed.set()

    def _note(self, answer: bytes) -> None:
        record = msgspec.json.decode(answer)
        if record.get("spec") != self._record.get("spec"):
            self._changed_at = time.monotonic()
        self._record = record
        self.holder = record.get("spec", {}).get("holderIdentity", "")
