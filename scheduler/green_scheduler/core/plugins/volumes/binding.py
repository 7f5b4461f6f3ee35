"""Each of a pod's claims must have, or be able to get, a volume that its node can reach."""

from collections.abc import Iterable

from green_scheduler.core.framework.filtering import Filter, Veto
from green_scheduler.core.model.cluster_event import ClusterEvent
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.selectors import NODE_NAME, equal_to
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.volumes import ClaimPlan, ClaimUse, VolumeClaim
from green_scheduler.core.plugins.volumes.storage import STORAGE_CHANGED, Storage, claim_changed
from green_scheduler.core.plugins.volumes.supply import Supply, has_capacity, provisionable


def storage_waits(pod: Pod) -> tuple[ClusterEvent, ...]:
    return (STORAGE_CHANGED, *(claim_changed(use.key) for use in pod.claims))


class VolumeBinding(Filter):
    gives_every_reason = True

    def __init__(self, storage: Storage) -> None:
        super().__init__(storage.cluster)
        self._storage = storage

    def vetoes(self, pod: Pod, settings: Settings) -> Iterable[Veto]:
        if not pod.claims:
            return
        cluster, waits = self.cluster, storage_waits(pod)
        if problem := self._problem(pod):
            yield Veto(cluster.present, problem, waits, about_pod=True)
            return
        claims = self._storage.claims_of(pod)
        out_of_reach = cluster.table.mask()
        for claim in claims:
            if claim.bound:
                out_of_reach |= ~cluster.matching_any(self._storage.volumes[claim.volume].nodes)
        yield Veto(out_of_reach, "node(s) didn't match PersistentVolume's node affinity", waits)
        if unbound := [claim for claim in claims if not claim.bound]:
            yield from self._unbound(unbound, waits)

    def _unbound(self, claims: list[VolumeClaim], waits: tuple[ClusterEvent, ...]) -> Iterable[Veto]:
        cluster, storage = self.cluster, self._storage
        no_volume, no_space = cluster.table.mask(), cluster.table.mask()
        to_provision = []
        for claim in claims:
            if node := storage.selected_node(claim):
                no_volume |= ~cluster.matching(equal_to({NODE_NAME: node}))
                to_provision.append((claim, cluster.present))
        # A node is counted under the first claim that fails on it.
        for claim, nodes in (*to_provision, *self._supply(claims).unserved()):
            no_volume |= nodes & ~no_space & ~provisionable(storage, claim)
            no_space |= nodes & ~no_volume & ~has_capacity(storage, claim)
        yield Veto(no_volume, "node(s) didn't find available persistent volumes to bind", waits)
        yield Veto(no_space, "node(s) did not have enough free storage", waits)

    def plan(self, pod: Pod, row: int) -> tuple[ClaimPlan, ...]:
        """How its unbound claims get their volumes on a node that fits."""
        unbound = [claim for claim in self._storage.claims_of(pod) if not claim.bound]
        node = self.cluster.nodes[row]
        picked = self._supply(unbound).pick(node.labels) if unbound and node else {}
        return tuple(ClaimPlan(claim.key, picked.get(claim.key)) for claim in unbound)

    def _supply(self, claims: list[VolumeClaim]) -> Supply:
        return Supply(self._storage, (claim for claim in claims if not self._storage.selected_node(claim)))

    def _problem(self, pod: Pod) -> str | None:
        """Why the pod can run nowhere at all."""
        if unusable := next(filter(None, (self._unusable(pod, use) for use in pod.claims)), None):
            return unusable
        claims = self._storage.claims_of(pod)
        if not all(claim.bound or self._storage.waits_for_pod(claim) for claim in claims):
            return "pod has unbound immediate PersistentVolumeClaims"
        missing = (
            claim.volume for claim in claims if claim.bound and claim.volume not in self._storage.volumes
        )
        return next((f'persistentvolume "{name}" not found' for name in missing), None)

    def _unusable(self, pod: Pod, use: ClaimUse) -> str | None:
        claim = self._storage.claims.get(use.key)
        named = f'persistentvolumeclaim "{use.key.partition("/")[2]}"'
        if claim is None and use.ephemeral:
            return f"waiting for ephemeral volume controller to create the {named}"
        if claim is None:
            return f"{named} not found"
        if claim.lost:
            return f'{named} bound to non-existent persistentvolume "{claim.volume}"'
        if claim.deleting:
            return f"{named} is being deleted"
        if use.ephemeral and claim.owner_uid != pod.uid:
            return f"PVC {claim.key} was not created for pod {pod.key} (pod is not owner)"
        return None

    def freed(self, pod: Pod, row: int) -> Iterable[ClusterEvent]:
        return (STORAGE_CHANGED,) if pod.claims else ()
