"""Where a pod's volumes let it run, and the binding of its claims.

Each claim must have, or be able to get, a volume that the node can reach and that no other pod holds alone.
"""

from collections.abc import Iterable, Sequence

from green_scheduler.core.framework.cycle_state import NODE_CHANGED, ClusterEvent, CycleState, Member
from green_scheduler.core.framework.plugin import Filter, PreBind, PreBindError, PreBindWait, Reserve, Veto
from green_scheduler.core.model.decisions import PrepareVolumes, ReserveVolume, SelectNode
from green_scheduler.core.model.node import Mask
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import Pending
from green_scheduler.core.model.selectors import NODE_NAME, NodeTerms, Requirement, equal_to, matches
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.volumes import ClaimUse, ExclusiveDisk, VolumeClaim
from green_scheduler.core.plugins.exclusive import Exclusive
from green_scheduler.core.plugins.volumes.storage import (
    STORAGE_CHANGED,
    AvailableVolumes,
    ClaimPlan,
    Storage,
    claim_changed,
    volume_changed,
)

_BIND_SECONDS = 600
_TIMED_OUT = Pending.VOLUMES_TIMED_OUT(_BIND_SECONDS)


def storage_waits(pod: Pod) -> tuple[ClusterEvent, ...]:
    return (STORAGE_CHANGED, *(claim_changed(use.key) for use in pod.claims))


class VolumeBinding(Filter, Reserve, PreBind):
    is_lasting = True  # but for the volumes that assumed pods have reserved, which last only a moment
    gives_every_reason = True

    def setup(self) -> None:
        self._storage = self.framework.get(Storage)
        self._plans: dict[Pod, list[ClaimPlan]] = {}

    def vetoes(self, state: CycleState, pod: Pod, settings: Settings) -> Iterable[Veto]:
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
        for claim, nodes in (*to_provision, *self._available(claims).unserved()):
            no_volume |= nodes & ~no_space & ~storage.provisionable(claim)
            no_space |= nodes & ~no_volume & ~storage.has_capacity(claim)
        yield Veto(no_volume, "node(s) didn't find available persistent volumes to bind", waits)
        yield Veto(no_space, "node(s) did not have enough free storage", waits)

    def reserve(self, state: CycleState, member: Member, row: int) -> None:
        """Picks a volume for each unbound claim, or leaves it to be provisioned on the node."""
        if not member.pod.claims or (node := self.cluster.nodes[row]) is None:
            return
        if unbound := [claim for claim in self._storage.claims_of(member.pod) if not claim.bound]:
            picked = self._available(unbound).pick(node.labels)
            plans = [ClaimPlan(each.key, picked.get(each.key), node.name) for each in unbound]
            self._plans[member.pod] = plans
            self._storage.count_plans(plans, 1)

    def unreserve(self, pod: Pod) -> None:
        if plans := self._plans.pop(pod, None):
            self._storage.count_plans(plans, -1)
            if pod.bound:  # A claim may have got another volume than the reserved one, which is now free.
                self.framework.announce([STORAGE_CHANGED])

    def pre_bind(self, pods: Sequence[Pod]) -> Iterable[PreBindWait]:
        """Asks the volume controller to bind the claims as planned, and waits until it has."""
        firsts: dict[str, _ClaimBinding] = {}  # by claim, since members of a gang may share one
        for pod in filter(self._plans.__contains__, pods):
            bindings = [_ClaimBinding(self._storage, plan) for plan in self._plans[pod]]
            new = [each for each in bindings if firsts.setdefault(each.claim.key, each) is each]
            if writes := tuple(filter(None, (each.write() for each in new))):
                self.framework.decide(PrepareVolumes(pod.snapshot(), writes))
            for each in bindings:
                events = [NODE_CHANGED, claim_changed(each.claim.key)]
                events += [volume_changed(each.volume.name)] if each.volume else []
                yield PreBindWait(each.is_done, events, _BIND_SECONDS, _TIMED_OUT)

    def _available(self, claims: list[VolumeClaim]) -> AvailableVolumes:
        open_claims = (claim for claim in claims if not self._storage.selected_node(claim))
        return AvailableVolumes(self._storage, open_claims)

    def _problem(self, pod: Pod) -> str | None:
        """Why the pod can run nowhere at all."""
        if unusable := next(filter(None, (self._unusable(pod, use) for use in pod.claims)), None):
            return unusable
        claims = self._storage.claims_of(pod)
        if not all(claim.bound or self._storage.waits_for_pod(claim) for claim in claims):
            return "pod has unbound immediate PersistentVolumeClaims"
        for claim in claims:
            if claim.bound and claim.volume not in self._storage.volumes:
                return f'persistentvolume "{claim.volume}" not found'
        return None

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

    def pod_left(self, pod: Pod, row: int) -> Iterable[ClusterEvent]:
        return (STORAGE_CHANGED,) if pod.claims else ()


