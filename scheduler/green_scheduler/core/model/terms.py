"""What a pod says about other pods: affinity terms and spread constraints."""

from collections.abc import Mapping
from typing import NamedTuple

from green_api.objects import pod as api
from green_scheduler.core.model.selectors import Selector, equal_to, label_selector

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
# The first of these that any node has says which rack a node is in.
RACK_LABELS = (
    "green-scheduler.io/rack",
    "topology.kubernetes.io/rack",
    "cloud.google.com/gce-topology-subblock",
    "topology.k8s.aws/network-node-layer-3",
)


class Scope(NamedTuple):
    """The namespaces that are named, and those that are selected."""

    names: tuple[str, ...]
    selector: Selector | None = None


class PodQuery(NamedTuple):
    """The pods that match the selector and lie in all of the scopes."""

    selector: Selector
    scopes: tuple[Scope, ...]
    living: bool = False  # leave out terminating pods
    below_priority: int | None = None

    @property
    def reach(self) -> tuple[str, ...] | None:
        """The namespaces outside which it selects nothing, or None if they cannot be listed."""
        return next((scope.names for scope in self.scopes if scope.selector is None), None)


class Term(NamedTuple):
    pods: PodQuery
    topology: str


class Spread(NamedTuple):
    topology: str
    max_skew: int
    selector: Selector
    own_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    honours_affinity: bool = True
    honours_taints: bool = False

    def pods(self, namespace: str, labels: Mapping[str, str]) -> PodQuery:
        own = equal_to({key: labels[key] for key in self.own_label_keys if key in labels})
        return PodQuery(self.selector + own, (Scope((namespace,)),), living=True)


def required(affinity: api.PodAffinity | None, namespace: str) -> tuple[Term, ...]:
    return tuple(_term(each, namespace) for each in affinity.required) if affinity else ()


def preferred(affinity: api.PodAffinity | None, namespace: str, sign: int) -> tuple[tuple[Term, int], ...]:
    wishes = affinity.preferred if affinity else ()
    return tuple((_term(each.pod_affinity_term, namespace), sign * each.weight) for each in wishes)


def _term(term: api.PodAffinityTerm, namespace: str) -> Term:
    if term.namespace_selector is None:
        scope = Scope(term.namespaces or (namespace,))
    else:
        scope = Scope(term.namespaces, label_selector(term.namespace_selector))
    return Term(PodQuery(label_selector(term.label_selector), (scope,)), term.topology_key)


def spreads(spec: api.PodSpec, when_unsatisfiable: str) -> tuple[Spread, ...]:
    return tuple(
        Spread(
            topology=each.topology_key,
            max_skew=each.max_skew,
            selector=label_selector(each.label_selector),
            own_label_keys=each.match_label_keys,
            min_domains=each.min_domains,
            honours_affinity=each.node_affinity_policy == "Honor",
            honours_taints=each.node_taints_policy == "Honor",
        )
        for each in spec.topology_spread_constraints
        if each.when_unsatisfiable == when_unsatisfiable
    )
