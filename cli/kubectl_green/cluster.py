"""Reads the cluster with the user's own rights, and says in one line why it cannot."""

import contextlib
import re
import shlex
import time
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Generic, NamedTuple, TypeVar

import msgspec
from pydantic import BaseModel

from green_api import names
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import PAGE_SIZE, ApiError, Client
from green_api.kube.kinds import Kind

T = TypeVar("T")

MAX_LISTED = 5000
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")


class UnavailableError(SetupError):
    """The cluster answers, but this part of it is forbidden or not installed."""


class ForbiddenError(UnavailableError):
    """The user lacks a right."""


class Unseen(dict[str, str]):
    """Why each part of an answer is missing, for a command that shows the rest all the same."""

    async def read(self, part: str, reading: Awaitable[T]) -> T | None:
        """Returns the reading's result. If it is unavailable, notes why under `part` and returns None."""
        try:
            return await reading
        except UnavailableError as error:
            self[part] = str(error)
            return None


class Listed(NamedTuple, Generic[T]):
    items: list[T]
    is_cut: bool  # There were more than the limit.


@dataclass(frozen=True)
class Cluster:
    """The cluster as the user sees it. Every failure is raised as a SetupError that says what to do."""

    client: Client
    scheduler_namespace: str = names.NAMESPACE
    scheduler_name: str = names.SCHEDULER_NAME
    flags: str = ""  # `Target.flags`, which a suggested command needs to reach this installation.

    @property
    def kubectl(self) -> str:
        """The start of a suggested kubectl command. kubectl takes only the flags that choose the cluster."""
        words = shlex.split(self.flags)
        pairs = zip(words[::2], words[1::2], strict=True)
        chosen = (word for pair in pairs if pair[0] in ("--kubeconfig", "--context") for word in pair)
        return shlex.join(["kubectl", *chosen])

    def namespace(self, given: str | None) -> str:
        return given or self.client.credentials.namespace

    async def widest_scope(self) -> str | None:
        """Returns None, for all namespaces, or the context's if the user may not list pods in all."""
        try:
            with explained("list", kinds.PODS, None):
                await self.client.request("GET", kinds.PODS.path(), params={"limit": "1"})
        except ForbiddenError:
            return self.namespace(None)
        return None

    async def now(self) -> float:
        """Returns the time by the API server's clock, since a laptop's may be minutes off."""
        try:
            async with self.client.open("GET", "/version") as response:
                stamp = response.headers.get("Date")
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise _unreachable(error) from None
            stamp = None
        return parsedate_to_datetime(stamp).timestamp() if stamp else time.time()

    async def served(self, api_version: str) -> set[str]:
        """Returns the plural names of the resources in an API group. Any user may ask for these."""
        group = Kind(api_version, "")
        with explained("discover", group, None), unless_missing():
            found = msgspec.json.decode(await self.client.request("GET", group.root))
            return {each["name"] for each in found["resources"]}
        return set()

    async def get(self, kind: Kind, model: type[T], name: str, namespace: str | None = None) -> T | None:
        """Returns None if there is no such object."""
        with explained("get", kind, namespace), unless_missing():
            return _decode(kind, model, await self.client.get(kind, f"{_scope(namespace)}{_checked(name)}"))
        return None

    async def list(
        self,
        kind: Kind,
        model: type[T],
        namespace: str | None = None,
        *,
        labels: str = "",
        fields: str = "",
        most: int = MAX_LISTED,
    ) -> Listed[T]:
        items: list[T] = []
        selectors = {"labelSelector": labels, "fieldSelector": fields}
        with explained("list", kind, namespace):
            async for page in self.client.pages(
                kind.path(_scope(namespace)), selectors, min(most + 1, PAGE_SIZE)
            ):
                items += (_decode(kind, model, bytes(raw)) for raw in page.items or ())
                if len(items) > most:
                    break
        return Listed(items[:most], len(items) > most)


@contextlib.contextmanager
def explained(verb: str, kind: Kind, namespace: str | None) -> Iterator[None]:
    """Turns an ApiError into one line for the user, such as "you may not list pods in shop"."""
    try:
        yield
    except ApiError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            where = f"in {namespace}" if namespace else "across the cluster"
            raise ForbiddenError(f"you may not {verb} {kind.plural} {where}") from None
        if error.status == HTTPStatus.NOT_FOUND:
            raise UnavailableError(f"the CRD {kind} is not installed") from None
        if error.status == HTTPStatus.BAD_REQUEST:
            raise SetupError(f"cannot {verb} {kind.plural}: {error}") from None
        raise _unreachable(error) from None


@contextlib.contextmanager
def unless_missing() -> Iterator[None]:
    """Leaves the block quietly if the API server answers 404."""
    try:
        yield
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise


def _unreachable(error: ApiError) -> SetupError:
    if error.status == HTTPStatus.UNAUTHORIZED:
        return SetupError("the API server refuses your credentials; log in again, or check --context")
    return SetupError(f"cannot reach the cluster: {error}; check your network, --context and --kubeconfig")


def _scope(namespace: str | None) -> str:
    return f"{_checked(namespace)}/" if namespace else ""


def _checked(name: str) -> str:
    """Refuses a name that is not valid in Kubernetes, since it becomes part of a URL."""
    if not _NAME.fullmatch(name):
        raise SetupError(f"{name!r} is not a Kubernetes name, which has only a-z, 0-9, '-' and '.'")
    return name


def _decode(kind: Kind, model: type[T], raw: bytes) -> T:
    try:
        if issubclass(model, BaseModel):
            return model.model_validate_json(raw)
        return msgspec.json.decode(raw, type=model)
    except ValueError:
        raise UnavailableError(
            f"this release cannot read the cluster's {kind}; upgrade kubectl-green"
        ) from None
