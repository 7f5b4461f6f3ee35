"""Formats a report: as a table for people, or as CSV, JSON or YAML."""

import csv
import io
import json
import textwrap
from collections.abc import Iterator
from typing import Any

import yaml
from msgspec import to_builtins

from green_api import cpusets
from kubectl_green.formatting import aligned, printable, significant
from kubectl_green.report.command import Output
from kubectl_green.report.gather import HEADINGS, TOTAL, Line, Names, Report

_JOULES_PER_KWH = 3.6e6
_WIDTH = 100
_FORMULA_SIGNS = ("=", "+", "-", "@")
_COLUMNS = (
    ("PODS", "ENDED"),
    ("ENERGY", "kWh"),
    ("CARBON", "g"),
    ("MARKET", "g"),
    ("EMBODIED", "g"),
    ("SAVED BY", "TIME g"),
    ("SAVED BY", "PLACE g"),
    ("MEASURED", "%"),
    ("MISSING", "h"),
)


def as_table(report: Report) -> str:
    headings, sources = HEADINGS[report.query.by], report.total.sources
    blanks = [""] * (len(headings) - 1)
    header = zip(*((each.upper(), "") for each in headings), *_COLUMNS, ("SOURCES", ""), strict=True)
    lines = report.lines | {(TOTAL, *blanks): report.total}
    body = ([*map(printable, names), *_cells(line, sources)] for names, line in lines.items())
    return "\n".join([*aligned([*header, *body], len(headings)), "", *_notes(report)])


def _cells(line: Line, sources: list[str]) -> list[str]:
    return [
        "-" if line.pods is None else f"{line.pods:,}",
        significant(line.energy_joules and line.energy_joules / _JOULES_PER_KWH),
        *(_grams(grams, line) for grams in (line.carbon_grams, line.market_grams)),
        significant(line.embodied_grams),
        significant(line.saved_by_time_grams, sign="+"),
        significant(line.saved_by_place_grams, sign="+"),
        "-" if line.measured_percent is None else f"{line.measured_percent:g}",
        significant(line.missing_grid_hours),
        cpusets.format_cpus([sources.index(source) + 1 for source in line.sources]),
    ]


def _grams(grams: float | None, line: Line) -> str:
    """Marks the grams as a lower bound if some of the energy had no known intensity."""
    return (">" if grams is not None and line.joules_without_intensity else "") + significant(grams)


def _notes(report: Report) -> Iterator[str]:
    period, coverage, total = report.period, report.coverage, report.total
    notes = [
        f"{period.first} to {period.last} in UTC, recorded up to {coverage.watermark}.",
        f"{significant(coverage.accounted_hours)} h are accounted for, and "
        f"{significant(coverage.unaccounted_hours)} h are not: those are in no row.",
        "CARBON is location-based. Savings are estimates, and are not taken off it. "
        "MISSING is pods' and nodes' time without grid data. A dash is unknown.",
    ]
    if total.joules_without_intensity:
        kwh = significant(total.joules_without_intensity / _JOULES_PER_KWH)
        notes.append(f"{kwh} kWh had no known intensity, and are in no grams (>).")
    if report.may_lack_some:
        notes.append("On a crowded day the smallest namespaces were merged, and this may be one of them.")
    yield textwrap.fill(" ".join(notes), _WIDTH, break_on_hyphens=False)
    for number, source in enumerate(total.sources, start=1):
        yield f"{number:>3}  {printable(source)}"


def as_json(report: Report) -> str:
    scope = {"by": report.query.by, "namespace": report.query.namespace}
    rows = [_fields(report, names, line) for names, line in report.lines.items()]
    return json.dumps(scope | _context(report) | {"rows": rows, "total": to_builtins(report.total)}, indent=2)


def as_yaml(report: Report) -> str:
    return yaml.safe_dump(json.loads(as_json(report)), sort_keys=False).rstrip()


def as_csv(report: Report) -> str:
    """Every row carries the period and its coverage, so that none is lost when files are joined."""
    lines = report.lines | {(TOTAL,) * len(HEADINGS[report.query.by]): report.total}
    rows = [_fields(report, names, line) | _context(report) for names, line in lines.items()]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(rows[0])
    writer.writerows(map(_cell, row.values()) for row in rows)
    return text.getvalue().removesuffix("\n")


def _fields(report: Report, names: Names, line: Line) -> dict[str, Any]:
    return {**dict(zip(HEADINGS[report.query.by], names, strict=True)), **to_builtins(line)}


def _context(report: Report) -> dict[str, Any]:
    return {**to_builtins(report.period), **to_builtins(report.coverage)}


def _cell(value: object) -> object:
    """Tenants choose names, so text that a spreadsheet would run as a formula is quoted."""
    if isinstance(value, list):
        value = "; ".join(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) else text


FORMATS = {Output.TABLE: as_table, Output.CSV: as_csv, Output.JSON: as_json, Output.YAML: as_yaml}
