"""CEL selectors, and what Kubernetes 1.34 makes of each on one device.

`e2e/differential/test_selectors.py` checks these verdicts against the real programs.
"""

import re
from pathlib import Path

from e2e.device_steps import DRIVER, device

DEVICE = device(
    "gpu-0",
    {"memory": "40Gi", "share": "1500m"},
    model="A100-SXM4",
    label="Größe",
    index=3,
    offset=-7,
    ecc=True,
    firmware={"version": "1.10.2"},
    **{f"{DRIVER}/family": "ampere", "pci.example.com/root": "pci0000:00"},
)
_SHORT_FOR = {"G": f"device.attributes['{DRIVER}']", "C": f"device.capacity['{DRIVER}']"}


def corpus():
    """Returns each expression with its verdict: true, false or error."""
    lines = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines()
    rows = (line.split(maxsplit=1) for line in lines if line and not line.startswith("#"))
    return {spelled_out(expression): verdict for verdict, expression in rows}


def spelled_out(expression):
    return re.sub(r"\b[GC]\b", lambda short: _SHORT_FOR[short[0]], expression)
