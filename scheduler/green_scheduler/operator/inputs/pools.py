"""Follows the ConsolidationPolicies, and keeps our finalizer on each while any node has its record.

They do not come through kopf. A cluster that Helm has upgraded may lack their CRD, which kopf looks for only
at its start, and a policy that we cannot read must not look deleted.
"""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import msgspec
from pydantic import ValidationError

from green_api import names
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client, ignoring
from green_api.kube.watch import Watch
from green_api.objects.meta import Metadata, Part
from green_api.resources import common
from green_api.resources.consolidation_policy import (
    ConsolidationPolicy,
    ConsolidationPolicySpec,
    ConsolidationPolicyStatus,
    Power,
)
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.consolidation import DECISION_SECONDS
from green_scheduler.core.model.selectors import NODE_NAME

log = logging.getLogger(__name__)

_NEVER = "3650d"


class _Metadata(Metadata):
    generation: int = 0
    finalizers: tuple[str, ...] = ()


class _Seen(Part):
    metadata: _Metadata
    spec: dict[str, Any] = msgspec.field(default_factory=dict)
    status: dict[str, Any] = msgspec.field(default_factory=dict)


def selecting(nodes: tuple[str, ...]) -> common.LabelSelector:
    """A selector of just these nodes. Only the engine can read it."""
    by_name = common.Expression.model_construct(key=NODE_NAME, operator="In", values=nodes)
    return common.LabelSelector(match_expressions=(by_name,))


class PoolPolicies:
    """`changed` is called when a policy comes or goes, or its spec changes, or its deletion begins."""

    def __init__(self, client: Client, engine: Engine, changed: Callable[[], None] = lambda: None) -> None:
        self.by_name: dict[str, ConsolidationPolicy] = {}
        self.unreadable: dict[str, str] = {}  # what is wrong, by name
        self.watch = Watch(client, kinds.CONSOLIDATION_POLICIES, _Seen, self._seen, self._gone, optional=True)
        self._client, self._engine, self._changed = client, engine, changed
        self._finalized: set[str] = set()
        self._held_at: dict[str, float] = {}  # when a record of each was last about to be written

    async def hold(self, name: str) -> None:
        """Call this before a node gets a record of the policy. Raises ApiError."""
        self._held_at[name] = time.monotonic()
        if name not in self._finalized:
            await self.set_finalizer(name, is_wanted=True)

    def wrong_finalizers(self) -> dict[str, bool]:
        """The policies that should get our finalizer (True), and those that should lose it (False)."""
        holding, wrong = {record.policy for record in self._engine.node_records().values()}, {}
        for name, policy in self.by_name.items():
            is_deleted = bool(policy.metadata.deletion_timestamp)
            may_be_writing = time.monotonic() < self._held_at.get(name, -math.inf) + DECISION_SECONDS
            if name in self._finalized and name not in holding and (is_deleted or not may_be_writing):
                wrong[name] = False
            elif name not in self._finalized and name in holding and not is_deleted:
                wrong[name] = True
        return wrong

    async def set_finalizer(self, name: str, *, is_wanted: bool) -> None:
        """Raises ApiError, which is a conflict if the policy changes meanwhile."""
        kind = kinds.CONSOLIDATION_POLICIES
        with ignoring(lambda error: error.is_not_found() and not is_wanted):
            metadata = msgspec.json.decode(await self._client.get(kind, name), type=_Seen).metadata
            if is_wanted and metadata.deletion_timestamp:
                raise ApiError(HTTPStatus.NOT_FOUND, f"the ConsolidationPolicy {name} is being deleted")
            if (names.HOLDS_NODES in metadata.finalizers) != is_wanted:
                others = [each for each in metadata.finalizers if each != names.HOLDS_NODES]
                finalizers = [*others, names.HOLDS_NODES] if is_wanted else others
                patch = {"resourceVersion": metadata.resource_version, "finalizers": finalizers}
                await self._client.patch(kind, name, {"metadata": patch})

    def _seen(self, seen: _Seen) -> None:
        name = seen.metadata.name
        self._finalized.discard(name)
        if names.HOLDS_NODES in seen.metadata.finalizers:
            self._finalized.add(name)
        metadata = common.Metadata.model_validate(msgspec.to_builtins(seen.metadata))
        if name in self.by_name and self.by_name[name].metadata == metadata:
            return
        self.unreadable.pop(name, None)
        try:
            spec = ConsolidationPolicySpec.model_validate(seen.spec)
        except ValidationError as error:
            first = error.errors()[0]
            self.unreadable[name] = f"spec.{'.'.join(map(str, first['loc']))}: {first['msg']}"
            log.error("cannot read the ConsolidationPolicy %s (%s)", name, self.unreadable[name])
            spec = self._stand_in(name, seen.spec)
        status = ConsolidationPolicyStatus()
        with suppress(ValidationError):
            status = ConsolidationPolicyStatus.model_validate(seen.status)
        self.by_name[name] = ConsolidationPolicy(metadata=metadata, spec=spec, status=status)
        self._changed()

    def _gone(self, name: str) -> None:
        for by_name in (self.by_name, self.unreadable, self._held_at):
            by_name.pop(name, None)
        self._finalized.discard(name)
        self._changed()

    def _stand_in(self, name: str, written: dict[str, Any]) -> ConsolidationPolicySpec:
        """A spec that keeps the policy's nodes as they are, wakes them when needed, and closes no more.

        It has the fields that can be read. In place of a selector it names the nodes that the policy holds.
        """
        held = tuple(node for node, record in self._engine.node_records().items() if record.policy == name)
        fallbacks = {
            "node_selector": selecting(held),
            "power": Power(),  # The stored addresses wake the nodes.
            "min_nodes": 0,
            "headroom_percent": 0,
        }
        fields: dict[str, Any] = {}
        for field, info in ConsolidationPolicySpec.model_fields.items():
            if (key := info.alias or field) in written:
                try:
                    fields[field] = getattr(
                        ConsolidationPolicySpec.model_validate({key: written[key]}), field
                    )
                except ValidationError:
                    fields[field] = fallbacks.get(field, info.default)
        if fields.get("node_selector") is fallbacks["node_selector"]:
            fields |= {"min_nodes": 0, "headroom_percent": 0}  # The nodes that run are no longer counted.
        return ConsolidationPolicySpec(**fields | {"after": _NEVER})
