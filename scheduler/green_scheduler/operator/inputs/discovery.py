"""Asks the API server where a kind lives."""

import contextlib

import msgspec

from green_api.kube.client import ApiError, Client
from green_api.kube.kinds import Kind


class Served(msgspec.Struct):
    name: str
    kind: str
    namespaced: bool


class _Discovery(msgspec.Struct):
    resources: list[Served] = []


class _Version(msgspec.Struct, rename="camel"):
    group_version: str


class _Group(msgspec.Struct):
    versions: list[_Version]  # the preferred one first


async def served(client: Client, api_version: str) -> list[Served]:
    answer = await client.request("GET", Kind(api_version, "").root)
    return msgspec.json.decode(answer, type=_Discovery).resources


async def scalable_kind(client: Client, name: str) -> Kind | None:
    """For `Kind.group`, if it is served in namespaces and has a scale subresource."""
    kind, _, group = name.partition(".")
    with contextlib.suppress(ApiError, msgspec.DecodeError):
        versions = [_Version("v1")]
        if group:
            answer = await client.request("GET", f"/apis/{group}")
            versions = msgspec.json.decode(answer, type=_Group).versions
        for version in versions:
            resources = {each.name: each for each in await served(client, version.group_version)}
            for each in resources.values():
                if each.kind == kind and each.namespaced and f"{each.name}/scale" in resources:
                    return Kind(version.group_version, each.name)
    return None
