"""Reads the pods that a query means."""

from http import HTTPStatus

import msgspec

from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.objects.pod import Pod
from kubectl_green.release.query import Query


async def select(client: Client, namespace: str, query: Query) -> list[Pod]:
    """In every namespace if it is empty. One wrong name stops it all."""
    if not query.names:
        params = {"fieldSelector": "spec.nodeName=", "labelSelector": query.selector}
        pages = client.pages(kinds.PODS.path(f"{namespace}/"), params)
        return [msgspec.json.decode(raw, type=Pod) async for page in pages for raw in page.items or ()]
    found = {name: await find(client, f"{namespace}/{name}") for name in query.names}
    if missing := [name for name, pod in found.items() if pod is None]:
        raise SetupError(f"the namespace {namespace} has no pod {', '.join(missing)}; nothing was released")
    return list(filter(None, found.values()))


async def find(client: Client, key: str) -> Pod | None:
    try:
        return msgspec.json.decode(await client.get(kinds.PODS, key), type=Pod)
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return None
        raise
