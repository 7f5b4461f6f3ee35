"""Reads what is off on purpose: the nodes that consolidation holds, and the namespaces that sleep."""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from green_api import names
from green_api.kube import kinds
from green_api.objects.node import Node
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_api.resources.consolidation_policy import ConsolidationPolicy
from green_api.stored.nodes import ASLEEP, EXCLUDE_DISRUPTION, NodeRecord, record_of
from green_api.times import parse_duration
from kubectl_green.cluster import Cluster, UnavailableError
from kubectl_green.formatting import counted, first_few, moment, span


async def find_policies(cluster: Cluster) -> list[ConsolidationPolicy]:
    """A cluster with the CRDs of an earlier release has none."""
    if kinds.CONSOLIDATION_POLICIES.plural not in await cluster.served(names.API_VERSION):
        return []
    return (await cluster.list(kinds.CONSOLIDATION_POLICIES, ConsolidationPolicy)).items


async def find_records(cluster: Cluster, labels: str = "") -> dict[str, NodeRecord]:
    """The Nodes' own records, which hold even while no scheduler keeps a policy's status current."""
    nodes, _ = await cluster.list(kinds.NODES, Node, labels=labels, most=sys.maxsize)
    return {node.metadata.name: record for node in nodes if (record := record_of(node))}


class Boot(NamedTuple):
    node: str
    elapsed: float
    usual: float | None  # its policy's bootTime, if that is known
    why: str  # as its policy's status has it, or empty

    @property
    def is_late(self) -> bool:
        """The scheduler gives up on a node after twice its bootTime too."""
        return self.usual is not None and self.elapsed > max(2 * self.usual, 20)

    def __str__(self) -> str:
        usual = "" if self.usual is None else f", and a boot takes about {span(self.usual)}"
        return f"{self.node} was woken {span(self.elapsed)} ago{usual}"


def boots(
    records: Mapping[str, NodeRecord], policies: Sequence[ConsolidationPolicy], now: float
) -> list[Boot]:
    """The nodes that are waking, the latest first."""
    usual = {
        each.metadata.name: parse_duration(each.spec.power.boot_time) for each in policies if each.spec.power
    }
    said = {node.name: node.message for each in policies for node in each.status.node_states}
    found = (
        Boot(name, max(now - record.since, 0), usual.get(record.policy), said.get(name, ""))
        for name, record in records.items()
        if record.state == "Waking" and record.since
    )
    return sorted(found, key=lambda each: each.elapsed)


async def describe_waking(cluster: Cluster, pod_key: str, refusal: str, now: float) -> str | None:
    """Says what the nodes that are off mean for a pod that fits on no running node, if any are off."""
    try:
        records = await find_records(cluster, EXCLUDE_DISRUPTION)
    except UnavailableError:  # A tenant may not list nodes, but the pod's own scheduler has named the rule.
        if "closed to save energy" not in refusal and names.CLOSED not in refusal:
            return None
        return (
            "Some nodes are closed to save energy. If it fits on one, that is woken, which may take minutes."
        )
    asleep, policies = [name for name, each in records.items() if each.state in ASLEEP], []
    if not asleep:
        return None
    with contextlib.suppress(UnavailableError):
        policies = await find_policies(cluster)
    waking = boots(records, policies, now)
    if on_time := [each for each in waking if not each.is_late]:
        if own := next((each for each in on_time if f" {pod_key} " in each.why), None):
            return f"It waits for a node to boot: {own}."
        return f"{counted(len(on_time), 'node')} booting may take it: {on_time[-1]}."
    if waking:
        return f"A node has not come back: {waking[0]}. See: kubectl green doctor{cluster.flags}"
    return (
        f"Off to save energy: {first_few(asleep)}. None is booting. "
        "One is woken as soon as the pod would fit on it, and on no running node."
    )


async def describe_sleep(cluster: Cluster, namespace: str, now: float) -> str | None:
    """Says why a namespace lacks pods, if a scaler has put it to sleep and the user may see that."""
    try:
        scalers, _ = await cluster.list(kinds.SCALERS, CarbonAwareScaler, namespace)
    except UnavailableError:
        return None
    sleeping = [(each.status.sleep.asleep, each.status.next_change) for each in scalers if each.status.sleep]
    if not (count := sum(asleep for asleep, _ in sleeping)):
        return None
    wakes = min((when for asleep, when in sleeping if asleep and when), default=None)
    until = f" until {moment(wakes, now)}" if wakes else ""
    wake = f"kubectl green wake -n {namespace}{cluster.flags}"
    return f"{namespace} has {counted(count, 'workload')} asleep{until}. To bring them back: {wake}"
