"""Chooses the zone to which our AdmissionCheck sends the pods of another scheduler.

The check adds the zone's labels to the pods' nodeSelector, which is a hard rule for as long as the run lasts.
So it steers only where that cannot keep a pod from running: all the pods must fit in the zone now, and
nothing else may have a say in where they go.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from green_api.objects.kueue import KueueWorkload, ResourceFlavor
from green_scheduler.core.controllers.deferral.controller import DeferralController
from green_scheduler.core.controllers.deferral.kueue.routes import Routes
from green_scheduler.core.framework.kueue_index import KueueIndex
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model.deferral import DeferralRequest, PodSet
from green_scheduler.core.model.node import Floats, Mask
from green_scheduler.core.model.selectors import equal_to

# The room of a steered run counts as taken for between one and two times this long, until its pods have it.
_PROMISE_SECONDS = 30.0
# A hard rule is not worth a smaller saving than this, against the mean of the nodes that suit the pods.
_MIN_SAVING = 0.01

_Room = dict[str, Floats]  # by resource, and then by row


class Steered(NamedTuple):
    zone: str
    labels: dict[str, str]
    grams_per_kwh: float


class Steering(Plugin):
    def setup(self) -> None:
        get = self.framework.get
        self._index, self._sites, self._routes = get(KueueIndex), get(DeferralController).sites, get(Routes)
        self._promised: list[_Room] = [{}, {}]  # in this period, and in the last
        self._period = 0

    def for_planner(self, workload: KueueWorkload, request: DeferralRequest) -> DeferralRequest:
        """The request as its pods will be once admitted. The planner may choose a zone only if we can."""
        pod_sets, will_steer = [], self._may_steer(workload, request)
        for each in request.pod_sets:
            groups = self._routes.flavors(workload, each.shape)
            is_ours = (each.is_ours or will_steer) and all(map(self._leave_zone_open, groups))
            pod_sets.append(
                each._replace(shape=self._routes.with_flavors(each.shape, groups), is_ours=is_ours)
            )
        return request._replace(pod_sets=tuple(pod_sets))

    def choose(
        self, workload: KueueWorkload, request: DeferralRequest, seconds: float, now: float
    ) -> Steered | None:
        """The cleanest zone with room for a KueueWorkload that holds quota. The room is then promised."""
        if all(each.is_ours for each in request.pod_sets) or not self._may_steer(workload, request):
            return None
        pod_sets = sorted(self._as_assigned(workload, request), key=PodSet.size, reverse=True)
        suitable = [self._sites.suitable_nodes(each) for each in pod_sets]
        zones, draw = self.energy.zones, self.energy.curves.draw(pod_sets[0].settings.workload_type)
        nodes = {name: part for name, every in zones.nodes().items() if (part := every & suitable[0]).any()}
        means = {name: series.mean(now, seconds) for name, series in zones.comparable(nodes, now).items()}
        grams = {name: mean for name, mean in means.items() if mean is not None}
        costs = {name: draw.per_cpu[nodes[name]] * zones.pue(name) * mean for name, mean in grams.items()}
        usual = np.concatenate(list(costs.values())).mean() if costs else 0.0
        self._forget_promises(now)
        for name in sorted(costs, key=lambda name: costs[name].mean()):
            if costs[name].mean() >= usual * (1 - _MIN_SAVING):
                break
            labels = self._labels_of(name, np.any(suitable, axis=0))
            if labels and self._promise(pod_sets, [each & zones.nodes()[name] for each in suitable]):
                return Steered(name, labels, grams[name])
        return None

    def _may_steer(self, workload: KueueWorkload, request: DeferralRequest) -> bool:
        """Another check may choose nodes itself, as an autoscaler's does. So ours must be the only one."""
        if workload.is_worker_copy or not self._index.has_only_our_checks(workload):
            return False
        if any(each.template.spec.resource_claims for each in workload.spec.pod_sets):
            return False
        for each in request.pod_sets:
            shape, settings = each.shape, each.settings
            has_own_rules = shape.affinity or shape.anti_affinity or shape.hard_spreads or shape.host_ports
            is_left_alone = settings.observe or settings.latency_sensitive or settings.complaints
            flavors = (flavor for group in self._routes.flavors(workload, shape) for flavor in group)
            is_placed_by_kueue = any(flavor.spec.topology_name for flavor in flavors)
            if has_own_rules or is_left_alone or is_placed_by_kueue or not shape.runs_to_completion:
                return False
        return True

    def _leave_zone_open(self, flavors: Sequence[ResourceFlavor]) -> bool:
        """Whether Kueue's choice among these flavors does not narrow the choice of zones."""
        zones = self.energy.zones.nodes().values()
        nodes = (self.cluster.matching(equal_to(each.spec.node_labels)) for each in flavors)
        reached = {tuple(bool((zone & each).any()) for zone in zones) for each in nodes}
        return len(set(filter(any, reached))) <= 1

    def _as_assigned(self, workload: KueueWorkload, request: DeferralRequest) -> list[PodSet]:
        """The pod sets with the flavors that Kueue has given the KueueWorkload."""
        admission, pod_sets = workload.status.admission, []
        given = {
            name
            for each in (admission.pod_set_assignments if admission else ())
            for name in each.flavors.values()
        }
        for each in request.pod_sets:
            groups = self._routes.flavors(workload, each.shape)
            # If its pod sets got several flavors of one group, each is held to all of them, which is safe.
            assigned = [[flavor] for group in groups for flavor in group if flavor.metadata.name in given]
            pod_sets.append(each._replace(shape=self._routes.with_flavors(each.shape, assigned)))
        return pod_sets

    def _labels_of(self, zone: str, suitable: Mask) -> dict[str, str] | None:
        """The labels that keep pods within the zone, if there are such."""
        zones = self.energy.zones
        if (selector := zones.by_name[zone].spec.node_selector) is None:
            return None
        labelled = self.cluster.matching(equal_to(selector.match_labels)) & suitable
        return None if (labelled & ~zones.nodes()[zone]).any() else dict(selector.match_labels)

    def _promise(self, pod_sets: Sequence[PodSet], nodes: Sequence[Mask]) -> bool:
        """Seats the pods on these nodes, the largest first. If all fit, their room counts as taken."""
        taken: _Room = {}
        for pod_set, mask in zip(pod_sets, nodes, strict=True):
            wants = pod_set.shape.requests
            if not mask.any():
                return False
            free = {name: self.cache.capacity.free(name) - self._taken(name, taken) for name in wants}
            seats = np.min([free[name] // wants[name] for name in wants], axis=0).clip(0) * mask
            if seats.sum() < pod_set.pods:
                return False
            seated = np.diff(np.minimum(seats.cumsum(), pod_set.pods), prepend=0)
            taken |= {name: taken.get(name, 0) + seated * amount for name, amount in wants.items()}
        self._promised[0] |= {name: self._promised[0].get(name, 0) + each for name, each in taken.items()}
        return True

    def _taken(self, resource: str, also: _Room) -> Floats:
        nothing = np.zeros(self.cluster.table.size)
        return sum((each.get(resource, nothing) for each in (*self._promised, also)), nothing)

    def _forget_promises(self, now: float) -> None:
        period, size = int(now // _PROMISE_SECONDS), self.cluster.table.size
        if period != self._period:
            self._promised = [{}, self._promised[0] if period == self._period + 1 else {}]
            self._period = period
        for room in self._promised:  # The table of nodes may have grown.
            room |= {name: np.pad(each, (0, size - len(each))) for name, each in room.items()}
