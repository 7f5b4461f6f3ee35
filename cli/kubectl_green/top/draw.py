"""Draws the tables of `kubectl green top`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from rich.text import Text

from green_api import cpusets
from kubectl_green.formatting import UNKNOWN, energy, figure, first_few, grams
from kubectl_green.heat import LEGEND, heat_map, load_map
from kubectl_green.terminal import Cell, Page
from kubectl_green.top.gather import NodeRow, NodeRows, PodRow, PodRows

_Columns = Mapping[str, Cell]

_NONE = "<none>"


def nodes(page: Page, found: NodeRows, headed: bool = True, by_core: bool = False) -> None:
    _table(page, [_node_columns(row, page.is_wide) for row in found.items], headed)
    if by_core:
        _cores_and_gpus(page, found.items[0], headed)
    legend = f"{LEGEND} rapl meters only processors and memory."
    coarse = ("chiplet", "package")
    if sharing := [row.name for row in found.items if any(c.temperature_scope in coarse for c in row.cores)]:
        legend += f" Cores share a thermometer on {first_few(sharing)}."
    notes = [legend] * headed if found.items else ["No nodes found."]
    _footnotes(page, notes + found.notes, ((row.name, row.problem) for row in found.items))


def pods(page: Page, found: PodRows, headed: bool = True) -> None:
    _table(page, [_pod_columns(row, found.namespace is None, page.is_wide) for row in found.items], headed)
    legend = (
        f"{LEGEND} Power is the pod's share of what its node measures now. Energy, carbon and the estimated "
        "saving are totals, written every five minutes; ~ marks an estimate."
    )
    nothing = f"No running pods found in {found.namespace or 'any namespace'}."
    notes = [legend] * headed if found.items else [nothing]
    _footnotes(page, notes + found.notes, ((row.node, row.problem) for row in found.items))


def _node_columns(row: NodeRow, is_wide: bool) -> _Columns:
    wide: _Columns = {
        "PINNED": UNKNOWN if row.pinned_cpus is None else cpusets.format_cpus(row.pinned_cpus) or _NONE,
        "GPUS": ",".join(figure(gpu.temperature_celsius, "°C") for gpu in row.gpus) or UNKNOWN,
        "LOAD": load_map(row.cores) or UNKNOWN,
    }
    return {
        "NAME": row.name,
        "ZONE": row.zone or UNKNOWN,
        "g/kWh": figure(row.grams_per_kwh),
        "CPU": _percent(row.utilization),
        "POWER": figure(row.watts, "W"),
        "METER": (row.watts is not None and row.power_source) or UNKNOWN,
        "HOTTEST": figure(row.hottest_celsius, "°C"),
        **(wide if is_wide else {}),
        "HEAT": heat_map(row.cores) or UNKNOWN,
    }


def _cores_and_gpus(page: Page, node: NodeRow, headed: bool) -> None:
    cores: list[_Columns] = [
        {
            "CPUS": cpusets.format_cpus(core.cpus),
            "PACKAGE": figure(core.package),
            "LOAD": Text.assemble(load_map([core]), " ", _percent(core.utilization)),
            "HEAT": Text.assemble(heat_map([core]), " ", figure(core.temperature_celsius, "°C")),
            "CRITICAL": figure(core.critical_celsius, "°C"),
            "SENSOR": core.temperature_scope or UNKNOWN,
            "PINNED": cpusets.format_cpus(set(core.cpus).intersection(node.pinned_cpus or ())) or _NONE,
        }
        for core in node.cores
    ]
    gpus: list[_Columns] = [
        {
            "GPU": str(gpu.index),
            "LOAD": _percent(gpu.utilization),
            "POWER": figure(gpu.watts, "W"),
            "HEAT": figure(gpu.temperature_celsius, "°C"),
            "MODEL": gpu.name or UNKNOWN,
        }
        for gpu in node.gpus
    ]
    for rows in filter(None, (cores, gpus)):
        page.gap()
        _table(page, rows, headed)


def _pod_columns(row: PodRow, with_namespace: bool, is_wide: bool) -> _Columns:
    def marked(total: str) -> str:
        return "~" * (row.source == "Estimated" and total != UNKNOWN) + total.replace(" ", "")

    return {
        **({"NAMESPACE": row.namespace} if with_namespace else {}),
        "NAME": row.name,
        "NODE": row.node,
        "CPU": figure(row.cpu_cores, decimals=2),
        "POWER": figure(row.watts, "W", 1),
        "ENERGY": marked(energy(row.energy_joules)),
        "CARBON": marked(grams(row.carbon_grams)),
        **({"SAVED": grams(row.saved_grams, "+").replace(" ", "")} if is_wide else {}),
        "PINNED": row.cpus or _NONE,
        "HOTTEST": figure(row.hottest_celsius, "°C"),
        "HEAT": heat_map(row.cores) or UNKNOWN,
    }


def _table(page: Page, rows: Sequence[_Columns], headed: bool) -> None:
    if rows:
        page.table(list(rows[0]), (list(row.values()) for row in rows), headed=headed)


def _percent(share: float | None) -> str:
    return figure(None if share is None else 100 * share, "%")


def _footnotes(page: Page, notes: Iterable[str], problems: Iterable[tuple[str, str | None]]) -> None:
    """Adds the notes, and why nodes gave no reading. Reasons can differ by an address, so five at most."""
    for note in notes:
        page.note(note)
    nodes_with = defaultdict[str, set[str]](set)
    for node, problem in problems:
        if problem:
            nodes_with[problem].add(node)
    for problem, names in sorted(nodes_with.items(), key=lambda pair: -len(pair[1]))[:5]:
        page.note(f"No reading from {first_few(sorted(names))}: {problem}.")
