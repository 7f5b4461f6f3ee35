"""Each cloud instance type's size, processors, GPU and share of its host's embodied carbon."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from tools.catalogue.parts import family_of, gpu_of
from tools.catalogue.sources import Row, Table, decimal_comma, read

_HOST_VCPUS = "Platform vCPUs (highest vCPU possible)"
# Constrained sizes give a ratio in place of their vCPUs. The others cannot be nodes, or repeat a size.
_AZURE_LEFT_OUT = re.compile("Constrained|SAP HANA|promo", re.IGNORECASE)
# A few types have their memory in MB or TB, which also spoils their embodied carbon.
_MIN_GIB_PER_VCPU, _MAX_GIB_PER_VCPU = 0.2, 64


class Offer(NamedTuple):
    """A type on one kind of host."""

    name: str
    vcpus: float
    gib: float
    processor: str
    gpu: str
    host_vcpus: float
    host_kg: float


def instances(ccf: Path) -> Table:
    offers = defaultdict(list)
    for provider, reader in (("aws", _aws), ("gcp", _gcp), ("azure", _azure)):
        rows = read(ccf / f"{provider}-instances.csv")
        embodied = read(ccf / f"coefficients-{provider}-embodied.csv")
        for offer in reader([row | each for row, each in zip(rows, embodied, strict=True)]):
            if _MIN_GIB_PER_VCPU <= offer.gib / offer.vcpus <= _MAX_GIB_PER_VCPU:
                offers[offer.name].append(offer)
    return [
        {
            "name": name,
            "vcpus": hosts[0].vcpus,
            "gib": hosts[0].gib,
            "processors": "/".join(sorted({each.processor for each in hosts} - {"", "Unknown"})),
            "gpu": hosts[0].gpu,
            "embodied_kg": fmean(each.host_kg * each.vcpus / each.host_vcpus for each in hosts),
        }
        for name, hosts in sorted(offers.items())
    ]


def _aws(rows: list[Row]) -> Iterator[Offer]:
    for row in rows:
        if row["type"].count(".") == 1:  # the rest are managed databases and caches
            yield Offer(
                name=row["type"],
                vcpus=float(row["Instance vCPU"]),
                gib=decimal_comma(row["Instance Memory (in GB)"]),
                processor=family_of(row["Platform CPU Name"]),
                gpu=gpu_of(row),
                host_vcpus=float(row["Platform Total Number of vCPU"]),
                host_kg=float(row["total"]),
            )


def _gcp(rows: list[Row]) -> Iterator[Offer]:
    return (_offer(row["type"], row, float(row[_HOST_VCPUS])) for row in rows)


def _azure(rows: list[Row]) -> Iterator[Offer]:
    for row in rows:
        if not _AZURE_LEFT_OUT.search(row["Series"]):
            series = [each for each in rows if each["Series"] == row["Series"]]
            # Some hosts are listed as smaller than their largest VM, and one series has its GiB there.
            stated = min(float(each[_HOST_VCPUS]) for each in series)
            host_vcpus = max(stated, *(float(each["Instance vCPUs"]) for each in series))
            name = re.sub(r" \d$", "", row["type"])  # a footnote's mark
            yield _offer(f"standard_{name.replace(' ', '_').lower()}", row, host_vcpus)


def _offer(name: str, row: Row, host_vcpus: float) -> Offer:
    vcpus, gib = float(row["Instance vCPUs"]), float(row["Instance Memory"].replace(",", ""))
    return Offer(name, vcpus, gib, row["Microarchitecture"], "", host_vcpus, float(row["total"]))
