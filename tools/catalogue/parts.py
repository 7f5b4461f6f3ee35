"""What a vCPU, a GiB of memory and a GPU draw."""

import re
from statistics import median

from tools.catalogue.sources import Row, Table, decimal_comma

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


def family_of(cpu: str) -> str:
    """Empty if SPECpower has no run of its family, as for every Arm processor."""
    return next((name for name, pattern in _FAMILIES.items() if re.search(pattern, cpu, re.IGNORECASE)), "")


def processors(runs: list[Row], instances: Table) -> Table:
    """Medians for one thread of a whole server. The last row stands in for a processor with no runs."""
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
    """How much of the way from idle to peak a server is at each load, from the Intel bare-metal types."""
    metal = [r for r in teads if r["Instance type"].endswith(".metal") and "Xeon" in r["Platform CPU Name"]]

    def share(row: Row, load: str) -> float:
        idle, watts, peak = (
            decimal_comma(row[f"Instance @ {at}"]) - decimal_comma(row[f"GPUWatt @ {at}"])
            for at in ("Idle", load, "100%")
        )
        return (watts - idle) / (peak - idle)

    loads = {"Idle": 0.0, "10%": 0.1, "50%": 0.5, "100%": 1.0}
    return [{"load": load, "share": median(share(row, at) for row in metal)} for at, load in loads.items()]
