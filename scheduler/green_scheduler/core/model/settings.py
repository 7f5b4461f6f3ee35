"""A pod's settings, and the reading of the annotations that users write. Their values ignore letter case."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from green_api import names
from green_api.resources.carbon_policy import Architecture, Pinning, PlacementStrategy, Strategy
from green_api.resources.power_profile import WorkloadType
from green_api.times import parse_duration, parse_time
from green_scheduler.core.model.selectors import Selector

TEMPERATURE_WEIGHT = 0.65
RUNTIME_SECONDS = 3600.0


class DeferralPolicy(NamedTuple):
    """What was asked about waiting. Times are in seconds."""

    max_delay: float | Literal["auto"] | None
    deadline: float | None
    limit: float
    strategy: Strategy
    min_saving_percent: float
    min_saving_grams: float  # for the whole run
    threshold: float
    boot_time: float | None

    @property
    def batch_key(self) -> object:
        """Every setting except the delay, the deadline and the limit. Pods that share it plan together."""
        return self.strategy, self.min_saving_percent, self.min_saving_grams, self.threshold, self.boot_time


class Data(NamedTuple):
    """The data that one run must have where it runs, or that it only copies."""

    gigabytes: float = 0.0
    zone: str | None = None  # the GridZone where the data is; None for that of this cluster
    copy_to_zone: str | None = None  # set if the run does nothing but copy the data to this GridZone
    kwh: float = 0.0  # the network's energy for moving all of it to another zone


@dataclass(frozen=True, slots=True)
class Settings:
    observe: bool  # nothing is delayed, pinned, slowed or scaled: under Observe, and during a pause
    paused: bool
    deferral: DeferralPolicy | None  # None if nobody gave it a delay or a deadline
    pinning: Pinning
    repinning: bool
    temperature_weight: float
    strategy: PlacementStrategy
    weights: Mapping[str, float] | None  # None for the strategy's own
    fastest_first: bool
    headroom_percent: float
    runtime: float
    longest_runtime: float | None  # None if the run time is a mere guess
    workload_type: WorkloadType
    latency_sensitive: bool
    max_slowdown: float | None  # 0.05 lets its work take 5% longer; None if it may not be slowed at all
    do_not_evict: bool
    safe_to_evict: bool  # even if it is a lone replica, or has a scratch volume
    architectures: tuple[str, ...]  # what its images run on; empty if it does not say
    default_architectures: tuple[str, ...]
    replicas: Selector  # selects the pods that it is a replica of; empty if there are none
    complaints: tuple[str, ...]  # one for each invalid annotation
    data: Data

    def with_slowdown(self, seconds: float) -> float:
        """How long work of so many seconds may take under power limits. Known run times leave those out."""
        return seconds if self.observe else seconds * (1 + (self.max_slowdown or 0))


_WRITTEN_BY_US = (
    names.CPUS,
    names.PIN_MODE,
    names.PIN_ROTATION,
    names.BOUND_BY,
    names.SLOW_ORDER,
    *names.POD_LIMITS,
)
_WORKLOAD = re.compile(r"[a-z][a-z0-9.]*/[a-z0-9]([-a-z0-9.]*[a-z0-9])?")
_PERCENT = re.compile(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)\s*(%|percent)?")
_NUMBER = re.compile(r"[0-9]+\.?[0-9]*|\.[0-9]+")
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_MAX_GIGABYTES = 1e9
_MAX_VALUE = 2048
_MAX_QUOTED = 64
_MAX_COMPLAINTS = 4


def _one_of(choices: Iterable[str]) -> Callable[[str], str]:
    by_lower_case = {choice.lower(): choice for choice in choices}

    def parse(text: str) -> str:
        if text not in by_lower_case:
            raise ValueError(f"expected one of {', '.join(by_lower_case)}")
        return by_lower_case[text]

    return parse


def _boolean(text: str) -> bool:
    return _one_of(("true", "false"))(text) == "true"


def _list_of(parse: Callable[[str], str]) -> Callable[[str], tuple[str, ...]]:
    return lambda text: tuple(parse(item.strip()) for item in text.split(","))


def _workload(text: str) -> str:
    if not _WORKLOAD.fullmatch(text):
        raise ValueError("expected a list such as job/load-data,cronjob/index")
    return text


def _runtime(text: str) -> float:
    if not (seconds := parse_duration(text)):
        raise ValueError("expected more than zero")
    return seconds


def _deadline(text: str) -> float:
    # Python would read 06.30 as 06:00:00.3, so a fraction must follow the seconds.
    if re.search(r"t\d\d(:?\d\d(:?\d\d([.,]\d+)?)?)?(z|[+-]\d\d:\d\d)$", text):
        with suppress(ValueError):
            return parse_time(text)
    raise ValueError("expected an RFC 3339 time such as 2030-01-31T06:00:00Z")


def _percent(text: str) -> float:
    """A number needs its percent sign, since 0.5 could be meant as half of the time or as half a percent."""
    match = _PERCENT.fullmatch(text)
    if not match or (percent := float(match[1])) > 100:
        raise ValueError("expected a percentage from 0% to 100%, such as 5%")
    if percent and not match[2]:
        meanings = f"{percent:g}%" + (f" or {100 * percent:g}%" if percent <= 1 else "")
        raise ValueError(f"a percentage needs its sign: did you mean {meanings}?")
    return percent


def _gigabytes(text: str) -> float:
    if not _NUMBER.fullmatch(text) or float(text) > _MAX_GIGABYTES:
        raise ValueError("expected a number of gigabytes up to a billion, with no unit, such as 500 or 0.5")
    return float(text)


def _zone(text: str) -> str:
    if not _NAME.fullmatch(text):
        raise ValueError("expected the name of a GridZone")
    return text


_PARSERS: dict[str, Callable[[str], Any]] = {
    names.MAX_DELAY: lambda text: text if text == "auto" else parse_duration(text),
    names.DEADLINE: _deadline,
    names.RUNTIME: _runtime,
    names.MAX_SLOWDOWN: _percent,
    names.LATENCY_SENSITIVE: _boolean,
    names.DO_NOT_EVICT: _boolean,
    names.SAFE_TO_EVICT: _boolean,
    names.DEPENDS_ON: _list_of(_workload),
    names.PINNING: _one_of(get_args(Pinning)),
    names.WORKLOAD_TYPE: _one_of(get_args(WorkloadType)),
    names.ARCHITECTURES: _list_of(_one_of(get_args(Architecture))),
    names.DATA_GIGABYTES: _gigabytes,
    names.DATA_ZONE: _zone,
    names.COPY_TO_ZONE: _zone,
}


def read_annotations(layers: Iterable[tuple[str, Mapping[str, str]]]) -> tuple[dict[str, Any], list[str]]:
    """The values by annotation, and a complaint for each that is invalid.

    Each layer is an object, as a complaint names it, with its annotations. The first layer that has an
    annotation decides its value.
    """
    values: dict[str, Any] = {}
    complaints: dict[str, str] = {}
    for where, annotations in layers:
        for name, text in annotations.items():
            if name in values or name in complaints or name in _WRITTEN_BY_US:
                continue
            if name not in _PARSERS and len(complaints) >= _MAX_COMPLAINTS:
                continue
            try:
                values[name] = _parse(name, text)
            except ValueError as error:
                complaints[name] = f"{name}: {text[:_MAX_QUOTED]!r} on {where} is invalid ({error})"
    return values, list(complaints.values())


def _parse(name: str, text: str) -> Any:
    if name not in _PARSERS:
        nearest = difflib.get_close_matches(name, _PARSERS, n=1, cutoff=0.9)
        raise ValueError("no such annotation" + (f"; did you mean {nearest[0]}?" if nearest else ""))
    if len(text) > _MAX_VALUE:
        raise ValueError(f"longer than {_MAX_VALUE} characters")
    return _PARSERS[name](text.strip().lower())
