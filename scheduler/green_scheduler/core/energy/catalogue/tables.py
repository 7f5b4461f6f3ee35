"""The files in data/, each read when a node first needs it."""

import csv
from functools import cache
from importlib.resources import files
from typing import TypeVar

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