class _ClaimBinding:
    """One claim on its way to being bound. It keeps the claim and the volume as they were when planned."""

    def __init__(self, storage: Storage, plan: ClaimPlan) -> None:
        self._storage = storage
        self._node = plan.node
        self.claim = storage.claims[plan.claim]
        self.volume = storage.volumes[plan.volume] if plan.volume else None

    def write(self) -> ReserveVolume | SelectNode | None:
        """None if an earlier write already says the same."""
        if self.volume:
            return None if self.volume.claim_uid else ReserveVolume(self.volume, self.claim)
        return None if self.claim.selected_node else SelectNode(self.claim, self._node)

    def is_done(self) -> bool:
        storage, cluster, key = self._storage, self._storage.cluster, self.claim.key
        claim, row = storage.claims.get(key), cluster.present_row(self._node)
        if row is None or (node := cluster.nodes[row]) is None:
            raise PreBindError(Pending.NODE_DELETED(self._node))
        if claim is None or claim.uid != self.claim.uid:
            raise PreBindError(Pending.CLAIM_DELETED(key))
        if claim.bound:
            volume = storage.volumes.get(claim.volume)
            if volume and not any(matches(term, node.labels) for term in volume.nodes):
                raise PreBindError(Pending.VOLUME_OUT_OF_REACH(key, volume.name, node.name))
            return volume is not None
        # A new version of an object either shows our write, or someone has undone it.
        if self.volume:
            volume = storage.volumes.get(self.volume.name)
            if volume is None or (volume.version != self.volume.version and volume.claim_key != key):
                raise PreBindError(Pending.VOLUME_TAKEN(self.volume.name, key))
        elif claim.version != self.claim.version and claim.selected_node != node.name:
            raise PreBindError(Pending.NOT_PROVISIONED(node.name, key))
        return False


class InlineDisks(Exclusive[ExclusiveDisk]):
    reason = "node(s) had no available disk"

    def held_by(self, pod: Pod) -> Iterable[ExclusiveDisk]:
        return pod.shape.exclusive_disks

    def rivals_of(self, pod: Pod) -> Iterable[ExclusiveDisk]:
        for disk in pod.shape.exclusive_disks:
            yield disk._replace(read_only=False)
            if not disk.read_only:
                yield disk._replace(read_only=True)


class SinglePodClaims(Exclusive[str]):
    reason = (
        "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
        "already in-use by another pod"
    )

    def setup(self) -> None:
        super().setup()
        self._storage = self.framework.get(Storage)

    def held_by(self, pod: Pod) -> Iterable[str]:
        return [use.key for use in pod.claims]

    def rivals_of(self, pod: Pod) -> Iterable[str]:
        return [
            claim.key for claim in self._storage.claims_of(pod) if "ReadWriteOncePod" in claim.wants.modes
        ]

    def reach(self, holding: Mask) -> Mask:
        return self.cluster.present


# Each label, and the one that a node may have in its place.
_SUCCESSORS = {
    "topology.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region": "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}
_IN_NO_ZONE = tuple(Requirement(key, "DoesNotExist") for key in _SUCCESSORS)


class VolumeZone(Filter):
    """A volume's zone and region labels must match its node's."""

    is_lasting = True

    def setup(self) -> None:
        self._storage = self.framework.get(Storage)

    def vetoes(self, state: CycleState, pod: Pod, settings: Settings) -> Iterable[Veto]:
        for claim in self._storage.claims_of(pod):
            volume = self._storage.volumes.get(claim.volume)
            for key, value in volume.labels.items() if volume else ():
                if key in _SUCCESSORS and all(zones := tuple(zone.strip() for zone in value.split("__"))):
                    elsewhere = ~self.cluster.matching_any(_nodes_in(key, zones))
                    yield Veto(elsewhere, "node(s) had no available volume zone", storage_waits(pod))


def _nodes_in(key: str, zones: tuple[str, ...]) -> NodeTerms:
    by_successor = (Requirement(key, "DoesNotExist"), Requirement(_SUCCESSORS[key], "In", zones))
    return (Requirement(key, "In", zones),), by_successor, _IN_NO_ZONE
