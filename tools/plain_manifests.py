"""Writes the plain manifests from the chart with its default values, and copies the CRDs into the chart."""

import argparse
import asyncio
import subprocess
import sys
from pathlib import Path

from green_api import names
from tools.helm import CHART, find_helm

_MANIFESTS = CHART.parent
_HEADER = "# Generated from manifests/chart by `make generate`. Do not edit.\n"
# The namespace has none of the chart's labels, so deleting by label leaves it, and the totals kept in it.
_NAMESPACE = f"""\
apiVersion: v1
kind: Namespace
metadata:
  name: {names.NAMESPACE}
  labels:
    pod-security.kubernetes.io/enforce: privileged # for the agent
"""


def files() -> dict[Path, str]:
    """Returns the text of each file. The CRDs are copied because Helm reads only inside the chart."""
    command = [asyncio.run(find_helm()), "template", CHART, "--namespace", names.NAMESPACE]
    rendered = subprocess.check_output(command, text=True).split("---\n# Source: green-scheduler/")[1:]
    rbac, programs = _HEADER + _NAMESPACE, _HEADER
    for document in rendered:
        template, _, text = document.partition("\n")
        if template.startswith(("templates/rbac-", "templates/flow-schema")):
            rbac += f"---\n{text.strip()}\n"
        else:
            programs += f"---\n{text.strip()}\n"
    crds = {CHART / "crds" / crd.name: crd.read_text() for crd in _MANIFESTS.parent.glob("crds/*.yaml")}
    return {_MANIFESTS / "rbac.yaml": rbac, _MANIFESTS / "plain/programs.yaml": programs, **crds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if a file is out of date")
    arguments = parser.parse_args()
    for path, text in files().items():
        if not arguments.check:
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            sys.exit(f"{path} is out of date; run: make generate")


if __name__ == "__main__":
    main()
