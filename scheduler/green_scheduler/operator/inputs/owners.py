"""Fetches the owners of pods that no watch has shown, and finds out where a custom kind lives.

An owner is fetched if it is of a custom kind, or if its pod was seen before it was.
"""

import asyncio
import contextlib
import logging
import re
import time
from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import quote

import msgspec

from green_api.kube.client import ApiError, Client, ignoring
from green_api.kube.kinds import Kind
from green_api.objects.meta import OwnerReference
from green_api.objects.workload import decode
from green_scheduler.core.model.decisions import FetchOwner
from green_scheduler.core.model.deferral import DeferralEligibility
from green_scheduler.core.model.events import Event, OwnerFetched
from green_scheduler.operator.writers.rate_limiter import Slots

log = logging.getLogger(__name__)


# Tenants write owner references, so an apiVersion goes into a URL only if it has this form.
_API_VERSION = re.compile(r"([a-z0-9][-a-z0-9.]*/)?v[0-9][a-z0-9]*")
_MAX_AT_ONCE = 16
_POLL_SECONDS = 0.005


class _ApiResource(msgspec.Struct):
    name: str
    kind: str
    namespaced: bool


class _Discovery(msgspec.Struct):
    resources: list[_ApiResource] = []


class _Version(msgspec.Struct, rename="camel"):
    group_version: str


class _Group(msgspec.Struct):
    versions: list[_Version]  # the preferred one first


async def _served_resources(client: Client, api_version: str) -> list[_ApiResource]:
    answer = await client.request("GET", Kind(api_version, "").root)
    return msgspec.json.decode(answer, type=_Discovery).resources


async def served_versions(client: Client, group: str) -> list[str]:
    """The group's apiVersions, the preferred one first. There are none if its CRDs are not installed."""
    with ignoring(ApiError.is_not_found):
        answer = await client.request("GET", f"/apis/{group}")
        return [each.group_version for each in msgspec.json.decode(answer, type=_Group).versions]
    return []


async def scalable_kind(client: Client, name: str) -> Kind | None:
    """Looks up a name such as `Rollout.argoproj.io`. None unless it is namespaced and has a scale."""
    kind, _, group = name.partition(".")
    with contextlib.suppress(ApiError, msgspec.DecodeError):
        for version in await served_versions(client, group) if group else ["v1"]:
            resources = {each.name: each for each in await _served_resources(client, version)}
            for each in resources.values():
                if each.kind == kind and each.namespaced and f"{each.name}/scale" in resources:
                    return Kind(version, each.name)
    return None


class OwnerLocator:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._served: dict[tuple[str, str], _ApiResource] = {}

    async def locate(self, namespace: str, owner: OwnerReference) -> tuple[Kind, str] | None:
        """The kind and key of an owner of something in this namespace. None if there can be no such."""
        key = (owner.api_version, owner.kind)
        if key not in self._served and _API_VERSION.fullmatch(owner.api_version):
            for each in await _served_resources(self._client, owner.api_version):
                if "/" not in each.name:
                    self._served[owner.api_version, each.kind] = each
        if (served := self._served.get(key)) is None or owner.name in (".", ".."):
            return None
        name = quote(owner.name, safe="")
        return Kind(owner.api_version, served.name), f"{namespace}/{name}" if served.namespaced else name


class OwnerFetcher:
    def __init__(self, client: Client, tasks: asyncio.TaskGroup, apply: Callable[[Event], None]) -> None:
        self._client = client
        self._tasks = tasks
        self._apply = apply
        self._slots = Slots(_MAX_AT_ONCE)
        self._locator = OwnerLocator(client)
        self._forbidden: set[Kind] = set()

    def fetch(self, request: FetchOwner) -> None:
        self._tasks.create_task(self._answer(request))

    async def eligibility(self, ask: Callable[[float], DeferralEligibility]) -> DeferralEligibility:
        """Asks the engine whether some work may wait now, and fetches the owners that the answer needs."""
        while not (answer := ask(time.time())).is_final:
            if answer.fetch:
                self.fetch(answer.fetch)
            await asyncio.sleep(_POLL_SECONDS)
        return answer

    async def _answer(self, request: FetchOwner) -> None:
        answer = OwnerFetched(request.owner.uid, None)
        await self._slots.acquire()
        # A read hangs if the kind's conversion webhook does. It must not keep other owners waiting.
        with self._slots.held(), contextlib.suppress(ApiError, msgspec.DecodeError):
            answer = await self._get(request.namespace, request.owner)
        self._apply(answer)

    async def _get(self, namespace: str, owner: OwnerReference) -> OwnerFetched:
        if (place := await self._locator.locate(namespace, owner)) is None:
            return OwnerFetched(owner.uid, None)
        kind, key = place
        try:
            answer = await self._client.get(kind, key)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            if kind not in self._forbidden:
                self._forbidden.add(kind)
                log.warning(
                    "cannot read the deadlines and annotations of %s without the right to get them", kind
                )
            return OwnerFetched(owner.uid, None, forbidden=str(kind))
        return OwnerFetched(owner.uid, decode(answer))
