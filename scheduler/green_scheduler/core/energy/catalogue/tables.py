"""The catalogue's files, each read when a node first needs it, and the search for an instance type."""

import csv
import re
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple, TypeVar

import msgspec

T = TypeVar("T")


class Instance(msgspec.Struct, frozen=True):
    name: str
    vcpus: float
    gib: float
    embodied_kg: float  # its share of its host's
    processors: str = ""  # those that it may run on, between slashes
    gpu: str = ""


class Processor(msgspec.Struct, frozen=True):
    """One vCPU's share of a whole server."""

    name: str
    idle_watts: float
    peak_watts: float
    gib: float  # the memory that those watts include
    performance: float
    embodied_kg: float


class Device(msgspec.Struct, frozen=True):
    """One GPU, or a GiB of memory."""

    name: str
    idle_watts: float
    peak_watts: float


class Point(msgspec.Struct, frozen=True):
    load: float
    share: float  # of the way from idle to peak


class Region(msgspec.Struct, frozen=True):
    name: str
    pue: float
    zone: str = ""  # as Electricity Maps names it
    grams_per_kwh: float | None = None
    year: str = ""


class Price(msgspec.Struct, frozen=True):
    """An instance type's list price, in US dollars an hour."""

    name: str
    on_demand: float | None = None
    spot: float | None = None


@cache
def prices() -> dict[str, Price]:
    return {each.name: each for each in _read("prices", Price)}


@cache
def instances() -> dict[str, Instance]:
    return {each.name: each for each in _read("instances", Instance)}


@cache
def processors() -> dict[str, Processor]:
    return {each.name: each for each in _read("processors", Processor)}


@cache
def devices() -> dict[str, Device]:
    return {each.name.lower(): each for each in _read("devices", Device)}


@cache
def shape() -> list[Point]:
    return _read("shape", Point)


@cache
def regions() -> dict[str, Region]:
    return {each.name: each for each in _read("regions", Region)}


def _read(name: str, model: type[T]) -> list[T]:
    rows = csv.DictReader((files(__package__) / "data" / f"{name}.csv").read_text().splitlines())
    return [msgspec.convert({key: row[key] for key in row if row[key]}, model, strict=False) for row in rows]


_GCP_VARIANT = "standard|highcpu|highmem|megamem|ultramem|hypermem|custom|micro|small|medium|[a-z]+gpu"
_PATTERNS = {
    "aws": r"(?P<series>u-|[a-z]+)(?P<generation>\d+)(?P<features>[a-z0-9-]*)\."
    r"(nano|micro|small|medium|\d*x?large|metal(-\d+xl)?)",
    "gcp": rf"(?P<series>[a-z])(?P<generation>\d)(?P<features>[a-z]?-({_GCP_VARIANT}))(-.+)?",
    "azure": r"standard_(?P<series>[a-z]+)[\d-]+(?P<features>[a-z]*)(_\w+?)??(_v(?P<generation>\d+))?",
}
# What a type's features look like when its processor is AMD's, and when it is an Arm.
_MAKERS = {"aws": ("a.*", "g.*"), "gcp": ("d-.*", "a-.*"), "azure": (".*a.*", "p.*")}


class TypeName(NamedTuple):
    provider: str
    series: str
    generation: int
    features: str
    maker: str


def parse_type(name: str) -> TypeName | None:
    """Splits up a name such as `m7g.large`. Returns None if no cloud in the catalogue names types so."""
    for provider, pattern in _PATTERNS.items():
        if found := re.fullmatch(pattern, name):
            generation, features = int(found["generation"] or 1), found["features"]
            return TypeName(provider, found["series"], generation, features, _maker(provider, features))
    return None


def _maker(provider: str, features: str) -> str:
    amd, arm = _MAKERS[provider]
    if re.fullmatch(arm, features):
        return "arm"
    return "amd" if re.fullmatch(amd, features) else "intel"


@lru_cache(maxsize=1024)
def nearest_instance(wanted: TypeName, vcpus: float) -> Instance:
    """Finds the most similar type: by its maker first, then its series, generation, features and size."""

    def distance(pair: tuple[TypeName, Instance]) -> tuple[float, ...]:
        name, instance = pair
        return (
            name.maker != wanted.maker,
            name.series[0] != wanted.series[0],
            name.series != wanted.series,
            not instance.processors,
            abs(name.generation - wanted.generation),
            len(set(name.features) ^ set(wanted.features)),
            abs(instance.vcpus - vcpus),
        )

    return min(_sold_by(wanted.provider), key=distance)[1]


@cache
def _sold_by(provider: str) -> list[tuple[TypeName, Instance]]:
    named = ((parse_type(each.name), each) for each in instances().values())
    return [(name, each) for name, each in named if name and name.provider == provider]
