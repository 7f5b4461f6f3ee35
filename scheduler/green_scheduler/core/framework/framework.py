"""All the hard rules together."""

from collections.abc import Iterable, Iterator

from green_scheduler.core.cache.pod_counts import PodCountIndex
from green_scheduler.core.filters.saved_room import SavedRoom
from green_scheduler.core.filters.turn import Turn
from green_scheduler.core.framework.filtering import Filter, FilterResult
from green_scheduler.core.model.cluster_event import ClusterEvent
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.plugins.architecture import Architecture
from green_scheduler.core.plugins.declared_features import DeclaredFeatures
from green_scheduler.core.plugins.host_ports import HostPorts
from green_scheduler.core.plugins.node_affinity import NamedNodes, NodeAffinity
from green_scheduler.core.plugins.node_resources import Resources
from green_scheduler.core.plugins.pod_affinity import PodAffinity
from green_scheduler.core.plugins.taints import Cordon, Taints
from green_scheduler.core.plugins.topology_spread import TopologySpread
from green_scheduler.core.plugins.volumes.binding import VolumeBinding
from green_scheduler.core.plugins.volumes.limits import Attachments, VolumeLimits
from green_scheduler.core.plugins.volumes.restrictions import InlineDisks, SinglePodClaims, VolumeZone
from green_scheduler.core.plugins.volumes.storage import Storage


class Filters:
    def __init__(self, pod_counts: PodCountIndex, storage: Storage, attachments: Attachments) -> None:
        self._cluster = cluster = pod_counts.cluster
        self.taints = taints = Taints(cluster)
        self.resources = Resources(cluster)
        self.volumes = VolumeBinding(storage)
        self._limits = VolumeLimits(attachments)
        self.spread = TopologySpread(pod_counts, taints)
        self.affinity = PodAffinity(pod_counts)
        self.saved_room = SavedRoom(self.resources)
        self.turn = Turn(cluster)
        of_nodes = [  # which judge a node by itself, whatever pods it holds
            NamedNodes(cluster),
            Cordon(cluster),
            taints,
            NodeAffinity(cluster),
            Architecture(cluster),
            DeclaredFeatures(cluster),
        ]
        of_volumes = [self.volumes, VolumeZone(storage)]
        self.lasting_rules = [*of_nodes, *of_volumes]  # which hold whatever other pods come and go
        # In kube-scheduler's order, so that each node is counted under the same reason.
        self._rules: list[Filter] = [
            *of_nodes,
            HostPorts(cluster),
            self.resources,
            InlineDisks(cluster),
            SinglePodClaims(cluster, storage),
            self._limits,
            *of_volumes,
            self.spread,
            self.affinity,
            self.saved_room,
            self.turn,
        ]
        of_room = self.resources, self.saved_room, self.turn
        self.apart_from_room = [rule for rule in self._rules if rule not in of_room]

    def check(self, pod: Pod, settings: Settings, only: Iterable[Filter] | None = None) -> FilterResult:
        rules = self._rules if only is None else only
        return FilterResult(
            self._cluster.present, [(rule, veto) for rule in rules for veto in rule.vetoes(pod, settings)]
        )

    def eased_by_company(self, pod: Pod) -> list[Filter]:
        """The rules that another pod's presence can help this one to pass."""
        shape = pod.shape
        uses = {
            self._limits: pod.claims or shape.attachables,
            self.spread: shape.hard_spreads,
            self.affinity: shape.affinity,
        }
        return [rule for rule, used in uses.items() if used]

    def freed(self, pod: Pod, row: int) -> Iterator[ClusterEvent]:
        yield left_row(row)
        for rule in self._rules:
            yield from rule.freed(pod, row)

    def joined(self, pod: Pod) -> Iterator[ClusterEvent]:
        for rule in self._rules:
            yield from rule.joined(pod)


def left_row(row: int) -> ClusterEvent:
    return ClusterEvent(("row", row))
