"""The policies that a replay compares: built-in ones, and files of resources as a cluster has them."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

from green_api.errors import SetupError
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler, CarbonAwareScalerSpec
from green_api.resources.carbon_policy import CarbonPolicy, CarbonPolicySpec, QueueOrder
from green_api.resources.consolidation_policy import ConsolidationPolicy
from green_api.resources.windows import unknown_time_zone
from green_api.times import parse_duration, parse_time
from green_scheduler.core.model.deferral import JOB_AUTO_SECONDS
from green_sim.replay.documents import Document, read_documents, validated

BASELINE = "default"
USUAL = ("default", "threshold", "cask", "green", "oracle")
USUAL_FOR_SERVICES = ("default", "consolidate", "rightsize")
_WITH_RIGHTSIZING = "+rightsize"

_SCALER, _POOL = "CarbonAwareScaler", "ConsolidationPolicy"
RESIZE_SECONDS = 60.0
_MINUTES_A_DAY = 24 * 60


class Scaler(NamedTuple):
    spec: CarbonAwareScalerSpec
    resize_seconds: float = RESIZE_SECONDS  # The work that a job loses each time that it is resized.


class Policy(NamedTuple):
    name: str
    description: str
    spec: CarbonPolicySpec
    knows_the_future: bool = False
    scaler: Scaler | None = None  # If it is set, the baseline places the jobs, and this resizes them.
    pools: tuple[ConsolidationPolicy, ...] = ()
    rightsizes: bool = False  # whether services get the requests that the engine proposes
    sleep: CarbonAwareScalerSpec | None = None  # a scaler that puts services to sleep

    @property
    def is_ordered(self) -> bool:
        return self.spec.queue is not None and self.spec.queue.order not in (None, "Arrival")

    @property
    def delay(self) -> float | None:
        return delay_in(self.spec)


def delay_in(spec: CarbonPolicySpec) -> float | None:
    """The delay that a policy allows a job that states none."""
    stated = spec.deferral.max_delay
    if stated is None:
        return None
    return JOB_AUTO_SECONDS if stated.lower() == "auto" else parse_duration(stated)


def _policy(name: str, description: str, *, knows_the_future: bool = False, **spec: Any) -> Policy:
    return Policy(name, description, CarbonPolicySpec.model_validate(spec), knows_the_future)


_AT_ONCE = {"maxDelay": "0"}
_SPREAD = {"strategy": "LeastAllocated", "headroomPercent": 0}
_FIRST = {"strategy": "FirstFit"}
_PACK = {"strategy": "MostAllocated", "headroomPercent": 0}
_CONSOLIDATE = Policy(
    "consolidate",
    "green, and a ConsolidationPolicy with its defaults that switches nodes off",
    CarbonPolicySpec(),
    pools=(ConsolidationPolicy.model_validate({"metadata": {"name": "all"}, "spec": {"power": {}}}),),
)

BUILT_IN = {
    policy.name: policy
    for policy in (
        _policy("default", "kube-scheduler's spreading, at once", placement=_SPREAD, limits=_AT_ONCE),
        _policy("binpack", "the fullest node that fits, at once", placement=_PACK, limits=_AT_ONCE),
        _policy(
            "threshold",
            "waits while the grid is above 200 g/kWh",
            placement=_SPREAD,
            deferral={"strategy": "Threshold"},
        ),
        _policy(
            "cask",
            "CASK's Weighted placement with Drop",
            placement={"strategy": "Weighted"},
            deferral={"strategy": "Drop"},
        ),
        _policy("green", "green-scheduler's defaults"),
        _policy(
            "oracle",
            "green with a perfect forecast and no minimum saving",
            knows_the_future=True,
            deferral={"minSavingPercent": 0},
        ),
        _CONSOLIDATE,
        _CONSOLIDATE._replace(
            name="rightsize", description="consolidate, with right-sizing", rightsizes=True
        ),
        _policy("firstfit", "the first node that fits, at once", placement=_FIRST, limits=_AT_ONCE),
        *(
            _policy(
                order.lower(),
                f"firstfit, with the queue in {order} order",
                placement=_FIRST,
                limits=_AT_ONCE,
                queue={"order": order},
            )
            for order in get_args(QueueOrder)
            if order != "Arrival"
        ),
    )
}


def named(name: str, resize_seconds: float = RESIZE_SECONDS) -> Policy:
    """Returns the built-in policy of that name, or else reads the file of that name.

    Either may be followed by `+rightsize`.
    """
    if name.lower().endswith(_WITH_RIGHTSIZING):
        plain = named(name[: -len(_WITH_RIGHTSIZING)], resize_seconds)
        return plain._replace(name=plain.name + _WITH_RIGHTSIZING, rightsizes=True)
    if name.lower() in BUILT_IN:
        return BUILT_IN[name.lower()]
    if not os.path.isfile(path := Path(name)):
        raise SetupError(f"{name!r} is neither a file nor one of {', '.join(BUILT_IN)}")
    documents = read_documents(path)
    ours = [each for each in documents if each.body.get("kind") in ("CarbonPolicy", _SCALER, _POOL)]
    if any(each.body["kind"] == _POOL for each in ours):
        return _read_pools(path, ours)
    if [each.body["kind"] for each in ours] == [_SCALER]:
        scaler = _read_scaler(ours[0], resize_seconds)
        policy = Policy(path.stem, f"the {_SCALER} in {path.name}", CarbonPolicySpec())
        return policy._replace(sleep=scaler.spec) if scaler.spec.sleep else policy._replace(scaler=scaler)
    if [each.body.get("kind") for each in documents] != ["CarbonPolicy"]:
        raise SetupError(f"{path}: expected just one CarbonPolicy, one {_SCALER}, or a {_POOL}")
    return Policy(path.stem, f"the CarbonPolicy in {path.name}", validated(CarbonPolicy, documents[0]).spec)


def _read_pools(path: Path, documents: Sequence[Document]) -> Policy:
    """No BMC is contacted, so `power` needs neither redfish nor metal3, and the file needs no Secret."""
    pools: dict[str, ConsolidationPolicy] = {}
    spec = sleep = None
    for document in documents:
        if document.body["kind"] == _POOL:
            pool = validated(ConsolidationPolicy, document)
            if pools.setdefault(pool.metadata.name, pool) is not pool:
                raise document.fault(f"there is more than one {_POOL} named {pool.metadata.name}")
        elif document.body["kind"] != _SCALER and not spec:
            spec = validated(CarbonPolicy, document).spec
        elif document.body["kind"] == _SCALER and not sleep and _is_for_sleep(document):
            sleep = _read_scaler(document, RESIZE_SECONDS).spec
        else:
            others = f"with no {_SCALER} but one for sleep"
            raise document.fault(f"a {_POOL} can be replayed with one CarbonPolicy, and {others}")
    found = _POOL, "CarbonPolicy" if spec else "", _SCALER if sleep else ""
    description = f"the {' and the '.join(filter(None, found))} in {path.name}"
    return Policy(
        path.stem, description, spec or CarbonPolicySpec(), pools=tuple(pools.values()), sleep=sleep
    )


def _is_for_sleep(scaler: Document) -> bool:
    return isinstance(spec := scaler.body.get("spec"), dict) and "sleep" in spec


def _read_scaler(document: Document, resize_seconds: float) -> Scaler:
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
    """Yields what is wrong with a scaler, by the rules that the API server would apply."""
    if sum(map(bool, (spec.tiers, spec.deadline, spec.budget, spec.pool, spec.sleep))) != 1:
        yield "set exactly one of tiers, deadline, budget, pool and sleep"
    if spec.max_replicas and (spec.min_replicas or 0) > spec.max_replicas:
        yield "minReplicas must not be above maxReplicas"
    if not _rises([tier.up_to_grams_per_kwh for tier in spec.tiers or ()]):
        yield "tiers must be in order of rising upToGramsPerKwh"
    if zone := unknown_time_zone(spec.sleep.awake if spec.sleep else spec.off_hours):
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
