"""Prints the proposals: as a table, as JSON, or as patches."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
import yaml

from green_api import names
from green_api.kube import kinds
from green_api.objects.pod import Container
from green_scheduler.core.model.requests import CPU, MEMORY
from green_scheduler.core.model.usage import MIB
from kubectl_green.formatting import UNKNOWN, figure, first_few, printable, sentence, significant
from kubectl_green.options import Format, RightsizeFormat
from kubectl_green.rightsize.autoscalers import HPA
from kubectl_green.rightsize.freed import Freed, Saving
from kubectl_green.rightsize.proposal import RESOURCES, WORDS, ContainerProposal, Proposal, Size
from kubectl_green.rightsize.run import Answer
from kubectl_green.rightsize.workloads import KINDS
from kubectl_green.terminal import Page, show

_HEADER = (
    "NAMESPACE",
    "WORKLOAD",
    "CONTAINER",
    "CPU",
    "USE",
    "PROPOSAL",
    "MEMORY",
    "PEAK",
    "PROPOSAL",
    "SURE",
)
_HOW_TO_APPLY = "These are patches for kustomize or kubectl patch, and not whole objects for kubectl apply."
_BY_CONFIDENCE = ("low", "medium", "high")


def print_answer(answer: Answer, output: RightsizeFormat) -> None:
    if output is RightsizeFormat.JSON:
        print(json.dumps(to_json(answer), indent=2))
    elif output is RightsizeFormat.TABLE:
        show(answer, Format.TABLE, draw)
    else:
        documents = list(patches(answer.proposals))
        print(yaml.safe_dump_all(documents, explicit_start=True, sort_keys=False), end="")
        last = _HOW_TO_APPLY if documents else "No request should change, so there is no patch."
        for note in (*_remarks(answer.proposals), *answer.notes, last):
            print(printable(note), file=sys.stderr)


# The table.


def draw(page: Page, answer: Answer) -> None:
    rows = [_row(proposal, each) for proposal in answer.proposals for each in proposal.containers]
    if rows:
        page.table(_HEADER, rows)
        page.note(
            "USE is the 95th percentile of the busiest day, and PEAK the most memory, "
            f"of the busiest replica. Source: {answer.source}."
        )
    else:
        page.line("There is no Deployment, StatefulSet, DaemonSet or CronJob.")
    page.gap()
    for remark in _remarks(answer.proposals):
        page.hanging("- ", remark)
    page.gap()
    if any(proposal.is_changed for proposal in answer.proposals):
        _draw_freed(page, answer.freed)
        page.note("Nothing has been changed. To get the changes as patches, add -o patch.")
    elif rows:
        page.line("No change is proposed.")
    for note in answer.notes:
        page.note(note)


def _row(proposal: Proposal, container: ContainerProposal) -> list[str]:
    namespace, kind, name = proposal.workload.name
    cells = [namespace, f"{kind.lower()}/{name}", container.name]
    for size in container.sizes.values():
        amounts = size.request, size.use.high if size.use else None, size.proposed
        cells += (_amount(size.resource, each) for each in amounts)
    sure = [each for size in container.sizes.values() if (each := _confidence(size))]
    return [*cells, min(sure, key=_BY_CONFIDENCE.index, default=UNKNOWN)]


def _amount(resource: str, amount: int | None) -> str:
    """In one unit, as `kubectl top` has it, so that a row's figures can be compared."""
    if amount is None:
        return UNKNOWN
    return f"{amount}m" if resource == CPU else f"{round(amount / MIB)}Mi"


def _confidence(size: Size) -> str | None:
    return size.use.confidence if size.use and size.proposed is not None else None


def _remarks(proposals: list[Proposal]) -> Iterator[str]:
    """Containers that get no proposal for the same reason share a line, as a mesh's sidecars all would."""
    left_alone = defaultdict[str, list[str]](list)
    for proposal in proposals:
        namespace, _, name = proposal.workload.name
        for container in proposal.containers:
            limits = [
                f"its {WORDS[each.resource]} limit goes from {_amount(each.resource, each.limit)} "
                f"to {_amount(each.resource, each.proposed_limit)}"
                for each in container.sizes.values()
                if each.proposed_limit
            ]
            who, said = f"{namespace}/{name} ({container.name})", "; ".join(container.notes + limits)
            if all(size.proposed is None for size in container.sizes.values()):
                left_alone[said].append(who)
            elif said:
                yield f"{who}: {said}."
        yield from _moved_targets(proposal)
    yield from (f"{first_few(who)}: {said}." for said, who in left_alone.items())


def _moved_targets(proposal: Proposal) -> Iterator[str]:
    namespace, _, name = proposal.workload.name
    for autoscaler, metric, percent in proposal.targets:
        of = f" for {metric.container}" if metric.container else ""
        yield (
            f"{namespace}/{name}: the {WORDS[metric.resource]} target{of} of the {autoscaler.kind} "
            f"{autoscaler.metadata.name} goes from {metric.percent}% to {percent}%, to scale as before."
        )


