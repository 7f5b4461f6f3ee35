"""The record that consolidation keeps on a Node, so that any process can finish or undo its work.

One write sets a taint and an annotation together. The taint closes the node, and its value is the state. We
never cordon, so a cordon is always someone else's. The annotation adds the policy and the time, and outlasts
a taint that someone removes by hand. Where the two disagree the taint wins, as a kubelet cannot change it.
"""

import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal, cast, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from green_api import names
from green_api.objects.devices import Json, SliceSpec
from green_api.objects.node import Node, Taint

# A node passes through these from left to right, and may return to having no record from any but two:
# a shutdown always runs to its end, and a node that is off must be woken.
#
#     Unneeded -> Draining -> Empty (left to an autoscaler)
#                          -> PoweringOff -> Off -> Waking
State = Literal["Unneeded", "Draining", "Empty", "PoweringOff", "Off", "Waking"]
ASLEEP: tuple[State, ...] = ("PoweringOff", "Off", "Waking")

# The node lifecycle controller leaves a node with this label out of its count of unhealthy ones. Without it,
# a zone with many nodes off would look partitioned, and pods would no longer leave a node that really failed.
EXCLUDE_DISRUPTION = "node.kubernetes.io/exclude-disruption"

# The bounds on a record's slices. All of a Node's annotations may have 256 KiB.
_MAX_PACKED_BYTES = 32 * 1024
_MAX_UNPACKED_BYTES = 1024 * 1024


class NodeRecord(Struct, frozen=True, gc=False, omit_defaults=True):
    state: State
    policy: str = ""  # the name of the ConsolidationPolicy
    since: float = 0.0  # when the node entered this state
    slices: bytes = b""  # while it is asleep, the ResourceSlices that it had, by `pack_slices`

    def slice_specs(self) -> list[Json]:
        """A kubelet can edit the record, so slices that cannot be read count as none."""
        try:
            text = zlib.decompressobj().decompress(self.slices, _MAX_UNPACKED_BYTES)
            msgspec.json.decode(text, type=list[SliceSpec])
        except (zlib.error, msgspec.DecodeError):
            return []
        return msgspec.json.decode(text, type=list[Json])

    @property
    def is_closed(self) -> bool:
        return self.state != "Unneeded"

    @property
    def taint(self) -> Taint:
        """An unneeded node is still open. Its soft taint steers the pods of every scheduler elsewhere."""
        if self.is_closed:
            return Taint(names.CLOSED, "NoSchedule", self.state)
        return Taint(names.UNNEEDED, "PreferNoSchedule")


def pack_slices(specs: Iterable[bytes]) -> bytes:
    """Packs the specs of a node's ResourceSlices, each as JSON. Empty if there are none, or too many."""
    text = b",".join(specs)
    packed = zlib.compress(b"[%b]" % text)
    return packed if 0 < len(text) < _MAX_UNPACKED_BYTES - 1 and len(packed) <= _MAX_PACKED_BYTES else b""


class PowerAddress(Struct, frozen=True, array_like=True, gc=False):
    """Where a node's power is switched. It is stored by position, so a new field goes last."""

    driver: str  # the field of the policy's `power` that it came from
    location: str  # a system's URL, or a BareMetalHost's key
    secret: str = ""  # the name of the Secret with the login
    is_insecure: bool = False  # whether any certificate is accepted


# By node, for those that we have switched off. They are kept in a ConfigMap, where no kubelet can edit them.
PowerAddresses = dict[str, PowerAddress]


def record_of(node: Node) -> NodeRecord | None:
    """A taint alone is a record too, so that no node stays closed for want of its annotation."""
    record = None
    if text := node.metadata.annotations.get(names.CONSOLIDATION):
        with suppress(msgspec.DecodeError):
            record = msgspec.json.decode(text, type=NodeRecord)
    values = {taint.key: taint.value for taint in node.spec.taints}
    if names.CLOSED in values:
        state = cast(State, values[names.CLOSED] if values[names.CLOSED] in get_args(State)[1:] else "Off")
        return replace(record, state=state) if record else NodeRecord(state)
    return record or (NodeRecord("Unneeded") if names.UNNEEDED in values else None)


def is_asleep(node: Node) -> bool:
    """Whether we have the node shutting down, off or booting."""
    return (record := record_of(node)) is not None and record.state in ASLEEP


def patch_for(node: Node, record: NodeRecord | None) -> dict[str, Any]:
    """The merge patch that gives the node this record, or with None takes away all that we put on it.

    It replaces the whole list of taints, so it must be sent with the node's resourceVersion.
    """
    others = tuple(each for each in node.spec.taints if each.key not in (names.CLOSED, names.UNNEEDED))
    metadata: dict[str, Any] = {
        "annotations": {names.CONSOLIDATION: record and msgspec.json.encode(record).decode()}
    }
    if node.metadata.labels.get(EXCLUDE_DISRUPTION, names.GROUP) == names.GROUP:  # else it is not ours
        metadata["labels"] = {EXCLUDE_DISRUPTION: names.GROUP if record and record.state in ASLEEP else None}
    return {"metadata": metadata, "spec": {"taints": (*others, record.taint) if record else others}}
