"""What the two images hold."""

import ast
import json
import sys
import tarfile
from importlib.metadata import packages_distributions, version

import pytest
from packaging.utils import canonicalize_name

from e2e.install.images import PROGRAMS, ROOT, TAG, download_wheels

SOURCES = {"scheduler": ("api", "scheduler"), "agent": ("api", "node_agent")}
# Debian 12 has glibc 2.36, and pip takes each of these tags literally.
MANYLINUX = ("2014", *(f"_2_{minor}" for minor in range(17, 37)))


def lines_of(path):
    return {line for line in (ROOT / path).read_text().splitlines() if not line.startswith("#")}


def imports_of(folder):
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def files_of(archive):
    with tarfile.open(archive) as image:
        (manifest,) = json.load(image.extractfile("manifest.json"))
        with tarfile.open(fileobj=image.extractfile(manifest["Layers"][-1])) as ours:
            return {member.name: member.size for member in ours}


@pytest.mark.parametrize("program", PROGRAMS)
def test_an_image_locks_what_its_program_imports_at_the_tested_versions(program):
    modules = {module for folder in SOURCES[program] for module in imports_of(folder)}
    foreign = {module for module in modules - sys.stdlib_module_names if not module.startswith("green_")}
    providers = packages_distributions()
    imported = {canonicalize_name(providers[module][0]) for module in foreign}
    listed, locked = lines_of(f"requirements/{program}.in"), lines_of(f"requirements/{program}.lock")

    assert listed - {"tzdata", "pyyaml"} == imported  # zoneinfo and msgspec.yaml find these by themselves
    assert listed <= {line.partition("==")[0] for line in locked}, "run: make lock"
    assert locked <= lines_of("requirements.lock"), "run: make lock"


def test_the_chart_names_this_release():
    assert version("green-scheduler") == TAG


@pytest.mark.slow
@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_every_dependency_has_a_wheel(machine, tmp_path):
    platforms = [f"--platform=manylinux{tag}_{machine}" for tag in MANYLINUX]

    download_wheels(tmp_path, "--python-version=3.11", *platforms)

    assert list(tmp_path.glob(f"uvloop-*{machine}.whl"))


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("program", "commands"), [("scheduler", {"green-scheduler", "green-release"}), ("agent", {"green-agent"})]
)
def test_an_image_holds_only_its_own_program(images, program, commands):
    files = files_of(images[program])
    names = {path.rpartition("/")[2] for path in files if path.count("/") <= 5}

    print(f"green-{program} adds {sum(files.values()) / 2**20:.0f} MiB to its base")
    ours = {name for name in names if name.startswith(("green-", "green_", "kubectl")) and "." not in name}
    assert ours == {"green_api", f"green_{program}", *commands}
    assert not names & {"pip", "rattler", "rich", "typer"}
