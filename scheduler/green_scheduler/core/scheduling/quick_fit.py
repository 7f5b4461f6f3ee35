"""A quick test of whether a rejected group could fit now, at a small part of the cost of an attempt.

It looks only at node selectors, taints and requests. So it can say yes to a group that another rule still
rejects, but it never says no to one that fits.
"""

from collections.abc import Callable, Collection
from operator import le
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from green_scheduler.core.cache.columns import Column
from green_scheduler.core.framework.framework import Framework
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.selectors import NodeTerms, matches
from green_scheduler.core.model.shape import Toleration

_Constraint = tuple[NodeTerms, tuple[Toleration, ...]]


class SearchScope(NamedTuple):
    """Where a group looks for room. Groups with equal scopes differ only in how much they need."""

    namespace: str
    priority: int
    preempts: bool
    nodes: Column[np.bool_]  # those that its selectors and tolerations allow, kept current
    resources: tuple[str, ...]


class Demand(NamedTuple):
    """Room for so many pods, each of which requests at least these amounts of the scope's resources."""

    amounts: tuple[int, ...]
    pods: int


class QuickFit(Plugin):
    def __init__(self, framework: Framework) -> None:
        super().__init__(framework)
        self._allowed = WeakValueDictionary[frozenset[_Constraint], Column[np.bool_]]()

    def node_changed(self, row: int, node: Node | None) -> None:
        for constraints, column in self._allowed.items():
            column.values[row] = node is not None and any(_allows(each, node) for each in constraints)

    def wanted_by(self, pods: Collection[Pod], needed: int) -> tuple[SearchScope, Demand]:
        """Where a group looks for room, and how much. With `needed` at 0 it passes every test."""
        shapes = dict.fromkeys(pod.shape for pod in pods)
        constraints = frozenset((shape.required_nodes, shape.tolerations) for shape in shapes)
        if (allowed := self._allowed.get(constraints)) is None:
            allowed = self._allowed[constraints] = self.cluster.table.column(np.bool_)
            for shape in shapes:
                tolerated = ~self.cache.taints.untolerated(shape)
                allowed.values |= self.cluster.matching_any(shape.required_nodes) & tolerated
        resources = tuple(sorted(set.intersection(*(set(shape.requests) for shape in shapes))))
        scope = SearchScope(
            namespace=next(iter(pods)).namespace,
            priority=max(shape.priority for shape in shapes),
            preempts=any(shape.preempts for shape in shapes),
            nodes=allowed,
            resources=resources if needed else (),
        )
        amounts = tuple(min(shape.requests[name] for shape in shapes) for name in scope.resources)
        return scope, Demand(amounts, needed)

    def test(self, scope: SearchScope, least: tuple[int, ...]) -> Callable[[Demand], bool] | None:
        """A test of demands of at least these amounts, which holds until the cluster changes.

        Returns None if none of them can pass.
        """
        if not scope.resources:
            return lambda _: True
        # Even a pod that never preempts may take the room that a nominee of lower priority holds.
        has_nominees, capacity = self.framework.reservations.has_nominations, self.cache.capacity
        spare = [
            capacity.reclaimable(name, scope.priority)
            if scope.preempts or has_nominees
            else capacity.free(name)
            for name in scope.resources
        ]
        useful = scope.nodes.values
        for column, amount in zip(spare, least, strict=True):
            useful = useful & (column >= amount)
        if not (rows := useful.nonzero()[0]).size:
            return None
        room = np.array([column[rows] for column in spare]).T
        most: list[int] = room.max(axis=0).tolist()
        known: dict[Demand, bool] = {}

        def fits(demand: Demand) -> bool:
            if not all(map(le, demand.amounts, most)):
                return False
            if demand not in known:
                known[demand] = bool((room // demand.amounts).min(axis=1).sum() >= demand.pods)
            return known[demand]

        return fits


def _allows(constraint: _Constraint, node: Node) -> bool:
    terms, tolerations = constraint
    return any(matches(term, node.labels) for term in terms) and all(
        taint.effect == "PreferNoSchedule" or any(each.tolerates(taint) for each in tolerations)
        for taint in node.taints
    )
