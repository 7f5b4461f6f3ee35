"""Derives the scheduler's catalogue from public data sets, and rewrites its files: `make catalogue`.

The catalogue has cloud instance types and their prices, the power of processors, memory and GPUs, the shape
of a server's power curve, and cloud regions. The manual gives the method and the credits.
"""

import csv
import io
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

from tests.shared_data import ROOT

TARGET = Path(__file__).resolve().parents[1] / "scheduler/green_scheduler/core/energy/catalogue/data"

Row = dict[str, str]
Table = list[dict[str, Any]]

_HOST_VCPUS = "Platform vCPUs (highest vCPU possible)"
# Constrained sizes give a ratio in place of their vCPUs. The others cannot be nodes, or repeat a size.
_AZURE_LEFT_OUT = re.compile("Constrained|SAP HANA|promo", re.IGNORECASE)
# A few types have their memory in MB or TB, which also spoils their embodied carbon.
_MIN_GIB_PER_VCPU, _MAX_GIB_PER_VCPU = 0.2, 64

# Server parts only, but for Coffee Lake, which has none: a desktop chip's box draws far more a thread.
_FAMILIES = {
    "Sandy Bridge": r"E5-\d{4}L?(?!L| ?v)",
    "Ivy Bridge": r"E[57]-\d{4}L? v2",
    "Haswell": r"E[57]-\d{4}L? v3",
    "Broadwell": r"E[57]-\d{4}L? v4",
    "Skylake": r"(Platinum|Gold|Silver) \d1\d\d",
    "Cascade Lake": r"(Platinum|Gold|Silver) \d2\d\d",
    "Ice Lake": r"(Platinum|Gold|Silver) \d3\d\d(?!H)",
    "Coffee Lake": r"E-2[12]\d\d|i7-8700",
    "EPYC 1st Gen": r"EPYC 7\w\w1",
    "EPYC 2nd Gen": r"EPYC 7\w\w2",
    "EPYC 3rd Gen": r"EPYC 7\w\w3",
}
_BY_THREAD = {
    "idle_watts": "avg. watts @ active idle",
    "peak_watts": "avg. watts @ 100%",
    "gib": "Total Memory (GB)",
    "performance": "ssj_ops @ 100%",
}
# Teads gives each GPU of these boards the whole board's watts.
_TWO_TO_A_BOARD = {"K520", "K80", "M60"}

# The last year with one method for all three clouds. For 2024, AWS's rows repeat 2023 and Google's are its
# own, lower, figures: one grid would look cleaner under one provider than under another.
_YEAR = "2023"
_GRAMS = "grid-carbon-intensity-average-consumption-annual"
_PUE = "power-usage-effectiveness"
_AZURE, _GOOGLE = "Microsoft Azure", "Google Cloud"
# The source has Azure's Washington site under the name of its Californian one.
_RENAMED = {"westus": "westus2"}
# These regions are placed by their location, as the source lacks them or gives no zone or a wrong one.
_ZONES = {
    _GOOGLE: {"europe-north2": "SE", "europe-west10": "DE", "me-central1": "QA"},
    _AZURE: {
        "canadacentral": "CA-ON",
        "canadaeast": "CA-QC",
        "centralindia": "IN-WE",
        "eastasia": "HK",
        "francecentral": "FR",
        "germanywestcentral": "DE",
        "israelcentral": "IL",
        "japaneast": "JP-TK",
        "japanwest": "JP-KN",
        "koreacentral": "KR",
        "southafricanorth": "ZA",
        "southindia": "IN-SO",
        "switzerlandnorth": "CH",
        "uaenorth": "AE",
        "uksouth": "GB",
        "ukwest": "GB",
        "westus": "US-CAL-CISO",
    },
}


def derive(power: Path, cloud: Path) -> dict[str, str]:
    """Returns the text of each of the catalogue's files, by its name."""
    teads, types = read_csv(power / "ccf/aws-instances.csv"), instances(power / "ccf")
    tables = {
        "instances": types,
        "processors": processors(read_csv(power / "ccf/SPECpower-full-results.csv"), types),
        "devices": [memory(teads), *gpus(teads)],
        "shape": shape(teads),
        "regions": regions(power / "regions"),
        "prices": prices(cloud),
    }
    return {f"{name}.csv": _to_csv(table) for name, table in tables.items()}


def _to_csv(table: Table) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(table[0]), lineterminator="\n")
    writer.writeheader()
    for row in table:
        writer.writerow(
            {key: f"{each:.4g}" if isinstance(each, float) else each for key, each in row.items()}
        )
    return text.getvalue()


