"""What is ours alone, packed and versioned in ConfigMaps of the scheduler's namespace."""

import contextlib
import logging
import zlib
from collections.abc import AsyncIterator
from functools import partial
from http import HTTPStatus
from typing import Generic, TypeVar

import msgspec

from green_api import names
from green_api.kube import kinds
from green_api.kube.backoff import retry
from green_api.kube.client import ApiError, Client
from green_api.kube.refusals import is_from_admission
from green_api.objects.others import ConfigMap
from green_scheduler.operator.writers.failures import FAILURES

log = logging.getLogger(__name__)

T = TypeVar("T")

_LANE = "configmaps"
LARGEST_BYTES = 256 * 1024
_LARGEST_UNPACKED_BYTES = 64 * 1024 * 1024


class Store(Generic[T]):
    """All the ConfigMaps of one topic.

    One that a later release wrote is never overwritten. Nor is a damaged one, which someone may want to mend,
    unless the topic `is_disposable`: what it held can be worked out or learned again. Once such a ConfigMap
    has been deleted or mended, saving goes on.
    """

    def __init__(
        self,
        client: Client,
        namespace: str,
        scheduler_name: str,
        topic: str,
        model: type[T],
        version: int,
        *,
        is_disposable: bool = False,
    ) -> None:
        self._is_disposable = is_disposable
        self._client = client
        self._namespace = namespace
        self._prefix = f"{scheduler_name}-{topic}"
        self._labels = {names.STORE: topic, names.STORED_BY: scheduler_name}
        self._model = model
        self._version = str(version)
        self.unreadable: dict[str, str] = {}  # why, by the entry's name

    async def load(self, only: str | None = None) -> dict[str, T]:
        """Every entry, or only this one, by its name. Raises ApiError."""
        entries, unreadable = {}, {}
        async for name, found in self._listed(only):
            try:
                entries[name] = self._unpack(found)
            except (ValueError, zlib.error) as error:
                if why := self._reason_to_leave(found, error):
                    unreadable[name] = why
                    if name not in self.unreadable:
                        log.error(
                            "leaving the ConfigMap %s as it is, and unused: %s", found.metadata.key, why
                        )
        others = {name: why for name, why in self.unreadable.items() if only not in (None, name)}
        self.unreadable = others | unreadable
        return entries

    async def intact(self) -> set[str] | None:
        """The names of all entries but the deleted and the replaceable. None if they cannot be listed."""
        with contextlib.suppress(ApiError):
            return (await self.load()).keys() | self.unreadable.keys()
        return None

    async def names(self) -> list[str]:
        """Empty if they cannot be listed."""
        with contextlib.suppress(ApiError):
            return [name async for name, _ in self._listed(None)]
        return []

    async def save(self, name: str, value: T) -> bool:
        """Outlasts a passing fault, and logs any other. The name may be empty."""
        packed = zlib.compress(msgspec.msgpack.encode(value))
        if name in self.unreadable:
            with contextlib.suppress(ApiError):
                await self.load(name)  # it may have been deleted since
        if len(packed) > LARGEST_BYTES:
            log.error("not storing %s, which is over %d KiB", self._name(name), LARGEST_BYTES // 1024)
        elif name not in self.unreadable:
            body = {
                "metadata": {"name": self._name(name), "labels": self._labels},
                "data": {"version": self._version},
                "binaryData": {"packed": packed},
            }
            status = await self._send("PUT", self._name(name), body)
            return (await self._send("POST", "", body) if status == HTTPStatus.NOT_FOUND else status) is None
        return False

    async def delete(self, name: str) -> None:
        await self._send("DELETE", self._name(name))

    async def _listed(self, only: str | None) -> AsyncIterator[tuple[str, ConfigMap]]:
        selector = {"labelSelector": ",".join(f"{key}={value}" for key, value in self._labels.items())}
        if only is not None:
            selector["fieldSelector"] = f"metadata.name={self._name(only)}"
        async for page in self._client.pages(kinds.CONFIG_MAPS.path(f"{self._namespace}/"), selector):
            for raw in page.items or ():
                found = msgspec.json.decode(raw, type=ConfigMap)
                yield found.metadata.name.removeprefix(self._prefix).removeprefix("-"), found

    def _name(self, name: str) -> str:
        return f"{self._prefix}-{name}" if name else self._prefix

    def _reason_to_leave(self, found: ConfigMap, error: Exception) -> str | None:
        """None if the ConfigMap may be overwritten."""
        version = found.data.get("version", "")
        if version.isdecimal() and version != self._version:
            return f"{error}; upgrade to the release that wrote it"
        if self._is_disposable:
            log.warning("the ConfigMap %s is damaged, and will be replaced: %s", found.metadata.key, error)
            return None
        return f"it is damaged ({error}); delete it, and the scheduler stores again what it still has"

    def _unpack(self, found: ConfigMap) -> T:
        if (version := found.data.get("version")) != self._version:
            raise ValueError(f"its format is version {version}, and this release reads {self._version}")
        packed = found.binary_data.get("packed", b"")
        unpacked = zlib.decompressobj().decompress(packed, _LARGEST_UNPACKED_BYTES)
        return msgspec.msgpack.decode(unpacked, type=self._model)

    async def _send(self, method: str, name: str, body: object = None) -> int | None:
        """Returns the status of a refusal."""
        path = kinds.CONFIG_MAPS.path(f"{self._namespace}/{name}")
        note = partial(FAILURES.note, _LANE, self._namespace)
        try:
            await retry(
                partial(self._client.request, method, path, body),
                when=lambda error: error.transient or is_from_admission(error),
                on_failure=note,
            )
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                note(
                    ApiError(error.status, f"{self._prefix} is not stored: {error.advice(kinds.CONFIG_MAPS)}")
                )
            return error.status
        FAILURES.clear(_LANE, self._namespace)
        return None
