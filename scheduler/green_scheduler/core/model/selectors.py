"""Label and node selectors, and the affinity terms and spread constraints that are built from them.

All are hashable values, so that what they match can be cached.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from green_api.objects import meta
from green_api.objects import pod as api
from green_api.objects.node import NodeSelector, NodeSelectorTerm
from green_api.resources import common

# No label can have this name, so `matchFields` shares the label columns.
NODE_NAME = " name"

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def admits(self, value: str | None) -> bool:
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                have, bound = _integer(value), _integer(self.values[0])
                if have is not None and bound is not None:
                    return have > bound if self.operator == "Gt" else have < bound
        return False


def _integer(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


# All of a selector's requirements must hold, and any one of a node selector's terms.
Selector = tuple[Requirement, ...]
NodeTerms = tuple[Selector, ...]

NOTHING: Selector = (Requirement("", "In"),)
ANYWHERE: NodeTerms = ((),)


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.admits(labels.get(requirement.key)) for requirement in selector)


def equal_to(labels: Mapping[str, str]) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def label_selector(selector: meta.LabelSelector | common.LabelSelector | None) -> Selector:
    """An absent selector matches nothing, and an empty one everything."""
    if selector is None:
        return NOTHING
    return equal_to(selector.match_labels) + _requirements(selector.match_expressions)


def node_term(term: NodeSelectorTerm) -> Selector:
    """Unlike a label selector, an empty term matches nothing."""
    by_name = tuple(Requirement(NODE_NAME, field.operator, field.values) for field in term.match_fields)
    return (_requirements(term.match_expressions) + by_name) or NOTHING


def node_terms(selector: NodeSelector | None) -> NodeTerms:
    return ANYWHERE if selector is None else tuple(map(node_term, selector.node_selector_terms or ()))


def _requirements(expressions: Iterable[meta.Expression | common.Expression]) -> Selector:
    return tuple(Requirement(each.key, each.operator, each.values) for each in expressions)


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
    weighted = affinity.preferred if affinity else ()
    return tuple((_term(each.pod_affinity_term, namespace), sign * each.weight) for each in weighted)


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
