"""Makes a probe's own ResourceClaims, as the claim controller would, and sees how they are allocated."""

import msgspec

from e2e.device_steps import API_VERSION
from green_api.kube import kinds
from green_api.kube.watch import Watch
from green_api.objects.meta import Metadata
from green_sim.sandbox.manifests import manifest

from .stage import key_of


class _Claim(msgspec.Struct):
    metadata: Metadata
    status: dict = {}


class OwnClaims:
    def __init__(self, client, stage, on_news):
        self.watch = Watch(client, kinds.RESOURCE_CLAIMS, _Claim, self._seen, self._gone)
        self._client = client
        self._stage = stage
        self._on_news = on_news
        self._first_status = {}  # by the claim's key, when it was first seen allocated
        self._deleted = set()

    def _seen(self, claim):
        if "allocation" in claim.status:
            self._first_status.setdefault(claim.metadata.key, claim.status)

    def _gone(self, key):
        self._deleted.add(key)
        self._on_news()

    async def create(self, pod, specs):
        """Creates the claims of a stored pod. `specs` has them by the names that the pod gives them."""
        metadata, claims, statuses = pod["metadata"], [], []
        owner = {
            "apiVersion": "v1",
            "kind": "Pod",
            "name": metadata["name"],
            "uid": metadata["uid"],
            "controller": True,
        }
        for entry in pod["spec"].get("resourceClaims", ()):
            name, is_generated = claim_name(pod, entry["name"]), "resourceClaimTemplateName" in entry
            spec = specs.get(entry["name"])
            if spec:
                fields = {"namespace": metadata["namespace"], "ownerReferences": [owner] * is_generated}
                claims.append(manifest(API_VERSION, "ResourceClaim", name, fields, spec=spec))
                await self._stage.add(claims[-1])
            if is_generated:  # A status with no claim's name says that the pod needs none.
                statuses.append({"name": entry["name"], "resourceClaimName": name if spec else None})
        if statuses:
            await self._client.patch(
                kinds.PODS, key_of(pod), {"status": {"resourceClaimStatuses": statuses}}, "status"
            )
        return claims

    def are_gone(self, claims):
        """Once they are, the watch has shown every version of them."""
        return self._deleted.issuperset(map(key_of, claims))

    def allocated(self, claims):
        """Returns those that were ever allocated, each with that status."""
        statuses = (self._first_status.pop(key_of(claim), None) for claim in claims)
        return [claim | {"status": status} for claim, status in zip(claims, statuses, strict=True) if status]


def claim_name(pod, name):
    return f"{pod['metadata']['name']}-{name}"
