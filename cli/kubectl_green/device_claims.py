"""What `explain` says about a pod's ResourceClaims. It reads them as the API server has them now."""

from green_api.kube import kinds
from green_api.objects.devices import ResourceClaim
from green_api.objects.pod import Pod
from green_scheduler.core.model.devices import device_claims_of
from kubectl_green.cluster import Cluster, UnavailableError
from kubectl_green.formatting import counted, sentence


async def describe_devices(cluster: Cluster, pod: Pod) -> str | None:
    """A sentence on each of the pod's claims. Those of a pod that has ended are freed, so say nothing."""
    if pod.status.phase in ("Succeeded", "Failed"):
        return None
    lines = []
    for use in device_claims_of(pod):
        namespace, _, name = (use.key or use.template).partition("/")
        if not use.key:
            lines.append(f"No ResourceClaim has been made from the template {name} yet.")
            continue
        try:
            claim = await cluster.get(kinds.RESOURCE_CLAIMS, ResourceClaim, name, namespace)
        except UnavailableError as error:
            return sentence(error)
        lines.append(f"The ResourceClaim {name} {_state_of(claim, pod)}.")
    return " ".join(lines) or None


def _state_of(claim: ResourceClaim | None, pod: Pod) -> str:
    if claim is None:
        return "does not exist"
    if not (allocation := claim.status.allocation):
        return "is being deleted" if claim.metadata.deletion_timestamp else "is not allocated"
    devices = (
        f"{each.request}: {each.driver}/{each.pool}/{each.device}{' (admin access)' * each.admin_access}"
        for each in allocation.devices.results
    )
    others = sum(each.uid != pod.metadata.uid for each in claim.status.reserved_for)
    return (
        f"has {', '.join(devices) or 'no device'}"
        + f", shared with {counted(others, 'other pod')}" * bool(others)
    )
