"""Finds at the start what would otherwise fail later, and says in one line what to do about it."""

import contextlib
from collections.abc import Iterator

import msgspec

from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import HOW_TO_GRANT, ApiError, Client
from green_api.kube.kinds import Kind

_REVIEWS = Kind("authorization.k8s.io/v1", "selfsubjectaccessreviews")

# A missing permission to list shows by itself, at the first list.
NEEDED = (
    ("watch", kinds.NODES, ""),
    ("watch", kinds.PODS, ""),
    ("get", kinds.PODS, ""),
    ("patch", kinds.PODS, ""),
    ("delete", kinds.PODS, ""),
    ("patch", kinds.CLAIMS, ""),
    ("patch", kinds.VOLUMES, ""),
    ("create", kinds.PODS, "binding"),
    ("patch", kinds.PODS, "status"),
    ("create", kinds.EVENTS, ""),
    ("create", kinds.POD_CARBONS, ""),
    ("patch", kinds.POD_CARBONS, ""),
    ("delete", kinds.POD_CARBONS, ""),
    *(
        need
        for kind in (kinds.CARBON_POLICIES, kinds.GRID_ZONES, kinds.POWER_PROFILES)
        for need in (("watch", kind, ""), ("patch", kind, "status"))
    ),
)


@contextlib.contextmanager
def _explained(kind: Kind) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        raise SetupError(error.advice(kind)) from None


async def check(client: Client) -> None:
    with _explained(kinds.POD_CARBONS):
        await client.request("GET", kinds.POD_CARBONS.path(), params={"limit": "1"})
    for verb, kind, subresource in NEEDED:
        asked = {"verb": verb, "group": kind.group, "resource": kind.plural, "subresource": subresource}
        with _explained(_REVIEWS):
            review = await client.create(_REVIEWS, "", {"spec": {"resourceAttributes": asked}})
        if not msgspec.json.decode(review)["status"]["allowed"]:
            what = f"{kind}/{subresource}".rstrip("/")
            raise SetupError(f"no permission to {verb} {what}; {HOW_TO_GRANT}")
