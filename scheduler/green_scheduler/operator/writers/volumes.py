"""The writes that ask the volume controller, or a provisioner, to bind a claim."""

from green_api.kube import kinds
from green_api.kube.client import MERGE_PATCH, Client
from green_scheduler.core.model.decisions import ReserveVolume, SelectNode
from green_scheduler.core.model.volumes import SELECTED_NODE


async def prepare(client: Client, write: ReserveVolume | SelectNode, query: str = "") -> None:
    """Conflicts if the object has changed since the decision."""
    claim = write.claim
    if isinstance(write, SelectNode):
        metadata = {"resourceVersion": claim.version, "annotations": {SELECTED_NODE: write.node}}
        path = kinds.CLAIMS.path(claim.key)
        await client.request("PATCH", path + query, {"metadata": metadata}, content_type=MERGE_PATCH)
        return
    namespace, _, name = claim.key.partition("/")
    reference = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": name}
    # The controller may undo a binding that carries this mark, but never one that a person made.
    marks = {} if write.volume.claim_key else {"pv.kubernetes.io/bound-by-controller": "yes"}
    patch = {
        "metadata": {"resourceVersion": write.volume.version, "annotations": marks},
        "spec": {"claimRef": reference | {"uid": claim.uid}},
    }
    await client.request(
        "PATCH", kinds.VOLUMES.path(write.volume.name) + query, patch, content_type=MERGE_PATCH
    )
