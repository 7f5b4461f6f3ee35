"""A report for programs and spreadsheets."""

import csv
import io
import json
from typing import Any

import yaml
from msgspec import to_builtins

from kubectl_green.formatting import printable
from kubectl_green.report.summary import HEADINGS, TOTAL, Line, Names, Report

_FORMULA_SIGNS = ("=", "+", "-", "@")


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
    if isinstance(value, list):
        value = "; ".join(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) else text
