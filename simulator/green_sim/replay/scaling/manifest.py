"""A CarbonAwareScaler from a file, with the checks that the API server would make."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from green_api.resources.carbon_aware_scaler import CarbonAwareScaler, CarbonAwareScalerSpec
from green_api.times import parse_duration, parse_time
from green_scheduler.core.controllers.scaling.off_hours import unknown_zone
from green_sim.replay.documents import Document, validated

KIND = "CarbonAwareScaler"
RESIZE_SECONDS = 60.0

_MINUTES_A_DAY = 24 * 60


class Scaler(NamedTuple):
    spec: CarbonAwareScalerSpec
    resize_seconds: float = RESIZE_SECONDS


def read_scaler(document: Document, resize_seconds: float) -> Scaler:
    try:
        body = json.loads(json.dumps(document.body, default=str), object_hook=_with_times_of_day)
    except (TypeError, ValueError, RecursionError):
        raise document.fault("expected only what JSON can hold") from None
    spec = validated(CarbonAwareScaler, document._replace(body=body)).spec
    if cause := next(_faults(spec), None):
        raise document.fault(cause)
    stated = spec.deadline.resize_time if spec.deadline else None
    return Scaler(spec, parse_duration(stated) if stated else resize_seconds)


def _with_times_of_day(fields: dict[str, Any]) -> dict[str, Any]:
    """PyYAML reads 17:00 as a number in base 60, where kubectl sees text."""
    for name in fields.keys() & {"start", "end"}:
        if isinstance(number := fields[name], int) and number >= 60:
            seconds = number * 60 if number <= _MINUTES_A_DAY else number
            fields[name] = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}".removesuffix(":00")
    return fields


def _faults(spec: CarbonAwareScalerSpec) -> Iterator[str]:
    if sum(map(bool, (spec.tiers, spec.deadline, spec.budget, spec.pool))) != 1:
        yield "set exactly one of tiers, deadline, budget and pool"
    if spec.max_replicas and (spec.min_replicas or 0) > spec.max_replicas:
        yield "minReplicas must not be above maxReplicas"
    if not _rises([tier.up_to_grams_per_kwh for tier in spec.tiers or ()]):
        yield "tiers must be in order of rising upToGramsPerKwh"
    if zone := unknown_zone(spec.off_hours):
        yield f"there is no time zone {zone}"
    if spec.pool and not parse_duration(spec.pool.quantum):
        yield "the quantum must be above 0"
    if spec.deadline:
        if not _rises([point.replicas for point in spec.deadline.profile]):
            yield "the profile must be in order of rising replicas"
        try:
            parse_time(spec.deadline.finish_by)
        except ValueError:
            yield f"finishBy {spec.deadline.finish_by[:40]!r} is not a time such as 2030-01-01T06:00:00Z"


def _rises(values: Sequence[float]) -> bool:
    return list(values) == sorted(set(values))
