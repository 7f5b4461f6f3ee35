"""Rewrites the catalogue's files: `make catalogue`."""

import csv
import io
import sys
from pathlib import Path

from tests.shared_data import ROOT
from tools.catalogue import parts
from tools.catalogue.instances import instances
from tools.catalogue.regions import regions
from tools.catalogue.sources import Table, read

TARGET = Path(__file__).resolve().parents[2] / "scheduler/green_scheduler/core/energy/catalogue/data"


def derive(power: Path) -> dict[str, str]:
    """Each file's name and text."""
    teads, types = read(power / "ccf/aws-instances.csv"), instances(power / "ccf")
    tables = {
        "instances": types,
        "processors": parts.processors(read(power / "ccf/SPECpower-full-results.csv"), types),
        "devices": [parts.memory(teads), *parts.gpus(teads)],
        "shape": parts.shape(teads),
        "regions": regions(power / "regions"),
    }
    return {f"{name}.csv": _spell(table) for name, table in tables.items()}


def _spell(table: Table) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(table[0]), lineterminator="\n")
    writer.writeheader()
    for row in table:
        writer.writerow(
            {key: f"{each:.4g}" if isinstance(each, float) else each for key, each in row.items()}
        )
    return text.getvalue()


if __name__ == "__main__":
    if not (ROOT / "power").is_dir():
        sys.exit(f"the public data set power is not in {ROOT}; set GREEN_TEST_DATA to its folder")
    for file_name, content in derive(ROOT / "power").items():
        (TARGET / file_name).write_text(content)
        print(f"{file_name}: {len(content.splitlines()) - 1} rows")