def read_csv(path: Path) -> list[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [{key: value.strip() for key, value in row.items()} for row in csv.DictReader(file)]


def decimal_comma(text: str) -> float:
    return float(text.replace(",", "."))


class Offer(NamedTuple):
    """An instance type on one kind of host. A type may be offered on several."""

    name: str
    vcpus: float
    gib: float
    processor: str
    gpu: str
    host_vcpus: float
    host_kg: float


def instances(ccf: Path) -> Table:
    """Lists each instance type's size, processors, GPU and share of its host's embodied carbon."""
    offers = defaultdict(list)
    for provider, reader in (("aws", _aws), ("gcp", _gcp), ("azure", _azure)):
        rows = read_csv(ccf / f"{provider}-instances.csv")
        embodied = read_csv(ccf / f"coefficients-{provider}-embodied.csv")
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


def prices(cloud: Path) -> Table:
    """Lists each type's list prices in US dollars an hour, as text, so that no digit is lost."""
    aws = {row["type"]: row for row in read_csv(cloud / "aws.csv")}
    azure = {f"standard_{row['type'].replace(' ', '_')}": row for row in read_csv(cloud / "azure.csv")}
    return [
        {"name": name.lower(), "on_demand": row["usd_per_hour"], "spot": row.get("spot_usd_per_hour", "")}
        for name, row in sorted((aws | azure).items())
        if row["usd_per_hour"]
    ]


def family_of(cpu: str) -> str:
    """Returns a processor's family, or nothing if SPECpower has no run of it, as for every Arm processor."""
    return next((name for name, pattern in _FAMILIES.items() if re.search(pattern, cpu, re.IGNORECASE)), "")


def processors(runs: list[Row], instances: Table) -> Table:
    """Lists each family's medians for one thread of a server. The last row is for an unknown family."""
    families = {name: _family(name, runs, instances) for name in _FAMILIES}
    columns = next(iter(families.values()))
    families["unknown"] = {key: median(each[key] for each in families.values()) for key in columns}
    typical = families["unknown"]["performance"]
    return [
        {"name": name, **figures, "performance": figures["performance"] / typical}
        for name, figures in families.items()
    ]


def _family(name: str, runs: list[Row], instances: Table) -> dict[str, float]:
    # A run that SPEC found non-compliant has "NC" for its figures.
    runs = [
        run for run in runs if family_of(run["CPU Description"]) == name and run["ssj_ops @ 100%"] != "NC"
    ]
    figures = {
        key: median(float(run[column].replace(",", "")) / float(run["Total Threads"]) for run in runs)
        for key, column in _BY_THREAD.items()
    }
    hosted = [each for each in instances if name in each["processors"]]
    return figures | {"embodied_kg": median(each["embodied_kg"] / each["vcpus"] for each in hosted)}


def memory(teads: list[Row]) -> dict[str, object]:
    return {"name": "memory", **_watts_each(teads, "RAMWatt", "Instance Memory (in GB)")}


def gpu_of(row: Row) -> str:
    return row["Platform GPU Name"].split()[-1].replace("N/A", "")


def gpus(teads: list[Row]) -> Table:
    table: Table = []
    for name in sorted(set(map(gpu_of, teads)) - {""}):
        watts = _watts_each(
            [row for row in teads if gpu_of(row) == name], "GPUWatt", "Instance Number of GPU"
        )
        sharing = 2 if name in _TWO_TO_A_BOARD else 1
        table.append({"name": name, **{key: each / sharing for key, each in watts.items()}})
    return table


def _watts_each(rows: list[Row], part: str, count: str) -> dict[str, float]:
    return {
        key: median(decimal_comma(row[f"{part} @ {load}"]) / decimal_comma(row[count]) for row in rows)
        for key, load in (("idle_watts", "Idle"), ("peak_watts", "100%"))
    }


def shape(teads: list[Row]) -> Table:
    """Lists how far a server's power is from idle to peak at each load, from the Intel bare-metal types."""
    metal = [r for r in teads if r["Instance type"].endswith(".metal") and "Xeon" in r["Platform CPU Name"]]

    def share(row: Row, load: str) -> float:
        idle, watts, peak = (
            decimal_comma(row[f"Instance @ {at}"]) - decimal_comma(row[f"GPUWatt @ {at}"])
            for at in ("Idle", load, "100%")
        )
        return (watts - idle) / (peak - idle)

    loads = {"Idle": 0.0, "10%": 0.1, "50%": 0.5, "100%": 1.0}
    return [{"load": load, "share": median(share(row, at) for row in metal)} for at, load in loads.items()]


def regions(folder: Path) -> Table:
    """Lists each cloud region's grid zone, PUE and yearly intensity."""
    rows = sorted(read_csv(folder / "Cloud_Region_Metadata.csv"), key=lambda row: row["year"])
    yearly = {row["em-zone-id"]: float(row[_GRAMS]) for row in rows if row["year"] == _YEAR and row[_GRAMS]}
    yearly.pop("", None)
    googles = {
        row["Google Cloud Region"]: float(row["Grid carbon intensity (gCO2eq / kWh)"])
        for row in read_csv(folder / "gcp-2024.csv")
    }
    providers, zones, pues = dict.fromkeys(googles, _GOOGLE), {}, {}
    for row in rows:  # the latest year wins
        name = _RENAMED.get(row["cloud-region"], row["cloud-region"])
        if (name, row["em-zone-id"]) == ("northeurope", "FI"):  # listed twice; it is in Ireland
            continue
        providers[name] = row["cloud-provider"]
        zones[name] = row["em-zone-id"] or zones.get(name, "")
        if row[_PUE]:
            pues[name] = float(row[_PUE])
    for provider, placed in _ZONES.items():
        providers |= dict.fromkeys(placed, provider)
        zones |= placed

    def region(name: str) -> dict[str, object]:
        zone = zones.get(name, "")
        pue = pues.get(name) or median(pues[other] for other in pues if providers[other] == providers[name])
        grams, year = (yearly[zone], _YEAR) if zone in yearly else (googles.get(name), "2024")
        return {"name": name, "zone": zone, "pue": pue, "grams_per_kwh": grams, "year": grams and year}

    return [region(name) for name in sorted(providers)]


if __name__ == "__main__":
    for data_set in ("power", "cloud"):
        if not (ROOT / data_set).is_dir():
            sys.exit(f"the public data set {data_set} is not in {ROOT}; set GREEN_TEST_DATA to its folder")
    for file_name, content in derive(ROOT / "power", ROOT / "cloud").items():
        (TARGET / file_name).write_text(content)
        print(f"{file_name}: {len(content.splitlines()) - 1} rows")
