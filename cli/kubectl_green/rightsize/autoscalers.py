"""The utilization targets of HorizontalPodAutoscalers and of KEDA's ScaledObjects.

A target is a percentage of the request, so it stands for an amount of use: 50% of 1000m is 500m a pod. For
scaling to behave as before, that amount must stay the same when the request changes.
"""

import math
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

from green_api.objects.meta import Metadata, Part
from green_scheduler.core.model.requests import CPU, MEMORY

HPA, SCALED_OBJECT = "HorizontalPodAutoscaler", "ScaledObject"
_CLOSE_ENOUGH = 0.001
_USUAL_WINDOW_SECONDS = 300


class Metric(NamedTuple):
    """One entry of an autoscaler's list of metrics or triggers that is about CPU or memory."""

    position: int
    resource: str
    container: str  # empty for the whole pod
    percent: int | None  # None if the target is an amount, which does not depend on the request


class Autoscaler(Part):
    """Its spec is kept as it was written, since a patch must repeat the whole list of metrics."""

    metadata: Metadata
    spec: dict[str, Any]

    @property
    def kind(self) -> str:
        return SCALED_OBJECT if "triggers" in self.spec else HPA

    @property
    def target(self) -> tuple[str, str, str]:
        reference = self.spec.get("scaleTargetRef") or {}
        return self.metadata.namespace, reference.get("kind") or "Deployment", reference.get("name", "")

    @property
    def scales_down_early(self) -> bool:
        """Whether it waits less than the usual five minutes, and so may act in the middle of a rollout."""
        hpa = (self.spec.get("advanced") or {}).get("horizontalPodAutoscalerConfig") or self.spec
        window = ((hpa.get("behavior") or {}).get("scaleDown") or {}).get("stabilizationWindowSeconds")
        return window is not None and window < _USUAL_WINDOW_SECONDS

    def metrics(self) -> Iterator[Metric]:
        for position, entry in enumerate(self.spec.get("metrics") or ()):
            source = entry.get("resource") or entry.get("containerResource") or {}
            if source.get("name") in (CPU, MEMORY):
                # As in the HPA's controller, an amount wins if both are given, whatever the type says.
                target = source["target"]
                percent = None if target.get("averageValue") else target.get("averageUtilization")
                yield Metric(position, source["name"], source.get("container", ""), percent)
        for position, trigger in enumerate(self.spec.get("triggers") or ()):
            if trigger.get("type") in (CPU, MEMORY):
                settings = trigger.get("metadata") or {}
                value, kind = str(settings.get("value")), trigger.get("metricType") or settings.get("type")
                percent = int(value) if kind == "Utilization" and value.isdecimal() else None
                yield Metric(position, trigger["type"], settings.get("containerName", ""), percent)

    def spec_with(self, percents: Mapping[int, int]) -> dict[str, Any]:
        """The part of the spec that holds the targets, with these in place of those at their positions."""
        field = "metrics" if self.kind == HPA else "triggers"
        entries = deepcopy(self.spec[field])
        for position, percent in percents.items():
            entry = entries[position]
            if self.kind == HPA:
                (entry.get("resource") or entry["containerResource"])["target"]["averageUtilization"] = (
                    percent
                )
            else:
                entry["metadata"]["value"] = str(percent)
        return {field: entries}


def request_for_target(percent: int, before: int, wanted: int, step: int) -> int:
    """The request, of at least `wanted`, of which a whole percentage is the same amount as the target was.

    It is also at least that amount. A pod that had to use more than its request before its autoscaler acted
    could be starved on a full node, and then never get there.
    """
    amount = percent * before / 100
    highest = max(min(math.floor(100 * amount / wanted), max(percent, 100)), 1)

    def request_at(moved: int) -> int:
        return max(round(100 * amount / moved / step) * step, wanted)

    def error(moved: int) -> float:
        return max(abs(moved * request_at(moved) / 100 / amount - 1), _CLOSE_ENOUGH)

    return request_at(min(range(highest, math.ceil(highest * 0.9) - 1, -1), key=error))
