"""Reads Kueue's objects with the user's rights, and has the engine say which Workloads wait for us."""

import asyncio
import contextlib
import math
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from msgspec import Struct

from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.objects import kueue
from green_api.objects.kueue import KueueWorkload
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.times import format_time
from green_scheduler.core.model.kueue import HeldBy, WorkloadHold
from kubectl_green.cluster import Cluster, ForbiddenError, UnavailableError
from kubectl_green.formatting import counted

WAITS_FOR: dict[HeldBy, str] = {"Gate": "gated", "Check": "at our check", "Dispatch": "to be dispatched"}


class KueueSnapshot(NamedTuple):
    workloads: list[KueueWorkload]
    holds: list[WorkloadHold]
    # The rest is empty for a tenant, who then sees only the holds at the gate.
    checks: list[kueue.AdmissionCheck]
    clusters: list[kueue.MultiKueueCluster]
    policies: list[CarbonPolicy]  # the cluster's, if there is one

    @property
    def is_dispatcher(self) -> bool:
        return any(each.spec.dispatch is not None for each in self.policies)


async def read_kueue(cluster: Cluster, namespace: str | None) -> KueueSnapshot | None:
    """None if Kueue is not installed at our version. Raises UnavailableError if it cannot be read."""
    if kinds.KUEUE_WORKLOADS.plural not in await cluster.served(kueue.API_VERSION):
        return None
    # These load the engine, which most commands do without.
    from green_scheduler.core.model.events import ObjectSeen
    from green_scheduler.operator.inputs.kueue import SETUP
    from green_scheduler.rescue.kueue import kueue_engine

    try:
        listed = await cluster.list(kinds.KUEUE_WORKLOADS, KueueWorkload, namespace, most=sys.maxsize)
    except UnavailableError:
        raise
    except SetupError as error:  # Kueue's conversion webhook can fail this one list.
        raise UnavailableError(f"Kueue's Workloads cannot be listed: {error}") from None

    async def visible(kind: kinds.Kind, model: type) -> list[Any]:
        with contextlib.suppress(SetupError):
            return (await cluster.list(kind, model, namespace if kind == kinds.LOCAL_QUEUES else None)).items
        return []

    setup = dict(zip(SETUP, await asyncio.gather(*(visible(*each) for each in SETUP.items())), strict=True))
    policies: list[CarbonPolicy] = []
    with contextlib.suppress(ForbiddenError):
        policy = await cluster.get(
            kinds.CARBON_POLICIES, CarbonPolicy, "default", cluster.scheduler_namespace
        )
        policies += filter(None, [policy])
    engine = kueue_engine(cluster.scheduler_namespace, policies)
    for item in (*(each for items in setup.values() for each in items), *listed.items):
        engine.apply(ObjectSeen(type(item), item.metadata.key, item))
    checks, clusters = setup[kinds.ADMISSION_CHECKS], setup[kinds.MULTIKUEUE_CLUSTERS]
    return KueueSnapshot(listed.items, engine.kueue_holds(), checks, clusters, policies)


def owner_name(workload: KueueWorkload) -> str:
    """Such as `Job/train`, which users know better than the name that Kueue has made up."""
    owner = workload.owner
    return f"{owner.kind}/{owner.name}" if owner else f"Workload/{workload.metadata.name}"


class WaitingWorkload(Struct, rename="camel"):
    namespace: str
    name: str
    owner: str
    held_by: HeldBy
    created: str | None
    due: str | None  # when it moves on; None while some, but not all, clusters are nominated
    nominated: tuple[str, ...]

    @classmethod
    def of(cls, hold: WorkloadHold) -> Self:
        metadata, nominated = hold.workload.metadata, hold.workload.status.nominated_cluster_names
        due = format_time(hold.due) if hold.due < math.inf else None
        owner = owner_name(hold.workload)
        return cls(
            metadata.namespace, metadata.name, owner, hold.by, metadata.creation_timestamp, due, nominated
        )


def waiting_workloads(state: KueueSnapshot) -> list[WaitingWorkload]:
    """The next to move on comes first."""
    holds = sorted(state.holds, key=lambda each: (each.due, each.workload.metadata.key))
    return list(map(WaitingWorkload.of, holds))


def tally(waiting: Sequence[WaitingWorkload]) -> str:
    """For example: `3 Workloads: 2 gated, 1 to be dispatched.`"""
    if not waiting:
        return "No Workload waits for the scheduler."
    counts = Counter(each.held_by for each in waiting)
    parts = ", ".join(f"{counts[by]:,} {words}" for by, words in WAITS_FOR.items() if counts[by])
    return f"{counted(len({(each.namespace, each.name) for each in waiting}), 'Workload')}: {parts}."
