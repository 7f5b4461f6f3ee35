"""The nodes that a replay runs on: YAML with Nodes that have a count, PowerProfiles and GridZones."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace
from pydantic import ConfigDict, Field

from green_api import names
from green_api.errors import SetupError
from green_api.gpu_devices import claimable, gpu_devices, with_gpus_in_status
from green_api.gpus import ClaimableGpus, is_gpu
from green_api.objects.devices import SliceSpec
from green_api.objects.node import Node
from green_api.quantities import NANO, nanos
from green_api.resources.common import Model
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile
from green_sim.replay.documents import Document, validated

MAX_NODES = 5000
PODS_PER_NODE = 110  # unless it says otherwise
# A replayed job asks only for so many GPUs, so every vendor's are offered under this one name.
GPU = "nvidia.com/gpu"
# With no fleet, every CPU and GPU draws this.
WATTS_PER_CPU = 10.0
WATTS_PER_GPU = 250.0

_MAX_LABELS = 1000
_HOSTNAME = "kubernetes.io/hostname"
_ZONE_LABEL = names.PREFIX + "grid"
_KUBERNETES_FIELDS = ("apiVersion", "kind", "metadata", "spec", "status")
_ENDLESS = 10**9
# A replay's data comes from its grid files, so a zone needs no source.
_FROM_A_FILE = {"configMap": {"name": "replayed"}}


class NodeOptions(Model):
    """The fields that a fleet file adds to a Node."""

    model_config = ConfigDict(extra="forbid")

    count: Annotated[int, Field(ge=0, le=MAX_NODES)] = 1
    when_empty: Literal["Idle", "PowerDown"] = "Idle"
    # Under an on-demand governor, an empty node drops to this share of its top frequency.
    lowest_frequency: Annotated[float, Field(gt=0, le=1)] = 1.0


@dataclass(frozen=True)
class Fleet:
    nodes: list[tuple[Node, NodeOptions]]
    profiles: tuple[PowerProfile, ...]
    zones: tuple[GridZone, ...]
    is_endless: bool = False


def endless(zones: Iterable[str]) -> Fleet:
    """Returns the default fleet, in which each zone has one node with unlimited room and no idle power."""
    size = dict.fromkeys(("cpu", "pods", GPU), str(_ENDLESS)) | {"memory": "8Pi"}
    watts = {
        "idle_watts": 0,
        "peak_watts": WATTS_PER_CPU * _ENDLESS,
        "gpu_idle_watts": 0,
        "gpu_peak_watts": WATTS_PER_GPU,
    }
    profile = PowerProfile.model_validate({"metadata": {"name": "uniform"}, "spec": {}})
    # No real node is this large, so the schema's bounds do not hold.
    spec = profile.spec.model_copy(update=watts)
    nodes, grids = [], []
    for number, name in enumerate(zones):
        labels = {_ZONE_LABEL: str(number)}
        body = {
            "metadata": {"name": name, "labels": labels},
            "status": {"capacity": size, "allocatable": size},
        }
        nodes.append((msgspec.convert(body, Node), NodeOptions()))
        grids.append(_zone(name, {"matchLabels": labels}))
    return Fleet(nodes, (profile.model_copy(update={"spec": spec}),), tuple(grids), is_endless=True)


def read_fleet(documents: Iterable[Document], grids: Sequence[str]) -> Fleet:
    """`grids` names the zones that have data. If the fleet has no GridZone, a single one covers all nodes."""
    nodes: list[tuple[Node, NodeOptions]] = []
    profiles, zones, where = [], [], "the fleet"
    documents = list(documents)
    offers = _claimable_gpus(each for each in documents if each.body.get("kind") == "ResourceSlice")
    for document in (each for each in documents if each.body.get("kind") != "ResourceSlice"):
        where = document.file
        match document.body.get("kind"):
            case "Node":
                nodes += _nodes(document, offers)
            case "PowerProfile":
                profiles.append(validated(PowerProfile, document))
            case "GridZone":
                zones.append(stated_zone(document))
            case other:
                raise document.fault(
                    f"expected a Node, ResourceSlice, PowerProfile or GridZone, and not {str(other)[:40]!r}"
                )
        if len(nodes) > MAX_NODES:
            raise document.fault(f"a fleet can have at most {MAX_NODES:,} nodes")
    if not nodes:
        advice = "; to replay its worker clusters, pass it as --clusters"
        raise SetupError(f"{where}: there is no Node{advice if any(z.spec.clusters for z in zones) else ''}")
    for kind, named in (("Node", [node for node, _ in nodes]), ("GridZone", zones)):
        if twice := repeated(each.metadata.name for each in named):
            raise SetupError(f"{where}: there is more than one {kind} named {twice}")
    if not zones and len(grids) == 1:
        zones = [_zone(grids[0], None)]
    return Fleet(nodes, tuple(profiles), tuple(zones))


def stated_zone(document: Document) -> GridZone:
    spec = document.body.get("spec") or {}
    if isinstance(spec, dict):
        spec = {"source": _FROM_A_FILE} | spec
    return validated(GridZone, document._replace(body=document.body | {"spec": spec}))


def _claimable_gpus(slices: Iterable[Document]) -> dict[str, ClaimableGpus | None]:
    """By the name of the node."""
    by_node = defaultdict[str, list[SliceSpec]](list)
    for document in slices:
        try:
            spec = msgspec.convert(document.body.get("spec"), SliceSpec)
        except ValueError as error:
            raise document.fault(f"its spec is invalid: {error}") from None
        by_node[spec.node_name].append(spec)
    return {name: claimable(gpu_devices(specs).values()) for name, specs in by_node.items()}


def _nodes(
    document: Document, offers: Mapping[str, ClaimableGpus | None]
) -> Iterator[tuple[Node, NodeOptions]]:
    body = document.body
    own = {name: value for name, value in body.items() if name not in _KUBERNETES_FIELDS}
    options = validated(NodeOptions, document._replace(body=own))
    try:
        node = msgspec.convert(_with_text_amounts(body), Node)
        node.status.allocatable = node.status.allocatable or node.status.capacity
        node.status.capacity = node.status.capacity or node.status.allocatable
        node = with_gpus_in_status(node, offers.get(node.metadata.name))
        amounts = node.status.allocatable
        if not (node.metadata.name and nanos(amounts.get("cpu", "0")) > 0):
            raise ValueError("a Node needs metadata.name and status.capacity.cpu")
        if len(node.metadata.labels) > _MAX_LABELS:  # Each of its `count` copies has them all.
            raise ValueError(f"a Node can have at most {_MAX_LABELS:,} labels")
        for amount in (*amounts.values(), *node.status.capacity.values()):
            nanos(amount)
    except ValueError as error:
        raise document.fault(str(error)) from None
    node.status.allocatable = {"pods": str(PODS_PER_NODE), "memory": "8Pi"} | with_one_kind_of_gpu(amounts)
    marks = {names.REMOVABLE: "true"} if options.when_empty == "PowerDown" else {}
    for number in range(options.count):
        name = f"{node.metadata.name}-{number}" if options.count > 1 else node.metadata.name
        labels = node.metadata.labels | marks | {_HOSTNAME: name}
        yield replace(node, metadata=replace(node.metadata, name=name, labels=labels)), options


def with_one_kind_of_gpu(amounts: Mapping[str, str]) -> dict[str, str]:
    gpus = sum(nanos(amount) // NANO for name, amount in amounts.items() if is_gpu(name))
    others = {name: amount for name, amount in amounts.items() if not is_gpu(name)}
    return others | {GPU: str(gpus)} if gpus else others


def _with_text_amounts(body: Mapping[str, Any]) -> dict[str, Any]:
    """YAML reads `cpu: 8` as a number."""
    status = body.get("status")
    if not isinstance(status, dict):
        return dict(body)
    parts = {
        part: {resource: str(amount) for resource, amount in amounts.items()}
        for part in ("capacity", "allocatable")
        if isinstance(amounts := status.get(part), dict)
    }
    return {**body, "status": parts}


def _zone(name: str, selector: object) -> GridZone:
    spec = {"nodeSelector": selector, "source": _FROM_A_FILE}
    return GridZone.model_validate({"metadata": {"name": name}, "spec": spec})


def repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)
