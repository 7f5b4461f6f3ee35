"""Asks the scheduler's own filters which nodes a pod could run on."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from green_api.objects.meta import HasMetadata
from green_scheduler.core.model.events import ObjectSeen
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.selectors import ANYWHERE
from green_scheduler.core.model.settings import Settings
from green_sim.replay.machines import engine_with
from kubectl_green.estimate.snapshot import Snapshot

_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


class EligibleNodes(NamedTuple):
    names: frozenset[str] = frozenset()
    why_none: str = ""  # what rules out every node, unless that is only a lack of room
    is_choosy: bool = False  # whether the pod says anything about where it runs


class Placement:
    """The cluster as batch work finds it all year: its nodes, its volumes, and the pods that never end."""

    def __init__(self, snapshot: Snapshot) -> None:
        others = (*snapshot.namespaces, *_storage(snapshot))
        seen = (ObjectSeen(type(each), each.metadata.key, each) for each in others)
        self._engine = engine_with([*snapshot.nodes, *seen, *snapshot.lasting_pods])
        self._known: dict[Hashable, EligibleNodes] = {}
        self._sets: dict[bytes, frozenset[str]] = {}

    def eligible(self, pod: Pod, settings: Settings) -> EligibleNodes:
        key = pod.shape, pod.claims, tuple(pod.labels.items()), settings.architectures
        if key not in self._known:
            self._known[key] = self._ask(pod, settings)
        return self._known[key]

    def _ask(self, pod: Pod, settings: Settings) -> EligibleNodes:
        filters, shape = self._engine.framework, pod.shape
        if shape.unsupported:
            return EligibleNodes(why_none=str(shape.unsupported), is_choosy=True)
        fits = filters.filter(pod, settings).feasible
        # Thousands of workloads may have the same thousands of nodes, so equal sets are one object.
        if (names := self._sets.get(fits.tobytes())) is None:
            rows = np.flatnonzero(fits).tolist()
            names = self._sets[fits.tobytes()] = frozenset(filters.cache.cluster.names[row] for row in rows)
        if_empty = filters.filter(pod, settings, only=filters.filters_apart_from_room)
        ties = pod.claims, shape.affinity, shape.anti_affinity, settings.architectures
        return EligibleNodes(
            names,
            why_none="" if if_empty.feasible.any() else str(if_empty.rejection().reason).rstrip("."),
            is_choosy=shape.required_nodes != ANYWHERE or any(ties),
        )


def _storage(snapshot: Snapshot) -> Iterator[HasMetadata]:
    yield from snapshot.volumes
    yield from snapshot.claims
    # A claim that is not bound yet will get a volume wherever its class allows, which is what the filters
    # assume of a class that waits for the pod.
    yield from (replace(each, volume_binding_mode="WaitForFirstConsumer") for each in snapshot.classes)
    defaults = [each.metadata for each in snapshot.classes]
    defaults = [each for each in defaults if each.annotations.get(_DEFAULT_CLASS) == "true"]
    newest = max(defaults, key=lambda each: each.creation_timestamp or "").name if defaults else ""
    for batch in (*snapshot.jobs, *snapshot.cron_jobs):
        for claim in batch.own_claims:
            name = claim.spec.storage_class_name or newest
            yield replace(claim, spec=replace(claim.spec, storage_class_name=name))