def _draw_freed(page: Page, freed: Freed) -> None:
    cpus, gib = significant(freed.cpus), significant(freed.memory_bytes / (1024 * MIB))
    page.field("Frees", f"{cpus} CPUs and {gib} GiB of requests")
    if freed.nodes is not None:
        _draw_saving(page, freed)
    if freed.if_safe_to_evict:
        page.gap()
        page.hanging("", f"If lone replicas and pods with local data were marked {names.SAFE_TO_EVICT}:")
        _draw_saving(page, freed.if_safe_to_evict)
    page.gap()
    for assumption in freed.assumptions:
        page.note(assumption)


def _draw_saving(page: Page, saving: Saving) -> None:
    def without(what: str, nodes: list[str], known: str) -> str:
        lack = f"{what} is known for {first_few(nodes)}"
        return f"unknown, as {lack}" if not known else f"{known}; {lack}" if nodes else known

    today = f", beyond the {saving.nodes_today:,} that consolidation frees by itself" * bool(
        saving.nodes_today
    )
    page.field("Nodes", f"{saving.nodes:,}{today}")
    if not (saving.nodes or saving.kwh_per_year):
        return
    page.field("Energy", f"{figure(saving.kwh_per_year, ' kWh')} a year, estimated")
    carbon = (
        "" if saving.kg_per_year is None else f"{significant(saving.kg_per_year)} kg CO2e a year, estimated"
    )
    page.field("Carbon", without("no grid", saving.nodes_without_grid, carbon))
    costs = (
        f"{figure(each.per_year)} {each.currency} a year{' at list prices' * each.has_list_prices}"
        for each in saving.costs
    )
    page.field("Money", without("no price", saving.nodes_without_price, ", and ".join(costs)))


# JSON.


def to_json(answer: Answer) -> dict[str, Any]:
    return {
        "source": answer.source,
        "containers": [
            {
                **_identity(proposal),
                "container": each.name,
                "pods": len(proposal.workload.live_pods),
                "cpuMillicores": _size_to_json(each.sizes[CPU]),
                "memoryBytes": _size_to_json(each.sizes[MEMORY]),
                "oomKilled": each.was_oom_killed,
                "notes": list(map(sentence, each.notes)),
            }
            for proposal in answer.proposals
            for each in proposal.containers
        ],
        "autoscalers": [
            {
                **_identity(proposal),
                "autoscalerKind": autoscaler.kind,
                "autoscaler": autoscaler.metadata.name,
                "resource": metric.resource,
                "container": metric.container or None,
                "targetPercent": metric.percent,
                "proposedTargetPercent": percent,
            }
            for proposal in answer.proposals
            for autoscaler, metric, percent in proposal.targets
        ],
        "freed": msgspec.to_builtins(answer.freed),
        "notes": answer.notes,
    }


def _identity(proposal: Proposal) -> dict[str, str]:
    return dict(zip(("namespace", "kind", "workload"), proposal.workload.name, strict=True))


def _size_to_json(size: Size) -> dict[str, Any]:
    use = size.use
    return {
        "request": size.request,
        "limit": size.limit,
        "use": use.high if use else None,
        "mean": use.mean if use else None,
        "peak": use.peak if use else None,
        "historyHours": round(use.hours, 1) if use else 0,
        "proposal": size.proposed,
        "proposedLimit": size.proposed_limit,
        "confidence": _confidence(size),
    }


# Patches.


def patches(proposals: list[Proposal]) -> Iterator[dict[str, Any]]:
    """A strategic merge patch for each object that changes.

    An autoscaler comes before its workload. The other way round, it would judge smaller pods by the old
    target, and add replicas at once.
    """
    for proposal in proposals:
        if proposal.is_changed and not proposal.workload.seen.metadata.controller:
            yield from _autoscaler_patches(proposal)
            yield _workload_patch(proposal)


def _autoscaler_patches(proposal: Proposal) -> Iterator[dict[str, Any]]:
    for autoscaler in proposal.workload.autoscalers:
        if percents := {t.metric.position: t.percent for t in proposal.targets if t.autoscaler is autoscaler}:
            api = kinds.AUTOSCALERS if autoscaler.kind == HPA else kinds.SCALED_OBJECTS
            metadata = {"name": autoscaler.metadata.name, "namespace": autoscaler.metadata.namespace}
            head = {"apiVersion": api.api_version, "kind": autoscaler.kind, "metadata": metadata}
            yield head | {"spec": autoscaler.spec_with(percents)}


def _workload_patch(proposal: Proposal) -> dict[str, Any]:
    """It lists every container in order, with its CPU and memory, whether or not those change.

    A merge moves the containers that a patch names to the front, which would change the order of init
    containers. With the unchanged amounts in it, a workload's patch can replace its earlier one.
    """
    namespace, kind, name = proposal.workload.name
    pod = proposal.applied_to(proposal.workload.template)
    lists = {"initContainers": pod.init_containers, "containers": pod.containers}
    spec = {"template": {"spec": {key: list(map(_container, each)) for key, each in lists.items() if each}}}
    return {
        "apiVersion": KINDS[kind].api_version,
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"jobTemplate": {"spec": spec}} if kind == "CronJob" else spec,
    }


def _container(container: Container) -> dict[str, Any]:
    resources = defaultdict[str, dict[str, str]](dict)
    for side, stated in (("requests", container.resources.requests), ("limits", container.resources.limits)):
        for resource in filter(stated.__contains__, RESOURCES):
            resources[side][resource] = stated[resource]
    return {"name": container.name} | ({"resources": dict(resources)} if resources else {})
