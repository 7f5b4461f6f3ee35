"""Writes the CustomResourceDefinitions from the models: `python -m tools.crds DIR`."""

import argparse
import sys
from pathlib import Path

import yaml

from green_api.resources.definitions import RESOURCES, definition

_HEADER = "# Generated from the models in green_api.resources by `make generate`.\n"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if a file is out of date")
    arguments = parser.parse_args()
    for resource in RESOURCES:
        path = arguments.folder / f"{resource.api.plural}.yaml"
        text = _HEADER + yaml.dump(definition(resource), Dumper=_Dumper, sort_keys=False, width=110)
        if not arguments.check:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            sys.exit(f"{path} is out of date; run: make generate")


if __name__ == "__main__":
    main()
