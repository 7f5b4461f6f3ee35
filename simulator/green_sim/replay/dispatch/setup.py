"""What a replay across clusters is given besides its jobs and grids: the workers, and the policies."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from green_api.errors import SetupError
from green_api.gpus import is_gpu
from green_api.objects.kueue import MAX_NOMINATED
from green_api.resources.carbon_policy import CarbonPolicy, CarbonPolicySpec, Network
from green_api.resources.grid_zone import GridZone
from green_scheduler.core.model.requests import CPU, MEMORY, PODS
from green_sim.replay.documents import Document, read_documents, validated
from green_sim.replay.fleet import GPU, Fleet, endless, repeated, stated_zone, with_one_kind_of_gpu
from green_sim.replay.kueue import INCREMENTAL_STEP, Dispatcher
from green_sim.replay.policies import BASELINE


class Worker(NamedTuple):
    name: str
    zone: str
    quota: dict[str, str]  # A resource that it leaves out has no bound.


@dataclass(frozen=True)
class Clusters:
    """A manager's GridZones, and the worker clusters that they list."""

    zones: tuple[GridZone, ...]
    workers: tuple[Worker, ...]  # in the order of the file, which is that of the MultiKueueConfig
    network: Network | None = None

    @property
    def home(self) -> str | None:
        """The manager's own zone, where a job's data is unless it says otherwise."""
        return next((zone.metadata.name for zone in self.zones if not zone.spec.is_remote), None)

    @property
    def fleet(self) -> Fleet:
        """Stands for the workers' hardware: one node in each zone, with the usual watts and no idle power."""
        fleet = endless(zone.metadata.name for zone in self.zones)
        zones = (
            _with(zone, node_selector=plain.spec.node_selector)
            for zone, plain in zip(self.zones, fleet.zones, strict=True)
        )
        return replace(fleet, zones=tuple(zones))

    def zones_for(self, policy: "DispatchPolicy") -> list[GridZone]:
        """The GridZones as that policy's engine sees them, with one kind of GPU as the jobs have."""
        quotas = {each.name: each.quota if policy.knows_capacity else {} for each in self.workers}
        return [
            _with(
                zone,
                clusters=tuple(
                    each.model_copy(update={"capacity": quotas[each.name] or None})
                    for each in zone.spec.clusters
                ),
            )
            for zone in self.zones
        ]


def _with(zone: GridZone, **fields: object) -> GridZone:
    return zone.model_copy(update={"spec": zone.spec.model_copy(update=fields)})


def read_clusters(documents: Sequence[Document], where: str) -> Clusters:
    """Reads GridZones as a manager has them, and at most one CarbonPolicy, of which only `network` counts."""
    zones, workers, policies = [], [], list[CarbonPolicy]()
    for document in documents:
        if (kind := document.body.get("kind")) == "CarbonPolicy" and not policies:
            policies.append(validated(CarbonPolicy, document))
            continue
        if kind != "GridZone":
            found = repr(str(kind)[:40]) if kind else "a document with no `kind`"
            raise document.fault(f"expected GridZones and at most one CarbonPolicy, not {found}")
        zones.append(zone := stated_zone(document))
        for each in zone.spec.clusters:
            capacity = each.capacity or {}
            if other := [name for name in capacity if name not in (CPU, MEMORY, PODS) and not is_gpu(name)]:
                raise document.fault(f"a replayed job asks for no {other[0]}; use cpu, memory, pods or {GPU}")
            no_gpus = {GPU: "0"} if any(map(is_gpu, capacity)) else {}
            workers.append(Worker(each.name, zone.metadata.name, no_gpus | with_one_kind_of_gpu(capacity)))
    if not 0 < len(workers) <= MAX_NOMINATED:
        raise SetupError(
            f"{where}: its GridZones list {len(workers)} worker clusters in spec.clusters, "
            f"and MultiKueue needs 1 to {MAX_NOMINATED}"
        )
    if twice := repeated(zone.metadata.name for zone in zones):
        raise SetupError(f"{where}: there is more than one GridZone named {twice}")
    if twice := repeated(each.name for each in workers):
        raise SetupError(f"{where}: the cluster {twice} is listed more than once")
    if len(own := [zone.metadata.name for zone in zones if not zone.spec.is_remote]) > 1:
        raise SetupError(
            f"{where}: both {own[0]} and {own[1]} would be the manager's zone, "
            "as each has a nodeSelector or lists no cluster; keep one, or give the other `remote: true`"
        )
    return Clusters(tuple(zones), tuple(workers), policies[0].spec.network if policies else None)


class DispatchPolicy(NamedTuple):
    name: str
    description: str
    spec: CarbonPolicySpec | None = None  # None if Kueue dispatches by itself, and no job has our gate
    dispatcher: Dispatcher = "external"
    step: int = INCREMENTAL_STEP
    knows_the_future: bool = False
    knows_capacity: bool = True  # whether the GridZones state the workers' quota
    runtime_error: float = 0.0  # A job runs up to this share longer or shorter than it says.


def _spec(**fields: Any) -> CarbonPolicySpec:
    return CarbonPolicySpec.model_validate({"dispatch": {}, **fields})


BUILT_IN = {
    policy.name: policy
    for policy in (
        DispatchPolicy(BASELINE, "Kueue offers each job to all clusters at once", dispatcher="all-at-once"),
        DispatchPolicy(
            "incremental", "Kueue adds three clusters every five minutes", dispatcher="incremental"
        ),
        DispatchPolicy(
            "in-order", "incremental, with one cluster at a time", dispatcher="incremental", step=1
        ),
        DispatchPolicy("dispatch", "our dispatcher, with no waiting", _spec(limits={"maxDelay": "0"})),
        DispatchPolicy("green", "our gate and dispatcher", _spec()),
        DispatchPolicy(
            "no-capacity", "green, with no capacity in the GridZones", _spec(), knows_capacity=False
        ),
        DispatchPolicy("rough-times", "green, with run times up to 40% off", _spec(), runtime_error=0.4),
        DispatchPolicy(
            "oracle",
            "green with a perfect forecast and no minimum saving",
            _spec(deferral={"minSavingPercent": 0}),
            knows_the_future=True,
        ),
    )
}
USUAL = (BASELINE, "incremental", "in-order", "dispatch", "green", "oracle")


def named(name: str) -> DispatchPolicy:
    """Returns the built-in policy of that name, or else reads the CarbonPolicy in the file of that name."""
    if name.lower() in BUILT_IN:
        return BUILT_IN[name.lower()]
    if not os.path.isfile(path := Path(name)):
        raise SetupError(f"with --clusters, {name!r} is neither a file nor one of {', '.join(BUILT_IN)}")
    documents = read_documents(path)
    if [each.body.get("kind") for each in documents] != ["CarbonPolicy"]:
        raise SetupError(f"{path}: with --clusters, expected just one CarbonPolicy")
    spec = validated(CarbonPolicy, documents[0]).spec
    dispatcher: Dispatcher = "external" if spec.dispatch else "all-at-once"
    return DispatchPolicy(path.stem, f"the CarbonPolicy in {path.name}", spec, dispatcher)
