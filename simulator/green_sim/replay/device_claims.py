"""The simulated cluster's ResourceClaims: our writes to them, and the part of the claim controller."""

from typing import TYPE_CHECKING

from green_api.objects.devices import FINALIZER, ClaimMetadata, Consumer, ResourceClaim
from green_api.objects.meta import OwnerReference
from green_api.objects.pod import Pod, PodResourceClaim
from green_scheduler.core.model.decisions import PrepareDevices
from green_scheduler.core.model.devices import DeviceClaim, device_claims_of
from green_scheduler.core.model.events import BindFailed

if TYPE_CHECKING:
    from green_sim.replay.cluster import SimulatedCluster

_CLAIM = "ResourceClaim"


class DeviceClaims:
    def __init__(self, cluster: "SimulatedCluster") -> None:
        self._cluster = cluster

    def prepare(self, decision: PrepareDevices) -> None:
        pod = decision.pod
        for planned, allocation in decision.writes:
            claim = self._find(planned)
            if claim is None or claim.status.allocation not in (None, allocation):
                self._cluster.engine.apply(
                    BindFailed(pod.key, pod.uid, f"the claim {planned.name} has changed")
                )
                return
            others = tuple(each for each in claim.status.reserved_for if each.uid != pod.uid)
            consumers = (*others, Consumer("pods", pod.name, pod.uid))
            self._write(claim, {"allocation": allocation, "reservedFor": consumers}, (FINALIZER,))

    def release(self, decided: DeviceClaim, uids: tuple[str, ...]) -> None:
        if claim := self._find(decided):
            self._release(claim, uids)

    def pod_changed(self, pod: Pod) -> None:
        if pod.status.phase in ("Succeeded", "Failed"):
            self.pod_ended(pod)
        else:
            self._generate(pod)

    def _generate(self, pod: Pod) -> None:
        """Makes the claims that a pod's templates call for, and names them in its status."""
        metadata, made = pod.metadata, {each.name: each for each in pod.status.resource_claim_statuses}
        for each in pod.spec.resource_claims:
            key = f"{metadata.namespace}/{each.resource_claim_template_name}"
            if each.name not in made and (template := self._cluster.get("ResourceClaimTemplate", key)):
                name, owner = (
                    f"{metadata.name}-{each.name}",
                    OwnerReference("v1", "Pod", metadata.name, metadata.uid, True),
                )
                own = ClaimMetadata(
                    name, "", metadata.namespace, f"{metadata.uid}-{each.name}", owner_references=(owner,)
                )
                self._cluster.put(ResourceClaim(own, template.spec.spec))
                made[each.name] = PodResourceClaim(each.name, name)
        if len(made) > len(pod.status.resource_claim_statuses):
            self._cluster.patch(
                "Pod", metadata.key, {"status": {"resourceClaimStatuses": tuple(made.values())}}
            )

    def pod_ended(self, pod: Pod) -> None:
        """Deletes the pod's own claims, and takes it off the others."""
        for use in device_claims_of(pod):
            if use.template:
                self._cluster.remove(_CLAIM, use.key)
            elif (claim := self._cluster.get(_CLAIM, use.key)) and claim.status.reserved_for:
                self._release(claim, (pod.metadata.uid,))

    def _find(self, decided: DeviceClaim) -> ResourceClaim | None:
        claim: ResourceClaim | None = self._cluster.get(_CLAIM, decided.key)
        return claim if claim and claim.metadata.uid == decided.uid else None

    def _release(self, claim: ResourceClaim, uids: tuple[str, ...]) -> None:
        if rest := tuple(each for each in claim.status.reserved_for if each.uid not in uids):
            self._write(claim, {"reservedFor": rest}, claim.metadata.finalizers)
        else:
            self._write(claim, {"reservedFor": (), "allocation": None}, ())

    def _write(self, claim: ResourceClaim, status: dict[str, object], finalizers: tuple[str, ...]) -> None:
        metadata = {
            "resourceVersion": str(int(claim.metadata.resource_version or 0) + 1),
            "finalizers": finalizers,
        }
        self._cluster.patch(_CLAIM, claim.metadata.key, {"metadata": metadata, "status": status})
