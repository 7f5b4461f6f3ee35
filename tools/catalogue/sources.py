"""Reads the public files."""

import csv
from pathlib import Path
from typing import Any

Row = dict[str, str]
Table = list[dict[str, Any]]


def read(path: Path) -> list[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [{key: value.strip() for key, value in row.items()} for row in csv.DictReader(file)]


def decimal_comma(text: str) -> float:
    return float(text.replace(",", "."))
