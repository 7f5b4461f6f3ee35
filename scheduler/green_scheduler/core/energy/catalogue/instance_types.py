"""Reads the name of an instance type, and finds it or its nearest relative in the catalogue."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

from green_scheduler.core.energy.catalogue import tables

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


def parse(name: str) -> TypeName | None:
    """None if no cloud in the catalogue names its types like that."""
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
def nearest(wanted: TypeName, vcpus: float) -> tables.Instance:
    """The same maker matters most, then the series, the generation, the features and the size."""

    def distance(pair: tuple[TypeName, tables.Instance]) -> tuple[float, ...]:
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
def _sold_by(provider: str) -> list[tuple[TypeName, tables.Instance]]:
    named = ((parse(each.name), each) for each in tables.instances().values())
    return [(name, each) for name, each in named if name and name.provider == provider]
